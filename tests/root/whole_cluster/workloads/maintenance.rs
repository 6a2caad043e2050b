//! Traffic while Mooring, or a node, is down.

use anyhow::ensure;
use mooring_e2e::wait::eventually;
use serde_json::json;

use super::app::{App, HOSTNAME, Policy};
use super::client::Protocol;
use super::site::NODES;
use crate::whole_cluster::traffic::Traffic;

/// Requests may fail here until the checks have caught up.
pub async fn health_checks_alone_follow_a_pod(app: &App<'_>) {
    let [a, b, c] = NODES;
    let client = app.expose(Protocol::Tcp, Policy::Local).await;
    // So that the pod later returns to a node that Mooring itself has taken out.
    let pod = app.place_only_pod(a, None).await;
    client.reaches(&[&pod]).await;
    let mut pod = app.place_only_pod(b, Some(pod)).await;
    client.reaches(&[&pod]).await;

    let mut mooring = app.site.mooring.lock().await;
    mooring.stop().await;
    for node in [a, c] {
        pod = app.place_only_pod(node, Some(pod)).await;
        client.reaches(&[&pod]).await;
    }

    let traffic = Traffic::start(move || client.ask());
    mooring.start().await;
    app.place_only_pod(b, Some(pod)).await;
    traffic.assert_unbroken("Mooring returned").await;
}

/// As a tool that reboots nodes does it: `kubectl drain`, and nothing that is Mooring's own.
pub async fn a_node_is_drained_and_goes_dark(app: &App<'_>) {
    let (site, node) = (app.site, NODES[2]);
    let node_address = site.address_of(node);
    let mut deployment = app.workload("Deployment");
    deployment["spec"]["replicas"] = NODES.len().into();
    deployment["spec"]["template"]["spec"]["topologySpreadConstraints"] = json!([{
        "topologyKey": HOSTNAME,
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }]);
    site.admin.apply(&deployment).await;
    let client = app.expose(Protocol::Tcp, Policy::Cluster).await;
    client.reaches(&app.new_pods(NODES.len(), &[]).await).await;
    let what = "a connection through the node, to a pod on another";
    let mut open = eventually(what, async || {
        let mut connection = client.connect().await?;
        let answer = connection.ask().await?;
        ensure!(answer.peer == node_address, "{answer:?}");
        Ok(connection)
    })
    .await;

    let traffic = Traffic::start(move || client.ask());
    let drain = [
        "drain",
        node,
        "--ignore-daemonsets",
        "--force",
        "--delete-emptydir-data",
    ];
    site.cluster.kubectl(&drain).await;
    client
        .wait_for("no new connection through the node", |answers| {
            answers.iter().all(|it| it.peer != node_address)
        })
        .await;
    let balancer = site.admin.get("l4b", &app.key("web")).await;
    assert_eq!(balancer["status"]["backends"]["healthy"], NODES.len());
    traffic.assert_unbroken("node drained").await;
    open.ask().await.expect("the open connection lives");

    site.power_off(node);
    app.wait_for("l4b", "the node to fail its health check", |it| {
        it["status"]["backends"]["healthy"] == NODES.len() - 1
    })
    .await;
    traffic.assert_unbroken("node dark").await;
}
