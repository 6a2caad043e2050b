//! Parking: leaving a listener with no backend.
//!
//! When a Service releases a node port, Kubernetes can give it to another namespace at once, which
//! would then get the balancer's traffic. So closing that port does not wait for the provider to
//! be idle, and comes before all other work, except restoring a lost mark.

use std::{
    ops::ControlFlow::{Break, Continue},
    sync::Arc,
};

use ipnet::IpNet;

use super::update;
use crate::{
    model::{Balancer, Listener, Owner},
    plan::{
        balancer::{
            Goal, UpdateReason,
            desired::park,
            inputs::Inputs,
            memory::Failure,
            record::Record,
            step::{Decision, Flow},
        },
        diff::diff,
    },
};

/// Whether the status or an inspection shows a listener that points at a released port.
pub fn has_released_port(inputs: &Inputs, balancer: &Balancer) -> bool {
    let (desired, running) = (inputs.desired, inputs.observed.running(&balancer.id));
    desired.released_port_in_status(inputs.status).is_some()
        || running.is_some_and(|it| {
            desired
                .node_ports(&it.listeners)
                .any(|it| desired.is_released(it))
        })
}

/// The source ranges that were last applied, if an outdated host admits more than they do.
fn missed_ranges(inputs: &Inputs, balancer: &Balancer) -> Option<Vec<IpNet>> {
    inputs.observed.why_incomplete()?;
    let running = &inputs.observed.running(&balancer.id)?.source_ranges;
    inputs
        .desired
        .narrower_ranges_in_effect(inputs.status, running)
}

/// Closes the listeners that point at released ports, and restores the source ranges that an
/// outdated host has missed.
pub fn close_released_ports(inputs: &Inputs, balancer: &Arc<Balancer>) -> Flow {
    let desired = inputs.desired;
    // With an incomplete list, an outdated host may run a much older configuration than the status
    // shows. So it is inspected, even if no update can be sent.
    let may_be_outdated = inputs.observed.why_incomplete().is_some();
    if may_be_outdated {
        inputs.inspection(balancer)?;
    }
    if !has_released_port(inputs, balancer) && missed_ranges(inputs, balancer).is_none() {
        return Continue(());
    }
    if desired.retains(balancer) {
        return park_for_retention(inputs, balancer);
    }
    if inputs.awaits_taker(balancer) {
        return park_for_grace(inputs, balancer);
    }
    // Deleting the balancer closes the port too, so it is parked only after a delete has failed.
    let delete_failed = inputs.hints.failure == Some(Failure::Delete);
    if desired.goal == Goal::Delete && !may_be_outdated && !delete_failed {
        return Continue(());
    }
    offer_update_or(inputs, balancer, || {
        let is_released = |it: &Listener| desired.points_at_released_port(it);
        resend(inputs, balancer, UpdateReason::Park, is_released)?;
        inputs.record(Record::ReleasedPortsParked)
    })
}

/// Starts a stopped balancer with its last configuration and its released ports parked, even if
/// changes are blocked.
pub fn restart_if_stopped(inputs: &Inputs, balancer: &Arc<Balancer>) -> Flow {
    let must_run = matches!(inputs.desired.goal, Goal::Serve | Goal::Blocked(_));
    if must_run && inputs.hints.check_running {
        inputs.inspection(balancer)?;
    }
    if !must_run || !inputs.observed.is_stopped(&balancer.id) {
        return Continue(());
    }
    let is_released = |it: &Listener| inputs.desired.points_at_released_port(it);
    offer_update_or(inputs, balancer, || {
        resend(inputs, balancer, UpdateReason::Restart, is_released)
    })
}

/// Parks all listeners but those with fixed targets, since nothing updates a retained balancer when
/// nodes or ports change.
pub fn park_for_retention(inputs: &Inputs, balancer: &Arc<Balancer>) -> Flow {
    let follows_cluster = |it: &Listener| !inputs.desired.has_fixed_targets(it);
    resend(inputs, balancer, UpdateReason::Park, follows_cluster)?;
    inputs.record(Record::AllPortsParked)
}

/// Parks a balancer during the deletion grace. Many may be deleted at once, so the inspection is
/// skipped if the digests show what is running.
pub fn park_for_grace(inputs: &Inputs, balancer: &Arc<Balancer>) -> Flow {
    let (desired, status) = (inputs.desired, inputs.status);
    if inputs.hints.has_waited() && !has_released_port(inputs, balancer) {
        return Continue(());
    }
    let is_known = desired.is_applied(status) && inputs.observed.running(&balancer.id).is_none();
    let Some(running) = desired
        .config_without_inspection(status)
        .filter(|_| is_known)
    else {
        return park_for_retention(inputs, balancer);
    };
    let mut parked = running.clone();
    park(&mut parked, |it| !desired.has_fixed_targets(it));
    let changes = diff(Some(&running), &parked);
    if changes.is_empty() {
        return Continue(());
    }
    update::configure(inputs, balancer, parked, changes, UpdateReason::Park)
}

/// Offers the gate a full update, and `fallback` as the smaller alternative. Either one closes the
/// port. Both are only proposed here, and the gate takes one.
fn offer_update_or(inputs: &Inputs, balancer: &Arc<Balancer>, fallback: impl Fn() -> Flow) -> Flow {
    let can_mark =
        balancer.state.is_active() && !inputs.desired.is_paused() && !inputs.hints.is_retrying();
    match (&inputs.desired.goal, &balancer.owner) {
        // The mark is restored first, and the update follows.
        (Goal::Serve | Goal::Orphan, Owner::Nobody) if can_mark => Continue(()),
        (Goal::Serve, Owner::Marked(_)) => match (update::update(inputs, balancer), fallback()) {
            (Break(update), Break(other)) => Break(Decision::UpdateOr(Box::new([update, other]))),
            // One of them has nothing to do, which leaves no choice to make.
            (update, _) => update,
        },
        _ => fallback(),
    }
}

/// Sends the running configuration again, with these listeners parked.
fn resend(
    inputs: &Inputs,
    balancer: &Arc<Balancer>,
    why: UpdateReason,
    should_park: impl Fn(&Listener) -> bool,
) -> Flow {
    let Some(running) = &inputs.inspection(balancer)?.config else {
        return Continue(());
    };
    let mut parked = running.clone();
    park(&mut parked, should_park);
    parked.source_ranges = missed_ranges(inputs, balancer).unwrap_or(parked.source_ranges);
    if why == UpdateReason::Park && parked == *running {
        return Continue(());
    }
    update::require_last_write_shown(inputs)?;
    // After a rejected parking, refresh the other listeners' nodes too: the cloud may have rejected
    // a server that no longer exists.
    if inputs.hints.parking_rejected {
        inputs.desired.follow_nodes(&mut parked);
    }
    let changes = diff(Some(running), &parked);
    update::configure(inputs, balancer, parked, changes, why)
}
