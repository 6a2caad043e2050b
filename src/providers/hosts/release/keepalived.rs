//! One VRRP instance, which carries every address.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Place, text};
use crate::providers::hosts::{layout::Layout, ledger::Ledger, rank};

/// In `/run/mooring`. While one holds anything but 0, the host gives the addresses up.
const TRACKED: [&str; 2] = ["haproxy-down", "standby"];

fn floating(ledger: &Ledger) -> Vec<IpAddr> {
    let addresses = ledger.live().flat_map(|(_, it)| &it.addresses);
    let mut addresses: Vec<_> = addresses.copied().collect();
    addresses.sort_unstable();
    addresses
}

fn on(address: IpAddr, interface: &str) -> String {
    format!("{} dev {interface}", IpNet::from(address))
}

/// As `ip address del` takes them, the anchor first.
pub fn addresses(ledger: &Ledger, layout: &Layout, place: &Place) -> String {
    let interface = layout.interface.as_deref().unwrap_or(place.interface);
    let floating = floating(ledger).into_iter().map(|it| on(it, interface));
    text(
        [on(layout.anchor(), place.interface)]
            .into_iter()
            .chain(floating),
    )
}

pub fn config(ledger: &Ledger, layout: &Layout, place: &Place) -> String {
    let tracked = TRACKED.map(|name| {
        format!("track_file {name} {{\n    file /run/mooring/{name}\n    weight 0\n}}")
    });
    let peers = layout.hosts.keys().filter(|it| **it != place.address);
    let peers: Vec<_> = peers.map(|it| it.to_string()).collect();
    let interface = layout.interface.as_deref().unwrap_or(place.interface);
    // A deprecated address is never the source of a connection to a backend.
    let floating = floating(ledger).into_iter().map(|address| match address {
        IpAddr::V4(_) => on(address, interface),
        IpAddr::V6(_) => on(address, interface) + " preferred_lft 0",
    });
    let anchor = match layout.anchor() {
        anchor @ IpAddr::V4(_) => on(anchor, place.interface) + " scope link",
        anchor @ IpAddr::V6(_) => on(anchor, place.interface),
    };

    let mut lines = vec![
        "# Written by Mooring, which undoes any edit.".to_owned(),
        "global_defs {".into(),
        "    vrrp_version 3".into(),
        "    vrrp_higher_prio_send_advert true".into(),
        "    vrrp_garp_master_refresh 30".into(),
        "}".into(),
    ];
    lines.extend(tracked);
    lines.extend([
        "vrrp_instance mooring {".into(),
        "    state BACKUP".into(),
        format!("    interface {}", place.interface),
        format!("    virtual_router_id {}", layout.router_id),
        format!("    priority {}", rank::priority(ledger.rank.value)),
        "    advert_int 0.2".into(),
        // Ranks differ for a moment while the hosts are written one after another.
        "    preempt_delay 5".into(),
    ]);
    if !peers.is_empty() {
        lines.push(format!("    unicast_src_ip {}", place.address));
    }
    // Adverts leave the excluded addresses out, so hosts whose lists differ still hear each other.
    for (name, items) in [
        ("unicast_peer", peers),
        ("virtual_ipaddress", vec![anchor]),
        ("virtual_ipaddress_excluded", floating.collect()),
        ("track_file", TRACKED.map(String::from).into()),
    ] {
        if !items.is_empty() {
            lines.push(format!("    {name} {{"));
            lines.extend(items.iter().map(|item| format!("        {item}")));
            lines.push("    }".into());
        }
    }
    lines.push("}".into());
    text(lines)
}
