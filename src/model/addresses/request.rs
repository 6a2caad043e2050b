//! What an object asks of its balancer's addresses.

use std::net::IpAddr;

/// It counts only for a family of which the balancer has no address yet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AddressRequest {
    /// The user's choice, with one of each family at most.
    pub chosen: Vec<IpAddr>,
    /// The name of the pool that the user asks for. It is a user's text.
    pub pool: Option<String>,
    /// What its Services show already, as from another controller.
    pub shown: Vec<IpAddr>,
    /// The deleted balancer that it names in `adoptID`.
    pub adopt_id: Option<String>,
    /// The cluster whose balancers this one inherits.
    pub former_cluster: Option<String>,
    /// Its namespace is in `--trusted-namespaces`.
    pub is_trusted: bool,
    /// Not even a full pool gives it an address that was reserved less than this long ago.
    pub grace: std::time::Duration,
}
