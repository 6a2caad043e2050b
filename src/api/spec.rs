//! The L4Balancer's spec. Doc comments here become the CRD's descriptions. The limits of
//! listeners are stated only here: the controllers and `mooring check` read them from the schema.

use std::{fmt, str::FromStr};

use k8s_openapi::apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{seconds::Seconds, status::Status};

const MAX_LISTENERS: usize = 256;
const MAX_TARGETS: usize = 256;
pub const MAX_SOURCE_RANGES: usize = 256;
pub const MAX_CONNECTIONS: u32 = 1_000_000;
pub const MAX_THRESHOLD: u32 = 100;
pub const MAX_NODES: u32 = 10_000;
const MAX_WEIGHT: u16 = 256;
pub const ONE_DESTINATION: &str = "a listener needs exactly one of service, nodePort and targets";

/// The desired state of the balancer. An omitted setting takes the provider's default.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "mooring.dev",
    version = "v1alpha1",
    kind = "L4Balancer",
    root = "Definition",
    plural = "l4balancers",
    shortname = "l4b",
    namespaced,
    status = "Status",
    doc = "A layer 4 load balancer at the provider: declared, or mirrored from a Service."
)]
pub struct Spec {
    /// The ports that the balancer serves, and where each sends its traffic.
    #[schemars(
        length(min = 1, max = MAX_LISTENERS),
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["port", "protocol"])
    )]
    pub listeners: Vec<Listener>,
    #[serde(flatten)]
    pub settings: Settings,
}

/// One port of the balancer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.service), has(self.nodePort), has(self.targets)].exists_one(set, set)",
    "message": ONE_DESTINATION,
}]))]
pub struct Listener {
    /// The port that clients connect to.
    #[schemars(range(min = 1))]
    pub port: u16,
    /// The transport protocol. One that the provider does not support is reported as Degraded.
    #[serde(default)]
    pub protocol: Protocol,
    /// A Service of this namespace. A proxy reaches it through its node port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<ServicePort>,
    /// A port on every selected node. Needs a trusted namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub node_port: Option<u16>,
    /// Fixed backends. Needs a trusted namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_TARGETS))]
    pub targets: Option<Vec<Target>>,
    /// Overrides the balancer's proxyProtocol for this listener.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy_protocol: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServicePort {
    /// The Service's name.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// The number or the name of one of its ports.
    pub port: IntOrString,
}

/// A backend outside the cluster's control.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Target {
    /// An IP address.
    #[schemars(length(max = 45), pattern(r"^[0-9a-fA-F:.]+$"))]
    pub address: String,
    /// The port at that address.
    #[schemars(range(min = 1))]
    pub port: u16,
    /// Its share of the connections; 1 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_WEIGHT))]
    pub weight: Option<u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    /// Only nodes with these labels are backends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<LabelSelector>,
    /// Use a stable subset of this many nodes, so that most node changes do not affect this balancer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_NODES))]
    pub max_nodes: Option<u32>,
    /// Proxy, the default, or Direct: packets go to the nodes unchanged, so pods can see the client's address, and connections outlive a host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forwarding: Option<Forwarding>,
    /// How connections are spread over backends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub algorithm: Option<Algorithm>,
    /// Start each connection to a backend with a PROXY protocol header.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy_protocol: Option<bool>,
    /// The version of that header, on the listeners that send one: 1 by default, or 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 2))]
    pub proxy_protocol_version: Option<u8>,
    /// Write a line to the host's journal for each TCP connection that ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection_logs: Option<bool>,
    /// The maximum number of concurrent connections.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_CONNECTIONS))]
    pub connection_limit: Option<u32>,
    /// How long a connection may be idle.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeouts: Timeouts,
    /// How backends are checked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub health_check: HealthCheck,
    /// Only clients in these CIDR ranges may connect. A new balancer that cannot enforce them accepts no traffic.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_SOURCE_RANGES), inner(length(max = 49), pattern(r"^ *[0-9a-fA-F:.]+(/[0-9]+)? *$")))]
    pub source_ranges: Vec<String>,
    /// The addresses to give a new balancer: one IPv4, one IPv6, or one of each. An existing balancer keeps its addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 2),
        inner(length(max = 45), pattern(r"^ *[0-9a-fA-F:.]+ *$"))
    )]
    pub addresses: Vec<String>,
    /// The name of the pool that a new balancer's addresses come from. An existing balancer keeps its addresses.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub address_pool: Option<String>,
    /// The code or the ID of the provider's location. Used only when the balancer is created.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub location: Option<String>,
    /// The ID of a dedicated cluster of balancers to run on.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub dedicated_cluster: Option<String>,
    /// The name that the provider shows. Changing it renames the balancer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub cloud_name: Option<String>,
    /// Shown in a Service's status instead of the addresses.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub hostname: Option<String>,
    /// The ipMode in its Services' statuses. By default Proxy wherever VIP could misroute clients inside the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip_mode: Option<IpMode>,
    /// Whether deleting this object deletes the balancer, or leaves it and its address at the provider.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_policy: Option<DeletionPolicy>,
    /// The provider's ID of an existing balancer to use instead of creating one.
    #[serde(rename = "adoptID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub adopt_id: Option<String>,
    /// The Service or L4Balancer, as NAMESPACE/NAME or NAME, that may adopt this balancer with adoptID. While it is set, the balancer is never deleted and no new one is created.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 127))]
    pub hand_over_to: Option<String>,
    /// Whether a balancer that serves another object or cluster is adopted only once its Services here have ready pods. True by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_for_backends: Option<bool>,
    /// Stop all writes to the provider, deletion included. Released node ports are still parked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<bool>,
}

impl Settings {
    pub fn is_direct(&self) -> bool {
        self.forwarding == Some(Forwarding::Direct)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Timeouts {
    /// How long a client may be idle, such as 30s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<Seconds>,
    /// How long a backend may be idle, such as 60s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<Seconds>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HealthCheck {
    /// The interval between health checks of a backend.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<Seconds>,
    /// The timeout of a health check. Where HAProxy runs, it covers the reply, and connecting always gets 1 s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Seconds>,
    /// Consecutive successful checks that mark a backend healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_THRESHOLD))]
    pub healthy_threshold: Option<u32>,
    /// Consecutive failed checks that mark a backend unhealthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_THRESHOLD))]
    pub unhealthy_threshold: Option<u32>,
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Algorithm {
    RoundRobin,
    LeastConnections,
    SourceHash,
    RandomLeastConnections,
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Forwarding {
    Proxy,
    Direct,
}

impl FromStr for Forwarding {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "proxy" => Ok(Self::Proxy),
            "direct" => Ok(Self::Direct),
            _ => Err("Proxy or Direct".into()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum IpMode {
    #[serde(rename = "VIP")]
    Vip,
    Proxy,
}

impl fmt::Display for IpMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for IpMode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "vip" => Ok(Self::Vip),
            "proxy" => Ok(Self::Proxy),
            _ => Err("VIP or Proxy".into()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    Delete,
    Retain,
}

impl FromStr for DeletionPolicy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "delete" => Ok(Self::Delete),
            "retain" => Ok(Self::Retain),
            _ => Err("Delete or Retain".into()),
        }
    }
}
