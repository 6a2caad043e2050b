//! Which nodes get traffic under `externalTrafficPolicy: Local`. Pods are named for their nodes.

use anyhow::ensure;
use mooring_e2e::net::http_get;
use mooring_e2e::wait::eventually;

use super::app::{App, Policy};
use super::client::Protocol;
use super::site::NODES;

/// A node with no pod drops what it is sent. HAProxy would then try another, and so hide that from
/// the client, which is why the balancer's count of healthy nodes is checked too.
pub async fn traffic_follows_one_pod(app: &App<'_>) {
    let client = app.expose(Protocol::Tcp, Policy::Local).await;
    for node in NODES {
        app.add_pod(node, node).await;
        only_one_node_is_healthy(app, node).await;
        client.reaches(&[node]).await;
        app.remove_pod(node).await;
    }
}

pub async fn every_node_with_a_pod_gets_traffic(app: &App<'_>) {
    let client = app.expose(Protocol::Tcp, Policy::Local).await;
    for (index, node) in NODES.into_iter().enumerate() {
        app.add_pod(node, node).await;
        client.reaches(&NODES[..=index]).await;
    }
}

async fn only_one_node_is_healthy(app: &App<'_>, with_pod: &str) {
    let service = app.site.admin.get("svc", &app.key("web")).await;
    let port = &service["spec"]["healthCheckNodePort"];
    for node in NODES {
        let url = format!("http://{}:{port}/healthz", app.site.address_of(node));
        let expected = if node == with_pod { 200 } else { 503 };
        eventually(&format!("{expected} from {node}"), async || {
            let (status, body) = http_get(&url).await?;
            ensure!(status == expected, "{status} {body}");
            Ok(())
        })
        .await;
    }
    app.wait_for("l4b", "one healthy node", |it| {
        it["status"]["backends"]["healthy"] == 1
    })
    .await;
}
