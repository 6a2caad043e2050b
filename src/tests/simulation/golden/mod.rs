//! What format version 1 stores in Kubernetes and at servers.com. Every value here came from the
//! release, and running balancers carry it: when a test fails, change the code and not the value.

mod digests;
mod marks;
mod names;

use mooring_e2e::serverscom::{Config, Simulator};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    in_virtual_time,
    kube::{items, key_of},
    seconds,
    site::{self, Site},
};
use crate::api::objects::{Key, Kind};

const CLUSTER: &str = "0b1c7a52-3f0e-4c1d-9a55-6d2f1e8b7c90";
const SERVICE_UID: &str = "5d41402a-bc4b-4a76-b971-9d911017c592";
/// The nodes are `node-0001` at 10.1.0.1, and so on.
const NODES: u16 = 8;

struct Cluster {
    site: Site,
    cloud: Simulator,
}

impl Cluster {
    /// Mooring is running, and the nodes have their addresses.
    async fn start() -> Self {
        let cloud = Simulator::new(Config::default());
        let mut site = Site::new(CLUSTER, &cloud, site::clock(), None, None);
        for number in 1..=NODES {
            site.add_node(number);
        }
        site.start();
        let cluster = Self { site, cloud };
        cluster.settle().await;
        cluster
    }

    async fn with(objects: &[Value]) -> Self {
        let cluster = Self::start().await;
        cluster.add(objects).await;
        cluster
    }

    async fn add(&self, objects: &[Value]) {
        for object in objects {
            let kind = kind_of(object);
            self.site.kube().create(kind, object.clone()).unwrap();
            // The stand-in's own UIDs count writes, and a Service's goes into its balancer's name.
            if kind == Kind::Service {
                self.site.kube().edit(kind, &key_of(object), |service| {
                    service["metadata"]["uid"] = SERVICE_UID.into()
                });
            }
        }
        self.settle().await;
    }

    async fn edit(&self, object: &Value, change: impl FnOnce(&mut Value)) {
        (self.site.kube()).edit(kind_of(object), &key_of(object), change);
        self.settle().await;
    }

    /// Waits for two minutes without a write to Kubernetes or to the cloud.
    async fn settle(&self) {
        let writes = || (self.site.kube().version(), self.cloud.writes().len());
        for _ in 0..30 {
            let before = writes();
            sleep(seconds(120)).await;
            if writes() == before {
                return;
            }
        }
        panic!("the writes do not end");
    }

    fn get(&self, kind: Kind, key: &Key) -> Value {
        Value::clone(&self.site.kube().get(kind, key).unwrap())
    }

    /// The one L4Balancer, declared or a mirror.
    fn object(&self) -> Value {
        let [object] = self.site.kube().list(Kind::L4Balancer).try_into().unwrap();
        Value::clone(&object)
    }

    /// The one balancer in the cloud.
    fn balancer(&self) -> Value {
        let [balancer] = self.cloud.balancers().try_into().unwrap();
        balancer
    }
}

fn kind_of(object: &Value) -> Kind {
    [Kind::Service, Kind::L4Balancer, Kind::EndpointSlice]
        .into_iter()
        .find(|kind| object["kind"] == kind.to_string())
        .unwrap()
}

/// `shop/web`, of type LoadBalancer.
fn web(annotations: Value) -> Value {
    json!({
        "kind": "Service",
        "metadata": {"namespace": "shop", "name": "web", "annotations": annotations},
        "spec": {"type": "LoadBalancer", "ports": [
            {"name": "http", "port": 80, "protocol": "TCP", "nodePort": 30080},
            {"name": "dns", "port": 53, "protocol": "UDP", "nodePort": 30053},
        ]},
    })
}

/// `shop/web`, with node ports and no balancer of its own.
fn backend() -> Value {
    let mut service = web(json!({}));
    service["spec"]["type"] = "NodePort".into();
    service
}

/// `shop/edge`. Unless `spec` has listeners, it has one for `shop/web`.
fn edge(mut spec: Value) -> Value {
    if spec.get("listeners").is_none() {
        spec["listeners"] = json!([{"port": 80, "service": {"name": "web", "port": 80}}]);
    }
    json!({"kind": "L4Balancer", "metadata": {"namespace": "shop", "name": "edge"}, "spec": spec})
}

/// Ready pods of `shop/web` on these nodes.
fn endpoints(nodes: &[&str]) -> Value {
    let endpoints: Vec<_> = nodes.iter().map(|it| json!({"nodeName": it})).collect();
    let labels = json!({"kubernetes.io/service-name": "web"});
    json!({
        "kind": "EndpointSlice",
        "metadata": {"namespace": "shop", "name": "web-1", "labels": labels},
        "endpoints": endpoints,
    })
}

fn local(mut service: Value) -> Value {
    service["spec"]["externalTrafficPolicy"] = "Local".into();
    service["spec"]["healthCheckNodePort"] = 30999.into();
    service
}

fn every_annotation() -> Value {
    json!({
        "mooring.dev/algorithm": "leastconn",
        "mooring.dev/proxy-protocol": "true",
        "mooring.dev/proxy-protocol-ports": "80/TCP,53",
        "mooring.dev/connection-limit": "2000",
        "mooring.dev/client-timeout": "2m",
        "mooring.dev/server-timeout": "45",
        "mooring.dev/health-check-interval": "7s",
        "mooring.dev/health-check-timeout": "9s",
        "mooring.dev/health-check-threshold-healthy": "4",
        "mooring.dev/health-check-threshold-unhealthy": "2",
        "service.beta.kubernetes.io/load-balancer-source-ranges": "203.0.113.9/24, 198.51.100.7",
        "mooring.dev/node-selector": "!spare,role!=db,zone notin (x,y)",
        "mooring.dev/max-nodes": "3",
        "mooring.dev/location": "AMS1",
        "servers.com/cluster-id": "dedicated1",
        "mooring.dev/cloud-name": "shop-front",
        "mooring.dev/hostname": "Shop.Example.com.",
    })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("none")
}
