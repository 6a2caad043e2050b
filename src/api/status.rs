//! The L4Balancer's status. Doc comments here become the CRD's descriptions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    conditions::{self, Reason, Why},
    spec::{Protocol, Settings, is_default},
};

/// What is at the provider, as Mooring last saw it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The generation that this status describes; -1 until Mooring has seen the object.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,
    /// The reason for the most severe current problem, or Serving.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// All current problems, the most severe first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The balancer's ID at the provider.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The addresses that clients connect to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<String>,
    /// Where the balancer is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// On the hosts provider, the host that has the addresses, or that had them last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_host: Option<String>,
    /// The listeners' ports, as kubectl shows them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ports: Option<String>,
    /// The settings in effect, from the spec, the annotations and the defaults.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settings: Option<Settings>,
    /// The listeners in effect.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub listeners: Vec<ListenerStatus>,
    /// Requested settings that are not in effect and that concern every listener.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_applied: Vec<String>,
    /// The backends and their health, when last seen. One that passes on any listener is healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backends: Option<Backends>,
    /// Open connections, when last counted. Absent where the provider cannot count them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<Connections>,
    /// The balancer that this object handed over, and its new owner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handed_over: Option<HandedOver>,
    /// The pinned fingerprint of the machine's SSH host key.
    // The field is stored as `hostKey` because Cloud.dk used it first. Only the provider reads the
    // value.
    #[serde(rename = "hostKey", skip_serializing_if = "Option::is_none")]
    pub provider_state: Option<String>,
    /// What Mooring needs in order to resume its work after a restart.
    #[serde(default, skip_serializing_if = "is_default")]
    pub progress: Progress,
    /// Accepted, Ready, Synced, Degraded and, while a problem needs manual action, Stalled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

fn unobserved() -> i64 {
    -1
}

/// A balancer that was handed over to another object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HandedOver {
    /// The balancer's ID at the provider.
    pub id: String,
    /// The object that adopted it, as NAMESPACE/NAME.
    pub to: String,
}

/// One listener in effect.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ListenerStatus {
    /// The port that clients connect to.
    pub port: u16,
    /// The transport protocol.
    pub protocol: Protocol,
    /// Whether backends get a PROXY protocol header.
    #[serde(default, skip_serializing_if = "is_default")]
    pub proxy_protocol: bool,
    /// Whether packets go to the nodes unchanged, as under forwarding: Direct.
    #[serde(default, skip_serializing_if = "is_default")]
    pub direct: bool,
    /// Why the port is not served.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The Service behind it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
    /// The port on the nodes that it sends traffic to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_port: Option<u16>,
    /// Its backends and their health, when last seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backends: Option<Backends>,
    /// The reason for the listener's most severe problem, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// All of the listener's problems, the most severe first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl ListenerStatus {
    pub fn key(&self) -> (u16, Protocol) {
        (self.port, self.protocol)
    }

    pub fn has_backends(&self) -> bool {
        self.backends.as_ref().is_some_and(|it| it.total > 0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Backends {
    /// How many nodes and targets take traffic.
    pub total: u32,
    /// How many of them passed their check; absent until each has been checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub healthy: Option<u32>,
    /// The first 10 backends that are expected to be healthy but failed their check.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unhealthy: Vec<String>,
    /// Healthy and total backends, as kubectl shows it.
    pub summary: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Connections {
    /// The connection limit is reached, so new clients wait.
    #[serde(default, skip_serializing_if = "is_default")]
    pub at_limit: bool,
    /// Backends that were taken out of the balancer, and still have connections.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub draining: Vec<Draining>,
    /// The provider does not count the connections of such backends.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uncounted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Draining {
    /// The node's name, or the address if no node has it.
    pub backend: String,
    /// How many connections to it are open.
    pub open: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// When a create request was sent whose outcome is not known yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creating_since: Option<Time>,
    /// Digests of the configuration at the provider; absent while an update is in progress.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied: Option<Applied>,
    /// When the provider says that it last changed the balancer. A later time there shows that this status may be from a backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated_in_cloud: Option<String>,
    /// A digest of the spec and annotations that the balancer serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_effect: Option<String>,
    /// The node ports that the balancer may point at.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub node_ports: Vec<u16>,
    /// The nodes in use under maxNodes, once one has replaced a node that was not Ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub chosen_nodes: Vec<String>,
    /// Settings that were sent but that the provider did not apply. They do not trigger another update.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shortfalls: Vec<Change>,
    /// IDs of balancers whose deletion the provider has accepted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deleting: Vec<String>,
    /// IDs of the last balancers that vanished from the provider and were replaced.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<String>,
    /// The balancer was last seen with another owner's mark, so it is not replaced if it disappears.
    #[serde(default, skip_serializing_if = "is_default")]
    pub owned_elsewhere: bool,
    /// The namespace that handed the balancer over, while listeners may still point at its node ports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taken_from: Option<String>,
    /// A digest of the object of this namespace that had the balancer before, as in its mark.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub former_owner: Option<String>,
    /// The drains that the provider has finished, each as NODE/VALUE of the node's mooring.dev/drain label.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drained: Vec<String>,
    /// A node has been seen on the subnet of the balancer's addresses, so the default ipMode is Proxy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nodes_on_subnet: bool,
    /// Direct forwarding is asked for and possible, so its Services must show the ipMode VIP.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_vip: bool,
    /// How many balancers in a row failed before they had an address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_starts: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Applied {
    /// The digest of the requested configuration.
    #[serde(rename = "wish")]
    pub desired: String,
    /// The digest of the resulting configuration.
    pub config: String,
}

/// A field in which the provider differs from what was asked for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// The field, by its name in the spec.
    pub field: String,
    /// Its value at the provider.
    pub old: String,
    /// The desired value.
    pub new: String,
}

impl Change {
    const NO_FIELD: &str = "other";

    /// The removal of something on the balancer that no field of the spec describes.
    pub fn removal_of(unmanaged: &str) -> Self {
        Self {
            field: Self::NO_FIELD.into(),
            old: unmanaged.into(),
            new: "none".into(),
        }
    }
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.field.as_str() {
            Self::NO_FIELD => write!(f, "{}", self.old),
            field => write!(f, "{field}: {} -> {}", self.old, self.new),
        }
    }
}

impl Status {
    pub fn counts_connections(&self) -> bool {
        self.connections.as_ref().is_some_and(|it| !it.uncounted)
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|condition| condition.type_ == kind)
    }

    /// The reason and message of this condition, if it reports a problem.
    pub fn trouble(&self, kind: &str) -> Option<Why> {
        let condition = self.condition(kind).filter(|it| conditions::is_bad(it))?;
        Some((Reason::named(&condition.reason)?, condition.message.clone()))
    }

    pub fn listener(&self, key: (u16, Protocol)) -> Option<&ListenerStatus> {
        self.listeners.iter().find(|listener| listener.key() == key)
    }

    pub fn has_direct_listener(&self) -> bool {
        self.listeners.iter().any(|it| it.direct)
    }

    pub fn is_at_connection_limit(&self) -> bool {
        self.connections.iter().any(|it| it.at_limit)
    }

    pub fn draining(&self) -> &[Draining] {
        self.connections.as_ref().map_or(&[], |it| &it.draining)
    }

    /// Whether `status.reason`, the most severe current problem, is this reason.
    pub fn has_reason(&self, reason: Reason) -> bool {
        self.reason == Some(reason.to_string())
    }

    pub fn is(&self, kind: &str) -> bool {
        self.condition(kind)
            .is_some_and(|condition| condition.status == "True")
    }

    /// Whether the status records a balancer, or a create or delete in progress.
    pub fn has_record(&self) -> bool {
        self.id.is_some()
            || self.progress.creating_since.is_some()
            || !self.progress.deleting.is_empty()
    }
}
