//! When a balancer is deleted. These three rules are the only source of a delete.
//!
//! None of them deletes a retained balancer: only a person does, with `mooring prune`. Like every
//! write, a delete then needs a fresh look at the owner, and waits under a pause.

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

/// Its L4Balancer or Service was deleted, or the Service has changed its type or moved to a declared
/// balancer that serves; the policy is `Delete`, with no pause and no doubt ([`Goal::ending`]); and
/// no other object has a claim to it: by `handOverTo`, by `adoptID`, or as the one that gave it.
pub fn if_unwanted(inputs: &Inputs, balancer: &Arc<Balancer>) -> Flow {
    let unwanted = inputs.desired.goal == Goal::Delete && !inputs.desired.retains(balancer);
    delete_if(inputs, unwanted, balancer, DeleteReason::Unwanted)
}

/// A create was repeated, and nobody was ever told this one's address. A published twin goes only
/// under the goal `Delete`.
pub fn if_spare_twin(inputs: &Inputs, twin: &Arc<Balancer>) -> Flow {
    let spare = match inputs.desired.goal {
        Goal::Delete => !inputs.desired.retains(twin),
        Goal::Serve | Goal::Retain => inputs.is_spare(twin),
        _ => false,
    };
    delete_if(inputs, spare, twin, DeleteReason::Twin)
}

/// Mooring made it, and it failed before it had an address. Another is made in its place.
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
