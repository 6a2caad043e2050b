//! The giver's side of a hand-over. The giver sends no write, and only waits for the taker.

use std::ops::ControlFlow::Continue;

use crate::{
    api::{conditions::Reason, names, objects::Key, status::HandedOver},
    model::{Balancer, State},
    plan::balancer::{
        Goal, Outcome, Requeue,
        inputs::Inputs,
        record::Record,
        step::{Flow, stop},
    },
    plan::handover::Taker,
};

/// Keeps an object that is being deleted from parking a balancer that is about to be taken.
pub fn wait_until_taken(inputs: &Inputs, balancer: &Balancer) -> Flow {
    match (&inputs.desired.handover.active_taker, &balancer.state) {
        (None, _) | (_, State::Failed(_)) => Continue(()),
        (Some(taker), _) => wait_for(inputs, &taker.key, &balancer.id),
    }
}

/// Records the hand-over once the taker's listeners serve. Until then the giver still shows the
/// address, and its Service keeps its node ports.
pub fn finish_hand_over(inputs: &Inputs, record: &HandedOver) -> Flow {
    let HandedOver { id, to } = record;
    let taker = inputs.desired.handover.active_taker.as_ref();
    match taker.filter(|it| it.key.to_string() == *to) {
        Some(taker) if !taker.is_stuck => wait_for(inputs, &taker.key, id),
        // A giver stops waiting for a stuck taker only if the giver is being deleted.
        Some(_) if inputs.desired.goal == Goal::Serve => {
            let message = format!(
                "balancer {id} still serves this object, since {to} has adopted it and is stalled or paused"
            );
            stop(Outcome::until_change(Reason::Updating, message))
        }
        _ => inputs.record(Record::HandedOver(record.clone())),
    }
}

fn wait_for(inputs: &Inputs, taker: &Key, id: &str) -> Flow {
    let message = format!("balancer {id} is being handed over to {taker}");
    let reason = inputs.working_reason();
    stop(Outcome::new(Requeue::Poll, reason, message))
}

pub fn refuse_create_while_giving(inputs: &Inputs) -> Flow {
    let handover = &inputs.desired.handover;
    let Some(Taker { key, exists, .. }) = handover.chosen_takers().next() else {
        return Continue(());
    };
    if handover.named_taker.is_none() && !exists {
        let (annotation, name) = (names::BALANCER_ANNOTATION, &key.name);
        let message = format!("{annotation} names L4Balancer {name}, which does not exist");
        return stop(Outcome::until_change(Reason::BalancerNotFound, message));
    }
    let message = match &inputs.status.handed_over {
        Some(HandedOver { id, to }) => format!("balancer {id} was handed over to {to}"),
        None => format!(
            "this object has no balancer, and gets none while it is set to hand over to {key}"
        ),
    };
    stop(Outcome::until_change(Reason::HandedOver, message))
}
