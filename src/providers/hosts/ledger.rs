//! What every host stores: the balancers, their marks and their addresses, and which hosts there are.
//!
//! Each entry has the stamp of its last change, and copies merge entry by entry, with the later stamp
//! winning. [`super::in_sync`] decides which copies count.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{in_sync::InSync, rank, roster::Roster};
use crate::{
    digest,
    model::{Config, Mark},
    providers::stored_mark::StoredMark,
};

const ID_DIGITS: usize = 12;
/// They outlast a host that comes back from a backup, or is listed again.
const DELETIONS_KEPT: usize = 1000;
/// More than a host that was given up can have counted in the meantime.
const LEAD: u64 = 1 << 32;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// See [`super::rank`].
    pub rank: Stamped<u8>,
    pub host_keys: BTreeMap<IpAddr, Stamped<String>>,
    entries: BTreeMap<String, Stamped<Entry>>,
    /// `None` names every host. Format version 1 has none, nor has a new ledger.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_sync: Option<InSync>,
    #[serde(default, skip_serializing_if = "is_unset")]
    pub roster: Stamped<Roster>,
}

fn is_unset(roster: &Stamped<Roster>) -> bool {
    roster.value.is_empty()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamped<T> {
    /// One more than the highest in the ledger that the writer changed.
    pub stamp: u64,
    pub value: T,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Entry {
    Live(Box<Record>),
    /// Some host may still serve it, so nobody else gets its addresses.
    Deleted(Vec<IpAddr>),
    /// Every host has been seen without it.
    Dropped(Vec<IpAddr>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub created: Timestamp,
    pub mark: StoredMark,
    /// Sorted, with one of each family at most.
    pub addresses: Vec<IpAddr>,
    /// Addresses that the user asked for, of families that it has yet to get.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaited: Vec<IpAddr>,
    /// The interface that each address's pool named when it was last seen to have that address.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub interfaces: BTreeMap<IpAddr, String>,
    pub config: Config,
}

impl Record {
    pub fn mark(&self) -> Mark {
        self.mark.clone().into()
    }
}

impl<T: Clone + Eq + Serialize> Stamped<T> {
    fn merge(&mut self, other: &Self) {
        let wins_a_tie = || self != other && digest::of(&other.value) > digest::of(&self.value);
        if other.stamp > self.stamp || other.stamp == self.stamp && wins_a_tie() {
            self.clone_from(other);
        }
    }
}

fn merge_each<K: Clone + Ord, T: Clone + Eq + Serialize>(
    ours: &mut BTreeMap<K, Stamped<T>>,
    theirs: &BTreeMap<K, Stamped<T>>,
) {
    for (key, theirs) in theirs {
        match ours.get_mut(key) {
            Some(ours) => ours.merge(theirs),
            None => drop(ours.insert(key.clone(), theirs.clone())),
        }
    }
}

pub fn new_id() -> String {
    (0..ID_DIGITS).map(|_| fastrand::digit(16)).collect()
}

/// An ID goes into configuration files as it is.
pub fn is_id(text: &str) -> bool {
    text.len() == ID_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Ledger {
    /// What these copies amount to together, in any order. It has no in-sync set.
    pub fn merged<'a>(copies: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut ledger = Self::default();
        for copy in copies {
            ledger.rank.merge(&copy.rank);
            ledger.roster.merge(&copy.roster);
            merge_each(&mut ledger.host_keys, &copy.host_keys);
            merge_each(&mut ledger.entries, &copy.entries);
        }
        ledger.settle_doubles();
        ledger.trim();
        ledger
    }

    /// Ledgers that were written apart can have one address twice. The older balancer keeps it,
    /// unless only a host that was given up had that one.
    fn settle_doubles(&mut self) {
        let mut records: Vec<_> = (self.entries.values_mut())
            .filter_map(|Stamped { stamp, value }| match value {
                Entry::Live(record) => Some((stamp, record)),
                _ => None,
            })
            .collect();
        records.sort_by_cached_key(|(stamp, it)| (Reverse(**stamp / LEAD), it.created));
        let mut seen = BTreeSet::new();
        for (stamp, record) in records {
            let count = record.addresses.len();
            record.addresses.retain(|address| seen.insert(*address));
            *stamp = stamp.saturating_add(u64::from(record.addresses.len() < count));
        }
    }

    /// Forgets the oldest deletions, and the keys of hosts that have left.
    pub fn trim(&mut self) {
        let oldest = self.dropped().into_iter().rev().skip(DELETIONS_KEPT);
        for id in oldest.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.entries.remove(&id);
        }
        if !self.roster.value.is_empty() {
            let hosts = self.roster.value.hosts();
            self.host_keys.retain(|host, _| hosts.contains(host));
        }
    }

    pub fn stamped<T>(&self, value: T) -> Stamped<T> {
        let stamps = (self.entries.values().map(|it| it.stamp))
            .chain(self.host_keys.values().map(|it| it.stamp));
        let latest = stamps.fold(self.rank.stamp.max(self.roster.stamp), u64::max);
        Stamped {
            stamp: latest.saturating_add(1),
            value,
        }
    }

    /// From now on its changes win over those of a host that was given up, should that host return.
    pub fn take_the_lead(&mut self) {
        let latest = self.stamped(()).stamp.saturating_add(LEAD);
        (self.rank.stamp, self.roster.stamp) = (latest, latest);
        // That host's rank may have been raised once over this one's.
        self.rank.value = rank::next(self.rank.value, [self.rank.value.saturating_add(1)], false);
        let era = &mut self.in_sync.get_or_insert_default().era;
        *era = era.saturating_add(1);
    }

    /// It tells nothing of the past, as on a new machine.
    pub fn is_blank(&self) -> bool {
        self.in_sync.is_none() && self.entries.is_empty()
    }

    pub fn ids(&self) -> impl Iterator<Item = &String> {
        self.entries.keys()
    }

    pub fn stamp(&self, id: &str) -> Option<u64> {
        self.entries.get(id).map(|it| it.stamp)
    }

    pub fn has_deleted(&self, id: &str) -> bool {
        self.entry(id).is_some() && self.record(id).is_none()
    }

    pub fn entry(&self, id: &str) -> Option<&Entry> {
        self.entries.get(id).map(|it| &it.value)
    }

    pub fn record(&self, id: &str) -> Option<&Record> {
        match self.entry(id)? {
            Entry::Live(record) => Some(record),
            Entry::Deleted(_) | Entry::Dropped(_) => None,
        }
    }

    /// The same value keeps its stamp, so that no difference makes no write.
    pub fn set(&mut self, id: &str, entry: Entry) {
        if self.entry(id) != Some(&entry) {
            let stamped = self.stamped(entry);
            self.entries.insert(id.into(), stamped);
        }
    }

    pub fn set_record(&mut self, id: &str, record: Record) {
        self.set(id, Entry::Live(Box::new(record)));
    }

    pub fn live(&self) -> impl Iterator<Item = (&String, &Record)> {
        self.entries.iter().filter_map(|(id, it)| match &it.value {
            Entry::Live(record) => Some((id, &**record)),
            _ => None,
        })
    }

    pub fn deleted(&self) -> impl Iterator<Item = (&String, &Vec<IpAddr>)> {
        self.entries.iter().filter_map(|(id, it)| match &it.value {
            Entry::Deleted(addresses) => Some((id, addresses)),
            _ => None,
        })
    }

    /// The earliest first.
    pub fn dropped(&self) -> Vec<(&String, &Vec<IpAddr>)> {
        let mut dropped: Vec<_> = (self.entries.iter())
            .filter_map(|(id, it)| match &it.value {
                Entry::Dropped(addresses) => Some((it.stamp, id, addresses)),
                _ => None,
            })
            .collect();
        dropped.sort_unstable();
        (dropped
            .into_iter()
            .map(|(_, id, addresses)| (id, addresses)))
        .collect()
    }

    /// Frees the addresses of the deleted balancers that every one of these copies knows to be gone.
    pub fn note_dropped(&mut self, running: &[&Self]) {
        let gone: Vec<_> = (self.deleted())
            .filter(|(id, _)| running.iter().all(|copy| copy.has_deleted(id)))
            .map(|(id, addresses)| (id.clone(), addresses.clone()))
            .collect();
        for (id, addresses) in gone {
            self.set(&id, Entry::Dropped(addresses));
        }
    }

    pub fn has_same_balancers(&self, other: &Self) -> bool {
        self.live().eq(other.live())
    }
}
