//! servers.com: its managed L4 balancers, and its servers as nodes.

mod assumptions;
mod balancers;
mod client;
mod labels;
mod servers;
#[cfg(test)]
mod tests;
mod verifier;
mod wire;

use std::{sync::Arc, time::Duration};

use anyhow::Context;

use self::client::Client;
use super::{
    Driver, Provider, Setup,
    http::{Api, Key},
};
use crate::{
    api::annotations::Extension,
    model::{AddressKind, Algorithm, Capabilities, Protocol, Seconds, Tuning},
};

pub const DRIVER: Driver = Driver {
    title: "servers.com",
    capabilities: &CAPABILITIES,
    annotations: &ANNOTATIONS,
    flags: |none| none,
    assumptions: assumptions::ALL,
    pools: |_| Ok(None),
    connect,
};

/// The annotations of the vendor's CCM.
const ANNOTATIONS: Extension = Extension {
    prefixes: &["servers.com/"],
    aliases: &[
        ("proxyProtocol", "servers.com/proxy-protocol"),
        ("cloudName", "servers.com/load-balancer-name"),
        ("hostname", "servers.com/load-balancer-hostname"),
    ],
    id_aliases: &[
        ("location", "servers.com/load-balancer-location-id"),
        ("dedicatedCluster", "servers.com/cluster-id"),
    ],
    own: &[],
};

/// The API's own defaults, so that a balancer of the vendor's CCM needs no change.
const DEFAULTS: Tuning = Tuning {
    algorithm: Some(Algorithm::RandomLeastConnections),
    connection_limit: Some(63_000),
    check_interval: Some(Seconds(5)),
    check_timeout: Some(Seconds(30)),
    healthy_threshold: Some(3),
    unhealthy_threshold: Some(1),
    ..Tuning::NONE
};

const CAPABILITIES: Capabilities = Capabilities {
    name: "serverscom",
    is_billed: true,
    protocols: &[Protocol::Tcp, Protocol::Udp],
    proxied_protocols: &[Protocol::Tcp, Protocol::Udp],
    proxy_protocol_v2: false,
    connection_logs: false,
    direct_forwarding: false,
    algorithms: &[
        Algorithm::RoundRobin,
        Algorithm::LeastConnections,
        Algorithm::RandomLeastConnections,
    ],
    defaults: DEFAULTS,
    maximums: Tuning {
        connection_limit: Some(65_535),
        check_interval: Some(Seconds(60)),
        check_timeout: Some(Seconds(60)),
        healthy_threshold: None,
        unhealthy_threshold: None,
        ..DEFAULTS
    },
    max_connection_limit: None,
    timeouts_follow_each_other: false,
    roles: &[],
    http_health_checks: false,
    ipv6: false,
    chosen_addresses: false,
    reserves_addresses: false,
    dedicated_clusters: true,
    locations: true,
    region_is_location: servers::region_is_location,
    connects_from_its_address: false,
    backend_addresses: &[AddressKind::InternalIP],
    former_name: Some(former_name),
    inspection_period: Duration::from_secs(10),
};

fn former_name(cluster_name: &str, service_uid: &str) -> String {
    let uid: String = service_uid.chars().filter(|c| *c != '-').take(31).collect();
    format!("service-{cluster_name}-a{uid}")
}

fn connect(setup: &Setup) -> anyhow::Result<Provider> {
    let environment = &setup.environment;
    let key = Key {
        header: http::header::AUTHORIZATION,
        prefix: "Bearer ",
        credential: environment.credential("SERVERSCOM_TOKEN")?,
    };
    let base = environment.base_url("SERVERSCOM_BASE_URL", "https://api.servers.com/v1")?;
    let location = environment
        .setting("SERVERSCOM_DEFAULT_LOCATION_ID")?
        .map(|text| text.parse());
    let location = location
        .transpose()
        .ok()
        .context("SERVERSCOM_DEFAULT_LOCATION_ID is not a whole number")?;
    let client = Arc::new(Client::new(
        Api::new(setup, base, key)?,
        setup.options.sweep_share,
    ));
    let l4 = Arc::new(balancers::L4::new(client.clone(), location));
    Ok(Provider {
        balancers: l4.clone(),
        verifier: Some(Arc::new(verifier::Api {
            client: client.clone(),
            l4,
        })),
        servers: Some(Arc::new(servers::Machines::new(client))),
        routes: None,
    })
}
