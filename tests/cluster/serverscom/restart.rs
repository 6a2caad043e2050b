//! A new process picks up where the last one stopped.

use std::time::Duration;

use mooring_e2e::cases;
use mooring_e2e::control_plane::{condition, fixtures};
use serde_json::{Value, json};

use super::support::*;

/// Stopped, with `pending` being made. Returns the balancer of `web`, which is settled.
async fn interrupted() -> (Bed, Value) {
    let mut bed = Bed::serverscom(MOORING)
        .nodes(&["node-1", "node-2"])
        .behind_proxy()
        .cloud(|cloud| cloud.configure(|config| config.unknowns.shuffle_zones = true))
        .start()
        .await;
    let mut web = fixtures::service("web", &[80, 443]);
    web["metadata"]["annotations"] = json!({"servers.com/proxy-protocol": "true"});
    let web = bed.serve(&web).await;
    let is_checked = |mirror: &Value| mirror["status"]["backends"]["summary"] == "2/2";
    bed.admin
        .wait_for("l4b", "web", "its backends' health", is_checked)
        .await;
    bed.cloud.hold_new_balancers();
    bed.admin.apply(&service("pending", json!({}))).await;
    let is_pending = |service: &Value| {
        let synced = condition(service, "Synced");
        text(&synced["message"]).contains("in_process")
    };
    bed.admin
        .wait_for("svc", "pending", "to be pending", is_pending)
        .await;
    bed.mooring.stop().await;
    bed.proxy().clear_writes();
    bed.cloud.take_requests();
    (bed, web)
}

cases!(a_restart_writes_nothing: with_late_nodes("nodes"), with_late_mirrors("l4balancers"));

/// A process that did not wait for each list would see no node, or no mirror.
async fn a_restart_writes_nothing(late: &str) {
    let (mut bed, web) = interrupted().await;
    bed.proxy().delay_lists(late, Duration::from_secs(3));

    bed.mooring.start().await;
    bed.await_inspection(&web).await;
    bed.await_reads("/load_balancers", 1).await;
    bed.mooring.stop().await;
    assert!(bed.cloud.writes().is_empty(), "{:#?}", bed.cloud.writes());
    assert!(
        bed.proxy().writes().is_empty(),
        "{:#?}",
        bed.proxy().writes()
    );
}

#[tokio::test]
async fn a_restart_catches_up_with_what_changed_meanwhile() {
    let (mut bed, web) = interrupted().await;
    bed.cloud
        .rename_balancer(text(&web["id"]), "renamed in the console");
    bed.cloud.release_balancers();
    bed.mooring.start().await;
    bed.settled("pending").await;
    let after = bed
        .cloud_shows("web", "its name back", |it| it["name"] == web["name"])
        .await;
    assert_same(&web, &after);
    assert_eq!(backends(&after), [NODE_IP, "10.0.0.2"]);
    assert_eq!(
        (bed.cloud.balancers().len(), bed.cloud.writes().len()),
        (2, 1)
    );
}
