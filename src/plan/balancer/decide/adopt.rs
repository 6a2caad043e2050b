//! Taking the balancer that `adoptID` names.

use std::{ops::ControlFlow::Continue, sync::Arc};

use super::claim::{claim, wait_for_backends};
use crate::{
    api::conditions::Reason,
    model::{Balancer, Mark, Owner},
    plan::{
        balancer::{
            Desired, MarkReason, Outcome,
            inputs::Inputs,
            step::{Flow, stop},
        },
        handover,
    },
};

/// Goes on if the balancer no longer exists, and the provider may have its reservation or the object
/// only wanted back what it gave away.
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
        stop(Outcome::rest(reason, message))
    };
    let balancer = match inputs.observed.entry(id) {
        Some(balancer) => balancer,
        None if is_named && !desired.reserves_addresses => {
            return refuse(Reason::Conflict, "the account has no such balancer");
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
                && !balancer.mark().is_some_and(|it| is_left_for(desired, it)) =>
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

/// Takes it as it runs, if the object whose mark it has consents.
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

/// Whether it was retained by this namespace, or for this object.
fn is_left_for(desired: &Desired, mark: &Mark) -> bool {
    let (ours, theirs) = (&desired.identity, &mark.identity);
    let is_named = mark.heir == Some(handover::taker_digest(&desired.key()));
    mark.retained
        && (theirs.namespace == ours.namespace || is_named)
        && desired.manages(&theirs.cluster)
}
