//! The giver's side of a hand-over. It writes nothing: it only keeps out of the taker's way.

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
};

/// An object on its way out parks nothing that is about to be taken.
pub fn wait_until_taken(inputs: &Inputs, balancer: &Balancer) -> Flow {
    match (&inputs.desired.moves.taker, &balancer.state) {
        (None, _) | (_, State::Failed(_)) => Continue(()),
        (Some(taker), _) => wait_for(inputs, taker, &balancer.id),
    }
}

/// It shows the address, and its Service keeps its node ports, until the taker's listeners serve.
pub fn let_go(inputs: &Inputs, record: &HandedOver) -> Flow {
    let (moves, HandedOver { id, to }) = (&inputs.desired.moves, record);
    match moves
        .taker
        .as_ref()
        .filter(|taker| taker.to_string() == *to)
    {
        Some(taker) if !moves.taker_is_stuck => wait_for(inputs, taker, id),
        // Only one that is on its way out gives up on a taker that is stuck.
        Some(_) if inputs.desired.goal == Goal::Serve => {
            let message = format!(
                "balancer {id} still serves this object, since {to} has adopted it and is stalled or paused"
            );
            stop(Outcome::rest(Reason::Updating, message))
        }
        _ => inputs.record(Record::HandedOver(record.clone())),
    }
}

fn wait_for(inputs: &Inputs, taker: &Key, id: &str) -> Flow {
    let message = format!("balancer {id} is being handed over to {taker}");
    stop(Outcome::new(
        Requeue::Poll,
        inputs.working_reason(),
        message,
    ))
}

pub fn make_none_while_giving(inputs: &Inputs) -> Flow {
    let moves = &inputs.desired.moves;
    let (reason, message) = match (&moves.heir, &moves.shared) {
        (None, None) => return Continue(()),
        (None, Some(shared)) if !moves.shared_exists => (
            Reason::BalancerNotFound,
            format!(
                "{} names L4Balancer {}, which does not exist",
                names::BALANCER_ANNOTATION,
                shared.name
            ),
        ),
        (Some(next), _) | (_, Some(next)) => (
            Reason::HandedOver,
            match &inputs.status.handed_over {
                Some(HandedOver { id, to }) => format!("balancer {id} was handed over to {to}"),
                None => format!(
                    "this object has no balancer, and gets none while it is set to hand over to {next}"
                ),
            },
        ),
    };
    stop(Outcome::rest(reason, message))
}
