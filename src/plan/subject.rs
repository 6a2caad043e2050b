//! The objects that speak for one balancer.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    service::{self, Stance},
    world::{Policy, World, in_namespace},
};
use crate::api::{
    objects::{Key, L4Balancer, Service},
    safeguard,
    settings::Resolved,
};

#[derive(Clone, Debug)]
pub struct Subject {
    pub key: Key,
    pub object: Option<Arc<L4Balancer>>,
    /// The Service that it mirrors, or would. Never set beside a declared L4Balancer.
    pub service: Option<Arc<Service>>,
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

    pub fn annotations(&self) -> Cow<'_, BTreeMap<String, String>> {
        let meta = self.service.as_deref().map(|service| &service.metadata);
        let meta = meta.or(self.object.as_ref().map(|object| &object.metadata));
        meta.map_or_else(Cow::default, |meta| Cow::Borrowed(&meta.annotations))
    }

    /// Where a Service and its mirror disagree on a safeguard, the safer one wins.
    pub fn resolve(&self, policy: &Policy) -> Resolved {
        let (mut spec, mut annotations) = (self.spec(), self.annotations());
        let mirror = self.object.as_ref().filter(|object| object.is_mirror());
        let own = mirror.map(|mirror| service::own_safeguards(self.service.as_deref(), mirror));
        for own in own.into_iter().flatten() {
            if let Some(fields) = spec.to_mut().as_object_mut() {
                fields.remove(own.safeguard.field);
            }
            if !own.is_matched_by(&annotations) {
                (annotations.to_mut()).insert(own.safeguard.annotation.into(), own.value);
            }
        }
        policy.resolve(&spec, &annotations)
    }

    /// An annotation that may have been meant to keep an address, and has no effect as it is spelt.
    pub fn vital_typo(&self) -> Option<String> {
        self.annotations().keys().find_map(|key| {
            let meant = safeguard::misspelt(key)?;
            Some(format!(
                "annotation {key} is unknown: did you mean {meant}?"
            ))
        })
    }

    /// Another object of the namespace that names this ID in `adoptID`.
    pub fn adopter<'a>(&'a self, policy: &Policy, world: &'a World, id: &str) -> Option<&'a Key> {
        let namespace = &self.key.namespace;
        let balancers = in_namespace(&world.balancers, namespace).map(|(key, _)| key);
        let services = in_namespace(&world.services, namespace).map(|(key, _)| key);
        balancers.chain(services).find(|key| {
            let other = Self::of(world, key);
            let mut texts = other.annotations().into_owned().into_values();
            let declared = other
                .object
                .as_ref()
                .and_then(|it| it.spec["adoptID"].as_str());
            // Resolving every neighbour would make many deletions cost their square.
            let mentions = declared.is_some() || texts.any(|text| text.trim() == id);
            **key != self.key
                && mentions
                && other.resolve(policy).settings.adopt_id.as_deref() == Some(id)
        })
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
}
