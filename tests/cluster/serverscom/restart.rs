//! A new process picks up where the last one stopped.

use std::time::Duration;

use mooring_e2e::control_plane::{condition, fixtures};
use serde_json::{Value, json};

use super::bed::*;

#[tokio::test]
async fn a_restart_writes_nothing_unless_something_has_changed() {
    let bed = Bed::start().await;
    bed.cloud
        .configure(|config| config.unknowns.shuffle_zones = true);
    bed.add_node("node-2", "10.0.0.2", json!({})).await;
    let mut mooring = bed.mooring().started().await;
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
    mooring.stop().await;

    // A process that did not wait for each list would see no node, or no mirror.
    for resource in ["nodes", "l4balancers"] {
        bed.proxy.delay_lists(resource, Duration::from_secs(3));
        bed.proxy.clear_writes();
        bed.cloud.take_requests();
        mooring.start().await;
        bed.await_inspection(&web).await;
        bed.await_reads("/load_balancers", 1).await;
        mooring.stop().await;
        assert!(bed.cloud.writes().is_empty(), "{:#?}", bed.cloud.writes());
        assert!(bed.proxy.writes().is_empty(), "{:#?}", bed.proxy.writes());
        bed.proxy.delay_lists(resource, Duration::ZERO);
    }

    bed.cloud
        .rename_balancer(text(&web["id"]), "renamed in the console");
    bed.cloud.release_balancers();
    mooring.start().await;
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
