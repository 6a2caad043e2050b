//! What a provider can do, as plain data: planning and `mooring check` need no account.

use std::time::Duration;

use super::{AddressKind, Algorithm, Protocol, Role, Tuning};

#[derive(Debug)]
pub struct Capabilities {
    /// The value of `--cloud-provider`, and the scheme of provider IDs.
    pub name: &'static str,
    /// Each balancer costs money for as long as it exists.
    pub is_billed: bool,
    pub protocols: &'static [Protocol],
    /// The protocols on which it can send the PROXY header.
    pub proxied_protocols: &'static [Protocol],
    pub proxy_protocol_v2: bool,
    pub connection_logs: bool,
    pub direct_forwarding: bool,
    pub algorithms: &'static [Algorithm],
    /// The default settings. A setting that is `None` here is not supported.
    pub defaults: Tuning,
    /// The largest value of each setting. A larger request is lowered to it.
    pub maximums: Tuning,
    /// The default of `--max-connection-limit`, where balancers share their machines.
    pub max_connection_limit: Option<u32>,
    /// If only one of the two timeouts is set, the other takes its value.
    pub timeouts_follow_each_other: bool,
    /// The backend roles that it supports, besides `Serving`. It is never given another.
    pub roles: &'static [Role],
    /// It can check a port other than the one that takes the traffic, over HTTP.
    pub http_health_checks: bool,
    /// Balancers can have IPv6 addresses, and reach nodes over IPv6.
    pub ipv6: bool,
    /// A new balancer can be given an address that the user names.
    pub chosen_addresses: bool,
    /// A deleted balancer leaves a reservation that `create` honours.
    pub reserves_addresses: bool,
    pub dedicated_clusters: bool,
    pub locations: bool,
    /// Whether the region label of the node with this provider ID is a valid location for a
    /// balancer.
    pub region_is_location: fn(provider_id: &str) -> bool,
    /// The balancer connects to nodes from its public address, so their replies to that address
    /// must reach it.
    pub connects_from_its_address: bool,
    /// The kinds of node address that a balancer can reach, best first.
    pub backend_addresses: &'static [AddressKind],
    /// The name that the provider's former CCM gives a balancer.
    pub former_name: Option<fn(cluster_name: &str, service_uid: &str) -> String>,
    /// The shortest time between two inspections of one balancer.
    pub inspection_period: Duration,
}
