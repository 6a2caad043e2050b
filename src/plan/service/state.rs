//! What a Service wants of this controller.

use super::move_to_shared::{self, shared_balancer, shows};
use crate::{
    api::{
        names,
        objects::{L4Balancer, Service},
    },
    plan::world::{Policy, World, in_namespace},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServiceState {
    /// The Service is of another class. Nothing of it is changed or deleted, in case
    /// `--load-balancer-class` is wrong.
    Foreign,
    /// It wants a balancer of its own.
    Own,
    /// It names a declared balancer that cannot serve it yet, so it keeps its own if it has one.
    Moving,
    /// The declared balancer can serve it now. It keeps its own until its status shows the new
    /// address.
    Arriving,
    /// A declared balancer serves it.
    Shared,
    /// It is being deleted, or has left our class or the type LoadBalancer.
    Unwanted,
}

impl ServiceState {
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
        } else if move_to_shared::obstacle(policy, world, service).is_some() {
            Self::Moving
        } else if has_our_finalizer(policy, world, service)
            && !shared_balancer(world, service).is_some_and(|it| shows(service, it))
        {
            Self::Arriving
        } else {
            Self::Shared
        }
    }

    pub fn keeps_its_balancer(self) -> bool {
        matches!(
            self,
            Self::Foreign | Self::Own | Self::Moving | Self::Arriving
        )
    }
}

/// The finalizers on the Service that are ours. Other controllers use upstream's finalizer too, so
/// on a Service with a class it counts only if there is a mirror.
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

/// Whether the Service's status shows a balancer other than its own, and so must stay when its own
/// is deleted.
pub fn shows_another_balancer(policy: &Policy, world: &World, service: &Service) -> bool {
    let shared = shared_balancer(world, service).filter(|_| service.is_load_balancer());
    is_of_another_class(policy, service)
        || shared.is_some_and(|shared| !shared.status.addresses.is_empty())
}

/// Whether a Service that is to show this balancer's address does not yet.
pub fn is_yet_to_be_shown(policy: &Policy, world: &World, balancer: &L4Balancer) -> bool {
    let key = balancer.metadata.key();
    let is_its = |service: &Service| match ServiceState::of(policy, world, service) {
        ServiceState::Own => balancer.is_mirror() && service.metadata.name == key.name,
        ServiceState::Arriving | ServiceState::Shared => {
            shared_balancer(world, service).is_some_and(|it| it.metadata.key() == key)
        }
        _ => false,
    };
    let mut services = in_namespace(&world.services, &key.namespace);
    services.any(|(_, it)| {
        balancer.has_listener_for(&it.metadata.name) && is_its(it) && !shows(it, balancer)
    })
}

pub fn is_of_another_class(policy: &Policy, service: &Service) -> bool {
    service.is_load_balancer() && service.spec.load_balancer_class != policy.class
}

/// Whether the Service has left our class, which is possible only by way of another type. Its
/// finalizer tells that apart from a change of `--load-balancer-class`.
fn has_changed_class(policy: &Policy, world: &World, service: &Service) -> bool {
    let telling = match service.spec.load_balancer_class {
        Some(_) => names::UPSTREAM_FINALIZER,
        None => names::FINALIZER,
    };
    is_of_another_class(policy, service) && our_finalizers(policy, world, service) == [telling]
}
