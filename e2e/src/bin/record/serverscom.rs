//! A cluster on servers.com, with a balancer in each state that an upgrade may meet.

use std::path::Path;

use anyhow::ensure;
use mooring_e2e::control_plane::fixtures;
use mooring_e2e::serverscom::{
    Config, Fault, HostType, OldCcmPort, Simulator, When, old_ccm_default_name,
};
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use crate::Release;
use crate::recording::{Recording, service};

const NODES: [&str; 4] = ["10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4"];
const RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

pub async fn record(release: &Release, folder: &Path) {
    let recording = Recording::start(release, folder).await;
    let cloud = Simulator::new(Config {
        rate_limit: 1_000_000,
        ..Config::default()
    })
    .serve();
    let mooring = recording.mooring(&["--trusted-namespaces=infra"]);
    let mut mooring = mooring.serverscom(&cloud).started().await;
    for (index, address) in NODES.iter().enumerate() {
        let name = format!("node-{}", index + 1);
        cloud.add_host(HostType::Dedicated, &name, address);
        (recording.admin.apply(&fixtures::uninitialized_node(&name))).await;
        let is_initialised = |node: &Value| node["spec"]["taints"].is_null();
        (recording
            .admin
            .wait_for("node", &name, "no taint", is_initialised))
        .await;
    }

    // The former CCM's balancer has the Service's UID in its name, so the Service comes first.
    mooring.stop().await;
    let annotations = json!({"servers.com/proxy-protocol": "true", RANGES: "203.0.113.0/24"});
    let held = service("shop/held", 80, 30001, annotations);
    let stored = recording.admin.apply(&held).await;
    let uid = stored["metadata"]["uid"].as_str().expect("a UID");
    let name = old_ccm_default_name("kubernetes", uid);
    cloud.insert_old_ccm_balancer(&name, &[OldCcmPort::tcp(80, 30001)], &NODES);
    mooring.start().await;
    recording.serve(&held).await;
    // It would wait for a paused balancer, so it comes before there is one.
    mooring.run(&["drain", "node-4"]).await.success();

    serve_services(&recording).await;
    serve_declared(&recording).await;
    hand_over(&recording).await;
    begin_creates(&recording, &cloud).await;
    mooring.kill();
    recording.save_objects().await;
    recording.save_json("cloud.json", &cloud.snapshot());
}

async fn serve_services(recording: &Recording) {
    let mut plain = service("shop/plain", 80, 30002, json!({}));
    let dns = json!({"name": "dns", "port": 53, "protocol": "UDP", "nodePort": 30003});
    plain["spec"]["ports"] = json!([plain["spec"]["ports"][0], dns]);
    recording.serve(&plain).await;

    let annotations = json!({
        "mooring.dev/algorithm": "RoundRobin",
        "mooring.dev/connection-limit": "2000",
        "mooring.dev/health-check-interval": "7s",
        "mooring.dev/ip-mode": "Proxy",
        "mooring.dev/max-nodes": "2",
        "mooring.dev/proxy-protocol": "true",
        RANGES: "203.0.113.0/24",
    });
    (recording.serve(&service("shop/tuned", 443, 30004, annotations))).await;

    let algorithm = |name| json!({"mooring.dev/algorithm": name});
    let refused = |name| service("shop/refused", 80, 30005, algorithm(name));
    recording.serve(&refused("LeastConnections")).await;
    recording.admin.apply(&refused("fastest")).await;
    (recording.wait_for_reason("shop/refused", "Accepted", "InvalidSetting")).await;

    let mut paused = service("shop/paused", 80, 30006, json!({}));
    recording.serve(&paused).await;
    paused["metadata"]["annotations"] = algorithm("RoundRobin");
    paused["metadata"]["annotations"]["mooring.dev/paused"] = "true".into();
    recording.admin.apply(&paused).await;
    (recording.wait_for_reason("shop/paused", "Synced", "Paused")).await;
}

async fn serve_declared(recording: &Recording) {
    let api = service(
        "shop/api",
        80,
        30007,
        json!({"mooring.dev/balancer": "edge"}),
    );
    recording.admin.apply(&api).await;
    let listener = |port, name| json!({"port": port, "service": {"name": name, "port": 80}});
    let listeners = json!({"listeners": [listener(80, "api"), listener(81, "absent")]});
    (recording.serve(&fixtures::l4balancer("shop/edge", listeners))).await;
    recording.admin.wait_for_address("shop/api").await;

    let targets = json!([{"address": "192.0.2.1", "port": 5432, "weight": 7}]);
    let listeners = json!([{"port": 22, "nodePort": 2222}, {"port": 5432, "targets": targets}]);
    let fixed = fixtures::l4balancer("infra/fixed", json!({"listeners": listeners}));
    recording.serve(&fixed).await;

    recording.retain("shop/retained", listener(80, "api")).await;
}

/// The giver stays, with no balancer.
async fn hand_over(recording: &Recording) {
    let mut giver = service("shop/giver", 80, 30010, json!({}));
    recording.serve(&giver).await;
    let id = &recording.admin.get("l4b", "shop/giver").await["status"]["id"];
    giver["metadata"]["annotations"]["mooring.dev/hand-over-to"] = "infra/taker".into();
    recording.admin.apply(&giver).await;
    let adopt = json!({"mooring.dev/adopt-id": id});
    (recording.serve(&service("infra/taker", 80, 30011, adopt))).await;
    let has_given = |object: &Value| object["status"]["reason"] == "HandedOver";
    (recording
        .admin
        .wait_for("l4b", "shop/giver", "the hand-over", has_given))
    .await;
}

/// One create that the cloud is still working on, and one whose answer never came.
async fn begin_creates(recording: &Recording, cloud: &Simulator) {
    let admin = &recording.admin;
    cloud.hold_new_balancers();
    (admin.apply(&service("shop/ordered", 80, 30008, json!({})))).await;
    let has_id = |object: &Value| object["status"]["id"].is_string();
    admin.wait_for("l4b", "shop/ordered", "an ID", has_id).await;

    let before = cloud.balancers().len();
    cloud.inject(When::create(), Fault::HangAfterActing);
    (admin.apply(&service("shop/unanswered", 80, 30009, json!({})))).await;
    eventually("the create", async || {
        ensure!(cloud.balancers().len() > before, "none yet");
        Ok(())
    })
    .await;
}
