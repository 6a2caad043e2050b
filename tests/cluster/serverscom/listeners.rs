//! Declared L4Balancers: where each kind of listener may reach.

use mooring_e2e::control_plane::fixtures::l4balancer;
use serde_json::{Value, json};

use super::support::*;

async fn trusting_infra() -> Bed {
    Bed::serverscom(MOORING)
        .flag("trusted-namespaces", "infra")
        .start()
        .await
}

fn fronting(name: &str) -> Value {
    json!({"listeners": [{"port": 443, "service": {"name": name, "port": "tcp-80"}}]})
}

/// Returns its node port.
async fn add_backend_service(bed: &Bed, key: &str) -> Value {
    let service = service_with(key, json!({"type": "NodePort"}));
    bed.apply(&service).await["spec"]["ports"][0]["nodePort"].take()
}

#[tokio::test]
async fn a_trusted_namespace_has_all_three_kinds() {
    let bed = trusting_infra().await;
    let node_port = add_backend_service(&bed, "infra/ingress").await;
    let spec = json!({"listeners": [
        {"port": 443, "service": {"name": "ingress", "port": 80}, "proxyProtocol": true},
        {"port": 53, "protocol": "UDP", "nodePort": 30053},
        {"port": 5432, "targets": [{"address": "10.0.7.7", "port": 5433, "weight": 2}]},
    ]});
    let balancer = bed.serve(&l4balancer("infra/edge", spec)).await;
    let zones = items(&balancer["vhost_zones"])
        .iter()
        .zip(items(&balancer["upstream_zones"]));
    let route = |(listener, pool): (&Value, &Value)| {
        let to = &pool["upstreams"][0];
        json!([
            listener["upstream_id"],
            listener["proxy_protocol"],
            to["ip"],
            to["port"],
            to["weight"]
        ])
    };
    assert_eq!(
        zones.map(route).collect::<Value>(),
        json!([
            ["k8s-nodes-53-udp", false, NODE_IP, 30053, 1],
            ["k8s-nodes-443-tcp", true, NODE_IP, node_port, 1],
            ["k8s-nodes-5432-tcp", false, "10.0.7.7", 5433, 2],
        ])
    );
    bed.remove_with_balancer("l4b", "infra/edge").await;
}

#[tokio::test]
async fn another_namespace_has_no_node_port_or_target_listener() {
    let bed = trusting_infra().await;
    for (name, listener) in [
        ("by-port", json!({"port": 80, "nodePort": 30053})),
        (
            "by-target",
            json!({"port": 80, "targets": [{"address": "10.0.7.7", "port": 80}]}),
        ),
    ] {
        bed.admin
            .apply(&l4balancer(name, json!({"listeners": [listener]})))
            .await;
        bed.reports(
            name,
            "Accepted",
            "UntrustedNamespace",
            "--trusted-namespaces",
        )
        .await;
        bed.remove_with_balancer("l4b", name).await;
        assert_eq!(bed.creates_for(name), 0);
    }
}

#[tokio::test]
async fn a_listener_is_parked_while_its_service_is_away() {
    let bed = trusting_infra().await;
    let node_port = add_backend_service(&bed, "shop").await;
    let before = bed.serve(&l4balancer("front", fronting("shop"))).await;
    assert_eq!(first_upstream(&before)["port"], node_port);

    bed.admin.delete("svc", "shop").await;
    bed.cloud_shows("front", "parked", is_parked).await;
    bed.reports("front", "Degraded", "NotApplied", "is parked")
        .await;

    let node_port = add_backend_service(&bed, "shop").await;
    let is_open = |balancer: &Value| first_upstream(balancer)["port"] == node_port;
    assert_same(&before, &bed.cloud_shows("front", "open", is_open).await);
}

/// The schema's pattern lets this one through.
#[tokio::test]
async fn a_malformed_range_never_opens_a_balancer() {
    let bed = trusting_infra().await;
    add_backend_service(&bed, "admin").await;
    let ranged = |range: &str| {
        let mut spec = fronting("admin");
        spec["sourceRanges"] = json!([range]);
        l4balancer("guarded", spec)
    };
    bed.admin.apply(&ranged("203.0.113.0/99")).await;
    bed.reports("guarded", "Accepted", "InvalidSetting", "sourceRanges")
        .await;
    assert_eq!(bed.creates_for("guarded"), 0);

    let before = bed.serve(&ranged("203.0.113.0/24")).await;
    bed.admin.apply(&ranged("203.0.113/24")).await;
    bed.reports("guarded", "Accepted", "InvalidSetting", "sourceRanges")
        .await;
    bed.reports("guarded", "Synced", "UpToDate", "").await;
    let after = &bed.balancers_of("guarded")[0];
    assert_eq!(
        after["vhost_zones"][0]["acl_list"],
        json!(["203.0.113.0/24"])
    );
    assert_eq!(after["vhost_zones"], before["vhost_zones"]);
}

#[tokio::test]
async fn what_the_api_server_leaves_unchecked_in_a_service_stops_nothing_and_reaches_nothing() {
    let mut bed = Bed::serverscom(MOORING).build().await;
    let foreign = service_with("foreign", json!({"loadBalancerClass": "example.com/other"}));
    let victim = &bed.admin.apply(&foreign).await["spec"]["ports"][0]["nodePort"];
    let ports = json!([{"port": -1, "protocol": ""}]);
    let status = json!({
        "loadBalancer": {"ingress": [{"ip": "192.0.2.1", "ports": ports}]},
        "conditions": [{"type": "Odd", "status": "", "reason": "", "message": "", "lastTransitionTime": null}],
    });
    bed.admin.patch_status("svc", "foreign", &status).await;
    let ports = json!([
        {"name": "a", "port": 80, "nodePort": victim},
        {"name": "b", "port": 81, "nodePort": 99_999},
    ]);
    let spec = json!({"type": "ExternalName", "externalName": "example.com", "ports": ports});
    let alias = bed.admin.apply(&service_with("alias", spec)).await;
    assert_eq!(alias["spec"]["ports"][0]["nodePort"], *victim);

    bed.mooring.start().await;
    let listener = json!({"port": 80, "service": {"name": "alias", "port": 80}});
    let edge = l4balancer("edge", json!({"listeners": [listener]}));
    bed.apply(&edge).await;
    bed.reports("edge", "Ready", "NoBackends", "Service alias")
        .await;
    assert!(is_parked(&bed.balancers_of("edge")[0]));
}
