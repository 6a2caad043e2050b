//! What every host stores: the balancers, their marks and their addresses.
//!
//! Two hosts make no majority, so any one may be written alone. Each entry has the stamp of its
//! last change, and copies merge entry by entry, in any order, with the later stamp winning.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    digest,
    model::{Config, error::one_line},
    providers::stored_mark::StoredMark,
};

/// It stands for all of a host's files: a Mooring leaves a host of a later version alone.
const VERSION: u32 = 2;
const ID_DIGITS: usize = 12;
/// They outlast a host that comes back from a backup, or is listed again.
const DELETIONS_KEPT: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// See [`super::rank`].
    pub rank: Stamped<u8>,
    pub host_keys: BTreeMap<IpAddr, Stamped<String>>,
    entries: BTreeMap<String, Stamped<Entry>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamped<T> {
    /// In milliseconds of the writer's clock, but later than any stamp that the writer has seen.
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
    pub config: Config,
}

#[derive(Serialize, Deserialize)]
struct File<L> {
    version: u32,
    ledger: L,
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
    /// The error completes "its ledger".
    pub fn parse(text: &str) -> Result<Self, String> {
        let damaged = |why: &dyn std::fmt::Display| {
            let why = one_line(&why.to_string());
            format!(
                "is damaged ({why}): if another host has a good one, remove /var/lib/mooring/current here"
            )
        };
        let File::<serde::de::IgnoredAny> { version, .. } =
            serde_json::from_str(text).map_err(|it| damaged(&it))?;
        if !(1..=VERSION).contains(&version) {
            return Err(format!(
                "has format version {version}, and this Mooring reads up to {VERSION}: upgrade Mooring, and keep the ledger"
            ));
        }
        let File::<Self> { ledger, .. } = serde_json::from_str(text).map_err(|it| damaged(&it))?;
        if !ledger.entries.keys().all(|id| is_id(id)) {
            return Err(damaged(&"an ID is malformed"));
        }
        Ok(ledger)
    }

    /// One line.
    pub fn text(&self) -> String {
        let file = File {
            version: VERSION,
            ledger: self,
        };
        serde_json::to_string(&file).unwrap_or_default() + "\n"
    }

    pub fn merge(&mut self, other: &Self) {
        self.rank.merge(&other.rank);
        merge_each(&mut self.host_keys, &other.host_keys);
        merge_each(&mut self.entries, &other.entries);
    }

    /// What these copies amount to together.
    pub fn merged<'a>(copies: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut ledger = Self::default();
        let copies: Vec<_> = copies.into_iter().collect();
        copies.iter().for_each(|copy| ledger.merge(copy));
        ledger.part_doubles();
        ledger.keep_second_addresses(&copies);
        let forgotten: Vec<_> = (ledger.dropped().into_iter().rev().skip(DELETIONS_KEPT))
            .map(|(id, _)| id.clone())
            .collect();
        forgotten
            .iter()
            .for_each(|id| drop(ledger.entries.remove(id)));
        ledger
    }

    /// Copies that were written apart can have one address twice. The later writer saw that no
    /// object showed it, so the later entry is the one that clients know.
    fn part_doubles(&mut self) {
        let mut latest_first: Vec<_> = self.entries.values_mut().collect();
        latest_first.sort_by_key(|it| std::cmp::Reverse(it.stamp));
        let mut seen = BTreeSet::new();
        for Stamped { stamp, value } in latest_first {
            if let Entry::Live(record) = value {
                let count = record.addresses.len();
                record.addresses.retain(|address| seen.insert(*address));
                *stamp = stamp.saturating_add(u64::from(record.addresses.len() < count));
            }
        }
    }

    /// A later change may have been made to a copy from before the balancer got its second address.
    fn keep_second_addresses(&mut self, copies: &[&Self]) {
        let mut taken: BTreeSet<_> = self
            .live()
            .flat_map(|(_, it)| it.addresses.clone())
            .collect();
        for (id, Stamped { stamp, value }) in &mut self.entries {
            let Entry::Live(record) = value else {
                continue;
            };
            let earlier = copies.iter().filter_map(|copy| copy.record(id));
            for address in earlier
                .flat_map(|it| &it.addresses)
                .collect::<BTreeSet<_>>()
            {
                let is_lacking = record
                    .addresses
                    .iter()
                    .all(|it| it.is_ipv4() != address.is_ipv4());
                if is_lacking && taken.insert(*address) {
                    record.addresses.push(*address);
                    record.addresses.sort_unstable();
                    *stamp = stamp.saturating_add(1);
                }
            }
        }
    }

    pub fn stamped<T>(&self, value: T, now: Timestamp) -> Stamped<T> {
        let stamps = (self.entries.values().map(|it| it.stamp))
            .chain(self.host_keys.values().map(|it| it.stamp));
        let latest = stamps.fold(self.rank.stamp, u64::max);
        let clock = u64::try_from(now.as_millisecond()).unwrap_or_default();
        Stamped {
            stamp: clock.max(latest.saturating_add(1)),
            value,
        }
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
    pub fn set(&mut self, id: &str, entry: Entry, now: Timestamp) {
        if self.entry(id) != Some(&entry) {
            let stamped = self.stamped(entry, now);
            self.entries.insert(id.into(), stamped);
        }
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
    pub fn note_dropped(&mut self, running: &[&Self], now: Timestamp) {
        let is_gone = |id: &str, copy: &Self| copy.entry(id).is_some() && copy.record(id).is_none();
        let gone: Vec<_> = (self.deleted())
            .filter(|(id, _)| running.iter().all(|copy| is_gone(id, copy)))
            .map(|(id, addresses)| (id.clone(), addresses.clone()))
            .collect();
        for (id, addresses) in gone {
            self.set(&id, Entry::Dropped(addresses), now);
        }
    }

    pub fn has_same_balancers(&self, other: &Self) -> bool {
        self.live().eq(other.live())
    }
}
