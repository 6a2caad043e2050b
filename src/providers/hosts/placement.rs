//! Which interface of a host gets an address.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{
    ledger::{Ledger, Record},
    report::Report,
    roster::Roster,
    settings::is_interface_name,
};
use crate::model::addresses::{DEFAULT_POOL, Pool, Pools};

/// How a pool chooses its interface. If that gives none, an address goes on `--hosts-interface`, or
/// else on the interface with the host's listed address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Placement {
    /// For the default pool: `--hosts-interface` if it is set, else by subnet.
    #[default]
    Default,
    BySubnet,
    Named(String),
}

/// A range of addresses with one placement.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub first: IpAddr,
    pub last: IpAddr,
    pub placement: Placement,
}

/// What is known of one host's interfaces. It is kept when an interface loses its address, since a
/// host whose link is down must count as unfit, and must not move that network's addresses to
/// another interface.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Links {
    /// The interface with the listed address.
    pub listed: String,
    /// Each subnet with its interface.
    pub subnets: BTreeMap<IpNet, String>,
    /// For the other interfaces, the host's own addresses that adverts can come from.
    pub sources: BTreeMap<String, Vec<IpAddr>>,
}

impl Placement {
    pub fn of(pool: &Pool) -> Self {
        match &pool.interface {
            Some(name) => Self::Named(name.clone()),
            None if pool.name == DEFAULT_POOL => Self::Default,
            None => Self::BySubnet,
        }
    }

    /// Whether the interface name is safe in a configuration file.
    pub fn is_valid(&self) -> bool {
        !matches!(self, Self::Named(name) if !is_interface_name(name))
    }
}

impl Span {
    pub fn of_pools(pools: &Pools) -> Vec<Self> {
        let spans = pools.iter().flat_map(|pool| {
            pool.ranges.iter().map(|range| Self {
                first: *range.start(),
                last: *range.end(),
                placement: Placement::of(pool),
            })
        });
        spans.collect()
    }

    /// A span for each address of a live balancer, whose pool may no longer exist.
    pub fn of_balancers(ledger: &Ledger) -> impl Iterator<Item = Self> {
        ledger.live().flat_map(|(_, record)| record.spans())
    }

    fn overlaps(&self, subnet: &IpNet) -> bool {
        self.first <= subnet.broadcast() && subnet.network() <= self.last
    }
}

impl Record {
    pub fn placement(&self, address: IpAddr) -> &Placement {
        self.interfaces.get(&address).unwrap_or(&Placement::Default)
    }

    /// One span for each address.
    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.addresses.iter().map(|address| Span {
            first: *address,
            last: *address,
            placement: self.placement(*address).clone(),
        })
    }

    /// Updates the placements from the pools. An address that is in no pool any more stays where it
    /// is.
    pub fn follow(&mut self, pools: &Pools) {
        self.interfaces = self.placements(pools);
    }

    fn placements(&self, pools: &Pools) -> BTreeMap<IpAddr, Placement> {
        let placed = self.addresses.iter().map(|address| {
            let now = pools.of(*address).map(Placement::of);
            let placement = now.unwrap_or_else(|| self.placement(*address).clone());
            (*address, placement)
        });
        placed.filter(|(_, it)| *it != Placement::Default).collect()
    }
}

/// Updates the interface placement of this cluster's live balancers from its pools. No address
/// changes.
pub fn follow_pools(ledger: &mut Ledger, cluster: &str, pools: &Pools) {
    let outdated = (ledger.live())
        .filter(|(_, it)| it.mark.cluster() == cluster && it.placements(pools) != it.interfaces);
    let outdated: Vec<_> = outdated.map(|(id, it)| (id.clone(), it.clone())).collect();
    for (id, mut record) in outdated {
        record.follow(pools);
        ledger.set_record(&id, record);
    }
}

/// A note for each host that lacks the second network on which another host has one of this
/// balancer's addresses.
pub fn notes(roster: &Roster, record: &Record) -> Vec<String> {
    let configured = roster.network.interface.as_deref();
    let mut notes = Vec::new();
    for address in record.addresses.iter().copied() {
        let placement = record.placement(address);
        let is_aside = |it: &Links| it.interface(address, placement, configured) != it.listed;
        let is_apart = |it: &Links| is_aside(it) && it.by_subnet(address).is_some();
        if !roster.links.values().any(is_apart) {
            continue;
        }
        let lacking = (roster.links.iter())
            .filter(|(_, it)| !is_aside(it) && it.by_subnet(address).is_none());
        notes.extend(lacking.map(|(host, Links { listed, .. })| {
            format!(
                "host {host} is not on the subnet of {address}, and puts it on {listed}: give that host an address there, or name the pool's interface"
            )
        }));
    }
    notes
}

impl Links {
    /// These links updated from the host's report, keeping only what matters for `spans`.
    /// `configured` is `--hosts-interface`.
    pub fn updated(&self, report: &Report, spans: &[Span], configured: Option<&str>) -> Self {
        let mut links = self.clone();
        if let Some(listed) = &report.interface {
            links.listed.clone_from(listed);
        }
        let is_needed = |subnet: &IpNet| spans.iter().any(|it| it.overlaps(subnet));
        let mut seen: Vec<_> = (report.subnets.iter())
            .filter(|(name, subnet)| name != "lo" && is_interface_name(name) && is_needed(subnet))
            .collect();
        // If two interfaces are on one subnet, the last in this order wins.
        seen.sort_by_key(|(name, it)| (self.subnets.get(it) == Some(name), *name == links.listed));
        // A subnet that is no longer reported is kept until a new one overlaps it.
        let is_replaced = |old: &IpNet| {
            let mut new = seen.iter().filter(|(_, it)| !self.subnets.contains_key(it));
            new.any(|(_, it)| it.contains(old) || old.contains(it))
        };
        (links.subnets).retain(|it, _| is_needed(it) && !is_replaced(it));
        (links.subnets).extend(seen.iter().map(|(name, it)| (*it, name.clone())));

        let interfaces = links.interfaces(spans, configured).into_iter();
        let sources = interfaces
            .filter(|it| *it != links.listed)
            .filter_map(|it| {
                let now = Some(report.second_addresses(it)).filter(|it| !it.is_empty());
                Some((it.into(), now.or_else(|| self.sources.get(it).cloned())?))
            });
        links.sources = sources.collect();
        links
    }

    /// The interface of the narrowest subnet that contains the address.
    pub fn by_subnet(&self, address: IpAddr) -> Option<&str> {
        let having = self.subnets.iter().filter(|(it, _)| it.contains(&address));
        let narrowest = having.max_by_key(|(it, _)| it.prefix_len());
        narrowest.map(|(_, name)| name.as_str())
    }

    pub fn interface<'a>(
        &'a self,
        address: IpAddr,
        placement: &'a Placement,
        configured: Option<&'a str>,
    ) -> &'a str {
        let chosen = match placement {
            Placement::Named(name) => Some(name.as_str()),
            Placement::Default => configured.or_else(|| self.by_subnet(address)),
            Placement::BySubnet => self.by_subnet(address).or(configured),
        };
        chosen.unwrap_or(&self.listed)
    }

    /// One sample address for each part of the spans that may go on a different interface.
    pub fn samples<'a>(
        &'a self,
        spans: &'a [Span],
    ) -> impl Iterator<Item = (IpAddr, &'a Placement)> {
        spans.iter().flat_map(|span| {
            let subnets = self.subnets.keys().filter(|it| span.overlaps(it));
            let starts = subnets.map(|it| it.network().max(span.first));
            let addresses = [span.first, span.last].into_iter().chain(starts);
            addresses.map(|it| (it, &span.placement))
        })
    }

    /// The interfaces that get any of these addresses.
    pub fn interfaces<'a>(
        &'a self,
        spans: &'a [Span],
        configured: Option<&'a str>,
    ) -> BTreeSet<&'a str> {
        let samples = self.samples(spans);
        (samples.map(|(address, placement)| self.interface(address, placement, configured)))
            .collect()
    }

    /// Whether all the interface names are safe in a configuration file.
    pub fn is_valid(&self) -> bool {
        let mut names = (self.subnets.values().chain(self.sources.keys())).chain([&self.listed]);
        names.all(|it| is_interface_name(it))
    }
}
