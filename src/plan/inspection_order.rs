//! Chooses which balancer the sweep inspects next, for drift and for its backends' health.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::api::{conditions::Reason, objects::Key, status::Status};

/// The shortest time between two inspections of one balancer. Health checks need some seconds to
/// change their verdict.
const SHORTEST_GAP: Duration = Duration::from_secs(10);

/// How soon a balancer should be inspected. The most urgent comes last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    #[default]
    Routine,
    /// Its health is unknown, or the last inspection failed.
    Unknown,
    /// Backends are down, or its connection limit is reached.
    Down,
    /// It has not been inspected since it was changed.
    Changed,
}

impl Urgency {
    pub fn of(status: &Status, changed: bool) -> Self {
        let (down, mut listeners) = (Reason::BackendsDown.to_string(), status.listeners.iter());
        if changed {
            Self::Changed
        } else if status.is_at_connection_limit()
            || listeners
                .clone()
                .any(|it| it.reason.as_ref() == Some(&down))
        {
            Self::Down
        } else if listeners.any(|it| it.backends.as_ref().is_none_or(|it| it.healthy.is_none())) {
            Self::Unknown
        } else {
            Self::Routine
        }
    }
}

/// A cycle of four routine inspections, with the urgencies that may take each slot. The last slot
/// always goes to the routine order.
const SLOTS: [&[Urgency]; 4] = [
    &[Urgency::Changed, Urgency::Down],
    &[Urgency::Changed],
    &[Urgency::Down, Urgency::Changed, Urgency::Unknown],
    &[],
];
const ALL_URGENT: &[Urgency] = &[Urgency::Changed, Urgency::Down, Urgency::Unknown];

pub struct InspectionOrder {
    /// The key at which the first pass starts. It is random, so that a process that restarts often
    /// does not check only the first few.
    start: Key,
    checked: BTreeMap<Key, Instant>,
    last_routine: Instant,
    slot: usize,
}

impl InspectionOrder {
    pub fn new(start: Key, now: Instant) -> Self {
        Self {
            start,
            checked: BTreeMap::new(),
            last_routine: now,
            slot: 0,
        }
    }

    /// `routine_gap` is the time between two routine checks.
    pub fn next(
        &mut self,
        balancers: &BTreeMap<&Key, Urgency>,
        routine_gap: Duration,
        now: Instant,
    ) -> Option<Key> {
        self.checked.retain(|key, _| balancers.contains_key(key));
        let routine_is_due = now - self.last_routine >= routine_gap;
        let mut ahead = ALL_URGENT;
        if routine_is_due {
            ahead = SLOTS[self.slot];
            self.slot = (self.slot + 1) % SLOTS.len();
        }
        let longest_unchecked = |wanted: Option<Urgency>| {
            let rested = |key| {
                self.checked
                    .get(key)
                    .is_none_or(|at| now - *at >= SHORTEST_GAP)
            };
            let candidates = balancers.iter().filter(|(key, urgency)| {
                wanted.is_none_or(|wanted| {
                    **urgency == wanted && (wanted == Urgency::Changed || rested(**key))
                })
            });
            let keys = candidates.map(|(key, _)| *key);
            keys.min_by_key(|key| (self.checked.get(*key), **key < self.start))
        };
        let urgent = ahead.iter().find_map(|it| longest_unchecked(Some(*it)));
        let key = urgent
            .or_else(|| longest_unchecked(None).filter(|_| routine_is_due))?
            .clone();
        if urgent.is_none() {
            self.last_routine = now;
        }
        self.checked.insert(key.clone(), now);
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use super::{Urgency::*, *};

    /// The first eight inspections, 25 s apart, of balancers `a` to `e`, of which `e` has this urgency.
    fn order_of_inspection(urgency: Urgency, routine_gap: u64) -> String {
        let keys = ["a", "b", "c", "d", "e"].map(|name| Key::new("", name));
        let mut balancers: BTreeMap<_, _> = keys.iter().map(|key| (key, Routine)).collect();
        balancers.insert(&keys[4], urgency);
        let (began, seconds) = (Instant::now(), Duration::from_secs);
        let mut order = InspectionOrder::new(keys[1].clone(), began);
        let slot =
            |slot: u64| order.next(&balancers, seconds(routine_gap), began + seconds(25 * slot));
        let name = |key: Option<Key>| key.map_or("-".into(), |key| key.name);
        (1..=8).map(slot).map(name).collect()
    }

    #[test]
    fn trouble_is_looked_at_sooner_and_never_starves_the_round() {
        assert_eq!(order_of_inspection(Routine, 25), "bcdeabcd");
        assert_eq!(order_of_inspection(Unknown, 25), "bcedabec");
        assert_eq!(order_of_inspection(Down, 25), "ebecedea");
        assert_eq!(order_of_inspection(Changed, 25), "eeebeeec");
    }

    #[test]
    fn inspections_between_routine_checks_go_only_to_trouble() {
        assert_eq!(order_of_inspection(Routine, 100), "---b---c");
        assert_eq!(order_of_inspection(Down, 1_000), "eeeeeeee");
    }
}
