//! Deleting or retaining a balancer. This needs no valid spec, and the finalizer stays until the
//! provider is done.

use std::{ops::ControlFlow::Continue, sync::Arc};

use super::{
    absence::{self, Proof},
    claim, delete, give, parking, wait,
};
use crate::{
    api::conditions::Reason,
    model::{Balancer, Mark},
    plan::balancer::{
        Goal, MarkReason, Outcome, Requeue, Write,
        inputs::Inputs,
        phase::Phase,
        record::Record,
        step::{Flow, stop, write},
    },
    plan::handover::taker_digest,
};

/// Deletes or retains the balancer, and then its duplicates.
pub fn end(inputs: &Inputs, balancer: &Arc<Balancer>) -> Flow {
    if !balancer.is_retained() {
        inputs.record(Record::Owned(balancer.clone()))?;
        parking::restart_if_stopped(inputs, balancer)?;
        parking::close_released_ports(inputs, balancer)?;
        if let Goal::Blocked(why) = &inputs.desired.goal {
            let status = inputs.status;
            if inputs.desired.members.awaits_drain(status) || !status.draining().is_empty() {
                inputs.inspection(balancer)?;
                inputs.record(Record::Drained)?;
            }
            let message = format!("the deletion is blocked: {why}");
            return stop(Outcome::until_change(Reason::DeletionHeld, message));
        }
        give::wait_until_taken(inputs, balancer)?;
        wait_for_a_taker(inputs, balancer)?;
        delete::if_unwanted(inputs, balancer)?;
        retain_if_asked(inputs, balancer)?;
    }
    for duplicate in inputs.marked().filter(|duplicate| !duplicate.is_retained()) {
        delete::if_spare_duplicate(inputs, duplicate)?;
        retain_if_asked(inputs, duplicate)?;
    }
    finish(inputs)
}

/// Waits for `--deletion-grace`, since a GitOps sync may delete the old object before it creates
/// the one that adopts the balancer. It waits even if another object names the balancer, since that
/// object may be deleted next.
fn wait_for_a_taker(inputs: &Inputs, balancer: &Arc<Balancer>) -> Flow {
    if !inputs.awaits_taker(balancer) {
        return Continue(());
    }
    parking::park_for_grace(inputs, balancer)?;
    let message = format!(
        "balancer {} is parked until --deletion-grace has passed, in case another object adopts it",
        balancer.id
    );
    stop(Outcome::new(Requeue::Grace, Reason::Deleting, message))
}

/// Parks the balancer and then marks it as retained. In this order, a retained balancer is always
/// parked.
fn retain_if_asked(inputs: &Inputs, balancer: &Arc<Balancer>) -> Flow {
    if !inputs.desired.retains(balancer) {
        return Continue(());
    }
    wait::while_busy(inputs, balancer)?;
    parking::park_for_retention(inputs, balancer)?;
    let taker = inputs.desired.handover.named_taker.as_ref();
    let mark = inputs.desired.mark_on(balancer);
    write(Write::Mark {
        balancer: balancer.clone(),
        mark: Mark {
            retained: true,
            hold: balancer.hold().cloned(),
            taker: taker.map(|it| taker_digest(&it.key)),
            // Only the named taker may adopt it, and a label has no room for both digests.
            former: mark.former.filter(|_| taker.is_none()),
            ..mark
        },
        why: MarkReason::Retain,
    })
}

/// Releases the finalizer, once a fresh list from the right account shows that no balancer is left
/// behind.
pub fn finish(inputs: &Inputs) -> Flow {
    let observed = inputs.observed;
    let mut deleting = inputs.status.progress.deleting.iter();
    if let Some(balancer) = deleting.find_map(|id| observed.entry(id)) {
        wait::for_deletion(inputs, &balancer)?;
    }
    observed.require_fresh_list()?;
    if !observed.saw_deletion && inputs.marked().next().is_none() {
        absence::require_account(inputs, Proof::NotWrong)?;
    }
    stop(Outcome::finalized())
}

/// Releases the finalizer and leaves the balancer running. The next mirror will look for the mark
/// in the list, so the balancer must first be marked and listed.
pub fn orphan(inputs: &Inputs, phase: &Phase) -> Flow {
    match phase {
        Phase::Claimable(balancer, why @ MarkReason::RestoreMark) => {
            claim::claim(inputs, balancer, *why)
        }
        Phase::Owned(it) if inputs.observed.require_new_list()?.get(&it.id).is_none() => {
            let message = format!(
                "waiting for balancer {} to appear in the provider's list",
                it.id
            );
            stop(Outcome::new(Requeue::Search, Reason::Deleting, message))
        }
        _ => stop(Outcome::finalized()),
    }
}
