//! keepalived's file. The first VRRP instance carries every address, and any others move with it.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{HostLayout, instances::Instance, text};
use crate::providers::hosts::layout::Layout;

/// `fitness.pl` adds the rank to this, or lowers it while the host is impaired.
pub const BASE_PRIORITY: u8 = 100;

/// The tracked files, each with its path and weight. If a file of weight 0 holds anything but 0,
/// the host gives up the addresses.
const TRACKED: [(&str, &str, u8); 3] = [
    ("haproxy-down", "/run/mooring/haproxy-down", 0),
    ("standby", "/run/mooring/standby", 0),
    ("fitness", "/run/mooring.priority", 1),
];

const GLOBAL: [&str; 7] = [
    "vrrp_version 3",
    "vrrp_higher_prio_send_advert true",
    "vrrp_notify_fifo /run/mooring/vrrp.fifo",
    // A switch may drop a burst of announcements. `Announcements.pm` repeats them.
    "vrrp_garp_interval 0.001",
    "vrrp_gna_interval 0.001",
    "vrrp_garp_master_repeat 1",
    "vrrp_garp_master_delay 0",
];

fn on(address: IpAddr, interface: &str) -> String {
    format!("{} dev {interface}", IpNet::from(address))
}

/// Marks an IPv6 address as deprecated, so that it is never the source of a connection to a
/// backend.
fn deprecated_on(address: IpAddr, interface: &str) -> String {
    match address {
        IpAddr::V4(_) => on(address, interface),
        IpAddr::V6(_) => on(address, interface) + " preferred_lft 0",
    }
}

/// The file `addresses`, in the form that `ip address del` takes, with the anchors first.
pub fn addresses(host_layout: &HostLayout) -> String {
    let anchors = host_layout
        .instances
        .iter()
        .map(|it| on(it.anchor, it.interface));
    let floating = host_layout.floating.iter();
    text(anchors.chain(floating.map(|(it, interface)| on(*it, interface))))
}

pub fn config(layout: &Layout, host_layout: &HostLayout) -> String {
    let mut lines = vec!["# Written by Mooring, which undoes any edit.".to_owned()];
    lines.extend(block("global_defs", GLOBAL.map(String::from)));
    for (name, path, weight) in TRACKED {
        let body = [format!("file {path}"), format!("weight {weight}")];
        lines.extend(block(&format!("track_file {name}"), body));
    }
    if host_layout.instances.len() > 1 {
        let mut body = block(
            "group",
            host_layout.instances.iter().map(|it| it.name.clone()),
        );
        body.push("sync_group_tracking_weight".into());
        lines.extend(block("vrrp_sync_group mooring", body));
    }
    for (index, instance) in host_layout.instances.iter().enumerate() {
        let mut body = adverts(instance, layout);
        if index == 0 {
            body.extend(balancer_addresses(host_layout));
        }
        // With one pool interface, a host that loses its link can serve nothing. With several,
        // `fitness.pl` weighs each, since a switch that fails for all hosts must not take the other
        // pools down.
        if host_layout.has_several_interfaces() {
            body.extend((index > 0).then(|| "dont_track_primary".into()));
        } else if index == 0 {
            let other = (host_layout.interfaces.iter()).filter(|it| **it != instance.interface);
            body.extend(block("track_interface", other.map(ToString::to_string)));
        }
        lines.extend(block(&format!("vrrp_instance {}", instance.name), body));
    }
    text(lines)
}

fn adverts(instance: &Instance, layout: &Layout) -> Vec<String> {
    let mut lines = vec![
        "state BACKUP".into(),
        format!("interface {}", instance.interface),
        format!("virtual_router_id {}", layout.router_id),
        format!("priority {BASE_PRIORITY}"),
        "advert_int 0.2".into(),
        format!("unicast_src_ip {}", instance.source),
        "unicast_ttl 255".into(),
    ];
    // With no peer keepalived would multicast, so a single host sends to itself. Its nftables rules
    // drop those adverts.
    let alone = instance.peers.is_empty().then_some(&instance.source);
    let peers = instance.peers.iter().chain(alone);
    // `min_ttl` ignores adverts that have passed a router. It is left off between listed IPv6
    // addresses, where hosts of format version 1 send with the default hop limit and must be heard
    // during an upgrade.
    let is_checked = instance.source.is_ipv4() || instance.anchor != layout.anchor();
    let check = if is_checked { " min_ttl 255" } else { "" };
    let peers = peers.map(|it| format!("{it}{check}"));
    lines.extend(block("unicast_peer", peers));
    let anchor = deprecated_on(instance.anchor, instance.interface);
    lines.extend(block("virtual_ipaddress", [anchor]));
    lines.extend(block("track_file", TRACKED.map(|(name, ..)| name.into())));
    lines
}

/// The balancers' addresses. They are excluded from adverts, so that hosts with different lists
/// still accept each other's.
fn balancer_addresses(host_layout: &HostLayout) -> Vec<String> {
    // Without `no_track`, keepalived would give up all addresses if one were deleted. `fitness.pl`
    // restores it instead.
    let floating = host_layout.floating.iter();
    let floating = floating.map(|(it, interface)| deprecated_on(*it, interface) + " no_track");
    block("virtual_ipaddress_excluded", floating)
}

/// A block with this body, or nothing if the body is empty.
fn block(heading: &str, body: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<_> = body.into_iter().map(|it| format!("    {it}")).collect();
    if !lines.is_empty() {
        lines.insert(0, format!("{heading} {{"));
        lines.push("}".into());
    }
    lines
}
