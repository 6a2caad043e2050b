//! A balancer with a backend on each of three nodes.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::ensure;
use mooring_e2e::bed::{Bed, Builder, Local};
use mooring_e2e::control_plane::{Objects, fixtures};
use mooring_e2e::net::free_port;
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use super::connections::{Backend, spread};
use crate::MOORING;

pub const NODES: [&str; 3] = ["a", "b", "c"];

pub fn three_nodes() -> Builder<Local> {
    Bed::local(MOORING)
        .nodes(&NODES)
        .leader_election()
        .flag("trusted-namespaces", "default")
}

/// A new bed that serves one [`service`].
pub async fn serve(name: &str, settings: &[(&str, &str)]) -> (Bed<Local>, Served) {
    let bed = three_nodes().start().await;
    let served = Served::apply(&bed, &service(name, settings)).await;
    (bed, served)
}

/// One on each node, named after it.
pub fn backends(bed: &Bed<Local>, port: u16) -> Vec<Backend> {
    NODES
        .map(|name| Backend::start(name, (bed.node(name), port).into()))
        .into()
}

pub fn number(value: &Value) -> u16 {
    serde_json::from_value(value.clone()).unwrap()
}

/// A Service with one port, these `mooring.dev/` annotations, and health checks that act quickly.
pub fn service(name: &str, settings: &[(&str, &str)]) -> Value {
    let mut service = fixtures::service(name, &[free_port()]);
    let common = [
        ("health-check-interval", "1s"),
        ("health-check-threshold-healthy", "1"),
        ("client-timeout", "1h"),
        ("server-timeout", "1h"),
    ];
    for (key, value) in common.iter().chain(settings) {
        service["metadata"]["annotations"][format!("mooring.dev/{key}")] = json!(value);
    }
    service
}

pub struct Served {
    pub admin: Objects,
    pub name: String,
    pub address: SocketAddr,
    pub node_port: u16,
    pub dir: PathBuf,
    pub backends: Vec<Backend>,
}

impl Served {
    /// Applies a Service with a backend on every node, and waits until it is served.
    pub async fn apply(bed: &Bed<Local>, service: &Value) -> Self {
        let name = service["metadata"]["name"].as_str().unwrap();
        // The backends listen before there is a balancer to find them down.
        let mut plain = service.clone();
        plain["spec"]["type"] = json!("NodePort");
        plain["spec"]
            .as_object_mut()
            .unwrap()
            .remove("loadBalancerSourceRanges");
        let created = bed.admin.apply(&plain).await;
        let port = &created["spec"]["ports"][0];
        let node_port = number(&port["nodePort"]);
        let backends = backends(bed, node_port);
        bed.admin.apply(service).await;
        bed.admin.wait_for_address(name).await;
        let mut served = Self::wait_until_ready(bed, name, number(&port["port"]), backends).await;
        served.node_port = node_port;
        served
    }

    pub async fn wait_until_ready(
        bed: &Bed<Local>,
        name: &str,
        port: u16,
        backends: Vec<Backend>,
    ) -> Self {
        let balancer = bed.serving(name).await;
        Self {
            admin: bed.admin.clone(),
            name: name.into(),
            address: SocketAddr::new(balancer.address.parse().unwrap(), port),
            node_port: 0,
            dir: bed.mooring.state_dir().join("balancers").join(balancer.id),
            backends,
        }
    }

    pub fn pid(&self) -> String {
        let text = std::fs::read_to_string(self.dir.join("haproxy.pid"));
        text.unwrap().trim().to_owned()
    }

    pub async fn annotate(&self, key: &str, value: &str) {
        let key = format!("mooring.dev/{key}");
        self.admin
            .annotate("svc", &self.name, &key, Some(value))
            .await;
    }

    /// Replaces the Service's pods by a ready one on each of these nodes.
    pub async fn run_pods_on(&self, nodes: &[&str]) {
        let mut slice = fixtures::ready_pod("default", &self.name);
        let pod = |node| json!({"addresses": ["10.244.0.1"], "nodeName": node});
        slice["endpoints"] = nodes.iter().map(pod).collect();
        self.admin.apply(&slice).await;
    }

    /// Changes a setting that affects nothing here, and waits until it is in effect.
    pub async fn reload(&self, connection_limit: u32) {
        self.annotate("connection-limit", &connection_limit.to_string())
            .await;
        self.wait_for("the new limit", |status| {
            status["settings"]["connectionLimit"] == connection_limit
        })
        .await;
    }

    pub async fn wait_for(&self, what: &str, test: impl Fn(&Value) -> bool) {
        self.admin
            .wait_for("l4b", &self.name, what, |balancer| {
                test(&balancer["status"])
            })
            .await;
    }

    /// Waits until exactly these backends get connections.
    pub async fn wait_for_traffic_to(&self, names: &[&str]) {
        eventually(&format!("traffic to {names:?}"), async || {
            let counts = spread(self.address, 6).await?;
            ensure!(counts.keys().eq(names), "{counts:?}");
            Ok(())
        })
        .await;
    }
}
