//! Short ways into objects. What is absent reads as empty.

use serde_json::Value;

use super::condition;

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Whether the condition of this type is True.
pub fn is(object: &Value, kind: &str) -> bool {
    condition(object, kind)["status"] == "True"
}

pub fn ingress(service: &Value) -> &Value {
    &service["status"]["loadBalancer"]["ingress"]
}

pub fn has_taint(node: &Value, key: &str) -> bool {
    let mut taints = items(&node["spec"]["taints"]).iter();
    taints.any(|taint| taint["key"] == key)
}
