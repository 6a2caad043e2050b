//! The CustomResourceDefinition, and whether an installed one is new enough.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::spec::Definition;

const SCHEMA: &str = "/spec/versions/0/schema/openAPIV3Schema";

pub fn definition() -> Value {
    let mut crd = json!(Definition::crd());
    let column =
        |name: &str, kind: &str, path: &str| json!({"name": name, "type": kind, "jsonPath": path});
    let wide = |name: &str, path: &str| json!({"name": name, "type": "string", "jsonPath": path, "priority": 1});
    let version = &mut crd["spec"]["versions"][0];
    version["additionalPrinterColumns"] = json!([
        column("Address", "string", ".status.addresses[0]"),
        column("Ports", "string", ".status.ports"),
        column("Backends", "string", ".status.backends.summary"),
        column(
            "Ready",
            "string",
            r#".status.conditions[?(@.type=="Ready")].status"#
        ),
        column("Reason", "string", ".status.reason"),
        column("Age", "date", ".metadata.creationTimestamp"),
        wide("ID", ".status.id"),
        wide("Location", ".status.location"),
        wide("Host", ".status.activeHost"),
        wide("Service", r".metadata.labels.mooring\.dev/service"),
        wide(
            "Degraded",
            r#".status.conditions[?(@.type=="Degraded")].message"#
        ),
        wide("Message", ".status.message"),
    ]);
    let schema = &mut version["schema"]["openAPIV3Schema"];
    schema["x-kubernetes-validations"] = json!([{
        "rule": "size(self.metadata.name) <= 63",
        "message": "the name becomes a label at the provider, so it has 63 characters at most",
    }]);
    schema["properties"]["status"]["default"] = json!({});
    remove_limits(&mut schema["properties"]["status"]["properties"]["settings"]);
    as_stored(&mut crd);
    crd
}

/// Removes the schema's validation rules. `status.settings` repeats what a provider reports, and if
/// the API server refused that status, all work on the object would stop.
fn remove_limits(schema: &mut Value) {
    const LIMITS: [&str; 7] = [
        "maxItems",
        "maxLength",
        "maximum",
        "minLength",
        "minimum",
        "pattern",
        "x-kubernetes-validations",
    ];
    if let Value::Object(fields) = schema {
        fields.retain(|key, _| !LIMITS.contains(&key.as_str()));
        fields.values_mut().for_each(remove_limits);
    }
}

/// Spells the definition as the API server stores it, so that GitOps tools see no difference.
fn as_stored(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|key, value| {
                key != "nullable" && value.as_array().is_none_or(|items| !items.is_empty())
            });
            if let Some(Value::String(format)) = fields.get_mut("format")
                && format.starts_with("uint")
            {
                *format = "int32".into();
            }
            fields.values_mut().for_each(as_stored);
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(as_stored);
        }
        Value::Number(number) => {
            if let Some(whole) = number.as_f64().filter(|number| number.fract() == 0.0) {
                *value = json!(whole as i64);
            }
        }
        _ => {}
    }
}

/// The fields that the installed CRD lacks. The API server would drop them in silence, even source
/// ranges or a balancer's ID.
pub fn missing_fields(installed: &Value) -> Vec<String> {
    let ours = definition();
    let mut versions = installed["spec"]["versions"]
        .as_array()
        .into_iter()
        .flatten();
    let version = versions.find(|version| version["name"] == ours["spec"]["versions"][0]["name"]);
    let theirs = version.map_or(
        &Value::Null,
        |version| &version["schema"]["openAPIV3Schema"],
    );
    let mut missing = Vec::new();
    if version.is_some_and(|version| version["subresources"]["status"].is_null()) {
        missing.push("the status subresource".into());
    }
    collect_missing(
        ours.pointer(SCHEMA).unwrap_or(&Value::Null),
        theirs,
        "",
        &mut missing,
    );
    missing
}

fn collect_missing(ours: &Value, theirs: &Value, path: &str, missing: &mut Vec<String>) {
    if theirs["x-kubernetes-preserve-unknown-fields"] == true {
        return;
    }
    if ours["items"].is_object() {
        collect_missing(&ours["items"], &theirs["items"], path, missing);
    }
    for (name, schema) in ours["properties"].as_object().into_iter().flatten() {
        match &theirs["properties"][name] {
            Value::Null => missing.push(format!("{path}{name}")),
            theirs => collect_missing(schema, theirs, &format!("{path}{name}."), missing),
        }
    }
}

/// Every field of the definition with its schema, parents first.
pub fn fields() -> Vec<(String, Value)> {
    fn collect(schema: &Value, path: &str, fields: &mut Vec<(String, Value)>) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            fields.push((format!("{path}{name}"), field.clone()));
            collect(field, &format!("{path}{name}."), fields);
            collect(&field["items"], &format!("{path}{name}[]."), fields);
        }
    }
    let mut fields = Vec::new();
    collect(
        definition().pointer(SCHEMA).unwrap_or(&Value::Null),
        "",
        &mut fields,
    );
    fields
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::annotations::{PROXY_PORTS, SETTINGS};

    #[test]
    fn every_field_has_a_description() {
        let bare: Vec<_> = fields()
            .into_iter()
            .filter(|(_, schema)| !schema["description"].is_string())
            .collect();
        assert_eq!(bare, []);
    }

    #[test]
    fn the_annotation_table_covers_every_setting() {
        let mut settings: Vec<_> = fields()
            .into_iter()
            .filter_map(|(path, schema)| Some((path.strip_prefix("spec.")?.to_owned(), schema)))
            .filter(|(path, _)| {
                !path.starts_with("listeners") && !path.starts_with("nodeSelector.")
            })
            .filter(|(path, schema)| path == "nodeSelector" || schema["type"] != "object")
            .map(|(path, _)| path)
            .collect();
        settings.push(PROXY_PORTS.into());
        settings.sort();
        let mut table: Vec<_> = SETTINGS.iter().map(|annotation| annotation.field).collect();
        table.sort_unstable();
        assert_eq!(settings, table);
    }

    #[test]
    fn an_older_definition_is_told_by_its_missing_fields() {
        let mut old = definition();
        assert_eq!(missing_fields(&old), [""; 0]);
        for (parent, field) in [("spec", "sourceRanges"), ("status", "id")] {
            let fields = old
                .pointer_mut(&format!("{SCHEMA}/properties/{parent}/properties"))
                .unwrap();
            fields.as_object_mut().unwrap().remove(field);
        }
        assert_eq!(missing_fields(&old), ["spec.sourceRanges", "status.id"]);
    }
}
