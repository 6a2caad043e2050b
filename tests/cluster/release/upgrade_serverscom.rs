//! An upgrade on servers.com.

use std::path::Path;
use std::time::Duration;

use mooring_e2e::bed::Bed;
use mooring_e2e::bed::serverscom::backends;
use mooring_e2e::control_plane::fields::text;
use mooring_e2e::serverscom::Server;
use serde_json::{Value, json};

use super::releases;
use super::restored::{Restored, read};
use crate::MOORING;

pub async fn upgrade(release: &Path) -> Restored<Server> {
    let mut cluster = Restored::new(Bed::serverscom(MOORING), release.join("serverscom")).await;
    let cloud = &cluster.bed.cloud;
    // At first, only a status tells of the creates that were under way.
    cloud.configure(|it| it.unknowns.list_lag = Duration::from_secs(5));
    cloud.restore(read(&cluster.folder.join("cloud.json")));
    cluster.bed.mooring.start().await;
    cluster
}

/// But for those to the balancer that is on hold.
fn writes(cloud: &Server) -> Vec<String> {
    let held = |it: &Value| it["labels"]["mooring.dev/name"] == "held";
    let held = cloud.balancers().into_iter().find(held).unwrap();
    (cloud.writes().into_iter())
        .filter(|it| !it.path.ends_with(text(&held["id"])))
        .map(|it| format!("{} {} {}", it.method, it.path, it.json()))
        .collect()
}

#[tokio::test]
async fn every_id_address_and_digest_stays_and_the_cloud_gets_no_write() {
    for release in releases() {
        let cluster = upgrade(&release).await;
        // By a balancer's second inspection, all that followed from the first is done.
        let inspections = cluster.published().into_iter().map(async |key| {
            let balancer = &cluster.stored("L4Balancer", &key)["status"];
            cluster.bed.await_inspection(balancer).await;
            cluster.bed.await_inspection(balancer).await;
        });
        futures::future::join_all(inspections).await;
        assert_eq!(writes(&cluster.bed.cloud), [""; 0]);
        cluster.assert_kept().await;
    }
}

#[tokio::test]
async fn creates_that_were_under_way_end_with_the_balancers_already_ordered() {
    for release in releases() {
        let bed = upgrade(&release).await.bed;
        for key in ["shop/ordered", "shop/unanswered"] {
            let address = bed.admin.wait_for_address(key).await;
            assert_eq!(
                bed.settled(key).await["external_addresses"],
                json!([address])
            );
        }
        assert_eq!(writes(&bed.cloud), [""; 0]);
    }
}

#[tokio::test]
async fn a_stored_hold_keeps_the_proxy_protocol_off_and_lets_the_source_ranges_through() {
    for release in releases() {
        let bed = upgrade(&release).await.bed;
        bed.add_node("node-new", "10.0.0.99", json!({})).await;
        let held = bed
            .cloud_shows("shop/held", "the new node", |it| {
                backends(it).contains(&"10.0.0.99")
            })
            .await;
        let listener = &held["vhost_zones"][0];
        assert_eq!(listener["proxy_protocol"], false);
        assert_eq!(listener["acl_allow"], true);
        assert_eq!(text(&held["labels"]["mooring.dev/hold"]).len(), 8);
    }
}

#[tokio::test]
async fn a_retained_balancer_goes_back_to_its_object() {
    for release in releases() {
        upgrade(&release).await.assert_retained_is_regained().await;
    }
}
