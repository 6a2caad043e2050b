//! Kubernetes objects, cut down to the fields that are used. The rest is skipped while decoding.

mod balancer;
mod endpoints;
mod node;
mod service;

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

pub use balancer::L4Balancer;
pub use endpoints::{EndpointSlice, Endpoints};
pub use node::{AddressKind, Node, NodeAddress, Taint};
pub use service::{Ingress, IngressPort, Port, Service};

use super::annotations::Table;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    L4Balancer,
    Service,
    Node,
    EndpointSlice,
    Namespace,
    CustomResourceDefinition,
    Event,
}

impl Kind {
    pub fn api_version(self) -> &'static str {
        match self {
            Self::L4Balancer => super::names::API_VERSION,
            Self::EndpointSlice => "discovery.k8s.io/v1",
            Self::CustomResourceDefinition => "apiextensions.k8s.io/v1",
            Self::Service | Self::Node | Self::Namespace | Self::Event => "v1",
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::L4Balancer => "l4balancers",
            Self::Service => "services",
            Self::Node => "nodes",
            Self::EndpointSlice => "endpointslices",
            Self::Namespace => "namespaces",
            Self::CustomResourceDefinition => "customresourcedefinitions",
            Self::Event => "events",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

pub trait Object: DeserializeOwned + Clone + fmt::Debug + Send + Sync + 'static {
    const KIND: Kind;

    fn meta(&self) -> &Meta;

    /// Drops the data that was decoded but that nothing reads, to save memory in the cache.
    fn trim(&mut self, _annotations: &Table) {}
}

/// The namespace is empty for a cluster-wide object.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// Resolves `NAMESPACE/NAME`, or a bare `NAME` in this key's namespace.
    pub fn resolve(&self, reference: &str) -> Self {
        let (namespace, name) = reference
            .split_once('/')
            .unwrap_or((&self.namespace, reference));
        Self::new(namespace, name)
    }

    pub fn sibling(&self, name: &str) -> Self {
        Self::new(&self.namespace, name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<Value>,
}

impl Meta {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    /// The resource version as a number. It grows with every write, unless etcd is restored from a
    /// backup.
    pub fn version(&self) -> Option<u64> {
        self.resource_version.parse().ok()
    }

    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }

    /// Whether the two are equal but for the resource version, which every write changes.
    pub fn equals_ignoring_version(&self, other: &Self) -> bool {
        self.uid == other.uid
            && self.generation == other.generation
            && self.deletion_timestamp == other.deletion_timestamp
            && self.labels == other.labels
            && self.annotations == other.annotations
            && self.finalizers == other.finalizers
            && self.owner_references == other.owner_references
    }
}
