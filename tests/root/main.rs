//! The tests that need root. `make e2e` runs them, in a network namespace with no way out.

mod clouddk;
mod hosts;
mod network;
mod routes;
mod whole_cluster;
