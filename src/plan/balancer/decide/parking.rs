//! Parking: leaving a listener with no backend.
//!
//! A node port that its Service has released can go to another namespace at once, and its traffic
//! with it. So closing it comes before all else, and does not wait for the cloud to be idle.

use std::{
    ops::ControlFlow::{Break, Continue},
    sync::Arc,
};

use super::update::{self, Timing};
use crate::{
    model::{Balancer, Listener, Owner, State},
    plan::{
        balancer::{
            Goal, Step, UpdateReason,
            desired::park,
            gate::{self, Gate},
            inputs::Inputs,
            memory::Failure,
            record::Record,
            step::{Decision, Flow},
        },
        diff::diff,
        schedule::WriteKind,
    },
};

/// The goal's own next write closes a released port too. It is parked by itself only if that write
/// cannot be counted on. The same goes for starting a balancer that has stopped.
pub fn close_released_ports(inputs: &Inputs, balancer: &Arc<Balancer>) -> Flow {
    let desired = inputs.desired;
    let recorded = desired.may_point_at_released_port(inputs.status);
    if inputs.hints.check_running && is_to_run(inputs) {
        inputs.inspection(balancer)?;
    }
    let running = inputs.observed.inspection(&balancer.id);
    let stopped = running.is_some_and(|it| it.stopped) && is_to_run(inputs);
    let running = running.and_then(|inspection| inspection.config.as_ref());
    let mut listeners = running.iter().flat_map(|running| &running.listeners);
    let seen = listeners.any(|listener| desired.points_at_released_port(listener));
    let open = Gate::of(inputs) == Gate::Open;
    let unmarked = balancer.owner == Owner::Nobody;
    let may_go = |ticket| {
        inputs
            .observed
            .turn(ticket)
            .map_continue(|wait| wait.is_none())
    };
    match desired.goal {
        _ if !recorded && !seen && !stopped => Continue(()),
        _ if desired.retains(balancer) => park_for_retention(inputs, balancer),
        // A parking that fails, as on a machine that is off, leads back to the delete.
        Goal::Delete if inputs.hints.failure != Some(Failure::Delete) => Continue(()),
        // Its mark can be put back at once, and the update follows.
        Goal::Serve | Goal::Orphan if unmarked && open && balancer.state == State::Active => {
            Continue(())
        }
        Goal::Serve
            if !unmarked && open && may_go(gate::ticket_for(inputs, WriteKind::Update))? =>
        {
            update::update(inputs, balancer, Timing::AtOnce)
        }
        _ => {
            let parking = park_where(inputs, balancer, |it| desired.points_at_released_port(it));
            // A parking that the cloud keeps rejecting must not stand in the way of the cure.
            if let Break(Decision::Step(Step::Write(write))) = &parking
                && desired.goal == Goal::Serve
                && !unmarked
                && !desired.is_paused()
                && !may_go(gate::ticket(inputs, write))?
            {
                return update::update(inputs, balancer, Timing::AtOnce);
            }
            parking?;
            inputs.record(Record::ReleasedPortsParked)
        }
    }
}

fn is_to_run(inputs: &Inputs) -> bool {
    matches!(inputs.desired.goal, Goal::Serve | Goal::Blocked(_))
}

/// Nothing will follow the cluster for a retained balancer, so only fixed targets stay.
pub fn park_for_retention(inputs: &Inputs, balancer: &Arc<Balancer>) -> Flow {
    park_where(inputs, balancer, |it| !inputs.desired.has_fixed_targets(it))?;
    inputs.record(Record::AllPortsParked)
}

/// Leaves all else as it is running.
fn park_where(
    inputs: &Inputs,
    balancer: &Arc<Balancer>,
    should_park: impl Fn(&Listener) -> bool,
) -> Flow {
    let inspection = inputs.inspection(balancer)?;
    let Some(running) = &inspection.config else {
        return Continue(());
    };
    let mut parked = running.clone();
    park(&mut parked, should_park);
    let why = match inspection.stopped && is_to_run(inputs) {
        true => UpdateReason::Restart,
        false if parked == *running => return Continue(()),
        false => UpdateReason::Park,
    };
    update::require_last_write_shown(inputs)?;
    // The other listeners are sent again, and a cloud may refuse a server that it no longer has.
    if inputs.hints.parking_rejected {
        inputs.desired.follow_nodes(&mut parked);
    }
    let changes = diff(Some(running), &parked);
    update::configure(inputs, balancer, parked, changes, why)
}
