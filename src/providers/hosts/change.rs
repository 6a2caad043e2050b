//! The four writes, as changes of the ledger.

use std::{collections::BTreeSet, net::IpAddr};

use jiff::Timestamp;

use super::{
    allocation::{self, Allocator},
    ledger::{self, Entry, Ledger, Record},
    pools::Pools,
    settings::Settings,
    shares::{self, Capacity},
};
use crate::{
    model::{Family, Mark, Order, Owner},
    providers::{Error, Result},
};

pub struct Change {
    pub id: String,
    pub action: Action,
}

/// An `Owner` is the one that the caller saw.
pub enum Action {
    Create(Order),
    Configure(Owner, Order),
    Mark(Owner, Mark),
    Delete(Owner),
}

/// What a change depends on, besides the ledger.
pub struct Context<'a> {
    pub settings: &'a Settings,
    /// For each machine, whether this process has ever read its ledger.
    pub seen: &'a [bool],
    pub capacity: Capacity,
    pub now: Timestamp,
}

impl Change {
    /// An error leaves the ledger as it was, unless it is `Unknown`.
    pub fn apply(&self, ledger: &mut Ledger, context: &Context) -> Result<()> {
        let claim = |owner: &Owner| {
            let record = context.find(ledger, &self.id)?;
            if Owner::Marked(record.mark.clone().into()) != *owner {
                let id = &self.id;
                return Err(Error::Busy(format!(
                    "the owner of balancer {id} has just changed"
                )));
            }
            Ok(record.clone())
        };
        let live = |record| Entry::Live(Box::new(record));
        let entry = match &self.action {
            Action::Create(order) => live(context.create(ledger, order)?),
            Action::Configure(owner, order) => {
                let mut record = claim(owner)?;
                record.config.clone_from(&order.config);
                record.awaited.clone_from(&order.addresses.chosen);
                // The change goes on without a second address, and the balancer's notes say why.
                // A host that was never read may know that it has one already.
                if context.unseen().is_none() {
                    context.give_addresses(ledger, &mut record, &order.addresses.published);
                }
                live(record)
            }
            Action::Mark(owner, mark) => live(Record {
                mark: mark.into(),
                ..claim(owner)?
            }),
            Action::Delete(owner) => {
                let record = claim(owner)?;
                let is_retained = Mark::from(record.mark).retained;
                if let Some(host) = context.unseen().filter(|_| is_retained) {
                    return Err(Error::Unsent(format!(
                        "it may have been adopted, which only host {host} would know: bring that host back, or remove it from --hosts-machines"
                    )));
                }
                Entry::Deleted(record.addresses)
            }
        };
        if let Entry::Live(record) = &entry
            && let Err(refusal) = shares::check(ledger, &self.id, record, context.capacity)
        {
            return Err(self.apply_without_more_backends(ledger, record, context, refusal));
        }
        ledger.set(&self.id, entry, context.now);
        Ok(())
    }

    /// Once a node has joined, every later change has it too. A balancer with no room for that node
    /// must still follow pods, cordons and source ranges. Gives the error to report.
    fn apply_without_more_backends(
        &self,
        ledger: &mut Ledger,
        wanted: &Record,
        context: &Context,
        refusal: Error,
    ) -> Error {
        let Some(before) = ledger.record(&self.id) else {
            return refusal;
        };
        let mut record = wanted.clone();
        shares::keep_pool_sizes(&mut record.config, &before.config);
        if record == *before || shares::check(ledger, &self.id, &record, context.capacity).is_err()
        {
            return refusal;
        }
        ledger.set(&self.id, Entry::Live(Box::new(record)), context.now);
        Error::Unknown(format!(
            "it was changed, but got no more backends: {refusal}"
        ))
    }
}

impl Context<'_> {
    /// A host whose ledger may be newer than all that is known.
    fn unseen(&self) -> Option<IpAddr> {
        let machines = self.settings.machines.iter().zip(self.seen);
        let unseen = machines.filter(|(_, seen)| !**seen);
        unseen.map(|(it, _)| it.address).min()
    }

    /// A balancer is absent only if it was deleted, or no host can have it.
    pub fn find<'a>(&self, ledger: &'a Ledger, id: &str) -> Result<&'a Record> {
        match (ledger.entry(id), self.unseen()) {
            (Some(Entry::Live(record)), _) => Ok(record),
            (None, Some(host)) if ledger::is_id(id) => Err(Error::Unsent(format!(
                "balancer {id} may be on host {host}, which cannot be read: bring it back, or remove it from --hosts-machines"
            ))),
            _ => Err(Error::NotFound(format!("there is no balancer {id:?}"))),
        }
    }

    pub fn allocator<'a>(
        &'a self,
        ledger: &'a Ledger,
        published: &'a BTreeSet<IpAddr>,
    ) -> Allocator<'a> {
        Allocator {
            ledger,
            pools: &self.settings.pools,
            published,
            start: allocation::start(self.seen),
        }
    }

    /// Gives each balancer the addresses that it had to go without, if they can be had by now.
    pub fn complete(&self, ledger: &mut Ledger) {
        if self.unseen().is_some() {
            return;
        }
        let none = BTreeSet::new();
        let allocator = self.allocator(ledger, &none);
        let can_gain = |record| allocator.lacking(record).iter().any(|(_, it)| it.is_ok());
        let gaining: Vec<_> = (ledger.live().filter(|(_, record)| can_gain(record)))
            .map(|(id, record)| (id.clone(), record.clone()))
            .collect();
        for (id, mut record) in gaining {
            self.give_addresses(ledger, &mut record, &none);
            ledger.set(&id, Entry::Live(Box::new(record)), self.now);
        }
    }

    /// A family with no pool at all need not keep a dual-stack Service from the other.
    fn create(&self, ledger: &Ledger, order: &Order) -> Result<Record> {
        let mut record = Record {
            created: self.now,
            mark: (&order.mark).into(),
            addresses: Vec::new(),
            awaited: order.addresses.chosen.clone(),
            config: order.config.clone(),
        };
        let failures = self.give_addresses(ledger, &mut record, &order.addresses.published);
        let pools: &Pools = &self.settings.pools;
        let is_fatal = |family: Family| {
            let chosen = record.awaited.iter().any(|it| Family::of(*it) == family);
            chosen || pools.has(family) || record.addresses.is_empty()
        };
        match failures.into_iter().find(|(family, _)| is_fatal(*family)) {
            Some((_, error)) => Err(error),
            None => Ok(record),
        }
    }

    /// Returns the reason for each family that it still lacks.
    fn give_addresses(
        &self,
        ledger: &Ledger,
        record: &mut Record,
        published: &BTreeSet<IpAddr>,
    ) -> Vec<(Family, Error)> {
        let mut failures = Vec::new();
        for (family, outcome) in self.allocator(ledger, published).lacking(record) {
            match outcome {
                Ok(address) => record.addresses.push(address),
                Err(error) => failures.push((family, error)),
            }
        }
        record.addresses.sort_unstable();
        let held = &record.addresses;
        (record.awaited).retain(|it| held.iter().all(|held| held.is_ipv4() != it.is_ipv4()));
        failures
    }
}
