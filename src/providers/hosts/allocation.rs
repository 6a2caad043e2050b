//! Converts the ledger to an `AddressBook`, which decides what address a balancer gets.

use super::ledger::{Ledger, Record};
use crate::model::{
    Identity,
    addresses::{AddressBook, AddressRequest, Applicant, Holder, Use},
};

/// Adds the ledger's balancers to `base_book`, which has all else that is known of the addresses.
pub fn book(base_book: &AddressBook, ledger: &Ledger) -> AddressBook {
    let mut book = base_book.clone();
    ledger.freed().for_each(|it| book.free(&it));
    for (id, record) in ledger.live() {
        let (id, mark) = (id.clone(), Some(record.mark()));
        book.hold(&Holder { id, mark }, &record.addresses);
        // Backends are recorded because they include the nodes of other clusters.
        for backend in record.config.listeners.iter().flat_map(|it| &it.backends) {
            if book.pools.contains(backend.address) {
                book.known_to_provider.add(backend.address, Use::Backend);
            }
        }
    }
    book
}

/// A balancer that exists, and waits for an address.
pub struct MissingAddress<'a> {
    record: &'a Record,
    identity: Identity,
    request: AddressRequest,
}

impl<'a> MissingAddress<'a> {
    pub fn of(record: &'a Record) -> Option<Self> {
        record.lacks_an_address().then(|| Self {
            record,
            identity: record.mark().identity,
            request: AddressRequest {
                chosen: record.awaited.clone(),
                pool: record.pool.clone(),
                is_trusted: record.is_trusted,
                ..AddressRequest::default()
            },
        })
    }

    pub fn applicant(&self) -> Applicant<'_> {
        Applicant {
            identity: &self.identity,
            request: &self.request,
            families: &self.record.config.families,
            held: &self.record.addresses,
        }
    }
}
