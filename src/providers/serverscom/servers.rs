//! Hosts, cloud instances and autoscale nodes, described as the vendor's CCM describes them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use serde::{Deserialize, de::IgnoredAny};

use super::client::Client;
use crate::{
    model::{AddressKind, NodeAddress, Server},
    providers::{Error, Listing, Priority, Result, Servers},
    runtime::lock,
};

const SCHEME: &str = "serverscom://";
const INSTANCE: &str = "cloud-instance";
/// An autoscale node's ID is `CLUSTER/NODE`, and only that managed cluster lists it.
const AUTOSCALE: &str = "kubernetes-autoscale-node";
/// The other kinds of provider ID, each with its path in the API.
const KINDS: [(&str, [&str; 2]); 4] = [
    (INSTANCE, ["cloud_computing", "instances"]),
    ("dedicated-server", ["hosts", "dedicated_servers"]),
    (
        "kubernetes-baremetal-node",
        ["hosts", "kubernetes_baremetal_nodes"],
    ),
    ("sbm-server", ["hosts", "sbm_servers"]),
];

pub struct Machines {
    client: Arc<Client>,
    /// Each managed cluster's location, which never changes.
    locations: Mutex<BTreeMap<String, Option<String>>>,
}

/// A host, an instance or an autoscale node. They differ only in their field names.
#[derive(Deserialize)]
pub struct Machine {
    pub id: String,
    #[serde(rename = "type")]
    kind: Option<String>,
    title: Option<String>,
    name: Option<String>,
    hostname: Option<String>,
    location_code: Option<String>,
    region_code: Option<String>,
    status: Option<String>,
    power_status: Option<String>,
    private_ipv4_address: Option<String>,
    public_ipv4_address: Option<String>,
    public_ipv6_address: Option<String>,
}

#[derive(Deserialize)]
struct Cluster {
    location_code: Option<String>,
}

impl Machine {
    fn into_server(self, kind: String) -> Server {
        let name = self
            .title
            .or(self.name)
            .or(self.hostname)
            .unwrap_or_default();
        let ips = [
            (AddressKind::InternalIP, self.private_ipv4_address),
            (AddressKind::ExternalIP, self.public_ipv4_address),
            (AddressKind::ExternalIP, self.public_ipv6_address),
        ];
        let ips = ips.into_iter().filter_map(|(kind, address)| {
            Some(NodeAddress {
                kind,
                address: address?,
            })
        });
        let hostname = (!name.is_empty()).then(|| NodeAddress {
            kind: AddressKind::Hostname,
            address: name.clone(),
        });
        Server {
            provider_id: format!("{SCHEME}{kind}/{}", self.id),
            addresses: hostname
                .into_iter()
                .chain(ips.filter(|address| address.ip().is_some()))
                .collect(),
            name,
            instance_type: Some(kind),
            region: (self.location_code.or(self.region_code)).filter(|code| !code.is_empty()),
            zone: None,
            powered_off: self.power_status.as_deref() == Some("powered_off")
                || self.status.as_deref() == Some("SWITCHED_OFF"),
        }
    }
}

fn parse(provider_id: &str) -> Option<(String, &str)> {
    let (kind, id) = provider_id.strip_prefix(SCHEME)?.split_once('/')?;
    (!id.is_empty()).then(|| (kind.replace('_', "-"), id))
}

/// False for a cloud instance, which has a region code and no location.
pub fn region_is_location(provider_id: &str) -> bool {
    parse(provider_id).is_none_or(|(kind, _)| kind != INSTANCE)
}

/// The managed cluster, and the node in it.
fn autoscale_node(provider_id: &str) -> Option<(&str, &str)> {
    let (_, id) = parse(provider_id).filter(|(kind, _)| kind == AUTOSCALE)?;
    id.split_once('/')
}

fn path(provider_id: &str) -> Option<Vec<&str>> {
    if let Some((cluster, node)) = autoscale_node(provider_id) {
        return Some(vec!["kubernetes_clusters", cluster, "nodes", node]);
    }
    let (kind, id) = parse(provider_id)?;
    let (_, [group, collection]) = KINDS.iter().find(|(known, _)| *known == kind)?;
    Some(vec![group, collection, id])
}

impl Machines {
    pub fn new(client: Arc<Client>) -> Self {
        Self {
            client,
            locations: Mutex::default(),
        }
    }

    async fn location_of(&self, cluster: &str, priority: Priority) -> Result<Option<String>> {
        if let Some(known) = lock(&self.locations).get(cluster) {
            return Ok(known.clone());
        }
        let path = ["kubernetes_clusters", cluster];
        let code = match self.client.get::<Cluster>(&path, priority).await {
            Ok(cluster) => cluster.location_code.filter(|code| !code.is_empty()),
            // It is better to initialise the node without its region label than to leave it
            // tainted.
            Err(Error::NotFound(why) | Error::Rejected(why) | Error::Denied(why)) => {
                tracing::warn!("cannot read the autoscale nodes' location: {why}");
                None
            }
            Err(error) => return Err(error),
        };
        lock(&self.locations).insert(cluster.into(), code.clone());
        Ok(code)
    }

    async fn nodes_of(&self, cluster: &str, priority: Priority) -> Result<Listing<Machine>> {
        let path = ["kubernetes_clusters", cluster, "nodes"];
        let id = |machine: &Machine| machine.id.clone();
        match self.client.list(&path, &[], id, priority).await {
            // One mistyped ID must not block every other node. No Node is deleted on this evidence
            // alone.
            Err(Error::NotFound(why) | Error::Rejected(why) | Error::Denied(why)) => {
                tracing::warn!("cannot list the autoscale nodes: {why}");
                Ok(Listing::whole(Vec::new(), 1))
            }
            listing => listing,
        }
    }
}

#[async_trait]
impl Servers for Machines {
    async fn list(&self, priority: Priority) -> Result<Listing<Server>> {
        let id = |machine: &Machine| format!("{}/{:?}", machine.id, machine.kind);
        let hosts = self.client.list(&["hosts"], &[], id, priority).await?;
        let priority = priority.once_begun();
        let instances = self
            .client
            .list(&["cloud_computing", "instances"], &[], id, priority)
            .await?;
        let host = |host: Machine| {
            let kind = host.kind.as_ref()?.replace('_', "-");
            Some(host.into_server(kind))
        };
        let items = instances
            .items
            .into_iter()
            .map(|instance| instance.into_server(INSTANCE.into()));
        Ok(Listing::whole(
            items
                .chain(hosts.items.into_iter().filter_map(host))
                .collect(),
            hosts.cost + instances.cost,
        ))
    }

    /// A managed cluster lists its hosts too, so only the nodes that were asked for are kept.
    async fn find_unlisted(
        &self,
        ids: &BTreeSet<String>,
        priority: Priority,
    ) -> Result<Listing<Server>> {
        let clusters: BTreeSet<_> = (ids.iter())
            .filter_map(|id| Some(autoscale_node(id)?.0))
            .collect();
        let (mut items, mut cost) = (Vec::new(), 0);
        for cluster in clusters {
            let nodes = self.nodes_of(cluster, priority).await?;
            let servers = nodes.items.into_iter().map(|node| Server {
                provider_id: format!("{SCHEME}{AUTOSCALE}/{cluster}/{}", node.id),
                powered_off: false,
                ..node.into_server(AUTOSCALE.into())
            });
            for mut server in servers.filter(|server| ids.contains(&server.provider_id)) {
                if server.region.is_none() {
                    server.region = self.location_of(cluster, priority).await?;
                }
                items.push(server);
            }
            cost += nodes.cost;
        }
        Ok(Listing::whole(items, cost))
    }

    fn canonical_id(&self, provider_id: &str) -> Option<String> {
        parse(provider_id).map(|(kind, id)| format!("{SCHEME}{kind}/{id}"))
    }

    fn limit_backends(&self) -> bool {
        true
    }

    async fn exists(&self, provider_id: &str) -> Result<bool> {
        let path = path(provider_id)
            .ok_or_else(|| Error::Rejected(format!("{provider_id} is of no known kind")))?;
        match self.client.get::<IgnoredAny>(&path, Priority::Poll).await {
            Ok(_) => Ok(true),
            Err(Error::NotFound(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }
}
