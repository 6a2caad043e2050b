//! Every file that one host gets. It is a function of the ledger, so a host needs no history.
//!
//! Apart from the ledger, the files are made of numbers, addresses, IDs and checked names alone.

mod fitness;
mod instances;
mod keepalived;
mod nftables;
mod proxies;

use std::{collections::BTreeSet, net::IpAddr};

use self::instances::Instance;
use super::{report::Report, stored::Stored};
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
    "health.pl",
    "Announcements.pm",
    "Conntrack.pm",
    "Gateways.pm",
    "Host.pm",
    "Keepalived.pm",
    "Network.pm",
    "Nodes.pm",
    "Servers.pm",
    "Table.pm",
    "Updates.pm",
    "needrestart.conf",
    "mooring-fitness.service",
    "mooring-haproxy@.service",
    "mooring-keepalived.service",
    "mooring-proxies.service",
    "mooring-watch.service",
];

/// What sets one host apart.
struct Place<'a> {
    instances: &'a [Instance<'a>],
    /// The one that gets the balancers' addresses.
    floating_interface: &'a str,
    held_ports: &'a BTreeSet<u16>,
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

/// The ledger comes first.
pub fn files(stored: &Stored, address: IpAddr, report: &Report) -> [(&'static str, String); 8] {
    let (ledger, layout) = (&*stored.served(), &stored.ledger.roster.value.layout());
    let interface = report.interface.as_deref().unwrap_or_default();
    let place = &Place {
        instances: &instances::of(layout, address, interface),
        floating_interface: layout.interface.as_deref().unwrap_or(interface),
        held_ports: &layout.held_ports(address, report),
    };
    [
        ("ledger.json", stored.text()),
        ("balancers", proxies::files(ledger, report, place)),
        ("namespaces", nftables::namespaces(ledger)),
        ("keepalived.conf", keepalived::config(ledger, layout, place)),
        ("addresses", keepalived::addresses(ledger, place)),
        ("fitness", fitness::settings(ledger, layout, place)),
        ("rules.nft", nftables::rules(ledger, layout, place)),
        ("udp", nftables::udp_table(ledger)),
    ]
}

/// As `sha256sum | cut -c -16` gives it.
fn short_sha256(text: &str) -> String {
    format!("{:016x}", digest::number(text.as_bytes()))
}

fn text(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| line + "\n").collect()
}
