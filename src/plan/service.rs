//! What a Service needs: its finalizer, its mirror and its status.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::{apis::meta::v1::Condition, util::intstr::IntOrString};
use serde_json::{Value, json};

use super::{
    notice::Notice,
    world::{Policy, World},
};
use crate::api::{
    conditions,
    events::Event,
    names,
    objects::{Ingress, IngressPort, Key, L4Balancer, Port, Service},
    spec::{Listener, ServicePort, Settings, Spec},
    validate,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stance {
    /// Of another class. Whatever it has stays as it is: the class flag may be the mistake.
    Foreign,
    /// It wants a balancer of its own.
    Own,
    /// It names a declared balancer that does not front it, so it keeps its own if it has one.
    Moving,
    /// A declared balancer fronts it.
    Shared,
    /// It is being deleted, or has left our class or the type LoadBalancer.
    Unwanted,
}

impl Stance {
    pub fn of(policy: &Policy, world: &World, service: &Service) -> Self {
        if !service.is_load_balancer()
            || service.metadata.is_deleting()
            || has_changed_class(policy, world, service)
        {
            Self::Unwanted
        } else if is_of_another_class(policy, service) {
            Self::Foreign
        } else if service.shared_balancer().is_none() {
            Self::Own
        } else if shared_balancer(world, service).is_some() {
            Self::Shared
        } else {
            Self::Moving
        }
    }

    pub fn keeps_its_balancer(self) -> bool {
        matches!(self, Self::Foreign | Self::Own | Self::Moving)
    }
}

pub fn shared_balancer<'a>(world: &'a World, service: &Service) -> Option<&'a L4Balancer> {
    let balancer = world
        .balancers
        .get(&service.metadata.key().sibling(&service.shared_balancer()?))?;
    (!balancer.is_mirror() && balancer.fronts(&service.metadata.name)).then_some(balancer)
}

/// Other controllers use upstream's finalizer too, so on a Service with a class it is ours only
/// beside a mirror.
pub fn our_finalizers(policy: &Policy, world: &World, service: &Service) -> Vec<&'static str> {
    let mirrored = world
        .balancers
        .get(&service.metadata.key())
        .is_some_and(|balancer| balancer.is_mirror());
    let upstream = policy.class.is_none() && (mirrored || !is_of_another_class(policy, service));
    let ours = [
        Some(names::FINALIZER),
        upstream.then_some(names::UPSTREAM_FINALIZER),
    ];
    ours.into_iter()
        .flatten()
        .filter(|name| service.metadata.has_finalizer(name))
        .collect()
}

pub fn has_our_finalizer(policy: &Policy, world: &World, service: &Service) -> bool {
    !our_finalizers(policy, world, service).is_empty()
}

/// Whether its status is not that of its own balancer, and so outlasts it.
pub fn shows_another_balancer(policy: &Policy, world: &World, service: &Service) -> bool {
    let shared = shared_balancer(world, service).filter(|_| service.is_load_balancer());
    is_of_another_class(policy, service)
        || shared.is_some_and(|shared| !shared.status.addresses.is_empty())
}

pub fn is_of_another_class(policy: &Policy, service: &Service) -> bool {
    service.is_load_balancer() && service.spec.load_balancer_class != policy.class
}

/// A class changes only by way of another type. The finalizer tells that from a changed flag.
fn has_changed_class(policy: &Policy, world: &World, service: &Service) -> bool {
    let telling = match service.spec.load_balancer_class {
        Some(_) => names::UPSTREAM_FINALIZER,
        None => names::FINALIZER,
    };
    is_of_another_class(policy, service) && our_finalizers(policy, world, service) == [telling]
}

#[derive(Debug, PartialEq)]
pub enum Step {
    AddFinalizer,
    RemoveFinalizer,
    CreateMirror(Value),
    /// Each JSON pointer with its new value.
    UpdateMirror(Vec<(&'static str, Value)>),
    DeleteMirror,
    /// There is no mirror to delete, and maybe none can be made: delete the balancer without one.
    TearDown,
    SetStatus(Vec<Ingress>, Vec<Value>),
    /// Clear the status, unless the L4Balancer is only absent because its CRD is.
    Withdraw(Vec<Value>),
    Warn(Notice),
}

pub fn plan(policy: &Policy, world: &World, key: &Key) -> Vec<Step> {
    let namesake = world.balancers.get(key).map(AsRef::as_ref);
    let mirror = namesake.filter(|balancer| balancer.is_mirror());
    let live_mirror = mirror.filter(|mirror| !mirror.metadata.is_deleting());
    let Some(service) = world.services.get(key) else {
        // A mirror with no record may have been restored ahead of its Service.
        return live_mirror
            .filter(|mirror| mirror.status.has_record())
            .map(|_| Step::DeleteMirror)
            .into_iter()
            .collect();
    };
    let stance = Stance::of(policy, world, service);
    let finalized = has_our_finalizer(policy, world, service);
    let mut steps = Vec::new();
    match stance {
        Stance::Foreign => {}
        Stance::Own if namesake.is_some() && mirror.is_none() => {
            let advice = format!(
                "rename one, or annotate the Service with {}",
                names::BALANCER_ANNOTATION
            );
            steps.push(Step::Warn(Notice::of(
                Event::NameTaken,
                format!("a declared L4Balancer has this Service's name: {advice}"),
            )));
        }
        Stance::Own => {
            steps.extend((!finalized).then_some(Step::AddFinalizer));
            steps.extend(
                mirror
                    .is_none()
                    .then(|| Step::CreateMirror(new_mirror(policy, service))),
            );
        }
        Stance::Moving => {
            let name = validate::quoted(&service.shared_balancer().unwrap_or_default());
            let message = format!(
                "no declared L4Balancer {name} in this namespace has a listener for this Service"
            );
            steps.push(Step::Warn(Notice::of(Event::BalancerNotFound, message)));
            steps.extend(
                (finalized && namesake.is_none())
                    .then(|| Step::CreateMirror(new_mirror(policy, service))),
            );
            if mirror.is_none() && !finalized && !service.status.load_balancer.ingress.is_empty() {
                steps.push(Step::Withdraw(others_conditions(service)));
            }
        }
        Stance::Shared | Stance::Unwanted => {
            steps.extend(live_mirror.map(|_| Step::DeleteMirror));
            if finalized && mirror.is_none() {
                steps.push(if namesake.is_some() {
                    Step::RemoveFinalizer
                } else {
                    Step::TearDown
                });
            }
        }
    }
    if matches!(stance, Stance::Own | Stance::Moving) {
        let set_by_hand = live_mirror.and_then(|mirror| {
            let mut fields = mirror.spec.as_object()?.keys();
            fields.find(|field| !["listeners", "sourceRanges"].contains(&field.as_str()))
        });
        steps.extend(set_by_hand.map(|field| {
            let message = format!("spec.{field} is removed from the mirror, which follows this Service: annotate the Service instead");
            Step::Warn(Notice::of(Event::MirrorEdited, message))
        }));
        let repairs = live_mirror.map(|mirror| mirror_repairs(policy, service, mirror));
        steps.extend(
            repairs
                .filter(|repairs| !repairs.is_empty())
                .map(Step::UpdateMirror),
        );
    }
    let shown = match stance {
        Stance::Foreign => None,
        Stance::Own | Stance::Moving => live_mirror,
        Stance::Shared => shared_balancer(world, service),
        Stance::Unwanted => mirror.filter(|_| finalized && !is_of_another_class(policy, service)),
    };
    let status = match shown {
        Some(balancer) => Some(status(service, balancer)),
        None => (!service.is_load_balancer() && service.shared_balancer().is_some())
            .then(|| (Vec::new(), others_conditions(service))),
    };
    let current = (
        &service.status.load_balancer.ingress,
        &service.status.conditions,
    );
    let changed = status.filter(|(ingress, conditions)| (ingress, conditions) != current);
    steps.extend(changed.map(|(ingress, conditions)| Step::SetStatus(ingress, conditions)));
    steps
}

/// The spec that a person would have written for this Service.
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

fn new_mirror(policy: &Policy, service: &Service) -> Value {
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

fn mirror_repairs(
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

fn type_of(condition: &Value) -> &str {
    condition["type"].as_str().unwrap_or_default()
}

pub fn others_conditions(service: &Service) -> Vec<Value> {
    let mut others = service.status.conditions.clone();
    others.retain(|condition| !conditions::ALL.contains(&type_of(condition)));
    others
}

fn status(service: &Service, balancer: &L4Balancer) -> (Vec<Ingress>, Vec<Value>) {
    let status = &balancer.status;
    let mut conditions = service.status.conditions.clone();
    if !status.conditions.is_empty() {
        conditions.retain(|old| {
            !conditions::ALL.contains(&type_of(old)) || status.condition(type_of(old)).is_some()
        });
    }
    for condition in &status.conditions {
        // The L4Balancer's generation means nothing on a Service.
        let copy = json!(Condition {
            observed_generation: None,
            ..condition.clone()
        });
        match conditions
            .iter_mut()
            .find(|old| type_of(old) == condition.type_)
        {
            Some(old) => *old = copy,
            None => conditions.push(copy),
        }
    }
    // A published address goes only on proof that its balancer has gone.
    let ingress = if !service.is_load_balancer() {
        Vec::new()
    } else if status.addresses.is_empty() && status.progress.replaced.is_empty() {
        service.status.load_balancer.ingress.clone()
    } else {
        ingress(service, balancer)
    };
    (ingress, conditions)
}

fn ingress(service: &Service, balancer: &L4Balancer) -> Vec<Ingress> {
    let status = &balancer.status;
    let ports = port_errors(service, balancer);
    let hostname = status
        .settings
        .as_ref()
        .and_then(|settings| settings.hostname.clone());
    if hostname.is_some() && !status.addresses.is_empty() {
        return vec![Ingress {
            hostname,
            ports,
            ..Ingress::default()
        }];
    }
    let proxied = status
        .listeners
        .iter()
        .any(|listener| listener.proxy_protocol);
    let entry = |address: &String| Ingress {
        ip: Some(address.clone()),
        ip_mode: Some(if proxied { "Proxy" } else { "VIP" }.into()),
        ports: ports.clone(),
        hostname: None,
    };
    status.addresses.iter().map(entry).collect()
}

/// Every port if any is unserved, as the API asks, and otherwise none.
fn port_errors(service: &Service, balancer: &L4Balancer) -> Vec<IngressPort> {
    let listeners = validate::listeners(&balancer.spec).unwrap_or_default();
    let error = |port: &Port| {
        let fronts = |listener: &&Listener| {
            let target = listener
                .service
                .as_ref()
                .filter(|target| target.name == service.metadata.name);
            target.and_then(|target| service.port(&target.port, listener.protocol)) == Some(port)
        };
        let Some(listener) = listeners.iter().find(fronts) else {
            return (!balancer.is_mirror()).then(|| "NoListener".to_owned());
        };
        let mut served = balancer.status.listeners.iter();
        served
            .find(|served| (served.port, served.protocol) == (listener.port, listener.protocol))?
            .error
            .clone()
    };
    let entry = |port: &Port| IngressPort {
        port: port.port.into(),
        protocol: port.protocol.to_string(),
        error: error(port).map(|error| format!("mooring.dev/{error}")),
    };
    let ports: Vec<_> = service.spec.ports.iter().map(entry).collect();
    if ports.iter().any(|port| port.error.is_some()) {
        ports
    } else {
        Vec::new()
    }
}
