//! The user's own machines, with HAProxy, keepalived and nftables, set up over SSH.
//!
//! Every host keeps a copy of the [`ledger`], and all its other files are a [`release`] rendered
//! from that. The [`fleet`] reads the hosts, learns from [`in_sync`] whether it has the latest
//! ledger, applies each [`change`], and writes back. While it cannot be sure of that, it makes only
//! [`repairs`].

pub mod admin;
mod allocation;
mod balancers;
mod change;
mod direct;
mod fail_over;
mod fleet;
mod health;
mod host;
mod in_sync;
mod known_hosts;
mod layout;
mod ledger;
mod named_pools;
mod placement;
mod pools;
mod probe;
mod rank;
mod release;
mod repairs;
mod report;
mod roster;
mod session;
mod settings;
mod shares;
mod stored;
mod system;
#[cfg(test)]
mod tests;
mod traffic;
mod transport;
mod verifier;
mod view;

use std::{sync::Arc, time::Duration};

use super::{Driver, Provider, Setup};
use crate::{
    api::annotations::Extension,
    haproxy,
    model::{AddressKind, Capabilities, Protocol, Role},
};

pub const DRIVER: Driver = Driver {
    title: "hosts",
    capabilities: &Capabilities {
        name: "hosts",
        is_billed: false,
        protocols: &[Protocol::Tcp, Protocol::Udp],
        proxied_protocols: &[Protocol::Tcp],
        proxy_protocol_v2: true,
        connection_logs: true,
        direct_forwarding: true,
        algorithms: haproxy::ALGORITHMS,
        defaults: haproxy::DEFAULTS,
        maximums: haproxy::MAXIMUMS,
        max_connection_limit: Some(100_000),
        timeouts_follow_each_other: true,
        roles: &[Role::Cordoned, Role::WithoutPod],
        http_health_checks: true,
        ipv6: true,
        chosen_addresses: true,
        reserves_addresses: true,
        dedicated_clusters: false,
        locations: false,
        region_is_location: |_| false,
        connects_from_its_address: false,
        backend_addresses: &[AddressKind::InternalIP, AddressKind::ExternalIP],
        former_name: None,
        inspection_period: Duration::from_secs(10),
    },
    annotations: &Extension::NONE,
    flags: <settings::Flags as clap::Args>::augment_args,
    assumptions: verifier::ASSUMPTIONS,
    pools: settings::given_pools,
    connect,
};

fn connect(setup: &Setup) -> anyhow::Result<Provider> {
    let settings = settings::Settings::new(&setup.options)?;
    let access = session::Access::new(setup, &settings)?;
    let (fence, clock) = (setup.fence.clone(), jiff::Timestamp::now);
    let hosts = Arc::new(balancers::Hosts::new(
        settings,
        Arc::new(access),
        fence,
        clock,
    ));
    Ok(Provider {
        balancers: hosts.clone(),
        verifier: Some(hosts),
        servers: None,
        routes: None,
    })
}
