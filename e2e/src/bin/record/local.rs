//! A cluster with the `local` provider, under a class.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use mooring_e2e::control_plane::{condition, fixtures};
use serde_json::{Value, json};

use crate::Release;
use crate::recording::{Recording, service};

const CLASS: &str = "mooring.dev/local";

pub async fn record(release: &Release, folder: &Path) {
    let recording = Recording::start(release, folder).await;
    let admin = &recording.admin;
    for number in 1..=2 {
        let node = fixtures::node(&format!("node-{number}"), format!("127.81.1.{number}"));
        admin.apply(&node).await;
    }
    let mooring = recording.mooring(&[
        "--cloud-provider=local",
        "--local-address-pool=127.81.0.0/24",
        &format!("--load-balancer-class={CLASS}"),
    ]);
    let state = mooring.state_dir();
    let mut mooring = mooring.flag("local-state-dir", &state).started().await;
    let service = |key, node_port, annotations| {
        let mut service = service(key, 8080, node_port, annotations);
        service["spec"]["loadBalancerClass"] = CLASS.into();
        service
    };

    // It has the pool's first address, and its set-up cannot end while the port is taken.
    let _taken = TcpListener::bind("127.81.0.1:8080").expect("the first balancer's port");
    (admin.apply(&service("shop/unfinished", 30001, json!({})))).await;
    let is_stuck = |object: &Value| {
        let message = condition(object, "Synced")["message"].as_str();
        message.is_some_and(|message| message.contains("another program listens"))
    };
    (admin.wait_for("l4b", "shop/unfinished", "the failure", is_stuck)).await;

    (recording.serve(&service("shop/plain", 30002, json!({})))).await;
    let annotations = json!({
        "mooring.dev/algorithm": "SourceHash",
        "mooring.dev/client-timeout": "2m",
        "mooring.dev/server-timeout": "45s",
        "mooring.dev/connection-limit": "200",
        "mooring.dev/health-check-interval": "1s",
        "mooring.dev/health-check-timeout": "2s",
        "mooring.dev/health-check-threshold-healthy": "1",
        "mooring.dev/health-check-threshold-unhealthy": "2",
        "mooring.dev/proxy-protocol": "true",
    });
    let mut tuned = service("shop/tuned", 30003, annotations);
    tuned["spec"]["externalTrafficPolicy"] = "Local".into();
    tuned["spec"]["healthCheckNodePort"] = 30004.into();
    tuned["spec"]["loadBalancerSourceRanges"] = json!(["127.0.0.0/8"]);
    recording.serve(&tuned).await;
    let listener = json!({"port": 8080, "service": {"name": "plain", "port": 8080}});
    recording.retain("shop/retained", listener).await;

    // The tests bring the backends up, and so can tell when the new release has looked.
    let is_down = |object: &Value| object["status"]["backends"]["healthy"] == 0;
    for key in ["shop/plain", "shop/tuned"] {
        admin.wait_for("l4b", key, "no backend", is_down).await;
    }
    mooring.stop().await;
    recording.save_objects().await;
    save_files(&recording, &state, "state");
}

/// All but what belongs to a running process.
fn save_files(recording: &Recording, from: &Path, to: &str) {
    for entry in fs::read_dir(from).expect("the state directory").flatten() {
        let (path, name) = (entry.path(), entry.file_name().display().to_string());
        if path.is_dir() {
            save_files(recording, &path, &format!("{to}/{name}"));
        } else if path.is_file() && !["haproxy.pid", "health"].contains(&name.as_str()) {
            recording.save(&format!("{to}/{name}"), &fs::read(path).expect("a file"));
        }
    }
}
