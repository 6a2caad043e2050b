//! Which hosts are current. Two hosts make no majority, so the ledger names those that hold it.
//!
//! 1. A write is *committed* once every host of its in-sync set, a *member*, holds it. Only then is
//!    it shown to anyone, or sent to the other hosts.
//! 2. A process has the latest ledger once it has read every member. It stays so while it keeps its
//!    session to a *witness*: a member that all members named when they were read.
//! 3. A new set keeps a witness. So whoever reads a host that was left out is led to a later ledger.
//! 4. A host joins only once it holds the latest ledger, and the old members are written first.
//!
//! Two processes that each reach a different witness can still write apart.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use serde::{Deserialize, Serialize};

use super::ledger::Ledger;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct InSync {
    /// Counts the changes of the set.
    pub epoch: u64,
    pub hosts: BTreeSet<IpAddr>,
}

/// What is known of one host.
pub struct Replica<'a> {
    pub address: IpAddr,
    /// Its ledger when it was last read, or a later one that it may have been sent.
    pub copy: Option<&'a Arc<Ledger>>,
    /// It answers, and `copy` is what it holds.
    pub is_read: bool,
}

/// What the copies amount to, together with the last ledger that was seen to be committed.
pub fn latest(replicas: &[Replica], committed: Option<&Arc<Ledger>>) -> Arc<Ledger> {
    let counting = replicas.iter().filter(|it| !is_superseded(it, replicas));
    let mut copies: Vec<&Arc<Ledger>> = Vec::new();
    for copy in counting.filter_map(|it| it.copy).chain(committed) {
        if !copies.contains(&copy) {
            copies.push(copy);
        }
    }
    match copies[..] {
        [only] => only.clone(),
        _ => Arc::new(Ledger::merged(copies.into_iter().map(Arc::as_ref))),
    }
}

/// A member of its set has gone on without it. Whatever only this copy has was never committed.
fn is_superseded(replica: &Replica, all: &[Replica]) -> bool {
    let set_of = |it: &Replica| it.copy?.in_sync.clone();
    let Some(ours) = set_of(replica) else {
        return false;
    };
    let members =
        (all.iter()).filter(|it| it.address != replica.address && ours.hosts.contains(&it.address));
    members
        .filter_map(|it| Some((it.address, set_of(it)?)))
        .any(|(member, theirs)| {
            let has_left_it_out =
                theirs.hosts.contains(&member) && !theirs.hosts.contains(&replica.address);
            theirs.epoch > ours.epoch || theirs.epoch == ours.epoch && has_left_it_out
        })
}

/// Whether the ledger counts on this host to hold it.
pub fn names(ledger: &Ledger, host: IpAddr) -> bool {
    (ledger.in_sync.as_ref()).is_none_or(|it| it.hosts.contains(&host))
}

/// What reading the hosts has shown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// The hosts that may hold a later ledger, and cannot be read.
    pub awaited: Vec<IpAddr>,
    /// Empty while a host is awaited.
    pub witnesses: Vec<IpAddr>,
    /// A member was given up or has lost its ledger, so later writes may be lost.
    pub has_gap: bool,
    pub is_committed: bool,
}

/// `is_given_up` says that the operator no longer counts on a host.
pub fn read(
    latest: &Arc<Ledger>,
    replicas: &[Replica],
    is_given_up: impl Fn(IpAddr) -> bool,
) -> Reading {
    let members: Vec<_> = (replicas.iter().filter(|it| names(latest, it.address))).collect();
    let read: Vec<_> = (members.iter().filter(|it| it.is_read))
        .filter_map(|it| it.copy)
        .collect();
    let has_unknown_member = (latest.in_sync.iter()).any(|it| it.hosts.len() > members.len());
    let has_gap = has_unknown_member
        || read.iter().any(|it| it.is_blank())
        || (members.iter()).any(|it| !it.is_read && is_given_up(it.address));
    // Past a gap, nothing tells which of the other hosts had become members.
    let awaited: Vec<_> = (replicas.iter())
        .filter(|it| !it.is_read && !is_given_up(it.address))
        .map(|it| it.address)
        .filter(|it| has_gap || names(latest, *it))
        .collect();
    let is_witness = |it: &&Replica| {
        it.is_read
            && awaited.is_empty()
            && (read.is_empty() || names(latest, it.address))
            && read.iter().all(|copy| names(copy, it.address))
    };
    Reading {
        witnesses: (replicas.iter().filter(is_witness).map(|it| it.address)).collect(),
        is_committed: !has_unknown_member
            && read.len() == members.len()
            && read.iter().all(|it| *it == latest),
        awaited,
        has_gap,
    }
}

/// A host that can be written.
pub struct Candidate {
    pub address: IpAddr,
    pub is_witness: bool,
    pub holds_latest: bool,
    /// Every cluster lists it, and so can be expected to reach it.
    pub is_common: bool,
}

/// The set for the next write, or `None` if no safe one can be written.
pub fn next(latest: &Ledger, candidates: &[Candidate]) -> Option<InSync> {
    let is_member = |it: &Candidate| it.is_witness || names(latest, it.address);
    let pick = |is_picked: &dyn Fn(&Candidate) -> bool| -> BTreeSet<_> {
        let picked = candidates.iter().filter(|it| is_picked(it));
        picked.map(|it| it.address).collect()
    };
    let mut hosts = pick(&|it| it.is_common && (is_member(it) || it.holds_latest));
    let witnesses = pick(&|it| it.is_witness);
    if hosts.is_disjoint(&witnesses) {
        hosts.extend(pick(&is_member));
    }
    match &latest.in_sync {
        Some(same) if same.hosts == hosts => Some(same.clone()),
        _ if hosts.is_disjoint(&witnesses) => None,
        old => Some(InSync {
            epoch: old.as_ref().map_or(0, |it| it.epoch).saturating_add(1),
            hosts,
        }),
    }
}
