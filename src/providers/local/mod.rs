//! Balancers as HAProxy processes on this machine, and routes in its kernel's table.

mod balancers;
mod instance;
mod processes;
mod reservations;
mod routes;
mod sockets;
mod store;
#[cfg(test)]
mod tests;

use std::{
    env,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use ipnet::Ipv4Net;
use rustix::fs::{Access, access};

use super::{Driver, Provider, Setup, verify::shared};
use crate::{
    api::annotations::Extension,
    haproxy,
    model::{AddressKind, Capabilities, Protocol, Role},
};

pub const DRIVER: Driver = Driver {
    title: "local",
    capabilities: &Capabilities {
        name: "local",
        is_billed: false,
        protocols: &[Protocol::Tcp],
        proxied_protocols: &[Protocol::Tcp],
        proxy_protocol_v2: true,
        connection_logs: false,
        direct_forwarding: false,
        algorithms: haproxy::ALGORITHMS,
        defaults: haproxy::DEFAULTS,
        maximums: haproxy::MAXIMUMS,
        max_connection_limit: None,
        timeouts_follow_each_other: true,
        roles: &[Role::Cordoned, Role::WithoutPod],
        http_health_checks: true,
        ipv6: false,
        chosen_addresses: true,
        reserves_addresses: true,
        dedicated_clusters: false,
        locations: false,
        region_is_location: |_| false,
        connects_from_its_address: false,
        backend_addresses: &[AddressKind::InternalIP, AddressKind::ExternalIP],
        former_name: None,
        inspection_period: Duration::from_secs(5),
    },
    annotations: &Extension::NONE,
    flags: <Flags as clap::Args>::augment_args,
    assumptions: &[
        shared::CREATE,
        shared::MARK,
        shared::CONFIGURATION,
        shared::CHANGE,
        shared::SETTINGS,
        shared::PARKING,
        shared::DELETE,
    ],
    pools: |_| Ok(None),
    connect,
};

#[derive(clap::Args)]
#[group(skip)]
struct Flags {
    /// Where the local provider takes balancers' addresses from
    #[arg(long, value_name = "CIDR", default_value = "127.80.0.0/16")]
    local_address_pool: Ipv4Net,
    /// Where the local provider keeps its state [default: ~/.local/state/mooring]
    #[arg(long, value_name = "DIR")]
    local_state_dir: Option<PathBuf>,
}

fn connect(setup: &Setup) -> anyhow::Result<Provider> {
    let flags: Flags = setup.options.own()?;
    let state_dir = match flags.local_state_dir {
        Some(dir) => dir,
        None => env::home_dir()
            .context("there is no home directory: set --local-state-dir")?
            .join(".local/state/mooring"),
    };
    let state_dir = usable(&state_dir)
        .map_err(|error| anyhow!("--local-state-dir: cannot use {state_dir:?}: {error}"))?;
    let balancers = balancers::LocalBalancers {
        store: store::Store::new(
            state_dir,
            flags.local_address_pool,
            setup.options.address_reservation,
        ),
        program: instance::Program::at(find_haproxy()?).context("cannot run haproxy")?,
        fence: setup.fence.clone(),
        meters: Default::default(),
        leader: Default::default(),
    };
    Ok(Provider {
        balancers: Arc::new(balancers),
        servers: None,
        routes: Some(Arc::new(routes::KernelRoutes {
            fence: setup.fence.clone(),
        })),
        verifier: None,
    })
}

/// Checks that the state directory can be used. It is created only at the first write, so that a
/// read-only command leaves no trace.
fn usable(dir: &Path) -> anyhow::Result<PathBuf> {
    let dir = std::path::absolute(dir)?;
    let existing = dir.ancestors().find(|path| path.exists()).unwrap_or(&dir);
    ensure!(existing.is_dir(), "{existing:?} is not a directory");
    access(
        existing,
        Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK,
    )?;
    Ok(dir)
}

fn find_haproxy() -> anyhow::Result<PathBuf> {
    // Packages put it in /usr/sbin, which only root's PATH has.
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin".into()])
        .map(|dir| dir.join("haproxy"))
        .find(|path| path.is_absolute() && path.is_file() && access(path, Access::EXEC_OK).is_ok())
        .context("--cloud-provider=local needs haproxy on the PATH: install HAProxy 2.0 or later")
}

/// An I/O error, with what was being done.
fn failed(action: &str, path: &Path, error: std::io::Error) -> super::Error {
    super::Error::Unknown(format!("cannot {action} {}: {error}", path.display()))
}
