//! An upgrade with the `local` provider, whose HAProxy processes run on through it.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::ensure;
use axum::Router;
use mooring_e2e::bed::{Bed, Builder, Local};
use mooring_e2e::control_plane::fields::text;
use mooring_e2e::control_plane::fixtures;
use mooring_e2e::http_server::HttpServer;
use mooring_e2e::process;
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::releases;
use super::restored::Restored;
use crate::MOORING;

const NODES: [&str; 2] = ["127.81.1.1", "127.81.1.2"];

struct Upgraded {
    cluster: Restored<Local>,
    _backends: Vec<HttpServer>,
    /// The stored addresses are fixed, so the tests of every process take turns.
    _turn: File,
}

impl Upgraded {
    async fn from(release: &Path) -> Self {
        let mut upgraded = Self::before_start(release, Bed::local(MOORING)).await;
        upgraded.cluster.bed.mooring.start().await;
        upgraded
    }

    async fn before_start(release: &Path, bed: Builder<Local>) -> Self {
        let cluster = Restored::new(bed, release.join("local")).await;
        let admin = &cluster.bed.admin;
        let pod = |node: &Value| json!({"addresses": ["10.244.0.1"], "nodeName": node["metadata"]["name"]});
        let mut pods = fixtures::ready_pod("shop", "tuned");
        pods["endpoints"] = admin.list("node", "").await.iter().map(pod).collect();
        admin.apply(&pods).await;
        let turn = File::create(std::env::temp_dir().join("mooring-upgrade.lock")).unwrap();
        turn.lock().unwrap();
        let state = cluster.bed.mooring.state_dir();
        let mut copy = Command::new("cp");
        copy.arg("-R").arg(cluster.folder.join("state")).arg(&state);
        process::run(copy, b"").await.success();
        let backends = NODES
            .iter()
            .flat_map(|node| (30001..=30004).map(|port| backend(node, port)));
        let backends = backends.collect();

        for entry in fs::read_dir(state.join("balancers")).unwrap() {
            let folder = entry.unwrap().path().canonicalize().unwrap();
            if folder.join("haproxy.cfg").exists() {
                start_haproxy(&folder).await;
            }
        }
        Self {
            cluster,
            _backends: backends,
            _turn: turn,
        }
    }
}

fn backend(address: &str, port: u16) -> HttpServer {
    let listener = TcpListener::bind((address, port)).unwrap();
    HttpServer::start(listener, || Router::new().fallback(async || "ok"))
}

/// With the release's command line, by which Mooring knows the process.
async fn start_haproxy(folder: &Path) {
    let mut haproxy = Command::new("haproxy");
    haproxy.arg0("/usr/sbin/haproxy");
    haproxy.current_dir(folder).args(["-D", "-f"]);
    haproxy
        .arg(folder.join("haproxy.cfg"))
        .args(["-p", "haproxy.pid"]);
    process::run(haproxy, b"").await.success();
}

/// Waits until this build has looked at each HAProxy, and checks that it took nothing for drift.
async fn wait_until_seen(bed: &Bed<Local>) {
    // The release last saw the backends down.
    let is_up = |object: &Value| object["status"]["backends"]["healthy"] == NODES.len();
    for key in ["shop/plain", "shop/tuned"] {
        bed.admin.wait_for("l4b", key, "health", is_up).await;
        bed.admin
            .wait_for_condition("l4b", key, "Synced", true)
            .await;
        let has_update = |events: &[Value]| {
            events
                .iter()
                .any(|it| it["reason"] == "UpdatedLoadBalancer")
        };
        let events = eventually("the update's event", async || {
            let events = bed.admin.events("l4b", key).await;
            ensure!(has_update(&events), "{events:?}");
            Ok(events)
        })
        .await;
        assert!(
            events.iter().all(|it| it["reason"] != "Drifted"),
            "{events:?}"
        );
    }
}

#[tokio::test]
async fn with_the_old_defaults_every_id_address_and_digest_stays() {
    let old = "connectionLimit=1000,timeouts.client=30s,timeouts.server=60s,healthCheck.healthyThreshold=5";
    for release in releases() {
        let bed = Bed::local(MOORING).flag("balancer-defaults", old);
        let mut upgraded = Upgraded::before_start(&release, bed).await;
        upgraded.cluster.bed.mooring.start().await;
        wait_until_seen(&upgraded.cluster.bed).await;
        upgraded.cluster.bed.mooring.stop().await;
        upgraded.cluster.assert_kept().await;
    }
}

#[tokio::test]
async fn the_new_defaults_take_effect_and_an_open_connection_lives_on() {
    for release in releases() {
        let mut upgraded = Upgraded::before_start(&release, Bed::local(MOORING)).await;
        let before = upgraded.cluster.stored("L4Balancer", "shop/plain")["status"].clone();
        let address = (text(&before["addresses"][0]), 8080);
        let mut client = tokio::net::TcpStream::connect(address).await.unwrap();
        let bed = &mut upgraded.cluster.bed;
        let keep_talking = async {
            loop {
                client
                    .write_all(
                        b"GET / HTTP/1.1
Host: a

",
                    )
                    .await
                    .unwrap();
                let mut reply = Vec::new();
                while !reply.ends_with(b"ok") {
                    reply.push(client.read_u8().await.unwrap());
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        let upgrade = async {
            bed.mooring.start().await;
            wait_until_seen(bed).await;
        };
        tokio::select! { () = upgrade => {}, () = keep_talking => {} }
        let after = &bed.admin.get("l4b", "shop/plain").await["status"];
        assert_eq!(after["settings"]["timeouts"]["client"], "86400s");
        for field in ["id", "addresses"] {
            assert_eq!(after[field], before[field]);
        }
    }
}

#[tokio::test]
async fn a_set_up_that_was_under_way_is_finished_on_the_same_balancer() {
    for release in releases() {
        let upgraded = Upgraded::from(&release).await;
        let (cluster, key) = (&upgraded.cluster, "shop/unfinished");
        let address = cluster.bed.admin.wait_for_address(key).await;
        let id = text(&cluster.stored("L4Balancer", key)["status"]["id"]);
        assert_eq!(cluster.bed.admin.get("l4b", key).await["status"]["id"], id);
        TcpStream::connect((address, 8080)).unwrap();
    }
}

#[tokio::test]
async fn a_retained_balancer_goes_back_to_its_object() {
    for release in releases() {
        let upgraded = Upgraded::from(&release).await;
        upgraded.cluster.assert_retained_is_regained().await;
    }
}
