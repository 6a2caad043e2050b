//! The three rules that delete a balancer. The planner has no other source of a delete.
//!
//! None of them deletes a retained balancer: only `mooring prune` does. Like every write, a delete
//! then passes the gate, which checks the owner again and holds it back under a pause.

use std::{ops::ControlFlow::Continue, sync::Arc};

use crate::{
    model::{Balancer, State},
    plan::balancer::{
        DeleteReason, Goal, Write,
        inputs::Inputs,
        step::{Flow, write},
    },
};

const MAX_FAILED_STARTS: u16 = 3;

/// Deletes a balancer that nothing wants. All of these must hold. Its L4Balancer or Service was
/// deleted, or the Service changed its type or moved to a declared balancer that serves.
/// [`Goal::ending`] found the policy `Delete`, no pause and no likely typo. No other object has a
/// claim to it: by `handOverTo`, by `adoptID`, or as its giver.
pub fn if_unwanted(inputs: &Inputs, balancer: &Arc<Balancer>) -> Flow {
    let unwanted = inputs.desired.goal == Goal::Delete && !inputs.desired.retains(balancer);
    delete_if(inputs, unwanted, balancer, DeleteReason::Unwanted)
}

/// Deletes a duplicate from a repeated create, whose address was never published. A published
/// duplicate is deleted only under the goal `Delete`.
pub fn if_spare_duplicate(inputs: &Inputs, duplicate: &Arc<Balancer>) -> Flow {
    let spare = match inputs.desired.goal {
        Goal::Delete => !inputs.desired.retains(duplicate),
        Goal::Serve | Goal::Retain => inputs.is_spare(duplicate),
        _ => false,
    };
    delete_if(inputs, spare, duplicate, DeleteReason::Duplicate)
}

/// Deletes a balancer that Mooring created, and that failed before it had an address. A new one is
/// then created.
pub fn if_failed_start(inputs: &Inputs, balancer: &Arc<Balancer>) -> Flow {
    let desired = inputs.desired;
    let failed = matches!(balancer.state, State::Failed(_));
    let had_address =
        !balancer.addresses.is_empty() || inputs.has_address() || inputs.was_published(balancer);
    let imported = desired.settings.adopt_id.as_ref() == Some(&balancer.id);
    let may_retry =
        inputs.status.progress.failed_starts < MAX_FAILED_STARTS && desired.refusal.is_none();
    let hopeless = failed && !had_address && !imported && may_retry;
    delete_if(inputs, hopeless, balancer, DeleteReason::FailedStart)
}

fn delete_if(inputs: &Inputs, due: bool, balancer: &Arc<Balancer>, why: DeleteReason) -> Flow {
    if !due || balancer.is_retained() {
        return Continue(());
    }
    let balancer = balancer.clone();
    let asked_for = inputs.desired.addresses.asked.addresses.clone();
    write(Write::Delete {
        balancer,
        why,
        asked_for,
    })
}
