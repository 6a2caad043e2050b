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

use super::{in_sync::InSync, placement::Placement, rank, roster::Roster};
use crate::{
    digest,
    model::{Config, Family, Mark, addresses::Freed},
    providers::{stored_mark::StoredMark, stored_reservation::StoredReservation},
};

const ID_DIGITS: usize = 12;
/// How many deleted entries are kept, so that a host that returns from a backup, or is listed
/// again, does not bring them back.
const DELETIONS_KEPT: usize = 1000;
/// Entries with a reservation in force are kept beyond `DELETIONS_KEPT`, up to this number.
const RESERVATIONS_KEPT: usize = 10_000;
/// More stamps than a host that was given up can have used in the meantime.
const STAMP_JUMP: u64 = 1 << 32;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// See [`super::rank`].
    pub rank: Stamped<u8>,
    pub host_keys: BTreeMap<IpAddr, Stamped<String>>,
    entries: BTreeMap<String, Stamped<Entry>>,
    /// `None` means every host. That is the case in format version 1, and in a new ledger.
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
    /// A logical clock: one more than the highest stamp in the ledger at the time of the change.
    pub stamp: u64,
    pub value: T,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Entry {
    Live(Box<Record>),
    /// Deleted, but some host may still serve it, so its addresses are not given out.
    Deleted(Remains),
    /// Deleted, and every host has been seen to run without it.
    Dropped(Remains),
}

/// What is left of a deleted balancer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Remains {
    Free(Vec<IpAddr>),
    Reserved {
        addresses: Vec<IpAddr>,
        reservation: Box<StoredReservation>,
    },
}

impl Remains {
    pub fn new(addresses: Vec<IpAddr>, reservation: Option<StoredReservation>) -> Self {
        match reservation.filter(|_| !addresses.is_empty()).map(Box::new) {
            Some(reservation) => Self::Reserved {
                addresses,
                reservation,
            },
            None => Self::Free(addresses),
        }
    }

    pub fn addresses(&self) -> &Vec<IpAddr> {
        let (Self::Free(addresses) | Self::Reserved { addresses, .. }) = self;
        addresses
    }

    pub fn reservation(&self) -> Option<&StoredReservation> {
        match self {
            Self::Free(_) => None,
            Self::Reserved { reservation, .. } => Some(reservation),
        }
    }
}

impl Entry {
    pub fn remains(&self) -> Option<&Remains> {
        match self {
            Self::Live(_) => None,
            Self::Deleted(remains) | Self::Dropped(remains) => Some(remains),
        }
    }

    fn with_remains(&self, remains: Remains) -> Self {
        match self {
            Self::Dropped(_) => Self::Dropped(remains),
            _ => Self::Deleted(remains),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub created: Timestamp,
    pub mark: StoredMark,
    /// Sorted, with one of each family at most.
    pub addresses: Vec<IpAddr>,
    /// Addresses that the user asked for, in families of which the balancer has none yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaited: Vec<IpAddr>,
    /// The pool that the user asked for, while it lacks an address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// Whether its namespace is trusted, while it awaits an address.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_trusted: bool,
    /// The ID of the create that brought it back from a reservation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revived_by: Option<String>,
    /// Each address's placement, as of the last time that a pool had the address.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub interfaces: BTreeMap<IpAddr, Placement>,
    pub config: Config,
}

impl Record {
    pub fn mark(&self) -> Mark {
        self.mark.clone().into()
    }

    pub fn lacks_an_address(&self) -> bool {
        let has = |family: &Family| self.addresses.iter().any(|it| Family::of(*it) == *family);
        self.addresses.is_empty()
            || !self.awaited.is_empty()
            || !self.config.families.iter().all(has)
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

/// Whether the text is a valid ID. IDs go into configuration files unescaped.
pub fn is_id(text: &str) -> bool {
    text.len() == ID_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Ledger {
    /// Merges these copies, with the same result in any order. The result has no in-sync set.
    pub fn merged<'a>(copies: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut ledger = Self::default();
        for copy in copies {
            ledger.rank.merge(&copy.rank);
            ledger.roster.merge(&copy.roster);
            merge_each(&mut ledger.host_keys, &copy.host_keys);
            merge_each(&mut ledger.entries, &copy.entries);
        }
        ledger.resolve_duplicate_addresses();
        ledger.trim();
        ledger
    }

    /// Ledgers that were written separately can give one address to two balancers. The older one
    /// keeps it, unless that one existed only on a host that was given up.
    fn resolve_duplicate_addresses(&mut self) {
        let mut records: Vec<_> = (self.entries.values_mut())
            .filter_map(|Stamped { stamp, value }| match value {
                Entry::Live(record) => Some((stamp, record)),
                _ => None,
            })
            .collect();
        records.sort_by_cached_key(|(stamp, it)| (Reverse(**stamp / STAMP_JUMP), it.created));
        let mut seen = BTreeSet::new();
        for (stamp, record) in records {
            let count = record.addresses.len();
            record.addresses.retain(|address| seen.insert(*address));
            *stamp = stamp.saturating_add(u64::from(record.addresses.len() < count));
        }
    }

    /// Forgets the oldest deletions, and the keys of hosts that have left.
    pub fn trim(&mut self) {
        let dropped = self.dropped();
        // The time of the latest deletion replaces the clock, so that every process trims alike.
        let now = (dropped.iter().filter_map(|(_, it)| it.reservation()))
            .map(|it| it.since)
            .max();
        let is_due = |(age, (_, remains)): &(usize, (_, &Remains))| {
            *age >= RESERVATIONS_KEPT
                || remains.reservation().is_none_or(|it| Some(it.until) <= now)
        };
        let oldest = dropped
            .into_iter()
            .rev()
            .enumerate()
            .skip(DELETIONS_KEPT)
            .filter(is_due);
        for id in oldest.map(|(_, (id, _))| id.clone()).collect::<Vec<_>>() {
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

    /// Makes this ledger's changes win over those of a host that was given up, should that host
    /// return.
    pub fn outrank_given_up_hosts(&mut self) {
        let latest = self.stamped(()).stamp.saturating_add(STAMP_JUMP);
        (self.rank.stamp, self.roster.stamp) = (latest, latest);
        // That host may have raised its rank once above this one.
        self.rank.value = rank::next(self.rank.value, [self.rank.value.saturating_add(1)], false);
        let era = &mut self.in_sync.get_or_insert_default().era;
        *era = era.saturating_add(1);
    }

    /// Whether the ledger has no history, as on a new machine.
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

    /// Sets an entry. An unchanged value keeps its stamp, so that it causes no write.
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

    pub fn deleted(&self) -> impl Iterator<Item = (&String, &Remains)> {
        self.entries.iter().filter_map(|(id, it)| match &it.value {
            Entry::Deleted(remains) => Some((id, remains)),
            _ => None,
        })
    }

    /// The dropped entries, the earliest first.
    pub fn dropped(&self) -> Vec<(&String, &Remains)> {
        let mut dropped: Vec<_> = (self.entries.iter())
            .filter_map(|(id, it)| match &it.value {
                Entry::Dropped(remains) => Some((it.stamp, id, remains)),
                _ => None,
            })
            .collect();
        dropped.sort_unstable_by_key(|(stamp, id, _)| (*stamp, *id));
        (dropped.into_iter().map(|(_, id, remains)| (id, remains))).collect()
    }

    /// The deleted balancers, the earliest first.
    pub fn freed(&self) -> impl Iterator<Item = Freed> {
        let dropped = self.dropped().into_iter().map(|it| (it, false));
        let all = dropped.chain(self.deleted().map(|it| (it, true)));
        all.map(|((id, remains), may_be_served)| Freed {
            id: id.clone(),
            addresses: remains.addresses().clone(),
            reservation: remains.reservation().cloned().map(Into::into),
            may_be_served,
        })
    }

    /// The ID of the balancer that the create with this ID made or revived.
    pub fn made_by(&self, create: &str) -> Option<&String> {
        let own = self.entries.get_key_value(create).map(|(id, _)| id);
        let mut live = self.live();
        own.or_else(|| {
            Some(
                live.find(|(_, it)| it.revived_by.as_deref() == Some(create))?
                    .0,
            )
        })
    }

    pub fn end_reservation(&mut self, id: &str) {
        if let Some((entry, remains)) = self.entry(id).and_then(|it| Some((it, it.remains()?))) {
            let entry = entry.with_remains(Remains::Free(remains.addresses().clone()));
            self.set(id, entry);
        }
    }

    /// Removes addresses from the reservations, because another balancer has got them.
    pub fn take_from_reservations(&mut self, taken: &[IpAddr]) {
        let loses = |(id, remains): (&String, &Remains)| {
            let mut left = remains.addresses().clone();
            left.retain(|it| !taken.contains(it));
            let reservation = remains
                .reservation()
                .filter(|_| left != *remains.addresses())?;
            Some((id.clone(), Remains::new(left, Some(reservation.clone()))))
        };
        let losers: Vec<_> = self.dropped().into_iter().filter_map(loses).collect();
        for (id, remains) in losers {
            self.set(&id, Entry::Dropped(remains));
        }
    }

    /// Frees the addresses of the deleted balancers that every one of these copies knows to be gone.
    pub fn note_dropped(&mut self, running: &[&Self]) {
        let gone: Vec<_> = (self.deleted())
            .filter(|(id, _)| running.iter().all(|copy| copy.has_deleted(id)))
            .map(|(id, remains)| (id.clone(), remains.clone()))
            .collect();
        for (id, remains) in gone {
            self.set(&id, Entry::Dropped(remains));
        }
    }

    pub fn has_same_balancers(&self, other: &Self) -> bool {
        self.live().eq(other.live())
    }
}
