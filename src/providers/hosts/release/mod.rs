//! Every file that one host gets. It is a function of the ledger, so a host needs no history.
//!
//! Apart from the ledger, the files are made of numbers, addresses, IDs and checked names alone.

mod keepalived;
mod nftables;

use std::{collections::BTreeSet, net::IpAddr};

use super::{ledger::Ledger, settings::Settings};
use crate::{
    digest,
    haproxy::{self, Jail, SharedSite, Tenant},
};

const SITE: SharedSite = SharedSite {
    stats_socket: "/run/mooring/haproxy.sock",
    health_file: "/run/mooring/health",
    jail: Some(Jail {
        user: "haproxy",
        chroot: "/var/lib/haproxy",
    }),
};

const PROGRAMS: [(&str, &str); 5] = [
    ("activate.sh", include_str!("activate.sh")),
    ("watch.pl", include_str!("watch.pl")),
    (
        "mooring-haproxy.service",
        include_str!("mooring-haproxy.service"),
    ),
    (
        "mooring-keepalived.service",
        include_str!("mooring-keepalived.service"),
    ),
    (
        "mooring-watch.service",
        include_str!("mooring-watch.service"),
    ),
];

/// What sets one host apart.
pub struct Place<'a> {
    pub address: IpAddr,
    /// The one that has that address.
    pub interface: &'a str,
    pub held_ports: &'a BTreeSet<u16>,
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
    pub fn new(ledger: &Ledger, settings: &Settings, place: &Place) -> Self {
        let rendered = files(ledger, settings, place);
        let all = (rendered.iter().map(|(name, text)| (*name, text.as_str()))).chain(PROGRAMS);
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
pub fn files(ledger: &Ledger, settings: &Settings, place: &Place) -> [(&'static str, String); 6] {
    let tenants = ledger.live().map(|(id, record)| Tenant {
        name: id,
        addresses: &record.addresses,
        config: &record.config,
    });
    let proxy = haproxy::render_shared(&SITE, tenants, place.held_ports);
    [
        ("ledger.json", ledger.text()),
        ("haproxy.cfg", proxy),
        (
            "keepalived.conf",
            keepalived::config(ledger, settings, place),
        ),
        ("addresses", keepalived::addresses(ledger, settings, place)),
        ("rules.nft", nftables::rules(ledger, settings, place)),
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
