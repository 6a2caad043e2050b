//! The conditions that tell where a plan stands. Nothing else makes one.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::{Goal, Outcome, inputs::Inputs};
use crate::{
    api::{
        conditions::{ACCEPTED, DEGRADED, READY, Reason, STALLED, SYNCED},
        status::Status,
    },
    model::{Balancer, State},
};

const MAX_MESSAGE: usize = 2_000;

/// A reason and its message.
type Why = (Reason, String);

/// Outcomes that say that the balancer is not ours to manage.
const REFUSALS: [Reason; 4] = [
    Reason::Conflict,
    Reason::OwnedElsewhere,
    Reason::UntrustedNamespace,
    Reason::NothingToServe,
];
/// Outcomes that only a person can end, and that leave a serving balancer `Ready`.
const STALLS: [Reason; 3] = [
    Reason::CloudRejected,
    Reason::HostKeyChanged,
    Reason::DeletionHeld,
];

pub fn of(inputs: &Inputs, outcome: &Outcome, generation: i64, now: Timestamp) -> Vec<Condition> {
    let Inputs {
        desired, status, ..
    } = inputs;
    let progress = (outcome.reason, outcome.message.clone());
    let serving = desired.goal == Goal::Serve;
    let refusal = refusal(inputs, outcome);
    let blocker = refusal.clone().or_else(|| exposure(inputs, outcome));
    let stall =
        (blocker.clone()).or_else(|| STALLS.contains(&outcome.reason).then(|| progress.clone()));
    let in_effect = status.progress.in_effect.as_ref() == Some(&desired.edition);
    let up = serving && in_effect && inputs.has_address();
    let unready = blocker
        .or_else(|| failure(&*inputs.recorded_balancer()?))
        .or_else(|| (!up).then(|| progress.clone()));

    let mut conditions = status.conditions.clone();
    let mut set = |kind: &str, holds: bool, (reason, message): Why| {
        let new = Condition {
            type_: kind.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: reason.to_string(),
            message: message.chars().take(MAX_MESSAGE).collect(),
            observed_generation: Some(generation),
            last_transition_time: Time(now),
        };
        crate::api::conditions::set(&mut conditions, new);
    };
    let or = |why: Option<Why>, reason| why.unwrap_or((reason, String::new()));
    set(ACCEPTED, refusal.is_none(), or(refusal, Reason::Valid));
    set(READY, unready.is_none(), or(unready, Reason::Serving));
    set(SYNCED, outcome.reason == Reason::UpToDate, progress);
    if serving && (inputs.observed.has_list() || status.id.is_none()) {
        let lack = degradation(inputs);
        set(DEGRADED, lack.is_some(), or(lack, Reason::AsRequested));
    }
    match stall {
        Some(stall) => set(STALLED, true, stall),
        None => conditions.retain(|condition| condition.type_ != STALLED),
    }
    conditions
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
    // A failure to read the cloud does not lift what the last read showed.
    let failed = outcome.requeue.is_failure()
        && !inputs.observed.reached_write
        && (status.id.is_none() || status.progress.owned_elsewhere);
    let mut standing = [Reason::Conflict, Reason::OwnedElsewhere].into_iter();
    let reason = standing.find(|reason| failed && had_reason(status, ACCEPTED, *reason))?;
    Some((reason, status.condition(ACCEPTED)?.message.clone()))
}

fn exposure(inputs: &Inputs, outcome: &Outcome) -> Option<Why> {
    let (status, reason) = (inputs.status, Reason::SourceRangesNotEnforced);
    let settled = status.progress.applied.is_some() && outcome.reason == Reason::UpToDate;
    let known = settled || status.id.is_some() && had_reason(status, READY, reason);
    let message = "source ranges that were asked for are not enforced";
    (known && inputs.desired.lacks_source_ranges(status)).then(|| (reason, message.into()))
}

fn had_reason(status: &Status, kind: &str, reason: Reason) -> bool {
    let condition = status.condition(kind);
    condition.is_some_and(|condition| condition.reason == reason.to_string())
}

fn failure(balancer: &Balancer) -> Option<Why> {
    let State::Failed(state) = &balancer.state else {
        return None;
    };
    let message = format!("the cloud reports balancer {} as {state}", balancer.id);
    Some((Reason::CloudFailed, message))
}

fn degradation(inputs: &Inputs) -> Option<Why> {
    let Inputs {
        desired, status, ..
    } = inputs;
    let mut notes = desired.notes.clone();
    notes.extend(status.progress.shortfalls.iter().map(|gap| {
        let (field, old, new) = (&gap.field, &gap.old, &gap.new);
        format!("{field} is {old}, since {new} was not taken")
    }));
    if let Some(balancer) = inputs.recorded_balancer() {
        notes.extend(placement_notes(inputs, &balancer));
    }
    let reason = if notes.is_empty() {
        Reason::BackendsDown
    } else {
        Reason::NotApplied
    };
    // Under the Local policy, nodes without a pod are meant to fail.
    let some_may_fail = desired.served().any(|wanted| wanted.local);
    let down = status.backends.iter().filter(|backends| {
        !backends.unhealthy.is_empty() && (!some_may_fail || backends.healthy == Some(0))
    });
    notes.extend(down.map(|it| format!("backends are down: {}", it.unhealthy.join(", "))));
    (!notes.is_empty()).then(|| (reason, notes.join("; ")))
}

fn placement_notes(inputs: &Inputs, balancer: &Balancer) -> Vec<String> {
    let (settings, ours) = (&inputs.desired.settings, &balancer.id);
    let is_there =
        |wanted: &str| (balancer.location.iter()).any(|it| it.eq_ignore_ascii_case(wanted));
    let elsewhere = (settings.location.iter())
        .filter(|wanted| !is_there(wanted))
        .map(|wanted| format!("the balancer cannot move to location {wanted}"));
    let other_id = (settings.adopt_id.iter())
        .filter(|id| *id != ours)
        .map(|id| format!("adoptID {id} is not in use: this object has balancer {ours}"));
    let twins = (inputs.marked())
        .filter(|twin| twin.id != *ours && inputs.was_published(twin))
        .map(|twin| {
            let id = &twin.id;
            format!(
                "balancer {id} has the same mark and was published too, so a person must delete it"
            )
        });
    elsewhere.chain(other_id).chain(twins).collect()
}

#[cfg(test)]
mod tests;
