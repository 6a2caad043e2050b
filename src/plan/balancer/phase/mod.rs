//! Which balancer in the cloud is this object's, if any.

mod former_ccm;

use std::{ops::ControlFlow::Continue, sync::Arc};

use super::{
    Goal, MarkReason, Outcome,
    inputs::Inputs,
    step::{Flow, stop},
};
use crate::{
    api::{objects::Key, status::HandedOver},
    model::{Balancer, Identity, Owner},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The object has no balancer, and none is being created.
    Absent,
    /// The result of a create is unknown, and the list shows no balancer with the mark.
    CreatePending,
    /// The balancer is provably meant for this object, but does not carry its mark yet.
    Claimable(Arc<Balancer>, MarkReason),
    /// The balancer carries this object's mark.
    Owned(Arc<Balancer>),
    /// The status records this ID, and the list lacks it.
    Missing(String),
    /// The status records this ID, and that balancer carries another owner's mark.
    Foreign(String),
    /// The recorded balancer carries the mark of the object that this one agreed to give it to.
    HandedOver(HandedOver),
    /// This object never published the recorded balancer, and another object of the cluster has
    /// adopted it.
    Forfeited,
    /// The cloud has accepted a delete, and still lists the balancer.
    Deleting(Arc<Balancer>),
    /// The cloud has accepted a delete of this ID, and lists it no more.
    Deleted(String),
}

pub fn of(inputs: &Inputs) -> Flow<Phase> {
    let (observed, progress) = (inputs.observed, &inputs.status.progress);
    observed.require_list()?;
    // An incomplete list proves no absence and no change of owner.
    if let Some(error) = observed.why_incomplete() {
        // An orphaning must wait: the next object of this name could not find the balancer in such
        // a list.
        let is_orphaned = inputs.desired.goal == Goal::Orphan;
        let own = (inputs.recorded_balancer()).filter(|it| inputs.desired.owns(it));
        if let Some(own) = own.filter(|it| !inputs.is_deleting(it) && !is_orphaned) {
            return Continue(Phase::Owned(own));
        }
        observed.require_fresh_list()?;
        return stop(Outcome::of_error(error, inputs.working_reason()));
    }
    let mut deleting = progress.deleting.iter();
    // Another object can revive a deleted balancer from its reservation, under the same ID.
    let is_revived = |it: Arc<Balancer>| {
        inputs.desired.reserves_addresses && it.mark().is_some() && !inputs.desired.owns(&it)
    };
    if let Some(id) = (deleting.clone()).find(|id| observed.entry(id).is_none_or(is_revived)) {
        return Continue(Phase::Deleted(id.clone()));
    }
    if let Some(phase) = by_recorded_id(inputs)? {
        return Continue(phase);
    }
    if let Some(balancer) = pick_among_duplicates(inputs, inputs.marked()) {
        // Check a retained balancer before recording its ID. `mooring prune` may have deleted it,
        // and a recorded ID takes a minute to give up.
        if inputs.status.id.is_none() && balancer.is_retained() {
            observed.require_fresh_list()?;
        }
        if inputs.status.id.is_none()
            && let Some(successor) = former_ccm::successor(inputs, &balancer)?
        {
            return Continue(Phase::Claimable(successor, MarkReason::TakeOver));
        }
        return Continue(Phase::Owned(balancer));
    }
    if let Some(balancer) = deleting.find_map(|id| observed.entry(id)) {
        return Continue(Phase::Deleting(balancer));
    }
    if progress.creating_since.is_some() {
        return Continue(Phase::CreatePending);
    }
    let inherited = observed.entries().filter(|it| inputs.desired.inherits(it));
    if let Some(balancer) = pick_among_duplicates(inputs, inherited) {
        return Continue(Phase::Claimable(balancer, MarkReason::Inherit));
    }
    Continue(match former_ccm::balancer(inputs)? {
        Some(balancer) => Phase::Claimable(balancer, MarkReason::TakeOver),
        None => Phase::Absent,
    })
}

fn by_recorded_id(inputs: &Inputs) -> Flow<Option<Phase>> {
    let (desired, status) = (inputs.desired, inputs.status);
    let Some(id) = status.id.clone() else {
        return Continue(None);
    };
    let handed_over = |to: &Key| {
        let (id, to) = (id.clone(), to.to_string());
        Phase::HandedOver(HandedOver { id, to })
    };
    let phase = match inputs.observed.entry(&id) {
        None if status.progress.owned_elsewhere => Phase::Foreign(id),
        None => Phase::Missing(id),
        Some(it) if inputs.is_deleting(&it) => Phase::Deleting(it),
        Some(it) if desired.owns(&it) && inputs.has_address() => Phase::Owned(it),
        // An unpublished balancer may still be dropped in favour of a duplicate.
        Some(it) if desired.owns(&it) => return Continue(None),
        Some(it) if it.owner == Owner::Nobody => {
            // If the taker has adopted it, the removed mark was the taker's, and must not be
            // restored as ours.
            let taker = desired.handover.chosen_takers().find(|it| it.has_adopted);
            let restore = Phase::Claimable(it, MarkReason::RestoreMark);
            taker.map_or(restore, |it| handed_over(&it.key))
        }
        Some(it) if desired.inherits(&it) => Phase::Claimable(it, MarkReason::Inherit),
        Some(it) if desired.is_named_taker_of(&it) => Phase::Claimable(it, MarkReason::Adopt),
        Some(it) => {
            let neighbour = it.identity().filter(|_| desired.shares_cluster_with(&it));
            let phase = match neighbour.map(Identity::key) {
                Some(to) if desired.handover.yields_to(&to) => handed_over(&to),
                Some(_) if !inputs.has_address() => Phase::Forfeited,
                _ => Phase::Foreign(id.clone()),
            };
            // A balancer that is known to be foreign reuses the periodic list.
            let rests = status.progress.owned_elsewhere && desired.goal == Goal::Serve;
            if !(rests && matches!(phase, Phase::Foreign(_))) {
                inputs.observed.require_fresh_entry(&id)?;
            }
            phase
        }
    };
    Continue(Some(phase))
}

/// Picks the duplicate to keep: the one that the Service shows, else a published one, else one with
/// the right name, else the oldest.
fn pick_among_duplicates<'a>(
    inputs: &Inputs,
    duplicates: impl Iterator<Item = &'a Arc<Balancer>>,
) -> Option<Arc<Balancer>> {
    let rank = |duplicate: &&Arc<Balancer>| {
        let misnamed = duplicate.name != inputs.desired.name;
        (
            !inputs.is_on_service(duplicate),
            !inputs.was_published(duplicate),
            misnamed,
            duplicate.created,
        )
    };
    duplicates.min_by_key(rank).cloned()
}

#[cfg(test)]
mod tests;
