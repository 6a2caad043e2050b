//! The nftables rules for a host whose pools are on several interfaces. They keep the networks
//! apart, which Linux does not: it accepts a packet and answers ARP for any of its addresses on any
//! interface, and routes a reply by its destination alone.

use std::net::IpAddr;

use super::{
    HostLayout,
    nftables::{FAMILIES, address_type, block, keyword, set},
};
use crate::{digest, model::Family, providers::hosts::layout::Layout};

/// The first byte of Mooring's connection marks, by which `Replies.pm` and `uninstall.sh` recognise
/// them.
const MARKS: u64 = 0x4d00_0000;

/// Each interface with the mark for connections that arrive on it. The mark depends only on the
/// name, so open connections keep their route when the pools change.
pub fn marks<'a>(host_layout: &'a HostLayout) -> impl Iterator<Item = (&'a str, u64)> {
    let interfaces = host_layout
        .interfaces
        .iter()
        .filter(|_| host_layout.has_several_interfaces());
    interfaces.map(|it| (*it, MARKS | digest::number(it.as_bytes()) & 0xff_ffff))
}

/// Each balancer address, paired with each pool interface other than its own.
fn foreign(family: Family, host_layout: &HostLayout) -> Vec<String> {
    let floating = (host_layout.floating.iter()).filter(|(it, _)| Family::of(*it) == family);
    let pairs = floating.flat_map(|(address, own)| {
        let others = host_layout.interfaces.iter().filter(move |it| *it != own);
        others.map(move |it| format!("{address} . \"{it}\""))
    });
    pairs.collect()
}

fn nodes(family: Family, layout: &Layout) -> impl Iterator<Item = &IpAddr> {
    (layout.all_nodes.iter()).filter(move |it| Family::of(**it) == family)
}

/// The chains for the table `inet mooring`.
pub fn chains(layout: &Layout, host_layout: &HostLayout) -> Vec<String> {
    if !host_layout.has_several_interfaces() {
        return Vec::new();
    }
    let hook = |spec: &str| format!("type {spec}; policy accept;");
    // Runs before conntrack, so that every packet passes here, and a dropped one creates no entry.
    let mut borders = vec![hook("filter hook prerouting priority -260")];
    // Runs after the usual priority of an operator's own marks, which are left alone.
    let mut arrivals = vec![hook("filter hook prerouting priority -140")];
    let (mut lines, mut crossing) = (Vec::new(), Vec::new());
    for family in FAMILIES {
        let (ip, address) = (keyword(family), address_type(family));
        let (pair, foreign) = (format!("{address} . ifname"), foreign(family, host_layout));
        lines.extend(set("set", &format!("foreign_{ip}"), &pair, foreign));
        let nodes = nodes(family, layout).map(ToString::to_string).collect();
        lines.extend(set("set", &format!("nodes_{ip}"), address, nodes));
        borders.push(format!("{ip} daddr . iifname @foreign_{ip} goto crossing"));
        // A source address can be forged, so a node's counts only on the interface through which
        // the host reaches that node.
        crossing.push(format!(
            "{ip} saddr @nodes_{ip} fib saddr . iif oif exists accept"
        ));
        arrivals.extend(marks(host_layout).map(|(interface, mark)| {
            format!(
                "ct mark 0 iifname \"{interface}\" {ip} daddr @floating_{ip} ct direction original ct mark set {mark:#x}"
            )
        }));
    }
    crossing.push("drop".into());
    let marks: Vec<_> = marks(host_layout)
        .map(|(_, it)| format!("{it:#x}"))
        .collect();
    let reply = format!(
        "ct direction reply ct mark {{ {} }} meta mark set ct mark",
        marks.join(", ")
    );
    // Replies need marking in two hooks: a UDP backend's are forwarded, and HAProxy's are the
    // host's own output.
    arrivals.push(reply.clone());
    let replies = vec![hook("route hook output priority -140"), reply];
    for (name, rules) in [
        ("crossing", crossing),
        ("borders", borders),
        ("arrivals", arrivals),
        ("replies", replies),
    ] {
        lines.extend(block("chain", name, rules));
    }
    lines
}

/// The table `arp mooring`. IPv6 needs none: it answers only for the addresses of the interface.
pub fn arp_table(layout: &Layout, host_layout: &HostLayout) -> Vec<String> {
    let mut lines = vec![
        "table arp mooring".into(),
        "delete table arp mooring".into(),
    ];
    if !host_layout.has_several_interfaces() {
        return lines;
    }
    let neighbours = nodes(Family::V4, layout)
        .filter_map(|it| Some(format!("{it} . \"{}\"", host_layout.links.by_subnet(*it)?)));
    let pair = "ipv4_addr . ifname";
    let rules = [
        "type filter hook input priority 0; policy accept;",
        "arp saddr ip . iifname @nodes accept",
        "arp operation request arp daddr ip . iifname @foreign drop",
    ];
    lines.push("table arp mooring {".into());
    lines.extend(set(
        "set",
        "foreign",
        pair,
        foreign(Family::V4, host_layout),
    ));
    lines.extend(set("set", "nodes", pair, neighbours.collect()));
    lines.extend(block("chain", "input", rules.map(String::from)));
    lines.push("}".into());
    lines
}
