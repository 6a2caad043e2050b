//! One set of settings out of a spec and its annotations.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{
    annotations::{self, Annotation, HOST_KEY, PROXY_PORTS, TABLE},
    spec::{Protocol, Settings},
    validate::{self, Problem, quoted},
};

/// What could be read. A field that could not is unset, and has a problem.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resolved {
    #[serde(flatten)]
    pub settings: Settings,
    pub proxy_protocol_ports: Option<Vec<(u16, Option<Protocol>)>>,
    pub accept_host_key: Option<String>,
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

/// `spec` is the spec as stored, so that one bad field does not hide the others. Without
/// the `id_annotations` of a provider, every annotation counts.
pub fn resolve(
    spec: &Value,
    annotations: &BTreeMap<String, String>,
    id_annotations: Option<&[&str]>,
) -> Resolved {
    let mut problems = Vec::new();
    let mut merged = Value::Object(serde_json::Map::new());
    for annotation in TABLE {
        let outcome = match declared(spec, annotation.field) {
            Some(value) => validate::setting(annotation, value).map(Some),
            None if annotation.field == PROXY_PORTS
                && declared(spec, "proxyProtocol").is_some() =>
            {
                Ok(None)
            }
            None => annotated(annotation, annotations, id_annotations),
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
    if merged["proxyProtocol"] == false && !merged[PROXY_PORTS].is_null() {
        let message = "annotation mooring.dev/proxy-protocol-ports turns the PROXY protocol on, \
            and another annotation turns it off: keep one";
        problems.push(Problem {
            field: PROXY_PORTS,
            message: message.into(),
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
        .filter_map(|key| warning(key, id_annotations))
        .collect();
    Resolved {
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
    (!unset && field != PROXY_PORTS && field != HOST_KEY).then_some(value)
}

fn annotated(
    annotation: &Annotation,
    annotations: &BTreeMap<String, String>,
    id_annotations: Option<&[&str]>,
) -> Result<Option<Value>, String> {
    let mut found: Option<(&str, &str, Value)> = None;
    for key in annotation
        .keys
        .iter()
        .filter(|key| applies(key, id_annotations))
    {
        let Some(text) = annotations
            .get(*key)
            .map(|text| text.trim())
            .filter(|text| !text.is_empty())
        else {
            continue;
        };
        let value = (annotation.parse)(text)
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

fn applies(key: &str, id_annotations: Option<&[&str]>) -> bool {
    !annotations::SERVERSCOM_IDS.contains(&key)
        || id_annotations.is_none_or(|own| own.contains(&key))
}

fn warning(key: &str, id_annotations: Option<&[&str]>) -> Option<String> {
    if !applies(key, id_annotations) {
        return Some(format!(
            "annotation {key} holds another provider's ID, and is ignored"
        ));
    }
    annotations::suggestion(key)
        .map(|known| format!("annotation {key} is unknown: did you mean {known}?"))
}

#[cfg(test)]
mod tests;
