//! Cloud.dk. It sells no balancers, so each is a cloud server with HAProxy, set up over SSH.

mod annotations;
mod assumptions;
mod balancers;
mod catalogue;
mod client;
mod former;
mod host_key;
mod keys;
mod label;
mod machine;
mod ports;
mod record;
mod servers;
mod setup;
mod sshd;
#[cfg(test)]
mod tests;
mod updates;
mod verifier;

use std::{sync::Arc, time::Duration};

use super::{Driver, Provider, Setup, ssh};
use crate::{
    haproxy,
    model::{AddressKind, Capabilities, Protocol, Role, Seconds, Tuning},
};

pub const DRIVER: Driver = Driver {
    title: "Cloud.dk",
    capabilities: &CAPABILITIES,
    annotations: &annotations::ANNOTATIONS,
    flags: |none| none,
    assumptions: assumptions::ALL,
    pools: |_| Ok(None),
    connect,
};

/// The defaults that the former CCM documents for its annotations.
const DEFAULTS: Tuning = Tuning {
    connection_limit: Some(1000),
    client_timeout: Some(Seconds(30)),
    server_timeout: Some(Seconds(60)),
    healthy_threshold: Some(5),
    ..haproxy::DEFAULTS
};

const CAPABILITIES: Capabilities = Capabilities {
    name: "clouddk",
    is_billed: true,
    protocols: &[Protocol::Tcp],
    proxied_protocols: &[Protocol::Tcp],
    proxy_protocol_v2: true,
    connection_logs: false,
    direct_forwarding: false,
    algorithms: haproxy::ALGORITHMS,
    defaults: DEFAULTS,
    maximums: Tuning {
        connection_limit: Some(catalogue::MAX_CONNECTIONS),
        ..haproxy::MAXIMUMS
    },
    max_connection_limit: None,
    timeouts_follow_each_other: false,
    roles: &[Role::WithoutPod],
    http_health_checks: true,
    ipv6: false,
    chosen_addresses: false,
    reserves_addresses: false,
    dedicated_clusters: false,
    locations: true,
    region_is_location: |_| true,
    connects_from_its_address: true,
    backend_addresses: &[AddressKind::ExternalIP, AddressKind::InternalIP],
    former_name: Some(former::hostname),
    inspection_period: Duration::from_secs(30),
};

fn connect(setup: &Setup) -> anyhow::Result<Provider> {
    let client = Arc::new(client::Client::new(setup)?);
    let machines = Arc::new(balancers::Machines {
        client: client.clone(),
        keys: keys::Source::new(&setup.environment)?,
        choices: catalogue::Choices::new(&setup.environment)?,
        fence: setup.fence.clone(),
        found_off: Default::default(),
        meters: Default::default(),
        updates: Default::default(),
    });
    Ok(Provider {
        balancers: machines.clone(),
        verifier: Some(machines),
        servers: Some(Arc::new(servers::CloudServers(client))),
        routes: None,
    })
}
