//! What a host's files depend on, besides the balancers and the host's own report. Clusters that
//! share the hosts have the same layout whatever their flags, so they write the same bytes.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use super::report::Report;
use crate::model::Family;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// Every VRRP peer by its listed address, with its own addresses on `interface`: global IPv4
    /// and link-local IPv6. None if they are unknown, or if `interface` has the listed address.
    pub hosts: BTreeMap<IpAddr, Vec<IpAddr>>,
    pub router_id: u8,
    /// Where the balancers' addresses go, if not beside the listed address.
    pub interface: Option<String>,
    /// A sample of the clusters' nodes. It may be empty.
    pub nodes: Vec<IpAddr>,
    /// Of the pools.
    pub families: BTreeSet<Family>,
    /// By listed address.
    pub ssh_ports: BTreeMap<IpAddr, BTreeSet<u16>>,
}

impl Layout {
    /// The address that adverts name. It marks the active host, and must never change: hosts that
    /// differ in it ignore each other.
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
