//! What a cluster knows of its balancers without asking the provider.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{Identity, addresses::Uses};

/// What the cluster's objects say about its balancers. A provider relies on this when its own
/// records may be outdated.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claims {
    /// The balancers whose addresses an object shows, by ID.
    pub published: BTreeMap<String, Claim>,
    /// Every address that a Service or an L4Balancer shows, even with no ID on record.
    pub shown: BTreeSet<IpAddr>,
    /// The addresses that nodes have, and those that objects show or ask for.
    pub uses: Uses,
    /// The cluster whose balancers this one inherits.
    pub former_cluster: Option<String>,
    /// The addresses of the nodes that take traffic. Ready nodes come first, in a stable order.
    pub nodes: Vec<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub identity: Identity,
    pub addresses: Vec<IpAddr>,
    /// The cluster wants the balancer deleted, so a delete may already have taken effect.
    pub is_being_deleted: bool,
}
