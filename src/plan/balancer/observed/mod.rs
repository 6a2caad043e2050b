//! What this round knows of the cloud, and how fresh that is.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::ControlFlow::Continue,
    sync::Arc,
};

use super::{
    Fact, Outline, Read, Write,
    step::{Flow, read},
};
use crate::{
    api::status::{Change, Status},
    model::{Balancer, Config, Inspection, Inventory, Process, error::Error},
    plan::{
        account::Account,
        diff::Readback,
        schedule::{Ticket, Wait},
    },
};

#[derive(Default)]
pub struct Observed {
    list: Option<Inventory>,
    list_is_fresh: bool,
    /// The IDs that were read individually in this round, whether or not they exist.
    read_by_id: BTreeSet<String>,
    inspections: BTreeMap<String, Inspection>,
    /// By ID, from `Error::NewState`.
    pub provider_states: BTreeMap<String, String>,
    /// The schedule's answers, which hold for the rest of the round.
    waits: Vec<(Ticket, Option<Wait>)>,
    /// The outline of the running configuration, from an earlier round.
    pub outline: Option<Arc<Outline>>,
    pub account: Option<Account>,
    /// A list that was begun in this round, and after any check of the account.
    new_list: Option<Inventory>,
    /// Changes that the last write sent, and that the provider does not show.
    pub not_shown: Vec<Change>,
    /// The recorded balancer disappeared in this round, after an accepted delete.
    pub saw_deletion: bool,
    /// This round got as far as a write.
    pub reached_write: bool,
}

impl Observed {
    pub fn learn(&mut self, fact: Fact) {
        match fact {
            Fact::List { inventory, fresh } => {
                self.list = Some(inventory);
                self.list_is_fresh = fresh;
            }
            Fact::ListBegunNow(inventory) => {
                self.list = Some(inventory.clone());
                self.new_list = Some(inventory);
                self.read_by_id.clear();
            }
            Fact::Entry { id, balancer } => {
                self.set_entry(&id, balancer.as_ref());
                self.read_by_id.insert(id);
            }
            Fact::Account(account) => (self.account, self.new_list) = (Some(account), None),
            Fact::Inspection(inspection) => {
                self.set_entry(&inspection.balancer.id, Some(&inspection.balancer));
                self.inspections
                    .insert(inspection.balancer.id.clone(), inspection);
            }
            Fact::DeleteAccepted => {}
            Fact::Schedule(ticket, wait) => self.waits.push((ticket, wait)),
        }
    }

    pub fn learn_reply(&mut self, write: &Write, reply: Fact) {
        match (write, &reply) {
            // A new balancer may come back before it is configured.
            (Write::Create { order }, Fact::Inspection(inspection)) => {
                self.read_by_id.insert(inspection.balancer.id.clone());
                if let Some(running) = &inspection.config {
                    self.not_shown = Readback::of(&order.config, Some(running)).missing;
                }
            }
            (Write::Configure { order, .. }, Fact::Inspection(inspection)) => {
                self.not_shown = Readback::of(&order.config, inspection.config.as_ref()).missing;
                self.not_shown.extend(side_effects(inspection));
            }
            _ => {}
        }
        self.learn(reply);
    }

    fn set_entry(&mut self, id: &str, balancer: Option<&Balancer>) {
        self.list.get_or_insert_default().set(id, balancer);
    }

    pub fn inspections(&self) -> Vec<Inspection> {
        self.inspections.values().cloned().collect()
    }

    pub fn recall(&mut self, inspections: Vec<Inspection>) {
        let by_id = |inspection: Inspection| (inspection.balancer.id.clone(), inspection);
        self.inspections.extend(inspections.into_iter().map(by_id));
    }

    pub fn has_list(&self) -> bool {
        self.list.is_some()
    }

    /// Why the list may lack entries.
    pub fn why_incomplete(&self) -> Option<&Error> {
        self.list.as_ref()?.incomplete.as_ref()
    }

    pub fn lists_cluster(&self, cluster: &str) -> bool {
        self.list.iter().any(|list| list.lists_cluster(cluster))
    }

    pub fn entry(&self, id: &str) -> Option<Arc<Balancer>> {
        self.list.as_ref()?.get(id)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Arc<Balancer>> {
        self.list.iter().flat_map(Inventory::iter)
    }

    pub fn inspection(&self, id: &str) -> Option<&Inspection> {
        self.inspections.get(id)
    }

    pub fn running(&self, id: &str) -> Option<&Config> {
        self.inspection(id)?.config.as_ref()
    }

    pub fn is_stopped(&self, id: &str) -> bool {
        self.inspection(id)
            .is_some_and(|it| it.process == Process::Stopped)
    }

    pub fn provider_state(&self, id: &str) -> Option<String> {
        self.provider_states.get(id).cloned()
    }

    /// The outline of the running configuration, unless the status records a later write.
    pub fn outline(&self, status: &Status) -> Option<&Outline> {
        self.outline.as_deref().filter(|it| it.is_applied(status))
    }

    /// The schedule's answer for this ticket: what the write must wait for, if anything.
    pub fn required_wait(&self, ticket: Ticket) -> Flow<Option<Wait>> {
        match self.waits.iter().find(|(asked, _)| *asked == ticket) {
            Some((_, wait)) => Continue(wait.clone()),
            None => read(Read::Schedule(ticket)),
        }
    }

    pub fn require_list(&self) -> Flow {
        require(self.has_list(), || Read::AnyList)
    }

    pub fn require_fresh_list(&self) -> Flow {
        require(self.list_is_fresh, || Read::FreshList)
    }

    /// A list begun in this round. Unlike `entries`, it has nothing from earlier replies or reads
    /// by ID.
    pub fn require_new_list(&self) -> Flow<&Inventory> {
        self.new_list
            .as_ref()
            .map_or_else(|| read(Read::ListBegunNow), Continue)
    }

    pub fn require_fresh_entry(&self, id: &str) -> Flow {
        let fresh = self.list_is_fresh || self.read_by_id.contains(id);
        require(fresh, || Read::FreshEntry(id.into()))
    }

    pub fn require_read_by_id(&self, id: &str) -> Flow {
        require(self.read_by_id.contains(id), || Read::Confirm(id.into()))
    }
}

fn require(known: bool, needed: impl FnOnce() -> Read) -> Flow {
    if known { Continue(()) } else { read(needed()) }
}

/// What a `configure` would change besides the configuration, such as starting a stopped HAProxy.
pub fn side_effects(inspection: &Inspection) -> impl Iterator<Item = Change> {
    let process = match inspection.process {
        Process::Current => None,
        Process::Stopped => Some("a stopped HAProxy"),
        Process::Outdated => Some("an HAProxy file from another version of Mooring"),
        Process::WithoutUpdates => Some("a machine whose security updates are not set up"),
    };
    let unmanaged = inspection.unmanaged.iter().map(String::as_str);
    process.into_iter().chain(unmanaged).map(Change::removal_of)
}

#[cfg(test)]
mod tests;
