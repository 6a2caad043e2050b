//! What a host's files depend on, besides the balancers and the host's own report. Clusters that
//! share the hosts have the same layout whatever their flags, so they write the same bytes.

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
    /// Of every cluster's pools.
    pub spans: Vec<Span>,
    /// A sample of the clusters' nodes. It may be empty.
    pub nodes: Vec<IpAddr>,
    /// They may reach an address by another pool's interface.
    pub all_nodes: BTreeSet<IpAddr>,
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
