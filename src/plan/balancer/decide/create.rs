//! Getting a balancer for an object that has none.

use super::{
    absence::{Proof, require_account},
    claim::claim,
};
use crate::{
    api::{conditions::Reason, validate::quoted},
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
    if let Some(other) = inputs.observed.entries().find(|it| is_namesake(inputs, it)) {
        let message = format!(
            "a balancer named {} exists, and nothing proves that it is this one: its ID is {}",
            quoted(&config.name),
            other.id
        );
        return stop(Outcome::rest(Reason::Conflict, message));
    }
    require_account(inputs, Proof::Sibling)?;
    write(Write::Create {
        order: desired.order(desired.mark(), config),
    })
}

/// A neighbour that has this one's default name, by adoption or by choice, cannot block it.
fn is_namesake(inputs: &Inputs, other: &Balancer) -> bool {
    let desired = inputs.desired;
    other.name == desired.name
        && !inputs.is_deleting(other)
        && (desired.settings.cloud_name.is_some() || !desired.shares_cluster_with(other))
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
