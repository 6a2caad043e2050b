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
}

impl Object for EndpointSlice {
    const KIND: Kind = Kind::EndpointSlice;

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

impl EndpointSlice {
    pub fn service(&self) -> Option<String> {
        self.metadata.labels.get(SERVICE_LABEL).cloned()
    }

    /// Sorted and distinct. `None` if no endpoint is ready.
    pub fn ready_nodes(&self) -> Option<Vec<String>> {
        let ready = self
            .endpoints
            .iter()
            .flatten()
            .filter(|endpoint| endpoint.conditions.ready != Some(false));
        ready.clone().next()?;
        let mut nodes: Vec<_> = ready
            .filter_map(|endpoint| endpoint.node_name.clone())
            .collect();
        nodes.sort_unstable();
        nodes.dedup();
        nodes.shrink_to_fit();
        Some(nodes)
    }
}
