//! The Kubernetes objects behind one balancer: its L4Balancer, its Service, or both.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    service::{self, ServiceState},
    world::{Policy, World, in_namespace},
};
use crate::api::{
    names::ADOPT_ID_ANNOTATION as ADOPT_ID,
    objects::{Key, L4Balancer, Meta, Service},
    safeguard,
    settings::Resolved,
};

#[derive(Clone, Debug)]
pub struct Subject {
    pub key: Key,
    pub object: Option<Arc<L4Balancer>>,
    /// The Service that the object mirrors, or would. Always `None` for a declared L4Balancer.
    pub service: Option<Arc<Service>>,
}

impl Subject {
    pub fn of(world: &World, key: &Key) -> Self {
        let object = world.balancers.get(key).cloned();
        // A label can be typed by mistake, so it alone does not tie the object to a Service of
        // another type.
        let mirrors = |service: &Service, object: &L4Balancer| {
            let finalized = !service.metadata.finalizers.is_empty();
            object.is_mirror()
                && (object.is_owned_by_a_service() || service.is_load_balancer() || finalized)
        };
        let service = world.services.get(key);
        let service = service.filter(|it| object.as_ref().is_none_or(|object| mirrors(it, object)));
        Self {
            key: key.clone(),
            service: service.cloned(),
            object,
        }
    }

    /// Whether an L4Balancer or a Service of this name still owns or wants a balancer.
    pub fn is_living(policy: &Policy, world: &World, key: &Key) -> bool {
        let claims = |service: &Arc<Service>| {
            ServiceState::of(policy, world, service) == ServiceState::Own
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

    /// A warning for an annotation that looks like a misspelt one that keeps an address.
    pub fn protective_key_typo(&self) -> Option<String> {
        self.all_annotations().find_map(|(key, _)| {
            let meant = safeguard::misspelt(key)?;
            Some(format!(
                "annotation {key} is unknown: did you mean {meant}?"
            ))
        })
    }

    fn all_annotations(&self) -> impl Iterator<Item = (&String, &String)> {
        let on_service = self.service.iter().flat_map(|it| &it.metadata.annotations);
        on_service.chain(self.object.iter().flat_map(|it| &it.metadata.annotations))
    }

    /// The IDs that other objects of the namespace name in `adoptID`, even with a misspelt key.
    /// Objects that are being deleted do not count, so that deleting a namespace leaves no balancer
    /// behind.
    pub fn named_by_neighbours(&self, world: &World) -> BTreeSet<String> {
        let namespace = &self.key.namespace;
        let counts = |it: &Meta| it.name != self.key.name && !it.is_deleting();
        let balancers = in_namespace(&world.balancers, namespace).map(|(_, it)| it);
        let balancers: Vec<_> = balancers.filter(|it| counts(&it.metadata)).collect();
        let services = in_namespace(&world.services, namespace).map(|(_, it)| &it.metadata);
        let annotated = (services
            .filter(|it| counts(it))
            .flat_map(|it| &it.annotations))
        .chain(balancers.iter().flat_map(|it| &it.metadata.annotations))
        .filter(|(key, _)| *key == ADOPT_ID || safeguard::misspelt(key) == Some(ADOPT_ID));
        let declared = balancers
            .iter()
            .filter_map(|it| it.spec["adoptID"].as_str());
        let ids = annotated.map(|(_, id)| id.as_str()).chain(declared);
        ids.map(|id| id.trim().to_owned()).collect()
    }

    /// Whether the object is being deleted only because the CRD is, or was. `installed` is the
    /// CRD's creation time, or `None` if it is absent or being deleted.
    pub fn goes_with_the_crd(&self, installed: Option<Timestamp>) -> bool {
        let deleted = self
            .object
            .as_ref()
            .and_then(|object| object.metadata.deletion_timestamp);
        deleted.is_some_and(|deleted| installed.is_none_or(|installed| installed > deleted))
    }
}
