//! The providers that a bed can be built on.

use std::net::Ipv4Addr;
use std::ops::Deref;
use std::path::PathBuf;

use super::{Bed, Builder};
use crate::clouddk::{Cloud, SshKey};
use crate::mooring::Mooring;
use crate::net::LoopbackNet;
use crate::serverscom::{Config, Server, Simulator};

/// So large that the sweeps, which are paced by it, run as often as they ever do.
const RATE_LIMIT: usize = 360_000;

pub trait Provider {
    /// Gives Mooring the flags and the credentials that lead here.
    fn connect(&self, mooring: Mooring) -> Mooring;

    /// Nodes are numbered from 1.
    fn new_node_address(&self, number: u8) -> Ipv4Addr;

    /// Returns the node's provider ID, if this provider has servers.
    fn add_node_server(&self, name: &str, address: Ipv4Addr) -> Option<String>;
}

impl Bed<Server> {
    /// On the servers.com simulator. Nodes are at 10.0.0.1 and up.
    pub fn serverscom(binary: impl Into<PathBuf>) -> Builder<Server> {
        let config = Config {
            rate_limit: RATE_LIMIT,
            ..Config::default()
        };
        Builder::new(binary, Simulator::new(config).serve())
    }
}

impl Provider for Server {
    fn connect(&self, mooring: Mooring) -> Mooring {
        mooring
            .serverscom(self)
            .env("SERVERSCOM_DEFAULT_LOCATION_ID", "1")
    }

    fn new_node_address(&self, number: u8) -> Ipv4Addr {
        Ipv4Addr::new(10, 0, 0, number)
    }

    fn add_node_server(&self, name: &str, address: Ipv4Addr) -> Option<String> {
        let id = self.add_instance(name, address);
        Some(format!("serverscom://cloud-instance/{id}"))
    }
}

/// HAProxy on this machine. Nodes have loopback addresses, where a test can listen.
pub struct Local(LoopbackNet);

impl Bed<Local> {
    pub fn local(binary: impl Into<PathBuf>) -> Builder<Local> {
        Builder::new(binary, Local(LoopbackNet::unused()))
    }
}

impl Provider for Local {
    fn connect(&self, mooring: Mooring) -> Mooring {
        mooring.local()
    }

    fn new_node_address(&self, number: u8) -> Ipv4Addr {
        self.0.address(number)
    }

    fn add_node_server(&self, _: &str, _: Ipv4Addr) -> Option<String> {
        None
    }
}

/// A Cloud.dk account, to which it dereferences, and Mooring's key. With machines, a test can
/// listen on the nodes' addresses.
pub struct CloudDk {
    account: Cloud,
    pub key: SshKey,
}

impl Bed<CloudDk> {
    pub fn clouddk(binary: impl Into<PathBuf>, account: Cloud, key: SshKey) -> Builder<CloudDk> {
        Builder::new(binary, CloudDk { account, key })
    }
}

impl Deref for CloudDk {
    type Target = Cloud;

    fn deref(&self) -> &Cloud {
        &self.account
    }
}

impl Provider for CloudDk {
    fn connect(&self, mooring: Mooring) -> Mooring {
        self.account.connect(mooring, &self.key)
    }

    fn new_node_address(&self, number: u8) -> Ipv4Addr {
        if self.has_machines() {
            self.node_address()
        } else {
            Ipv4Addr::new(192, 0, 2, number)
        }
    }

    fn add_node_server(&self, name: &str, address: Ipv4Addr) -> Option<String> {
        Some(format!("clouddk://{}", self.add_server(name, address)))
    }
}
