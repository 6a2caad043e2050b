//! What the API server would refuse in an L4Balancer, found by walking the CRD's own schema.
//! Patterns and rules between fields are left to `validate`.

use std::sync::LazyLock;

use serde_json::Value;

use super::{crd, validate::quoted};

static SCHEMA: LazyLock<Value> = LazyLock::new(schema);
/// Only the listeners' schema, so that the controllers need not keep the whole one in memory.
static LISTENERS: LazyLock<Value> =
    LazyLock::new(|| schema()["properties"]["spec"]["properties"]["listeners"].take());

fn schema() -> Value {
    crd::definition()["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take()
}

#[derive(Clone, Copy, PartialEq)]
enum UnknownFields {
    Refuse,
    Ignore,
}

/// Every violation of the schema. Each message starts with the path of its field.
pub fn violations(object: &Value) -> Vec<String> {
    let mut found = Vec::new();
    let mut declared = object.clone();
    if let Some(fields) = declared.as_object_mut() {
        let elsewhere = ["apiVersion", "kind", "metadata", "status"];
        fields.retain(|name, _| !elsewhere.contains(&name.as_str()));
    }
    walk(&declared, &SCHEMA, "", UnknownFields::Refuse, &mut found);
    found
}

/// The first violation in a stored `spec.listeners`. Unknown fields are ignored, since a newer CRD
/// may have allowed them.
pub fn violation_in_listeners(listeners: &Value) -> Option<String> {
    let (path, mut found) = ("spec.listeners", Vec::new());
    walk(
        listeners,
        &LISTENERS,
        path,
        UnknownFields::Ignore,
        &mut found,
    );
    found.into_iter().next()
}

fn walk(
    value: &Value,
    schema: &Value,
    path: &str,
    unknown: UnknownFields,
    found: &mut Vec<String>,
) {
    if let Some(allowed) = mismatch(value, schema) {
        let shown = match value {
            Value::String(text) => quoted(text),
            Value::Array(items) => format!("a list of {}", items.len()),
            Value::Object(_) => "a map".into(),
            scalar => scalar.to_string(),
        };
        return found.push(format!("{path}: {shown} is not {allowed}"));
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        walk(
            item,
            &schema["items"],
            &format!("{path}[{index}]"),
            unknown,
            found,
        );
    }
    let Some(fields) = value.as_object() else {
        return;
    };
    let child = |name: &str| format!("{path}.{name}").trim_start_matches('.').to_owned();
    let required = schema["required"].as_array().into_iter().flatten();
    let missing = (required.filter_map(Value::as_str)).filter(|name| !fields.contains_key(*name));
    found.extend(missing.map(|name| format!("{} is required", child(name))));
    for (name, field) in fields {
        match (schema["properties"].get(name)).or(schema.get("additionalProperties")) {
            Some(schema) => walk(field, schema, &child(name), unknown, found),
            None if unknown == UnknownFields::Ignore => {}
            None => found.push(format!("{} is unknown{}", child(name), hint(name, schema))),
        }
    }
}

fn hint(name: &str, schema: &Value) -> String {
    let name: String = name.to_lowercase().chars().take(64).collect();
    let distance = |known: &&String| strsim::damerau_levenshtein(&name, &known.to_lowercase());
    let known = schema["properties"].as_object();
    let nearest = known.and_then(|known| known.keys().min_by_key(distance));
    nearest
        .filter(|known| distance(known) <= 3)
        .map(|known| format!(": did you mean {known}?"))
        .unwrap_or_default()
}

/// If the value breaks the schema, describes what the schema allows.
fn mismatch(value: &Value, schema: &Value) -> Option<String> {
    let within = |size: Option<i64>, what: &str, least: &str, most: &str, unit: &str| {
        let least = schema[least].as_i64().unwrap_or(0);
        match (size, schema[most].as_i64()) {
            (size, Some(most)) if size.is_none_or(|size| !(least..=most).contains(&size)) => {
                Some(format!("{what} {least} to {most}{unit}"))
            }
            (None, None) => what.rsplit_once(' ').map(|(kind, _)| kind.to_owned()),
            _ => None,
        }
    };
    if let Some(choices) = schema["enum"].as_array() {
        let names: Vec<_> = choices.iter().filter_map(Value::as_str).collect();
        return (!choices.contains(value)).then(|| format!("one of {}", names.join(", ")));
    }
    let size = |size: usize| i64::try_from(size).ok();
    match schema["type"].as_str() {
        Some("object") => (!value.is_object()).then(|| "a map".into()),
        Some("boolean") => (!value.is_boolean()).then(|| "true or false, without quotes".into()),
        Some("integer") => {
            let is_quoted = value.as_str().is_some_and(|it| it.parse::<i64>().is_ok());
            let hint = if is_quoted { ", without quotes" } else { "" };
            within(value.as_i64(), "a number from", "minimum", "maximum", hint)
        }
        Some("array") => {
            let length = value.as_array().and_then(|items| size(items.len()));
            within(length, "a list of", "minItems", "maxItems", "")
        }
        // Durations are the only strings with a CEL rule.
        Some("string") if schema["x-kubernetes-validations"].is_array() => {
            (!value.as_str().is_some_and(is_duration))
                .then(|| "whole seconds with a unit, such as 30s or 5m".into())
        }
        Some("string") => {
            let length = value.as_str().and_then(|text| size(text.chars().count()));
            within(
                length,
                "a string of",
                "minLength",
                "maxLength",
                " characters",
            )
        }
        _ => (!value.is_string() && !value.is_i64()).then(|| "a number or a name".into()),
    }
}

/// Whether the CRD accepts this duration. It takes fewer spellings than an annotation does.
fn is_duration(text: &str) -> bool {
    let mut rest = text;
    for (unit, most_digits) in [('h', 2), ('m', 4), ('s', 5)] {
        if let Some((number, after)) = rest.split_once(unit)
            && (1..=most_digits).contains(&number.len())
            && number.bytes().all(|byte| byte.is_ascii_digit())
        {
            rest = after;
        }
    }
    rest.is_empty() && !text.is_empty()
}
