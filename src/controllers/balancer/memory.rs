//! What is remembered of a balancer between rounds. Losing it costs time, and never safety.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    api::status::Status,
    controllers::cloud::{Cloud, Need},
    model::Detail,
    plan::balancer::{Halt, Hints, Setback, Then, Write},
    providers::{Error, Priority},
    runtime::queue::Outcome,
};

/// How long a balancer must stay out of the list before it counts as not there.
const SEARCH_TIME: Duration = Duration::from_secs(60);
const LONGEST_POLL_PERIOD: Duration = Duration::from_secs(60);
/// On a metered cloud, each balancer has this many writes in hand, and earns one more each period.
const WRITE_BURST: u32 = 12;
const WRITE_PERIOD: Duration = Duration::from_secs(120);
/// With requests coming back one at a time, new reads before each try would use them all.
const READ_AGE_WHEN_STARVED: Duration = Duration::from_secs(300);

#[derive(Clone, Default)]
pub struct Memory {
    /// The status of a balancer that is being deleted without an object.
    pub status: Status,
    pub check_drift: bool,
    /// Its health is unknown, or its last check failed.
    pub suspect: bool,
    /// Its next round is set, and no sweep should bring it forward.
    pub has_next_round: bool,
    /// The last round ended at a write that waits for a person.
    pub paused: bool,
    pub failed_at: Option<Setback>,
    parking_rejected: bool,
    pub warnings: Vec<String>,
    pub created: Option<Instant>,
    /// A create has waited for one batch of node changes, and waits for no other.
    pub deferred: bool,
    /// The fingerprint of the last wish that had its turn.
    served: String,
    failed: bool,
    /// When a write was held back, and what had been read for it.
    kept_reads: Option<(Instant, Vec<Detail>)>,
    waiting_since: Option<Instant>,
    absent_since: Option<Instant>,
    /// When its ration of writes is whole again.
    rested_at: Option<Instant>,
}

impl Memory {
    pub fn hints(&self) -> Hints {
        Hints {
            check_drift: self.check_drift,
            waited: self
                .absent_since
                .is_some_and(|since| since.elapsed() >= SEARCH_TIME),
            failed: self.failed,
            failed_at: self.failed_at,
            parking_rejected: self.parking_rejected,
            slowed: self.next_write() > Instant::now(),
        }
    }

    pub fn need(&self, fingerprint: &str, cloud: &Cloud) -> Need {
        let priority = if self.served != fingerprint {
            Priority::Change
        } else if self.waiting_since.is_some() {
            Priority::Poll
        } else if self.check_drift {
            Priority::Sweep
        } else {
            Priority::Change
        };
        Need {
            priority,
            max_age: if self.kept_reads.is_some() {
                READ_AGE_WHEN_STARVED
            } else {
                cloud.poll_period()
            },
        }
    }

    fn next_write(&self) -> Instant {
        let next = self
            .rested_at
            .and_then(|rested| rested.checked_sub(WRITE_PERIOD * (WRITE_BURST - 1)));
        next.unwrap_or_else(Instant::now)
    }

    pub fn keep_reads(&mut self, details: Vec<Detail>) {
        self.kept_reads = Some((Instant::now(), details));
    }

    pub fn rests_on_old_reads(&self) -> bool {
        self.kept_reads.is_some()
    }

    pub fn drop_reads(&mut self) {
        self.kept_reads = None;
    }

    /// Another look would cost a request, and tell the same.
    pub fn is_paused_on(&self, fingerprint: &str) -> bool {
        self.paused && self.served == fingerprint && !self.check_drift
    }

    pub fn recent_details(&self) -> Vec<Detail> {
        let recent = self
            .kept_reads
            .clone()
            .filter(|(at, _)| at.elapsed() < READ_AGE_WHEN_STARVED);
        recent.map(|(_, details)| details).unwrap_or_default()
    }

    pub fn note_write(&mut self, write: &Write, error: Option<&Error>, cloud: &Cloud) {
        let now = Instant::now();
        self.failed_at = match write {
            _ if error.is_none() => None,
            Write::Delete { .. } => Some(Setback::Delete),
            _ => write.is_parking().then_some(Setback::Parking),
        };
        match error {
            None => self.parking_rejected = false,
            Some(Error::Rejected(_)) => self.parking_rejected |= write.is_parking(),
            Some(_) => {}
        }
        self.kept_reads = None;
        self.absent_since = None;
        self.waiting_since = Some(now);
        if write.is_rationed() && cloud.is_metered() {
            self.rested_at =
                Some(self.rested_at.map_or(now, |rested| rested.max(now)) + WRITE_PERIOD);
        }
        if matches!(write, Write::Create { .. }) {
            self.created.get_or_insert(now);
        }
    }

    /// Ends a round, and says when the next is due.
    pub fn conclude(
        &mut self,
        halt: &Halt,
        fingerprint: String,
        need: Need,
        cloud: &Cloud,
    ) -> Outcome {
        let now = Instant::now();
        self.served = fingerprint;
        self.kept_reads = None;
        self.failed = halt.then == Then::Retry;
        match halt.then {
            // The sweep comes back by itself, within its share of the budget.
            Then::Retry if need.priority == Priority::Sweep && cloud.is_metered() => {
                self.suspect = true;
                return Outcome::Done;
            }
            Then::Retry => {
                self.waiting_since.get_or_insert(now);
                return Outcome::Failed;
            }
            Then::Search => drop(self.absent_since.get_or_insert(now)),
            Then::AwaitRation => {
                self.absent_since = None;
                self.served.clear();
                return Outcome::Again(self.next_write().max(now + cloud.poll_period()));
            }
            Then::Poll | Then::Rest | Then::Release => self.absent_since = None,
        }
        if matches!(halt.then, Then::Rest | Then::Release) {
            self.waiting_since = None;
            self.check_drift = false;
            return Outcome::Done;
        }
        let waited = self.waiting_since.get_or_insert(now).elapsed();
        let period = (waited / 30).clamp(cloud.poll_period(), LONGEST_POLL_PERIOD);
        // All who wait wake when the list they share has aged, so that the next one serves them all.
        let shared = cloud
            .known_balancers()
            .map(|list| list.begun + period)
            .filter(|due| *due > now);
        Outcome::Again(shared.unwrap_or(now + period))
    }
}
