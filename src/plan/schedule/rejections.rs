//! Limits the retries of rejected writes, and of writes that resemble several rejected ones in
//! their namespace. A namespace has one retry at a time for each kind of write, however many of its
//! balancers wait.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{Harm, Ticket, Wait, Waiters, WriteKind};
use crate::api::objects::Key;

/// Once this many balancers with the same settings are rejected, others with those settings are
/// assumed to be.
const ALIKE: usize = 3;
const FIRST_GAP: Duration = Duration::from_secs(15);
const LONGEST_GAP: Duration = Duration::from_secs(600);
const LONGEST_GAP_IN_AN_OUTAGE: Duration = Duration::from_secs(120);
/// The longest wait for a write that was never tried, and that arrived after the last retry.
const NEWCOMERS_GAP: Duration = Duration::from_secs(30);
/// How often a waiting balancer asks again, since another balancer's retry may have succeeded.
const TIME_BETWEEN_ASKS: Duration = Duration::from_secs(60);
const CONTENTS_KEPT: usize = 4;

#[derive(Default)]
pub struct Rejections(BTreeMap<(String, WriteKind), Group>);

/// The rejections of one namespace and one kind of write.
struct Group {
    by_name: BTreeMap<String, Rejection>,
    last_retry: Instant,
    gap: Duration,
}

struct Rejection {
    /// The rejected `Ticket::content` values, the newest first. A balancer may alternate between a
    /// few writes.
    contents: Vec<String>,
    similarity_key: Option<String>,
    message: String,
    at: Instant,
}

fn group_of(ticket: &Ticket) -> (String, WriteKind) {
    (ticket.key.namespace.clone(), ticket.kind)
}

impl Group {
    fn own(&self, ticket: &Ticket) -> Option<&Rejection> {
        (self.by_name.get(&ticket.key.name)).filter(|it| it.contents.contains(&ticket.content))
    }

    fn alike(&self, ticket: &Ticket) -> Option<&Rejection> {
        let similarity_key = ticket.similarity_key.as_ref()?;
        let mut alike =
            (self.by_name.values()).filter(|it| it.similarity_key.as_ref() == Some(similarity_key));
        alike.nth(ALIKE - 1)
    }

    fn covers(&self, ticket: &Ticket) -> bool {
        self.own(ticket).or_else(|| self.alike(ticket)).is_some()
    }
}

impl Rejections {
    pub fn wait(&self, ticket: &Ticket, waiters: &Waiters, now: Instant) -> Option<Wait> {
        let group = self.0.get(&group_of(ticket))?;
        let message = match group.own(ticket) {
            Some(own) => own.message.clone(),
            None => format!(
                "it was not sent, since the cloud rejects the same settings for other balancers of this namespace: {}",
                group.alike(ticket)?.message
            ),
        };
        let since = waiters.get(&(ticket.key.clone(), ticket.kind))?.since;
        let gap = match group.own(ticket) {
            None if since > group.last_retry => group.gap.min(NEWCOMERS_GAP),
            _ if ticket.harm == Harm::Outage => group.gap.min(LONGEST_GAP_IN_AN_OUTAGE),
            _ => group.gap,
        };
        // The next retry goes to the most urgent write. Among equals, it goes to the newest one
        // that was never tried, or else to the one tried longest ago.
        let next = || {
            let rivals = waiters.values().filter(|it| {
                let other = &it.ticket;
                (&other.key.namespace, other.kind) == (&ticket.key.namespace, ticket.kind)
                    && group.covers(other)
            });
            rivals.min_by_key(|it| {
                let tried = group.own(&it.ticket).map(|own| own.at);
                (Reverse(it.ticket.harm), tried, Reverse(it.since))
            })
        };
        let wait = match (group.last_retry + gap).saturating_duration_since(now) {
            Duration::ZERO if next().is_none_or(|it| it.ticket.key == ticket.key) => return None,
            Duration::ZERO => gap,
            wait => wait,
        };
        // A parking asks less often, since it needs a read from the cloud each time.
        let longest = if ticket.kind == WriteKind::Park {
            LONGEST_GAP
        } else {
            TIME_BETWEEN_ASKS
        };
        Some(Wait::Rejected(wait.min(longest), message))
    }

    /// Records that the write is sent. Returns whether it is a retry.
    pub fn send(&mut self, ticket: &Ticket, now: Instant) -> bool {
        let Some(group) = self
            .0
            .get_mut(&group_of(ticket))
            .filter(|it| it.covers(ticket))
        else {
            return false;
        };
        (group.last_retry, group.gap) = (now, LONGEST_GAP.min(group.gap * 2));
        true
    }

    pub fn rejected(&mut self, ticket: &Ticket, message: &str, now: Instant) {
        let group = self.0.entry(group_of(ticket)).or_insert_with(|| Group {
            by_name: BTreeMap::new(),
            last_retry: now,
            gap: FIRST_GAP,
        });
        let earlier = group.by_name.remove(&ticket.key.name).into_iter();
        let earlier = earlier
            .flat_map(|it| it.contents)
            .filter(|it| *it != ticket.content);
        let contents = [ticket.content.clone()].into_iter().chain(earlier);
        let rejection = Rejection {
            contents: contents.take(CONTENTS_KEPT).collect(),
            similarity_key: ticket.similarity_key.clone(),
            message: message.into(),
            at: now,
        };
        group.by_name.insert(ticket.key.name.clone(), rejection);
    }

    pub fn accepted(&mut self, ticket: &Ticket) {
        let Some(group) = self.0.get_mut(&group_of(ticket)) else {
            return;
        };
        // A write that was rejected has now passed, as after a bill is paid, so all others may try
        // again.
        if group.own(ticket).is_some() {
            group.by_name.clear();
        }
        group.by_name.remove(&ticket.key.name);
        for other in group.by_name.values_mut() {
            other
                .similarity_key
                .take_if(|it| Some(&*it) == ticket.similarity_key.as_ref());
        }
        self.0.retain(|_, group| !group.by_name.is_empty());
    }

    pub fn forget(&mut self, key: &Key) {
        self.0.retain(|(namespace, _), group| {
            if *namespace == key.namespace {
                group.by_name.remove(&key.name);
            }
            !group.by_name.is_empty()
        });
    }
}
