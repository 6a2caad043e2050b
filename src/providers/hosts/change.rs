//! The four writes, as changes of the ledger.

use jiff::Timestamp;

use super::{
    allocation::Allocator,
    ledger::{Entry, Ledger, Record},
    shares::{self, Capacity},
};
use crate::{
    model::{Family, Mark, Order, Owner, addresses::Pools},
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
    pub pools: &'a Pools,
    pub capacity: Capacity,
    pub now: Timestamp,
}

impl Change {
    /// Applied twice, it changes nothing more. An error leaves the ledger as it was, unless it is
    /// `Unknown`.
    pub fn apply(&self, ledger: &mut Ledger, context: &Context) -> Result<()> {
        let id = &self.id;
        let claim = |owner: &Owner| match ledger.record(id) {
            None => Err(Error::NotFound(format!("there is no balancer {id:?}"))),
            Some(record) if Owner::Marked(record.mark()) == *owner => Ok(record.clone()),
            Some(_) => Err(Error::Busy(format!(
                "the owner of balancer {id} has just changed"
            ))),
        };
        let record = match &self.action {
            Action::Create(_) if ledger.entry(id).is_some() => return Ok(()),
            Action::Mark(_, mark) if claim(&Owner::Marked(mark.clone())).is_ok() => return Ok(()),
            Action::Delete(_) if ledger.has_deleted(id) => return Ok(()),
            Action::Create(order) => context.create(ledger, order)?,
            Action::Configure(owner, order) => {
                let mut record = claim(owner)?;
                record.config.clone_from(&order.config);
                record.awaited.clone_from(&order.addresses.chosen);
                forget_fulfilled(&mut record);
                record
            }
            Action::Mark(owner, mark) => Record {
                mark: mark.into(),
                ..claim(owner)?
            },
            Action::Delete(owner) => {
                let addresses = claim(owner)?.addresses;
                ledger.set(id, Entry::Deleted(addresses));
                return Ok(());
            }
        };
        if let Err(refusal) = shares::check(ledger, id, &record, context.capacity) {
            return Err(self.apply_without_more_backends(ledger, &record, context, refusal));
        }
        ledger.set_record(id, record);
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
        ledger.set_record(&self.id, record);
        Error::Unknown(format!(
            "it was changed, but got no more backends: {refusal}"
        ))
    }
}

impl Context<'_> {
    /// Gives each of these balancers the addresses that it lacks, if they can be had by now.
    pub fn complete(&self, ledger: &mut Ledger, is_ours: impl Fn(&str, &Record) -> bool) {
        let allocator = Allocator {
            ledger,
            pools: self.pools,
        };
        let can_gain = |record| allocator.lacking(record).iter().any(|(_, it)| it.is_ok());
        let gaining: Vec<_> = (ledger
            .live()
            .filter(|(id, it)| is_ours(id, it) && can_gain(it)))
        .map(|(id, record)| (id.clone(), record.clone()))
        .collect();
        for (id, mut record) in gaining {
            self.give_addresses(ledger, &mut record);
            ledger.set_record(&id, record);
        }
    }

    /// A family with no pool at all need not keep a dual-stack Service from the other.
    fn create(&self, ledger: &Ledger, order: &Order) -> Result<Record> {
        let mut record = Record {
            created: self.now,
            mark: (&order.mark).into(),
            addresses: Vec::new(),
            awaited: order.addresses.chosen.clone(),
            interfaces: Default::default(),
            config: order.config.clone(),
        };
        let failures = self.give_addresses(ledger, &mut record);
        let is_fatal = |family: Family| {
            let chosen = record.awaited.iter().any(|it| Family::of(*it) == family);
            chosen || self.pools.has(family) || record.addresses.is_empty()
        };
        match failures.into_iter().find(|(family, _)| is_fatal(*family)) {
            Some((_, error)) => Err(error),
            None => Ok(record),
        }
    }

    /// Returns the reason for each family that it still lacks.
    fn give_addresses(&self, ledger: &Ledger, record: &mut Record) -> Vec<(Family, Error)> {
        let mut failures = Vec::new();
        let pools = self.pools;
        for (family, outcome) in (Allocator { ledger, pools }).lacking(record) {
            match outcome {
                Ok(address) => {
                    let named = pools.of(address).and_then(|it| it.interface.clone());
                    record.interfaces.extend(named.map(|it| (address, it)));
                    record.addresses.push(address);
                }
                Err(error) => failures.push((family, error)),
            }
        }
        record.addresses.sort_unstable();
        forget_fulfilled(record);
        failures
    }
}

/// A balancer awaits no address of a family that it has.
fn forget_fulfilled(record: &mut Record) {
    let held = &record.addresses;
    (record.awaited).retain(|it| held.iter().all(|held| held.is_ipv4() != it.is_ipv4()));
}
