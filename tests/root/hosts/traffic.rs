//! What balancers do with connections and datagrams.

use std::collections::BTreeSet;
use std::net::{IpAddr, TcpListener};

use anyhow::ensure;
use mooring_e2e::hosts::traffic::{Client, ask_tcp, ask_udp};
use mooring_e2e::http_server::HttpServer;
use mooring_e2e::wait::eventually;
use serde_json::json;

use super::support::*;

async fn udp_reaches(address: IpAddr, expected: &[&str]) {
    eventually(&format!("UDP to reach {expected:?}"), async || {
        let mut answers = BTreeSet::new();
        for _ in 0..10 {
            answers.insert(ask_udp(address, PORT).await?);
        }
        ensure!(answers.iter().eq(expected), "{answers:?}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn each_balancer_has_its_own_settings() {
    let bed = single().await;
    let proxied = annotated(dual_stack("proxied"), "proxy-protocol-ports", "53/TCP");
    let proxied = App::serve(&bed, &annotated(proxied, "algorithm", "source")).await;
    let small = App::serve(&bed, &annotated(service("small"), "connection-limit", "1")).await;

    let mut only = Client::tcp(small.address(), PORT).await.unwrap();
    assert!(!only.ask().await.unwrap().contains("PROXY"));
    assert!(
        ask_tcp(small.address(), PORT).await.is_err(),
        "the limit is not kept"
    );
    let network = &bed.cloud.network;
    let clients = [
        format!("TCP4 {}", network.gateway()),
        format!("TCP6 {}", network.gateway_v6()),
    ];
    for (address, client) in proxied.addresses.iter().zip(clients) {
        let (mut tcp, mut udp) = (BTreeSet::new(), BTreeSet::new());
        for _ in 0..6 {
            let answer = ask_tcp(*address, PORT).await.unwrap();
            let (backend, header) = answer.split_once(' ').unwrap();
            assert!(
                header.starts_with(&format!("PROXY {client} {address} ")),
                "{header}"
            );
            tcp.insert(backend.to_owned());
            udp.insert(ask_udp(*address, PORT).await.unwrap());
        }
        assert_eq!(
            (tcp.len(), udp.len()),
            (1, 1),
            "one client has several backends"
        );
    }
}

#[tokio::test]
async fn udp_leaves_a_dead_node_and_takes_it_back_without_mooring() {
    let mut bed = single().await;
    let kube_proxy = |address: IpAddr| {
        let listener = TcpListener::bind((address, 10_256)).unwrap();
        HttpServer::start(listener, || axum::Router::new().fallback(async || "ok"))
    };
    let [a, b] = NODES.map(|node| IpAddr::from(bed.node(node)));
    let (_on_a, on_b) = (kube_proxy(a), kube_proxy(b));
    let dns = annotated(service("dns"), "health-check-interval", "1s");
    let dns = App::serve(&bed, &annotated(dns, "health-check-threshold-healthy", "1")).await;
    udp_reaches(dns.address(), &["dns@a", "dns@b"]).await;
    let mut flow = eventually("a flow to node b", async || {
        let mut flow = Client::udp(dns.address(), PORT).await?;
        ensure!(flow.ask().await? == "dns@b");
        Ok(flow)
    })
    .await;

    bed.mooring.stop().await;
    drop(on_b);
    udp_reaches(dns.address(), &["dns@a"]).await;
    eventually("the flow to move", async || {
        ensure!(flow.ask().await? == "dns@a");
        Ok(())
    })
    .await;
    bed.mooring.start().await;
    bed.says(
        "dns",
        "Degraded",
        "53/UDP of Service dns: backends are down: b",
    )
    .await;
    bed.mooring.stop().await;
    let _on_b = kube_proxy(b);
    udp_reaches(dns.address(), &["dns@a", "dns@b"]).await;
}

#[tokio::test]
async fn udp_leaves_a_node_that_is_gone_where_nodes_have_no_health_port() {
    let bed = single().await;
    let gone = bed.cloud.network.address(99);
    bed.apply(&mooring_e2e::control_plane::fixtures::node("gone", gone))
        .await;
    let dns = App::serve(
        &bed,
        &annotated(service("dns"), "health-check-timeout", "1s"),
    )
    .await;
    bed.says(
        "dns",
        "Degraded",
        "53/UDP of Service dns: backends are down: gone",
    )
    .await;
    udp_reaches(dns.address(), &["dns@a", "dns@b"]).await;
}

#[tokio::test]
async fn changes_disturb_no_connection_and_no_flow() {
    let bed = pair().await;
    let web = App::serve(&bed, &dual_stack("web")).await;
    runs(&bed.cloud, 1, &["web"]).await;
    let mut clients = Vec::new();
    for address in &web.addresses {
        for client in [
            Client::tcp(*address, PORT).await,
            Client::udp(*address, PORT).await,
        ] {
            let mut client = client.unwrap();
            clients.push((client.ask().await.unwrap(), client));
        }
    }
    let changes = async {
        let _other = App::serve(&bed, &dual_stack("other")).await;
        bed.set("web", "algorithm", "leastconn").await;
        let is_applied = |it: &serde_json::Value| {
            it["status"]["settings"]["algorithm"] == json!("LeastConnections")
        };
        bed.admin
            .wait_for("l4b", "web", "the change", is_applied)
            .await;
        bed.remove("svc", "other").await;
    };
    let mut ask_all = async || {
        for (backend, client) in &mut clients {
            assert_eq!(&client.ask().await.unwrap(), backend);
        }
        for address in &web.addresses {
            ask_tcp(*address, PORT).await.unwrap();
            ask_udp(*address, PORT).await.unwrap();
        }
    };
    let mut changes = std::pin::pin!(changes);
    let mut is_done = false;
    while !is_done {
        is_done = tokio::time::timeout(std::time::Duration::from_millis(10), &mut changes)
            .await
            .is_ok();
        ask_all().await;
    }
}
