//! A pair of machines with the `hosts` provider, and every kind of entry in their ledger.

use std::net::IpAddr;
use std::path::Path;

use anyhow::ensure;
use mooring_e2e::bed::Provider;
use mooring_e2e::control_plane::fixtures;
use mooring_e2e::hosts::{Hosts, Image};
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use crate::Release;
use crate::recording::{Recording, service};

const CURRENT: &str = "/var/lib/mooring/current";

pub async fn record(release: &Release, folder: &Path) {
    let recording = Recording::start(release, folder).await;
    let admin = &recording.admin;
    let mut hosts = Hosts::boot(&[Image::Installed; 2]).await;
    for number in 1..=2 {
        let ipv4 = hosts.new_node_address(number);
        let name = format!("node-{number}");
        admin.apply(&fixtures::node(&name, ipv4)).await;
        let addresses: [IpAddr; 2] = [ipv4.into(), hosts.ipv6_of(ipv4).into()];
        let addresses = addresses.map(|it| json!({"type": "InternalIP", "address": it}));
        let status = json!({"addresses": addresses});
        admin.patch_status("node", &name, &status).await;
    }
    let mooring = recording.mooring(&["--trusted-namespaces=infra"]);
    let mut mooring = hosts.connect(mooring).started().await;

    serve_services(&recording, &hosts).await;
    let targets = json!([{"address": hosts.network.gateway(), "port": 5432, "weight": 7}]);
    let listeners = json!({"listeners": [{"port": 5432, "targets": targets}]});
    (recording.serve(&fixtures::l4balancer("infra/fixed", listeners))).await;
    let listener = json!({"port": 80, "service": {"name": "plain", "port": 80}});
    recording.retain("shop/retained", listener).await;

    // A deletion that both hosts have seen, and one that a host has missed.
    for (key, node_port) in [("shop/dropped", 30006), ("shop/deleted", 30007)] {
        (recording.serve(&service(key, 80, node_port, json!({})))).await;
    }
    let delete = async |key| {
        admin.delete("svc", key).await;
        admin.wait_until_gone("svc", key).await;
    };
    delete("shop/dropped").await;
    wait_for_ledger(&hosts, "dropped").await;
    hosts.power_off(1);
    delete("shop/deleted").await;

    mooring.stop().await;
    recording.save_objects().await;
    let host = hosts.machine(0);
    for name in host.sh(&format!("ls {CURRENT}/")).await.lines() {
        let text = host.run(&format!("cat {CURRENT}/{name}")).await.success();
        recording.save(&format!("current/{name}"), text.as_bytes());
    }
}

async fn serve_services(recording: &Recording, hosts: &Hosts) {
    let with_udp = |mut service: Value, node_port: u16| {
        let dns = json!({"name": "dns", "port": 53, "protocol": "UDP", "nodePort": node_port});
        service["spec"]["ports"] = json!([service["spec"]["ports"][0], dns]);
        service
    };
    let mut plain = with_udp(service("shop/plain", 80, 30001, json!({})), 30002);
    plain["spec"]["ipFamilyPolicy"] = "RequireDualStack".into();
    recording.serve(&plain).await;

    let address = hosts.pool_address(50);
    let annotations = json!({
        "mooring.dev/addresses": format!("{address},{}", hosts.ipv6_of(address)),
        "mooring.dev/algorithm": "SourceHash",
        "mooring.dev/client-timeout": "2m",
        "mooring.dev/server-timeout": "45s",
        "mooring.dev/connection-limit": "200",
        "mooring.dev/health-check-interval": "1s",
        "mooring.dev/health-check-timeout": "2s",
        "mooring.dev/health-check-threshold-healthy": "1",
        "mooring.dev/health-check-threshold-unhealthy": "2",
        "mooring.dev/proxy-protocol-ports": "443/TCP",
    });
    let mut tuned = with_udp(service("shop/tuned", 443, 30003, annotations), 30004);
    tuned["spec"]["externalTrafficPolicy"] = "Local".into();
    tuned["spec"]["healthCheckNodePort"] = 30005.into();
    tuned["spec"]["loadBalancerSourceRanges"] = json!(["203.0.113.0/24"]);
    recording.serve(&tuned).await;

    // Its balancer is retained for the object that it was offered to.
    let mut giver = service("shop/giver", 80, 30008, json!({}));
    recording.serve(&giver).await;
    giver["metadata"]["annotations"]["mooring.dev/hand-over-to"] = "infra/taker".into();
    recording.admin.apply(&giver).await;
    recording.admin.delete("svc", "shop/giver").await;
    recording.admin.wait_until_gone("svc", "shop/giver").await;
    wait_for_ledger(hosts, "heir").await;
}

async fn wait_for_ledger(hosts: &Hosts, key: &str) {
    let search = format!("grep -q '\"{key}\":' {CURRENT}/ledger.json");
    eventually(&format!("{key} in the ledger"), async || {
        ensure!(hosts.machine(0).run(&search).await.code == Some(0));
        Ok(())
    })
    .await;
}
