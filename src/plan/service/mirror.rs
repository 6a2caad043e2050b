//! The L4Balancer that a person would have written for a Service.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

use crate::{
    api::{
        names,
        objects::{L4Balancer, Port, Service},
        spec::{Listener, ServicePort, Settings, Spec},
    },
    plan::world::Policy,
};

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

fn mirror_annotations(policy: &Policy, service: &Service) -> BTreeMap<String, String> {
    let mut copied = service.metadata.annotations.clone();
    copied.retain(|key, _| policy.annotations.is_setting(key));
    copied
}

fn owner_reference(service: &Service) -> Value {
    let meta = &service.metadata;
    json!({"apiVersion": "v1", "kind": "Service", "name": meta.name, "uid": meta.uid, "controller": true})
}

pub fn new_mirror(policy: &Policy, service: &Service) -> Value {
    json!({
        "apiVersion": names::API_VERSION,
        "kind": "L4Balancer",
        "metadata": {
            "name": service.metadata.name,
            "namespace": service.metadata.namespace,
            "labels": {names::MIRROR_LABEL: service.metadata.name},
            "annotations": mirror_annotations(policy, service),
            "finalizers": [names::FINALIZER],
            "ownerReferences": [owner_reference(service)],
        },
        "spec": mirror_spec(service),
    })
}

pub fn mirror_repairs(
    policy: &Policy,
    service: &Service,
    mirror: &L4Balancer,
) -> Vec<(&'static str, Value)> {
    let mut annotations = mirror.metadata.annotations.clone();
    annotations.retain(|key, _| !policy.annotations.is_setting(key));
    annotations.extend(mirror_annotations(policy, service));
    let mut owners = mirror.metadata.owner_references.clone();
    if !owners
        .iter()
        .any(|owner| owner["uid"] == service.metadata.uid)
    {
        owners.retain(|owner| owner["kind"] != "Service");
        owners.push(owner_reference(service));
    }
    let spec = mirror_spec(service);
    let repairs = [
        (annotations != mirror.metadata.annotations)
            .then(|| ("/metadata/annotations", json!(annotations))),
        (owners != mirror.metadata.owner_references)
            .then(|| ("/metadata/ownerReferences", json!(owners))),
        (spec != mirror.spec).then_some(("/spec", spec)),
    ];
    repairs.into_iter().flatten().collect()
}
