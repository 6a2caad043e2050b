use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Kind, Meta, Object};
use crate::api::{annotations::Table, names};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Meta,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    #[serde(rename = "providerID")]
    pub provider_id: String,
    #[serde(rename = "podCIDRs")]
    pub pod_cidrs: Vec<String>,
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
}

/// Has every field of a taint, since a patch writes the whole list back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    pub addresses: Vec<NodeAddress>,
    /// Decoded without their timestamps, so that a heartbeat does not count as a change.
    pub conditions: Vec<NodeCondition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeCondition {
    #[serde(rename = "type")]
    pub kind: Box<str>,
    pub status: Box<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeAddress {
    #[serde(rename = "type")]
    pub kind: AddressKind,
    pub address: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum AddressKind {
    Hostname,
    InternalIP,
    ExternalIP,
    #[serde(untagged)]
    Other(String),
}

impl NodeAddress {
    pub fn ip(&self) -> Option<IpAddr> {
        self.address.parse().ok()
    }
}

impl Object for Node {
    const KIND: Kind = Kind::Node;

    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn trim(&mut self, _: &Table) {
        let provided = self
            .metadata
            .annotations
            .remove_entry(names::PROVIDED_NODE_IP);
        self.metadata.annotations = provided.into_iter().collect();
        self.metadata.owner_references = Vec::new();
        self.status.addresses.shrink_to_fit();
        self.status.conditions.shrink_to_fit();
    }
}

impl Node {
    pub fn has_taint(&self, key: &str) -> bool {
        self.spec.taints.iter().any(|taint| taint.key == key)
    }

    /// Whether the provider ID has a scheme. Without one, an ID that matches no server may belong
    /// to any provider.
    pub fn names_its_provider(&self) -> bool {
        self.spec.provider_id.contains("://")
    }

    pub fn is_ready(&self) -> bool {
        let mut conditions = self.status.conditions.iter();
        conditions.any(|condition| &*condition.kind == "Ready" && &*condition.status == "True")
    }

    /// Its addresses of these kinds, in the order of the kinds.
    pub fn ips<'a>(&'a self, kinds: &'a [AddressKind]) -> impl Iterator<Item = IpAddr> + 'a {
        let of_kind = |kind| {
            self.status
                .addresses
                .iter()
                .filter(move |address| &address.kind == kind)
        };
        kinds.iter().flat_map(of_kind).filter_map(NodeAddress::ip)
    }
}
