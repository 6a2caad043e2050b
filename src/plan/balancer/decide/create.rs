//! Getting a balancer for an object that has none.

use std::{ops::ControlFlow::Break, sync::Arc};

use super::{
    absence::{Proof, require_account},
    adopt::{adopt, take_back},
    give,
};
use crate::{
    api::conditions::{Reason, Why},
    model::Balancer,
    plan::balancer::{
        Outcome, Requeue, Step, Write,
        desired::BackendSource,
        inputs::Inputs,
        step::{Decision, Flow, preparing, stop, write},
    },
    plan::schedule::WriteKind,
};

pub fn create_or_adopt(inputs: &Inputs) -> Flow {
    let desired = inputs.desired;
    give::refuse_create_while_giving(inputs)?;
    if let Some((reason, message)) = &desired.refusal {
        return stop(Outcome::until_change(*reason, message));
    }
    match &desired.handover.wanted_id {
        Some(id) => on_fresh_list(inputs, adopt(inputs, id))?,
        None => take_back(inputs)?,
    }
    create(inputs)
}

fn create(inputs: &Inputs) -> Flow {
    let desired = inputs.desired;
    if let Some(problem) = &desired.addresses.asked.problem {
        return stop(Outcome::until_change(Reason::InvalidSetting, problem));
    }
    // A declared balancer may be created before its Services. A mirror that cannot serve would only
    // cost money.
    let is_mirror = desired.service.is_some();
    let mut reachable = (desired.served())
        .filter(|it| it.source != BackendSource::NoNodePort && !it.facts.ipv6_only)
        .peekable();
    let useful = !is_mirror || reachable.peek().is_some();
    let Some(config) = desired.config(None).filter(|_| useful) else {
        return stop(Outcome::until_change(
            Reason::NothingToServe,
            desired.all_notes(),
        ));
    };
    if is_mirror && reachable.all(|it| it.facts.lacks_nodes) {
        let message = format!(
            "no balancer is created yet, since {}",
            desired.members.why_none()
        );
        return stop(Outcome::until_change(Reason::NoBackends, message));
    }
    if desired.served().any(|it| it.facts.has_too_many_nodes) {
        return stop(Outcome::until_change(
            Reason::TooManyBackends,
            desired.all_notes(),
        ));
    }
    let conflict = name_clash(inputs, None).map(|it| desired.name_conflict(&it));
    if let Some((reason, message)) = conflict.or_else(|| too_many_retained(inputs)) {
        return on_fresh_list(inputs, stop(Outcome::until_change(reason, message)));
    }
    preparing(WriteKind::Create, inputs.observed.require_fresh_list())?;
    preparing(WriteKind::Create, require_account(inputs, Proof::Sibling))?;
    write(Write::Create {
        order: desired.order(desired.mark(), config),
    })
}

/// Applies `--max-retained`. A retained balancer has no object, so no ResourceQuota counts it.
fn too_many_retained(inputs: &Inputs) -> Option<Why> {
    let desired = inputs.desired;
    let (max, ours) = (desired.max_retained?, &desired.identity);
    let retained = inputs.observed.entries().filter(|it| it.is_retained());
    let count = (retained.filter_map(|it| it.identity()))
        .filter(|it| desired.manages(&it.cluster) && it.namespace == ours.namespace)
        .count();
    let message = format!(
        "namespace {} has {count} retained balancers, and --max-retained is {max}: adopt one, or delete one with mooring prune",
        ours.namespace
    );
    (count > max).then_some((Reason::TooManyRetained, message))
}

/// Requires a fresh list for a decision that depends on the list. A repeat of the last refusal
/// needs none, since the periodic list shows when its cause is gone.
fn on_fresh_list(inputs: &Inputs, decision: Flow) -> Flow {
    let repeats = matches!(&decision, Break(Decision::Step(Step::Stop(outcome)))
        if outcome.requeue == Requeue::OnChange && inputs.hints.last_outcome.as_ref() == Some(outcome));
    if !repeats {
        inputs.observed.require_fresh_list()?;
    }
    decision
}

/// Another balancer with the name that a new one would get, or that `own` would be renamed to.
pub fn name_clash(inputs: &Inputs, own: Option<&Arc<Balancer>>) -> Option<Arc<Balancer>> {
    let desired = inputs.desired;
    let chosen = desired.settings.cloud_name.is_some();
    if own.is_some_and(|own| !chosen || own.name == desired.name) {
        return None;
    }
    // Another balancer of this cluster cannot block a default name, whether it was adopted or
    // renamed to it.
    let blocks = |other: &&Arc<Balancer>| {
        other.name == desired.name
            && !inputs.is_deleting(other)
            && !desired.owns(other)
            && (chosen || !desired.shares_cluster_with(other))
    };
    inputs.observed.entries().find(blocks).cloned()
}
