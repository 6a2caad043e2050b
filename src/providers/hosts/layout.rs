//! What a host's files depend on, besides the balancers and the host's own report. Clusters that
//! share the hosts have the same layout whatever their flags, so they write the same bytes.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use super::{ledger::Ledger, report::Report, settings::Settings};
use crate::model::Family;

const MOST_NODES: usize = 16;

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
    pub fn new<'a>(
        settings: &Settings,
        ledger: &Ledger,
        report_of: impl Fn(IpAddr) -> Option<&'a Report>,
    ) -> Self {
        let second_addresses = |host| {
            let found = report_of(host).zip(settings.interface.as_deref());
            found.map_or_else(Vec::new, |(report, name)| report.second_addresses(name))
        };
        let listeners = ledger.live().flat_map(|(_, it)| &it.config.listeners);
        let nodes: BTreeSet<_> = (listeners.flat_map(|it| &it.backends))
            .map(|it| it.address)
            .collect();
        let machines = settings.machines.iter();
        Self {
            hosts: (machines.clone())
                .map(|it| (it.address, second_addresses(it.address)))
                .collect(),
            router_id: settings.router_id,
            interface: settings.interface.clone(),
            nodes: nodes.into_iter().take(MOST_NODES).collect(),
            families: ([Family::V4, Family::V6].into_iter())
                .filter(|it| settings.pools.has(*it))
                .collect(),
            ssh_ports: machines.map(|it| (it.address, [it.port].into())).collect(),
        }
    }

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
