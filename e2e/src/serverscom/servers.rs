//! Locations, bare-metal hosts, cloud instances and the nodes of managed clusters.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::listing::Listing;
use super::reply::{self, Refusal, Reply};

/// The ID of the location where servers are unless a test moves them.
pub const AMS1: u64 = 1;
pub const DFW1: u64 = 2;
/// The ID of a location, `SIN1`, that offers no balancers.
pub const WITHOUT_BALANCERS: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostType {
    Dedicated,
    KubernetesBaremetal,
    Sbm,
}

pub struct Servers {
    pub locations: Vec<Value>,
    pub hosts: Vec<Value>,
    pub instances: Vec<Value>,
    /// Of all managed clusters. A cluster exists while it has one.
    pub cluster_nodes: Vec<Value>,
}

impl Default for Servers {
    fn default() -> Self {
        let location = |id, code, name| json!({"id": id, "code": code, "name": name, "load_balancers_enabled": id != WITHOUT_BALANCERS});
        Self {
            locations: vec![
                location(AMS1, "AMS1", "Amsterdam"),
                location(DFW1, "DFW1", "Dallas"),
                location(WITHOUT_BALANCERS, "SIN1", "Singapore"),
            ],
            hosts: Vec::new(),
            instances: Vec::new(),
            cluster_nodes: Vec::new(),
        }
    }
}

pub fn host(id: &str, kind: HostType, title: &str, private_ip: &str) -> Value {
    json!({
        "id": id,
        "type": match kind {
            HostType::Dedicated => "dedicated_server",
            HostType::KubernetesBaremetal => "kubernetes_baremetal_node",
            HostType::Sbm => "sbm_server",
        },
        "title": title,
        "location_id": AMS1,
        "location_code": "AMS1",
        "status": "active",
        "power_status": "powered_on",
        "configuration": "Dell R440 / 2x Intel Xeon Silver 4114 / 32 GB RAM / 2x 480 GB SSD",
        "private_ipv4_address": private_ip,
        "public_ipv4_address": null,
        "labels": {},
        "rack_id": "r4Ck0001",
        "configuration_details": {"server_model_name": "Dell R440"},
    })
}

pub fn instance(id: &str, name: &str, private_ip: &str) -> Value {
    json!({
        "id": id,
        "name": name,
        // Also the ID of another location, to catch a client that takes one for the other.
        "region_id": DFW1,
        "region_code": "NL01",
        "status": "ACTIVE",
        "flavor_id": "101",
        "flavor_name": "SSD.30",
        "private_ipv4_address": private_ip,
        "public_ipv4_address": null,
        "local_ipv4_address": null,
        "public_ipv6_address": null,
        "labels": {},
    })
}

fn cluster(id: &str) -> Value {
    json!({"id": id, "name": id, "status": "active", "location_id": AMS1, "location_code": "AMS1"})
}

pub fn cluster_node(id: &str, cluster: &str, hostname: &str, private_ip: &str) -> Value {
    json!({
        "id": id,
        "cluster_id": cluster,
        "hostname": hostname,
        "type": "cloud",
        "role": "node",
        "status": "active",
        "ref_id": "r3F00001",
        "private_ipv4_address": private_ip,
        "public_ipv4_address": "",
        "labels": {},
    })
}

impl Servers {
    pub fn location(&self, id: &Value) -> Option<&Value> {
        self.locations.iter().find(|location| location["id"] == *id)
    }

    pub fn has_address(&self, ip: &Value) -> bool {
        let fields = [
            "private_ipv4_address",
            "public_ipv4_address",
            "local_ipv4_address",
        ];
        self.hosts
            .iter()
            .chain(&self.instances)
            .chain(&self.cluster_nodes)
            .any(|server| fields.iter().any(|field| server[field] == *ip))
    }

    pub fn list_locations(&self, listing: &Listing) -> Result<Reply, Refusal> {
        listing.page(&self.locations, Value::clone)
    }

    pub fn list_hosts(&self, listing: &Listing) -> Result<Reply, Refusal> {
        let hosts: Vec<_> = self
            .hosts
            .iter()
            .filter(|host| listing.admits(host, "title"))
            .collect();
        listing.page(&hosts, |host| {
            let fields = host.as_object().into_iter().flatten();
            let summary = fields
                .filter(|(key, _)| !matches!(key.as_str(), "rack_id" | "configuration_details"));
            summary
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect()
        })
    }

    pub fn get_host(&self, collection: &str, id: &str) -> Result<Reply, Refusal> {
        let kind = collection.strip_suffix('s').ok_or(Refusal::Status(404))?;
        let host = self
            .hosts
            .iter()
            .find(|host| host["id"] == id && host["type"] == kind);
        Ok(reply::json(200, host.ok_or_else(|| Refusal::no_such(id))?))
    }

    pub fn list_instances(&self, listing: &Listing) -> Result<Reply, Refusal> {
        let instances: Vec<_> = self
            .instances
            .iter()
            .filter(|instance| listing.admits(instance, "name"))
            .collect();
        listing.page(&instances, |instance| (*instance).clone())
    }

    pub fn get_cluster(&self, id: &str) -> Result<Reply, Refusal> {
        self.nodes_of(id)
            .next()
            .ok_or_else(|| Refusal::no_such(id))?;
        Ok(reply::json(200, &cluster(id)))
    }

    pub fn list_clusters(&self, listing: &Listing) -> Result<Reply, Refusal> {
        let nodes = self.cluster_nodes.iter();
        let ids: BTreeSet<_> = nodes.filter_map(|it| it["cluster_id"].as_str()).collect();
        listing.page(&Vec::from_iter(ids), |id| cluster(id))
    }

    pub fn list_cluster_nodes(&self, cluster: &str, listing: &Listing) -> Result<Reply, Refusal> {
        let nodes: Vec<_> = self.nodes_of(cluster).collect();
        if nodes.is_empty() {
            return Err(Refusal::no_such(cluster));
        }
        listing.page(&nodes, |node| (*node).clone())
    }

    pub fn get_cluster_node(&self, cluster: &str, id: &str) -> Result<Reply, Refusal> {
        let node = self.nodes_of(cluster).find(|node| node["id"] == id);
        Ok(reply::json(200, node.ok_or_else(|| Refusal::no_such(id))?))
    }

    fn nodes_of(&self, cluster: &str) -> impl Iterator<Item = &Value> {
        (self.cluster_nodes.iter()).filter(move |node| node["cluster_id"] == cluster)
    }

    pub fn get_instance(&self, id: &str) -> Result<Reply, Refusal> {
        let instance = self.instances.iter().find(|instance| instance["id"] == id);
        Ok(reply::json(
            200,
            instance.ok_or_else(|| Refusal::no_such(id))?,
        ))
    }
}
