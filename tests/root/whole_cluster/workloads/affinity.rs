//! `sessionAffinity: ClientIP`. kube-proxy sees every client as the active host, and each node
//! chooses a pod for itself, so a client stays on one pod only if the hosts keep it on one node.

use std::collections::BTreeSet;

use serde_json::json;

use super::app::{App, PORT, Policy};
use super::client::{Client, Protocol, pods_of};
use super::site::NODES;

pub async fn a_client_stays_on_one_pod(app: &App<'_>, policy: Policy) {
    let client = serve_with_affinity(app, policy).await;
    each_client_stays(app, client).await;
}

pub async fn it_is_switched_off_and_on(app: &App<'_>, policy: Policy) {
    let client = serve_with_affinity(app, policy).await;
    app.edit_service(json!({"sessionAffinity": "None"})).await;
    client
        .wait_for("every pod", |it| pods_of(it).len() == NODES.len())
        .await;
    app.edit_service(json!({"sessionAffinity": "ClientIP"}))
        .await;
    each_client_stays(app, client).await;
}

/// With one pod on each node.
async fn serve_with_affinity(app: &App<'_>, policy: Policy) -> Client {
    app.site.admin.apply(&app.workload("DaemonSet")).await;
    app.new_pods(NODES.len(), &[]).await;
    let mut service = app.service(Protocol::Tcp, policy);
    service["spec"]["sessionAffinity"] = "ClientIP".into();
    app.site.admin.apply(&service).await;
    let client = app.client(Protocol::Tcp, app.address().await, PORT);
    app.wait_for("l4b", "every node to be healthy", |it| {
        it["status"]["backends"]["healthy"] == NODES.len()
    })
    .await;
    client
}

/// Answers that came through different nodes differ, even if they are from one pod.
async fn each_client_stays(app: &App<'_>, client: Client) {
    let mut answers = BTreeSet::new();
    for source in app.site.clients {
        let client = client.at(source);
        answers.extend(client.wait_for("one pod", |it| it.len() == 1).await);
    }
    assert!(answers.len() > 1, "every client got {answers:?}");
}
