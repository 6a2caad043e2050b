//! Two hosts, some nodes, and Services whose backends answer with `SERVICE@NODE`.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures::{StreamExt, stream};
use mooring_e2e::bed::Bed;
use mooring_e2e::control_plane::fields::text;
use mooring_e2e::control_plane::{condition, fixtures};
use mooring_e2e::hosts::traffic::{Backends, ask_tcp};
use mooring_e2e::hosts::{Hosts, Image};
use mooring_e2e::machine::Machine;
use mooring_e2e::network;
use mooring_e2e::wait::{eventually, eventually_within};
use rustix::process::{Resource, getrlimit, setrlimit};
use serde_json::{Value, json};
use tokio::time::sleep;

pub const NODES: [&str; 10] = [
    "node-1", "node-2", "node-3", "node-4", "node-5", "node-6", "node-7", "node-8", "node-9",
    "node-10",
];
pub const PORT: u16 = 80;
pub const FIRST_NODE_PORT: u16 = 30_000;
const MANY_BALANCERS: u16 = 500;
/// This process holds both ends of 8,000 connections.
const OPEN_FILES: u64 = 17_000;

pub struct Site {
    pub bed: Bed<Hosts>,
    pub backends: Backends,
    /// Spare ones included.
    pub nodes: BTreeMap<&'static str, Ipv4Addr>,
}

impl Site {
    pub async fn start(binary: &str) -> Self {
        Self::with_nodes(binary, &NODES[..3]).await
    }

    pub async fn with_nodes(binary: &str, nodes: &[&'static str]) -> Self {
        raise_file_limit();
        let hosts = Hosts::boot(&[Image::Installed; 2]).await;
        let pool = Ipv4Addr::new(198, 19, hosts.network.gateway().octets()[2] * 4, 0);
        let bridge = hosts.network.bridge();
        network::ip(&format!("route add {pool}/22 dev {bridge}"));
        let builder = Bed::hosts(binary, hosts).nodes(nodes);
        let bed = builder
            .flag("hosts-pools", format!("{pool}/22"))
            .start()
            .await;
        Self {
            nodes: nodes.iter().map(|it| (*it, bed.node(it))).collect(),
            bed,
            backends: Backends::default(),
        }
    }

    pub fn hosts(&self) -> [&Machine; 2] {
        [0, 1].map(|index| self.bed.cloud.machine(index))
    }

    /// It gets backends as the other nodes do, and has no Node yet.
    pub fn add_spare_node(&mut self, name: &'static str) -> Ipv4Addr {
        let address = self.bed.cloud.network.add_local_address();
        self.nodes.insert(name, address);
        address
    }

    pub fn service(number: u16) -> Value {
        let mut service = fixtures::service(&format!("web-{number}"), &[PORT]);
        service["spec"]["ports"][0]["nodePort"] = json!(FIRST_NODE_PORT + number);
        service
    }

    /// Listens on its node port, and gives the Service.
    pub async fn prepare(&mut self, number: u16) -> Value {
        for (node, address) in &self.nodes {
            let address = (*address, FIRST_NODE_PORT + number).into();
            (self.backends.tcp(address, &format!("web-{number}@{node}"))).await;
        }
        Self::service(number)
    }

    pub async fn address_of(&self, name: &str) -> IpAddr {
        let address = self.bed.admin.wait_for_address(name).await;
        address.parse().expect("an address")
    }

    /// Returns once both hosts serve it.
    pub async fn serve(&self, service: &Value) -> IpAddr {
        self.bed.provision(service).await;
        let name = text(&service["metadata"]["name"]);
        let admin = &self.bed.admin;
        admin.wait_for("l4b", name, "both hosts", is_whole).await;
        let address = self.address_of(name).await;
        self.bed.cloud.holder(address).await;
        address
    }

    /// Makes 500 balancers. Gives their addresses once each answers, and the seconds until all were Ready.
    pub async fn serve_many(&mut self) -> (Vec<IpAddr>, f64) {
        let mut services = Vec::new();
        for number in 0..MANY_BALANCERS {
            services.push(self.prepare(number).await);
        }
        let (admin, began) = (&self.bed.admin, Instant::now());
        let applying = stream::iter(&services).map(|it| admin.apply(it));
        applying.buffer_unordered(8).count().await;
        let balancers = eventually_within(Duration::from_secs(900), "every balancer", async || {
            sleep(Duration::from_secs(2)).await;
            let all = admin.try_list("l4b", "default").await?;
            ensure!(all.len() == services.len(), "there are {}", all.len());
            for it in &all {
                let ready = condition(it, "Ready");
                ensure!(ready["status"] == "True", "{ready}");
            }
            Ok(all)
        })
        .await;
        let seconds = began.elapsed().as_secs_f64();

        let mut addresses = Vec::new();
        for balancer in &balancers {
            let address = text(&balancer["status"]["addresses"][0]);
            let address = address.parse().expect("an address");
            eventually("each to answer", async || ask_tcp(address, PORT).await).await;
            addresses.push(address);
        }
        (addresses, seconds)
    }
}

fn is_whole(balancer: &Value) -> bool {
    condition(balancer, "Degraded")["status"] == "False"
}

fn raise_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.current.map(|it| it.max(OPEN_FILES));
    setrlimit(Resource::Nofile, limit)
        .unwrap_or_else(|error| panic!("these rows need {OPEN_FILES} open files: {error}"));
}
