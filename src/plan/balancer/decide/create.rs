//! Getting a balancer for an object that has none.

use std::sync::Arc;

use super::{
    absence::{Proof, require_account},
    claim::claim,
};
use crate::{
    api::conditions::Reason,
    model::{Balancer, Owner},
    plan::balancer::{
        MarkReason, Outcome, Write,
        desired::BackendSource,
        inputs::Inputs,
        step::{Flow, stop, write},
    },
};

pub fn create_or_adopt(inputs: &Inputs) -> Flow {
    let desired = inputs.desired;
    if let Some((reason, message)) = &desired.refusal {
        return stop(Outcome::rest(*reason, message));
    }
    match &desired.settings.adopt_id {
        Some(id) if !inputs.status.progress.replaced.contains(id) => adopt(inputs, id),
        _ => create(inputs),
    }
}

fn create(inputs: &Inputs) -> Flow {
    let desired = inputs.desired;
    // A declared balancer may come before its Services; a mirror that cannot serve is only a bill.
    let is_mirror = desired.service.is_some();
    let mut reachable = (desired.served())
        .filter(|it| it.source != BackendSource::NoNodePort && !it.facts.ipv6_only)
        .peekable();
    let useful = !is_mirror || reachable.peek().is_some();
    let Some(config) = desired.config(None).filter(|_| useful) else {
        return stop(Outcome::rest(Reason::NothingToServe, desired.all_notes()));
    };
    if is_mirror && reachable.all(|it| it.facts.lacks_nodes) {
        let message = format!(
            "no balancer is made yet, since {}",
            desired.members.why_none()
        );
        return stop(Outcome::rest(Reason::NoBackends, message));
    }
    inputs.observed.require_fresh_list()?;
    if let Some(other) = namesake(inputs, None) {
        let (reason, message) = desired.name_conflict(&other);
        return stop(Outcome::rest(reason, message));
    }
    require_account(inputs, Proof::Sibling)?;
    write(Write::Create {
        order: desired.order(desired.mark(), config),
    })
}

/// A balancer that has the name that a new one would get, or that `own` would be renamed to.
pub fn namesake(inputs: &Inputs, own: Option<&Arc<Balancer>>) -> Option<Arc<Balancer>> {
    let desired = inputs.desired;
    let chosen = desired.settings.cloud_name.is_some();
    if own.is_some_and(|own| !chosen || own.name == desired.name) {
        return None;
    }
    // A neighbour that has this one's default name, by adoption or by choice, cannot block it.
    let blocks = |other: &&Arc<Balancer>| {
        other.name == desired.name
            && !inputs.is_deleting(other)
            && !desired.owns(other)
            && (chosen || !desired.shares_cluster_with(other))
    };
    inputs.observed.entries().find(blocks).cloned()
}

fn adopt(inputs: &Inputs, id: &str) -> Flow {
    let desired = inputs.desired;
    inputs.observed.require_fresh_list()?;
    let refuse = |reason, why: &str| stop(Outcome::rest(reason, format!("adoptID {id}: {why}")));
    let Some(balancer) = inputs.observed.entry(id) else {
        return refuse(Reason::Conflict, "the account has no such balancer");
    };
    let retained_here = balancer.mark().is_some_and(|mark| {
        let (ours, theirs) = (&desired.identity, &mark.identity);
        let inherited = desired.inherit_from.as_ref() == Some(&theirs.cluster);
        mark.retained
            && theirs.namespace == ours.namespace
            && (theirs.cluster == ours.cluster || inherited)
    });
    match balancer.owner {
        Owner::Nobody if !desired.trusted => refuse(
            Reason::UntrustedNamespace,
            "importing a balancer needs the namespace in --trusted-namespaces",
        ),
        Owner::Marked(_) | Owner::Unreadable if !retained_here => refuse(
            Reason::Conflict,
            "it has an owner, and was not retained by this namespace; a Service hands its own over once it has the annotation mooring.dev/balancer",
        ),
        _ if desired.adopt_id_in_use => refuse(
            Reason::Conflict,
            "it has an owner: another object of this namespace",
        ),
        _ => claim(inputs, &balancer, MarkReason::Adopt),
    }
}
