//! Computes an L4Balancer's conditions, and its overall reason and message. No other code sets
//! them.

mod degradation;

use jiff::Timestamp;

use super::{Goal, Outcome, inputs::Inputs};
use crate::{
    api::{
        conditions::{self, ACCEPTED, DEGRADED, READY, Reason, STALLED, SYNCED, Why, worst},
        status::Status,
    },
    model::{Balancer, State},
};

/// Outcomes that turn `Accepted` to false.
const REFUSALS: [Reason; 7] = [
    Reason::InvalidSetting,
    Reason::TooManyRetained,
    Reason::TooManyBackends,
    Reason::Conflict,
    Reason::OwnedElsewhere,
    Reason::UntrustedNamespace,
    Reason::NothingToServe,
];
/// Outcomes that need a person to act, but leave a serving balancer `Ready`.
const STALLS: [Reason; 3] = [
    Reason::CloudRejected,
    Reason::HostKeyChanged,
    Reason::DeletionHeld,
];

/// The status, with its conditions, reasons and messages brought up to date.
pub fn report(inputs: &Inputs, outcome: &Outcome, generation: i64, now: Timestamp) -> Status {
    let desired = inputs.desired;
    let mut status = inputs.status.clone();
    let serving = desired.goal == Goal::Serve;
    let unsynced = unsynced(inputs, outcome);
    let refusal = refusal(inputs, outcome);
    let blocker = refusal
        .clone()
        .or_else(|| unenforced_source_ranges(inputs, outcome));
    let stuck = unsynced
        .clone()
        .filter(|(reason, _)| STALLS.contains(reason));
    // A missing consent is not `Stalled`: the same GitOps sync may be about to update the owner.
    let handover = &desired.handover;
    let awaits_consent = outcome.reason == Reason::Conflict
        && handover.wanted_id.is_some()
        && !handover.holders.is_empty();
    let stall = (blocker.clone().filter(|_| !awaits_consent)).or(stuck);
    let failure = inputs
        .recorded_balancer()
        .and_then(|it| failure(inputs, outcome, &it));
    let published = serving && inputs.has_address();
    let no_path_to_backends = published.then(|| no_path_to_backends(inputs)).flatten();
    let in_effect = published && status.progress.in_effect.as_ref() == Some(&desired.spec_digest);
    let pending = (!in_effect).then(|| (outcome.reason, outcome.message.clone()));
    let unconfirmed = published.then(|| unconfirmed(inputs)).flatten();
    let unready = (blocker.or(failure.clone()).or(unconfirmed.clone()))
        .or(pending)
        .or(no_path_to_backends.clone());
    // If the list could not be read, the last notes on the balancer's placement are kept.
    let updates_degraded = serving && (inputs.observed.has_list() || status.id.is_none());
    let lack = if updates_degraded {
        report_degradations(inputs, &mut status)
    } else {
        status.trouble(DEGRADED).filter(|_| serving)
    };
    let paused = (serving && desired.is_paused()).then(|| (Reason::Paused, String::new()));

    let troubles = [
        &stall,
        &unready,
        &failure,
        &unconfirmed,
        &no_path_to_backends,
        &unsynced,
        &lack,
        &paused,
    ];
    let troubles = troubles.into_iter().flatten().cloned().collect();
    let (reason, message) = worst(troubles).unwrap_or((Reason::Serving, String::new()));
    status.reason = Some(reason.to_string());
    status.message = Some(message).filter(|message| !message.is_empty());

    let mut set = |kind, holds, why: Option<Why>, otherwise| {
        let is_unknown = kind == READY && why.is_some() && why == unconfirmed;
        let mut new = conditions::new(kind, holds, why.unwrap_or((otherwise, String::new())), now);
        if is_unknown {
            new.status = conditions::UNKNOWN.into();
        }
        new.observed_generation = Some(generation);
        conditions::set(&mut status.conditions, new);
    };
    set(ACCEPTED, refusal.is_none(), refusal, Reason::Valid);
    set(READY, unready.is_none(), unready, Reason::Serving);
    let synced = unsynced.is_none() || outcome.reason == Reason::HandedOver;
    set(SYNCED, synced, unsynced, Reason::UpToDate);
    if updates_degraded {
        set(DEGRADED, lack.is_some(), lack, Reason::AsRequested);
    }
    match stall {
        Some(_) => set(STALLED, true, stall, Reason::Valid),
        None => status.conditions.retain(|it| it.type_ != STALLED),
    }
    // After a hand-over there is no balancer and none is wanted. `True` would be wrong, and `False`
    // would fail a GitOps sync, so these conditions are removed.
    if outcome.reason == Reason::HandedOver {
        status
            .conditions
            .retain(|it| ![READY, DEGRADED].contains(&it.type_.as_str()));
        status.reason = Some(outcome.reason.to_string());
        status.message = Some(outcome.message.clone());
    }
    status
}

fn unsynced(inputs: &Inputs, outcome: &Outcome) -> Option<Why> {
    // The round may have sent no request, but any request would have failed.
    let refused = "the provider rejects the credentials";
    let refused =
        (inputs.hints.credentials_refused).then(|| (Reason::Unauthorized, refused.into()));
    if outcome.reason != Reason::UpToDate {
        let refused = refused.filter(|_| outcome.reason == Reason::Throttled);
        return refused.or_else(|| Some((outcome.reason, outcome.message.clone())));
    }
    // The last write has not reached an unreachable host, which may be the one that serves.
    if inputs.observed.why_incomplete().is_some()
        && let Some(why) = unconfirmed(inputs)
    {
        return Some(why);
    }
    refused
}

/// Writes each listener's problems and the balancer's own into the status, and returns them
/// combined.
fn report_degradations(inputs: &Inputs, status: &mut Status) -> Option<Why> {
    status.not_applied = degradation::of_balancer(inputs);
    let notes = status.not_applied.iter();
    let mut all: Vec<_> = notes
        .map(|note| (Reason::NotApplied, note.clone()))
        .collect();
    for wanted in inputs.desired.listeners.iter().flatten() {
        let troubles = degradation::of_listener(inputs, wanted);
        let mut shown = status.listeners.iter_mut();
        if let Some(shown) = shown.find(|shown| shown.key() == wanted.listener.key()) {
            let trouble = worst(troubles.clone());
            (shown.reason, shown.message) = trouble.map(|(it, why)| (it.to_string(), why)).unzip();
            shown.service.clone_from(&wanted.facts.service);
        }
        all.extend(troubles);
    }
    worst(all)
}

fn refusal(inputs: &Inputs, outcome: &Outcome) -> Option<Why> {
    let Inputs {
        desired, status, ..
    } = inputs;
    if REFUSALS.contains(&outcome.reason) {
        return Some((outcome.reason, outcome.message.clone()));
    }
    if desired.goal == Goal::Serve && desired.refusal.is_some() {
        return desired.refusal.clone();
    }
    // If this round could not read from the provider, the last refusal stands, unless the object
    // was edited since.
    let standing = if status.progress.owned_elsewhere {
        Reason::OwnedElsewhere
    } else if inputs.hints.asked_before && status.id.is_none() {
        Reason::Conflict
    } else {
        return None;
    };
    let unread = outcome.requeue.is_error_or_throttled() && !inputs.observed.reached_write;
    status
        .trouble(ACCEPTED)
        .filter(|(reason, _)| unread && *reason == standing)
}

fn unenforced_source_ranges(inputs: &Inputs, outcome: &Outcome) -> Option<Why> {
    let (status, reason) = (inputs.status, Reason::SourceRangesNotEnforced);
    let settled = status.progress.applied.is_some() && outcome.reason == Reason::UpToDate;
    let known = settled
        || status.id.is_some() && status.trouble(READY).is_some_and(|(was, _)| was == reason);
    let message = "the requested source ranges are not enforced";
    (known && inputs.desired.lacks_source_ranges(status)).then(|| (reason, message.into()))
}

fn failure(inputs: &Inputs, outcome: &Outcome, balancer: &Balancer) -> Option<Why> {
    if inputs.observed.is_stopped(&balancer.id) {
        return Some((
            Reason::CloudFailed,
            format!("balancer {} is not running", balancer.id),
        ));
    }
    let State::Failed(state) = &balancer.state else {
        return None;
    };
    // If the provider cannot be read, a failure in an old list does not turn `Ready` off.
    let is_fresh = inputs
        .observed
        .require_fresh_entry(&balancer.id)
        .is_continue()
        || inputs.observed.inspection(&balancer.id).is_some();
    let is_unconfirmed =
        outcome.requeue.is_error_or_throttled() && !is_fresh && inputs.status.is(READY);
    let message = format!("the provider reports balancer {} as {state}", balancer.id);
    (!is_unconfirmed).then_some((Reason::CloudFailed, message))
}

/// Why the provider cannot tell whether the balancer serves, if it cannot.
fn unconfirmed(inputs: &Inputs) -> Option<Why> {
    let why = match inputs.recorded_balancer().as_deref() {
        Some(Balancer {
            state: State::Unconfirmed(why),
            ..
        }) => why.clone(),
        Some(_) => return None,
        None => inputs.observed.why_incomplete()?.to_string(),
    };
    Some((Reason::Unreachable, why))
}

/// Why traffic cannot reach a backend, judging by the configuration that was last seen running.
fn no_path_to_backends(inputs: &Inputs) -> Option<Why> {
    let Inputs {
        desired, status, ..
    } = inputs;
    if let Some(port) = desired.wrong_node_port(status) {
        let message = format!("a listener still points at node port {port}");
        return Some((Reason::WrongNodePort, message));
    }
    let configured = status.backends.iter().any(|backends| backends.total > 0);
    if configured && desired.served().any(|wanted| !wanted.facts.ipv6_only) {
        return None;
    }
    let notes = Some(desired.all_notes()).filter(|notes| !notes.is_empty());
    Some((
        Reason::NoBackends,
        notes.unwrap_or_else(|| "every listener is parked".into()),
    ))
}

#[cfg(test)]
mod tests;
