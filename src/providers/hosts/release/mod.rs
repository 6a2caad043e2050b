//! A *release* is the set of all files that one host gets. It is a function of the ledger, so a
//! host needs no history.
//!
//! Apart from the ledger, the files contain no user text: only numbers, addresses, IDs and
//! validated names.

mod direct;
mod fitness;
mod instances;
mod keepalived;
mod multi_interface;
mod nftables;
mod proxies;
mod udp_counters;

use std::{collections::BTreeSet, net::IpAddr};

use self::instances::Instance;
use super::{
    placement::{Links, Span},
    report::Report,
    stored::Stored,
};
use crate::digest;

macro_rules! programs {
    ($($name:literal),+ $(,)?) => { &[$(($name, include_str!($name))),+] };
}

pub const PROGRAMS: &[(&str, &str)] = programs![
    "activate.sh",
    "upgrade.sh",
    "proxies.pl",
    "watch.pl",
    "fitness.pl",
    "flows.pl",
    "health.pl",
    "Announcements.pm",
    "Backends.pm",
    "Buckets.pm",
    "Conntrack.pm",
    "Direct.pm",
    "DirectRules.pm",
    "Flows.pm",
    "Gateways.pm",
    "Host.pm",
    "Keepalived.pm",
    "Netfilter.pm",
    "Network.pm",
    "Nodes.pm",
    "Replies.pm",
    "Servers.pm",
    "Table.pm",
    "Traffic.pm",
    "Updates.pm",
    "needrestart.conf",
    "mooring-fitness.service",
    "mooring-haproxy@.service",
    "mooring-keepalived.service",
    "mooring-proxies.service",
    "mooring-watch.service",
];

/// The parts of the files that differ from host to host.
struct HostLayout<'a> {
    instances: &'a [Instance<'a>],
    links: &'a Links,
    /// The interfaces of the pools, and of any address whose pool is gone.
    interfaces: BTreeSet<&'a str>,
    /// The balancers' addresses, sorted, each with its interface.
    floating: Vec<(IpAddr, &'a str)>,
    held_ports: &'a BTreeSet<u16>,
}

impl HostLayout<'_> {
    fn has_several_interfaces(&self) -> bool {
        self.interfaces.len() > 1
    }
}

pub struct Release {
    /// Each file, after a line `=== NAME`.
    pub bundle: String,
    /// Of the files together, in bytes.
    pub size: usize,
    pub digest: String,
    pub ledger_digest: String,
}

impl Release {
    pub fn new(stored: &Stored, address: IpAddr, report: &Report) -> Self {
        let rendered = files(stored, address, report);
        let all = (rendered.iter().map(|(name, text)| (*name, text.as_str())))
            .chain(PROGRAMS.iter().copied());
        let bundle: String = (all.clone())
            .flat_map(|(name, text)| ["=== ", name, "\n", text])
            .collect();
        Self {
            size: all.map(|(_, text)| text.len()).sum(),
            digest: short_sha256(&bundle),
            ledger_digest: short_sha256(&rendered[0].1),
            bundle,
        }
    }
}

/// The rendered files, the ledger first.
pub fn files(stored: &Stored, address: IpAddr, report: &Report) -> [(&'static str, String); 9] {
    let (ledger, layout) = (&*stored.served(), &stored.ledger.roster.value.layout());
    let held: Vec<_> = Span::of_balancers(ledger).collect();
    let (spans, configured) = (
        &[&layout.spans[..], &held].concat(),
        layout.interface.as_deref(),
    );
    // A repair may be written with a roster that lacks this host's links.
    let known = layout.hosts.get(&address).cloned().unwrap_or_default();
    let links = &known.updated(report, spans, configured);
    let mut floating: Vec<_> = (held.iter())
        .map(|it| {
            (
                it.first,
                links.interface(it.first, &it.placement, configured),
            )
        })
        .collect();
    floating.sort_unstable();
    let host_layout = &HostLayout {
        instances: &instances::of(layout, spans, address, links),
        links,
        interfaces: links.interfaces(spans, configured),
        floating,
        held_ports: &layout.held_ports(address, report),
    };
    [
        ("ledger.json", stored.text()),
        ("balancers", proxies::files(ledger, report, host_layout)),
        ("namespaces", nftables::namespaces(ledger)),
        ("keepalived.conf", keepalived::config(layout, host_layout)),
        ("addresses", keepalived::addresses(host_layout)),
        ("fitness", fitness::settings(ledger, layout, host_layout)),
        ("rules.nft", nftables::rules(ledger, layout, host_layout)),
        ("udp", nftables::udp_table(ledger)),
        ("direct", direct::listeners(ledger, host_layout)),
    ]
}

/// As `sha256sum | cut -c -16` gives it.
fn short_sha256(text: &str) -> String {
    format!("{:016x}", digest::number(text.as_bytes()))
}

fn text(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| line + "\n").collect()
}
