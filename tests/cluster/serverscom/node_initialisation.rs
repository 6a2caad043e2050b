//! A new Node gets its server's ID, labels and addresses, and loses its taint.

use mooring_e2e::cases;
use mooring_e2e::control_plane::fixtures::{UNINITIALIZED_TAINT, uninitialized_node};
use mooring_e2e::serverscom::HostType;
use serde_json::{Value, json};

use super::support::*;

async fn without_nodes() -> Bed {
    Bed::serverscom(MOORING)
        .nodes(&[])
        .mooring(|it| it.without_env("SERVERSCOM_DEFAULT_LOCATION_ID"))
        .flag("node-status-update-frequency", "2s")
        .start()
        .await
}

#[tokio::test]
async fn with_no_default_location_a_balancer_waits_for_nodes_and_goes_where_they_are() {
    let bed = without_nodes().await;
    bed.admin.apply(&service("web", json!({}))).await;
    bed.reports("web", "Ready", "NoBackends", "no nodes").await;
    let host = bed.cloud.add_host(HostType::Dedicated, "node-1", NODE_IP);
    bed.cloud
        .edit_server(&host, |it| it["location_code"] = json!("DFW1"));
    for name in ["node-1", "stranger"] {
        bed.admin.apply(&uninitialized_node(name)).await;
    }
    assert_eq!(bed.settled("web").await["location_code"], "DFW1");
}

#[tokio::test]
async fn a_balancer_goes_where_hosts_and_autoscale_nodes_are_whatever_an_instances_region() {
    let bed = without_nodes().await;
    add_instance(&bed, "instance", "10.0.0.2");
    bed.cloud.add_host(HostType::Dedicated, "host", "10.0.0.3");
    let id = bed.cloud.add_cluster_node("c1", "scaled", "10.0.0.4");
    let mut scaled = uninitialized_node("scaled");
    scaled["spec"]["providerID"] = json!(format!("serverscom://kubernetes-autoscale-node/c1/{id}"));
    for node in [
        uninitialized_node("instance"),
        uninitialized_node("host"),
        scaled,
    ] {
        bed.admin.apply(&node).await;
        initialised(&bed, text(&node["metadata"]["name"])).await;
    }
    let balancer = bed.serve(&service("web", json!({}))).await;
    assert_eq!(balancer["location_code"], "AMS1");
}

/// Its region is spelt like a location, to catch a client that takes one for the other.
fn add_instance(bed: &Bed, name: &str, ip: &str) -> String {
    let id = bed.cloud.add_instance(name, ip);
    bed.cloud
        .edit_server(&id, |server| server["region_code"] = json!("DFW1"));
    id
}

async fn initialised(bed: &Bed, name: &str) -> Value {
    let is_clear = |node: &Value| !has_taint(node, UNINITIALIZED_TAINT);
    bed.admin.wait_for("node", name, "no taint", is_clear).await
}

fn addresses(node: &Value) -> Vec<String> {
    let spell = |it: &Value| format!("{} {}", text(&it["type"]), text(&it["address"]));
    items(&node["status"]["addresses"])
        .iter()
        .map(spell)
        .collect()
}

cases!(a_node_gets_its_servers_id_labels_and_addresses:
    dedicated("dedicated-server", Some(HostType::Dedicated)),
    baremetal("kubernetes-baremetal-node", Some(HostType::KubernetesBaremetal)),
    sbm("sbm-server", Some(HostType::Sbm)),
    instance("cloud-instance", None),
);

async fn a_node_gets_its_servers_id_labels_and_addresses(kind: &str, host: Option<HostType>) {
    let bed = without_nodes().await;
    let (name, private) = ("node-1", NODE_IP);
    let id = match host {
        Some(host) => bed.cloud.add_host(host, name, private),
        None => add_instance(&bed, name, private),
    };
    let set_public = |ip: &str| {
        bed.cloud
            .edit_server(&id, |it| it["public_ipv4_address"] = json!(ip))
    };
    set_public("192.0.2.1");
    if host.is_some() {
        bed.cloud
            .edit_server(&id, |it| it["location_code"] = json!("DFW1"));
    }
    bed.admin.apply(&uninitialized_node(name)).await;

    let node = initialised(&bed, name).await;
    assert_eq!(
        node["spec"]["providerID"],
        format!("serverscom://{kind}/{id}")
    );
    let labels = json!({
        "kubernetes.io/hostname": name,
        "node.kubernetes.io/instance-type": kind,
        "beta.kubernetes.io/instance-type": kind,
        "topology.kubernetes.io/region": "DFW1",
        "failure-domain.beta.kubernetes.io/region": "DFW1",
    });
    assert_eq!(node["metadata"]["labels"], labels);
    let with_public = |ip| {
        [
            format!("Hostname {name}"),
            format!("InternalIP {private}"),
            format!("ExternalIP {ip}"),
        ]
    };
    assert_eq!(addresses(&node), with_public("192.0.2.1"));

    set_public("192.0.2.2");
    let is_refreshed = |node: &Value| addresses(node) == with_public("192.0.2.2");
    bed.admin
        .wait_for("node", name, "its new address", is_refreshed)
        .await;
}

async fn assert_stays_tainted(bed: &Bed, name: &str, says: &str) {
    bed.admin.apply(&uninitialized_node(name)).await;
    bed.admin.wait_for_warning("node", name, says).await;
    let node = bed.admin.get("node", name).await;
    assert!(has_taint(&node, UNINITIALIZED_TAINT) && node["spec"]["providerID"].is_null());
}

#[tokio::test]
async fn a_node_that_matches_no_server_keeps_its_taint() {
    let bed = without_nodes().await;
    add_instance(&bed, "stranger-2", "10.0.1.1");
    assert_stays_tainted(&bed, "stranger", "no server").await;
}

#[tokio::test]
async fn a_node_that_matches_two_servers_keeps_its_taint_until_one_goes() {
    let bed = without_nodes().await;
    let instance = add_instance(&bed, "twin", "10.0.1.2");
    let host = bed.cloud.add_host(HostType::Dedicated, "twin", "10.0.1.3");
    assert_stays_tainted(&bed, "twin", &host).await;
    bed.cloud.remove_server(&host);
    let node = initialised(&bed, "twin").await;
    assert!(text(&node["spec"]["providerID"]).ends_with(&instance));
}

#[tokio::test]
async fn a_provider_id_finds_a_server_with_another_name() {
    let bed = without_nodes().await;
    let id = add_instance(&bed, "called-otherwise", "10.0.2.1");
    let mut node = uninitialized_node("by-id");
    node["spec"]["providerID"] = json!(format!("serverscom://cloud_instance/{id}"));
    bed.admin.apply(&node).await;
    assert_eq!(
        addresses(&initialised(&bed, "by-id").await)[1],
        "InternalIP 10.0.2.1"
    );
}

#[tokio::test]
async fn a_node_with_a_domain_finds_its_server_once_the_kubelet_gives_the_address() {
    let bed = without_nodes().await;
    let (id, name) = (add_instance(&bed, "app-1", NODE_IP), "app-1.dc.example.com");
    assert_stays_tainted(&bed, name, "--node-ip").await;
    let provided = "alpha.kubernetes.io/provided-node-ip";
    bed.admin
        .annotate("node", name, provided, Some(NODE_IP))
        .await;
    assert!(text(&initialised(&bed, name).await["spec"]["providerID"]).ends_with(&id));
}

#[tokio::test]
async fn a_node_named_after_an_address_finds_its_server() {
    let bed = without_nodes().await;
    add_instance(&bed, "called-otherwise", "10.0.2.1");
    let id = add_instance(&bed, "called-otherwise", "10.0.2.2");
    bed.admin.apply(&uninitialized_node("10.0.2.2")).await;
    let node = initialised(&bed, "10.0.2.2").await;
    assert!(text(&node["spec"]["providerID"]).ends_with(&id));
}

#[tokio::test]
async fn the_kubelets_node_ip_comes_first_if_the_server_has_it() {
    let bed = without_nodes().await;
    const PROVIDED: &str = "alpha.kubernetes.io/provided-node-ip";
    let id = add_instance(&bed, "chosen", "10.0.3.1");
    bed.cloud.edit_server(&id, |server| {
        server["public_ipv4_address"] = json!("192.0.2.3");
        server["public_ipv6_address"] = json!("2001:db8::3");
    });
    let mut node = uninitialized_node("chosen");
    node["metadata"]["annotations"] = json!({PROVIDED: "10.9.9.9"});
    bed.admin.apply(&node).await;
    bed.admin
        .wait_for_warning("node", "chosen", "10.0.3.1, 192.0.2.3, 2001:db8::3")
        .await;
    assert!(has_taint(
        &bed.admin.get("node", "chosen").await,
        UNINITIALIZED_TAINT
    ));

    for (provided, first) in [
        ("10.0.3.1", ["InternalIP 10.0.3.1", "Hostname chosen"]),
        (
            "2001:db8::3,10.0.3.1",
            ["ExternalIP 2001:db8::3", "InternalIP 10.0.3.1"],
        ),
    ] {
        bed.admin
            .annotate("node", "chosen", PROVIDED, Some(provided))
            .await;
        let leads = |node: &Value| addresses(node).iter().take(2).eq(first);
        bed.admin.wait_for("node", "chosen", provided, leads).await;
    }
}
