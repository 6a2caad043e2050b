//! The table `inet mooring`. It carries UDP, and keeps the host's own services off the balancers'
//! addresses. `watch.pl` fills the chain of each UDP listener with the backends that are alive.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{HostLayout, direct, multi_interface, text, udp_counters};
use crate::{
    haproxy,
    model::{Algorithm, Backend, Config, Family, Listener, Protocol, Role},
    providers::hosts::{
        layout::Layout,
        ledger::{Ledger, Record},
        shares,
    },
};

pub const FAMILIES: [Family; 2] = [Family::V4, Family::V6];

pub fn keyword(family: Family) -> &'static str {
    match family {
        Family::V4 => "ip",
        Family::V6 => "ip6",
    }
}

pub fn address_type(family: Family) -> &'static str {
    match family {
        Family::V4 => "ipv4_addr",
        Family::V6 => "ipv6_addr",
    }
}

/// A UDP listener on one address, with the backends of that family.
struct Route<'a> {
    id: &'a str,
    record: &'a Record,
    listener: &'a Listener,
    address: IpAddr,
    backends: Vec<&'a Backend>,
}

impl Route<'_> {
    fn chain(&self) -> String {
        let family = keyword(Family::of(self.address));
        format!("udp_{}_{}_{family}", self.id, self.listener.port)
    }
}

fn routes(ledger: &Ledger) -> Vec<Route<'_>> {
    let mut routes = Vec::new();
    for (id, record) in ledger.live() {
        let udp = record.config.listeners.iter();
        for listener in udp.filter(|it| it.protocol == Protocol::Udp && !it.direct) {
            routes.extend(record.addresses.iter().map(|address| {
                Route {
                    id,
                    record,
                    listener,
                    address: *address,
                    backends: (listener.backends.iter())
                        .filter(|it| it.address.is_ipv4() == address.is_ipv4())
                        .collect(),
                }
            }));
        }
    }
    routes.retain(|route| !route.backends.is_empty());
    routes
}

/// How a UDP or direct flow picks its backend: by a hash of the client's address, or round robin.
pub fn choice(config: &Config) -> &'static str {
    match config.tuning.algorithm {
        Some(Algorithm::SourceHash) => "hash",
        _ => "round-robin",
    }
}

/// For `watch.pl`: `CHAIN FAMILY ADDRESS PORT PROXY CHOICE ADDRESS,PORT,WEIGHT,CORDONED...`.
pub fn udp_table(ledger: &Ledger) -> String {
    let line = |route: Route| {
        let choice = choice(&route.record.config);
        let backends = route.backends.iter();
        let backends = backends.map(|it| {
            let is_cordoned = u8::from(it.role == Role::Cordoned);
            format!(" {},{},{},{is_cordoned}", it.address, it.port, it.weight)
        });
        format!(
            "{} {} {} {} {}-{} {choice}{}",
            route.chain(),
            keyword(Family::of(route.address)),
            route.address,
            route.listener.port,
            route.id,
            haproxy::backend_name(route.listener),
            backends.collect::<String>()
        )
    };
    text(routes(ledger).into_iter().map(line))
}

/// For `watch.pl` and `health.pl`: `ADDRESS ID NAMESPACE`.
pub fn namespaces(ledger: &Ledger) -> String {
    text(ledger.live().flat_map(|(id, record)| {
        let namespace = shares::namespace_key(record);
        (record.addresses.iter()).map(move |address| format!("{address} {id} {namespace}"))
    }))
}

pub fn rules(ledger: &Ledger, layout: &Layout, host_layout: &HostLayout) -> String {
    let routes = routes(ledger);
    let mut lines = vec![
        "# Written by Mooring, which undoes any edit.".to_owned(),
        "table inet mooring".into(),
        "delete table inet mooring".into(),
        "table inet mooring {".into(),
    ];
    for route in &routes {
        lines.extend(block("chain", &route.chain(), []));
    }
    for family in FAMILIES {
        lines.extend(of_family(family, ledger, &routes, host_layout));
    }
    lines.extend(fixed_chains(layout, host_layout));
    lines.extend(multi_interface::chains(layout, host_layout));
    lines.extend(direct::drop_stray_packets(ledger));
    lines.push("}".into());
    lines.extend(multi_interface::arp_table(layout, host_layout));
    lines.extend(udp_counters::table());
    text(lines)
}

fn of_family(
    family: Family,
    ledger: &Ledger,
    routes: &[Route],
    host_layout: &HostLayout,
) -> Vec<String> {
    let ip = keyword(family);
    let is_ours = |address: &&IpAddr| Family::of(**address) == family;
    let (mut lines, mut floating, mut tcp, mut guards) = (vec![], vec![], vec![], vec![]);
    for (id, record) in ledger.live() {
        let Some(address) = record.addresses.iter().find(is_ours) else {
            continue;
        };
        floating.push(*address);
        let listeners = record.config.listeners.iter().filter(|it| !it.direct);
        let open = (listeners.clone()).filter(|it| {
            it.protocol == Protocol::Tcp && !host_layout.held_ports.contains(&it.port)
        });
        tcp.extend(open.map(|it| format!("{address} . {}", it.port)));
        let ranges = &record.config.source_ranges;
        if !ranges.is_empty() && listeners.clone().any(|it| it.protocol == Protocol::Udp) {
            let chain = format!("guard_{id}_{ip}");
            lines.extend(block("chain", &chain, guard(family, ranges)));
            guards.push(format!("{address} : jump {chain}"));
        }
    }
    // A deleted balancer's address stays protected, since it leaves the interface a moment after
    // its rules do.
    floating.extend(
        ledger
            .deleted()
            .flat_map(|(_, it)| it.addresses())
            .filter(is_ours),
    );
    floating.sort_unstable();
    floating.dedup();
    let floating = floating.iter().map(ToString::to_string).collect();
    let udp = routes.iter().filter(|it| is_ours(&&it.address));
    let udp = udp.map(|it| {
        format!(
            "{} . {} : jump {}",
            it.address,
            it.listener.port,
            it.chain()
        )
    });
    // Short timeouts for new UDP flows past a listener's usual rate. The kernel gives a flow the long
    // one once it has had a reply and is still active after 2 s.
    let brief = [
        "protocol udp".into(),
        format!("l3proto {ip}"),
        "policy = { unreplied: 3, replied: 120 }".into(),
    ];
    lines.extend(block("ct timeout", &format!("brief_{ip}"), brief));
    for (kind, name, rest_of_type, elements) in [
        ("set", "floating", "", floating),
        ("set", "tcp", " . inet_service", tcp),
        ("map", "guards", " : verdict", guards),
        ("map", "udp", " . inet_service : verdict", udp.collect()),
    ] {
        let of_type = format!("{}{rest_of_type}", address_type(family));
        lines.extend(set(kind, &format!("{name}_{ip}"), &of_type, elements));
    }
    lines
}

/// The ranges of one family, merged, since nftables refuses a set whose ranges overlap.
pub fn admitted_ranges(family: Family, ranges: &[IpNet]) -> Vec<String> {
    let ranges = ranges.iter().filter(|it| Family::of(it.addr()) == family);
    let ranges = IpNet::aggregate(&ranges.copied().collect());
    ranges.iter().map(ToString::to_string).collect()
}

fn guard(family: Family, ranges: &[IpNet]) -> Vec<String> {
    let ranges = admitted_ranges(family, ranges);
    let admitted = format!(
        "{} saddr {{ {} }} return",
        keyword(family),
        ranges.join(", ")
    );
    let admitted = (!ranges.is_empty()).then_some(admitted);
    admitted.into_iter().chain(["drop".into()]).collect()
}

/// Drops adverts from any machine but the peers. VRRP has no authentication, and such an advert
/// could take the addresses down.
fn drop_foreign_adverts(
    family: Family,
    layout: &Layout,
    host_layout: &HostLayout,
) -> Option<String> {
    let instances = (host_layout.instances.iter()).filter(|it| Family::of(it.source) == family);
    instances.clone().next()?;
    let peers: Vec<_> = (instances.flat_map(|it| &it.peers).map(ToString::to_string)).collect();
    let senders = match peers.is_empty() {
        true => format!("meta nfproto {}", family.to_string().to_lowercase()),
        false => format!("{} saddr != {{ {} }}", keyword(family), peers.join(", ")),
    };
    let id = layout.router_id;
    Some(format!("meta l4proto 112 @th,8,8 {id} {senders} drop"))
}

fn fixed_chains(layout: &Layout, host_layout: &HostLayout) -> Vec<String> {
    let both = |rule: &str| FAMILIES.map(|it| rule.replace("IP", keyword(it))).to_vec();
    let plain = |rules: &[&str]| rules.iter().copied().map(String::from).collect::<Vec<_>>();
    let hook = |spec: &str| vec![format!("type {spec}; policy accept;")];
    let chains = [
        // Filled by `watch.pl` if it had to turn forwarding on.
        ("others", vec![]),
        // Filled by `watch.pl` while a namespace has its share of the tracked connections.
        (
            "over_share",
            vec![hook("filter hook prerouting priority -150")],
        ),
        (
            "floating",
            vec![
                plain(&["tcp flags & (syn | ack) != syn accept"]),
                both("IP daddr . tcp dport @tcp_IP accept"),
                plain(&[
                    "meta l4proto { 1, 58 } accept",
                    "meta l4proto tcp reject with tcp reset",
                    "reject",
                ]),
            ],
        ),
        // Every datagram passes here, so narrower ranges end the flows that they exclude.
        (
            "admission",
            vec![
                hook("filter hook prerouting priority -250"),
                both("meta l4proto udp IP daddr vmap @guards_IP"),
            ],
        ),
        (
            "prerouting",
            vec![
                hook("nat hook prerouting priority -101"),
                both("IP daddr . udp dport vmap @udp_IP"),
            ],
        ),
        (
            "input",
            vec![
                hook("filter hook input priority -1"),
                both("IP daddr @floating_IP goto floating"),
                FAMILIES
                    .into_iter()
                    .filter_map(|it| drop_foreign_adverts(it, layout, host_layout))
                    .collect(),
            ],
        ),
        (
            "forward",
            vec![
                hook("filter hook forward priority -1"),
                both("ct status dnat ct original IP daddr @floating_IP accept"),
                plain(&["jump others"]),
            ],
        ),
        (
            "postrouting",
            vec![
                hook("nat hook postrouting priority 99"),
                both("ct status dnat ct original IP daddr @floating_IP masquerade"),
            ],
        ),
    ];
    let chains = chains.into_iter();
    (chains.flat_map(|(name, rules)| block("chain", name, rules.concat()))).collect()
}

pub fn set(kind: &str, name: &str, of_type: &str, elements: Vec<String>) -> Vec<String> {
    let elements = (!elements.is_empty())
        .then(|| format!("elements = {{ {} }}", elements.join(",\n            ")));
    block(
        kind,
        name,
        [format!("type {of_type}")].into_iter().chain(elements),
    )
}

pub fn block(kind: &str, name: &str, body: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = vec![format!("    {kind} {name} {{")];
    lines.extend(body.into_iter().map(|line| format!("        {line}")));
    lines.push("    }".into());
    lines
}
