//! Traffic follows pods and cordons, without waiting for a health check.

use std::net::TcpListener;

use axum::Router;
use mooring_e2e::bed::{Bed, Local};
use mooring_e2e::control_plane::condition;
use mooring_e2e::http_server::HttpServer;
use serde_json::{Value, json};

use super::connections::Client;
use super::served::{NODES, Served, number, serve};

/// A `Local` Service with its pod on node `a`. Its checks pass on every node, and are too rare to
/// bring one up, so only Mooring can move the traffic.
async fn serve_locally(name: &str) -> (Bed<Local>, Served, [HttpServer; 3]) {
    let settings = [
        ("health-check-interval", "1h"),
        ("health-check-threshold-healthy", "100"),
    ];
    let (bed, served) = serve(name, &settings).await;
    served.run_pods_on(&["a"]).await;
    // The checks' port must be open before HAProxy hears of it.
    served.annotate("paused", "true").await;
    (served.wait_for("the pause", |it| it["settings"]["paused"] == true)).await;
    let local = json!({"spec": {"externalTrafficPolicy": "Local"}});
    let service = bed.admin.patch("svc", name, &local).await;
    let port = number(&service["spec"]["healthCheckNodePort"]);
    let checks = NODES.map(|node| {
        let listener = TcpListener::bind((bed.node(node), port)).unwrap();
        HttpServer::start(listener, || Router::new().fallback(async || "ok"))
    });
    served.annotate("paused", "false").await;
    served.wait_for_traffic_to(&["a"]).await;
    bed.reports(name, "Synced", "UpToDate", "").await;
    (bed, served, checks)
}

async fn set_spec(bed: &Bed<Local>, node: &str, spec: Value) {
    bed.admin.patch("node", node, &json!({"spec": spec})).await;
}

#[tokio::test]
async fn traffic_follows_a_local_pod_with_no_event_and_no_change_of_conditions() {
    let (bed, served, _checks) = serve_locally("moving").await;
    // A round stores its events after its status, and the next round starts only then.
    served.run_pods_on(&["b"]).await;
    served.wait_for_traffic_to(&["b"]).await;
    let shown = async || {
        let balancer = bed.admin.get("l4b", "moving").await;
        let events = bed.admin.events("l4b", "moving").await;
        (condition(&balancer, "Synced").clone(), events.len())
    };
    let before = shown().await;
    for nodes in [&["c"][..], &["a", "c"], &["b"], &["a"]] {
        served.run_pods_on(nodes).await;
        served.wait_for_traffic_to(nodes).await;
        assert_eq!(shown().await, before);
    }
    let status = &bed.admin.get("l4b", "moving").await["status"];
    assert_eq!(status["backends"]["total"], 3);
}

#[tokio::test]
async fn a_tainted_node_serves_its_local_pod_and_leaves_after_it() {
    let (bed, served, _checks) = serve_locally("tainted").await;
    let taints = json!([{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]);
    for node in ["a", "c"] {
        set_spec(&bed, node, json!({"taints": taints, "unschedulable": true})).await;
    }
    (served.wait_for("c to leave", |it| it["backends"]["total"] == 2)).await;
    served.wait_for_traffic_to(&["a"]).await;

    served.run_pods_on(&["b"]).await;
    (served.wait_for("a to leave", |it| it["backends"]["total"] == 1)).await;
    served.wait_for_traffic_to(&["b"]).await;
}

#[tokio::test]
async fn a_cordoned_node_keeps_its_connections_and_gets_new_ones_only_if_most_are_cordoned() {
    let (bed, served) = serve("cordoned", &[]).await;
    let mut clients = Vec::new();
    for _ in NODES {
        let mut client = Client::connect(served.address).await.unwrap();
        clients.push((client.ask().await.unwrap(), client));
    }
    set_spec(&bed, "a", json!({"unschedulable": true})).await;
    served.wait_for_traffic_to(&["b", "c"]).await;
    for (node, client) in &mut clients {
        assert_eq!(client.ask().await.unwrap(), *node);
    }

    set_spec(&bed, "b", json!({"unschedulable": true})).await;
    served.wait_for_traffic_to(&NODES).await;
    set_spec(&bed, "a", json!({"unschedulable": false})).await;
    served.wait_for_traffic_to(&["a", "c"]).await;
}
