//! Waiting for the provider. Its state is read again before a status reports it.

use std::ops::ControlFlow::Continue;

use crate::{
    api::conditions::Reason,
    model::{Balancer, State},
    plan::balancer::{
        Outcome, Requeue,
        inputs::Inputs,
        step::{Flow, stop},
    },
};

pub fn until_active(inputs: &Inputs, balancer: &Balancer) -> Flow {
    let (requeue, reason, state) = match &balancer.state {
        State::Active | State::Unconfirmed(_) => return Continue(()),
        State::Busy(state) => (Requeue::Poll, inputs.working_reason(), state),
        State::Failed(state) => (Requeue::Backoff, Reason::CloudFailed, state),
    };
    inputs.observed.require_fresh_entry(&balancer.id)?;
    let message = format!("the provider reports balancer {} as {state}", balancer.id);
    stop(Outcome::new(requeue, reason, message))
}

/// Like `until_active`, but continues for a failed balancer, which waiting would not cure.
pub fn while_busy(inputs: &Inputs, balancer: &Balancer) -> Flow {
    match balancer.state {
        State::Failed(_) => Continue(()),
        _ => until_active(inputs, balancer),
    }
}

/// Waits until the balancer can be written to. One that failed after it got an address can be,
/// since the write may repair it.
pub fn until_writable(inputs: &Inputs, balancer: &Balancer) -> Flow {
    if inputs.has_address() || !balancer.addresses.is_empty() {
        while_busy(inputs, balancer)
    } else {
        until_active(inputs, balancer)
    }
}

pub fn for_address(inputs: &Inputs, balancer: &Balancer) -> Flow {
    if !balancer.addresses.is_empty() {
        return Continue(());
    }
    let message = format!("balancer {} has no address", balancer.id);
    poll(inputs, balancer, message)
}

pub fn for_deletion(inputs: &Inputs, balancer: &Balancer) -> Flow {
    let message = format!("the provider is deleting balancer {}", balancer.id);
    poll(inputs, balancer, message)
}

fn poll(inputs: &Inputs, balancer: &Balancer, message: String) -> Flow {
    inputs.observed.require_fresh_entry(&balancer.id)?;
    let reason = inputs.working_reason();
    stop(Outcome::new(Requeue::Poll, reason, message))
}
