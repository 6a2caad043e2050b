//! The *roster*: which hosts there are and how they are set up, from the flags of every cluster
//! that uses them.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use serde::{Deserialize, Serialize};

use super::{
    layout::Layout,
    placement::{Links, Span},
    report::Report,
    settings::{Machine, Settings, is_interface_name},
};
use crate::model::Family;

/// The cluster ID of a subcommand that set the hosts up before any cluster did.
pub const NO_CLUSTER: &str = "";
/// How many of a cluster's nodes the hosts try to reach.
const NODES_PROBED: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Roster {
    /// By the cluster's ID.
    clusters: BTreeMap<String, ClusterRequest>,
    /// The network settings in effect. They change only when every cluster asks for the same.
    pub network: Network,
    /// Hosts that no cluster lists. Until they are cleaned, the others must still hear their adverts.
    pub retired: Vec<Machine>,
    /// By the host's listed address.
    #[serde(default)]
    pub links: BTreeMap<IpAddr, Links>,
    /// Every address of each cluster's nodes. It is kept only while some host has pools on several
    /// interfaces.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    all_nodes: BTreeMap<String, BTreeSet<IpAddr>>,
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
pub struct ClusterRequest {
    machines: Vec<Machine>,
    network: Network,
    #[serde(default)]
    pools: Vec<Span>,
    nodes: BTreeSet<IpAddr>,
    /// A cluster that another names here cannot record a request of its own.
    forgotten_clusters: BTreeSet<String>,
}

impl ClusterRequest {
    pub fn new(settings: &Settings, nodes: &[IpAddr]) -> Self {
        Self {
            machines: settings.machines.clone(),
            network: settings.network.clone(),
            pools: Span::of_pools(&settings.pools),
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

    /// Whether all its interface names are safe in a configuration file.
    pub fn is_valid(&self) -> bool {
        (self.network.interface.as_deref()).is_none_or(is_interface_name)
            && self.spans().all(|it| it.placement.is_valid())
            && self.links.values().all(Links::is_valid)
    }

    fn spans(&self) -> impl Iterator<Item = &Span> {
        self.clusters.values().flat_map(|it| &it.pools)
    }

    pub fn has_cluster(&self) -> bool {
        self.clusters.keys().any(|it| it != NO_CLUSTER)
    }

    fn listed(&self) -> impl Iterator<Item = &Machine> {
        self.clusters.values().flat_map(|it| &it.machines)
    }

    /// The listed and the retired hosts. A host that several clusters list appears once for each.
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

    /// Why this cluster's list cannot be recorded, if it cannot. `own` maps every address of its
    /// machines to the listed one.
    pub fn refusal(
        &self,
        cluster: &str,
        settings: &Settings,
        own: &BTreeMap<IpAddr, IpAddr>,
    ) -> Option<String> {
        let mut others =
            (self.clusters.iter()).filter(|(id, _)| ![cluster, NO_CLUSTER].contains(&id.as_str()));
        let why = others.find_map(|(id, request)| {
            if request.forgotten_clusters.contains(cluster) {
                return Some(format!("cluster {id} has this one in --hosts-forget"));
            }
            let is_other_name = |it: &&Machine| {
                own.get(&it.address).is_some_and(|ours| *ours != it.address)
                    || (settings.machines.iter())
                        .any(|ours| ours.address.is_ipv4() != it.address.is_ipv4())
            };
            let address = request.machines.iter().find(is_other_name)?.address;
            (!settings.forgotten_clusters.contains(id)).then(|| {
                format!("cluster {id} lists the hosts by other addresses, such as {address}")
            })
        })?;
        Some(format!("--hosts-machines is not in effect: {why}"))
    }

    /// Records a cluster's request. Hosts that no cluster lists afterwards are retired.
    pub fn record(&mut self, cluster: &str, request: ClusterRequest) {
        let before: Vec<_> = self.machines().cloned().collect();
        (self.clusters)
            .retain(|id, _| id != NO_CLUSTER && !request.forgotten_clusters.contains(id));
        let network = request.network.clone();
        self.clusters.insert(cluster.into(), request);
        let requests = || self.clusters.values().map(|it| &it.network);
        if requests().all(|it| *it == network) {
            self.network = network;
        }
        self.retired.clear();
        before.into_iter().for_each(|it| self.retire(it));
    }

    /// Records the interfaces that these hosts report, and all of this cluster's nodes. `held` has
    /// the balancers' addresses.
    pub fn note_networks<'a>(
        &mut self,
        reports: impl Iterator<Item = (IpAddr, &'a Report)>,
        held: impl Iterator<Item = Span>,
        (cluster, nodes): (&str, BTreeSet<IpAddr>),
    ) {
        let spans: Vec<_> = self.spans().cloned().chain(held).collect();
        let (hosts, configured) = (self.hosts(), self.network.interface.as_deref());
        for (host, report) in reports.filter(|(_, it)| it.interface.is_some()) {
            let links = self.links.entry(host).or_default();
            *links = links.updated(report, &spans, configured);
        }
        self.links.retain(|it, _| hosts.contains(it));
        // With one interface the nodes are not needed, and storing them would make every node
        // change write to the hosts.
        let has_several_interfaces =
            (self.links.values()).any(|it| it.interfaces(&spans, configured).len() > 1);
        self.all_nodes.insert(cluster.into(), nodes);
        (self.all_nodes).retain(|id, _| has_several_interfaces && self.clusters.contains_key(id));
    }

    /// Adds a host to the retired ones, unless the roster already has it.
    pub fn retire(&mut self, machine: Machine) {
        if self.machines().all(|it| it.address != machine.address) {
            self.retired.push(machine);
            self.retired.sort_by_key(|it| it.address);
        }
    }

    /// A note on a flag of this cluster that is not in effect, because another cluster asks for
    /// something else.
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
            spans: self.spans().cloned().collect(),
            families: self.spans().map(|it| Family::of(it.first)).collect(),
            all_nodes: self.all_nodes.values().flatten().copied().collect(),
            ..Layout::default()
        };
        let is_ipv4 = self.listed().all(|it| it.address.is_ipv4());
        for Machine { address, port, .. } in self.machines() {
            layout.ssh_ports.entry(*address).or_default().insert(*port);
            // A retired host may be from before the list changed its IP family.
            if address.is_ipv4() == is_ipv4 {
                let links = self.links.get(address).cloned();
                layout.hosts.insert(*address, links.unwrap_or_default());
            }
        }
        for request in self.clusters.values() {
            layout.nodes.extend(&request.nodes);
        }
        layout
    }
}
