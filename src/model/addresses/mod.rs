//! Addresses, for the providers on which Mooring itself gives them out.
//!
//! A provider writes all that it knows into an [`AddressBook`], which decides what a balancer gets.
//! `mooring plan` asks the same book, and so foresees each address.

mod allocation;
mod book;
mod obstacle;
mod pools;
mod probing;
mod request;
mod reservation;
#[cfg(test)]
mod tests;
mod usage;
mod uses;

pub use allocation::{Applicant, Grant};
pub use book::{AddressBook, Holder};
pub use pools::{DEFAULT_POOL, Pool, Pools};
pub use probing::{Answer, Answers, LOOKAHEADS, Probes};
pub use request::AddressRequest;
pub use reservation::{Freed, Reservation};
pub use usage::PoolUse;
pub use uses::{Use, Uses};
