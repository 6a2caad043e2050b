//! `mooring prune`, and the balancers that it is for.

use std::collections::BTreeSet;
use std::process::Stdio;

use anyhow::ensure;
use mooring_e2e::mooring::Mooring;
use mooring_e2e::serverscom::Server;
use mooring_e2e::wait::eventually;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::support::*;

/// With Mooring stopped. Returns the balancers of `kept`, which is retained; of `living`; of
/// `orphan`, whose object is gone; and of `moved`, which another cluster has taken.
async fn with_leftovers() -> (Bed<Server>, [Serving; 4]) {
    let mut bed = serverscom()
        .flag("default-deletion-policy", "Retain")
        .start()
        .await;
    let objects = [
        service("kept", &[]),
        service("living", &[]),
        fronting("orphan", "living", json!({})),
        service("moved", &[]),
    ];
    let [kept, living, orphan, moved] = &objects;
    let (kept, living, orphan, moved) = tokio::join!(
        bed.provision(kept),
        bed.provision(living),
        bed.provision(orphan),
        bed.provision(moved)
    );
    tokio::join!(bed.remove("svc", "kept"), bed.remove("svc", "moved"));
    settle(&bed).await;
    bed.mooring.stop().await;
    bed.cloud.edit_balancer(&moved.id, |balancer| {
        balancer["labels"]["mooring.dev/cluster"] = json!("another");
    });
    bed.admin
        .patch("l4b", "orphan", &json!({"metadata": {"finalizers": null}}))
        .await;
    bed.remove("l4b", "orphan").await;
    bed.cloud.take_requests();
    (bed, [kept, living, orphan, moved])
}

#[track_caller]
fn assert_left(bed: &Bed<Server>, wanted: [Serving; 3]) {
    let balancers = bed.cloud.balancers();
    let left: BTreeSet<_> = balancers.iter().map(|it| text(&it["id"])).collect();
    assert_eq!(left, wanted.iter().map(|it| it.id.as_str()).collect());
}

#[tokio::test]
async fn retained_and_orphaned_balancers_are_shown_and_not_deleted() {
    let (mut bed, [kept, _, orphan, _]) = with_leftovers().await;
    bed.mooring.start().await;
    eventually("the metric to count both", async || {
        let (_, metrics) = bed.mooring.get("/metrics").await?;
        for state in ["retained", "orphaned"] {
            let sample = format!("mooring_unattached_balancers{{state=\"{state}\"}} 1\n");
            ensure!(metrics.contains(&sample), "{metrics}");
        }
        Ok(())
    })
    .await;
    let planned = settle(&bed).await;
    bed.mooring.stop().await;
    assert_eq!(
        entry(&planned["retained"], "default/kept")["addresses"],
        json!([kept.address])
    );
    assert_eq!(
        entry(&planned["orphaned"], "default/orphan")["id"],
        orphan.id
    );
    assert_eq!(planned["otherClusters"], json!({"another": 1}));
    assert_eq!(bed.cloud.writes().len(), 0);
}

#[tokio::test]
async fn a_yes_deletes_a_retained_balancer_and_no_other() {
    let (bed, [kept, living, orphan, moved]) = with_leftovers().await;
    bed.mooring
        .run_with_input(&["prune", "default/kept"], b" Yes\r\n")
        .await
        .success();
    assert_eq!(running(&bed, &kept.id), None);
    assert_left(&bed, [living, orphan, moved]);
}

#[tokio::test]
async fn an_orphan_is_deleted_only_while_the_crd_is_installed() {
    let (bed, [kept, living, _, moved]) = with_leftovers().await;
    bed.admin
        .patch("l4b", "living", &json!({"metadata": {"finalizers": null}}))
        .await;
    bed.remove("crd", "l4balancers.mooring.dev").await;
    refuses(
        &bed.mooring,
        "default/orphan",
        "yes\n",
        "the CRD is not installed",
    )
    .await;
    bed.plane.install_crd().await;
    bed.mooring
        .run(&["prune", "--yes", "default/orphan"])
        .await
        .success();
    assert_left(&bed, [kept, living, moved]);
}

#[tokio::test]
async fn no_answer_but_yes_deletes() {
    let (bed, _) = with_leftovers().await;
    refuses(&bed.mooring, "default/kept", "", "no answer").await;
    refuses(&bed.mooring, "default/kept", "no\n", "not yes").await;
    refuses(&bed.mooring, "default/kept", "y\n", "was not yes").await;
    assert_eq!(bed.cloud.writes().len(), 0);
}

#[tokio::test]
async fn only_this_clusters_leftovers_can_be_pruned() {
    let (bed, _) = with_leftovers().await;
    refuses(&bed.mooring, "default/living", "yes\n", "still exists").await;
    refuses(&bed.mooring, "default/moved", "yes\n", "another cluster").await;
    refuses(&bed.mooring, "default/unheard-of", "yes\n", "no balancer").await;
    assert_eq!(bed.cloud.writes().len(), 0);
}

#[tokio::test]
async fn a_balancer_that_is_being_adopted_is_not_pruned() {
    let (bed, [kept, ..]) = with_leftovers().await;
    bed.apply(&fronting("heir", "living", json!({"adoptID": kept.id})))
        .await;
    refuses(
        &bed.mooring,
        "default/kept",
        "yes\n",
        "default/heir is adopting",
    )
    .await;
    assert_eq!(bed.cloud.writes().len(), 0);
}

async fn refuses(mooring: &Mooring, key: &str, answer: &str, why: &str) {
    let output = mooring
        .run_with_input(&["prune", key], answer.as_bytes())
        .await;
    assert!(
        output.code == Some(1) && output.stderr.contains(why),
        "{output:?}"
    );
}

#[tokio::test]
async fn an_object_that_returns_during_the_question_keeps_its_balancer() {
    let (bed, _) = with_leftovers().await;
    let mut prune = tokio::process::Command::from(bed.mooring.command(&["prune", "default/kept"]));
    prune
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut prune = prune.kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(prune.stdout.take().unwrap()).lines();
    while !lines
        .next_line()
        .await
        .unwrap()
        .unwrap()
        .contains("Type yes")
    {}
    bed.apply(&service("kept", &[])).await;
    prune
        .stdin
        .take()
        .unwrap()
        .write_all(b"yes\n")
        .await
        .unwrap();
    let output = prune.wait_with_output().await.unwrap();
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("still exists"),
        "{output:?}"
    );
    assert_eq!(bed.cloud.writes().len(), 0);
}
