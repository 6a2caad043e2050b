//! What an object asks of its balancer's addresses.

use std::net::IpAddr;

/// The request applies only to IP families in which the balancer has no address yet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AddressRequest {
    /// The user's choice, with one of each family at most.
    pub chosen: Vec<IpAddr>,
    /// The name of the pool that the user asks for, as typed.
    pub pool: Option<String>,
    /// The addresses that its Services already show, for example from another controller.
    pub shown: Vec<IpAddr>,
    /// The deleted balancer that it names in `adoptID`.
    pub adopt_id: Option<String>,
    /// The cluster whose balancers this one inherits.
    pub former_cluster: Option<String>,
    /// Its namespace is in `--trusted-namespaces`.
    pub is_trusted: bool,
    /// A reservation younger than this is never taken, even if the pool is full.
    pub grace: std::time::Duration,
}
