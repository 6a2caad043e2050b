//! How each kind of object is stored, and which controllers its change wakes.

use std::{collections::BTreeMap, sync::Arc};

use super::{Cache, Cached, ROUTE_TABLE};
use crate::{
    api::{
        conditions::ACCEPTED,
        objects::{EndpointSlice, Key, L4Balancer, Node, Service},
    },
    model::Role,
    plan::{
        handover::is_successor,
        members,
        service::has_our_finalizer,
        world::{World, in_namespace},
    },
    runtime::lock,
};

impl Cache {
    /// Wakes the other objects that record or ask for this balancer: its giver or its taker.
    fn wake_other_side(&self, world: &World, key: &Key, id: &str) {
        for (other, balancer) in &world.balancers {
            let concerned = (balancer.status.id.as_ref())
                .map_or_else(|| balancer.mentions(id), |own| own == id);
            if concerned && other != key {
                self.triggers.balancers.now(other.clone());
            }
        }
    }

    fn wake_balancers(
        &self,
        world: &World,
        namespace: &str,
        concerned: impl Fn(&L4Balancer) -> bool,
    ) {
        for (key, _) in
            in_namespace(&world.balancers, namespace).filter(|(_, balancer)| concerned(balancer))
        {
            self.triggers.balancers.now(key.clone());
        }
    }
}

fn swap<T>(
    objects: &mut BTreeMap<Key, Arc<T>>,
    key: &Key,
    object: Option<T>,
) -> [Option<Arc<T>>; 2] {
    let new = object.map(Arc::new);
    let old = match &new {
        Some(new) => objects.insert(key.clone(), new.clone()),
        None => objects.remove(key),
    };
    [old, new]
}

impl Cached for L4Balancer {
    fn store(cache: &Cache, world: &mut World, key: &Key, object: Option<Self>) {
        let [old, new] = swap(&mut world.balancers, key, object);
        // A change of the status wakes the balancer controller only to continue a switch to
        // `Direct`.
        let edited = !matches!((&old, &new), (Some(old), Some(new)) if old.metadata.equals_ignoring_version(&new.metadata));
        let [needed_vip, needs_vip] =
            [&old, &new].map(|it| it.iter().any(|it| it.status.progress.needs_vip));
        if edited || needs_vip && !needed_vip {
            cache.triggers.balancers.now(key.clone());
        }
        let [old_id, new_id] =
            [&old, &new].map(|it| it.as_ref().and_then(|it| it.status.id.as_ref()));
        let [was_shown, is_shown] =
            [&old, &new].map(|it| it.iter().any(|it| !it.status.addresses.is_empty()));
        if old.is_some() && (edited || old_id != new_id || was_shown != is_shown) {
            old_id
                .into_iter()
                .chain(new_id)
                .for_each(|id| cache.wake_other_side(world, key, id));
        }
        let has_former_owner = |it: &&Arc<Self>| it.status.progress.former_owner.is_some();
        if let Some(old) = old.as_ref().filter(has_former_owner).filter(|_| edited) {
            cache.wake_balancers(world, &key.namespace, |other| {
                other.status.id.is_none() && is_successor(&old.status, &other.metadata.key())
            });
        }
        if new.is_none() {
            // Another object may have been refused because of this one's name or balancer.
            cache.wake_balancers(world, &key.namespace, |other| !other.status.is(ACCEPTED));
        }
        cache.triggers.services.now(key.clone());
        let versions = || old.iter().chain(&new);
        if versions().any(|balancer| !balancer.is_mirror()) {
            let concerned = |service: &Service| {
                let fronted = || versions().any(|it| it.has_listener_for(&service.metadata.name));
                service
                    .shared_balancer()
                    .is_some_and(|name| name == key.name || fronted())
            };
            let sharing = in_namespace(&world.services, &key.namespace);
            for (service, _) in sharing.filter(|(_, service)| concerned(service)) {
                cache.triggers.services.now(service.clone());
                // The Service's mirror reports why the Service has not moved.
                if service != key && world.balancers.contains_key(service) {
                    cache.triggers.balancers.now(service.clone());
                }
            }
        }
    }

    /// Only this process writes the status, so a different one in a list comes from a backup of
    /// etcd.
    fn listed(&self, cache: &Cache, world: &World) {
        let key = self.metadata.key();
        if (world.balancers.get(&key)).is_some_and(|it| it.status.progress != self.status.progress)
        {
            lock(&cache.status_mismatches).insert(key.clone());
            cache.triggers.balancers.now(key);
        }
    }

    fn keys(world: &World) -> Vec<Key> {
        world.balancers.keys().cloned().collect()
    }

    fn cached<'a>(world: &'a World, key: &Key) -> Option<&'a Self> {
        world.balancers.get(key).map(AsRef::as_ref)
    }
}

impl Cached for Service {
    fn store(cache: &Cache, world: &mut World, key: &Key, object: Option<Self>) {
        let [old, new] = swap(&mut world.services, key, object.filter(Self::is_relevant));
        let ours = |service: &Arc<Self>| {
            service.is_load_balancer() && service.spec.load_balancer_class == cache.policy.class
                || has_our_finalizer(&cache.policy, world, service)
                || service.shared_balancer().is_some()
        };
        let (same_spec, same_status) = match (&old, &new) {
            (Some(old), Some(new)) => (
                old.metadata.equals_ignoring_version(&new.metadata) && old.spec == new.spec,
                old.status == new.status,
            ),
            (old, new) => (old.is_none() && new.is_none(), true),
        };
        let concerns_us = old.iter().chain(&new).any(ours) || world.balancers.contains_key(key);
        if concerns_us && !(same_spec && same_status) {
            cache.triggers.services.now(key.clone());
        }
        let [was_shown, is_shown] =
            [&old, &new].map(|it| it.as_ref().map(|it| &it.status.load_balancer));
        if was_shown != is_shown {
            cache.wake_balancers(world, &key.namespace, |it| {
                it.status.progress.needs_vip && it.has_listener_for(&key.name)
            });
        }
        if same_spec {
            return;
        }
        for service in (old.iter().chain(&new)).filter(|it| !it.spec.external_ips.is_empty()) {
            let named = (world.balancers.iter()).filter(|(_, it)| {
                service
                    .external_address_among(&it.status.addresses)
                    .is_some()
            });
            named.for_each(|(key, _)| cache.triggers.balancers.now(key.clone()));
        }
        if concerns_us {
            cache.triggers.balancers.now(key.clone());
        }
        let had_ports: Vec<_> = old.iter().flat_map(|old| old.node_ports()).collect();
        if !had_ports.is_empty() {
            let takers = world
                .balancers
                .iter()
                .filter(|(_, it)| it.status.progress.taken_from.as_ref() == Some(&key.namespace));
            takers.for_each(|(taker, _)| cache.triggers.balancers.now(taker.clone()));
        }
        cache.wake_balancers(world, &key.namespace, |balancer| {
            balancer
                .status
                .progress
                .node_ports
                .iter()
                .any(|port| had_ports.contains(port))
                || !balancer.is_mirror() && balancer.has_listener_for(&key.name)
        });
    }

    fn keys(world: &World) -> Vec<Key> {
        world.services.keys().cloned().collect()
    }

    fn cached<'a>(world: &'a World, key: &Key) -> Option<&'a Self> {
        world.services.get(key).map(AsRef::as_ref)
    }
}

impl Cached for Node {
    fn store(cache: &Cache, world: &mut World, key: &Key, object: Option<Self>) {
        // A heartbeat is not stored, so the cached version may be old, and a write to a Node starts
        // from a live read.
        if let (Some(old), Some(new)) = (world.nodes.get(key), &object)
            && old.metadata.version() <= new.metadata.version()
            && old.metadata.equals_ignoring_version(&new.metadata)
            && (&old.spec, &old.status) == (&new.spec, &new.status)
        {
            return;
        }
        let [old, new] = swap(&mut world.nodes, key, object);
        fn membership(node: &Option<Arc<Node>>) -> Option<impl PartialEq> {
            node.as_ref().map(|node| {
                (
                    members::is_eligible(node),
                    node.is_ready(),
                    &node.metadata.labels,
                    &node.status.addresses,
                )
            })
        }
        let [was_cordoned, is_cordoned] =
            [&old, &new].map(|it| it.iter().any(|it| it.spec.unschedulable));
        let follows_cordons = cache.policy.capabilities.roles.contains(&Role::Cordoned);
        if membership(&old) != membership(&new) || follows_cordons && was_cordoned != is_cordoned {
            cache.start_batch();
        }
        let [had, has] = [&old, &new].map(|node| node.as_ref().map(|it| &it.status.addresses));
        if had != has {
            lock(&cache.unusable).remove(&key.name);
        }
        cache.triggers.nodes.now(key.clone());
        cache.triggers.lifecycle.now(key.clone());
        cache.triggers.routes.now(ROUTE_TABLE);
    }

    fn keys(world: &World) -> Vec<Key> {
        world.nodes.keys().cloned().collect()
    }

    fn cached<'a>(world: &'a World, key: &Key) -> Option<&'a Self> {
        world.nodes.get(key).map(AsRef::as_ref)
    }
}

impl Cached for EndpointSlice {
    fn store(cache: &Cache, world: &mut World, key: &Key, object: Option<Self>) {
        let new = object.and_then(|slice| slice.summary());
        let old = match &new {
            Some(new) => world.endpoints.insert(key.clone(), new.clone()),
            None => world.endpoints.remove(key),
        };
        if old == new {
            return;
        }
        let readiness_changed = {
            let [was, is] = [&old, &new].map(|it| it.iter().find(|it| it.has_ready));
            was.map(|it| &it.service) != is.map(|it| &it.service)
        };
        for name in old.iter().chain(&new).map(|it| &it.service) {
            let Some(service) = world.services.get(&key.sibling(name)) else {
                continue;
            };
            // A balancer that is being created has no health to report, and is polled anyway.
            cache.wake_balancers(world, &key.namespace, |balancer| {
                let is_building =
                    balancer.status.has_record() && balancer.status.addresses.is_empty();
                (service.is_local() || readiness_changed && !is_building)
                    && balancer.has_listener_for(name)
            });
        }
    }

    fn keys(world: &World) -> Vec<Key> {
        world.endpoints.keys().cloned().collect()
    }
}
