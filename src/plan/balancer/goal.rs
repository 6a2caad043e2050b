//! Whether the cluster wants a balancer served or ended.

use crate::{
    api::{names, spec::DeletionPolicy},
    plan::{
        service::{self, Stance},
        subject::Subject,
        world::{Policy, World},
    },
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Goal {
    Serve,
    /// A mirror ahead of its Service, as in a restore.
    AwaitService,
    Delete,
    Retain,
    /// The deletion waits for a person, for this reason.
    Blocked(String),
    /// Only the mirror goes. Its Service still wants the balancer, and gets a new mirror.
    Orphan,
    /// Only the object goes, with no look at the cloud: the CRD is going, or it never had a balancer.
    OrphanAtOnce,
}

impl Goal {
    /// `None` if there is nothing to do, or the next move is the service controller's. A goal that
    /// ends the balancer counts only if the Service and the CRD were just read live.
    pub fn of(
        policy: &Policy,
        world: &World,
        subject: &Subject,
        crd_is_going: bool,
    ) -> Option<Self> {
        let service = subject.service.as_deref();
        let stance = service.map(|service| Stance::of(policy, world, service));
        let wanted = stance.is_some_and(Stance::keeps_its_balancer);
        let Some(object) = &subject.object else {
            let owed = service.is_some_and(|it| service::has_our_finalizer(policy, world, it));
            return (owed && !wanted).then(|| Self::ending(policy, world, subject));
        };
        let unclaimed = object.is_mirror() && service.is_none() && !object.status.has_record();
        if !object.metadata.is_deleting() {
            return match (subject.is_declared() || wanted, unclaimed) {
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
            // A new mirror would lack the safeguard, so this one stays at work.
            let at_stake = service.and_then(|it| service::safeguard_at_stake(it, object));
            Some(at_stake.map_or(Self::Orphan, |_| Self::Serve))
        } else {
            Some(Self::ending(policy, world, subject))
        }
    }

    fn ending(policy: &Policy, world: &World, subject: &Subject) -> Self {
        let resolved = subject.resolve(policy);
        let mut safeguards = ["paused", "deletionPolicy", "spec"].iter();
        if let Some(problem) = safeguards.find_map(|field| resolved.unreadable(field)) {
            return Self::Blocked(problem.message.clone());
        }
        if resolved.settings.paused == Some(true) {
            return Self::Blocked("the balancer is paused".into());
        }
        // Whoever names this balancer in `adoptID` is after its address, and can have it only once
        // this object has gone.
        let id = subject.object.as_ref().and_then(|it| it.status.id.as_ref());
        let awaited = id.is_some_and(|id| subject.adopter(policy, world, id).is_some());
        match (resolved.settings.deletion_policy).unwrap_or(policy.deletion_policy) {
            DeletionPolicy::Delete if !awaited => Self::Delete,
            DeletionPolicy::Delete | DeletionPolicy::Retain => Self::Retain,
        }
    }
}

#[cfg(test)]
mod tests;
