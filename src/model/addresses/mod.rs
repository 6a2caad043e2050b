//! Address management, for the providers on which Mooring assigns addresses itself.
//!
//! A provider fills an [`AddressBook`] with all that it knows, and the book decides what a balancer
//! gets. `mooring plan` uses the same code to predict each address.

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
