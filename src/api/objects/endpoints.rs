use std::collections::BTreeSet;

use serde::Deserialize;

use super::{Kind, Meta, Object};

const SERVICE_LABEL: &str = "kubernetes.io/service-name";

#[derive(Clone, Debug, Deserialize)]
pub struct EndpointSlice {
    pub metadata: Meta,
    endpoints: Option<Vec<Endpoint>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Endpoint {
    node_name: Option<String>,
    conditions: Conditions,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Conditions {
    ready: Option<bool>,
    serving: Option<bool>,
    terminating: Option<bool>,
}

/// The part of an EndpointSlice that is cached. The lists of nodes are sorted and distinct.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Endpoints {
    pub service: String,
    /// An endpoint is ready. It need not be on a node.
    pub has_ready: bool,
    pub ready_nodes: Vec<String>,
    /// The nodes with a pod that is terminating but still serving.
    pub terminating_nodes: Vec<String>,
}

impl Endpoints {
    pub fn ready_on(service: String, nodes: Vec<String>) -> Self {
        Self {
            service,
            has_ready: true,
            ready_nodes: nodes,
            terminating_nodes: Vec::new(),
        }
    }
}

impl Conditions {
    fn is_ready(&self) -> bool {
        self.ready != Some(false)
    }

    fn serves_while_terminating(&self) -> bool {
        self.terminating == Some(true) && self.serving != Some(false)
    }
}

impl Object for EndpointSlice {
    const KIND: Kind = Kind::EndpointSlice;

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

impl EndpointSlice {
    /// `None` if it belongs to no Service, or none of its endpoints serves.
    pub fn summary(&self) -> Option<Endpoints> {
        let all = || self.endpoints.iter().flatten();
        let nodes = |counts: fn(&Conditions) -> bool| {
            let endpoints = all().filter(|it| counts(&it.conditions));
            let nodes: BTreeSet<_> = endpoints.filter_map(|it| it.node_name.as_ref()).collect();
            nodes.into_iter().cloned().collect()
        };
        let summary = Endpoints {
            service: self.metadata.labels.get(SERVICE_LABEL)?.clone(),
            has_ready: all().any(|it| it.conditions.is_ready()),
            ready_nodes: nodes(Conditions::is_ready),
            terminating_nodes: nodes(Conditions::serves_while_terminating),
        };
        (summary.has_ready || !summary.terminating_nodes.is_empty()).then_some(summary)
    }
}
