//! What one round leaves for the next, and when that is due. Losing it costs time, and never safety.

use std::time::Duration;

use tokio::time::Instant;

use super::{Goal, Need, Outcome, Requeue, Write};
use crate::{
    api::{conditions::Reason, status::Status},
    model::{Inspection, Priority, error::Error},
    plan::{rota::Attention, schedule::Harm},
};

/// How long a balancer must stay out of the list before it counts as not there.
const SEARCH_TIME: Duration = Duration::from_secs(60);
const LONGEST_POLL_PERIOD: Duration = Duration::from_secs(60);
const BACKENDS_KEPT: usize = 2_000;
const LONGEST_LEISURE: Duration = Duration::from_secs(15);
/// With requests coming back one at a time, new reads before each try would use them all.
const READ_AGE_WHEN_STARVED: Duration = Duration::from_secs(300);

/// What a round is told of earlier ones.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    /// Look at what is running, even if the digests say that all is well.
    pub check_drift: bool,
    /// Look whether it runs at all, whatever else is waiting or failing.
    pub check_running: bool,
    /// The balancer has been looked for in vain for a minute.
    pub searched: bool,
    /// This process has not yet found the balancer in step, nor written to it.
    pub is_first: bool,
    /// The last round was asked for the same.
    pub asked_before: bool,
    pub last_outcome: Option<Outcome>,
    /// The cloud refused the credentials for the last list.
    pub credentials_refused: bool,
    /// The last round failed.
    pub failed: bool,
    pub failed_write: Option<FailedWrite>,
    /// The cloud has rejected a parking, and has accepted no write since.
    pub parking_rejected: bool,
    /// A throttled write kept its reads, so "fresh" means up to five minutes old.
    pub old_reads: bool,
    /// Node changes are being gathered, and this balancer has not waited for such a batch yet.
    pub nodes_settling: bool,
}

/// The two writes that take turns with another when they fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailedWrite {
    Delete,
    Parking,
}

/// The clock, and whether and how fast the cloud may be asked.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub now: Instant,
    pub metered: bool,
    /// Only Mooring starts a balancer that has stopped.
    pub supervised: bool,
    pub credentials_refused: bool,
    pub poll_period: Duration,
    /// When the latest list of balancers was begun.
    pub listed: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextRound {
    OnChange,
    At(Instant),
    AfterBackoff,
}

#[derive(Clone, Default)]
pub struct Memory {
    pub check_drift: bool,
    /// How soon it should be inspected.
    pub attention: Attention,
    /// The cloud has accepted a configuration since the last drift check.
    changed: bool,
    /// The fingerprint of what the running round is asked for.
    asked: String,
    /// The same, of the last round that had its turn.
    served: String,
    last_outcome: Option<Outcome>,
    /// The last round ended at a write that waits for a person or for pods, and had read this.
    held_up_with: Option<Vec<Inspection>>,
    failed: bool,
    failed_write: Option<FailedWrite>,
    parking_rejected: bool,
    waited_for_nodes: bool,
    is_known: bool,
    /// When a write was throttled, and what had been read for it.
    kept_reads: Option<(Instant, Vec<Inspection>)>,
    waiting_since: Option<Instant>,
    absent_since: Option<Instant>,
    merging_since: Option<Instant>,
    /// The shortest time between polls. A write that could wait needs no quick news of its end.
    leisure: Duration,
}

impl Memory {
    /// `None` if a round would only spend a request to learn that it is still paused.
    pub fn begin(
        &mut self,
        goal: &Goal,
        fingerprint: String,
        nodes_changing: bool,
        pace: Pace,
    ) -> Option<(Hints, Need)> {
        self.asked = fingerprint;
        if *goal != Goal::Serve {
            self.kept_reads = None;
        }
        let asked_before = self.served == self.asked;
        if !asked_before {
            self.leisure = Duration::ZERO;
        }
        self.held_up_with
            .take_if(|_| !asked_before || self.check_drift);
        // With what it read, a paused balancer can report on its pods at no cost.
        let can_report = |read: &Vec<Inspection>| *goal == Goal::Serve && !read.is_empty();
        if !self.held_up_with.as_ref().is_none_or(can_report) {
            return None;
        }
        let hints = Hints {
            check_drift: self.check_drift,
            check_running: pace.supervised && (self.check_drift || self.failed),
            searched: (self.absent_since).is_some_and(|since| pace.now - since >= SEARCH_TIME),
            is_first: !self.is_known,
            asked_before,
            last_outcome: self.last_outcome.clone(),
            credentials_refused: pace.credentials_refused,
            failed: self.failed,
            failed_write: self.failed_write.take(),
            parking_rejected: self.parking_rejected,
            old_reads: self.kept_reads.is_some(),
            nodes_settling: nodes_changing && !self.waited_for_nodes,
        };
        let max_age = match self.kept_reads {
            Some(_) => READ_AGE_WHEN_STARVED,
            None => pace.poll_period,
        };
        let priority = self.priority();
        Some((hints, Need { priority, max_age }))
    }

    /// The status is not the one that this process stored, so what it says must be checked.
    pub fn doubt_status(&mut self) {
        self.check_drift = true;
        self.served.clear();
    }

    fn priority(&self) -> Priority {
        if self.served != self.asked {
            Priority::Change
        } else if self.waiting_since.is_some() {
            Priority::Poll
        } else if self.check_drift {
            Priority::Sweep
        } else {
            Priority::Change
        }
    }

    pub fn take_kept_reads(&mut self, now: Instant) -> Vec<Inspection> {
        match &self.kept_reads {
            Some((at, inspections)) if now - *at < READ_AGE_WHEN_STARVED => inspections.clone(),
            _ => self.held_up_with.take().unwrap_or_default(),
        }
    }

    /// `reads` gives what was read for the write.
    pub fn note_write(
        &mut self,
        write: &Write,
        harm: Harm,
        error: Option<&Error>,
        reads: impl FnOnce() -> Vec<Inspection>,
        pace: Pace,
    ) {
        let now = pace.now;
        match error {
            Some(Error::Throttled { .. }) => {
                self.kept_reads = (!write.changes_ownership()).then(|| (now, if_small(reads())));
                return;
            }
            // It is sent again at once, and counts then.
            Some(Error::NewState(_)) => return,
            _ => {}
        }
        self.failed_write = match write {
            _ if error.is_none() => None,
            Write::Delete { .. } => Some(FailedWrite::Delete),
            _ => write.is_parking().then_some(FailedWrite::Parking),
        };
        match error {
            None => {
                self.parking_rejected = false;
                self.is_known |= !write.changes_ownership();
                self.changed |= !write.changes_ownership();
                self.check_drift &= write.changes_ownership();
            }
            Some(Error::Rejected(_)) => self.parking_rejected |= write.is_parking(),
            Some(_) => {}
        }
        self.kept_reads = None;
        self.absent_since = None;
        self.waiting_since = Some(now);
        let merged_since = self.merging_since.take().filter(|_| harm == Harm::Nothing);
        self.leisure =
            merged_since.map_or(Duration::ZERO, |it| LONGEST_LEISURE.min((now - it) / 2));
    }

    /// `priority` is that of the round's last request.
    pub fn end(
        &mut self,
        outcome: &Outcome,
        status: &Status,
        priority: Priority,
        pace: Pace,
    ) -> NextRound {
        let now = pace.now;
        self.changed &= !self.check_drift;
        self.attention = Attention::of(status, self.changed);
        match outcome.requeue {
            // These have not had their turn, and come back as they are.
            Requeue::Throttled(wait) if priority > Priority::Sweep => {
                return NextRound::At(now + wait);
            }
            Requeue::Reread => {
                self.kept_reads = None;
                return NextRound::At(now);
            }
            _ => {}
        }
        self.served = std::mem::take(&mut self.asked);
        self.kept_reads = None;
        self.failed = outcome.requeue.is_failure() || outcome.reason == Reason::CloudRejected;
        self.is_known |= outcome.reason == Reason::UpToDate;
        self.waited_for_nodes |= outcome.requeue == Requeue::OnNodeBatch;
        if outcome.requeue == Requeue::Search {
            self.absent_since.get_or_insert(now);
        } else if !self.failed {
            self.absent_since = None;
        }
        match outcome.requeue {
            // The sweep comes back by itself, within its share of the budget.
            _ if outcome.requeue.is_failure() && priority == Priority::Sweep && pace.metered => {
                self.attention = self.attention.max(Attention::Unknown);
                NextRound::OnChange
            }
            Requeue::Backoff | Requeue::Throttled(_) => {
                self.waiting_since.get_or_insert(now);
                NextRound::AfterBackoff
            }
            Requeue::Withheld(wait) => {
                self.served.clear();
                (self.waiting_since, self.check_drift) = (None, false);
                self.merging_since.get_or_insert(now);
                NextRound::At(now + wait)
            }
            Requeue::Poll | Requeue::Search | Requeue::Reread => self.next_poll(pace),
            Requeue::OnChange | Requeue::OnNodeBatch | Requeue::Never => {
                (self.waiting_since, self.merging_since) = (None, None);
                self.check_drift = false;
                NextRound::OnChange
            }
        }
    }

    /// The status that tells of this outcome has been stored.
    pub fn stored(&mut self, outcome: &Outcome, reads: Vec<Inspection>) {
        let held_up = match outcome.reason {
            Reason::Paused | Reason::DeletionHeld => true,
            Reason::WaitingForBackends => !reads.is_empty(),
            _ => false,
        };
        self.last_outcome = Some(outcome.clone());
        self.held_up_with = held_up.then(|| if_small(reads));
    }

    fn next_poll(&mut self, pace: Pace) -> NextRound {
        let waited = pace.now - *self.waiting_since.get_or_insert(pace.now);
        let period = (waited / 30)
            .max(self.leisure)
            .clamp(pace.poll_period, LONGEST_POLL_PERIOD);
        // All who wait wake when the list they share has aged, so that the next one serves them all.
        let shared = pace.listed.map(|begun| begun + period);
        NextRound::At(
            shared
                .filter(|due| *due > pace.now)
                .unwrap_or(pace.now + period),
        )
    }
}

/// Every balancer may keep its reads at once, so large ones are made again instead.
fn if_small(reads: Vec<Inspection>) -> Vec<Inspection> {
    let listeners = reads
        .iter()
        .flat_map(|it| &it.config)
        .flat_map(|it| &it.listeners);
    let backends: usize = listeners.map(|it| it.backends.len()).sum();
    if backends <= BACKENDS_KEPT {
        reads
    } else {
        Vec::new()
    }
}

#[cfg(test)]
mod tests;
