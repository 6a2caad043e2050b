//! Validates a spec that the CRD may not have checked: one from a file, or one stored under another
//! version of the CRD. Listener limits come from the CRD's schema, and the rules for settings from
//! the annotation parsers.

use std::{collections::BTreeSet, net::IpAddr};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::Value;

use super::{
    annotations::Annotation,
    schema,
    spec::{Listener, MAX_SOURCE_RANGES, ONE_DESTINATION},
    values,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The spec field that cannot be used.
    pub field: &'static str,
    /// Names the field or the annotation, the value, and what is allowed.
    pub message: String,
}

/// A user's text, escaped and cut short.
pub fn quoted(text: &str) -> String {
    let short: String = text.chars().take(80).collect();
    format!(
        "{short:?}{}",
        if short.len() < text.len() { "..." } else { "" }
    )
}

/// Checks a spec field with its annotation's parser, and returns the normalised value.
pub fn setting(annotation: &Annotation, value: &Value) -> Result<Value, String> {
    let field = annotation.field;
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), |text| text.trim().to_owned());
    let parsed = match field {
        "sourceRanges" => return source_ranges(value),
        "addresses" => {
            let list = Vec::<String>::deserialize(value).unwrap_or_default();
            (annotation.parse)(&list.join(","))
        }
        "nodeSelector" => match LabelSelector::deserialize(value) {
            Ok(selector) if values::is_valid_selector(&selector) => Ok(value.clone()),
            _ => Err("a label selector".into()),
        },
        _ => (annotation.parse)(&text),
    };
    parsed.map_err(|allowed| format!("spec.{field}: {} is not {allowed}", quoted(&text)))
}

fn source_ranges(value: &Value) -> Result<Value, String> {
    let ranges = Vec::<String>::deserialize(value)
        .ok()
        .filter(|ranges| ranges.len() <= MAX_SOURCE_RANGES);
    let ranges = ranges.ok_or_else(|| {
        format!("spec.sourceRanges is not a list of up to {MAX_SOURCE_RANGES} ranges")
    })?;
    let check = |text: &String| match values::source_range(text) {
        Ok(range) => Ok(range.to_string()),
        Err(allowed) => Err(format!(
            "spec.sourceRanges: {} is not {allowed}",
            quoted(text)
        )),
    };
    ranges.iter().map(check).collect()
}

pub fn listeners(spec: &Value) -> Result<Vec<Listener>, String> {
    let entries = &spec["listeners"];
    if let Some(violation) = schema::violation_in_listeners(entries) {
        return Err(violation);
    }
    let mut seen = BTreeSet::new();
    let check = |(index, entry): (usize, &Value)| {
        let checked = Listener::deserialize(entry)
            .map_err(|error| error.to_string())
            .and_then(|listener| {
                check_listener(&listener)?;
                if !seen.insert((listener.port, listener.protocol)) {
                    return Err(format!(
                        "{}/{} already has a listener",
                        listener.port, listener.protocol
                    ));
                }
                Ok(listener)
            });
        checked.map_err(|why| format!("spec.listeners[{index}]: {why}"))
    };
    let entries = entries.as_array().into_iter().flatten();
    entries.enumerate().map(check).collect()
}

/// The rules that the schema cannot express.
fn check_listener(listener: &Listener) -> Result<(), String> {
    let kinds = [
        listener.service.is_some(),
        listener.node_port.is_some(),
        listener.targets.is_some(),
    ];
    if kinds.into_iter().filter(|set| *set).count() != 1 {
        return Err(ONE_DESTINATION.into());
    }
    let mut seen = BTreeSet::new();
    for target in listener.targets.iter().flatten() {
        let address = target
            .address
            .parse::<IpAddr>()
            .ok()
            .filter(|address| !address.is_unspecified());
        let address = address
            .ok_or_else(|| format!("target {} is not an IP address", quoted(&target.address)))?;
        if !seen.insert((address, target.port)) {
            return Err(format!(
                "target {address} port {} is listed twice",
                target.port
            ));
        }
    }
    Ok(())
}

/// The name goes into a label on the cloud object.
pub fn name(name: &str) -> Result<(), String> {
    if name.is_empty() || !values::is_label_value(name) {
        return Err(format!(
            "metadata.name: {} is not a name of up to 63 letters, digits, hyphens and dots",
            quoted(name)
        ));
    }
    Ok(())
}
