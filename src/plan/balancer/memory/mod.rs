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
const SLOW_POLL_PERIOD: Duration = Duration::from_secs(15);
/// With requests coming back one at a time, new reads before each try would use them all.
const READ_AGE_WHEN_STARVED: Duration = Duration::from_secs(300);

/// What a round is told of earlier ones.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    /// Look at what is running, even if the digests say that all is well.
    pub check_drift: bool,
    /// Look whether it runs at all, whatever else is waiting or failing.
    pub check_running: bool,
    /// Inspect before any update, to show a person the old values.
    pub show_changes: bool,
    /// The balancer has been looked for in vain for a minute.
    pub searched: bool,
    /// Work toward this goal began less than `--deletion-grace` ago.
    pub in_grace: bool,
    /// This process has not yet found the balancer in step, nor written to it.
    pub is_first: bool,
    /// The last round was asked for the same.
    pub asked_before: bool,
    pub last_outcome: Option<Outcome>,
    /// The cloud refused the credentials for the last list.
    pub credentials_refused: bool,
    /// Set if the last round failed.
    pub failure: Option<Failure>,
    /// The cloud has rejected a parking, and has accepted no write since.
    pub parking_rejected: bool,
    /// A throttled write kept its reads, so "fresh" means up to five minutes old.
    pub old_reads: bool,
    /// Node changes are being gathered, and this balancer has not waited for such a batch yet.
    pub nodes_settling: bool,
}

impl Hints {
    /// Whether the last round did nothing but wait for the grace to pass.
    pub fn has_waited(&self) -> bool {
        (self.last_outcome.iter()).any(|it| it.requeue == Requeue::Grace && self.asked_before)
    }

    /// Whether the next change failed last time, and may well fail again.
    pub fn is_retrying(&self) -> bool {
        self.failure.is_some_and(|it| it != Failure::Parking)
    }
}

/// What failed. A delete and a parking each alternate with another write, so that neither blocks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Delete,
    Parking,
    Other,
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

/// What a balancer waits for between rounds.
#[derive(Clone, Default)]
enum Waiting {
    /// An event, or the time that its last outcome gave.
    #[default]
    Trigger,
    /// The cloud, which is at work or failing, and is polled.
    Cloud {
        since: Instant,
        min_period: Duration,
    },
    /// Free requests for a throttled write, for which it has made these reads.
    Requests {
        since: Instant,
        reads: Vec<Inspection>,
    },
    /// A person, or pods. Reading the cloud again would show nothing new.
    User { reads: Vec<Inspection> },
}

#[derive(Clone, Default)]
pub struct Memory {
    pub check_drift: bool,
    /// How soon it should be inspected.
    pub attention: Attention,
    waiting: Waiting,
    /// The cloud has accepted a configuration since the last drift check.
    changed: bool,
    /// The fingerprint of what the running round is asked for.
    asked: String,
    /// The same, of the last round that was not postponed.
    served: String,
    last_outcome: Option<Outcome>,
    failure: Option<Failure>,
    parking_rejected: bool,
    waited_for_nodes: bool,
    is_known: bool,
    /// When the search for a missing balancer began. It goes on through failed rounds.
    absent_since: Option<Instant>,
    /// When the schedule first withheld the pending write. It too outlasts failed rounds.
    withheld_since: Option<Instant>,
    /// The goal that is being worked on, and when its grace ends. A restart begins it anew.
    grace: Option<(Goal, Instant)>,
}

impl Memory {
    /// `None` if a round would only spend a request to learn that it is still paused.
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
            // With its reads, a paused balancer can report on its pods at no cost.
            Waiting::User { reads } if !serving || reads.is_empty() => return None,
            _ => {}
        }
        self.grace.take_if(|(earlier, _)| earlier != goal);
        let (_, grace_ends) = self.grace.get_or_insert((goal.clone(), pace.now + grace));
        let in_grace = pace.now < *grace_ends;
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
        // A write that failed gives way for one round only.
        self.failure = self.failure.and(Some(Failure::Other));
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

    /// The status is not the one that this process stored, so what it says must be checked.
    pub fn doubt_status(&mut self) {
        self.check_drift = true;
        self.served.clear();
    }

    pub fn take_kept_reads(&mut self, now: Instant) -> Vec<Inspection> {
        match &mut self.waiting {
            Waiting::Requests { since, reads } if now - *since < READ_AGE_WHEN_STARVED => {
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

    /// `reads` gives what was read for the write.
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
                let reads = if_small(reads());
                return self.waiting = Waiting::Requests { since, reads };
            }
            // It is sent again at once, and counts then.
            Some(Error::NewState(_)) => return,
            Some(error) => {
                self.parking_rejected |= write.is_parking() && matches!(error, Error::Rejected(_));
                self.failure = Some(match write {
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
        // A throttled round is postponed, and runs again as it was.
        if let (Requeue::Throttled(wait), true) = (outcome.requeue, priority > Priority::Sweep) {
            return NextRound::At(now + wait);
        }
        self.drop_reads();
        if outcome.requeue == Requeue::Reread {
            return NextRound::At(now);
        }
        self.served = std::mem::take(&mut self.asked);
        let failed = outcome.requeue.is_failure() || outcome.reason == Reason::CloudRejected;
        self.failure = failed.then(|| self.failure.unwrap_or(Failure::Other));
        self.is_known |= outcome.reason == Reason::UpToDate;
        self.waited_for_nodes |= outcome.requeue == Requeue::OnNodeBatch;
        if outcome.requeue == Requeue::Search {
            self.absent_since.get_or_insert(now);
        } else if !failed {
            self.absent_since = None;
        }
        let grace_ends = self.grace.as_ref().map_or(now, |(_, end)| *end);
        let is_parking = matches!(self.grace, Some((Goal::Delete, end)) if end > now);
        match outcome.requeue {
            // A delete does not wait for a parking that fails or is withheld.
            Requeue::Backoff | Requeue::Withheld(_) if is_parking => {
                NextRound::At(grace_ends.min(now + pace.poll_period))
            }
            // The sweep comes back by itself, within its share of the budget.
            _ if outcome.requeue.is_failure() && priority == Priority::Sweep && pace.metered => {
                self.attention = self.attention.max(Attention::Unknown);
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

    /// The status that tells of this outcome has been stored.
    pub fn stored(&mut self, outcome: &Outcome, reads: Vec<Inspection>) {
        self.last_outcome = Some(outcome.clone());
        if matches!(outcome.reason, Reason::Paused | Reason::DeletionHeld)
            || outcome.reason == Reason::WaitingForBackends && !reads.is_empty()
        {
            self.waiting = Waiting::User {
                reads: if_small(reads),
            };
        }
    }

    fn drop_reads(&mut self) {
        if let Waiting::Requests { .. } = self.waiting {
            self.waiting = Waiting::Trigger;
        }
    }

    /// Gives the period of the polls, which grows with the wait.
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
