//! A release, packaged and published as `make dist` and `make publish` do it, and then installed.
//! Its binary is the one that the Dockerfile has built. `DIST=FOLDER` takes those of `make dist`.

use std::fs;
use std::path::Path;

use anyhow::ensure;
use mooring_e2e::cluster::{Cluster, Kind, Registry};
use mooring_e2e::control_plane::fixtures;
use mooring_e2e::hosts::{Hosts, Image};
use mooring_e2e::process::run;
use mooring_e2e::repository_path;
use mooring_e2e::scratch::Scratch;
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use super::{is_ready, items};

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn copy_binaries(to: &Path) {
    let Ok(dist) = std::env::var("DIST") else {
        let name = match std::env::consts::ARCH {
            "aarch64" => "mooring-linux-arm64",
            _ => "mooring-linux-amd64",
        };
        fs::copy(repository_path(".tools/images/mooring"), to.join(name)).unwrap();
        return;
    };
    for file in fs::read_dir(repository_path(&dist)).unwrap() {
        let file = file.unwrap();
        let name = file.file_name();
        if name.to_string_lossy().starts_with("mooring-linux-") {
            fs::copy(file.path(), to.join(name)).unwrap();
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_published_release_installs_by_its_chart_and_by_a_plain_manifest() {
    let hosts = Hosts::boot(&[Image::Installed]).await;
    let cluster = Cluster::start_as(Kind::Standalone, &hosts.network, &["node-a"]).await;
    cluster.install_network_plugin();
    let registry = Registry::start(&hosts.network).await;
    let image = format!("{}/acme/ccm", Registry::address(&hosts.network));
    let dist = Scratch::new("dist");
    copy_binaries(dist.path());
    let sh = async |script: &str| {
        let mut shell = cluster.command("sh");
        (shell.args(["-ec", script]).current_dir(dist.path()))
            .env("SCRIPTS", repository_path("scripts/release"))
            .env("SSL_CERT_FILE", registry.certificate())
            .env_remove("TAG");
        run(shell, b"").await.success()
    };
    sh(&format!(r#""$SCRIPTS/package.sh" . {image}"#)).await;
    sh(r#""$SCRIPTS/publish.sh" ."#).await;
    let sbom: Value = serde_json::from_str(&sh("cat mooring.spdx.json").await).unwrap();
    assert!(
        items(&sbom["packages"])
            .iter()
            .any(|it| it["name"] == "kube")
    );

    dist.write("mooring-key", hosts.key.private());
    dist.write("known_hosts", hosts.host_key(0).await);
    let (machines, pools) = (hosts.machines(), hosts.pools());
    sh(&format!(
        "kubectl -n kube-system create secret generic mooring-hosts \
           --from-file=ssh-privatekey=mooring-key --from-file=known_hosts
         helm install mooring oci://{image}/charts/mooring --version {VERSION} -n kube-system \
           --set provider=hosts,existingSecret=mooring-hosts,servicesOnly=true,replicas=1 \
           --set 'hosts.machines={{{machines}}},hosts.pools={{{pools}}}'"
    ))
    .await;
    let admin = cluster.admin().await;
    let serves = async |name: &str| {
        admin.apply(&fixtures::service(name, &[80])).await;
        admin.wait_for("l4b", name, "Ready", is_ready).await;
        let pod = &admin.list("pod", "kube-system").await[0];
        let pulled = json!(format!("{image}:{VERSION}"));
        assert_eq!(pod["status"]["containerStatuses"][0]["image"], pulled);
    };
    serves("by-chart").await;

    sh("helm uninstall mooring -n kube-system").await;
    eventually("the chart's pod to go", async || {
        ensure!(admin.try_list("pod", "kube-system").await?.is_empty());
        Ok(())
    })
    .await;
    sh(&format!(
        "for manifest in mooring-*.yaml; do kubectl apply --server-side --dry-run=server -f $manifest; done
         kubectl -n kube-system create configmap mooring-hosts \
           --from-literal=machines={machines} --from-literal=pools={pools}
         kubectl apply --server-side -f mooring-hosts.yaml"
    ))
    .await;
    serves("by-manifest").await;
}
