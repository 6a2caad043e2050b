//! The next step, for each goal and phase.

mod absence;
mod adopt;
mod claim;
mod create;
mod delete;
mod give;
mod parking;
mod serve;
mod teardown;
mod update;
mod wait;

use std::{ops::ControlFlow::Continue, sync::Arc};

use super::{
    Desired, Goal, MarkReason, Outcome,
    inputs::Inputs,
    phase::Phase,
    record::Record,
    step::{Flow, stop},
};
use crate::{
    api::conditions::Reason,
    model::{Owner, State},
};

/// Handles the goals that need no request to the provider.
pub fn without_phase(goal: &Goal) -> Flow {
    let absent = "the mirror's Service does not exist";
    match goal {
        Goal::OrphanAtOnce => stop(Outcome::finalized()),
        Goal::AwaitService => stop(Outcome::until_change(Reason::WaitingForService, absent)),
        _ => Continue(()),
    }
}

/// The requested state, less a new name that is already taken, and less the PROXY protocol while a
/// hold keeps it off.
pub fn attainable(requested: &Arc<Desired>, inputs: &Inputs, phase: &Phase) -> Arc<Desired> {
    let (Goal::Serve, Phase::Owned(own)) = (&requested.goal, phase) else {
        return requested.clone();
    };
    let desired = match create::name_clash(
        &Inputs {
            desired: requested,
            ..*inputs
        },
        Some(own),
    ) {
        Some(other) => Arc::new(requested.with_old_name(own, &other)),
        None => requested.clone(),
    };
    let held = desired.under_hold(own, inputs.observed.running(&own.id));
    held.map_or(desired, Arc::new)
}

pub fn next(inputs: &Inputs, phase: &Phase) -> Flow {
    match (&inputs.desired.goal, phase) {
        // Operations in progress are finished first, whatever the goal. Only this object's status
        // records them, so a later object of the same name would create a duplicate, or claim a
        // balancer that is being deleted.
        (_, Phase::CreatePending) => absence::abandon_create(inputs),
        (_, Phase::Missing(id)) => absence::confirm_loss(inputs, id),
        (_, Phase::Deleting(balancer)) => wait::for_deletion(inputs, balancer),
        (_, Phase::Deleted(id)) => inputs.record(Record::Deleted(id.clone())),
        (_, Phase::HandedOver(record)) => give::finish_hand_over(inputs, record),
        (_, Phase::Forfeited) => inputs.record(Record::Forfeited),

        (Goal::Serve, Phase::Absent) => create::create_or_adopt(inputs),
        (Goal::Serve, Phase::Claimable(balancer, why)) => claim::claim(inputs, balancer, *why),
        (Goal::Serve, Phase::Owned(balancer)) => serve::serve(inputs, balancer),
        (Goal::Serve, Phase::Foreign(id)) => {
            // An unreadable mark on a failed balancer means damage, not another owner.
            if let Some(balancer) = inputs.observed.entry(id)
                && let (Owner::Unreadable, State::Failed(why)) = (&balancer.owner, &balancer.state)
            {
                let message = format!("the provider reports balancer {id} as {why}");
                return stop(Outcome::until_change(Reason::CloudFailed, message));
            }
            inputs.record(Record::OwnedElsewhere)?;
            let message = format!("balancer {id} carries another owner's mark, and is left alone");
            stop(Outcome::until_change(Reason::OwnedElsewhere, message))
        }

        (Goal::Orphan, _) => teardown::orphan(inputs, phase),

        // Delete, Retain and Blocked are left: `without_phase` has answered the other goals.
        (_, Phase::Foreign(_)) => stop(Outcome::finalized()),
        // An inherited balancer that was never claimed is left alone: the object may come from an
        // unfinished restore.
        (_, Phase::Absent | Phase::Claimable(_, MarkReason::Inherit)) => teardown::finish(inputs),
        (_, Phase::Owned(balancer) | Phase::Claimable(balancer, _)) => {
            teardown::end(inputs, balancer)
        }
    }
}

#[cfg(test)]
mod tests;
