//! How full the pools are.

use std::{collections::BTreeSet, net::IpAddr};

use serde::Serialize;

use super::{AddressBook, Pool, Use};
use crate::model::Family;

/// The usage of one pool, in one IP family.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PoolUse {
    pub name: String,
    pub family: Family,
    /// Addresses of balancers, live or retained.
    pub used: usize,
    pub reserved: usize,
    /// Addresses that are known to belong to something other than a balancer.
    pub foreign: usize,
    pub free: u128,
}

impl AddressBook {
    pub fn usage(&self) -> Vec<PoolUse> {
        let is_reserved = |it: &IpAddr| {
            self.reservation(*it)
                .is_some_and(|it| it.is_in_force(self.now))
        };
        let reserved: BTreeSet<_> = self.freed_addresses().filter(is_reserved).collect();
        let known = (self.known_to_cluster.addresses()).chain(self.known_to_provider.addresses());
        let known = known.filter(|it| self.uses(*it).any(|it| !matches!(it, Use::Wanted(_))));
        let answering = self.probes.iter().flat_map(|it| it.earlier.keys().copied());
        let foreign: BTreeSet<_> = (known.chain(answering))
            .filter(|it| !self.holders.contains_key(it) && !reserved.contains(it))
            .collect();
        let of = |pool: &Pool, family| {
            let is_in = |it: &&IpAddr| Family::of(**it) == family && pool.contains(**it);
            let used = self.holders.keys().filter(is_in).count();
            let [reserved, foreign] =
                [&reserved, &foreign].map(|it| it.iter().filter(is_in).count());
            PoolUse {
                name: pool.name.clone(),
                free: (pool.size(family)).saturating_sub((used + reserved + foreign) as u128),
                family,
                used,
                reserved,
                foreign,
            }
        };
        let mut usage = Vec::new();
        for pool in self.pools.iter() {
            let families = [Family::V4, Family::V6].into_iter();
            usage.extend(families.filter(|it| pool.has(*it)).map(|it| of(pool, it)));
        }
        usage
    }
}
