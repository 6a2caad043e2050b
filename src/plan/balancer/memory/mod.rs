//! What one round passes on to the next, and when the next is due. It lives in memory only: losing
//! it can delay work, but never makes it unsafe.

use std::time::Duration;

use tokio::time::Instant;

use super::{Goal, Need, Outcome, Requeue, Write};
use crate::{
    api::{conditions::Reason, status::Status},
    model::{Inspection, Priority, error::Error},
    plan::{inspection_order::Urgency, schedule::Harm},
};

/// How long a balancer must be missing from the list before it counts as absent.
const SEARCH_TIME: Duration = Duration::from_secs(60);
const LONGEST_POLL_PERIOD: Duration = Duration::from_secs(60);
const GRACE_EXTENSION: Duration = Duration::from_secs(5);
const BACKENDS_KEPT: usize = 2_000;
const SLOW_POLL_PERIOD: Duration = Duration::from_secs(15);
/// How long a throttled write may reuse its reads. When requests come free one at a time, new reads
/// before each attempt would use them all.
const READ_AGE_WHEN_STARVED: Duration = Duration::from_secs(300);

/// What earlier rounds tell the current one.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    /// Inspect the balancer, even if the digests show no change.
    pub check_drift: bool,
    /// Check that the balancer's process is running, even if other work is waiting or failing.
    pub check_running: bool,
    /// Inspect before any update, to show a person the old values.
    pub show_changes: bool,
    /// The balancer has been missing from the lists for a minute.
    pub searched: bool,
    /// The `--deletion-grace` of this goal is not over.
    pub in_grace: bool,
    /// Since this process started, it has neither found the balancer in sync nor configured it.
    pub is_first: bool,
    /// The last round had the same desired state.
    pub asked_before: bool,
    pub last_outcome: Option<Outcome>,
    /// The cloud refused the credentials for the last list.
    pub credentials_refused: bool,
    /// Set if the last round failed.
    pub failure: Option<Failure>,
    /// The cloud has rejected a parking, and has accepted no write since.
    pub parking_rejected: bool,
    /// The reads of a throttled write are being reused, so "fresh" means up to five minutes old.
    pub old_reads: bool,
    /// Node changes are being gathered, and this balancer has not waited for such a batch yet.
    pub nodes_settling: bool,
}

impl Hints {
    /// Whether the last round did nothing but wait for the grace to pass.
    pub fn has_waited(&self) -> bool {
        (self.last_outcome.iter()).any(|it| it.requeue == Requeue::Grace && self.asked_before)
    }

    /// Whether the last round failed at something other than a parking, and may well fail again.
    pub fn is_retrying(&self) -> bool {
        self.failure.is_some_and(|it| it != Failure::Parking)
    }
}

/// Which write failed. A failed delete is followed by a parking, and a failed parking by an update,
/// so that neither can block the other for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Delete,
    Parking,
    Other,
}

/// The current time, and the state of the provider's API that decides when to ask again.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub now: Instant,
    pub metered: bool,
    /// Mooring runs the balancers' processes, so only it can restart one that has stopped.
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

/// What a balancer waits for between rounds.
#[derive(Clone, Default)]
enum Waiting {
    /// An event, or the time that its last outcome gave.
    #[default]
    Trigger,
    /// The provider, which is busy or failing, and is polled.
    Cloud {
        since: Instant,
        min_period: Duration,
    },
    /// Free requests for a throttled write. `reads` are the inspections made for that write, none
    /// of them in a round before `since`.
    Requests {
        since: Instant,
        reads: Vec<Inspection>,
    },
    /// An edit by the user, or ready pods. Reading from the provider again would show nothing new.
    User { reads: Vec<Inspection> },
}

/// The `--deletion-grace` that began with the work toward a goal. It starts again after a restart.
#[derive(Clone)]
struct Grace {
    goal: Goal,
    /// From then on, the controller ends it if the cache is current. `None` once it is over.
    due: Option<Instant>,
}

#[derive(Clone, Default)]
pub struct Memory {
    pub check_drift: bool,
    /// How soon it should be inspected.
    pub urgency: Urgency,
    waiting: Waiting,
    /// The cloud has accepted a configuration since the last drift check.
    changed: bool,
    /// The `Desired::fingerprint` of the current round.
    asked: String,
    /// The fingerprint of the last round that was not postponed.
    served: String,
    last_outcome: Option<Outcome>,
    /// How the last round that was not postponed failed.
    failure: Option<Failure>,
    /// The write that failed in the current round.
    failed_write: Option<Failure>,
    parking_rejected: bool,
    waited_for_nodes: bool,
    is_known: bool,
    /// When the search for a missing balancer began. A failed round does not reset it.
    absent_since: Option<Instant>,
    /// When the schedule first withheld the pending write. A failed round does not reset it.
    withheld_since: Option<Instant>,
    grace: Option<Grace>,
}

impl Memory {
    /// Starts a round. Returns `None` if the round would only spend a request to learn that the
    /// balancer is still paused.
    pub fn begin(
        &mut self,
        goal: &Goal,
        fingerprint: String,
        nodes_changing: bool,
        grace: Duration,
        pace: Pace,
    ) -> Option<(Hints, Need)> {
        self.asked = fingerprint;
        let (asked_before, serving) = (self.served == self.asked, *goal == Goal::Serve);
        match &mut self.waiting {
            Waiting::Cloud { min_period, .. } if !asked_before => *min_period = Duration::ZERO,
            Waiting::Requests { .. } if !serving => self.waiting = Waiting::Trigger,
            Waiting::User { .. } if !asked_before || self.check_drift => {
                self.waiting = Waiting::Trigger
            }
            // With saved reads, the round can update the status of a paused balancer at no cost, so
            // it runs.
            Waiting::User { reads } if !serving || reads.is_empty() => return None,
            _ => {}
        }
        self.grace.take_if(|earlier| earlier.goal != *goal);
        let grace = self.grace.get_or_insert(Grace {
            goal: goal.clone(),
            due: (!grace.is_zero()).then_some(pace.now + grace),
        });
        let in_grace = grace.due.is_some();
        let old_reads = matches!(self.waiting, Waiting::Requests { .. });
        let hints = Hints {
            check_drift: self.check_drift,
            check_running: pace.supervised && (self.check_drift || self.failure.is_some()),
            show_changes: false,
            searched: (self.absent_since).is_some_and(|since| pace.now - since >= SEARCH_TIME),
            in_grace,
            is_first: !self.is_known,
            asked_before,
            last_outcome: self.last_outcome.clone(),
            credentials_refused: pace.credentials_refused,
            failure: self.failure,
            parking_rejected: self.parking_rejected,
            old_reads,
            nodes_settling: nodes_changing && !self.waited_for_nodes,
        };
        let max_age = if old_reads {
            READ_AGE_WHEN_STARVED
        } else {
            pace.poll_period
        };
        let priority = match self.waiting {
            Waiting::Cloud { .. } if asked_before => Priority::Poll,
            Waiting::Trigger if asked_before && self.check_drift => Priority::Sweep,
            _ => Priority::Change,
        };
        Some((hints, Need { priority, max_age }))
    }

    /// Whether the grace has run its time, and a delete or a former owner may wait for it. Ending
    /// it costs requests to Kubernetes, so the grace of an ordinary create or update is never ended.
    pub fn is_grace_due(&self, now: Instant) -> bool {
        let has_waited = (self.last_outcome.iter()).any(|it| it.requeue == Requeue::Grace);
        self.grace.as_ref().is_some_and(|grace| {
            grace.due.is_some_and(|due| due <= now) && (has_waited || grace.goal == Goal::Delete)
        })
    }

    pub fn end_grace(&mut self) {
        if let Some(grace) = &mut self.grace {
            grace.due = None;
        }
    }

    pub fn extend_grace(&mut self, now: Instant) {
        if let Some(grace) = &mut self.grace {
            grace.due = Some(now + GRACE_EXTENSION);
        }
    }

    /// Forces a full check, because the status is not the one that this process stored.
    pub fn distrust_status(&mut self) {
        self.check_drift = true;
        self.served.clear();
    }

    pub fn take_kept_reads(&mut self, now: Instant) -> Vec<Inspection> {
        match &mut self.waiting {
            Waiting::Requests { since, reads } => {
                if now - *since >= READ_AGE_WHEN_STARVED {
                    (*since, *reads) = (now, Vec::new());
                }
                reads.clone()
            }
            Waiting::User { reads } => {
                let reads = std::mem::take(reads);
                self.waiting = Waiting::Trigger;
                reads
            }
            _ => Vec::new(),
        }
    }

    /// Records the result of a write. `reads` returns the inspections that were made for it.
    pub fn note_write(
        &mut self,
        write: &Write,
        harm: Harm,
        error: Option<&Error>,
        reads: impl FnOnce() -> Vec<Inspection>,
        pace: Pace,
    ) {
        let since = pace.now;
        match error {
            Some(Error::Throttled { .. }) if write.changes_ownership() => return self.drop_reads(),
            Some(Error::Throttled { .. }) => {
                // Reads that an earlier attempt made do not get any younger by being reused.
                let since = match self.waiting {
                    Waiting::Requests { since, .. } => since,
                    _ => since,
                };
                let reads = keep_if_small(reads());
                return self.waiting = Waiting::Requests { since, reads };
            }
            // The write is sent again at once, and recorded then.
            Some(Error::NewState(_)) => return,
            Some(error) => {
                self.parking_rejected |= write.is_parking() && matches!(error, Error::Rejected(_));
                self.failed_write = Some(match write {
                    Write::Delete { .. } => Failure::Delete,
                    _ if write.is_parking() => Failure::Parking,
                    _ => Failure::Other,
                });
            }
            None => {
                self.parking_rejected = false;
                self.is_known |= !write.changes_ownership();
                self.changed |= !write.changes_ownership();
                self.check_drift &= write.changes_ownership();
            }
        }
        self.absent_since = None;
        // After a harmless write that was withheld, poll slowly for completion.
        let withheld = self.withheld_since.take().filter(|_| harm == Harm::Nothing);
        let min_period =
            withheld.map_or(Duration::ZERO, |it| SLOW_POLL_PERIOD.min((since - it) / 2));
        self.waiting = Waiting::Cloud { since, min_period };
    }

    /// Ends a round, and says when the next is due. `priority` is that of the round's last request.
    pub fn end(
        &mut self,
        outcome: &Outcome,
        status: &Status,
        priority: Priority,
        pace: Pace,
    ) -> NextRound {
        let now = pace.now;
        self.changed &= !self.check_drift;
        self.urgency = Urgency::of(status, self.changed);
        // A throttled round is postponed, and runs again as it was.
        if let (Requeue::Throttled(wait), true) = (outcome.requeue, priority > Priority::Sweep) {
            return NextRound::At(now + wait);
        }
        self.drop_reads();
        if outcome.requeue == Requeue::Reread {
            return NextRound::At(now);
        }
        self.served = std::mem::take(&mut self.asked);
        let failed =
            outcome.requeue.is_error_or_throttled() || outcome.reason == Reason::CloudRejected;
        // The alternative to a failed write gets one round. After that the failed write is tried
        // again.
        let failure = self.failed_write.take().unwrap_or(Failure::Other);
        self.failure = failed.then_some(failure);
        self.is_known |= outcome.reason == Reason::UpToDate;
        self.waited_for_nodes |= outcome.requeue == Requeue::OnNodeBatch;
        if outcome.requeue == Requeue::Search {
            self.absent_since.get_or_insert(now);
        } else if !failed {
            self.absent_since = None;
        }
        let grace_ends = self.grace.as_ref().and_then(|it| it.due).unwrap_or(now);
        let in_deletion_grace =
            grace_ends > now && self.grace.iter().any(|it| it.goal == Goal::Delete);
        match outcome.requeue {
            // When the grace ends, the delete goes ahead even if the parking fails or is withheld.
            Requeue::Backoff | Requeue::Withheld(_) if in_deletion_grace => {
                NextRound::At(grace_ends.min(now + pace.poll_period))
            }
            // A failed sweep needs no retry, since the next sweep returns to this balancer within
            // its share of the budget.
            _ if outcome.requeue.is_error_or_throttled()
                && priority == Priority::Sweep
                && pace.metered =>
            {
                self.urgency = self.urgency.max(Urgency::Unknown);
                NextRound::OnChange
            }
            Requeue::Backoff | Requeue::Throttled(_) => {
                self.wait_for_cloud(now);
                NextRound::AfterBackoff
            }
            Requeue::Withheld(wait) => {
                self.served.clear();
                (self.waiting, self.check_drift) = (Waiting::Trigger, false);
                self.withheld_since.get_or_insert(now);
                NextRound::At(now + wait)
            }
            Requeue::Grace => {
                (self.waiting, self.check_drift) = (Waiting::Trigger, false);
                NextRound::At(grace_ends)
            }
            Requeue::Poll | Requeue::Search | Requeue::Reread => self.next_poll(pace),
            Requeue::OnChange | Requeue::OnNodeBatch | Requeue::Never => {
                self.grace
                    .take_if(|_| outcome.requeue != Requeue::OnNodeBatch);
                (self.waiting, self.withheld_since) = (Waiting::Trigger, None);
                self.check_drift = false;
                NextRound::OnChange
            }
        }
    }

    /// Call this once the status for the outcome has been stored.
    pub fn stored(&mut self, outcome: &Outcome, reads: Vec<Inspection>) {
        self.last_outcome = Some(outcome.clone());
        if matches!(outcome.reason, Reason::Paused | Reason::DeletionHeld)
            || outcome.reason == Reason::WaitingForBackends && !reads.is_empty()
        {
            self.waiting = Waiting::User {
                reads: keep_if_small(reads),
            };
        }
    }

    fn drop_reads(&mut self) {
        if let Waiting::Requests { .. } = self.waiting {
            self.waiting = Waiting::Trigger;
        }
    }

    /// Starts or continues a wait for the provider. Returns the poll period, which grows with the
    /// wait.
    fn wait_for_cloud(&mut self, now: Instant) -> Duration {
        if let Waiting::Cloud { since, min_period } = self.waiting {
            return min_period.max((now - since) / 30);
        }
        let (since, min_period) = (now, Duration::ZERO);
        self.waiting = Waiting::Cloud { since, min_period };
        min_period
    }

    fn next_poll(&mut self, pace: Pace) -> NextRound {
        let period = self
            .wait_for_cloud(pace.now)
            .clamp(pace.poll_period, LONGEST_POLL_PERIOD);
        // Balancers wake together when their shared list has aged, so that one new list serves all.
        let listed = pace.listed.filter(|begun| *begun + period > pace.now);
        NextRound::At(listed.unwrap_or(pace.now) + period)
    }
}

/// Drops large inspections, to be read again later. All balancers may keep their reads at once,
/// which would take too much memory.
fn keep_if_small(reads: Vec<Inspection>) -> Vec<Inspection> {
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
