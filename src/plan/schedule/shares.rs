//! No namespace, and no balancer, can use up what the others need. A share is a part of what is
//! spare, so it is wide while there is plenty and narrows as the account runs short.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use tokio::time::Instant;

use super::{Cause, Ticket, WriteKind};
use crate::{
    api::objects::Key,
    model::{Allowance, Priority},
};

/// One balancer's writes come one after another, so each brings polls of its own.
const BALANCERS_PART: u32 = 25;
const SMALLEST_SHARE: u32 = 12;

/// When each write was sent, and the priority whose share it counts against, if any.
type Writes = VecDeque<(Instant, Option<Priority>)>;

#[derive(Default)]
pub struct Shares {
    namespaces: BTreeMap<String, Writes>,
    balancers: BTreeMap<Key, Writes>,
}

/// Each priority has shares of its own, so that many edits do not delay a wrong port. A parking
/// is free: there can be only one for each write that opened a port.
fn charge(ticket: &Ticket) -> Option<Priority> {
    (ticket.cause == Cause::Namespace && ticket.kind != WriteKind::Park).then(|| ticket.priority())
}

impl Shares {
    /// A namespace may have as many writes in a window as are still spare. Past its share, a
    /// namespace or a balancer goes on at the pace of one share in a window.
    pub fn wait(&self, ticket: &Ticket, allowance: Allowance, now: Instant) -> Option<Duration> {
        let (priority, window) = (charge(ticket)?, allowance.window);
        let wait = |writes: Option<&Writes>, share: u32| {
            let share = share.max(SMALLEST_SHARE);
            let mut counted = (writes?.iter())
                .filter(|(at, charged)| *charged == Some(priority) && now - *at < window);
            if counted.clone().count() < share as usize {
                return None;
            }
            let due = counted.next_back()?.0 + window / share;
            (due > now).then(|| due - now)
        };
        let namespace = wait(self.namespaces.get(&ticket.key.namespace), allowance.spare);
        namespace.max(wait(
            self.balancers.get(&ticket.key),
            allowance.spare / BALANCERS_PART,
        ))
    }

    /// The recent writes of its namespace, and its own.
    pub fn used_by(&self, key: &Key) -> [usize; 2] {
        [self.namespaces.get(&key.namespace), self.balancers.get(key)]
            .map(|writes| writes.map_or(0, Writes::len))
    }

    pub fn count(&mut self, ticket: &Ticket, window: Duration, now: Instant) {
        let has_recent = |writes: &mut Writes| {
            while writes.pop_front_if(|(at, _)| now - *at >= window).is_some() {}
            !writes.is_empty()
        };
        self.namespaces.retain(|_, writes| has_recent(writes));
        self.balancers.retain(|_, writes| has_recent(writes));
        let (key, write) = (ticket.key.clone(), (now, charge(ticket)));
        self.namespaces
            .entry(key.namespace.clone())
            .or_default()
            .push_back(write);
        self.balancers.entry(key).or_default().push_back(write);
    }
}
