//! When a Service may give up its own balancer for the declared one that it names.

use crate::{
    api::{
        conditions::{READY, Reason, STALLED},
        objects::{L4Balancer, Service},
        status::ListenerStatus,
        validate::{self, quoted},
    },
    plan::{
        balancer::{Goal, desired::refusal},
        subject::Subject,
        world::{Policy, World},
    },
};

/// Why it keeps its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The one that it names does not exist, or has no listener for it.
    NotFound(String),
    /// It lasts until a person acts.
    Refused(String),
    /// The declared balancer is on its way.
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

/// The declared balancer that the Service names, if it has a listener for the Service.
pub fn shared_balancer<'a>(world: &'a World, service: &Service) -> Option<&'a L4Balancer> {
    let key = service.metadata.key().sibling(&service.shared_balancer()?);
    let balancer = world.balancers.get(&key)?;
    (!balancer.is_mirror() && balancer.fronts(&service.metadata.name)).then_some(balancer)
}

/// `None` if it names no balancer, has none to lose, or can move.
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
    if own
        .zip(own_id)
        .is_some_and(|(status, id)| status.progress.deleting.contains(id))
    {
        return None;
    }
    let subject = Subject::of(world, &service.metadata.key());
    if let Goal::Blocked(why) = Goal::ending(policy, &subject) {
        return Some(Obstacle::Refused(format!(
            "the Service keeps its own balancer for now: {why}"
        )));
    }
    match can_replace(policy, world, service, shared, own_id) {
        Ok(true) => None,
        Ok(false) => Some(Obstacle::Pending),
        Err(why) => Some(Obstacle::Refused(format!(
            "the Service keeps its own balancer, since L4Balancer {name} cannot take its place: {why}"
        ))),
    }
}

/// Whether it can now, or why it never will as it stands.
fn can_replace(
    policy: &Policy,
    world: &World,
    service: &Service,
    shared: &L4Balancer,
    own_id: Option<&String>,
) -> Result<bool, String> {
    let (key, status) = (shared.metadata.key(), &shared.status);
    let subject = Subject::of(world, &key);
    let resolved = subject.resolve(policy);
    let listeners = validate::listeners(&shared.spec);
    if shared.metadata.is_deleting() {
        return Err("it is being deleted".into());
    }
    if let Some((_, why)) = refusal(policy, &key, &resolved, &listeners) {
        return Err(why);
    }
    if let Some(typo) = subject.vital_typo() {
        return Err(typo);
    }
    let listeners = listeners.unwrap_or_default();
    let name = &service.metadata.name;
    let mut fronting = listeners
        .iter()
        .filter(|it| it.service.as_ref().is_some_and(|it| it.name == *name));
    if let Some(dead) = fronting.find(|listener| {
        let port = service.port_behind(listener);
        !policy.capabilities.protocols.contains(&listener.protocol)
            || port.is_none_or(|port| port.node_port == 0)
    }) {
        let (port, protocol) = (dead.port, dead.protocol);
        return Err(format!(
            "its listener {port}/{protocol} cannot reach a port of this Service"
        ));
    }
    match (&resolved.settings.adopt_id, &status.id) {
        (Some(wanted), Some(has)) if wanted != has => {
            return Err(format!(
                "its adoptID is {wanted}, and it has balancer {has} already"
            ));
        }
        (Some(wanted), None) if Some(wanted) == own_id => {
            let paused = resolved.settings.paused == Some(true);
            return if paused {
                Err("it is paused".into())
            } else {
                Ok(true)
            };
        }
        _ => {}
    }
    let current = status.observed_generation == shared.metadata.generation;
    if let Some(stall) = status.condition(STALLED).filter(|_| current) {
        return Err(stall.message.clone());
    }
    let serves = |listener: &ListenerStatus| {
        let backends = listener.backends.as_ref();
        let dead = listener.reason == Some(Reason::BackendsDown.to_string())
            && backends.is_some_and(|it| it.healthy == Some(0));
        !dead && backends.is_some_and(|it| it.total > 0)
    };
    let mut own = status
        .listeners
        .iter()
        .filter(|it| it.service.as_ref() == Some(name));
    Ok(current && status.is(READY) && own.clone().next().is_some() && own.all(serves))
}
