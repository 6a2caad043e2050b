//! The two inputs that every decision shares: the operator's flags, and the cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde_json::Value;

use super::{balancer::desired::tuning::ClusterTuning, members::Members};
use crate::{
    api::{
        annotations::Table,
        names,
        objects::{Endpoints, Key, L4Balancer, Node, Service},
        settings::{self, Resolved},
        spec::DeletionPolicy,
    },
    model::{Capabilities, Identity},
};

#[derive(Clone, Debug)]
pub struct Policy {
    pub capabilities: &'static Capabilities,
    pub annotations: &'static Table,
    /// The UID of `kube-system`.
    pub cluster: String,
    pub cluster_name: String,
    pub inherit_from: Option<String>,
    pub class: Option<String>,
    pub trusted_namespaces: Vec<String>,
    pub deletion_policy: DeletionPolicy,
    /// The longest expected time between the delete and the create of one GitOps sync.
    pub deletion_grace: Duration,
    /// The limit of retained balancers in each namespace.
    pub max_retained: Option<usize>,
    pub tuning: ClusterTuning,
}

impl Policy {
    pub fn identity(&self, key: &Key) -> Identity {
        Identity {
            cluster: self.cluster.clone(),
            namespace: key.namespace.clone(),
            name: key.name.clone(),
        }
    }

    pub fn resolve(&self, spec: &Value, annotations: &BTreeMap<String, String>) -> Resolved {
        settings::resolve(
            spec,
            annotations,
            self.annotations,
            Some(self.capabilities.name),
        )
    }

    pub fn trusts(&self, namespace: &str) -> bool {
        is_trusted(&self.trusted_namespaces, namespace)
    }

    pub fn service_finalizer(&self) -> &'static str {
        if self.class.is_some() {
            names::FINALIZER
        } else {
            names::UPSTREAM_FINALIZER
        }
    }
}

#[derive(Clone, Default)]
pub struct World {
    pub balancers: BTreeMap<Key, Arc<L4Balancer>>,
    pub services: BTreeMap<Key, Arc<Service>>,
    pub nodes: BTreeMap<Key, Arc<Node>>,
    /// By the key of each EndpointSlice that has a serving endpoint.
    pub endpoints: BTreeMap<Key, Endpoints>,
    /// The nodes as balancers see them. It is updated later than `nodes`, so that changes come in
    /// batches.
    pub members: Arc<Members>,
}

impl World {
    /// Whether the Service selects pods, and none of them is ready.
    pub fn lacks_pods(&self, service: &Service) -> bool {
        let key = service.metadata.key();
        // Slices are named after their Service as a rule, so the search starts there.
        let likely = self.endpoints.range(&key..).take(1);
        let mut slices = likely.chain(in_namespace(&self.endpoints, &key.namespace));
        service.spec.has_selector
            && !slices.any(|(slice, it)| {
                slice.namespace == key.namespace && it.service == key.name && it.has_ready
            })
    }

    /// The nodes with a ready pod of the Service or, if there are none, those whose pod still serves
    /// while it terminates.
    pub fn nodes_with_pods<'a>(&'a self, service: &'a Key) -> BTreeSet<&'a str> {
        let nodes = |of: fn(&Endpoints) -> &Vec<String>| -> BTreeSet<_> {
            let slices = in_namespace(&self.endpoints, &service.namespace).map(|(_, it)| it);
            let slices = slices.filter(|it| it.service == service.name);
            slices.flat_map(of).map(String::as_str).collect()
        };
        let ready = nodes(|it| &it.ready_nodes);
        if ready.is_empty() {
            nodes(|it| &it.terminating_nodes)
        } else {
            ready
        }
    }
}

pub fn in_namespace<'a, T>(
    objects: &'a BTreeMap<Key, T>,
    namespace: &'a str,
) -> impl Iterator<Item = (&'a Key, &'a T)> {
    objects
        .range(Key::new(namespace, "")..)
        .take_while(move |(key, _)| key.namespace == namespace)
}

pub fn is_trusted(trusted: &[String], namespace: &str) -> bool {
    trusted.iter().any(|it| it == "*" || it == namespace)
}
