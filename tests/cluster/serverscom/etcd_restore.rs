//! etcd is restored from a backup that is older than a change of a node port.

use anyhow::ensure;
use mooring_e2e::cases;
use mooring_e2e::wait::eventually;
use serde_json::json;

use super::support::*;

cases!(the_balancer_is_repaired_and_later_events_are_seen:
    by_a_process_that_ran_through_it(false),
    at_the_next_start(true),
);

async fn the_balancer_is_repaired_and_later_events_are_seen(restart: bool) {
    // With this share of this limit, the first check for drift is minutes away.
    let mut bed = Bed::serverscom(MOORING)
        .flag("sweep-share", "1")
        .build()
        .await;
    bed.cloud.configure(|it| it.rate_limit = 2_000);
    bed.mooring.start().await;
    let ports = json!({"ports": [{"name": "http", "port": 80, "nodePort": 30_080}]});
    bed.serve(&service_with("web", ports)).await;
    let backup = bed.plane.alter().back_up_etcd().await;
    // The API server chooses the port. One that is named fails if it has to retry the patch itself.
    let renamed = json!({"spec": {"ports": [{"name": "web", "port": 80}]}});
    bed.admin.patch("svc", "web", &renamed).await;
    let new_port = bed.admin.get("svc", "web").await["spec"]["ports"][0]["nodePort"].take();
    assert_ne!(new_port, 30_080);
    bed.cloud_shows("web", "the new port", |it| {
        first_upstream(it)["port"] == new_port
    })
    .await;
    bed.settled("web").await;

    if restart {
        bed.mooring.stop().await;
    }
    bed.plane.alter().restore_etcd(backup).await;
    bed.admin = bed.plane.admin().await;
    eventually("L4Balancers to be served", async || {
        ensure!(bed.admin.try_list("l4b", "").await?.len() == 1);
        Ok(())
    })
    .await;
    if restart {
        bed.mooring.start().await;
    }
    bed.cloud_shows("web", "the restored port", |it| {
        first_upstream(it)["port"] == 30_080
    })
    .await;
    bed.add_node("node-2", "10.0.0.2", json!({})).await;
    bed.has_backends("web", &[NODE_IP, "10.0.0.2"]).await;
}
