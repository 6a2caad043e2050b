//! One route for each pod CIDR, through its node's address.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use crate::{
    api::objects::Node,
    model::{AddressKind, Route},
};

/// For each of a node's pod CIDRs, its route or why it has none.
pub type NodeRoutes = Vec<Result<Route, String>>;

/// The routes of each node that has pod CIDRs. If two nodes have the same CIDR, the newer gets the
/// route, since the older is probably being removed.
pub fn wanted<'a>(
    nodes: impl Iterator<Item = &'a Node>,
    cluster_cidrs: &[IpNet],
) -> Vec<(&'a Node, NodeRoutes)> {
    let mut nodes: Vec<_> = nodes
        .filter(|node| !node.spec.pod_cidrs.is_empty())
        .collect();
    nodes.sort_by_key(|node| std::cmp::Reverse(node.metadata.creation_timestamp));
    let mut taken = BTreeMap::new();
    let mut route = |node: &'a Node, cidr: &String| {
        let destination = cidr
            .parse::<IpNet>()
            .map_err(|_| format!("{cidr} is not a CIDR"))?
            .trunc();
        // A kubelet can edit its own Node, and must not be able to attract other traffic that way.
        if !cluster_cidrs
            .iter()
            .any(|cluster| cluster.contains(&destination))
        {
            return Err(format!("{cidr} is outside --cluster-cidr"));
        }
        let gateway = node
            .ips(&[AddressKind::InternalIP, AddressKind::ExternalIP])
            .find(|ip| ip.is_ipv4() == destination.addr().is_ipv4());
        let gateway =
            gateway.ok_or_else(|| format!("the node has no address of the family of {cidr}"))?;
        match *taken.entry(destination).or_insert(&node.metadata.name) {
            owner if *owner == node.metadata.name => Ok(Route {
                destination,
                gateway,
            }),
            owner => Err(format!("{cidr} is routed to node {owner}")),
        }
    };
    nodes
        .into_iter()
        .map(|node| {
            (
                node,
                node.spec
                    .pod_cidrs
                    .iter()
                    .map(|cidr| route(node, cidr))
                    .collect(),
            )
        })
        .collect()
}

/// The routes to remove. One outside `--cluster-cidr` is never removed, in case the flag is wrong.
pub fn stale(
    existing: &BTreeSet<Route>,
    wanted: &[(&Node, NodeRoutes)],
    cluster_cidrs: &[IpNet],
) -> Vec<Route> {
    let wanted: BTreeSet<_> = wanted
        .iter()
        .flat_map(|(_, routes)| routes.iter().flatten().copied())
        .collect();
    let inside = |route: &&Route| {
        cluster_cidrs
            .iter()
            .any(|cluster| cluster.contains(&route.destination))
    };
    existing
        .difference(&wanted)
        .filter(inside)
        .copied()
        .collect()
}
