//! The plan for one balancer, as a state machine that is asked for one step at a time.
//!
//! | Stage | Answers |
//! |---|---|
//! | [`goal`], [`desired`] | What does the cluster ask for? |
//! | [`observed`] | What is known of the cloud, and how fresh is it? |
//! | [`phase`] | Which balancer is this object's, if any? |
//! | [`decide`] | What is the next step? Start reading here. |
//! | [`harm`], [`gate`] | What does a wait cost, and which writes may be sent now? |
//! | [`record`] | What must survive a crash? |
//! | [`conditions`], [`events`] | What is the user told? |
//! | [`memory`] | When is the next round, and what does it know of this one? |
//!
//! A stage is a function of its [`Inputs`]. Within a round only [`Planner`] holds state: it passes
//! what one stage gives to the next. Reads are steps too, because each costs a request.
//!
//! A *round* is the steps from one wake-up to the next stop. `docs/glossary.md` has the other terms.

mod conditions;
mod decide;
pub mod desired;
mod events;
mod gate;
mod goal;
mod harm;
mod inputs;
mod memory;
mod observed;
mod outline;
mod phase;
mod record;
mod step;
#[cfg(test)]
pub mod tests;
mod write;

use std::{
    ops::ControlFlow::{Break, Continue},
    sync::Arc,
};

use jiff::Timestamp;

pub use desired::Desired;
pub use goal::Goal;
pub use memory::{Hints, Memory, NextRound, Pace};
pub use outline::{Outline, PoolInterner};
pub use step::{Fact, Need, Outcome, Read, Requeue, Step};
pub use write::{DeleteReason, MarkReason, UpdateReason, Write};

use self::{
    inputs::Inputs,
    observed::Observed,
    record::Record,
    step::{Decision, Flow},
};
use super::{
    notice::Notice,
    schedule::{Harm, Ticket, Wait},
};
use crate::{
    api::{
        objects::Key,
        status::{Applied, Status},
    },
    model::{Balancer, Inspection, Priority, error::Error},
};

/// No real plan has this many steps. The limit ends a round that contradictory replies would keep
/// going.
pub const MAX_STEPS: usize = 64;

/// One round for one balancer. Ask for the [`next`](Self::next) step, take it, and report back.
pub struct Planner {
    /// What the cluster asks for. It is fixed for the round.
    requested: Arc<Desired>,
    /// The part of that which the balancer may have, as [`decide::attainable`] last gave it.
    desired: Arc<Desired>,
    observed: Observed,
    /// The caller stores it before each write, and at the end of the round.
    status: Status,
    hints: Hints,
    now: Timestamp,
    notices: Vec<Notice>,
    /// The value of `progress.applied` to restore if the provider refuses the current write.
    applied_before: Option<Applied>,
    /// The ticket of the current write, made before the write's intent changed the status.
    ticket: Option<Ticket>,
}

impl Planner {
    pub fn new(desired: Desired, status: Status, hints: Hints, now: Timestamp) -> Self {
        let desired = Arc::new(desired);
        Self {
            requested: desired.clone(),
            desired,
            observed: Observed::default(),
            status,
            hints,
            now,
            notices: Vec::new(),
            applied_before: None,
            ticket: None,
        }
    }

    pub fn next(&mut self) -> Step {
        for _ in 0..MAX_STEPS {
            match self.decide() {
                Break(Decision::Record(record)) => self.record(&record),
                Break(Decision::Step(Step::Write(write))) => {
                    self.ticket = Some(gate::ticket(&self.inputs(), &write));
                    self.applied_before = self.status.progress.applied.clone();
                    record::before_write(&mut self.status, &self.desired, &write, self.now);
                    self.observed.reached_write = true;
                    self.notices.extend(events::before_write(&write));
                    return Step::Write(write);
                }
                Break(Decision::Step(step)) => return step,
                // No rule had anything to do, so deciding again would change nothing.
                _ => break,
            }
        }
        Step::Stop(Outcome::endless())
    }

    fn decide(&mut self) -> Flow {
        decide::without_phase(&self.desired.goal)?;
        let phase = phase::of(&self.inputs())?;
        self.desired = decide::attainable(&self.requested, &self.inputs(), &phase);
        let inputs = self.inputs();
        (decide::next(&inputs, &phase).break_value())
            .map_or(Continue(()), |it| gate::admit(&inputs, it))
    }

    fn record(&mut self, record: &Record) {
        let notice = events::of_record(&self.inputs(), record);
        self.notices.extend(notice);
        if let Record::Deleted(id) = record {
            self.observed.saw_deletion |= self.status.id.as_ref() == Some(id);
        }
        record.apply(&mut self.status, &self.desired, &self.observed);
    }

    pub fn learn(&mut self, fact: Fact) {
        self.observed.learn(fact);
    }

    /// Takes in the reply to a read. Returns an outcome if the round must end.
    pub fn after_read(&mut self, read: &Read, reply: Result<Fact, Error>) -> Option<Outcome> {
        match (read, reply) {
            (_, Ok(fact)) => self.learn(fact),
            (Read::Inspect { balancer, .. }, Err(error)) => {
                let is_postponed = matches!(error, Error::Throttled { .. } | Error::NewState(_));
                if !is_postponed && self.status.id.as_ref() == Some(&balancer.id) {
                    self.record(&Record::HealthUnknown);
                }
                return self.failed(Some(balancer), error);
            }
            (_, Err(error)) => return self.failed(None, error),
        }
        None
    }

    /// Takes in the reply to a write. Returns an outcome if the round must end.
    pub fn after_write(&mut self, write: &Write, reply: Result<Fact, Error>) -> Option<Outcome> {
        match reply {
            Ok(fact) => {
                if !write.changes_only_roles() {
                    self.notices.push(events::after_write(&self.status, write));
                }
                if let Fact::Inspection(inspection) = &fact {
                    let warnings = inspection.warnings.iter();
                    (self.notices).extend(warnings.map(|it| Notice::of(it.event, &it.message)));
                }
                record::after_write(&mut self.status, write, &fact);
                self.observed.learn_reply(write, fact);
                None
            }
            Err(error) => {
                if !matches!(error, Error::Unknown(_)) {
                    record::after_refusal(&mut self.status, write, self.applied_before.take());
                }
                self.failed(write.balancer(), gate::with_retry_delay(write, error))
            }
        }
    }

    /// Undoes the intent of a write that the schedule withheld at the last moment.
    pub fn write_withheld(&mut self, write: &Write, wait: Wait) -> Outcome {
        // Known drift must not be recorded as applied.
        let is_repair = write.is_for(UpdateReason::RepairDrift);
        let applied = self.applied_before.take().filter(|_| !is_repair);
        record::after_refusal(&mut self.status, write, applied);
        Outcome::of_wait(wait, self.inputs().working_reason())
    }

    /// The ticket of the write that [`next`](Self::next) has just returned.
    pub fn ticket(&self, write: &Write) -> Ticket {
        (self.ticket.clone()).unwrap_or_else(|| gate::ticket(&self.inputs(), write))
    }

    /// The priority for a read. One that is needed to end an outage is as urgent as the write, but
    /// a background sweep is never made urgent.
    pub fn priority(&self, usual: Priority) -> Priority {
        let is_at_work = usual > Priority::Sweep && self.status.id.is_some();
        match is_at_work && harm::of_update(&self.inputs()).0 == Harm::Outage {
            true => Priority::Urgent,
            false => usual,
        }
    }

    fn failed(&mut self, balancer: Option<&Arc<Balancer>>, error: Error) -> Option<Outcome> {
        match (balancer, error) {
            (Some(balancer), Error::NewState(state)) => {
                if self.status.id.as_ref() == Some(&balancer.id) {
                    self.record(&Record::ProviderState(state.clone()));
                }
                (self.observed.provider_states).insert(balancer.id.clone(), state);
                None
            }
            (_, error) => Some(Outcome::of_error(&error, self.inputs().working_reason())),
        }
    }

    pub fn key(&self) -> Key {
        self.desired.key()
    }

    pub fn is_applied(&self) -> bool {
        self.desired.is_applied(&self.status)
    }

    pub fn status(&self) -> Status {
        self.status.clone()
    }

    /// The status to store before a write. A failure stays visible while it is being retried.
    pub fn status_before(&mut self, write: &Write, generation: i64) -> Status {
        let is_quiet = self.hints.failure.is_some() || write.changes_only_roles();
        if is_quiet && self.status.observed_generation == generation {
            return self.status.clone();
        }
        let reason = self.inputs().working_reason();
        let outcome = Outcome::new(Requeue::Poll, reason, format!("about to {write}"));
        self.status_at(&outcome, generation)
    }

    pub fn status_at(&mut self, outcome: &Outcome, generation: i64) -> Status {
        let report = conditions::report(&self.inputs(), outcome, generation, self.now);
        for notice in events::of_conditions(&self.status, &report.conditions) {
            if !self.notices.contains(&notice) {
                self.notices.push(notice);
            }
        }
        self.status = report;
        record::summary(&mut self.status, &self.desired, generation);
        self.status.clone()
    }

    /// This round's inspections, for a later round to reuse.
    pub fn inspections(&self) -> Vec<Inspection> {
        self.observed.inspections()
    }

    /// The outline of the running configuration, from this round or an earlier one.
    pub fn outline(&self, pools: &mut PoolInterner) -> Option<Arc<Outline>> {
        let (known, desired) = (self.observed.outline.clone(), &self.desired);
        if desired.is_applied(&self.status) && !known.iter().any(|it| it.is_of(desired)) {
            return Some(Arc::new(Outline::of(desired, pools)));
        }
        known
    }

    pub fn recall(&mut self, inspections: Vec<Inspection>, outline: Option<Arc<Outline>>) {
        self.observed.recall(inspections);
        self.observed.outline = outline;
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    fn inputs(&self) -> Inputs<'_> {
        Inputs {
            desired: &self.desired,
            observed: &self.observed,
            status: &self.status,
            hints: &self.hints,
        }
    }
}
