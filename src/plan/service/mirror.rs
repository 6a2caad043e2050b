//! Builds and repairs a mirror: the L4Balancer that is generated for a Service.
//!
//! A mirror follows its Service, and edits of it are undone. The exception is a safeguard that
//! someone else put on it: where the two disagree, the safer one wins.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

use crate::{
    api::{
        names,
        objects::{L4Balancer, Port, Service},
        safeguard::{SAFEGUARDS, Safeguard},
        spec::{Listener, ServicePort, Settings, Spec},
    },
    digest,
    plan::world::Policy,
};

/// The copied parts of a mirror: annotations by their keys, and spec fields as `spec.FIELD`.
type Parts = BTreeMap<String, Value>;
const SPEC: &str = "spec.";

pub fn mirror_spec(service: &Service) -> Value {
    let listener = |port: &Port| Listener {
        port: port.port,
        protocol: port.protocol,
        service: Some(ServicePort {
            name: service.metadata.name.clone(),
            port: IntOrString::Int(port.port.into()),
        }),
        ..Listener::default()
    };
    let ranges = service
        .spec
        .load_balancer_source_ranges
        .iter()
        .map(|range| range.trim().to_owned());
    json!(Spec {
        listeners: service.spec.ports.iter().map(listener).collect(),
        settings: Settings {
            source_ranges: ranges.collect(),
            ..Settings::default()
        },
    })
}

fn owner_reference(service: &Service) -> Value {
    let meta = &service.metadata;
    json!({"apiVersion": "v1", "kind": "Service", "name": meta.name, "uid": meta.uid, "controller": true})
}

pub fn new_mirror(policy: &Policy, service: &Service) -> Value {
    let copied = parts(policy, &service.metadata.annotations, &mirror_spec(service));
    let mut annotations = service.metadata.annotations.clone();
    annotations.retain(|key, _| copied.contains_key(key));
    json!({
        "apiVersion": names::API_VERSION,
        "kind": "L4Balancer",
        "metadata": {
            "name": service.metadata.name,
            "namespace": service.metadata.namespace,
            "labels": {names::MIRROR_LABEL: service.metadata.name},
            "annotations": with_copied(annotations, &digests(&copied)),
            "finalizers": [names::FINALIZER],
            "ownerReferences": [owner_reference(service)],
        },
        "spec": mirror_spec(service),
    })
}

#[derive(Debug, Default, PartialEq)]
pub struct Repair {
    /// Each JSON pointer with its new value.
    pub patch: Vec<(&'static str, Value)>,
    /// The parts that someone else changed, and that the patch puts back.
    pub undone: Vec<String>,
}

pub fn repair(policy: &Policy, service: &Service, mirror: &L4Balancer) -> Repair {
    let found = parts(policy, &mirror.metadata.annotations, &mirror.spec);
    let mut copied = parts(policy, &service.metadata.annotations, &mirror_spec(service));
    let mut wanted = copied.clone();
    for own in own_safeguards(Some(service), mirror) {
        copied.remove(&own.part);
        wanted.extend(
            found
                .get_key_value(&own.part)
                .map(|(k, v)| (k.clone(), v.clone())),
        );
    }
    let record = last_copied(mirror);
    let was_edited = |part: &&String| match &record {
        Some(record) => found.get(*part).map(digest::short).as_ref() != record.get(*part),
        // With no record of what was copied, only a field that Mooring never writes proves an edit.
        None => {
            part.starts_with(SPEC)
                && !["spec.listeners", "spec.sourceRanges"].contains(&part.as_str())
        }
    };
    let all: BTreeSet<_> = found.keys().chain(wanted.keys()).collect();
    let changed = all
        .into_iter()
        .filter(|part| found.get(*part) != wanted.get(*part));
    let undone = changed.filter(was_edited).cloned().collect();

    let (mut annotations, mut spec) = (mirror.metadata.annotations.clone(), json!({}));
    annotations.retain(|key, _| !found.contains_key(key));
    for (part, value) in wanted {
        match (part.strip_prefix(SPEC), value) {
            (Some(field), value) => spec[field] = value,
            (None, value) => {
                drop(annotations.insert(part, value.as_str().unwrap_or_default().into()))
            }
        }
    }
    let annotations = with_copied(annotations, &digests(&copied));
    let mut owners = mirror.metadata.owner_references.clone();
    if !owners.iter().any(|it| it["uid"] == service.metadata.uid) {
        owners.retain(|owner| owner["kind"] != "Service");
        owners.push(owner_reference(service));
    }
    let patch = [
        (annotations != mirror.metadata.annotations)
            .then(|| ("/metadata/annotations", json!(annotations))),
        (owners != mirror.metadata.owner_references)
            .then(|| ("/metadata/ownerReferences", json!(owners))),
        (spec != mirror.spec).then_some(("/spec", spec)),
    ];
    let patch = patch.into_iter().flatten().collect();
    Repair { patch, undone }
}

/// A safeguard on a mirror that Mooring did not copy there.
pub struct OwnSafeguard {
    pub safeguard: &'static Safeguard,
    /// The annotation or the spec field that has it.
    pub part: String,
    pub value: String,
}

impl OwnSafeguard {
    pub fn is_matched_by(&self, annotations: &BTreeMap<String, String>) -> bool {
        let theirs = annotations.get(self.safeguard.annotation);
        theirs.is_some_and(|value| self.safeguard.protects(value))
    }
}

pub fn own_safeguards(service: Option<&Service>, mirror: &L4Balancer) -> Vec<OwnSafeguard> {
    let mut own = Vec::new();
    for safeguard in &SAFEGUARDS {
        let key = safeguard.annotation;
        // A mirror of format version 1 has no record, so a value that equals the Service's counts
        // as copied.
        let was_copied = |value: &&String| match (last_copied(mirror), service) {
            (_, None) => false,
            (Some(record), _) => record.get(key) == Some(&digest::short(value)),
            (None, Some(service)) => service.metadata.annotations.get(key) == Some(value),
        };
        let annotated = mirror
            .metadata
            .annotations
            .get(key)
            .filter(|it| !was_copied(it));
        let places = [
            (key.to_owned(), annotated.cloned()),
            (
                format!("{SPEC}{}", safeguard.field),
                safeguard.in_spec(&mirror.spec),
            ),
        ];
        for (part, value) in places {
            let value = value.filter(|value| safeguard.protects(value));
            own.extend(value.map(|value| OwnSafeguard {
                safeguard,
                part,
                value,
            }));
        }
    }
    own
}

/// A safeguard that would be lost with the mirror, since its Service does not have it.
pub fn safeguard_at_stake(service: &Service, mirror: &L4Balancer) -> Option<OwnSafeguard> {
    let mut own = own_safeguards(Some(service), mirror).into_iter();
    own.find(|own| !own.is_matched_by(&service.metadata.annotations))
}

fn parts(policy: &Policy, annotations: &BTreeMap<String, String>, spec: &Value) -> Parts {
    let settings = annotations
        .iter()
        .filter(|(key, _)| policy.annotations.is_setting(key));
    let settings = settings.map(|(key, value)| (key.clone(), json!(value)));
    let fields = spec.as_object().into_iter().flatten();
    let fields = fields.map(|(field, value)| (format!("{SPEC}{field}"), value.clone()));
    settings.chain(fields).collect()
}

fn digests(parts: &Parts) -> BTreeMap<&String, String> {
    (parts
        .iter()
        .map(|(part, value)| (part, digest::short(value))))
    .collect()
}

fn with_copied(
    mut annotations: BTreeMap<String, String>,
    record: &BTreeMap<&String, String>,
) -> BTreeMap<String, String> {
    annotations.insert(names::COPIED_ANNOTATION.into(), json!(record).to_string());
    annotations
}

fn last_copied(mirror: &L4Balancer) -> Option<BTreeMap<String, String>> {
    serde_json::from_str(mirror.metadata.annotations.get(names::COPIED_ANNOTATION)?).ok()
}
