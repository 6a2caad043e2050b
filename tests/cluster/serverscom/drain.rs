//! `mooring drain`, run with a kubeconfig and nothing else.

use mooring_e2e::control_plane::FaultProxy;
use mooring_e2e::mooring::Mooring;
use mooring_e2e::process::Output;
use serde_json::{Value, json};

use super::support::*;

async fn serving(nodes: &[&str]) -> (Bed, Value) {
    let bed = Bed::serverscom(MOORING).nodes(nodes).start().await;
    let balancer = bed.serve(&service("web", json!({}))).await;
    (bed, balancer)
}

async fn drain(bed: &Bed, args: &[&str]) -> Output {
    let operator = Mooring::new(MOORING).kubeconfig(bed.plane.admin_kubeconfig());
    operator.run(&[&["drain"], args].concat()).await
}

#[track_caller]
fn assert_fails(output: &Output, words: &str) {
    assert!(
        output.code == Some(1) && output.stderr.contains(words),
        "{output:?}"
    );
}

#[tokio::test]
async fn a_drain_ends_only_when_the_cloud_has_finished() {
    let (bed, balancer) = serving(&["node-1", "node-2"]).await;
    bed.cloud.hold_balancer(text(&balancer["id"]), true);
    assert_fails(
        &drain(&bed, &["node/node-1", "--timeout=1s"]).await,
        "default/web",
    );
    bed.has_backends("web", &["10.0.0.2"]).await;
    let output = drain(&bed, &["node-1", "--timeout=1s"]).await;
    assert_fails(&output, "may still be in default/web");
    assert_eq!(output.stdout, "0 of 1 balancer done.\n");

    bed.cloud.hold_balancer(text(&balancer["id"]), false);
    let done = drain(&bed, &["node-1"]).await.success();
    assert!(
        done.ends_with("Node node-1 is out of every balancer.\n"),
        "{done}"
    );
    assert_eq!(backends(&bed.cloud.serving_balancers()[0]), ["10.0.0.2"]);
}

#[tokio::test]
async fn a_paused_balancer_that_holds_a_drain_up_is_named() {
    let (bed, _) = serving(&["node-1", "node-2"]).await;
    bed.set("web", "paused", "true").await;
    assert_fails(
        &drain(&bed, &["node-1", "--timeout=1s"]).await,
        "default/web",
    );
    bed.says("web", "Synced", "Paused").await;
    let output = drain(&bed, &["node-1", "--timeout=1s"]).await;
    assert!(
        output.stdout.contains("default/web is paused"),
        "{output:?}"
    );
}

#[tokio::test]
async fn the_last_backend_is_taken_only_by_force() {
    let (bed, _) = serving(&["node-1"]).await;
    assert_fails(
        &drain(&bed, &["node-1"]).await,
        "the last backend of default/web port 80/TCP",
    );
    let node = bed.admin.get("node", "node-1").await;
    assert_eq!(node["metadata"]["labels"]["mooring.dev/drain"], Value::Null);
    drain(&bed, &["node-1", "--force"]).await.success();
    assert!(is_parked(&bed.cloud.serving_balancers()[0]));
}

#[tokio::test]
async fn drains_that_start_together_leave_a_backend() {
    let (bed, _) = serving(&["node-1", "node-2"]).await;
    let proxy = FaultProxy::start(&bed.plane.admin_kubeconfig()).await;
    proxy.stall_writes(true);
    let slow = Mooring::new(MOORING).kubeconfig(proxy.kubeconfig());
    let (overtaken, ()) = tokio::join!(slow.run(&["drain", "node-1"]), async {
        proxy.write_stalled().await;
        drain(&bed, &["node-2"]).await.success();
        proxy.stall_writes(false);
    });
    assert_fails(&overtaken, "the last backend of default/web port 80/TCP");
    let node = bed.admin.get("node", "node-1").await;
    assert_eq!(node["metadata"]["labels"]["mooring.dev/drain"], Value::Null);
    assert_eq!(backends(&bed.cloud.serving_balancers()[0]), [NODE_IP]);
}

#[tokio::test]
async fn an_unknown_node_or_context_is_named() {
    let bed = Bed::serverscom(MOORING).build().await;
    assert_fails(
        &drain(&bed, &["node-9"]).await,
        "node node-9 does not exist",
    );
    assert_fails(
        &drain(&bed, &["node-1", "--context=prod"]).await,
        r#"the context "prod" does not exist"#,
    );
    drain(&bed, &["node-1", "--context=mooring"])
        .await
        .success();
}
