//! Names and choices that follow from a hash, and so are stored nowhere but in their effects.

use super::*;
use crate::runtime::leader::default_lease_name;

fn balancer_of(objects: &[Value]) -> Value {
    in_virtual_time(1, async { Cluster::with(objects).await.balancer() })
}

/// The addresses behind port 80.
fn nodes_of(objects: &[Value]) -> Vec<String> {
    let balancer = balancer_of(objects);
    let pool = items(&balancer["upstream_zones"]).find(|it| it["id"] == "k8s-nodes-80-tcp");
    items(&pool.unwrap()["upstreams"])
        .map(|it| text(&it["ip"]).to_owned())
        .collect()
}

#[test]
fn the_default_name_of_a_services_balancer() {
    assert_eq!(
        text(&balancer_of(&[web(json!({}))])["name"]),
        "service-kubernetes-a5d41402abc4b4a76b9719d911017c59"
    );
}

#[test]
fn the_default_name_of_a_declared_balancer() {
    assert_eq!(
        text(&balancer_of(&[edge(json!({}))])["name"]),
        "mooring-kubernetes-shop-edge-d9b17836"
    );
}

#[test]
fn the_default_name_of_a_balancer_with_a_long_and_dotted_name() {
    let mut edge = edge(json!({}));
    edge["metadata"]["name"] = format!("v1.{}", "long-".repeat(11) + "name").into();
    assert_eq!(
        text(&balancer_of(&[edge])["name"]),
        "mooring-kubernetes-shop-v1-long-long-long-long-long-lo-7f62caf9"
    );
}

#[test]
fn the_nodes_that_max_nodes_chooses_for_each_name() {
    let declared = [backend(), edge(json!({"maxNodes": 3}))];
    assert_eq!(nodes_of(&declared), ["10.1.0.3", "10.1.0.6", "10.1.0.7"]);
    let service = web(json!({"mooring.dev/max-nodes": "3"}));
    assert_eq!(nodes_of(&[service]), ["10.1.0.1", "10.1.0.2", "10.1.0.5"]);
}

#[test]
fn the_nodes_that_max_nodes_adds_to_those_with_pods() {
    let service = local(web(json!({"mooring.dev/max-nodes": "3"})));
    let objects = [service, endpoints(&["node-0008"])];
    assert_eq!(nodes_of(&objects), ["10.1.0.2", "10.1.0.5", "10.1.0.8"]);
}

/// With another name, the old and the new release would both lead during an upgrade.
#[test]
fn the_name_of_the_lease() {
    assert_eq!(default_lease_name(None), "cloud-controller-manager");
    assert_eq!(
        default_lease_name(Some("example.com/Edge")),
        "mooring-example-com-edge-aec77feb"
    );
}
