//! A take-over where the vendor's CCM has left two balancers, or Mooring has been there before.

use std::process::Command;

use mooring_e2e::serverscom::{OldCcmPort, old_ccm_default_name};
use mooring_e2e::{process, repository_path};
use serde_json::{Value, json};

use super::support::*;
use super::take_over::{NAME, PROXY, assert_nothing_was_created, left_behind, prod, publish};

/// Mooring takes the balancer over, and then leaves it to the vendor's CCM again.
async fn there_and_back(bed: &mut Bed) {
    bed.mooring.start().await;
    bed.settled("web").await;
    bed.mooring.stop().await;
    let unfinalized = json!({"metadata": {"finalizers": null}});
    bed.admin.patch("l4b", "web", &unfinalized).await;
    bed.remove("l4b", "web").await;
}

#[tokio::test]
async fn the_balancer_with_the_annotations_name_outranks_an_abandoned_default_one() {
    let mut bed = prod().await;
    let hostname = "servers.com/load-balancer-hostname";
    let live = left_behind(
        &bed,
        service("web", json!({NAME: "shop", hostname: "shop.example.com"})),
    )
    .await;
    let shown = json!({"loadBalancer": {"ingress": [{"hostname": "shop.example.com"}]}});
    let web = bed.admin.patch_status("svc", "web", &shown).await;
    let name = old_ccm_default_name("prod", text(&web["metadata"]["uid"]));
    let abandoned =
        (bed.cloud).insert_old_ccm_balancer(&name, &[OldCcmPort::tcp(80, 30_000)], &[NODE_IP]);
    bed.mooring.start().await;
    assert_same(&live, &bed.settled("web").await);
    bed.says(
        "web",
        "Degraded",
        &format!("left balancer {abandoned} unused"),
    )
    .await;
    assert_nothing_was_created(&bed);
}

#[tokio::test]
async fn the_address_that_the_service_shows_outranks_an_old_mark() {
    let mut bed = prod().await;
    let first = left_behind(&bed, service("web", json!({NAME: "first"}))).await;
    there_and_back(&mut bed).await;
    let second = left_behind(&bed, service("web", json!({NAME: "second"}))).await;
    publish(&bed, "web", &second).await;

    bed.mooring.start().await;
    let object = bed.says("web", "Degraded", text(&first["id"])).await;
    assert_eq!(object["status"]["id"], second["id"]);
    assert_eq!(
        bed.serving("web").await.address,
        second["external_addresses"][0]
    );
    assert_eq!(
        bed.admin.wait_for_address("web").await,
        second["external_addresses"][0]
    );
    assert!(bed.cloud.balancer(text(&first["id"])).is_some());
    assert_nothing_was_created(&bed);
}

#[tokio::test]
async fn an_old_hold_does_not_turn_off_what_is_running() {
    let mut bed = prod().await;
    let before = left_behind(&bed, service("web", json!({PROXY: "TRUE"}))).await;
    there_and_back(&mut bed).await;
    bed.admin.annotate("svc", "web", PROXY, Some("true")).await;
    (bed.cloud).edit_balancer(text(&before["id"]), |it| {
        it["vhost_zones"][0]["proxy_protocol"] = json!(true)
    });

    bed.cloud.take_requests();
    bed.mooring.start().await;
    assert_eq!(
        bed.settled("web").await["vhost_zones"][0]["proxy_protocol"],
        true
    );
    bed.reports("web", "Degraded", "AsRequested", "").await;
    for write in bed.writes_to(&before) {
        assert_ne!(write.json()["vhost_zones"][0]["proxy_protocol"], false);
    }
}

#[tokio::test]
async fn the_pages_check_waits_while_the_vendors_lease_runs_out() {
    let page = std::fs::read_to_string(repository_path("docs/migrate.md")).unwrap();
    let (_, step) = page.split_once("## 3. Check").unwrap();
    let script = step.split("```").nth(1).unwrap().trim_start_matches("sh");
    let builder = Bed::serverscom(MOORING).flag("cluster-name", "prod");
    let mut bed = builder.leader_election().build().await;
    let before = left_behind(&bed, service("web", json!({}))).await;
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"namespace": "kube-system", "name": "cloud-controller-manager"},
        "spec": {"holderIdentity": "vendor", "leaseDurationSeconds": 4},
    });
    bed.admin.apply(&lease).await;

    bed.mooring.spawn();
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", script])
        .env("KUBECONFIG", bed.plane.admin_kubeconfig());
    shell.env("KUBECACHEDIR", bed.mooring.state_dir());
    let table = process::run(shell, b"").await.success();
    assert!(
        table.contains(text(&before["external_addresses"][0])),
        "{table}"
    );
    assert_eq!(
        bed.admin.get("l4b", "web").await["status"]["reason"],
        Value::from("Serving")
    );
}
