//! Checks whether the hosts can forward a balancer directly.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use ipnet::IpNet;

use super::view::{HostView, View};
use crate::model::{Config, Listener};

/// kube-proxy follows a change of a Service within about a second.
pub const KUBE_PROXY_DELAY: Duration = Duration::from_secs(2);
const NODES_NAMED: usize = 5;

/// The subnets on which every host that answers can forward directly.
pub fn subnets(view: &View) -> Vec<IpNet> {
    let of_host = |host: &HostView| {
        let subnets = host.report.subnets.iter().map(|(_, it)| *it);
        BTreeSet::from_iter(subnets.filter(|_| host.report.direct.unsupported.is_none()))
    };
    let common = view.answering().map(of_host).reduce(|all, one| &all & &one);
    common.into_iter().flatten().collect()
}

/// Whether `wanted` makes a listener direct that a proxy serves in `running`.
pub fn is_switch(running: &Config, wanted: &Config) -> bool {
    switching(running, wanted).next().is_some()
}

fn switching<'a>(running: &'a Config, wanted: &'a Config) -> impl Iterator<Item = &'a Listener> {
    let is_proxied = |it: &Listener| !it.direct && !it.backends.is_empty();
    (wanted.listeners.iter())
        .filter(move |it| it.direct && running.listener(it.key()).is_some_and(is_proxied))
}

/// Why `wanted` cannot replace `running`, if it cannot. `running` is empty for a new balancer.
pub fn objection(view: &View, running: &Config, wanted: &Config) -> Option<String> {
    let is_first = wanted.has_direct_listener() && !running.has_direct_listener();
    view.answering().find_map(|host| {
        let address = host.address;
        if let Some(why) = host.report.direct.unsupported.as_ref().filter(|_| is_first) {
            return Some(format!("host {address} cannot forward directly: {why}"));
        }
        let is_cut_off = |it: &&Listener| !it.backends.is_empty() && !it.backends.iter().any(|it| is_neighbour(host, it.address));
        let (port, protocol) = switching(running, wanted).find(is_cut_off)?.key();
        Some(format!(
            "port {port}/{protocol} cannot turn Direct, since none of its nodes is on a subnet of host {address}"
        ))
    })
}

pub fn notes(view: &View, config: &Config) -> Vec<String> {
    let direct = config.listeners.iter().filter(|it| it.direct);
    let nodes: BTreeSet<_> = direct
        .flat_map(|it| &it.backends)
        .map(|it| it.address)
        .collect();
    let mut notes = Vec::new();
    for host in view.answering().filter(|_| config.has_direct_listener()) {
        let (address, report) = (host.address, &host.report.direct);
        if report.has_failed {
            let why = (report.unsupported.as_deref())
                .unwrap_or("nftables refuses the rules, see journalctl -u mooring-watch there");
            notes.push(format!("host {address} cannot forward directly: {why}"));
        }
        if report.is_full {
            notes.push(format!(
                "host {address} has no room to remember more flows: they are served, but a change of nodes may end them"
            ));
        }
        let distant = nodes.iter().filter(|it| !is_neighbour(host, **it));
        let mut distant: Vec<_> = distant.map(ToString::to_string).collect();
        if distant.len() > NODES_NAMED {
            let more = distant.split_off(NODES_NAMED).len();
            distant.push(format!("{more} more"));
        }
        if !distant.is_empty() {
            notes.push(format!(
                "host {address} leaves out the nodes at {}: forwarding: Direct reaches only those on its own subnets",
                distant.join(", ")
            ));
        }
    }
    notes
}

fn is_neighbour(host: &HostView, node: IpAddr) -> bool {
    host.report.subnets.iter().any(|(_, it)| it.contains(&node))
}
