//! What a Service with no annotation gets, and the operator's say in that.

use std::collections::BTreeSet;

use mooring_e2e::control_plane::{condition, fixtures};
use mooring_e2e::net::{LoopbackNet, free_port};
use serde_json::json;

use super::connections::{Client, spread};
use super::served::{Served, serve, three_nodes};

#[tokio::test]
async fn a_plain_service_has_long_timeouts_and_a_high_limit_and_is_not_degraded() {
    let bed = three_nodes().start().await;
    let served = Served::apply(&bed, &fixtures::service("plain", &[free_port()])).await;
    let balancer = bed.admin.get("l4b", "plain").await;
    let settings = &balancer["status"]["settings"];
    let day = json!({"client": "86400s", "server": "86400s"});
    assert_eq!(settings["timeouts"], day);
    // This machine's limit on open files may lower it.
    let limit = settings["connectionLimit"].as_u64().unwrap();
    assert!((1_001..=10_000).contains(&limit), "{limit}");
    assert_eq!(condition(&balancer, "Degraded")["status"], "False");

    served.annotate("server-timeout", "5m").await;
    let both = json!({"client": "300s", "server": "300s"});
    (served.wait_for("both timeouts", |it| it["settings"]["timeouts"] == both)).await;
}

#[tokio::test]
async fn the_operator_sets_the_defaults_and_a_ceiling() {
    let bed = three_nodes()
        .flag(
            "balancer-defaults",
            "timeouts.client=1h,connectionLimit=300",
        )
        .flag("max-connection-limit", "500")
        .start()
        .await;
    let served = Served::apply(&bed, &fixtures::service("preset", &[free_port()])).await;
    let settings = &bed.admin.get("l4b", "preset").await["status"]["settings"];
    assert_eq!(settings["timeouts"]["server"], "3600s");
    assert_eq!(settings["connectionLimit"], 300);

    served.annotate("connection-limit", "1000000").await;
    let note = "connectionLimit is 500, the maximum that --max-connection-limit allows";
    bed.reports("preset", "Degraded", "NotApplied", note).await;
    (served.wait_for("the ceiling", |it| it["settings"]["connectionLimit"] == 500)).await;
}

#[tokio::test]
async fn a_limit_that_is_reached_shows_until_there_is_room() {
    let (bed, served) = serve("full", &[("connection-limit", "2")]).await;
    let mut clients = Vec::new();
    for _ in 0..3 {
        clients.push(Client::connect(served.address).await.unwrap());
    }
    let advice = "mooring.dev/connection-limit";
    (bed.reports("full", "Degraded", "ConnectionLimitReached", advice)).await;
    drop(clients);
    (bed.admin
        .wait_for_condition("l4b", "full", "Degraded", false))
    .await;
}

#[tokio::test]
async fn session_affinity_keeps_each_client_on_one_node_until_it_is_switched_off() {
    let (bed, served) = serve("sticky", &[]).await;
    let switch = async |affinity: &str, algorithm: &str| {
        let spec = json!({"spec": {"sessionAffinity": affinity}});
        bed.admin.patch("svc", "sticky", &spec).await;
        (served.wait_for(algorithm, |it| it["settings"]["algorithm"] == algorithm)).await;
    };
    switch("ClientIP", "SourceHash").await;
    let (clients, mut used) = (LoopbackNet::unused(), BTreeSet::new());
    for host in 1..=30 {
        let mut nodes = BTreeSet::new();
        for _ in 0..3 {
            let client = Client::connect_from(clients.address(host), served.address).await;
            nodes.insert(client.unwrap().ask().await.unwrap());
        }
        assert_eq!(nodes.len(), 1, "{nodes:?}");
        used.extend(nodes);
    }
    assert!(used.len() > 1, "{used:?}");
    let balancer = bed.admin.get("l4b", "sticky").await;
    assert_eq!(condition(&balancer, "Degraded")["status"], "False");

    switch("None", "RoundRobin").await;
    assert_eq!(spread(served.address, 6).await.unwrap().len(), 3);
}
