//! Each setting, shown by what happens to real connections.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::ensure;
use mooring_e2e::bed::{Bed, Local};
use mooring_e2e::cases;
use mooring_e2e::control_plane::{condition, fixtures};
use mooring_e2e::net::{LoopbackNet, free_port};
use mooring_e2e::wait::eventually;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::connections::{Backend, Client, ask, spread};
use super::served::{NODES, Served, backends, number, serve, service, three_nodes};

/// Opens connections, and keeps them, each with its backend's name.
async fn hold(address: SocketAddr, count: usize) -> Vec<(String, Client)> {
    let mut held = Vec::new();
    for _ in 0..count {
        let mut client = Client::connect(address).await.unwrap();
        held.push((client.ask().await.unwrap(), client));
    }
    held
}

/// Leaves backend `a` with many connections and the others with none, and counts how many of 300
/// short ones it then gets.
async fn share_of_a_busy_backend(served: &Served) -> u32 {
    let mut busy = Vec::new();
    for (name, mut client) in hold(served.address, 60).await {
        if name == "a" {
            busy.push(client);
        } else {
            client.0.shutdown().await.unwrap();
            client.reply().await.unwrap_err();
        }
    }
    assert!(busy.len() >= 10, "{}", busy.len());
    let counts = spread(served.address, 300).await.unwrap();
    counts.get("a").copied().unwrap_or_default()
}

#[tokio::test]
async fn round_robin_takes_turns_whatever_the_load() {
    let (_bed, served) = serve("round-robin", &[]).await;
    assert_eq!(share_of_a_busy_backend(&served).await, 100);
}

#[tokio::test]
async fn least_connections_avoids_a_busy_backend() {
    let (_bed, served) = serve("least", &[("algorithm", "LeastConnections")]).await;
    assert_eq!(share_of_a_busy_backend(&served).await, 0);
}

#[tokio::test]
async fn random_least_connections_picks_a_busy_backend_only_when_it_is_drawn_twice() {
    let (_bed, served) = serve("random", &[("algorithm", "RandomLeastConnections")]).await;
    let share = share_of_a_busy_backend(&served).await;
    // One in nine is expected, and one in three would be blind chance.
    assert!((1..90).contains(&share), "{share} of 300");
}

#[tokio::test]
async fn source_hash_keeps_clients_in_place_when_another_backend_is_removed() {
    let (_bed, served) = serve("hash", &[("algorithm", "SourceHash")]).await;
    let clients = LoopbackNet::unused();
    let places = async || {
        let mut places = BTreeMap::new();
        for host in 1..=100 {
            let client = Client::connect_from(clients.address(host), served.address).await;
            places.insert(host, client.unwrap().ask().await.unwrap());
        }
        places
    };
    let before = places().await;
    assert_eq!(before.values().collect::<BTreeSet<_>>().len(), 3);
    assert_eq!(places().await, before);

    served
        .annotate("node-selector", "kubernetes.io/hostname!=a")
        .await;
    served
        .wait_for("two backends", |status| status["backends"]["total"] == 2)
        .await;
    for (host, place) in places().await {
        assert!(place != "a" && (before[&host] == "a" || before[&host] == place));
    }
}

#[tokio::test]
async fn the_proxy_header_names_the_client() {
    let (_bed, served) = serve("proxy", &[("proxy-protocol", "true")]).await;
    let source = LoopbackNet::unused().address(9);
    let mut client = Client::connect_from(source, served.address).await.unwrap();
    let source_port = client.0.get_ref().local_addr().unwrap().port();
    let (ip, port) = (served.address.ip(), served.address.port());
    let reply = client.ask().await.unwrap();
    assert_eq!(
        reply[2..],
        format!("PROXY TCP4 {source} {ip} {source_port} {port}")
    );
    served
        .wait_for("healthy backends", |status| {
            status["backends"]["healthy"] == 3
        })
        .await;
}

cases!(an_idle_timeout_watches_its_own_side:
    client("client-timeout", true),
    server("server-timeout", false),
);

async fn an_idle_timeout_watches_its_own_side(side: &str, patient_with_the_server: bool) {
    let (_bed, served) = serve(side, &[(side, "2s")]).await;
    let start = Instant::now();
    let mut idle = Client::connect(served.address).await.unwrap();
    // This client has said all that it will, so only the server can be idle.
    let mut waiting = Client::connect(served.address).await.unwrap();
    waiting.send("slow").await.unwrap();
    waiting.0.shutdown().await.unwrap();

    idle.reply().await.unwrap_err();
    assert!(start.elapsed() >= Duration::from_millis(1900));
    assert_eq!(waiting.reply().await.is_ok(), patient_with_the_server);
}

#[tokio::test]
async fn a_connection_over_the_limit_waits_for_a_free_place() {
    let (_bed, served) = serve("limit", &[("connection-limit", "3")]).await;
    let mut held = hold(served.address, 3).await;
    let mut extra = Client::connect(served.address).await.unwrap();
    extra.send("who").await.unwrap();
    held[0].1.send("slow").await.unwrap();
    tokio::select! {
        reply = extra.reply() => panic!("over the limit: {reply:?}"),
        reply = held[0].1.reply() => reply.unwrap(),
    };
    held.pop();
    extra.reply().await.unwrap();
}

#[tokio::test]
async fn source_ranges_admit_only_their_clients() {
    let inside = LoopbackNet::unused();
    let mut service = service("ranges", &[]);
    let ranges = json!([inside.cidr(), "::/0"]);
    service["spec"]["loadBalancerSourceRanges"] = ranges;
    let bed = three_nodes().start().await;
    let served = Served::apply(&bed, &service).await;
    let ask_from = async |source| {
        Client::connect_from(source, served.address)
            .await?
            .ask()
            .await
    };
    ask_from(inside.address(7)).await.unwrap();
    ask_from(Ipv4Addr::LOCALHOST).await.unwrap_err();
}

#[tokio::test]
async fn changes_drop_no_connection_and_refuse_none() {
    let (_bed, served) = serve("reload", &[]).await;
    let mut long = hold(served.address, 3).await;
    let mut pids = BTreeSet::from([served.pid()]);
    let changes = async {
        for limit in 901..=905 {
            served.reload(limit).await;
            pids.insert(served.pid());
        }
    };
    let mut answered = 0;
    let requests = async {
        loop {
            ask(served.address).await.unwrap();
            answered += 1;
            // Keeps the ports of closed connections from running out.
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::select! { () = changes => {}, () = requests => {} }
    assert!(answered > 0);
    assert_eq!(pids.len(), 6);
    for (name, client) in &mut long {
        assert_eq!(client.ask().await.unwrap(), *name);
    }
}

/// Returns the addresses of a Service listener, a node port listener and a target listener.
async fn serve_each_kind(bed: &Bed<Local>) -> (Served, [SocketAddr; 3]) {
    let admin = &bed.admin;
    let mut service = fixtures::service("kinds-pods", &[80]);
    service["spec"]["type"] = json!("NodePort");
    let service = admin.apply(&service).await;
    let mut listening = backends(bed, number(&service["spec"]["ports"][0]["nodePort"]));
    let node_port = free_port();
    listening.extend(backends(bed, node_port));
    let (targets, target_port) = (LoopbackNet::unused(), free_port());
    for (name, host) in [("light", 1), ("heavy", 2)] {
        listening.push(Backend::start(
            name,
            (targets.address(host), target_port).into(),
        ));
    }
    let ports = [free_port(), free_port(), free_port()];
    let spec = json!({"listeners": [
        {"port": ports[0], "service": {"name": "kinds-pods", "port": 80}},
        {"port": ports[1], "nodePort": node_port},
        {"port": ports[2], "targets": [
            {"address": targets.address(1), "port": target_port},
            {"address": targets.address(2), "port": target_port, "weight": 3},
        ]},
    ]});
    admin.apply(&fixtures::l4balancer("kinds", spec)).await;
    let served = Served::wait_until_ready(bed, "kinds", ports[0], listening).await;
    let addresses = ports.map(|port| SocketAddr::new(served.address.ip(), port));
    (served, addresses)
}

#[tokio::test]
async fn all_three_kinds_of_listener_carry_traffic() {
    let bed = three_nodes().start().await;
    let (_served, [by_service, by_port, by_target]) = serve_each_kind(&bed).await;
    for address in [by_service, by_port] {
        assert!(spread(address, 6).await.unwrap().keys().eq(NODES));
    }
    let counts = spread(by_target, 40).await.unwrap();
    assert_eq!((counts["light"], counts["heavy"]), (10, 30));
}

#[tokio::test]
async fn a_listener_whose_service_goes_carries_no_traffic_and_the_others_do() {
    let bed = three_nodes().start().await;
    let (_served, [by_service, by_port, _]) = serve_each_kind(&bed).await;
    ask(by_service).await.unwrap();
    bed.admin.delete("svc", "kinds-pods").await;
    eventually("the released node port to get no traffic", async || {
        ensure!(ask(by_service).await.is_err());
        Ok(())
    })
    .await;
    ask(by_port).await.unwrap();
}

#[tokio::test]
async fn a_udp_port_is_reported_as_unserved() {
    let mut service = service("udp", &[]);
    let ports = service["spec"]["ports"].as_array_mut().unwrap();
    ports.push(json!({"name": "dns", "port": 5353, "protocol": "UDP"}));
    let bed = three_nodes().start().await;
    let served = Served::apply(&bed, &service).await;
    ask(served.address).await.unwrap();
    let admin = &served.admin;
    let balancer = admin
        .wait_for_condition("l4b", "udp", "Degraded", true)
        .await;
    let message = condition(&balancer, "Degraded")["message"].to_string();
    assert!(message.contains("UDP"), "{message}");
    admin
        .wait_for("svc", "udp", "an error on the port", |service| {
            let ports = service["status"]["loadBalancer"]["ingress"][0]["ports"].as_array();
            let failed = ports
                .into_iter()
                .flatten()
                .filter(|port| port["error"].is_string());
            failed.map(|port| &port["port"]).eq([&json!(5353)])
        })
        .await;
}
