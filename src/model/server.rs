//! The machines behind nodes, and the routes to their pods.

use std::net::IpAddr;

use ipnet::IpNet;

use super::NodeAddress;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    /// As a Node's `spec.providerID`, in its canonical spelling.
    pub provider_id: String,
    pub name: String,
    pub addresses: Vec<NodeAddress>,
    /// These three are the cloud's own text, not yet valid as labels.
    pub instance_type: Option<String>,
    pub region: Option<String>,
    pub zone: Option<String>,
    /// The list shows the server as powered off. `Servers::is_shut_down` must confirm that.
    pub powered_off: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub destination: IpNet,
    pub gateway: IpAddr,
}
