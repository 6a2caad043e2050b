//! An upgrade with the `local` provider, whose HAProxy processes run on through it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use axum::Router;
use mooring_e2e::bed::{Bed, Local};
use mooring_e2e::control_plane::fields::text;
use mooring_e2e::http_server::HttpServer;
use mooring_e2e::process;
use serde_json::Value;

use super::releases;
use super::restored::Restored;
use crate::MOORING;

const NODES: [&str; 2] = ["127.81.1.1", "127.81.1.2"];

struct Upgraded {
    cluster: Restored<Local>,
    /// Of the balancers that were running, as they were before the upgrade.
    files: BTreeMap<PathBuf, String>,
    _backends: Vec<HttpServer>,
    /// The stored addresses are fixed, so the tests of every process take turns.
    _turn: File,
}

impl Upgraded {
    async fn from(release: &Path) -> Self {
        let mut cluster = Restored::new(Bed::local(MOORING), release.join("local")).await;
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

        let mut files = BTreeMap::new();
        for entry in fs::read_dir(state.join("balancers")).unwrap() {
            let folder = entry.unwrap().path().canonicalize().unwrap();
            if folder.join("haproxy.cfg").exists() {
                start_haproxy(&folder).await;
                let paths =
                    ["balancer.json", "haproxy.cfg", "haproxy.pid"].map(|it| folder.join(it));
                files.extend(paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())));
            }
        }
        cluster.bed.mooring.start().await;
        Self {
            cluster,
            files,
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

#[tokio::test]
async fn every_id_address_and_digest_stays_and_no_haproxy_is_reloaded() {
    for release in releases() {
        let mut upgraded = Upgraded::from(&release).await;
        // The release last saw them down, so this build has looked at each HAProxy.
        let is_up = |object: &Value| object["status"]["backends"]["healthy"] == NODES.len();
        for key in ["shop/plain", "shop/tuned"] {
            (upgraded
                .cluster
                .bed
                .admin
                .wait_for("l4b", key, "health", is_up))
            .await;
        }
        upgraded.cluster.bed.mooring.stop().await;
        upgraded.cluster.assert_kept().await;
        for (path, before) in &upgraded.files {
            assert_eq!(fs::read_to_string(path).unwrap(), *before, "{path:?}");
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
