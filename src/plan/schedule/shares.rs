//! Keeps one namespace or balancer from using up the requests that others need. A share is a
//! fraction of the spare requests, so it shrinks as the account runs short.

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

/// A balancer's share is this much smaller than a namespace's. Its writes run one after another, so
/// each also costs its own polls.
const BALANCERS_PART: u32 = 25;
const SMALLEST_SHARE: u32 = 12;

/// When each write was sent, and the priority whose share it counts against, if any.
type Writes = VecDeque<(Instant, Option<Priority>)>;

#[derive(Default)]
pub struct Shares {
    namespaces: BTreeMap<String, Writes>,
    balancers: BTreeMap<Key, Writes>,
}

/// The priority whose share a write counts against, if any. Each priority has its own shares, so
/// that many edits do not delay the fix of a wrong port. A parking counts against no share, since
/// there is at most one for each write that opened a port.
fn charge(ticket: &Ticket) -> Option<Priority> {
    (ticket.cause == Cause::Namespace && ticket.kind != WriteKind::Park).then(|| ticket.priority())
}

impl Shares {
    /// How long the write must wait for its share. In one window, a namespace may have as many
    /// writes as there are spare requests. Past its share, a namespace or a balancer is limited to
    /// one write every `window / share`.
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

    /// The number of recent writes of the balancer's namespace, and of the balancer itself.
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
