//! The provider's writes, as changes to the ledger.

use std::net::IpAddr;

use super::{
    allocation::{self, MissingAddress},
    ledger::{Entry, Ledger, Record, Remains},
    shares::{self, Capacity},
};
use crate::{
    model::{
        Mark, Order, Owner, Warning,
        addresses::{AddressBook, AddressRequest, Applicant, Grant, Holder},
    },
    providers::{Error, Result},
};

pub struct Change {
    pub id: String,
    pub action: Action,
}

/// Each `Owner` is the one that the caller last saw. The change fails if the owner is another now.
pub enum Action {
    Create(Order),
    Configure(Owner, Order),
    Mark(Owner, Mark),
    /// The addresses are those that the object asked for. `None` leaves no reservation.
    Delete(Owner, Option<Vec<IpAddr>>),
    EndReservation,
}

/// What a change depends on, besides the ledger.
pub struct Context {
    pub base_book: AddressBook,
    pub capacity: Capacity,
}

impl Change {
    /// Applies the change, which is idempotent. An error leaves the ledger as it was, unless it is
    /// `Unknown`.
    pub fn apply(&self, ledger: &mut Ledger, context: &Context) -> Result<Vec<Warning>> {
        let id = &self.id;
        let claim = |owner: &Owner| match ledger.record(id) {
            None => Err(Error::NotFound(format!("there is no balancer {id:?}"))),
            Some(record) if Owner::Marked(record.mark()) == *owner => Ok(record.clone()),
            Some(_) => Err(Error::Busy(format!(
                "the owner of balancer {id} has just changed"
            ))),
        };
        let record = match &self.action {
            Action::Create(_) if ledger.made_by(id).is_some() => return Ok(Vec::new()),
            Action::Mark(_, mark) if claim(&Owner::Marked(mark.clone())).is_ok() => {
                return Ok(Vec::new());
            }
            Action::Delete(..) if ledger.has_deleted(id) => return Ok(Vec::new()),
            Action::Create(order) => return context.create(ledger, id, order),
            Action::Configure(owner, order) => {
                let mut record = claim(owner)?;
                record.config.clone_from(&order.config);
                ask(&mut record, &order.addresses);
                record
            }
            Action::Mark(owner, mark) => Record {
                mark: mark.into(),
                ..claim(owner)?
            },
            Action::Delete(owner, asked_for) => {
                let record = claim(owner)?;
                let reservation = (asked_for.as_ref())
                    .map(|it| context.base_book.reserve(record.mark(), it).into());
                ledger.set(
                    id,
                    Entry::Deleted(Remains::new(record.addresses, reservation)),
                );
                return Ok(Vec::new());
            }
            Action::EndReservation => {
                ledger.end_reservation(id);
                return Ok(Vec::new());
            }
        };
        if let Err(refusal) = shares::check(ledger, id, &record, context.capacity) {
            return Err(self.apply_without_more_backends(ledger, &record, context, refusal));
        }
        ledger.set_record(id, record);
        Ok(Vec::new())
    }

    /// Applies a change that exceeds the namespace's share, but with its pools cut to their old
    /// sizes. Every change after a node joins includes that node, and a balancer with no room for
    /// it must still follow pods, cordons and source ranges. Returns the error to report.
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

impl Context {
    /// Gives each balancer for which `is_ours` holds the addresses that it lacks, if they are free
    /// by now.
    pub fn complete(&self, ledger: &mut Ledger, is_ours: impl Fn(&str, &Record) -> bool) {
        let lacking = ledger
            .live()
            .filter(|(id, it)| it.lacks_an_address() && is_ours(id, it));
        let lacking: Vec<_> = lacking.map(|(id, it)| (id.clone(), it.clone())).collect();
        if lacking.is_empty() {
            return;
        }
        let mut book = allocation::book(&self.base_book, ledger);
        for (id, mut record) in lacking {
            let grant =
                MissingAddress::of(&record).map(|it| book.for_missing_families(&it.applicant()));
            let Grant {
                mut addresses,
                warnings,
                ..
            } = grant.unwrap_or_default();
            addresses.retain(|it| !book.is_unprobed(*it) && !book.may_be_served(*it));
            if addresses.is_empty() {
                continue;
            }
            for warning in warnings {
                tracing::warn!(balancer = id, "{}", warning.message);
            }
            let holder = Holder {
                id: id.clone(),
                mark: Some(record.mark()),
            };
            book.hold(&holder, &addresses);
            self.give(&mut record, &addresses);
            ledger.take_from_reservations(&addresses);
            ledger.set_record(&id, record);
        }
    }

    /// Creates a balancer. Its ID is `create`, unless it is revived from a reservation and keeps
    /// its old ID.
    fn create(&self, ledger: &mut Ledger, create: &str, order: &Order) -> Result<Vec<Warning>> {
        let book = allocation::book(&self.base_book, ledger);
        let grant = book.for_new(&Applicant::new(order))?;
        if let Some(address) = grant.addresses.iter().find(|it| book.is_unprobed(**it)) {
            return Err(Error::Busy(format!(
                "the hosts have yet to learn whether {address} is free: each needs a link on that network to ask, or set --hosts-probe=false"
            )));
        }
        let mut record = Record {
            created: book.now,
            mark: (&book.mark_for(&grant, &order.mark)).into(),
            addresses: Vec::new(),
            awaited: Vec::new(),
            pool: None,
            is_trusted: false,
            revived_by: grant.revives.is_some().then(|| create.into()),
            interfaces: Default::default(),
            config: order.config.clone(),
        };
        ask(&mut record, &order.addresses);
        self.give(&mut record, &grant.addresses);
        let id = grant.revives.as_deref().unwrap_or(create);
        shares::check(ledger, id, &record, self.capacity)?;
        ledger.set_record(id, record);
        ledger.take_from_reservations(&grant.addresses);
        Ok(grant.warnings)
    }

    fn give(&self, record: &mut Record, addresses: &[IpAddr]) {
        record.addresses.extend(addresses);
        record.addresses.sort_unstable();
        record.follow(&self.base_book.pools);
        forget_fulfilled(record);
    }
}

fn ask(record: &mut Record, request: &AddressRequest) {
    record.awaited.clone_from(&request.chosen);
    record.pool.clone_from(&request.pool);
    record.is_trusted = request.is_trusted;
    forget_fulfilled(record);
}

/// Stops waiting for an address of a family that the balancer already has.
fn forget_fulfilled(record: &mut Record) {
    let held = &record.addresses;
    (record.awaited).retain(|it| held.iter().all(|held| held.is_ipv4() != it.is_ipv4()));
    record.is_trusted &= !record.awaited.is_empty();
    if !record.lacks_an_address() {
        record.pool = None;
    }
}
