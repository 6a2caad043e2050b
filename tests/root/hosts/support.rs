//! A pair of hosts, and Services whose backends answer with `SERVICE@NODE`.

use std::net::IpAddr;

use anyhow::ensure;
use mooring_e2e::bed::{Bed, Builder};
use mooring_e2e::control_plane::{condition, fixtures};
use mooring_e2e::hosts::traffic::{Backends, Client, wait_for_answers};
use mooring_e2e::hosts::{Hosts, Image};
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

pub const NODES: [&str; 2] = ["a", "b"];
/// Every Service has it for TCP and for UDP.
pub const PORT: u16 = 53;

pub fn on(hosts: Hosts) -> Builder<Hosts> {
    Bed::hosts(env!("CARGO_BIN_EXE_mooring"), hosts).nodes(&NODES)
}

pub async fn installed(count: usize) -> Hosts {
    Hosts::boot(&vec![Image::Installed; count]).await
}

pub async fn start(builder: Builder<Hosts>) -> Bed<Hosts> {
    let mut bed = builder.build().await;
    bed.make_dual_stack(&NODES).await;
    bed.mooring.start().await;
    bed
}

pub async fn pair() -> Bed<Hosts> {
    start(on(installed(2).await)).await
}

/// For what has nothing to do with fail-over.
pub async fn single() -> Bed<Hosts> {
    start(on(installed(1).await)).await
}

pub fn service(name: &str) -> Value {
    let mut service = fixtures::service(name, &[]);
    service["spec"]["ports"] = json!([
        {"name": "tcp", "port": PORT, "protocol": "TCP"},
        {"name": "udp", "port": PORT, "protocol": "UDP"},
    ]);
    service
}

pub fn dual_stack(name: &str) -> Value {
    let mut service = service(name);
    service["spec"]["ipFamilyPolicy"] = json!("RequireDualStack");
    service
}

pub fn annotated(mut service: Value, setting: &str, value: &str) -> Value {
    service["metadata"]["annotations"][format!("mooring.dev/{setting}")] = value.into();
    service
}

/// A Service, with its backends.
pub struct App {
    pub name: String,
    /// With its namespace.
    key: String,
    pub backends: Backends,
    /// Empty until it has been served.
    pub addresses: Vec<IpAddr>,
}

impl App {
    pub async fn apply(bed: &Bed<Hosts>, service: &Value) -> Self {
        let service = bed.apply(service).await;
        let name = service["metadata"]["name"].as_str().unwrap().to_owned();
        let mut backends = Backends::default();
        for node in NODES {
            let answer = format!("{name}@{node}");
            backends
                .serve(&service, &bed.addresses_of(node), &answer)
                .await;
        }
        let namespace = service["metadata"]["namespace"].as_str().unwrap();
        Self {
            key: format!("{namespace}/{name}"),
            name,
            backends,
            addresses: Vec::new(),
        }
    }

    /// Applies the Service, and waits until each of its addresses serves it.
    pub async fn serve(bed: &Bed<Hosts>, service: &Value) -> Self {
        let mut app = Self::apply(bed, service).await;
        app.wait_until_served(bed).await;
        app
    }

    pub async fn wait_until_served(&mut self, bed: &Bed<Hosts>) {
        bed.serving(&self.key).await;
        bed.admin.wait_for_address(&self.key).await;
        self.addresses = published(&bed.admin.get("svc", &self.key).await);
        self.answers().await;
    }

    pub fn address(&self) -> IpAddr {
        self.addresses[0]
    }

    pub async fn answers(&self) {
        assert!(!self.addresses.is_empty());
        for address in &self.addresses {
            wait_for_answers(*address, PORT, &format!("{}@", self.name)).await;
        }
    }
}

/// A connection that has had an answer.
pub async fn connection(address: IpAddr) -> Client {
    let mut client = Client::tcp(address, PORT).await.unwrap();
    client.ask().await.unwrap();
    client
}

/// Every HAProxy process on a host.
pub async fn haproxy_pids(hosts: &Hosts, index: usize) -> Vec<String> {
    let find = "grep -ls '^/run/mooring/haproxy/.*[.]cfg' -z /proc/[0-9]*/cmdline | cut -d / -f 3";
    let pids = hosts.machine(index).sh(find).await;
    pids.lines().map(String::from).collect()
}

/// Waits until the first host's HAProxy for this balancer has a server for `node` that is enabled,
/// with this weight, or has none.
pub async fn has_server(bed: &Bed<Hosts>, key: &str, node: IpAddr, weight: Option<u16>) {
    let id = bed.serving(key).await.id;
    let ask = format!(
        "perl /var/lib/mooring/current/proxies.pl ask {id} 'show servers state tcp-{PORT}' |
            awk '$5 == \"{node}\" && $7 == 0 {{ print $8 }}'"
    );
    eventually(&format!("{node} to weigh {weight:?}"), async || {
        let seen = bed.cloud.machine(0).sh(&ask).await;
        ensure!(seen.parse().ok() == weight, "{seen:?}");
        Ok(())
    })
    .await;
}

pub fn published(service: &Value) -> Vec<IpAddr> {
    let ingress = service["status"]["loadBalancer"]["ingress"].as_array();
    let addresses = ingress
        .into_iter()
        .flatten()
        .filter_map(|it| it["ip"].as_str());
    addresses.map(|it| it.parse().unwrap()).collect()
}

/// Waits until the balancer lacks nothing, which takes every host to be up to date.
pub async fn whole(bed: &Bed<Hosts>, name: &str) {
    let is_whole = |it: &Value| condition(it, "Degraded")["status"] == "False";
    bed.admin
        .wait_for("l4b", name, "nothing to be lacking", is_whole)
        .await;
}

/// Waits until the ledger that a host has put into effect has exactly these balancers.
pub async fn runs(hosts: &Hosts, index: usize, names: &[&str]) {
    eventually(&format!("host {index} to run {names:?}"), async || {
        let read = "cd /var/lib/mooring; flock --shared . cat current/ledger.json";
        let ledger: Value = serde_json::from_str(&hosts.machine(index).run(read).await.stdout)?;
        let entries = ledger["ledger"]["entries"]
            .as_object()
            .into_iter()
            .flatten();
        let mut live: Vec<_> = entries
            .filter_map(|(_, it)| it["value"]["live"]["mark"]["name"].as_str())
            .collect();
        live.sort_unstable();
        ensure!(live == names, "it has {live:?}");
        Ok(())
    })
    .await;
}

/// Waits until this host alone has the address.
pub async fn moves_to(hosts: &Hosts, index: usize, address: IpAddr) {
    eventually(&format!("host {index} to have {address}"), async || {
        let holders = hosts.holders(address);
        ensure!(holders == [index], "{holders:?} have it");
        Ok(())
    })
    .await;
}
