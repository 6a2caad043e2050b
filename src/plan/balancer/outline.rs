//! A compact summary of the configuration last applied to a balancer, kept in memory. The digests
//! in the status show only that something differs, and this shows which nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use super::{
    Desired,
    desired::{BackendSource, DesiredListener},
};
use crate::{api::status::Status, digest, model::Protocol};

/// The backend addresses of one listener, sorted.
type Pool = Arc<[IpAddr]>;

/// Interns pools: most listeners use the same nodes, so each distinct pool is stored once.
#[derive(Default)]
pub struct PoolInterner(BTreeSet<Pool>);

impl PoolInterner {
    fn intern(&mut self, addresses: Vec<IpAddr>) -> Pool {
        if let Some(pool) = self.0.get(&addresses[..]) {
            return pool.clone();
        }
        self.0.retain(|pool| Arc::strong_count(pool) > 1);
        let pool = Pool::from(addresses);
        self.0.insert(pool.clone());
        pool
    }
}

pub struct Outline {
    digest: String,
    /// A digest of everything but the nodes.
    shape: String,
    /// The pool of each listener, except those with fixed targets and those that keep their running
    /// backends.
    pools: BTreeMap<(u16, Protocol), Pool>,
    has_all_pools: bool,
}

impl Outline {
    pub fn of(desired: &Desired, pools: &mut PoolInterner) -> Self {
        let known = (desired.served())
            .filter(|it| it.source != BackendSource::Targets && !it.keeps_backends());
        let mut pool = |it: &DesiredListener| {
            pools.intern(it.listener.backends.iter().map(|it| it.address).collect())
        };
        Self {
            digest: desired.digest.clone(),
            shape: shape(desired),
            pools: known.map(|it| (it.listener.key(), pool(it))).collect(),
            has_all_pools: desired.specifies_all_backends(),
        }
    }

    pub fn is_of(&self, desired: &Desired) -> bool {
        self.digest == desired.digest && self.differs_only_in_nodes(desired)
    }

    pub fn is_applied(&self, status: &Status) -> bool {
        (status.progress.applied.iter()).any(|it| it.desired == self.digest)
    }

    pub fn differs_only_in_nodes(&self, desired: &Desired) -> bool {
        self.shape == shape(desired)
    }

    pub fn differs_only_in_roles(&self, desired: &Desired) -> bool {
        let has_same_nodes = |it: &DesiredListener| {
            let wanted = it.listener.backends.iter().map(|it| &it.address);
            let pool = self.pool(it.listener.key());
            pool.map_or(it.source == BackendSource::Targets, |pool| wanted.eq(pool))
        };
        self.differs_only_in_nodes(desired) && desired.served().all(has_same_nodes)
    }

    pub fn pool(&self, listener: (u16, Protocol)) -> Option<&[IpAddr]> {
        self.pools.get(&listener).map(AsRef::as_ref)
    }

    /// The drains whose nodes are still in a pool. `None` if the outline lacks some pools.
    pub fn unfinished_drains(&self, desired: &Desired) -> Option<Vec<String>> {
        let addresses = self.pools.values().flat_map(|pool| pool.iter());
        let drains = addresses.filter_map(|it| desired.members.drain_at(*it));
        self.has_all_pools.then(|| drains.collect())
    }
}

fn shape(desired: &Desired) -> String {
    let listener = |it: &DesiredListener| {
        let sent = &it.listener;
        (
            sent.key(),
            sent.proxy_protocol,
            sent.direct,
            sent.health_check_port,
            it.source,
            it.guarded,
            it.local,
        )
    };
    let listeners: Vec<_> = desired.served().map(listener).collect();
    digest::of(&(
        &desired.spec_digest,
        &desired.name,
        &desired.hold,
        (desired.tuning, &desired.addresses.families),
        listeners,
    ))
}
