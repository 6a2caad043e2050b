//! Declared L4Balancers: what the schema takes, and where each kind of listener may reach.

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

fn plain() -> Value {
    json!({"port": 80, "nodePort": 30080})
}

fn listeners(listeners: Value) -> Value {
    json!({"listeners": listeners})
}

fn with(field: &str, value: Value) -> Value {
    json!({"listeners": [plain()], field: value})
}

fn target(address: &str, weight: u32) -> Value {
    let target = json!({"address": address, "port": 80, "weight": weight});
    listeners(json!([{"port": 80, "targets": [target]}]))
}

#[tokio::test]
async fn the_schema_takes_good_specs() {
    let bed = Bed::serverscom(MOORING).build().await;
    for spec in [
        listeners(json!([plain(), {"port": 80, "protocol": "UDP", "nodePort": 30080}])),
        target("10.0.0.7", 256),
        with("timeouts", json!({"client": "1h30m", "server": "24h"})),
        with("sourceRanges", json!(["203.0.113.0/24", "2001:db8::/32"])),
        with("nodeSelector", json!({"matchLabels": {"role": "edge"}})),
    ] {
        let applied = bed.admin.try_apply(&l4balancer("good", spec.clone())).await;
        assert!(applied.is_ok(), "{spec}: {applied:?}");
    }
}

#[tokio::test]
async fn the_schema_names_the_fault_in_a_bad_spec() {
    let bed = Bed::serverscom(MOORING).build().await;
    for (spec, says) in [
        (json!({}), "spec.listeners: Required"),
        (listeners(json!([])), "at least 1"),
        (listeners(json!([{"port": 80}])), "exactly one of"),
        (
            listeners(
                json!([{"port": 80, "nodePort": 30080, "service": {"name": "a", "port": 80}}]),
            ),
            "exactly one of",
        ),
        (listeners(json!([plain(), plain()])), "uplicate"),
        (
            listeners(json!([{"port": 0, "nodePort": 30080}])),
            "listeners[0].port",
        ),
        (
            listeners(json!([{"port": 65536, "nodePort": 30080}])),
            "listeners[0].port",
        ),
        (
            listeners(json!([{"port": 80, "protocol": "HTTP", "nodePort": 30080}])),
            "protocol",
        ),
        (target("db.example.com", 1), "address"),
        (target("10.0.0.7", 257), "weight"),
        (with("algorithm", json!("Fastest")), "algorithm"),
        (with("connectionLimit", json!(0)), "connectionLimit"),
        (
            with("timeouts", json!({"client": "500ms"})),
            "whole seconds",
        ),
        (with("timeouts", json!({"server": "25h"})), "whole seconds"),
        (with("sourceRanges", json!(["office"])), "sourceRanges[0]"),
        (with("deletionPolicy", json!("Keep")), "deletionPolicy"),
        (with("sourceRange", json!([])), "sourceRange"),
    ] {
        let refusal = bed.admin.try_apply(&l4balancer("bad", spec.clone())).await;
        let refusal = refusal.expect_err(&spec.to_string()).to_string();
        assert!(refusal.contains(says), "{spec}: {refusal}");
    }
}

#[tokio::test]
async fn the_schema_refuses_a_name_too_long_for_a_label() {
    let bed = Bed::serverscom(MOORING).build().await;
    let long = l4balancer(&"a".repeat(64), listeners(json!([plain()])));
    let refusal = bed.admin.try_apply(&long).await.unwrap_err().to_string();
    assert!(refusal.contains("63 characters"), "{refusal}");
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
    assert!(is_parked(&bed.serve(&edge).await));
}
