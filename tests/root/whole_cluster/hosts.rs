//! The steps of docs/providers/hosts.md, on a dual-stack cluster whose nodes need no CCM.

use std::net::IpAddr;

use anyhow::ensure;
use mooring_e2e::cluster::{Cluster, Kind};
use mooring_e2e::control_plane::condition;
use mooring_e2e::hosts::traffic::{ask_tcp, ask_udp};
use mooring_e2e::hosts::{Hosts, Image};
use mooring_e2e::repository_path;
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use super::shop::{self, NAME_PORT, UDP_PORT};

const NGINX: &str = "
    load_module /usr/lib/nginx/modules/ngx_stream_module.so;
    daemon off; master_process off; pid /scratch/pid; error_log stderr; events {}
    stream {
        server { listen 8080; listen [::]:8080; listen 8053 udp; listen [::]:8053 udp; return $hostname; }
        server { listen 8081; return $hostname; }
    }";

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_chart_with_hosts_brings_tcp_and_udp_to_pods_over_both_families_through_a_fail_over() {
    let mut hosts = Hosts::boot(&[Image::Installed; 2]).await;
    let cluster = Cluster::start_as(Kind::Standalone, &hosts.network, &["node-a"]).await;
    cluster.install_network_plugin();
    let admin = cluster.admin().await;
    let known_hosts = hosts.host_key(0).await + &hosts.host_key(1).await;
    admin
        .apply(&json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "mooring-hosts", "namespace": "kube-system"},
            "stringData": {"ssh-privatekey": hosts.key.private(), "known_hosts": known_hosts},
        }))
        .await;
    let chart = repository_path("charts/mooring");
    cluster
        .helm(&[
            "install",
            "mooring",
            chart.to_str().unwrap(),
            "-nkube-system",
            "--set=provider=hosts,existingSecret=mooring-hosts,servicesOnly=true",
            &format!("--set=hosts.machines={{{}}}", hosts.machines()),
            &format!("--set=hosts.pools={{{}}}", hosts.pools()),
        ])
        .await;
    let [mut config, deployment, mut service] = shop::objects();
    config["data"]["nginx.conf"] = NGINX.into();
    service["spec"]["ipFamilyPolicy"] = "RequireDualStack".into();
    for object in [config, deployment, service] {
        admin.apply(&object).await;
    }

    let is_healthy = |it: &Value| {
        it["status"]["backends"]["healthy"] == 1 && condition(it, "Degraded")["status"] == "False"
    };
    admin
        .wait_for("l4b", "shop", "all to be healthy", is_healthy)
        .await;
    admin.wait_for_address("shop").await;
    let service = admin.get("svc", "shop").await;
    let ingress = &service["status"]["loadBalancer"]["ingress"];
    let addresses =
        [0, 1].map(|index| serde_json::from_value::<IpAddr>(ingress[index]["ip"].clone()).unwrap());
    assert_eq!(addresses.map(|it| it.is_ipv6()), [false, true]);
    reach_pods(addresses).await;
    hosts.power_off(hosts.holder(addresses[0]).await);
    reach_pods(addresses).await;
}

async fn reach_pods(addresses: [IpAddr; 2]) {
    for address in addresses {
        eventually(&format!("a pod at {address}"), async || {
            let answers = [
                ask_tcp(address, NAME_PORT).await?,
                ask_udp(address, UDP_PORT).await?,
            ];
            ensure!(
                answers.iter().all(|it| it.starts_with("shop-")),
                "{answers:?}"
            );
            Ok(())
        })
        .await;
    }
}
