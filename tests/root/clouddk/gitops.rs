//! One machine, through a rename, a restored cluster and a prune.

use anyhow::ensure;
use mooring_e2e::control_plane::{Plane, fixtures};
use mooring_e2e::mooring::Mooring;
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use super::support::*;

#[tokio::test]
async fn a_machine_is_adopted_inherited_and_pruned_as_planned() {
    // No balancer is planned until a node has an address.
    let mut bed = cluster().await.start().await;
    let initialised = |node: &Value| {
        !node["spec"]
            .to_string()
            .contains(fixtures::UNINITIALIZED_TAINT)
    };
    bed.admin
        .wait_for("node", NODE, "no taint", initialised)
        .await;
    bed.mooring.stop().await;
    let retain = json!({"mooring.dev/deletion-policy": "Retain"});
    add_service(&bed, "old", retain.clone()).await;
    plans(&bed.mooring, 2, "Plan: 1 to create.").await;
    assert_eq!(bed.cloud.ordered().len(), 0);
    bed.mooring.start().await;
    let server = serving(&bed, "old").await;
    plans(&bed.mooring, 0, "No changes. 1 up to date.").await;
    bed.admin.delete("svc", "old").await;
    bed.admin.wait_until_gone("l4b", "old").await;
    bed.mooring.stop().await;

    add_service(&bed, "new", json!({"mooring.dev/adopt-id": server.id})).await;
    plans(&bed.mooring, 2, "Plan: 1 to adopt, 1 to change.").await;
    bed.mooring.start().await;
    assert_eq!(serving(&bed, "new").await.id, server.id);
    bed.mooring.stop().await;

    let former = bed.admin.get("ns", "kube-system").await;
    let former = former["metadata"]["uid"].as_str().unwrap();
    bed.plane = Plane::take().await;
    bed.admin = bed.plane.admin().await;
    bed.admin.apply(&fixtures::node(NODE, bed.node(NODE))).await;
    add_service(&bed, "new", retain).await;
    let stranger = bed
        .mooring
        .replica()
        .kubeconfig(bed.plane.mooring_kubeconfig());
    plans(&stranger, 2, &format!("{former}: 1 balancer")).await;
    bed.mooring = stranger.flag("inherit-from", former);
    plans(&bed.mooring, 2, "Plan: 1 to adopt, 1 to change.").await;
    bed.mooring.start().await;
    assert_eq!(serving(&bed, "new").await.id, server.id);
    plans(&bed.mooring, 0, "No changes. 1 up to date.").await;

    bed.admin.delete("svc", "new").await;
    bed.admin.wait_until_gone("l4b", "new").await;
    plans(
        &bed.mooring,
        0,
        &format!("default/new: balancer {}", server.id),
    )
    .await;
    bed.mooring
        .run(&["prune", "default/new", "--yes"])
        .await
        .success();
    assert_eq!(bed.cloud.ordered().len(), 0);
}

async fn plans(mooring: &Mooring, code: i32, words: &str) {
    eventually(&format!("a plan with {words:?}"), async || {
        let output = mooring.run(&["plan"]).await;
        ensure!(
            output.code == Some(code) && output.stdout.contains(words),
            "{output:?}"
        );
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_declared_balancer_fronts_a_service_and_admits_only_its_source_ranges() {
    let mut bed = cluster().await.build().await;
    add_service(&bed, "web", json!({"mooring.dev/balancer": "edge"})).await;
    let edge = |range: &str| {
        let listener = json!({"port": PORT, "service": {"name": "web", "port": PORT}});
        fixtures::l4balancer(
            "edge",
            json!({"listeners": [listener], "sourceRanges": [range]}),
        )
    };
    bed.admin.apply(&edge("203.0.113.0/24")).await;
    bed.mooring.start().await;
    let ready = bed
        .admin
        .wait_for_condition("l4b", "edge", "Ready", true)
        .await;
    assert_eq!(ready["status"]["backends"]["total"], 1);
    let server = only_server(&bed).await;
    assert_eq!(
        bed.admin.wait_for_address("web").await,
        server.addresses[0].to_string()
    );
    let answer = async || Client::connect(&server).await?.ask().await;
    assert!(answer().await.is_err());

    bed.admin.apply(&edge("198.18.0.0/15")).await;
    eventually("traffic", answer).await;
}
