//! Which objects of a document are Mooring's, and what the API server makes of their values.

use serde_json::{Value, json};
use strsim::damerau_levenshtein;

use crate::api::objects::Kind;

/// The kind of an object of ours. One with a typo in `apiVersion` or `kind` counts too, so that the
/// typo is reported. An object of another API group does not.
pub fn kind_of(object: &Value) -> Option<Kind> {
    let text =
        |field: &str| short(object[field].as_str().unwrap_or_default().trim()).to_lowercase();
    let (version, kind) = (text("apiVersion"), text("kind"));
    let group = version.split('/').next().unwrap_or_default();
    let is_near = |text: &str, meant: &str| damerau_levenshtein(text, meant) <= 2;
    let is_foreign = group.contains('.');
    let is_meant = is_near(group, "mooring.dev") || group.starts_with("mooring.");
    if group == "mooring.dev" || kind == "l4balancer" && (is_meant || !is_foreign) {
        return Some(Kind::L4Balancer);
    }
    let has_ports = version == "v1" && object["spec"]["ports"].is_array();
    let is_garbled = kind.is_empty() || !kind.is_ascii();
    let is_slip = has_ports && (is_garbled || kind == "svc" || is_near(&kind, "service"));
    (is_slip || kind == "service" && !is_foreign).then_some(Kind::Service)
}

/// Cuts text to a length that still tells kinds and groups apart, to keep the edit distance cheap.
fn short(text: &str) -> String {
    text.chars().take(64).collect()
}

/// Takes the objects out of a list. Those of a `ServiceList` and its like need no kind of their own.
pub fn take_items(document: &mut Value) -> Option<Vec<Value>> {
    if let Value::Array(items) = document {
        return Some(std::mem::take(items));
    }
    let kind = document["kind"].as_str()?.strip_suffix("List")?.to_owned();
    let mut items = match document.get_mut("items")? {
        Value::Array(items) => std::mem::take(items),
        Value::Null => Vec::new(),
        _ => return None,
    };
    let version = document["apiVersion"].as_str().unwrap_or_default();
    for item in items.iter_mut().filter(|item| item.is_object()) {
        if item["kind"].is_null() && item["apiVersion"].is_null() {
            (item["apiVersion"], item["kind"]) = (short(version).into(), short(&kind).into());
        }
    }
    Some(items)
}

/// Normalises values as the API server would, and removes nulls.
pub fn normalise(kind: Kind, object: &mut Value) {
    for path in ["/metadata/labels", "/metadata/annotations"] {
        let map = object.pointer_mut(path).and_then(Value::as_object_mut);
        let values = map.into_iter().flat_map(|map| map.values_mut());
        (values.filter(|it| it.is_null())).for_each(|value| *value = json!(""));
    }
    if kind == Kind::Service {
        if object["apiVersion"] == "/v1" {
            object["apiVersion"] = json!("v1");
        }
        let ports = (object.pointer_mut("/spec/ports")).and_then(Value::as_array_mut);
        let ports = ports.into_iter().flatten();
        (ports.filter(|it| it["protocol"] == "")).for_each(|port| port["protocol"] = Value::Null);
    }
    tidy(object);
}

/// Templates leave keys with no value behind, and write `80.0` for 80.
fn tidy(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(tidy);
        }
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().map(|it| it.to_string().parse::<i64>());
            if let Some(Ok(whole)) = whole {
                *number = whole.into();
            }
        }
        _ => {}
    }
}
