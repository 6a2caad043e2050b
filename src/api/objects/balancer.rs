use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{Kind, Meta, Object};
use crate::api::{names, status::Status};

/// An L4Balancer as stored. The spec is kept as raw JSON, so that one invalid object cannot break
/// the watch of all others.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct L4Balancer {
    pub metadata: Meta,
    #[serde(default)]
    pub spec: Value,
    #[serde(default, deserialize_with = "status_or_essentials")]
    pub status: Status,
}

/// If the status cannot be decoded, keeps the two fields that the provider cannot supply again.
fn status_or_essentials<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Status, D::Error> {
    let raw = Value::deserialize(deserializer)?;
    Ok(Status::deserialize(&raw).unwrap_or_else(|_| Status {
        id: raw["id"].as_str().map(Into::into),
        provider_state: raw["hostKey"].as_str().map(Into::into),
        ..Status::default()
    }))
}

impl Object for L4Balancer {
    const KIND: Kind = Kind::L4Balancer;

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

impl L4Balancer {
    pub fn is_mirror(&self) -> bool {
        self.metadata.labels.get(names::MIRROR_LABEL) == Some(&self.metadata.name)
    }

    pub fn is_owned_by_a_service(&self) -> bool {
        (self.metadata.owner_references.iter()).any(|owner| owner["kind"] == "Service")
    }

    /// Whether the object names this balancer ID in `adoptID`, or has handed that balancer over.
    /// This is a cheap filter that validates nothing.
    pub fn mentions(&self, id: &str) -> bool {
        let annotated = self.metadata.annotations.get(names::ADOPT_ID_ANNOTATION);
        let asked = self.spec["adoptID"]
            .as_str()
            .or(annotated.map(String::as_str));
        asked.is_some_and(|asked| asked.trim() == id)
            || self
                .status
                .handed_over
                .as_ref()
                .is_some_and(|it| it.id == id)
    }

    pub fn has_listener_for(&self, service: &str) -> bool {
        let mut listeners = self.spec["listeners"].as_array().into_iter().flatten();
        listeners.any(|listener| listener["service"]["name"] == service)
    }
}
