//! The cache of the cluster's objects, which the watches fill.

mod kinds;
mod unusable;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use crate::{
    api::objects::{Key, Kind, Object},
    plan::{
        account::{self, Account, ServerIndex},
        members::{Members, Unusable},
        world::{Policy, World},
    },
    providers::Servers,
    runtime::{lock, queue::Trigger},
};

/// The one key of the routes' queue: each pass covers the whole table.
pub const ROUTE_TABLE: &str = "routes";

pub struct Triggers {
    pub services: Trigger<Key>,
    pub balancers: Trigger<Key>,
    pub nodes: Trigger<Key>,
    pub lifecycle: Trigger<Key>,
    pub routes: Trigger<&'static str>,
}

pub struct Cache {
    policy: Policy,
    world: Mutex<World>,
    pub triggers: Triggers,
    /// The nodes that the cloud cannot use, by name, and since when.
    unusable: Mutex<BTreeMap<String, (Unusable, Instant)>>,
    /// L4Balancers whose status in a list differed from the cached one.
    status_mismatches: Mutex<BTreeSet<Key>>,
    members_lag: AtomicBool,
    pub nodes_changed: Notify,
    /// The resource version up to which each kind's watch has delivered.
    watched: watch::Sender<BTreeMap<Kind, u64>>,
}

pub trait Cached: Object {
    /// Stores the object, or with `None` removes it, and wakes the controllers that the change
    /// affects.
    fn store(cache: &Cache, world: &mut World, key: &Key, object: Option<Self>);

    fn keys(world: &World) -> Vec<Key>;

    /// Called for each object of a list, before it is stored.
    fn listed(&self, _cache: &Cache, _world: &World) {}

    fn cached<'a>(_world: &'a World, _key: &Key) -> Option<&'a Self> {
        None
    }
}

impl Cache {
    pub fn new(policy: Policy, triggers: Triggers) -> Self {
        Self {
            policy,
            world: Mutex::default(),
            triggers,
            unusable: Mutex::default(),
            status_mismatches: Mutex::default(),
            members_lag: AtomicBool::new(false),
            nodes_changed: Notify::new(),
            watched: watch::Sender::default(),
        }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        lock(&self.world)
    }

    /// Stores an object from a watch, unless the reply to a write has already brought a newer
    /// version.
    pub fn apply<T: Cached>(&self, object: T) {
        let (mut world, key) = (self.world(), object.meta().key());
        let version = |object: &T| object.meta().version();
        let known = T::cached(&world, &key).filter(|known| known.meta().uid == object.meta().uid);
        if known
            .and_then(version)
            .zip(version(&object))
            .is_none_or(|(known, new)| known < new)
        {
            T::store(self, &mut world, &key, Some(object));
        }
    }

    /// Stores the reply to a write, unless a watch has already reported the object's deletion.
    pub fn refresh<T: Cached>(&self, object: T) {
        let known =
            T::cached(&self.world(), &object.meta().key()).map(|known| known.meta().uid.clone());
        if known.as_ref() == Some(&object.meta().uid) {
            self.apply(object);
        }
    }

    /// Stores an object from a list, even if its version is lower, as after a restore of etcd.
    pub fn replace<T: Cached>(&self, object: T) {
        let mut world = self.world();
        object.listed(self, &world);
        T::store(self, &mut world, &object.meta().key(), Some(object));
    }

    pub fn take_status_mismatch(&self, key: &Key) -> bool {
        lock(&self.status_mismatches).remove(key)
    }

    pub fn remove<T: Cached>(&self, key: &Key) {
        T::store(self, &mut self.world(), key, None);
    }

    /// At the end of a list, removes the objects that it did not have.
    pub fn retain<T: Cached>(&self, listed: &BTreeSet<Key>) {
        let known = T::keys(&self.world());
        known
            .iter()
            .filter(|key| !listed.contains(key))
            .for_each(|key| self.remove::<T>(key));
    }

    /// Notes that the cache has every change to this kind up to this resource version.
    pub fn set_watched(&self, kind: Kind, version: u64) {
        self.watched.send_modify(|watched| {
            watched.insert(kind, version);
        });
    }

    pub async fn watch_reaches(&self, kind: Kind, version: u64) {
        let has_reached = |it: &BTreeMap<Kind, u64>| *it.get(&kind).unwrap_or(&0) >= version;
        // The wait fails only if the sender is dropped, and `self` holds it.
        let _ = self.watched.subscribe().wait_for(has_reached).await;
    }

    /// Whether this list of servers is from the cluster's own account, judging by the nodes.
    pub fn account(&self, servers: &dyn Servers, list: &ServerIndex) -> Account {
        let world = self.world();
        let nodes = world.nodes.values().map(AsRef::as_ref);
        account::judge(nodes, list, |id| servers.canonical_id(id))
    }

    /// Whether node changes are waiting for their batch.
    pub fn members_lag(&self) -> bool {
        self.members_lag.load(Ordering::Relaxed)
    }

    fn start_batch(&self) {
        self.members_lag.store(true, Ordering::Relaxed);
        self.nodes_changed.notify_one();
    }

    pub fn publish_members(&self) {
        let mut world = self.world();
        let unusable = lock(&self.unusable)
            .iter()
            .map(|(name, (why, _))| (name.clone(), *why))
            .collect();
        let members = Members::of(world.nodes.values(), self.policy.capabilities);
        world.members = Arc::new(members.without(&unusable));
        self.members_lag.store(false, Ordering::Relaxed);
        world
            .balancers
            .keys()
            .for_each(|key| self.triggers.balancers.now(key.clone()));
    }
}
