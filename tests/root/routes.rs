//! The `local` provider's routes. This process's namespace is the router, and Mooring runs in it.

use std::collections::BTreeSet;

use anyhow::ensure;
use mooring_e2e::control_plane::{Objects, Plane, condition, fixtures};
use mooring_e2e::mooring::Mooring;
use mooring_e2e::network::{Host, Network, ip};
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use crate::network::pings;

fn pod_cidrs(subnet: u8) -> [String; 2] {
    [
        format!("10.77.{subnet}.0/24"),
        format!("fd77:0:0:{subnet}::/64"),
    ]
}

fn pod_addresses(subnet: u8) -> [String; 2] {
    [format!("10.77.{subnet}.5"), format!("fd77:0:0:{subnet}::5")]
}

fn addresses(host: &Host) -> Value {
    json!([
        {"type": "InternalIP", "address": host.address()},
        {"type": "InternalIP", "address": host.address_v6()},
    ])
}

fn start_pod(host: &Host, subnet: u8) {
    for address in pod_addresses(subnet) {
        host.ip(&format!("addr add {address} dev lo"));
    }
}

async fn add_node(admin: &Objects, name: &str, host: &Host, subnet: u8) {
    start_pod(host, subnet);
    let mut node = fixtures::node(name, host.address());
    node["spec"] = json!({"podCIDRs": pod_cidrs(subnet)});
    admin.apply(&node).await;
    // An apply cannot hold two addresses of one type.
    admin
        .patch_status("node", name, &json!({"addresses": addresses(host)}))
        .await;
}

/// Waits until these are all the routes into the cluster's ranges, with none twice.
async fn wait_for_routes(foreign: &[String], ours: &[(u8, &Host)]) {
    let mut wanted = BTreeSet::from_iter(foreign.iter().cloned());
    for (subnet, host) in ours {
        let [v4, v6] = pod_cidrs(*subnet);
        wanted.insert(format!("{v4} via {}", host.address()));
        wanted.insert(format!("{v6} via {}", host.address_v6()));
    }
    eventually("the routes", async || {
        let table = ip("route show root 10.77.0.0/16") + &ip("-6 route show root fd77::/48");
        let routes = table.lines().filter_map(|line| line.split(" dev ").next());
        let mut routes: Vec<_> = routes.collect();
        routes.sort_unstable();
        ensure!(routes.iter().eq(&wanted), "{table}");
        Ok(())
    })
    .await;
}

async fn pods_reach(from: &Host, own_subnet: u8, subnet: u8) -> [bool; 2] {
    let ([from_v4, from_v6], [to_v4, to_v6]) = (pod_addresses(own_subnet), pod_addresses(subnet));
    let (v4, v6) = (["-I", &from_v4, &to_v4], ["-I", &from_v6, &to_v6]);
    tokio::join!(pings(from, &v4), pings(from, &v6)).into()
}

#[tokio::test]
async fn pods_on_different_subnets_reach_each_other_by_routes_that_follow_their_nodes() {
    let plane = Plane::take().await;
    let admin = plane.admin().await;
    let (east, west) = (Network::create(), Network::create());
    let (one, two, three) = (east.add_host(), west.add_host(), west.add_host());
    let foreign = [8, 9].map(|subnet| format!("10.77.{subnet}.0/24 via {}", one.address()));
    ip(&format!("route add {}", foreign[0]));
    // As a Mooring of another cluster marks its own.
    ip(&format!(
        "route add {} proto 109 metric 1073741825",
        foreign[1]
    ));
    add_node(&admin, "one", &one, 1).await;
    add_node(&admin, "two", &two, 2).await;
    let mut far = fixtures::node("far", "203.0.113.9");
    far["spec"] = json!({"podCIDRs": ["10.77.7.0/24"]});
    admin.apply(&far).await;
    assert_eq!(pods_reach(&one, 1, 2).await, [false; 2]);

    let _mooring = Mooring::new(env!("CARGO_BIN_EXE_mooring"))
        .local()
        .kubeconfig(plane.mooring_kubeconfig())
        .flag("cluster-cidr", "10.77.0.0/16,fd77::/48")
        .started()
        .await;
    for name in ["one", "two"] {
        let node = admin
            .wait_for_condition("node", name, "NetworkUnavailable", false)
            .await;
        assert_eq!(
            condition(&node, "NetworkUnavailable")["reason"],
            "RouteCreated"
        );
    }
    admin
        .wait_for_condition("node", "far", "NetworkUnavailable", true)
        .await;
    admin
        .wait_for_warning("node", "far", "FailedToCreateRoute")
        .await;
    wait_for_routes(&foreign, &[(1, &one), (2, &two)]).await;
    assert_eq!(pods_reach(&one, 1, 2).await, [true; 2]);
    assert_eq!(pods_reach(&two, 2, 1).await, [true; 2]);

    let moved = east.add_host();
    start_pod(&moved, 1);
    admin
        .patch_status("node", "one", &json!({"addresses": addresses(&moved)}))
        .await;
    admin.delete("node", "two").await;
    add_node(&admin, "three", &three, 2).await;
    wait_for_routes(&foreign, &[(1, &moved), (2, &three)]).await;
    assert_eq!(pods_reach(&moved, 1, 2).await, [true; 2]);

    admin.delete("node", "three").await;
    wait_for_routes(&foreign, &[(1, &moved)]).await;
    assert_eq!(pods_reach(&moved, 1, 2).await, [false; 2]);
}
