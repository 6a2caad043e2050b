//! Decides which writes to a rate-limited cloud go now, and which wait. Its state is in memory only:
//! losing it costs requests, but is never unsafe.
//!
//! | A write waits | Decided in |
//! |---|---|
//! | if the cloud has rejected it, or several like it | [`rejections`] |
//! | if what is left is kept for more urgent work | the provider's [`Allowance`] |
//! | if its namespace or its balancer has had more than its share | [`shares`] |
//! | if it is harmless, and may yet be merged with the next | [`waves`] |
//!
//! A write's [`Harm`] gives its [`Priority`]. An urgent one may use the last request, and the others
//! leave a reserve, which `providers::budget` sets.

mod rejections;
mod shares;
#[cfg(test)]
mod tests;
mod waves;

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use self::{rejections::Rejections, shares::Shares, waves::Waves};
use super::balancer::{Outcome, Requeue};
use crate::{
    api::{conditions::Reason, objects::Key},
    model::{Allowance, Priority, error::Error},
};

/// What is lost while a write waits. The worst comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    /// The write adds a backend to a healthy pool, or removes one that the health checks already
    /// avoid.
    Nothing,
    /// A node that is being removed still gets connections.
    Slight,
    /// A user waits, or a pool has lost half of its live backends.
    Delay,
    /// Traffic is lost or goes astray, or a drain waits.
    Outage,
}

/// What caused a write. Only the writes that a namespace caused count against its share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Namespace,
    Nodes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WriteKind {
    Create,
    Update,
    Park,
    Mark,
    Delete,
}

/// The facts about a write that the schedule needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub key: Key,
    pub kind: WriteKind,
    pub harm: Harm,
    pub cause: Cause,
    /// Changes when the user edits the balancer.
    pub spec_digest: String,
    /// A digest of what is sent, to recognise a repeat of a rejected write.
    pub content: String,
    /// Equal for writes of different balancers that a cloud is likely to accept or reject alike.
    pub similarity_key: Option<String>,
}

impl Ticket {
    pub fn priority(&self) -> Priority {
        match self.harm {
            Harm::Nothing | Harm::Slight => Priority::Routine,
            Harm::Delay => Priority::Change,
            Harm::Outage => Priority::Urgent,
        }
    }
}

/// Why a write may not go now, and when to ask again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The cloud has rejected it, or several like it, with this message.
    Rejected(Duration, String),
    /// No request is left, or those that are left are kept for more urgent work.
    NoRequests(Duration),
    /// Its namespace or its balancer has used its share.
    Share(Duration),
    /// It is harmless, and may yet be merged with the next.
    Merge(Duration),
}

struct Waiter {
    ticket: Ticket,
    since: Instant,
    last_asked: Instant,
}

type Waiters = BTreeMap<(Key, WriteKind), Waiter>;

#[derive(Default)]
pub struct Schedule {
    waiters: Waiters,
    rejections: Rejections,
    shares: Shares,
    waves: Waves,
}

impl Schedule {
    /// Whether the write must wait. It counts as waiting from now until it is sent or withdrawn.
    pub fn ask(&mut self, ticket: &Ticket, allowance: Allowance, now: Instant) -> Option<Wait> {
        let place = (ticket.key.clone(), ticket.kind);
        let unedited = self
            .waiters
            .get(&place)
            .filter(|it| it.ticket.spec_digest == ticket.spec_digest);
        let since = unedited.map_or(now, |it| it.since);
        let waiter = Waiter {
            ticket: ticket.clone(),
            since,
            last_asked: now,
        };
        self.waiters.insert(place, waiter);
        let reserve = Some(allowance.wait).filter(|wait| !wait.is_zero());
        (self.rejections.wait(ticket, &self.waiters, now))
            .or_else(|| reserve.map(Wait::NoRequests))
            .or_else(|| self.shares.wait(ticket, allowance, now).map(Wait::Share))
            .or_else(|| {
                let waiters = (ticket.harm == Harm::Nothing).then_some(&self.waiters)?;
                self.waves
                    .wait(since, waiters, allowance, now)
                    .map(Wait::Merge)
            })
    }

    /// The sort key for admitted writes: the most harmful delay first, then the namespace with the
    /// fewest recent writes, then the balancer with the fewest.
    pub fn rank(&self, ticket: &Ticket) -> impl Ord + use<> {
        (Reverse(ticket.harm), self.shares.used_by(&ticket.key))
    }

    /// Records that the write is sent. Returns whether it is a retry after a known rejection.
    pub fn send(&mut self, ticket: &Ticket, allowance: Allowance, now: Instant) -> bool {
        self.waiters.remove(&(ticket.key.clone(), ticket.kind));
        self.shares.count(ticket, allowance.window, now);
        self.rejections.send(ticket, now)
    }

    pub fn answered(&mut self, ticket: &Ticket, error: Option<&Error>, now: Instant) {
        match error {
            None => self.rejections.accepted(ticket),
            Some(Error::Rejected(message)) => self.rejections.rejected(ticket, message, now),
            Some(_) => {}
        }
    }

    /// After a round, only a write that was held back in it stays in the queue. `outcome` is `None`
    /// if the round could not store its status.
    pub fn end_round(&mut self, key: &Key, outcome: Option<&Outcome>, began: Instant) {
        match outcome.map(|it| (it.requeue, it.reason)) {
            Some((Requeue::Never, _) | (_, Reason::UpToDate)) => self.settle(key),
            Some((Requeue::Withheld(_) | Requeue::Throttled(_), _)) => {
                self.withdraw(key, Some(began))
            }
            _ => self.withdraw(key, None),
        }
    }

    /// Removes the balancer's waiting writes that were last asked about before this time, or all of
    /// them.
    fn withdraw(&mut self, key: &Key, before: Option<Instant>) {
        let is_current = |it: &Waiter| before.is_some_and(|before| it.last_asked >= before);
        self.waiters
            .retain(|(other, _), it| other != key || is_current(it));
    }

    /// Forgets a balancer that needs no write, or is gone.
    pub fn settle(&mut self, key: &Key) {
        self.withdraw(key, None);
        self.rejections.forget(key);
    }
}
