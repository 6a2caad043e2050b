//! The causes of the condition `Degraded`: what a serving balancer lacks.

use std::sync::Arc;

use crate::{
    api::{
        conditions::{Reason, Why},
        status::Backends,
    },
    model::{Balancer, Owner, Protocol},
    plan::{
        balancer::{desired::DesiredListener, inputs::Inputs},
        diff,
    },
};

/// The problems of one listener. Its health is reported only once the balancer has an address.
pub fn of_listener(inputs: &Inputs, wanted: &DesiredListener) -> Vec<Why> {
    let (facts, (port, protocol)) = (&wanted.facts, wanted.listener.key());
    let place = match &facts.service {
        Some(name) => format!("port {port}/{protocol} of Service {name}"),
        None => format!("port {port}/{protocol}"),
    };
    let shown = inputs.status.listener((port, protocol));
    let down = shown
        .and_then(|shown| shown.backends.as_ref())
        .and_then(down);
    let health = match down {
        _ if !inputs.has_address() => None,
        // Missing pods explain failing backends, so only the cause is reported.
        _ if facts.lacks_pods => Some((Reason::NoEndpoints, format!("{place}: no pod is ready"))),
        Some(down) => Some((
            Reason::BackendsDown,
            format!("{place}: backends are down: {down}"),
        )),
        None => None,
    };
    let notes = facts
        .notes
        .iter()
        .map(|note| (Reason::NotApplied, note.clone()));
    let full = limit_reached(inputs).filter(|_| protocol == Protocol::Tcp);
    health.into_iter().chain(full).chain(notes).collect()
}

fn limit_reached(inputs: &Inputs) -> Option<Why> {
    let (status, desired) = (inputs.status, inputs.desired);
    let in_effect = status.settings.as_ref()?.connection_limit;
    let limit = in_effect.filter(|_| status.is_at_connection_limit())?;
    let mut shortfalls = status.progress.shortfalls.iter();
    let remedy = if shortfalls.any(|it| it.field == diff::CONNECTION_LIMIT) {
        "the balancer's machine allows no more, so raise its limit on open files or its size"
    } else if desired.max_connection_limit == Some(limit) {
        "raise --max-connection-limit, and then connectionLimit"
    } else {
        "raise connectionLimit, or the annotation mooring.dev/connection-limit"
    };
    let message = format!("all {limit} connections are in use, and new clients wait: {remedy}");
    Some((Reason::ConnectionLimitReached, message))
}

fn down(backends: &Backends) -> Option<String> {
    if backends.unhealthy.is_empty() {
        (backends.healthy == Some(0) && backends.total > 0).then(|| "all of them".into())
    } else {
        Some(backends.unhealthy.join(", "))
    }
}

/// The notes that concern the whole balancer.
pub fn of_balancer(inputs: &Inputs) -> Vec<String> {
    let mut notes = inputs.desired.notes.clone();
    // A provider may lower the default limit to fit its machine. That is a problem only if the user
    // asked for a limit.
    let asked_for_limit = inputs.desired.settings.connection_limit.is_some();
    let shortfalls = (inputs.status.progress.shortfalls.iter())
        .filter(|gap| asked_for_limit || gap.field != diff::CONNECTION_LIMIT);
    notes.extend(shortfalls.map(|gap| {
        let (field, old, new) = (&gap.field, &gap.old, &gap.new);
        format!("{field} is {old}, since the provider did not apply {new}")
    }));
    if let Some(balancer) = inputs.recorded_balancer() {
        notes.extend(placement_notes(inputs, &balancer));
        notes.extend(inputs.desired.addresses.notes(&balancer));
        notes.extend(inputs.desired.note_on_forwarding(&balancer));
        notes.extend_from_slice(&balancer.notes);
    }
    notes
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
    let duplicates = (inputs.marked())
        .filter(|duplicate| duplicate.id != *ours && !inputs.is_spare(duplicate))
        .map(|duplicate| {
            let id = &duplicate.id;
            format!(
                "balancer {id} is a duplicate with the same mark, and its address may be in use: check that, then delete it at the provider"
            )
        });
    let former_name = inputs
        .desired
        .service
        .as_ref()
        .and_then(|it| it.former_name.as_ref());
    let is_abandoned = |it: &&Arc<Balancer>| {
        it.owner == Owner::Nobody && it.id != *ours && Some(&it.name) == former_name
    };
    let abandoned = inputs.observed.entries().filter(is_abandoned).map(|it| {
        let id = &it.id;
        format!("the old CCM left balancer {id} unused and billed: delete it in the cloud")
    });
    elsewhere
        .chain(other_id)
        .chain(duplicates)
        .chain(abandoned)
        .collect()
}
