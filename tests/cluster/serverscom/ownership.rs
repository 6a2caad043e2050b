//! One balancer for each object, from its creation to its deletion, and for no other object.

use anyhow::ensure;
use mooring_e2e::control_plane::fixtures;
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use super::support::*;

const NAME: &str = "servers.com/load-balancer-name";

#[tokio::test]
async fn a_new_name_renames_the_balancer() {
    let bed = Bed::serverscom(MOORING).start().await;
    let before = bed.serve(&service("renamed", json!({NAME: "old"}))).await;
    bed.admin
        .annotate("svc", "renamed", NAME, Some("new"))
        .await;
    bed.cloud_shows("renamed", "the new name", |it| it["name"] == "new")
        .await;
    assert_same(&before, &bed.settled("renamed").await);
    assert_eq!(bed.creates_for("renamed"), 1);
}

#[tokio::test]
async fn newcomers_that_ask_for_an_owned_balancer_get_a_conflict() {
    let bed = Bed::serverscom(MOORING).start().await;
    let owned = bed.serve(&service("owner", json!({NAME: "prized"}))).await;
    bed.admin.apply(&fixtures::namespace("other")).await;
    let declared = |key, field: &str, value: &Value| {
        let listener = json!({"port": 80, "service": {"name": "any", "port": 80}});
        fixtures::l4balancer(key, json!({"listeners": [listener], field: value}))
    };
    let newcomers = [
        ("by-name", service("by-name", json!({NAME: "prized"}))),
        (
            "by-id",
            service("by-id", json!({"mooring.dev/adopt-id": owned["id"]})),
        ),
        (
            "other/by-name",
            declared("other/by-name", "cloudName", &owned["name"]),
        ),
        (
            "other/owner",
            declared("other/owner", "adoptID", &owned["id"]),
        ),
    ];
    for (key, object) in &newcomers {
        bed.admin.apply(object).await;
        bed.reports(key, "Accepted", "Conflict", "").await;
        bed.remove_with_balancer(text(&object["kind"]), key).await;
        assert_eq!(bed.creates_for(key), 0);
    }
    assert!(bed.writes_to(&owned).is_empty());
    assert_same(&owned, &bed.settled("owner").await);
}

#[tokio::test]
async fn a_deleted_mirror_comes_back_to_the_same_balancer() {
    let bed = Bed::serverscom(MOORING).controller_manager().start().await;
    let before = bed.serve(&service("mirrored", json!({}))).await;
    let uid = bed.admin.get("l4b", "mirrored").await["metadata"]["uid"].take();
    bed.admin.delete("l4b", "mirrored").await;
    let is_new = |mirror: &Value| mirror["metadata"]["uid"] != uid;
    bed.admin
        .wait_for("l4b", "mirrored", "a new one", is_new)
        .await;
    assert_same(&before, &bed.settled("mirrored").await);
    assert!(bed.writes_to(&before).is_empty());
    assert_eq!(bed.creates_for("mirrored"), 1);
}

#[tokio::test]
async fn an_edited_mirror_is_put_back_with_no_write_to_the_cloud() {
    let bed = Bed::serverscom(MOORING).controller_manager().start().await;
    let before = bed.serve(&service("mirrored", json!({}))).await;
    let mirror = bed.admin.get("l4b", "mirrored").await;
    let listeners = json!([{"port": 81, "service": {"name": "mirrored", "port": 80}}]);
    let edit = json!({"metadata": {"ownerReferences": null}, "spec": {"listeners": listeners}});
    bed.admin.patch("l4b", "mirrored", &edit).await;
    let is_repaired = |now: &Value| {
        now["spec"] == mirror["spec"]
            && now["metadata"]["ownerReferences"] == mirror["metadata"]["ownerReferences"]
    };
    bed.admin
        .wait_for("l4b", "mirrored", "repaired", is_repaired)
        .await;
    bed.settled("mirrored").await;
    assert!(bed.writes_to(&before).is_empty());
    assert_eq!(bed.creates_for("mirrored"), 1);
}

#[tokio::test]
async fn a_service_deleted_in_the_foreground_outlasts_its_balancer() {
    let bed = Bed::serverscom(MOORING)
        .controller_manager()
        .behind_proxy()
        .start()
        .await;
    let balancer = bed.serve(&service("slow", json!({}))).await;
    bed.cloud.hold_balancer(text(&balancer["id"]), true);
    let delete = ["delete", "svc/slow", "--cascade=foreground", "--wait=false"];
    bed.plane.kubectl(&delete).await.success();
    bed.cloud_shows("slow", "being deleted", |it| it["deleting"] == true)
        .await;
    let is_collected =
        |service: &Value| service["metadata"]["finalizers"] == json!([UPSTREAM_FINALIZER]);
    bed.admin
        .wait_for("svc", "slow", "the collector to be done", is_collected)
        .await;
    bed.await_reads("/load_balancers", 2).await;
    assert!(bed.admin.find("svc", "slow").await.is_some());

    bed.cloud.hold_balancer(text(&balancer["id"]), false);
    bed.admin.wait_until_gone("svc", "slow").await;
    assert!(bed.balancers_of("slow").is_empty());
    bed.admin.wait_until_gone("l4b", "slow").await;
    let mirrors_made = bed.proxy().writes().into_iter().filter(|write| {
        write.status == 201
            && write.body["kind"] == "L4Balancer"
            && write.body["metadata"]["name"] == "slow"
    });
    assert_eq!((mirrors_made.count(), bed.creates_for("slow")), (1, 1));
    assert_eq!(bed.writes_to(&balancer).len(), 1);
}

#[tokio::test]
async fn finalizers_that_others_add_and_remove_are_left_to_them() {
    let bed = Bed::serverscom(MOORING).controller_manager().start().await;
    const THEIRS: &str = "example.com/theirs";
    let mut contested = service("contested", json!({}));
    let mut held = false;
    let mut toggle = async || {
        if held {
            let finalizers =
                bed.admin.get("svc", "contested").await["metadata"]["finalizers"].take();
            assert!(items(&finalizers).contains(&THEIRS.into()), "{finalizers}");
        }
        held = !held;
        contested["metadata"]["finalizers"] = if held { json!([THEIRS]) } else { json!([]) };
        bed.admin.apply(&contested).await;
        let now = bed.admin.get("svc", "contested").await;
        let count = |name: &str| {
            items(&now["metadata"]["finalizers"])
                .iter()
                .filter(|it| *it == name)
                .count()
        };
        assert_eq!(count(THEIRS), usize::from(held));
        assert!(count(UPSTREAM_FINALIZER) <= 1);
        ensure!(
            count(UPSTREAM_FINALIZER) == 1 && !ingress(&now).is_null(),
            "{now}"
        );
        Ok(())
    };
    eventually("an address, while the finalizers change", &mut toggle).await;
}

#[tokio::test]
async fn a_service_stripped_of_its_finalizers_still_takes_its_balancer_along() {
    let bed = Bed::serverscom(MOORING).controller_manager().start().await;
    bed.serve(&service("contested", json!({}))).await;
    bed.admin.wait_for_address("contested").await;
    // Once the Service is being deleted, Mooring cannot put its finalizer back.
    bed.admin.delete("svc", "contested").await;
    let strip = json!({"metadata": {"finalizers": null}});
    bed.admin.patch("svc", "contested", &strip).await;
    assert_eq!(bed.admin.find("svc", "contested").await, None);
    bed.admin.wait_until_gone("l4b", "contested").await;
    assert!(bed.balancers_of("contested").is_empty());
}

#[tokio::test]
async fn a_deleted_namespace_takes_its_balancers_along() {
    let bed = Bed::serverscom(MOORING).controller_manager().start().await;
    bed.admin.apply(&fixtures::namespace("doomed")).await;
    bed.serve(&service("doomed/web", json!({}))).await;
    bed.admin.delete("ns", "doomed").await;
    bed.admin.wait_until_gone("svc", "doomed/web").await;
    assert!(bed.balancers_of("doomed/web").is_empty());
    bed.admin.wait_until_gone("l4b", "doomed/web").await;
    assert_eq!(bed.creates_for("doomed/web"), 1);
}
