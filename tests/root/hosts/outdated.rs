//! Mooring starts while only a host that has missed changes answers, or none does.

use std::net::IpAddr;

use anyhow::ensure;
use mooring_e2e::bed::Bed;
use mooring_e2e::control_plane::{condition, fixtures};
use mooring_e2e::hosts::Hosts;
use mooring_e2e::hosts::traffic::{ask_tcp, ask_udp};
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use super::support::*;

const CURRENT: usize = 0;
const OUTDATED: usize = 1;

fn on_node_port(mut service: Value, node_port: u16) -> Value {
    for index in 0..2 {
        service["spec"]["ports"][index]["nodePort"] = node_port.into();
    }
    service
}

/// Gives the words with which a status then names the host that it waits for.
async fn leave_only_the_outdated_host(bed: &mut Bed<Hosts>) -> String {
    bed.mooring.stop().await;
    bed.cloud.power_off(CURRENT);
    bed.cloud.power_on(OUTDATED).await;
    format!("waiting for host {}", bed.cloud.machine(CURRENT).address())
}

async fn closes(address: IpAddr) {
    eventually(&format!("{address} to be closed"), async || {
        let (tcp, udp) = tokio::join!(ask_tcp(address, PORT), ask_udp(address, PORT));
        ensure!(tcp.is_err() && udp.is_err(), "{tcp:?} and {udp:?}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn an_outdated_host_serves_what_the_cluster_publishes_and_no_deleted_balancer() {
    let mut bed = pair().await;
    let mut open = App::serve(&bed, &on_node_port(service("open"), 30_001)).await;
    let kept = App::serve(&bed, &service("kept")).await;
    runs(&bed.cloud, OUTDATED, &["kept", "open"]).await;
    bed.cloud.power_off(OUTDATED);
    bed.remove("svc", "open").await;
    open.backends.stop().await;
    let mut restricted = on_node_port(service("restricted"), 30_001);
    restricted["spec"]["loadBalancerSourceRanges"] = json!(["203.0.113.0/24"]);
    let _backends = App::apply(&bed, &restricted).await;
    let address: IpAddr = bed.serving("restricted").await.address.parse().unwrap();

    let waiting = leave_only_the_outdated_host(&mut bed).await;
    eventually(
        "the deleted address to reach the restricted Service",
        async || {
            ensure!(
                ask_tcp(open.address(), PORT)
                    .await?
                    .starts_with("restricted@")
            );
            Ok(())
        },
    )
    .await;
    bed.mooring.start().await;
    closes(open.address()).await;
    bed.says("restricted", "Degraded", &waiting).await;
    moves_to(&bed.cloud, OUTDATED, address).await;
    closes(address).await;

    let ranges = |range: String| json!({"spec": {"loadBalancerSourceRanges": [range]}});
    let clients = format!("{}/32", bed.cloud.network.gateway());
    (bed.admin.patch("svc", "restricted", &ranges(clients))).await;
    eventually("the wider range", async || ask_tcp(address, PORT).await).await;
    (bed.admin
        .patch("svc", "kept", &ranges("203.0.113.0/24".into())))
    .await;
    closes(kept.address()).await;
    bed.serving("restricted").await;
    runs(&bed.cloud, OUTDATED, &["kept", "open"]).await;

    bed.cloud.power_on(CURRENT).await;
    for index in 0..2 {
        runs(&bed.cloud, index, &["kept", "restricted"]).await;
    }
    whole(&bed, "restricted").await;
    assert!(ask_tcp(kept.address(), PORT).await.is_err());
    eventually("the wider range", async || ask_tcp(address, PORT).await).await;
}

#[tokio::test]
async fn an_outdated_host_gives_no_retained_address_away_and_undoes_no_move() {
    let mut bed = pair().await;
    let retained = annotated(service("kept"), "deletion-policy", "Retain");
    let mut giver = App::serve(&bed, &service("giver")).await;
    let id = bed.serving("giver").await.id;
    runs(&bed.cloud, OUTDATED, &["giver"]).await;
    bed.cloud.power_off(OUTDATED);
    let kept = bed.provision(&retained).await;
    bed.remove("svc", "kept").await;
    bed.set("giver", "hand-over-to", "taker").await;
    let taker = App::serve(&bed, &annotated(service("taker"), "adopt-id", &id)).await;
    bed.says("giver", "Synced", "HandedOver").await;
    giver.backends.stop().await;

    let waiting = leave_only_the_outdated_host(&mut bed).await;
    bed.mooring.start().await;
    let mut new = App::apply(&bed, &service("new")).await;
    bed.apply(&retained).await;
    for name in ["new", "kept"] {
        let status = bed.reports(name, "Ready", "WaitingForHost", &waiting).await;
        let message = condition(&status, "Ready")["message"].as_str().unwrap();
        assert!(
            message.contains("remove it from --hosts-machines"),
            "{message}"
        );
    }
    let prune = bed.mooring.run(&["prune", "default/giver", "--yes"]).await;
    assert!(prune.stderr.contains(&waiting), "{prune:?}");
    let joined = fixtures::node("c", bed.cloud.network.add_local_address());
    bed.admin.apply(&joined).await;
    let has_three = |it: &Value| it["status"]["backends"]["total"] == 3;
    (bed.admin
        .wait_for("l4b", "taker", "the new node", has_three))
    .await;
    taker.answers().await;

    bed.cloud.power_on(CURRENT).await;
    new.wait_until_served(&bed).await;
    assert_eq!(bed.serving("kept").await, kept);
    assert_ne!(new.address().to_string(), kept.address);
    for index in 0..2 {
        runs(&bed.cloud, index, &["kept", "new", "taker"]).await;
    }
    bed.says("giver", "Synced", "HandedOver").await;
    assert_eq!(
        published(&bed.admin.get("svc", "giver").await),
        [] as [IpAddr; 0]
    );
    taker.answers().await;
}

#[tokio::test]
async fn with_no_host_answering_ready_and_health_are_unknown_and_addresses_stay() {
    let mut bed = pair().await;
    let web = App::serve(&bed, &service("web")).await;
    let has_health =
        |summary: &'static str| move |it: &Value| it["status"]["backends"]["summary"] == summary;
    (bed.admin
        .wait_for("l4b", "web", "health", has_health("2/2")))
    .await;
    runs(&bed.cloud, 1, &["web"]).await;
    bed.cloud.power_off(0);
    bed.cloud.power_off(1);

    let is_unknown = |it: &Value| condition(it, "Ready")["status"] == "Unknown";
    let status = (bed
        .admin
        .wait_for("l4b", "web", "Ready to be Unknown", is_unknown))
    .await;
    assert_eq!(status["status"]["reason"], "Unreachable");
    (bed.admin
        .wait_for("l4b", "web", "no health", has_health("?/2")))
    .await;
    let service = (bed
        .admin
        .wait_for("svc", "web", "Ready to be Unknown", is_unknown))
    .await;
    assert_eq!(published(&service), web.addresses);
    // The chart's alert is on this series.
    let (_, metrics) = bed.mooring.get("/metrics").await.unwrap();
    let series = r#"mooring_balancers{condition="Ready",status="unknown"} 1"#;
    assert!(metrics.contains(series), "{metrics}");

    bed.cloud.power_on(1).await;
    bed.serving("web").await;
    (bed.admin
        .wait_for("l4b", "web", "health", has_health("2/2")))
    .await;
    web.answers().await;
}

#[tokio::test]
async fn an_edited_ledger_is_reverted_and_never_spreads() {
    let mut bed = pair().await;
    let web = App::serve(&bed, &service("web")).await;
    runs(&bed.cloud, 1, &["web"]).await;
    let (address, other) = (web.address(), bed.cloud.pool_address(9));
    let edit = format!("sed -i 's/\"{address}\"/\"{other}\"/' ledger.json");
    let in_place = |commands: &str| {
        format!(
            "cd /var/lib/mooring; exec 9<.; flock 9; cd current; {commands}; grep -qF {other} ledger.json"
        )
    };
    let is_reverted = async |bed: &Bed<Hosts>| {
        let check = "cd /var/lib/mooring; flock --shared . cat current/ledger.json";
        for index in 0..2 {
            eventually("the ledger to be as it was", async || {
                let text = bed.cloud.machine(index).sh(check).await;
                ensure!(
                    text.contains(&format!("\"{address}\"")) && !text.contains(&other.to_string())
                );
                Ok(())
            })
            .await;
        }
        whole(bed, "web").await;
        assert_eq!(published(&bed.admin.get("svc", "web").await), [address]);
    };

    // With its spare copy gone too, only the other host can tell.
    (bed.cloud
        .machine(1)
        .sh(&in_place(&format!("{edit}; rm ledger.json.gz"))))
    .await;
    is_reverted(&bed).await;
    bed.mooring.stop().await;
    for index in 0..2 {
        bed.cloud.machine(index).sh(&in_place(&edit)).await;
    }
    bed.mooring.start().await;
    is_reverted(&bed).await;
    web.answers().await;
}
