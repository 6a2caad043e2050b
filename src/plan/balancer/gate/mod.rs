//! Decides which writes may be sent now. Every decision passes through [`admit`], so the rules in
//! `decide` need not know the schedule.

use std::{
    ops::ControlFlow::{Break, Continue},
    time::Duration,
};

use super::{
    Goal, Outcome, Requeue, Step, UpdateReason, Write, harm,
    inputs::Inputs,
    record::Record,
    step::{Decision, Flow, read, stop},
};
use crate::{
    api::conditions::Reason,
    digest,
    model::error::Error,
    plan::schedule::{Cause, Harm, Ticket, WriteKind},
};

const RETRY_DELAY: Duration = Duration::from_secs(30);

/// Breaks with the decision if it may go ahead, or else with the read or the wait that must come
/// first.
pub fn admit(inputs: &Inputs, decision: Decision) -> Flow {
    match decision {
        Decision::Step(Step::Write(ref write)) => admit_write(inputs, write)?,
        Decision::ReadFor(kind, needed) => {
            // Under a pause no write follows, and the read is needed to list the pending changes.
            if !inputs.desired.is_paused() {
                require_schedule(inputs, base_ticket(inputs, kind))?;
            }
            return read(needed);
        }
        Decision::UpdateOr(candidates) => {
            let [update, fallback] = *candidates;
            let update_first = prefers_update(inputs, &fallback)?;
            return admit(inputs, if update_first { update } else { fallback });
        }
        Decision::Step(_) | Decision::Record(_) => {}
    }
    Break(decision)
}

/// Chooses between the full update and its fallback, a parking or a restart.
fn prefers_update(inputs: &Inputs, fallback: &Decision) -> Flow<bool> {
    let can_send = |ticket| Continue(inputs.observed.required_wait(ticket)?.is_none());
    // A pause lets only the fallback through.
    if inputs.desired.is_paused() {
        return Continue(false);
    }
    // After a failed round, the update may well fail again.
    if !inputs.hints.is_retrying() && can_send(base_ticket(inputs, WriteKind::Update))? {
        return Continue(true);
    }
    // The fallback needs a read or a record first. The choice is made again after that.
    let Decision::Step(Step::Write(write)) = fallback else {
        return Continue(false);
    };
    // A parking that is always rejected must not block the update that would fix it.
    Continue(!can_send(ticket(inputs, write))?)
}

fn admit_write(inputs: &Inputs, write: &Write) -> Flow {
    let working = inputs.working_reason();
    match write {
        // A parking is sent even under a pause, since it closes a port that is no longer ours.
        _ if write.is_parking() => {}
        _ if inputs.desired.is_paused() => stop(Outcome::until_change(
            Reason::Paused,
            format!("waiting to {write}"),
        ))?,
        Write::Delete { .. } if inputs.hints.old_reads => {
            let message = "listing the balancers again before deleting";
            stop(Outcome::new(Requeue::Reread, working, message))?
        }
        Write::Create { .. } if inputs.hints.nodes_settling => {
            // A rejection or a lack of requests lasts longer, so the status says that first.
            require_schedule(inputs, ticket(inputs, write))?;
            let message = "waiting for node changes to settle";
            stop(Outcome::new(Requeue::OnNodeBatch, working, message))?
        }
        _ => {}
    }
    let ticket = ticket(inputs, write);
    // Record the drift, so that later rounds can wait for the schedule without inspecting again.
    if write.is_for(UpdateReason::RepairDrift)
        && inputs.observed.required_wait(ticket.clone())?.is_some()
    {
        inputs.record(Record::OutOfSync)?;
    }
    require_schedule(inputs, ticket)?;
    check_owner(inputs, write)
}

fn require_schedule(inputs: &Inputs, ticket: Ticket) -> Flow {
    match inputs.observed.required_wait(ticket)? {
        Some(wait) => stop(Outcome::of_wait(wait, inputs.working_reason())),
        None => Continue(()),
    }
}

pub fn ticket(inputs: &Inputs, write: &Write) -> Ticket {
    let (kind, content) = match write {
        Write::Create { .. } => return base_ticket(inputs, WriteKind::Create),
        Write::Configure { order, .. } if write.is_parking() => (
            WriteKind::Park,
            digest::of(&(&order.config, order.parking_address)),
        ),
        Write::Configure { .. } => return base_ticket(inputs, WriteKind::Update),
        Write::Mark { balancer, mark, .. } => {
            (WriteKind::Mark, format!("{} {mark:?}", balancer.id))
        }
        Write::Delete { balancer, .. } => (WriteKind::Delete, balancer.id.clone()),
    };
    // Any write is urgent while a released port is open. Otherwise only a parking is, and not before
    // a delete, so that mass deletions do not use up the reserve.
    let is_urgent = kind == WriteKind::Park && inputs.desired.goal != Goal::Delete
        || inputs
            .desired
            .released_port_in_status(inputs.status)
            .is_some();
    Ticket {
        harm: if is_urgent { Harm::Outage } else { Harm::Delay },
        content,
        similarity_key: None,
        ..base_ticket(inputs, kind)
    }
}

/// A ticket that needs no inspection. It is complete for a create or an update, and [`ticket`]
/// adjusts it for other writes.
fn base_ticket(inputs: &Inputs, kind: WriteKind) -> Ticket {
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
    let similarity_key = digest::of(&(placement, desired.tuning, &desired.source_ranges, unusable));
    Ticket {
        key: desired.key(),
        kind,
        harm,
        cause,
        spec_digest: desired.spec_digest.clone(),
        content: digest::of(&(
            &desired.digest,
            &similarity_key,
            members.parking_address,
            members.drains(),
        )),
        // A fix for an outage is tried even if similar balancers were rejected.
        similarity_key: (harm < Harm::Outage).then_some(similarity_key),
    }
}

/// Reads the owner again just before a write, since no API can make a write conditional. A create
/// or a rename needs the whole list, to check the name.
fn check_owner(inputs: &Inputs, write: &Write) -> Flow {
    match (write, write.balancer()) {
        (Write::Configure { order, .. }, Some(balancer)) if order.config.name != balancer.name => {
            inputs.observed.require_fresh_list()
        }
        (_, Some(balancer)) => inputs.observed.require_fresh_entry(&balancer.id),
        (_, None) => inputs.observed.require_fresh_list(),
    }
}

/// Delays the retry of a throttled write that must read its owner again. Otherwise that read would
/// use the first free request, and the write would be throttled again.
pub fn with_retry_delay(write: &Write, error: Error) -> Error {
    match error {
        Error::Throttled { retry_in } if write.changes_ownership() => Error::Throttled {
            retry_in: retry_in + RETRY_DELAY,
        },
        other => other,
    }
}

#[cfg(test)]
mod tests;
