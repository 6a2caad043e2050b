//! The direct listeners, for `Direct.pm` and for the table `inet mooring`.

use std::net::IpAddr;

use super::{
    HostLayout,
    nftables::{FAMILIES, address_type, admitted_ranges, block, choice, keyword, set},
    text,
};
use crate::{
    haproxy,
    model::{Family, Listener},
    providers::hosts::ledger::{Ledger, Record},
};

/// A direct listener on one address.
struct Socket<'a> {
    id: &'a str,
    record: &'a Record,
    listener: &'a Listener,
    address: IpAddr,
}

impl Socket<'_> {
    fn protocol(&self) -> String {
        self.listener.protocol.to_string().to_lowercase()
    }
}

fn sockets(ledger: &Ledger) -> impl Iterator<Item = Socket<'_>> {
    ledger.live().flat_map(|(id, record)| {
        let direct = record.config.listeners.iter().filter(|it| it.direct);
        direct.flat_map(move |listener| {
            record.addresses.iter().map(move |address| Socket {
                id,
                record,
                listener,
                address: *address,
            })
        })
    })
}

/// The file `direct`, with lines of
/// `ID PROTOCOL PORT ADDRESS INTERFACE PROXY CHOICE RANGES ADDRESS,ROLE...`.
pub fn listeners(ledger: &Ledger, host_layout: &HostLayout) -> String {
    let line = |socket: Socket| {
        let (id, listener, address) = (socket.id, socket.listener, socket.address);
        let (config, family) = (&socket.record.config, Family::of(address));
        let placed = host_layout
            .floating
            .binary_search_by_key(&address, |it| it.0);
        let (_, interface) = host_layout.floating.get(placed.ok()?)?;
        let ranges = match admitted_ranges(family, &config.source_ranges).join(",") {
            _ if config.source_ranges.is_empty() => "any".into(),
            ranges if ranges.is_empty() => "none".into(),
            ranges => ranges,
        };
        let backends = (listener.backends.iter()).filter(|it| Family::of(it.address) == family);
        let backends = backends.map(|it| format!(" {},{:?}", it.address, it.role));
        Some(format!(
            "{id} {} {} {address} {interface} {id}-{} {} {ranges}{}",
            socket.protocol(),
            listener.port,
            haproxy::backend_name(listener),
            choice(config),
            backends.collect::<String>()
        ))
    };
    text(sockets(ledger).filter_map(line))
}

/// Drops the packets of direct listeners that reach the host's own stack, which happens only while
/// their forwarding rules are missing. A reset would end a connection that can continue in a
/// moment. Connections that HAProxy accepted before the listener became direct still pass.
pub fn drop_stray_packets(ledger: &Ledger) -> Vec<String> {
    if sockets(ledger).next().is_none() {
        return Vec::new();
    }
    let hook = |spec: &str| format!("type filter hook {spec} priority -2; policy accept;");
    let mut input = vec![
        hook("input"),
        "tcp flags & (syn | ack) != syn accept".into(),
    ];
    let mut output = vec![hook("output")];
    let mut lines = Vec::new();
    for family in FAMILIES {
        let ip = keyword(family);
        let of_family = sockets(ledger).filter(|it| Family::of(it.address) == family);
        let elements = of_family
            .map(|it| format!("{} . {} . {}", it.address, it.protocol(), it.listener.port));
        let of_type = format!("{} . inet_proto . inet_service", address_type(family));
        lines.extend(set(
            "set",
            &format!("direct_{ip}"),
            &of_type,
            elements.collect(),
        ));
        input.push(format!(
            "{ip} daddr . meta l4proto . th dport @direct_{ip} drop"
        ));
        // The kernel's reset for an unknown connection has no ACK, unlike that of a socket.
        output.push(format!(
            "tcp flags & (rst | ack) == rst {ip} saddr . meta l4proto . th sport @direct_{ip} drop"
        ));
    }
    lines.extend(block("chain", "direct_input", input));
    lines.extend(block("chain", "direct_output", output));
    lines
}
