//! Whether the cluster wants a balancer served or ended.

use crate::{
    api::{
        names,
        objects::{Key, Service},
        safeguard::{SAFEGUARDS, Safeguard},
        spec::DeletionPolicy,
    },
    plan::{
        service::{self, ServiceState},
        subject::Subject,
        world::{Policy, World},
    },
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Goal {
    Serve,
    /// The mirror exists but its Service does not yet, as during a restore.
    AwaitService,
    Delete,
    Retain,
    /// The deletion waits for a person, for this reason.
    Blocked(String),
    /// Delete only the mirror. Its Service still wants the balancer, and gets a new mirror.
    Orphan,
    /// Delete only the object, with no request to the provider: the CRD is being deleted, or the
    /// object never had a balancer.
    OrphanAtOnce,
}

impl Goal {
    /// `None` if there is nothing to do, or the service controller must act first. Before acting on
    /// a goal that ends the balancer, the caller must read the Service and the CRD from the API
    /// server.
    pub fn of(
        policy: &Policy,
        world: &World,
        subject: &Subject,
        crd_is_going: bool,
    ) -> Option<Self> {
        let service = subject.service.as_deref();
        let state = service.map(|service| ServiceState::of(policy, world, service));
        let wanted = state.is_some_and(ServiceState::keeps_its_balancer);
        let Some(object) = &subject.object else {
            let owed = service.is_some_and(|it| service::has_our_finalizer(policy, world, it));
            return (owed && !wanted).then(|| Self::ending(policy, subject));
        };
        let unclaimed = object.is_mirror() && service.is_none() && !object.status.has_record();
        if !object.metadata.is_deleting() {
            // A label can be typed by mistake, so a label with no owner reference does not make the
            // object a mirror.
            let labelled_only = service.is_none() && !unclaimed && !object.is_owned_by_a_service();
            return match (subject.is_declared() || wanted || labelled_only, unclaimed) {
                (true, _) => Some(Self::Serve),
                (false, true) => Some(Self::AwaitService),
                (false, false) => None,
            };
        }
        if !object.metadata.has_finalizer(names::FINALIZER) {
            None
        } else if crd_is_going || unclaimed {
            Some(Self::OrphanAtOnce)
        } else if wanted {
            // If the mirror has a safeguard that a new one would lack, it keeps serving instead.
            let at_stake = service.and_then(|it| service::safeguard_at_stake(it, object));
            Some(at_stake.map_or(Self::Orphan, |_| Self::Serve))
        } else if subject.is_declared() && is_wanted_by_service(policy, world, &subject.key) {
            Some(Self::Orphan)
        } else {
            let ending = Self::ending(policy, subject);
            let awaited = service.and_then(|it| awaited_balancer(world, it));
            Some(
                awaited
                    .filter(|_| ending == Self::Delete)
                    .map_or(ending, Self::Blocked),
            )
        }
    }

    /// What becomes of the balancer once nothing wants it.
    pub fn ending(policy: &Policy, subject: &Subject) -> Self {
        let resolved = subject.resolve(policy);
        let mut safeguards = ["paused", "deletionPolicy", "handOverTo", "spec"].iter();
        if let Some(problem) = safeguards.find_map(|field| resolved.unreadable(field)) {
            return Self::Blocked(problem.message.clone());
        }
        if resolved.settings.paused == Some(true) {
            return Self::Blocked("the balancer is paused".into());
        }
        let asked = resolved.settings.deletion_policy;
        let is_promised = resolved.settings.hand_over_to.is_some();
        if is_promised || asked.unwrap_or(policy.deletion_policy) == DeletionPolicy::Retain {
            return Self::Retain;
        }
        // A delete cannot be undone, so it waits while there is doubt that it was meant.
        let annotations = subject.annotations();
        let overruled = SAFEGUARDS.iter().find(|safeguard| {
            let annotated = annotations.get(safeguard.annotation);
            annotated.is_some_and(|value| safeguard.protects(value))
        });
        let disagreement = overruled.map(
            |Safeguard {
                 field, annotation, ..
             }| {
                format!("spec.{field} and annotation {annotation} disagree: keep one")
            },
        );
        (disagreement.or_else(|| subject.protective_key_typo())).map_or(Self::Delete, Self::Blocked)
    }
}

/// Why deletion must wait, if the Service became a NodePort and names a declared balancer that does
/// not exist yet. That one may be about to adopt the Service's balancer.
fn awaited_balancer(world: &World, service: &Service) -> Option<String> {
    let name = service.shared_balancer()?;
    let stays = service.spec.kind == "NodePort" && !service.metadata.is_deleting();
    let is_missing = !(world.balancers).contains_key(&service.metadata.key().sibling(&name));
    let annotation = names::BALANCER_ANNOTATION;
    (stays && is_missing)
        .then(|| format!("{annotation} names L4Balancer {name}, which does not exist"))
}

/// Whether a Service of this name still wants its own balancer. A mirror that has lost its label
/// looks like a declared object.
fn is_wanted_by_service(policy: &Policy, world: &World, key: &Key) -> bool {
    world.services.get(key).is_some_and(|service| {
        ServiceState::of(policy, world, service) == ServiceState::Own
            && service::has_our_finalizer(policy, world, service)
    })
}

#[cfg(test)]
mod tests;
