//! Pods are replaced under steady requests, and none fails.

use serde_json::json;

use super::app::{App, HOSTNAME, Policy};
use super::client::Protocol;
use super::site::NODES;
use crate::whole_cluster::traffic::Traffic;

/// On two nodes, which is the hard case: one loses its pod just as the other's becomes ready.
pub async fn a_daemon_set_is_rolled_five_times(app: &App<'_>, policy: Policy) {
    let mut daemon_set = app.workload("DaemonSet");
    let on_two_nodes = json!({"key": HOSTNAME, "operator": "In", "values": NODES[..2]});
    daemon_set["spec"]["template"]["spec"]["affinity"] = json!({"nodeAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchExpressions": [on_two_nodes]}],
        },
    }});
    app.site.admin.apply(&daemon_set).await;
    let client = app.expose(Protocol::Tcp, policy).await;
    let mut pods = app.new_pods(2, &[]).await;
    client.reaches(&pods).await;

    let traffic = Traffic::start(move || client.ask());
    for round in 1..=5 {
        daemon_set["spec"]["template"]["metadata"]["labels"]["round"] = round.to_string().into();
        app.site.admin.apply(&daemon_set).await;
        pods = app.new_pods(2, &pods).await;
    }
    client.reaches(&pods).await;
    let step = format!("five rollouts under {policy:?}");
    traffic.assert_unbroken(&step).await;
}

pub async fn the_only_pod_changes_node(app: &App<'_>) {
    let [a, b, c] = NODES;
    let client = app.expose(Protocol::Tcp, Policy::Local).await;
    let mut pod = app.place_only_pod(a, None).await;
    client.reaches(&[&pod]).await;

    let traffic = Traffic::start(move || client.ask());
    for node in [b, c, a] {
        pod = app.place_only_pod(node, Some(pod)).await;
        let step = format!("the only pod moved to {node}");
        traffic.assert_unbroken(&step).await;
    }
}
