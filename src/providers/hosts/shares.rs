//! Limits how much of the hosts' resources one namespace may use.
//!
//! A namespace may use three quarters of what the others leave. So a single namespace has most of a
//! host, and there is always room for a new one. Only growth is refused.

use std::collections::BTreeSet;

use super::ledger::{Ledger, Record};
use crate::{
    api::conditions::Reason,
    digest,
    model::{Backend, Config, Role},
    providers::{Error, Result},
};

/// The most items in a ledger. Even with as many repairs, it then fits in what `Shell` reads back
/// over SSH.
pub const LEDGER_ITEMS: u64 = 150_000;
/// What a balancer's mark, name and settings count as.
const ITEMS_PER_BALANCER: u64 = 8;
/// This many health checks take about half of a core.
const CHECKS_PER_CORE_AND_SECOND: u64 = 4000;
/// Memory that no balancer gets. `proxies.pl` has the same number.
const RESERVED_KIB: u64 = 128 * 1024;

/// What a host has for balancers, including what they use now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub memory_kib: u64,
    pub cores: u64,
}

impl Capacity {
    pub const UNLIMITED: Self = Self {
        memory_kib: u64::MAX,
        cores: u64::MAX,
    };

    pub fn new<'a>(free_kib: u64, cores: u32, running: impl Iterator<Item = &'a Config>) -> Self {
        let used: u64 = running.map(memory_kib).sum();
        Self {
            memory_kib: free_kib.saturating_add(used).saturating_sub(RESERVED_KIB),
            cores: cores.into(),
        }
    }

    /// The smaller of two capacities, since every host runs every balancer.
    pub fn least(self, other: Self) -> Self {
        Self {
            memory_kib: self.memory_kib.min(other.memory_kib),
            cores: self.cores.min(other.cores),
        }
    }
}

/// A key for one namespace of one cluster, made of letters and digits.
pub fn namespace_key(record: &Record) -> String {
    let identity = record.mark().identity;
    digest::of(&(identity.cluster, identity.namespace))
}

fn backends(config: &Config) -> u64 {
    let listeners = config.listeners.iter();
    listeners.map(|it| it.backends.len() as u64).sum()
}

/// The memory of a balancer's idle HAProxy, rounded up from what HAProxy 2.6 takes.
pub fn memory_kib(config: &Config) -> u64 {
    let limit = u64::from(config.tuning.connection_limit.unwrap_or_default());
    4096 + limit / 6 + 16 * config.listeners.len() as u64 + 6 * backends(config)
}

fn checks_per_hour(config: &Config) -> u64 {
    let interval = config.tuning.check_interval.map_or(1, |it| it.0.max(1));
    backends(config) * 3600 / u64::from(interval)
}

pub fn ledger_items(config: &Config) -> u64 {
    ITEMS_PER_BALANCER
        + backends(config)
        + (config.listeners.len() + config.source_ranges.len()) as u64
}

struct Resource {
    name: &'static str,
    total: u64,
    cost: fn(&Config) -> u64,
    advice: &'static str,
}

/// Fails if changing the balancer `id` to `record` would take its namespace past its share.
pub fn check(ledger: &Ledger, id: &str, record: &Record, capacity: Capacity) -> Result<()> {
    let resources = [
        Resource {
            name: "backends, listeners and source ranges",
            total: LEDGER_ITEMS,
            cost: ledger_items,
            advice: "set maxNodes",
        },
        Resource {
            name: "health checks",
            total: (capacity.cores).saturating_mul(CHECKS_PER_CORE_AND_SECOND * 3600),
            cost: checks_per_hour,
            advice: "set maxNodes, or a longer interval between checks",
        },
        Resource {
            name: "memory",
            total: capacity.memory_kib,
            cost: memory_kib,
            advice: "delete a balancer, or give the hosts more memory",
        },
    ];
    for Resource {
        name,
        total,
        cost,
        advice,
    } in resources
    {
        let mut own = cost(&record.config);
        if ledger.record(id).is_some_and(|it| own <= cost(&it.config)) {
            continue;
        }
        let mut left = total;
        for (_, other) in ledger.live().filter(|(other, _)| *other != id) {
            match other.mark.has_namespace_of(&record.mark) {
                true => own += cost(&other.config),
                false => left = left.saturating_sub(cost(&other.config)),
            }
        }
        if own > left / 4 * 3 {
            return Err(Error::NeedsUser {
                reason: Reason::CloudRejected,
                message: format!(
                    "its namespace would use more than its share of the hosts' {name}: {advice}"
                ),
            });
        }
    }
    Ok(())
}

/// Cuts each pool to its size in `before`. Backends that should get connections are kept first,
/// and then those that it had.
pub fn keep_pool_sizes(config: &mut Config, before: &Config) {
    for listener in &mut config.listeners {
        let Some(old) = (before.listeners.iter()).find(|it| it.key() == listener.key()) else {
            continue;
        };
        let had: BTreeSet<_> = old.backends.iter().map(|it| it.address).collect();
        let order = |it: &Backend| (it.role != Role::Serving, !had.contains(&it.address));
        listener.backends.sort_by_key(order);
        listener.backends.truncate(old.backends.len());
        listener.backends.sort();
    }
}
