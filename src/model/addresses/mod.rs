//! Addresses, for the providers on which Mooring itself gives them out.

mod pools;
mod request;

pub use pools::{DEFAULT_POOL, Pool, Pools};
pub use request::AddressRequest;
