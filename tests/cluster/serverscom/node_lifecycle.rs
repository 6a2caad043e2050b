//! What becomes of a Node that is not ready.

use std::time::Instant;

use mooring_e2e::bed::Builder;
use mooring_e2e::control_plane::fixtures::{self, UNINITIALIZED_TAINT};
use mooring_e2e::serverscom::{Config, Fault, Server, Simulator, When};
use serde_json::{Value, json};

use super::support::*;

const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];
const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
const INSTANCES: &str = "/cloud_computing/instances";

fn watchful() -> Builder<Server> {
    Bed::serverscom(MOORING).flag("node-monitor-period", "1s")
}

/// With no node ready, and Mooring not yet started.
async fn ailing_cluster() -> Bed {
    let bed = watchful()
        .nodes(&NODES)
        .flag("max-node-deletions", "1")
        .build()
        .await;
    for node in NODES {
        bed.set_ready(node, false).await;
    }
    bed
}

/// The real request limit would space Mooring's looks far apart.
fn empty_account() -> Server {
    // With the same seed, its servers would get the same IDs.
    let account = Simulator::new(Config {
        seed: 7,
        ..Config::default()
    })
    .serve();
    account.configure(|config| config.rate_limit = 360_000);
    account
}

async fn names(bed: &Bed) -> Vec<String> {
    let nodes = bed.admin.list("node", "").await;
    nodes
        .iter()
        .map(|node| text(&node["metadata"]["name"]).into())
        .collect()
}

#[tokio::test]
async fn no_refusal_by_the_api_deletes_a_node() {
    let mut bed = ailing_cluster().await;
    for (status, says) in [
        (401, "401 Unauthorized"),
        (403, "403 Forbidden"),
        (429, "request limit"),
        (500, "500 Internal Server Error"),
        (404, "404 Not Found"),
    ] {
        bed.cloud.inject(When::any(), Fault::Status(status));
        bed.mooring.start().await;
        for node in NODES {
            bed.admin.wait_for_warning("node", node, says).await;
        }
        bed.mooring.stop().await;
        bed.cloud.clear_faults();
    }
    assert_eq!(names(&bed).await, NODES);
}

#[tokio::test]
async fn another_account_deletes_no_node() {
    let bed = ailing_cluster().await;
    let account = empty_account();
    let mut mooring = bed.mooring.replica().serverscom(&account).started().await;
    for node in NODES {
        bed.admin
            .wait_for_warning("node", node, "AccountUnproven")
            .await;
    }
    mooring.stop().await;
    assert_eq!(names(&bed).await, NODES);
}

/// It would get that ID for good, and so prove the account.
#[tokio::test]
async fn a_new_node_is_not_matched_to_a_namesake_in_another_account() {
    let bed = ailing_cluster().await;
    let account = empty_account();
    let mut mooring = bed.mooring.replica().serverscom(&account).started().await;
    account.add_instance("newcomer", "10.9.9.9");
    bed.admin
        .apply(&fixtures::uninitialized_node("newcomer"))
        .await;
    bed.admin
        .wait_for_warning("node", "newcomer", "AccountUnproven")
        .await;
    bed.admin.delete("node", "newcomer").await;
    mooring.stop().await;
    assert_eq!(names(&bed).await, NODES);
}

#[tokio::test]
async fn nodes_whose_servers_are_gone_are_deleted_within_the_cap() {
    let mut bed = ailing_cluster().await;
    let servers = bed.cloud.servers();
    bed.cloud.remove_server(text(&servers[1]["id"]));
    bed.mooring.start().await;
    bed.admin.wait_until_gone("node", "node-2").await;
    bed.cloud.remove_server(text(&servers[2]["id"]));
    bed.admin
        .wait_for_warning("node", "node-3", "DeletionDeferred")
        .await;
    assert_eq!(names(&bed).await, ["node-1", "node-3"]);
}

#[track_caller]
fn assert_lists_were_shared(bed: &Bed, began: Instant, deletions: usize) {
    let requests = bed.cloud.requests();
    let lists = requests.iter().filter(|it| it.path == INSTANCES).count();
    let by_id = requests
        .iter()
        .filter(|it| it.path.starts_with("/cloud_computing/instances/"));
    assert_eq!(
        by_id.count(),
        deletions,
        "only a server that is gone needs one"
    );
    assert!(
        lists as u64 <= began.elapsed().as_secs() + 2,
        "{lists} lists"
    );
}

/// Has another node deleted, by when Mooring has had its chance with the rest.
async fn lose_a_node(bed: &Bed) {
    let id = bed.add_node("lost", "10.0.0.2", json!({})).await;
    bed.set_ready("lost", false).await;
    bed.cloud.remove_server(&id);
    bed.admin.wait_until_gone("node", "lost").await;
}

#[tokio::test]
async fn a_node_of_another_provider_is_left_alone() {
    let (bed, began) = (watchful().start().await, Instant::now());
    let mut foreign = fixtures::node("foreign", "10.0.9.1");
    foreign["spec"] = json!({"providerID": "aws:///eu-west-1a/i-0abc"});
    bed.admin.apply(&foreign).await;
    bed.set_ready("foreign", false).await;
    let foreign = bed.admin.get("node", "foreign").await;
    lose_a_node(&bed).await;
    assert_eq!(bed.admin.get("node", "foreign").await, foreign);
    assert_lists_were_shared(&bed, began, 1);
}

#[tokio::test]
async fn a_ready_node_stays_though_its_server_is_gone() {
    let (bed, began) = (watchful().start().await, Instant::now());
    let ready = bed.add_node("still-ready", "10.0.9.2", json!({})).await;
    bed.cloud.remove_server(&ready);
    lose_a_node(&bed).await;
    let is_labelled = |it: &Value| it["metadata"]["labels"]["mooring.dev/server-gone"] == "true";
    (bed.admin
        .wait_for("node", "still-ready", "the label", is_labelled))
    .await;
    assert_lists_were_shared(&bed, began, 2);
}

#[tokio::test]
async fn a_node_is_tainted_while_its_server_is_off_and_deleted_when_it_is_gone() {
    let (bed, began) = (watchful().start().await, Instant::now());
    let id = bed.add_node("ailing", "10.0.0.2", json!({})).await;
    let tainted = async |wanted: bool| {
        let matches = |node: &Value| has_taint(node, SHUTDOWN) == wanted;
        bed.admin
            .wait_for("node", "ailing", "its taint to change", matches)
            .await;
    };
    bed.set_ready("ailing", false).await;
    bed.cloud.set_power(&id, false);
    tainted(true).await;
    for status in ["HIBERNATING", "ACTIVE"] {
        bed.cloud
            .edit_server(&id, |server| server["status"] = json!(status));
        bed.await_reads(INSTANCES, 2).await;
        assert!(has_taint(&bed.admin.get("node", "ailing").await, SHUTDOWN));
    }
    bed.set_ready("ailing", true).await;
    tainted(false).await;

    bed.set_ready("ailing", false).await;
    bed.cloud.remove_server(&id);
    bed.admin.wait_until_gone("node", "ailing").await;
    assert_lists_were_shared(&bed, began, 1);
}

#[tokio::test]
async fn a_new_server_is_found_among_nodes_that_match_nothing() {
    let (bed, began) = (watchful().start().await, Instant::now());
    let register = async |name: &str| {
        let mut node = fixtures::uninitialized_node(name);
        node["status"]["conditions"][0]["status"] = json!("False");
        bed.admin.apply(&node).await;
    };
    for index in 0..50 {
        register(&format!("ghost-{index}")).await;
    }
    bed.admin
        .wait_for_warning("node", "ghost-49", "ServerNotFound")
        .await;
    bed.cloud.add_instance("newborn", "10.0.0.3");
    register("newborn").await;
    let is_clear = |node: &Value| !has_taint(node, UNINITIALIZED_TAINT);
    bed.admin
        .wait_for("node", "newborn", "no taint", is_clear)
        .await;
    bed.await_reads(INSTANCES, 2).await;
    let names = names(&bed).await;
    assert!(names.contains(&"newborn".into()));
    assert_eq!(
        names
            .iter()
            .filter(|name| name.starts_with("ghost"))
            .count(),
        50
    );
    assert_lists_were_shared(&bed, began, 0);
}
