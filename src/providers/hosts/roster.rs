//! Which hosts there are, and how they are set up: what each cluster asks for, and what follows.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use serde::{Deserialize, Serialize};

use super::{
    layout::Layout,
    settings::{Machine, Settings, is_interface_name},
};
use crate::model::Family;

/// Stands for a command that has set the hosts up before any cluster did.
pub const NO_CLUSTER: &str = "";
/// How many of a cluster's nodes the hosts try to reach.
const NODES_PROBED: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Roster {
    /// By the cluster's ID.
    clusters: BTreeMap<String, Wish>,
    /// It changes only when every cluster asks for the same.
    pub network: Network,
    /// Hosts that no cluster lists. Until they are cleaned, the others must still hear their adverts.
    pub retired: Vec<Machine>,
    /// Each host's own addresses on the network's interface.
    pub second_addresses: BTreeMap<IpAddr, Vec<IpAddr>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    pub interface: Option<String>,
    pub router_id: u8,
}

/// What one cluster asks of the hosts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Wish {
    machines: Vec<Machine>,
    network: Network,
    /// Of its pools.
    families: BTreeSet<Family>,
    nodes: BTreeSet<IpAddr>,
    /// While one cluster names another here, that one records no wish.
    forgotten_clusters: BTreeSet<String>,
}

impl Network {
    /// Whether it is safe in a configuration file.
    pub fn is_valid(&self) -> bool {
        self.interface.as_deref().is_none_or(is_interface_name)
    }
}

impl Wish {
    pub fn new(settings: &Settings, nodes: &[IpAddr]) -> Self {
        let families = [Family::V4, Family::V6].into_iter();
        Self {
            machines: settings.machines.clone(),
            network: settings.network.clone(),
            families: families.filter(|it| settings.pools.has(*it)).collect(),
            nodes: nodes.iter().take(NODES_PROBED).copied().collect(),
            forgotten_clusters: settings.forgotten_clusters.clone(),
        }
    }

    fn lists(&self, address: IpAddr) -> bool {
        self.machines.iter().any(|it| it.address == address)
    }
}

impl Roster {
    pub fn is_empty(&self) -> bool {
        self.clusters.is_empty()
    }

    pub fn has_cluster(&self) -> bool {
        self.clusters.keys().any(|it| it != NO_CLUSTER)
    }

    fn listed(&self) -> impl Iterator<Item = &Machine> {
        self.clusters.values().flat_map(|it| &it.machines)
    }

    /// The listed and the retired. A host that several clusters list comes once for each.
    pub fn machines(&self) -> impl Iterator<Item = &Machine> {
        self.listed().chain(&self.retired)
    }

    pub fn hosts(&self) -> BTreeSet<IpAddr> {
        self.machines().map(|it| it.address).collect()
    }

    pub fn is_retired(&self, address: IpAddr) -> bool {
        self.retired.iter().any(|it| it.address == address)
    }

    pub fn is_listed_by_all(&self, address: IpAddr) -> bool {
        self.clusters.values().all(|it| it.lists(address))
    }

    pub fn listers(&self, address: IpAddr) -> Vec<&str> {
        let listing = self.clusters.iter().filter(|(_, it)| it.lists(address));
        listing.map(|(id, _)| id.as_str()).collect()
    }

    /// Whether the two have neither a cluster nor a listed host in common.
    pub fn is_unrelated_to(&self, other: &Self) -> bool {
        !self.is_empty()
            && !self
                .clusters
                .keys()
                .any(|id| other.clusters.contains_key(id))
            && self.listed().all(|it| other.listers(it.address).is_empty())
    }

    /// Why this cluster's list cannot be recorded. `own` has every address of the machines that it
    /// lists, each with the listed one.
    pub fn refusal(
        &self,
        cluster: &str,
        settings: &Settings,
        own: &BTreeMap<IpAddr, IpAddr>,
    ) -> Option<String> {
        let mut others =
            (self.clusters.iter()).filter(|(id, _)| ![cluster, NO_CLUSTER].contains(&id.as_str()));
        let why = others.find_map(|(id, wish)| {
            if wish.forgotten_clusters.contains(cluster) {
                return Some(format!("cluster {id} has this one in --hosts-forget"));
            }
            let is_other_name = |it: &&Machine| {
                own.get(&it.address).is_some_and(|ours| *ours != it.address)
                    || (settings.machines.iter())
                        .any(|ours| ours.address.is_ipv4() != it.address.is_ipv4())
            };
            let address = wish.machines.iter().find(is_other_name)?.address;
            (!settings.forgotten_clusters.contains(id)).then(|| {
                format!("cluster {id} lists the hosts by other addresses, such as {address}")
            })
        })?;
        Some(format!("--hosts-machines is not in effect: {why}"))
    }

    /// Hosts that no cluster lists afterwards are retired.
    pub fn record(&mut self, cluster: &str, wish: Wish) {
        let before: Vec<_> = self.machines().cloned().collect();
        (self.clusters).retain(|id, _| id != NO_CLUSTER && !wish.forgotten_clusters.contains(id));
        let network = wish.network.clone();
        self.clusters.insert(cluster.into(), wish);
        let wishes = || self.clusters.values().map(|it| &it.network);
        if wishes().all(|it| *it == network) && self.network != network {
            self.network = network;
            self.second_addresses.clear();
        }
        self.retired.clear();
        before.into_iter().for_each(|it| self.retire(it));
    }

    /// Does nothing if the roster has that host.
    pub fn retire(&mut self, machine: Machine) {
        if self.machines().all(|it| it.address != machine.address) {
            self.retired.push(machine);
            self.retired.sort_by_key(|it| it.address);
        }
    }

    /// What this cluster asks for in vain, and who asks for something else.
    pub fn difference(&self, cluster: &str, asked: &Network) -> Option<String> {
        let in_effect = &self.network;
        let mut others = self.clusters.iter().filter(|(id, _)| *id != cluster);
        let (other, _) = others.find(|(_, it)| it.network != *asked && in_effect != asked)?;
        let (flag, value) = match &in_effect.interface {
            _ if in_effect.router_id != asked.router_id => {
                ("--hosts-router-id", in_effect.router_id.to_string())
            }
            Some(name) => ("--hosts-interface", name.clone()),
            None => ("--hosts-interface", "the default".into()),
        };
        Some(format!(
            "{flag} is not in effect: the hosts keep {value} until cluster {other} asks for the same as this one, or is in --hosts-forget"
        ))
    }

    pub fn layout(&self) -> Layout {
        let mut layout = Layout {
            router_id: self.network.router_id,
            interface: self.network.interface.clone(),
            ..Layout::default()
        };
        let is_ipv4 = self.listed().all(|it| it.address.is_ipv4());
        for Machine { address, port, .. } in self.machines() {
            layout.ssh_ports.entry(*address).or_default().insert(*port);
            // A retired host may be from before the list changed its IP family.
            if address.is_ipv4() == is_ipv4 {
                let second = self.second_addresses.get(address).cloned();
                layout.hosts.insert(*address, second.unwrap_or_default());
            }
        }
        for wish in self.clusters.values() {
            layout.nodes.extend(&wish.nodes);
            layout.families.extend(&wish.families);
        }
        layout
    }
}
