//! Which writes may be sent now. Every write passes [`admit`].

use std::time::Duration;

use super::{
    Outcome, Requeue, Write,
    inputs::Inputs,
    memory::FailedWrite,
    step::{Flow, stop},
};
use crate::{api::conditions::Reason, model::error::Error};

const TIME_TO_SAVE_UP: Duration = Duration::from_secs(30);

/// Whether a change of the balancer can be counted on to go out now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Open,
    Paused,
    /// The balancer has used up its share of writes.
    Slowed,
    /// The change is sent, but it failed last time and may well fail again.
    Retrying,
}

impl Gate {
    pub fn of(inputs: &Inputs) -> Self {
        let hints = inputs.hints;
        if inputs.desired.is_paused() {
            Self::Paused
        } else if hints.slowed {
            Self::Slowed
        } else if hints.failed && hints.failed_write != Some(FailedWrite::Parking) {
            // After a failed parking it is the change's turn, so that neither can block the other.
            Self::Retrying
        } else {
            Self::Open
        }
    }
}

pub fn admit(inputs: &Inputs, write: &Write) -> Flow {
    let working = inputs.working_reason();
    match (Gate::of(inputs), write) {
        // The one write that goes out under a pause: it closes a port that is no longer ours.
        _ if write.is_parking() => check_owner(inputs, write),
        (Gate::Paused, _) => stop(Outcome::rest(Reason::Paused, format!("waiting to {write}"))),
        (Gate::Slowed, _) if write.is_rationed() => stop(slowed()),
        (_, Write::Delete { .. }) if inputs.hints.old_reads => {
            let message = "reading the list again before a delete";
            stop(Outcome::new(Requeue::Reread, working, message))
        }
        (_, Write::Create { .. }) if inputs.hints.nodes_settling => {
            let message = "waiting for node changes to settle";
            stop(Outcome::new(Requeue::OnNodeBatch, working, message))
        }
        _ => check_owner(inputs, write),
    }
}

/// No API can make a write conditional, so the owner is checked just before it. A new name is
/// checked against the whole list.
fn check_owner(inputs: &Inputs, write: &Write) -> Flow {
    match (write, write.balancer()) {
        (Write::Configure { order, .. }, Some(balancer)) if order.config.name != balancer.name => {
            inputs.observed.require_fresh_list()
        }
        (_, Some(balancer)) => inputs.observed.require_fresh_entry(&balancer.id),
        (_, None) => inputs.observed.require_fresh_list(),
    }
}

pub fn slowed() -> Outcome {
    let message = "this balancer changes so often that its next write has to wait";
    Outcome::new(Requeue::AwaitRation, Reason::Slowed, message)
}

/// A throttled write that must read its owner again would spend the first free request on that
/// read, and be throttled anew.
pub fn with_time_to_save_up(write: &Write, error: Error) -> Error {
    match error {
        Error::Throttled { retry_in } if write.changes_ownership() => Error::Throttled {
            retry_in: retry_in + TIME_TO_SAVE_UP,
        },
        other => other,
    }
}

#[cfg(test)]
mod tests;
