//! Decides whether a process has the latest ledger. Two hosts cannot form a majority, so each ledger
//! names the hosts that hold it: its *in-sync set*, whose hosts are its *members*.
//!
//! 1. A write is *committed* once every member holds it. Only then is it shown to the controllers,
//!    or sent to the other hosts.
//! 2. A process has the latest ledger once it has read every member. That stays true while it keeps
//!    its SSH session to a *witness*: a member that all members named when they were read.
//! 3. A new set always includes a witness. So a process that reads a host which was left out finds
//!    a member of the later set in that host's own set.
//! 4. A host joins only once it holds the latest ledger, and the old members are written first.
//!
//! A process that may lack the latest ledger changes none. Two processes that each reach a different
//! witness can still write conflicting ledgers.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use serde::{Deserialize, Serialize};

use super::ledger::Ledger;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct InSync {
    /// Counts how often a member was given up. It outranks `epoch`, which that member may have
    /// raised on its own.
    pub era: u64,
    /// Counts the changes of the set.
    pub epoch: u64,
    pub hosts: BTreeSet<IpAddr>,
}

/// What is known of one host.
pub struct Replica<'a> {
    pub address: IpAddr,
    /// `None` unless it can be read now.
    pub copy: Option<&'a Arc<Ledger>>,
}

/// The latest ledger, from the hosts' copies and the last ledger that was seen to be committed.
///
/// A copy with an earlier in-sync set is ignored, since changes that only it has were never
/// committed. The exception is a copy whose members all still hold that set. They may have been
/// written separately, so it is merged.
pub fn latest(replicas: &[Replica], committed: Option<&Arc<Ledger>>) -> Arc<Ledger> {
    let set_on = |host: &IpAddr| {
        let replica = replicas.iter().find(|it| it.address == *host)?;
        Some(replica.copy?.in_sync.as_ref())
    };
    // A set is outdated if one of its members holds another set of the same or a later epoch. That
    // member never held this set, or has all of its changes.
    let is_refuted = |set: &InSync| {
        let mut held = set.hosts.iter().filter_map(set_on).flatten();
        held.any(|it| it != set && it.epoch >= set.epoch)
    };
    let is_on_all_members = |set: &InSync| set.hosts.iter().all(|it| set_on(it) == Some(Some(set)));
    let all = replicas.iter().filter_map(|it| it.copy).chain(committed);
    let newest =
        (all.clone().filter_map(|it| it.in_sync.as_ref())).max_by_key(|it| (!is_refuted(it), *it));
    let mut copies: Vec<&Arc<Ledger>> = Vec::new();
    for copy in all {
        let counts =
            (copy.in_sync.as_ref()).is_none_or(|it| Some(it) == newest || is_on_all_members(it));
        if (counts || Some(copy) == committed) && !copies.contains(&copy) {
            copies.push(copy);
        }
    }
    if let [only] = copies[..] {
        return only.clone();
    }
    let mut merged = Ledger::merged(copies.into_iter().map(Arc::as_ref));
    merged.in_sync = newest.cloned();
    Arc::new(merged)
}

/// Whether the host is in the ledger's in-sync set.
pub fn names(ledger: &Ledger, host: IpAddr) -> bool {
    (ledger.in_sync.as_ref()).is_none_or(|it| it.hosts.contains(&host))
}

/// What reading the hosts has shown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// The hosts that may hold a later ledger, and cannot be read.
    pub unread: Vec<IpAddr>,
    /// Empty while any host in `unread` remains.
    pub witnesses: Vec<IpAddr>,
    /// A member was given up or has lost its ledger, so later writes may be lost.
    pub has_gap: bool,
    pub has_given_up: bool,
    pub is_committed: bool,
}

/// Evaluates the hosts' copies against `latest`. `is_given_up` says that the operator has declared
/// a host gone.
pub fn read(
    latest: &Arc<Ledger>,
    replicas: &[Replica],
    is_given_up: impl Fn(IpAddr) -> bool,
) -> Reading {
    let members: Vec<_> = (replicas.iter().filter(|it| names(latest, it.address))).collect();
    let read: Vec<_> = members.iter().filter_map(|it| it.copy).collect();
    let has_unknown_member = (latest.in_sync.iter()).any(|it| it.hosts.len() > members.len());
    let has_given_up = has_unknown_member
        || (members.iter()).any(|it| it.copy.is_none() && is_given_up(it.address));
    let has_gap = has_given_up || read.iter().any(|it| it.is_blank());
    // A lost ledger may have named any other host as a member, so then all must be read.
    let unread: Vec<_> = (replicas.iter())
        .filter(|it| it.copy.is_none() && !is_given_up(it.address))
        .map(|it| it.address)
        .filter(|it| has_gap || names(latest, *it))
        .collect();
    let is_witness = |it: &&Replica| {
        it.copy.is_some()
            && unread.is_empty()
            && (read.is_empty() || names(latest, it.address))
            && read.iter().all(|copy| names(copy, it.address))
    };
    Reading {
        witnesses: (replicas.iter().filter(is_witness).map(|it| it.address)).collect(),
        is_committed: !has_unknown_member
            && read.len() == members.len()
            && read.iter().all(|it| *it == latest),
        unread,
        has_gap,
        has_given_up,
    }
}

/// A host that can be written.
pub struct Candidate {
    pub address: IpAddr,
    pub is_witness: bool,
    pub holds_latest: bool,
    /// Every cluster lists the host, and so can be expected to reach it.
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
            era: old.as_ref().map_or(0, |it| it.era),
            epoch: old.as_ref().map_or(0, |it| it.epoch).saturating_add(1),
            hosts,
        }),
    }
}
