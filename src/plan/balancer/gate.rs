//! Which writes may be sent now. Every write passes [`admit`].

use std::{ops::ControlFlow::Continue, time::Duration};

use super::{
    Outcome, Requeue, Write, harm,
    inputs::Inputs,
    memory::Failure,
    step::{Flow, stop},
};
use crate::{
    api::conditions::Reason,
    digest,
    model::error::Error,
    plan::schedule::{Cause, Harm, Ticket, WriteKind},
};

const TIME_TO_SAVE_UP: Duration = Duration::from_secs(30);

/// Whether a change of the balancer can be counted on to go out now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Open,
    Paused,
    /// The change is sent, but it failed last time and may well fail again.
    Retrying,
}

impl Gate {
    pub fn of(inputs: &Inputs) -> Self {
        let hints = inputs.hints;
        if inputs.desired.is_paused() {
            Self::Paused
        } else if hints.failure.is_some_and(|it| it != Failure::Parking) {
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
        _ if write.is_parking() => prepare(inputs, write),
        (Gate::Paused, _) => stop(Outcome::rest(Reason::Paused, format!("waiting to {write}"))),
        (_, Write::Delete { .. }) if inputs.hints.old_reads => {
            let message = "listing the balancers again before deleting";
            stop(Outcome::new(Requeue::Reread, working, message))
        }
        (_, Write::Create { .. }) if inputs.hints.nodes_settling => {
            let message = "waiting for node changes to settle";
            stop(Outcome::new(Requeue::OnNodeBatch, working, message))
        }
        _ => prepare(inputs, write),
    }
}

fn prepare(inputs: &Inputs, write: &Write) -> Flow {
    require_turn(inputs, ticket(inputs, write))?;
    check_owner(inputs, write)
}

/// For a create or an update, before the reads that lead to it. Under a pause they lead to none.
pub fn require_turn_for(inputs: &Inputs, kind: WriteKind) -> Flow {
    if Gate::of(inputs) == Gate::Paused {
        return Continue(());
    }
    require_turn(inputs, ticket_for(inputs, kind))
}

fn require_turn(inputs: &Inputs, ticket: Ticket) -> Flow {
    match inputs.observed.turn(ticket)? {
        Some(wait) => stop(Outcome::of_wait(wait, inputs.working_reason())),
        None => Continue(()),
    }
}

pub fn ticket(inputs: &Inputs, write: &Write) -> Ticket {
    let (kind, content) = match write {
        Write::Create { .. } => return ticket_for(inputs, WriteKind::Create),
        Write::Configure { order, .. } if write.is_parking() => (
            WriteKind::Park,
            digest::of(&(&order.config, order.parking_address)),
        ),
        Write::Configure { .. } => return ticket_for(inputs, WriteKind::Update),
        Write::Mark { balancer, mark, .. } => {
            (WriteKind::Mark, format!("{} {mark:?}", balancer.id))
        }
        Write::Delete { balancer, .. } => (WriteKind::Delete, balancer.id.clone()),
    };
    let closes_a_port = inputs.desired.may_point_at_released_port(inputs.status);
    Ticket {
        key: inputs.desired.key(),
        kind,
        harm: if closes_a_port || kind == WriteKind::Park {
            Harm::Outage
        } else {
            Harm::Delay
        },
        cause: Cause::Namespace,
        edition: inputs.desired.edition.clone(),
        content,
        likeness: None,
    }
}

/// For a create or an update. It needs no look at what is running.
pub fn ticket_for(inputs: &Inputs, kind: WriteKind) -> Ticket {
    let desired = inputs.desired;
    let (harm, cause) = match kind {
        WriteKind::Update => harm::of_update(inputs),
        _ => (Harm::Delay, Cause::Namespace),
    };
    let (settings, members) = (&desired.settings, &desired.members);
    let placement = (
        &settings.location,
        &members.region,
        &settings.dedicated_cluster,
    );
    let unusable: Vec<_> = members.unusable().keys().collect();
    let likeness = digest::of(&(placement, desired.tuning, &desired.source_ranges, unusable));
    Ticket {
        key: desired.key(),
        kind,
        harm,
        cause,
        edition: desired.edition.clone(),
        content: digest::of(&(
            &desired.digest,
            &likeness,
            members.parking_address,
            members.drains(),
        )),
        // Others' rejections are no reason to leave an outage as it is.
        likeness: (harm < Harm::Outage).then_some(likeness),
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
