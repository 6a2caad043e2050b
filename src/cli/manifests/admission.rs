//! Predicts the API server's validation of a manifest, with no cluster.

use serde::Deserialize;
use serde_json::{Value, json};

use super::Manifest;
use crate::api::{
    objects::{Kind, Meta, Service},
    schema,
    validate::quoted,
    values,
};

impl Manifest {
    /// Why the API server would refuse the manifest. Each message starts with the path of its
    /// field.
    pub fn violations(&self) -> Vec<String> {
        let mut found = Vec::new();
        let name = self.kind.to_string();
        for (field, wanted) in [("apiVersion", self.kind.api_version()), ("kind", &name)] {
            match self.object[field].as_str() {
                Some(text) if text == wanted => {}
                Some(text) => found.push(format!("{field} is not {wanted}, but {}", quoted(text))),
                None => found.push(format!("{field} is not {wanted}")),
            }
        }
        if self.object["metadata"]["name"].is_null() {
            found.push("metadata.name is required".into());
        }
        for field in ["name", "namespace"] {
            // The name and the namespace become segments of a URL.
            let text = self.object["metadata"][field].as_str();
            let odd = text.filter(|text| {
                (field == "name" || !text.is_empty()) && !values::is_object_name(text)
            });
            found.extend(odd.map(|text| format!("metadata.{field}: {} is not a name of lower-case letters, digits, hyphens and dots", quoted(text))));
        }
        for (field, value) in self.fields("metadata") {
            match value.as_object() {
                Some(map) if field == "annotations" || field == "labels" => {
                    let bare = map.iter().filter(|(_, value)| !value.is_string());
                    found.extend(bare.map(|(key, _)| {
                        format!(
                            "metadata.{field}: the value of {} needs quotes",
                            quoted(key)
                        )
                    }));
                }
                _ => found.extend(
                    (Meta::deserialize(json!({field: value})).err())
                        .map(|error| format!("metadata.{field}: {error}")),
                ),
            }
        }
        if self.kind == Kind::L4Balancer {
            found.extend(schema::violations(&self.object));
        } else {
            // Decode one field at a time, since serde's error does not name the field.
            found.extend(self.fields("spec").filter_map(|(field, value)| {
                let error = Service::deserialize(json!({"spec": {field: value}})).err()?;
                let expected = "expected a port's number from 1 to 65535, without quotes";
                let why = error.to_string().replace("expected u16", expected);
                Some(format!("spec.{field}: {why}"))
            }));
            let spec = &self.object["spec"];
            if !spec.is_object() {
                found.push("spec is required, as a map".into());
            }
            let types = ["ClusterIP", "NodePort", "LoadBalancer", "ExternalName", ""];
            let odd = spec["type"].as_str().filter(|kind| !types.contains(kind));
            found.extend(odd.map(|kind| format!("spec.type: {} is unknown", quoted(kind))));
        }
        found
    }

    fn fields(&self, parent: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.object[parent].as_object().into_iter().flatten()
    }
}
