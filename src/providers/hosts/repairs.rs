//! A *repair* is a record that a host serves in place of a ledger entry which may be outdated. It
//! comes from the cluster's own objects.
//!
//! Repairs are stored beside the ledger and never merged into it, so they cannot override the later
//! ledger of an unreachable host.

use std::{collections::BTreeMap, net::IpAddr};

use jiff::Timestamp;

use super::ledger::{self, Entry, Ledger, Record};
use crate::model::{Claim, Claims, Config, Mark, addresses::Pools};
use crate::providers::stored_mark::StoredMark;

/// By the ID of the balancer.
pub type Repairs = BTreeMap<String, Record>;

pub fn applied(ledger: &Ledger, repairs: &Repairs) -> Ledger {
    let mut served = ledger.clone();
    for (id, record) in repairs {
        enter(&mut served, id, record.clone());
    }
    served
}

/// Adds to `repairs` what makes the ledger agree with one cluster. Each balancer that the cluster
/// publishes gets its mark and its addresses. Those that the cluster no longer has lose their
/// listeners, since their node ports may belong to other Services by now.
pub fn complete(
    repairs: Repairs,
    ledger: &Ledger,
    cluster: &str,
    claims: &Claims,
    pools: &Pools,
) -> Repairs {
    let mut served = applied(ledger, &repairs);
    for (id, claim) in &claims.published {
        // Another cluster may have inherited the balancer since this one last read it.
        let owner = served.record(id).map(|it| it.mark.cluster());
        let is_ours =
            owner.is_none_or(|it| it == cluster || claims.former_cluster.as_deref() == Some(it));
        if let Some(record) = as_claimed(&served, id, claim, pools).filter(|_| is_ours) {
            enter(&mut served, id, record);
        }
    }
    let is_abandoned = |id: &String, record: &Record| {
        record.mark.cluster() == cluster
            && !record.mark().retained
            && !claims.published.contains_key(id)
            && !record.addresses.iter().any(|it| claims.shown.contains(it))
    };
    let repair = |(id, record): (&String, &Record)| {
        let mut record = record.clone();
        if is_abandoned(id, &record) {
            record.config.listeners.clear();
        }
        (ledger.record(id) != Some(&record)).then(|| (id.clone(), record))
    };
    served.live().filter_map(repair).collect()
}

/// The balancers that the cluster publishes, that the ledger has no trace of, and whose addresses
/// are free.
pub fn lost<'a>(
    ledger: &'a Ledger,
    claims: &'a Claims,
    pools: &'a Pools,
) -> impl Iterator<Item = &'a String> {
    let is_lost = |(id, claim): &(&String, &Claim)| {
        ledger.entry(id).is_none()
            && as_claimed(ledger, id, claim, pools).is_some()
            && rivals(ledger, id, &claim.addresses).next().is_none()
    };
    claims.published.iter().filter(is_lost).map(|(id, _)| id)
}

/// Writes these repairs into the ledger, except those that would take another cluster's balancer.
pub fn adopt(ledger: &mut Ledger, repairs: Repairs) {
    for (id, record) in repairs {
        let entry = ledger.record(&id);
        if entry.is_none_or(|it| it.mark.cluster() == record.mark.cluster()) {
            enter(ledger, &id, record);
        }
    }
}

/// The record that matches the cluster's claim. `None` if the ledger already matches, or the claim
/// is not valid. A balancer that the ledger lacks has no listener until the cluster configures it.
fn as_claimed(ledger: &Ledger, id: &str, claim: &Claim, pools: &Pools) -> Option<Record> {
    let mark = (&Mark {
        identity: claim.identity.clone(),
        retained: false,
        hold: None,
        taker: None,
        former: None,
    })
        .into();
    let known = ledger.record(id);
    let held = known.map_or(&[][..], |it| &it.addresses);
    let mut gained = claim.addresses.iter().filter(|it| !held.contains(it));
    if known.is_some_and(|it| it.mark == mark) && gained.clone().next().is_none() {
        return None;
    }
    // The deletion may be the cluster's own, which frees the addresses for others.
    if claim.is_being_deleted && ledger.has_deleted(id) {
        return None;
    }
    if !ledger::is_id(id) || is_gone(ledger, id, &mark) || !gained.all(|it| pools.contains(*it)) {
        return None;
    }
    let is_unclaimed = |held: &&IpAddr| {
        claim
            .addresses
            .iter()
            .all(|it| it.is_ipv4() != held.is_ipv4())
    };
    let unclaimed = held.iter().filter(is_unclaimed);
    let mut addresses: Vec<_> = unclaimed.chain(&claim.addresses).copied().collect();
    addresses.sort_unstable();
    let mut record = Record {
        created: known.map_or(Timestamp::UNIX_EPOCH, |it| it.created),
        mark,
        addresses,
        awaited: Vec::new(),
        pool: None,
        is_trusted: false,
        revived_by: None,
        interfaces: known.map(|it| it.interfaces.clone()).unwrap_or_default(),
        config: known.map_or_else(Config::default, |it| it.config.clone()),
    };
    record.follow(pools);
    Some(record)
}

/// Sets a record, and takes its addresses from any other balancer. An outdated ledger may have
/// given them away in a write that was never committed.
fn enter(ledger: &mut Ledger, id: &str, record: Record) {
    if is_gone(ledger, id, &record.mark) {
        return;
    }
    let losers = rivals(ledger, id, &record.addresses).map(|(id, it)| (id.clone(), it.clone()));
    for (other, mut loser) in losers.collect::<Vec<_>>() {
        loser.addresses.retain(|it| !record.addresses.contains(it));
        ledger.set_record(&other, loser);
    }
    ledger.set_record(id, record);
}

/// Whether the balancer is deleted for good. One that is only reserved for this namespace may have
/// been revived on an unreachable host.
fn is_gone(ledger: &Ledger, id: &str, mark: &StoredMark) -> bool {
    let remains = ledger.entry(id).and_then(Entry::remains);
    remains.is_some_and(|it| (it.reservation()).is_none_or(|it| !it.mark.has_namespace_of(mark)))
}

fn rivals<'a>(
    ledger: &'a Ledger,
    id: &'a str,
    addresses: &'a [IpAddr],
) -> impl Iterator<Item = (&'a String, &'a Record)> {
    (ledger.live()).filter(move |(other, it)| {
        *other != id && it.addresses.iter().any(|it| addresses.contains(it))
    })
}
