//! The objects that speak for one balancer, and whether they want it served or ended.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    service::{self, Stance},
    world::{Policy, World},
};
use crate::api::{
    names,
    objects::{Key, L4Balancer, Service},
    settings::Resolved,
    spec::DeletionPolicy,
};

#[derive(Clone, Debug)]
pub struct Subject {
    pub key: Key,
    pub object: Option<Arc<L4Balancer>>,
    /// The Service that it mirrors, or would. Never set beside a declared L4Balancer.
    pub service: Option<Arc<Service>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Goal {
    Serve,
    /// A mirror ahead of its Service, as in a restore.
    AwaitService,
    Delete,
    Retain,
    /// The deletion waits for a person, for this reason.
    Blocked(String),
    /// Only the object goes. The balancer will be taken up again.
    LetGo {
        at_once: bool,
    },
}

impl Subject {
    pub fn of(world: &World, key: &Key) -> Self {
        let object = world.balancers.get(key).cloned();
        let service = world
            .services
            .get(key)
            .filter(|_| object.as_ref().is_none_or(|object| object.is_mirror()));
        Self {
            key: key.clone(),
            service: service.cloned(),
            object,
        }
    }

    /// Whether anything in the cluster still answers for the balancer of this name.
    pub fn is_living(policy: &Policy, world: &World, key: &Key) -> bool {
        let claims = |service: &Arc<Service>| {
            Stance::of(policy, world, service) == Stance::Own
                || service::has_our_finalizer(policy, world, service)
        };
        world.balancers.contains_key(key) || world.services.get(key).is_some_and(claims)
    }

    pub fn is_declared(&self) -> bool {
        self.object
            .as_ref()
            .is_some_and(|object| !object.is_mirror())
    }

    /// The Service is the source of truth for its mirror, which may lag or have been edited.
    pub fn spec(&self) -> Cow<'_, Value> {
        match (self.service.as_deref(), &self.object) {
            (Some(service), _) => Cow::Owned(service::mirror_spec(service)),
            (None, Some(object)) => Cow::Borrowed(&object.spec),
            (None, None) => Cow::Owned(Value::Null),
        }
    }

    pub fn resolve(&self, policy: &Policy) -> Resolved {
        let none = BTreeMap::new();
        let meta = self.service.as_deref().map(|service| &service.metadata);
        let meta = meta.or(self.object.as_ref().map(|object| &object.metadata));
        let annotations = meta.map_or(&none, |meta| &meta.annotations);
        policy.resolve(&self.spec(), annotations)
    }

    /// Whether its object is being deleted only because the CRD is, or was. `installed` is when the
    /// CRD was made, unless it is absent or being deleted.
    pub fn goes_with_the_crd(&self, installed: Option<Timestamp>) -> bool {
        let deleted = self
            .object
            .as_ref()
            .and_then(|object| object.metadata.deletion_timestamp);
        deleted.is_some_and(|deleted| installed.is_none_or(|installed| installed > deleted))
    }

    /// `None` if there is nothing to do, or the next move is the service controller's. A goal that
    /// ends the balancer counts only if the Service and the CRD were just read live.
    pub fn goal(&self, policy: &Policy, world: &World, crd_is_going: bool) -> Option<Goal> {
        let stance = self
            .service
            .as_ref()
            .map(|service| Stance::of(policy, world, service));
        let wanted = stance.is_some_and(Stance::keeps_its_balancer);
        let Some(object) = &self.object else {
            let owed = self
                .service
                .as_ref()
                .is_some_and(|service| service::has_our_finalizer(policy, world, service));
            return (owed && !wanted).then(|| self.ending(policy, world));
        };
        let unclaimed = object.is_mirror() && self.service.is_none() && !object.status.has_record();
        if !object.metadata.is_deleting() {
            return match (self.is_declared() || wanted, unclaimed) {
                (true, _) => Some(Goal::Serve),
                (false, true) => Some(Goal::AwaitService),
                (false, false) => None,
            };
        }
        if !object.metadata.has_finalizer(names::FINALIZER) {
            None
        } else if crd_is_going || unclaimed {
            Some(Goal::LetGo { at_once: true })
        } else if wanted {
            Some(Goal::LetGo { at_once: false })
        } else {
            Some(self.ending(policy, world))
        }
    }

    fn ending(&self, policy: &Policy, world: &World) -> Goal {
        let resolved = self.resolve(policy);
        if let Some(problem) = ["paused", "deletionPolicy", "spec"]
            .iter()
            .find_map(|field| resolved.unreadable(field))
        {
            return Goal::Blocked(problem.message.clone());
        }
        if resolved.settings.paused == Some(true) {
            return Goal::Blocked("the balancer is paused".into());
        }
        // A declared balancer that takes over the Service and names an ID is after this address.
        let heir = self
            .service
            .as_ref()
            .and_then(|service| service::shared_balancer(world, service));
        let awaited = heir.is_some_and(|heir| {
            let wanted = Self::of(world, &heir.metadata.key())
                .resolve(policy)
                .settings
                .adopt_id;
            wanted.is_some() && wanted != heir.status.id
        });
        match resolved
            .settings
            .deletion_policy
            .unwrap_or(policy.deletion_policy)
        {
            DeletionPolicy::Delete if !awaited => Goal::Delete,
            DeletionPolicy::Delete | DeletionPolicy::Retain => Goal::Retain,
        }
    }
}
