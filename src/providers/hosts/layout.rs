//! The shared input to the hosts' files, besides the balancers and each host's own report. It comes
//! from the roster and not from the flags, so all clusters that share the hosts write the same
//! bytes.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use super::{
    placement::{Links, Span},
    report::Report,
};
use crate::model::Family;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// Every VRRP peer, by its listed address.
    pub hosts: BTreeMap<IpAddr, Links>,
    pub router_id: u8,
    /// The `--hosts-interface` that is in effect.
    pub interface: Option<String>,
    /// The address ranges of every cluster's pools.
    pub spans: Vec<Span>,
    /// A sample of the clusters' nodes. It may be empty.
    pub nodes: Vec<IpAddr>,
    /// All nodes of all clusters. They alone may reach an address through another pool's interface.
    pub all_nodes: BTreeSet<IpAddr>,
    /// The IP families of the pools.
    pub families: BTreeSet<Family>,
    /// Each host's SSH ports, by its listed address.
    pub ssh_ports: BTreeMap<IpAddr, BTreeSet<u16>>,
}

impl Layout {
    /// The one address in the VRRP adverts. It marks the active host, and must never change, since
    /// hosts that disagree on it ignore each other.
    pub fn anchor(&self) -> IpAddr {
        let id = self.router_id;
        if self.hosts.keys().all(IpAddr::is_ipv4) {
            Ipv4Addr::new(169, 254, 77, id).into()
        } else {
            Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0x77, id.into()).into()
        }
    }

    /// The TCP ports that no balancer can have on this host.
    pub fn held_ports(&self, host: IpAddr, report: &Report) -> BTreeSet<u16> {
        report.held_ports(self.ssh_ports.get(&host).into_iter().flatten().copied())
    }
}
