//! Taking the balancer that `adoptID` names, or that an earlier object of this name had.

use std::{ops::ControlFlow::Continue, sync::Arc};

use super::claim::{claim, wait_for_backends};
use crate::{
    api::conditions::Reason,
    model::{Balancer, Identity, Mark, Owner},
    plan::{
        balancer::{
            Desired, MarkReason, Outcome, Requeue,
            inputs::Inputs,
            step::{Flow, stop},
        },
        handover,
    },
};

/// Adopts the balancer with this ID. If it no longer exists, the create continues in two cases: the
/// provider may still have its reservation, or the object only wanted back a balancer that it had
/// handed over.
pub fn adopt(inputs: &Inputs, id: &str) -> Flow {
    let desired = inputs.desired;
    let is_named = desired.settings.adopt_id.is_some();
    let refuse = |reason, why: &str| {
        let message = match is_named {
            true => format!("adoptID {id}: {why}"),
            false => format!(
                "balancer {id} was handed over, so delete this L4Balancer to get a new one: {why}"
            ),
        };
        stop(Outcome::until_change(reason, message))
    };
    let balancer = match inputs.observed.entry(id) {
        Some(balancer) => balancer,
        None if is_named && !desired.reserves_addresses => {
            let why = "the account has no such balancer: if it was deleted, remove mooring.dev/adopt-id or spec.adoptID to get a new one";
            return refuse(Reason::Conflict, why);
        }
        None => return Continue(()),
    };
    hand_over(inputs, &balancer)?;
    let mut holders = desired.handover.holders.iter();
    match &balancer.owner {
        Owner::Nobody if !desired.trusted => refuse(
            Reason::UntrustedNamespace,
            "importing a balancer needs the namespace in --trusted-namespaces",
        ),
        owner
            if *owner != Owner::Nobody
                && !balancer
                    .mark()
                    .is_some_and(|it| is_retained_for(desired, it)) =>
        {
            let why = format!(
                "it has an owner, which must set handOverTo to {}; a Service of this namespace may set mooring.dev/balancer instead",
                desired.key()
            );
            refuse(Reason::Conflict, &why)
        }
        _ if holders.any(|it| it.key.namespace == desired.identity.namespace) => refuse(
            Reason::Conflict,
            "it has an owner: another object of this namespace",
        ),
        _ => claim(inputs, &balancer, MarkReason::Adopt),
    }
}

/// Takes back a balancer that this object owned before a move that is now reverted. The present
/// owner may be deleted only a moment later, so this waits for the deletion grace.
pub fn take_back(inputs: &Inputs) -> Flow {
    let desired = inputs.desired;
    let (asked, mut wait) = (&desired.addresses.asked.addresses, Continue(()));
    let earlier = (inputs.observed.entries()).filter(|it| desired.is_former_owner_of(it));
    for balancer in earlier.filter(|it| asked.iter().all(|asked| it.addresses.contains(asked))) {
        let (id, Some(owner)) = (&balancer.id, balancer.identity().map(Identity::key)) else {
            continue;
        };
        let is_given = desired.handover.giver(&owner).is_some();
        let holder = desired.handover.holders.iter().find(|it| it.key == owner);
        match balancer.is_retained() {
            true if is_given => return claim(inputs, balancer, MarkReason::Regain),
            false if is_given => return claim(inputs, balancer, MarkReason::HandOver),
            _ if inputs.hints.in_grace => {
                let message = format!(
                    "balancer {id} was this object's before it moved to {owner}: waiting for --deletion-grace, in case it comes back"
                );
                wait = stop(Outcome::new(Requeue::Grace, Reason::Provisioning, message));
            }
            false if holder.is_some_and(|it| it.is_about_to_go) => {
                let message = format!("waiting for {owner} to give balancer {id} back");
                wait = stop(Outcome::new(Requeue::Poll, Reason::Provisioning, message));
            }
            // The grace has passed, and neither its last owner nor another object has adopted it.
            true if holder.is_none() => return claim(inputs, balancer, MarkReason::Regain),
            _ => {}
        }
    }
    wait
}

/// Adopts a live balancer of this cluster, if its present owner consents.
fn hand_over(inputs: &Inputs, balancer: &Arc<Balancer>) -> Flow {
    let desired = inputs.desired;
    let live = desired.shares_cluster_with(balancer) && !balancer.is_retained();
    let owner = balancer.identity().filter(|_| live);
    let Some(giver) = owner.and_then(|owner| desired.handover.giver(&owner.key())) else {
        return Continue(());
    };
    if let Some(lack) = desired.lack_of_backends(&giver.serves) {
        return wait_for_backends(balancer, &giver.key.to_string(), &lack);
    }
    claim(inputs, balancer, MarkReason::HandOver)
}

/// Whether the balancer was retained by an object of this namespace, or for this object by name.
fn is_retained_for(desired: &Desired, mark: &Mark) -> bool {
    let (ours, theirs) = (&desired.identity, &mark.identity);
    let is_named = mark.taker == Some(handover::taker_digest(&desired.key()));
    mark.retained
        && (theirs.namespace == ours.namespace || is_named)
        && desired.manages(&theirs.cluster)
}
