//! Merges a spec and its annotations into one set of settings.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{
    annotations::{PROXY_PORTS, PROXY_PORTS_CONFLICT, SETTINGS, Table},
    spec::{Protocol, Settings},
    validate::{self, Problem, quoted},
    values::Parsed,
};

/// The settings that could be parsed. An invalid field is left unset, and has an entry in
/// `problems`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resolved {
    #[serde(flatten)]
    pub settings: Settings,
    pub proxy_protocol_ports: Option<Vec<(u16, Option<Protocol>)>>,
    /// The values of the annotations that the provider declares for itself, by key.
    #[serde(skip)]
    pub provider_annotations: BTreeMap<String, String>,
    #[serde(skip)]
    pub problems: Vec<Problem>,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

impl Resolved {
    pub fn unreadable(&self, field: &str) -> Option<&Problem> {
        self.problems.iter().find(|problem| problem.field == field)
    }

    pub fn proxy_protocol(&self, port: u16, protocol: Protocol) -> bool {
        match &self.proxy_protocol_ports {
            Some(ports) => ports
                .iter()
                .any(|only| only.0 == port && only.1.is_none_or(|only| only == protocol)),
            None => self.settings.proxy_protocol.unwrap_or(false),
        }
    }
}

/// `spec` is raw JSON, so that one bad field does not hide the others. If `provider` is `None`, the
/// annotations of all providers are read.
pub fn resolve(
    spec: &Value,
    annotations: &BTreeMap<String, String>,
    table: &Table,
    provider: Option<&str>,
) -> Resolved {
    let is_foreign = |key: &str| provider.is_some_and(|name| table.is_foreign_id(key, name));
    let mut problems = Vec::new();
    let mut merged = Value::Object(serde_json::Map::new());
    for annotation in SETTINGS {
        let outcome = match declared(spec, annotation.field) {
            Some(value) => validate::setting(annotation, value).map(Some),
            None if annotation.field == PROXY_PORTS
                && declared(spec, "proxyProtocol").is_some() =>
            {
                Ok(None)
            }
            None => {
                let keys = table.keys_of(annotation).filter(|key| !is_foreign(key));
                annotated(keys, annotation.parse, annotations)
            }
        };
        match outcome {
            Ok(Some(value)) => {
                *annotation
                    .field
                    .split('.')
                    .fold(&mut merged, |parent, key| &mut parent[key]) = value
            }
            Ok(None) => {}
            Err(message) => problems.push(Problem {
                field: annotation.field,
                message,
            }),
        }
    }
    let mut provider_annotations = BTreeMap::new();
    for (owner, own) in table.provider_annotations() {
        match annotated([own.key], own.parse, annotations) {
            Ok(Some(value)) if provider.is_none_or(|name| name == owner) => {
                provider_annotations.insert(own.key.into(), value);
            }
            Ok(_) => {}
            Err(message) => problems.push(Problem {
                field: own.key,
                message,
            }),
        }
    }
    if merged["proxyProtocol"] == false && !merged[PROXY_PORTS].is_null() {
        problems.push(Problem {
            field: PROXY_PORTS,
            message: PROXY_PORTS_CONFLICT.into(),
        });
    }
    let resolved = serde_json::from_value(merged).unwrap_or_else(|error| {
        problems.push(Problem {
            field: "spec",
            message: format!("spec: {error}"),
        });
        Resolved::default()
    });
    let warnings = annotations
        .keys()
        .filter_map(|key| warning(key, table, is_foreign(key)))
        .collect();
    Resolved {
        provider_annotations,
        problems,
        warnings,
        ..resolved
    }
}

fn declared<'a>(spec: &'a Value, field: &str) -> Option<&'a Value> {
    let value = field
        .split('.')
        .try_fold(spec, |parent, key| parent.get(key))?;
    let unset = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
    (!unset && field != PROXY_PORTS).then_some(value)
}

fn annotated<T: PartialEq>(
    keys: impl IntoIterator<Item = &'static str>,
    parse: fn(&str) -> Parsed<T>,
    annotations: &BTreeMap<String, String>,
) -> Result<Option<T>, String> {
    let mut found: Option<(&str, &str, T)> = None;
    for key in keys {
        let Some(text) = annotations
            .get(key)
            .map(|text| text.trim())
            .filter(|text| !text.is_empty())
        else {
            continue;
        };
        let value = parse(text)
            .map_err(|allowed| format!("annotation {key}: {} is not {allowed}", quoted(text)))?;
        match &found {
            Some((first, first_text, first_value)) if *first_value != value => {
                let (first_text, text) = (quoted(first_text), quoted(text));
                return Err(format!(
                    "annotations {first} ({first_text}) and {key} ({text}) disagree: keep one"
                ));
            }
            _ => found = Some((key, text, value)),
        }
    }
    Ok(found.map(|(_, _, value)| value))
}

fn warning(key: &str, table: &Table, is_foreign: bool) -> Option<String> {
    if is_foreign {
        return Some(format!(
            "annotation {key} holds another provider's ID, and is ignored"
        ));
    }
    table
        .suggestion(key)
        .map(|known| format!("annotation {key} is unknown: did you mean {known}?"))
}

#[cfg(test)]
mod tests;
