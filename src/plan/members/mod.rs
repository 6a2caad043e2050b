//! Which nodes take a balancer's traffic.

mod choice;
mod unusable;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;
use kube::core::{Selector, SelectorExt};

pub use self::{choice::Choice, unusable::Unusable};
use crate::{
    api::{
        names,
        objects::{Key, Node},
        spec::Settings,
        status::Status,
    },
    digest,
    model::{AddressKind, Capabilities, Family},
};

#[derive(Clone, Debug, Default)]
pub struct Members {
    eligible: Vec<Member>,
    /// Nodes that are ineligible only because they are about to be removed. A `Local` Service keeps
    /// those that have its pods, since their eviction can be many minutes away.
    departing: Vec<Member>,
    /// How many nodes are not eligible, by cause.
    left_out: BTreeMap<String, usize>,
    /// Every address of every node, eligible or not.
    nodes: BTreeMap<IpAddr, Arc<Node>>,
    draining: BTreeSet<String>,
    /// The nodes that the cloud cannot use, by name.
    unusable: BTreeMap<String, Unusable>,
    /// The nodes' common region, counting only regions that are valid locations for a balancer.
    pub region: Option<String>,
    pub parking_address: Option<IpAddr>,
}

/// The state of the node at a backend's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeState {
    Serving,
    /// The node works, but should no longer be used.
    Leaving,
    Down,
}

#[derive(Clone, Debug)]
struct Member {
    node: Arc<Node>,
    address: IpAddr,
    hash: u64,
    ready: bool,
}

/// Whether a node may be a backend. Readiness is ignored, since the balancer's own health checks
/// notice a failure sooner and at no cost; only `maxNodes` prefers Ready nodes. A cordon changes a
/// node's role, and leaves it in the pool.
pub fn is_eligible(node: &Node) -> bool {
    exclusion(node).or_else(|| departure(node)).is_none()
}

/// Why the node must get no traffic, if so. Completes the sentence "3 nodes are left out for ...".
fn exclusion(node: &Node) -> Option<String> {
    let excludes = |value: &String| {
        let value = value.to_ascii_lowercase();
        !matches!(&*value, "false" | "f" | "0" | names::EXCLUDED_BY_KARPENTER)
    };
    let labels = &node.metadata.labels;
    if labels.contains_key(names::DRAIN_LABEL) {
        Some("being drained".into())
    } else if labels.contains_key(names::SERVER_GONE_LABEL) {
        Some("having a server that is gone".into())
    } else {
        let is_excluded = labels.get(names::EXCLUDE_LABEL).is_some_and(excludes);
        is_excluded.then(|| format!("the label {}", names::EXCLUDE_LABEL))
    }
}

/// The sign that the node is about to be removed, if any. Completes the same sentence.
fn departure(node: &Node) -> Option<String> {
    let label = node.metadata.labels.get(names::EXCLUDE_LABEL);
    let mut taints = names::AUTOSCALER_TAINTS.iter();
    if node.metadata.is_deleting() {
        Some("being deleted".into())
    } else if let Some(taint) = taints.find(|it| node.has_taint(it)) {
        Some(format!("the taint {taint}"))
    } else {
        (label.is_some_and(|it| it.eq_ignore_ascii_case(names::EXCLUDED_BY_KARPENTER)))
            .then(|| format!("the label {}", names::EXCLUDE_LABEL))
    }
}

/// The entry that a balancer adds to `status.progress.drained` once this drain of the node is
/// finished.
pub fn drain_receipt(node: &Node) -> Option<String> {
    let value = node.metadata.labels.get(names::DRAIN_LABEL)?;
    Some(format!("{}/{value}", node.metadata.name))
}

impl Members {
    pub fn of<'a>(nodes: impl Iterator<Item = &'a Arc<Node>>, provider: &Capabilities) -> Self {
        Self::gather(
            nodes,
            provider.backend_addresses,
            provider.ipv6,
            provider.region_is_location,
        )
    }

    /// Accepts any kind of node address, for a command that does not know the provider.
    pub fn at_any_address<'a>(nodes: impl Iterator<Item = &'a Arc<Node>>) -> Self {
        let kinds = [AddressKind::InternalIP, AddressKind::ExternalIP];
        Self::gather(nodes, &kinds, true, |_| false)
    }

    fn gather<'a>(
        nodes: impl Iterator<Item = &'a Arc<Node>>,
        kinds: &[AddressKind],
        ipv6: bool,
        region_is_location: fn(&str) -> bool,
    ) -> Self {
        let mut members = Self::default();
        let mut regions = BTreeSet::new();
        for node in nodes {
            let addresses = node
                .status
                .addresses
                .iter()
                .filter_map(|address| address.ip());
            members
                .nodes
                .extend(addresses.map(|address| (address, node.clone())));
            members.draining.extend(drain_receipt(node));
            regions.extend(
                names::REGION_LABELS
                    .iter()
                    .find_map(|key| node.metadata.labels.get(*key))
                    .filter(|_| region_is_location(&node.spec.provider_id)),
            );
            let address =
                (node.ips(kinds).find(IpAddr::is_ipv4)).or_else(|| node.ips(kinds).find(|_| ipv6));
            let family = if ipv6 { "IP" } else { "IPv4" };
            let unreachable = || {
                address
                    .is_none()
                    .then(|| format!("having no {family} address of the types {kinds:?}"))
            };
            if let Some(cause) = (exclusion(node).or_else(|| departure(node))).or_else(unreachable)
            {
                *members.left_out.entry(cause).or_default() += 1;
            }
            let Some(address) = address else {
                continue;
            };
            members.parking_address.get_or_insert(address);
            let member = Member {
                node: node.clone(),
                address,
                hash: digest::number(node.metadata.name.as_bytes()),
                ready: node.is_ready(),
            };
            if is_eligible(node) {
                members.eligible.push(member);
            } else if exclusion(node).is_none() {
                members.departing.push(member);
            }
        }
        // Prefer an eligible node: an excluded one may have lost its server, and a cloud may refuse
        // that address.
        let eligible = members.eligible.first().map(|member| member.address);
        members.parking_address = eligible.or(members.parking_address);
        members.region = regions
            .first()
            .filter(|_| regions.len() == 1)
            .map(|region| (*region).clone());
        members
    }

    /// Why [`select`](Self::select) gives no node.
    pub fn why_none(&self) -> String {
        let unselected = (!self.eligible.is_empty())
            .then(|| format!("{} for not matching nodeSelector", self.eligible.len()));
        let causes = self
            .left_out
            .iter()
            .map(|(cause, count)| format!("{count} for {cause}"));
        match causes
            .chain(unselected)
            .collect::<Vec<_>>()
            .join(", ")
            .as_str()
        {
            "" => "the cluster has no nodes".into(),
            causes => format!("every node is left out: {causes}"),
        }
    }

    /// The addresses of the eligible nodes, the ready ones first. They are in hash order, which
    /// spreads over racks and node pools.
    pub fn addresses_by_readiness(&self) -> Vec<IpAddr> {
        let mut members: Vec<_> = self.eligible.iter().collect();
        members.sort_by_key(|it| (!it.ready, it.hash));
        members.iter().map(|it| it.address).collect()
    }

    /// The `drain_receipt` of each node that is being drained.
    pub fn drains(&self) -> Vec<&String> {
        self.draining.iter().collect()
    }

    /// Whether the balancer with this status has yet to finish a drain.
    pub fn awaits_drain(&self, status: &Status) -> bool {
        (self.draining.iter()).any(|it| !status.progress.drained.contains(it))
    }

    /// The `drain_receipt` of the node at this address, if it is being drained.
    pub fn drain_at(&self, address: IpAddr) -> Option<String> {
        self.nodes
            .get(&address)
            .and_then(|node| drain_receipt(node))
    }

    /// The address in this family of the node that has `address`.
    pub fn in_family(
        &self,
        address: IpAddr,
        family: Family,
        kinds: &[AddressKind],
    ) -> Option<IpAddr> {
        if Family::of(address) == family {
            return Some(address);
        }
        let mut all = self.nodes.get(&address)?.ips(kinds);
        all.find(|it| Family::of(*it) == family)
    }

    /// Whether any node, even one that takes no traffic, has an address in these subnets.
    pub fn has_node_in(&self, subnets: &[IpNet]) -> bool {
        let has_node = |net: &IpNet| {
            self.nodes
                .range(net.network()..=net.broadcast())
                .next()
                .is_some()
        };
        subnets.iter().any(has_node)
    }

    pub fn is_cordoned(&self, address: IpAddr) -> bool {
        (self.nodes.get(&address)).is_some_and(|node| node.spec.unschedulable)
    }

    pub fn node_at(&self, address: IpAddr) -> Option<&str> {
        self.nodes
            .get(&address)
            .map(|node| node.metadata.name.as_str())
    }

    /// Classifies backend addresses for a balancer with these settings. While no node is Ready,
    /// readiness is ignored.
    pub fn node_state(&self, settings: &Settings) -> impl Fn(IpAddr) -> NodeState {
        let (matches, any_ready) = (selector(settings), self.eligible.iter().any(|it| it.ready));
        move |address| match self
            .nodes
            .get(&address)
            .filter(|it| it.is_ready() || !any_ready)
        {
            None => NodeState::Down,
            Some(node) if self.unusable.contains_key(&node.metadata.name) => NodeState::Down,
            Some(node) if is_eligible(node) && matches(node) => NodeState::Serving,
            Some(_) => NodeState::Leaving,
        }
    }

    /// The `needed` nodes, and those that [`choose`](Self::choose) picks for a new balancer.
    pub fn select(
        &self,
        balancer: &Key,
        settings: &Settings,
        needed: &BTreeSet<&str>,
    ) -> Vec<(&str, IpAddr)> {
        self.choose(balancer, settings, None, false).with(needed)
    }
}

fn selector(settings: &Settings) -> impl Fn(&Node) -> bool + use<> {
    let selector = (settings.node_selector.clone()).and_then(|it| Selector::try_from(it).ok());
    move |node| (selector.as_ref()).is_none_or(|it| it.matches(&node.metadata.labels))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn members(count: u8) -> Members {
        let node = |index| {
            let addresses = json!([{"type": "InternalIP", "address": format!("10.0.0.{index}")}]);
            let node = json!({"metadata": {"name": format!("node-{index}")}, "status": {"addresses": addresses}});
            Arc::new(serde_json::from_value(node).unwrap())
        };
        Members::of(
            (0..count).map(node).collect::<Vec<_>>().iter(),
            &crate::plan::balancer::tests::CAPABILITIES,
        )
    }

    fn subset(members: &Members, balancer: usize, needed: &[&str]) -> BTreeSet<String> {
        let key = Key::new("shop", &format!("lb-{balancer}"));
        let settings = Settings {
            max_nodes: Some(16),
            ..Settings::default()
        };
        let chosen = members.select(&key, &settings, &needed.iter().copied().collect());
        chosen
            .into_iter()
            .map(|(name, _)| name.to_owned())
            .collect()
    }

    #[test]
    fn subsets_spread_over_the_nodes_and_a_new_node_displaces_at_most_one() {
        let (before, after) = (members(200), members(201));
        let mut load = BTreeMap::<String, usize>::new();
        let mut touched = 0;
        for balancer in 0..1_000 {
            let (old, new) = (
                subset(&before, balancer, &[]),
                subset(&after, balancer, &[]),
            );
            assert_eq!(old.len(), 16);
            assert!(new.difference(&old).all(|name| name == "node-200"));
            touched += usize::from(old != new);
            old.into_iter()
                .for_each(|name| *load.entry(name).or_default() += 1);
        }
        // Both are 80 on average.
        assert!((50..=110).contains(&touched), "{touched}");
        assert!(
            load.len() == 200 && load.values().all(|load| (50..=110).contains(load)),
            "{load:?}"
        );
    }

    #[test]
    fn needed_nodes_are_kept_even_beyond_the_limit() {
        let names: Vec<_> = (0..20).map(|index| format!("node-{index}")).collect();
        let needed: Vec<_> = names.iter().map(String::as_str).collect();
        assert_eq!(
            subset(&members(200), 0, &needed),
            names.iter().cloned().collect()
        );
        let few = subset(&members(200), 0, &needed[..3]);
        assert!(few.len() == 16 && needed[..3].iter().all(|name| few.contains(*name)));
    }
}
