//! When a Service may give up its own balancer for the declared one that it names.

use crate::{
    api::{
        conditions::{ACCEPTED, READY, Reason, STALLED, SYNCED},
        objects::{Ingress, Key, L4Balancer, Service},
        spec::Settings,
        status::{ListenerStatus, Status},
        validate::{self, quoted},
    },
    plan::{
        balancer::{Goal, desired::refusal},
        subject::Subject,
        world::{Policy, World, in_namespace},
    },
};

/// Why a Service keeps its own balancer for now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The declared balancer does not exist, or has no listener for the Service.
    NotFound(String),
    /// The move is blocked until a person acts.
    Refused(String),
    /// The declared balancer does not serve yet.
    Pending,
}

impl Obstacle {
    pub fn message(&self) -> Option<&str> {
        match self {
            Self::NotFound(message) | Self::Refused(message) => Some(message),
            Self::Pending => None,
        }
    }
}

/// The declared balancer that the Service names, if it has a listener for the Service. If that one
/// has handed its balancer over, the taker is returned.
pub fn shared_balancer<'a>(world: &'a World, service: &Service) -> Option<&'a L4Balancer> {
    let key = service.metadata.key().sibling(&service.shared_balancer()?);
    let fronting = |key: &Key| {
        let balancer = world.balancers.get(key).map(AsRef::as_ref);
        balancer.filter(|it| {
            key.namespace == service.metadata.namespace && has_listener_for(it, service)
        })
    };
    let named = fronting(&key)?;
    let taker = named
        .status
        .handed_over
        .as_ref()
        .map(|it| key.resolve(&it.to));
    taker.and_then(|key| fronting(&key)).or(Some(named))
}

fn has_listener_for(balancer: &L4Balancer, service: &Service) -> bool {
    !balancer.is_mirror() && balancer.has_listener_for(&service.metadata.name)
}

/// Whether the Service's status leads clients to this balancer.
pub fn shows(service: &Service, balancer: &L4Balancer) -> bool {
    let status = &balancer.status;
    let hostname = status.settings.as_ref().and_then(|it| it.hostname.as_ref());
    let leads_there = |shown: &Ingress| match &shown.ip {
        Some(ip) => status.addresses.contains(ip),
        None => !status.addresses.is_empty() && shown.hostname.as_ref() == hostname,
    };
    service.status.load_balancer.ingress.iter().any(leads_there)
}

/// Whether any declared balancer serves the Service at the address that it shows.
pub fn is_still_served(world: &World, service: &Service) -> bool {
    let mut declared = in_namespace(&world.balancers, &service.metadata.namespace);
    declared.any(|(_, it)| has_listener_for(it, service) && shows(service, it))
}

/// Whether the Service consents to this declared balancer adopting the Service's own.
pub fn may_move_to(policy: &Policy, world: &World, service: &Service, taker: &Key) -> bool {
    let shared = shared_balancer(world, service).filter(|it| it.metadata.key() == *taker);
    let subject = Subject::of(world, &service.metadata.key());
    shared.is_some_and(|shared| check_spec(policy, world, service, shared).is_ok())
        && !matches!(Goal::ending(policy, &subject), Goal::Blocked(_))
}

/// Why the Service cannot move yet. `None` if it can, names no shared balancer, or has no balancer
/// of its own to lose.
pub fn obstacle(policy: &Policy, world: &World, service: &Service) -> Option<Obstacle> {
    let name = quoted(&service.shared_balancer()?);
    let Some(shared) = shared_balancer(world, service) else {
        return Some(Obstacle::NotFound(format!(
            "no declared L4Balancer {name} in this namespace has a listener for this Service"
        )));
    };
    let own = match world.balancers.get(&service.metadata.key()) {
        Some(mirror) if mirror.is_mirror() => Some(&mirror.status),
        None if super::has_our_finalizer(policy, world, service) => None,
        _ => return None,
    };
    let own_id = own.and_then(|status| status.id.as_ref());
    let is_gone = |status: &Status| match &status.id {
        Some(id) => status.progress.deleting.contains(id),
        None => status.has_reason(Reason::HandedOver),
    };
    if own.is_some_and(is_gone) {
        return None;
    }
    let subject = Subject::of(world, &service.metadata.key());
    if let Goal::Blocked(why) = Goal::ending(policy, &subject) {
        return Some(Obstacle::Refused(format!(
            "the Service keeps its own balancer for now: {why}"
        )));
    }
    let settings = check_spec(policy, world, service, shared);
    match settings.and_then(|settings| can_replace(service, shared, &settings, own_id)) {
        Ok(true) => None,
        Ok(false) => Some(Obstacle::Pending),
        Err(why) => Some(Obstacle::Refused(format!(
            "the Service keeps its own balancer, since L4Balancer {name} cannot take its place: {why}"
        ))),
    }
}

/// The shared balancer's settings, or why its spec could never serve the Service.
fn check_spec(
    policy: &Policy,
    world: &World,
    service: &Service,
    shared: &L4Balancer,
) -> Result<Settings, String> {
    let key = shared.metadata.key();
    let subject = Subject::of(world, &key);
    let resolved = subject.resolve(policy);
    let listeners = validate::listeners(&shared.spec);
    if shared.metadata.is_deleting() {
        return Err("it is being deleted".into());
    }
    if let Some((_, why)) = refusal(policy, world, &subject, &resolved, &listeners) {
        return Err(why);
    }
    if let Some(typo) = subject.protective_key_typo() {
        return Err(typo);
    }
    let listeners = listeners.unwrap_or_default();
    let needs_node_ports =
        !(resolved.settings.is_direct() && policy.capabilities.direct_forwarding);
    let name = &service.metadata.name;
    let mut fronting = listeners
        .iter()
        .filter(|it| it.service.as_ref().is_some_and(|it| it.name == *name));
    if let Some(dead) = fronting.find(|listener| {
        let port = service.port_behind(listener);
        !policy.capabilities.protocols.contains(&listener.protocol)
            || port.is_none_or(|port| needs_node_ports && port.node_port == 0)
    }) {
        let (port, protocol) = (dead.port, dead.protocol);
        return Err(format!(
            "its listener {port}/{protocol} cannot reach a port of this Service"
        ));
    }
    Ok(resolved.settings)
}

/// Whether the shared balancer can replace the Service's own now. `Err` says why it never will
/// until a person acts.
fn can_replace(
    service: &Service,
    shared: &L4Balancer,
    settings: &Settings,
    own_id: Option<&String>,
) -> Result<bool, String> {
    let status = &shared.status;
    let takes_ours = own_id.is_some() && settings.adopt_id.as_ref() == own_id;
    match (&settings.adopt_id, &status.id) {
        (Some(wanted), Some(has)) if wanted != has => {
            return Err(format!(
                "its adoptID is {wanted}, and it has balancer {has} already"
            ));
        }
        (_, None) if takes_ours && settings.paused == Some(true) => {
            return Err("it is paused".into());
        }
        _ => {}
    }
    let current = status.observed_generation == shared.metadata.generation;
    let waiting =
        (status.trouble(SYNCED)).filter(|(reason, _)| *reason == Reason::WaitingForBackends);
    // If it wants this Service's balancer, its `Conflict` dates from before the Service consented.
    let refusal = status.trouble(ACCEPTED).filter(|_| !takes_ours);
    let trouble = status.trouble(STALLED).or(waiting).or(refusal);
    if let Some((_, why)) = trouble.filter(|_| current) {
        return Err(why);
    }
    let name = &service.metadata.name;
    let serves = |listener: &ListenerStatus| {
        let backends = listener.backends.as_ref();
        let dead = listener.reason == Some(Reason::BackendsDown.to_string())
            && backends.is_some_and(|it| it.healthy == Some(0));
        let on_its_port = service
            .node_ports()
            .any(|port| listener.node_port == Some(port));
        !dead && (listener.direct || on_its_port) && listener.has_backends()
    };
    let mut own = status
        .listeners
        .iter()
        .filter(|it| it.service.as_ref() == Some(name));
    // A listener counts only once the provider has finished opening it.
    let settled = status.is(SYNCED) || shows(service, shared);
    Ok(current && settled && status.is(READY) && own.clone().next().is_some() && own.all(serves))
}
