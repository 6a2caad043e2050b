//! All that a stage may look at, and the questions that several stages ask of it.

use std::{
    ops::ControlFlow::{Break, Continue},
    sync::Arc,
};

use super::{
    Desired, Goal, Hints, Read,
    desired::parsed,
    observed::Observed,
    record::Record,
    step::{Decision, Flow, read},
};
use crate::{
    api::{conditions::Reason, status::Status},
    model::{Balancer, Inspection, ProviderData},
};

pub struct Inputs<'a> {
    pub desired: &'a Desired,
    pub observed: &'a Observed,
    pub status: &'a Status,
    pub hints: &'a Hints,
}

impl Inputs<'_> {
    /// Continues if the status already has this record. Otherwise breaks, so that the planner
    /// applies it.
    pub fn record(&self, record: Record) -> Flow {
        let mut after = self.status.clone();
        record.apply(&mut after, self.desired, self.observed);
        if after == *self.status {
            Continue(())
        } else {
            Break(Decision::Record(Box::new(record)))
        }
    }

    pub fn inspection(&self, balancer: &Arc<Balancer>) -> Flow<&Inspection> {
        match self.observed.inspection(&balancer.id) {
            Some(inspection) => Continue(inspection),
            None => read(Read::Inspect {
                balancer: balancer.clone(),
                data: self.provider_data(balancer),
            }),
        }
    }

    pub fn provider_data(&self, balancer: &Balancer) -> ProviderData {
        let recorded = self.status.id.as_ref() == Some(&balancer.id);
        let stored = self.status.provider_state.clone().filter(|_| recorded);
        ProviderData {
            state: stored.or_else(|| self.observed.provider_state(&balancer.id)),
            annotations: self.desired.provider_annotations.clone(),
        }
    }

    /// The balancer whose ID is in the status, if the list has it.
    pub fn recorded_balancer(&self) -> Option<Arc<Balancer>> {
        self.observed.entry(self.status.id.as_ref()?)
    }

    /// The balancers that carry this object's mark and are not being deleted.
    pub fn marked(&self) -> impl Iterator<Item = &Arc<Balancer>> {
        let entries = self.observed.entries();
        entries.filter(|balancer| self.desired.owns(balancer) && !self.is_deleting(balancer))
    }

    pub fn is_deleting(&self, balancer: &Balancer) -> bool {
        self.status.progress.deleting.contains(&balancer.id)
    }

    /// Whether this object has published an address.
    pub fn has_address(&self) -> bool {
        !self.status.addresses.is_empty()
    }

    /// Whether this balancer's address is in a status, or is known to have been.
    pub fn was_published(&self, balancer: &Balancer) -> bool {
        has_any(balancer, &self.status.addresses)
            || self.is_on_service(balancer)
            || self.status.progress.replaced.contains(&balancer.id)
            || balancer.is_retained()
    }

    pub fn is_on_service(&self, balancer: &Balancer) -> bool {
        (self.desired.service.iter()).any(|service| has_any(balancer, &service.addresses))
    }

    /// Whether a duplicate can only have come from a repeated create. One with another name may
    /// date from a roll-back to the old CCM, and its address may be in use.
    pub fn is_spare(&self, duplicate: &Balancer) -> bool {
        let kept = self.recorded_balancer();
        let same_name =
            duplicate.name == self.desired.name || kept.is_some_and(|it| it.name == duplicate.name);
        same_name && !self.was_published(duplicate)
    }

    /// Whether the delete waits for `--deletion-grace`. It need not on a provider that reserves the
    /// address.
    pub fn awaits_taker(&self, balancer: &Balancer) -> bool {
        self.desired.goal == Goal::Delete
            && self.hints.in_grace
            && !self.desired.reserves_addresses
            && !balancer.addresses.is_empty()
    }

    /// The reason to show while work is in progress and nothing has failed.
    pub fn working_reason(&self) -> Reason {
        match self.desired.goal {
            Goal::Serve if self.has_address() => Reason::Updating,
            Goal::Serve => Reason::Provisioning,
            _ => Reason::Deleting,
        }
    }
}

fn has_any(balancer: &Balancer, addresses: &[String]) -> bool {
    parsed(addresses).any(|it| balancer.addresses.contains(&it))
}
