//! Nodes under a provider that has no servers.

use mooring_e2e::bed::Bed;
use mooring_e2e::control_plane::fixtures;
use serde_json::Value;

use crate::MOORING;

#[tokio::test]
async fn a_node_with_no_address_gets_a_warning_and_then_the_kubelets_node_ip() {
    let bed = Bed::local(MOORING).start().await;
    let admin = &bed.admin;
    admin.apply(&fixtures::uninitialized_node("bare")).await;
    (admin.wait_for_event("node", "bare", "NoNodeAddress", "--node-ip")).await;
    (admin.wait_for_event("node", "bare", "Synced", "initialised")).await;

    let provided = "alpha.kubernetes.io/provided-node-ip";
    (admin.annotate("node", "bare", provided, Some("127.0.0.9"))).await;
    let has_it = |node: &Value| node["status"]["addresses"][0]["address"] == "127.0.0.9";
    admin.wait_for("node", "bare", "its address", has_it).await;
}
