//! Putting this object's mark on a balancer.

use std::{ops::ControlFlow::Continue, sync::Arc};

use super::{parking, wait};
use crate::{
    api::conditions::Reason,
    model::{Balancer, Mark},
    plan::balancer::{
        MarkReason, Outcome, Write,
        desired::{hold_of, is_proxied},
        inputs::Inputs,
        step::{Flow, stop, write},
    },
    plan::handover::{Serves, taker_digest},
};

pub fn claim(inputs: &Inputs, balancer: &Arc<Balancer>, why: MarkReason) -> Flow {
    // The ID in the status already proves that this balancer is ours. Any other gets no write until
    // it has our mark.
    if why == MarkReason::RestoreMark {
        parking::restart_if_stopped(inputs, balancer)?;
        parking::close_released_ports(inputs, balancer)?;
    }
    if why == MarkReason::Inherit {
        leave_to_former_cluster(inputs, balancer)?;
    }
    wait::until_writable(inputs, balancer)?;
    let desired = inputs.desired;
    let is_held = desired.may_need_hold()
        && match why {
            _ if why == MarkReason::TakeOver || may_have_been_held(inputs, balancer) => {
                let running = inputs.inspection(balancer)?.config.as_ref();
                running.is_some_and(|it| !is_proxied(it))
            }
            // A move does not count as an edit of the PROXY setting, so the hold stays.
            _ => hold_of(balancer).is_some(),
        };
    write(Write::Mark {
        balancer: balancer.clone(),
        mark: Mark {
            hold: is_held.then(|| desired.proxy_digest.clone()),
            ..desired.mark_on(balancer)
        },
        why,
    })
}

/// Whether an unmarked balancer may need a hold: it may be the old CCM's, or its hold may have been
/// removed with its mark.
fn may_have_been_held(inputs: &Inputs, balancer: &Balancer) -> bool {
    let Inputs {
        desired, status, ..
    } = inputs;
    let had_old_ccm = desired.service.iter().any(|it| it.former_name.is_some());
    let was_off = (status.settings.iter()).all(|it| it.proxy_protocol == Some(false));
    balancer.mark().is_none() && had_old_ccm && was_off
}

/// Delays inheriting a balancer that still serves the old cluster, until this object has backends.
/// There is no delay if it points at this cluster's nodes, since those node ports may be given to
/// any namespace.
fn leave_to_former_cluster(inputs: &Inputs, balancer: &Arc<Balancer>) -> Flow {
    let desired = inputs.desired;
    let Some(lack) = desired.lack_of_backends(&Serves::default()) else {
        return Continue(());
    };
    let inspection = inputs.inspection(balancer)?;
    let listeners = inspection.config.iter().flat_map(|it| &it.listeners);
    let mut backends = listeners.flat_map(|it| &it.backends);
    let serves = (backends.clone()).any(|it| inspection.health.get(&it.socket()) != Some(&false));
    if serves && backends.all(|it| desired.members.node_at(it.address).is_none()) {
        return wait_for_backends(balancer, "the old cluster", &lack);
    }
    Continue(())
}

pub fn wait_for_backends(balancer: &Balancer, owner: &str, lack: &str) -> Flow {
    let id = &balancer.id;
    let message = format!("balancer {id} stays with {owner} until this object can serve: {lack}");
    stop(Outcome::until_change(Reason::WaitingForBackends, message))
}

/// Updates the mark of an owned balancer: clears `retained`, refreshes the hold, and forgets a
/// former owner that has another balancer by now.
pub fn refresh_mark(inputs: &Inputs, balancer: &Arc<Balancer>) -> Flow {
    let mut mark = inputs.desired.mark_on(balancer);
    mark.former.take_if(|former| {
        let owners = inputs.observed.entries().filter_map(|it| it.identity());
        let ours = &inputs.desired.identity;
        let mut near =
            owners.filter(|it| it.namespace == ours.namespace && it.cluster == ours.cluster);
        near.any(|it| taker_digest(&it.key()) == *former)
    });
    if balancer.mark() == Some(&mark) || inputs.desired.is_paused() {
        return Continue(());
    }
    wait::until_active(inputs, balancer)?;
    write(Write::Mark {
        balancer: balancer.clone(),
        mark,
        why: if balancer.is_retained() {
            MarkReason::Regain
        } else {
            MarkReason::Refresh
        },
    })
}
