//! Which nodes are backends. Each test selects a pool, which `node-1` is not in.

use mooring_e2e::control_plane::fixtures;
use mooring_e2e::serverscom::{Fault, When};
use serde_json::{Value, json};

use super::support::*;

async fn with_pool(pool: &str, ips: &[&str]) -> Bed {
    let mut bed = Bed::serverscom(MOORING).build().await;
    bed.cloud
        .configure(|config| config.unknowns.shuffle_zones = true);
    for ip in ips {
        add_node(&bed, pool, ip).await;
    }
    bed.mooring.start().await;
    bed
}

/// A node is named after its address.
async fn add_node(bed: &Bed, pool: &str, ip: &str) {
    bed.add_node(ip, ip, json!({"pool": pool})).await;
}

async fn serve_pool(bed: &Bed, pool: &str) -> Value {
    let selector = json!({"mooring.dev/node-selector": format!("pool={pool}")});
    bed.serve(&service(pool, selector)).await
}

#[tokio::test]
async fn readiness_and_cordons_change_nothing() {
    let nodes = ["10.1.0.1", "10.1.0.2"];
    let bed = with_pool("steady", &nodes).await;
    let balancer = serve_pool(&bed, "steady").await;
    for node in nodes {
        for ready in [false, true, false] {
            bed.set_ready(node, ready).await;
        }
        bed.admin
            .patch("node", node, &json!({"spec": {"unschedulable": true}}))
            .await;
    }
    bed.cloud.set_upstream_status(nodes[0], "offline");
    let mirror = bed
        .reports("steady", "Degraded", "BackendsDown", nodes[0])
        .await;
    assert_eq!(mirror["status"]["backends"]["summary"], "1/2");
    bed.await_inspection(&balancer).await;
    assert_eq!(backends(&bed.settled("steady").await), nodes);
    assert!(bed.writes_to(&balancer).is_empty());
}

#[tokio::test]
async fn a_node_joins_when_its_address_arrives() {
    let bed = with_pool("late", &["10.2.0.1"]).await;
    let mut node = fixtures::uninitialized_node("latecomer");
    node["metadata"]["labels"]["pool"] = json!("late");
    bed.admin.apply(&node).await;
    assert_eq!(backends(&serve_pool(&bed, "late").await), ["10.2.0.1"]);
    bed.cloud.add_instance("latecomer", "10.2.0.2");
    bed.has_backends("late", &["10.2.0.1", "10.2.0.2"]).await;
}

#[tokio::test]
async fn labels_take_nodes_out_and_bring_them_back() {
    const EXCLUDE: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
    let nodes = ["10.3.0.1", "10.3.0.2", "10.3.0.3"];
    let bed = with_pool("labelled", &nodes).await;
    let label = async |node, key: &str, value: Option<&str>| {
        let patch = json!({"metadata": {"labels": {key: value}}});
        bed.admin.patch("node", node, &patch).await;
    };
    assert_eq!(backends(&serve_pool(&bed, "labelled").await), nodes);
    label(nodes[1], "pool", None).await;
    label(nodes[2], EXCLUDE, Some("")).await;
    bed.has_backends("labelled", &nodes[..1]).await;
    label(nodes[1], "pool", Some("labelled")).await;
    label(nodes[2], EXCLUDE, None).await;
    bed.has_backends("labelled", &nodes).await;
}

#[tokio::test]
async fn a_failed_update_is_not_called_synced_and_is_retried() {
    let nodes = ["10.4.0.1", "10.4.0.2", "10.4.0.3"];
    let bed = with_pool("failing", &nodes[..1]).await;
    let balancer = serve_pool(&bed, "failing").await;
    let update = When::request("PUT".parse().unwrap(), &path(&balancer));
    bed.cloud.inject(update.times(2), Fault::Status(500));
    add_node(&bed, "failing", nodes[1]).await;
    add_node(&bed, "failing", nodes[2]).await;
    let mirror = bed.reports("failing", "Synced", "CloudError", "500").await;
    assert!(is(&mirror, "Ready") && !is(&mirror, "Synced"));
    assert_eq!(backends(&bed.settled("failing").await), nodes);
}

#[tokio::test]
async fn the_pool_is_never_empty_while_all_nodes_are_replaced() {
    let old = ["10.5.0.1", "10.5.0.2"];
    let bed = with_pool("replaced", &old).await;
    let balancer = serve_pool(&bed, "replaced").await;
    for node in old {
        bed.admin.delete("node", node).await;
    }
    bed.reports("replaced", "Degraded", "NotApplied", "has no node")
        .await;
    assert!(!is_parked(&bed.balancers_of("replaced")[0]));
    add_node(&bed, "replaced", "10.5.0.3").await;
    bed.has_backends("replaced", &["10.5.0.3"]).await;
    for write in bed.writes_to(&balancer) {
        let sent = write.json();
        assert!(!backends(&sent).is_empty() && !is_parked(&sent), "{sent}");
    }
}
