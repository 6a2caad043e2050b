//! Annotations: what each becomes in the cloud, and what a bad one does.

use mooring_e2e::control_plane::{condition, fixtures};
use mooring_e2e::serverscom::DFW1;
use serde_json::{Value, json};

use super::support::*;

const LOCATION: &str = "mooring.dev/location";

#[tokio::test]
async fn values_as_people_type_them_reach_the_apis_fields() {
    let bed = Bed::serverscom(MOORING).start().await;
    let mut service = fixtures::service("tuned", &[80, 443]);
    service["metadata"]["annotations"] = json!({
        "kubernetes.cloud.dk/load-balancer-algorithm": " LeastConn ",
        "mooring.dev/proxy-protocol-ports": "443/tcp",
        "mooring.dev/connection-limit": "1000",
        "mooring.dev/health-check-interval": "7",
        "mooring.dev/health-check-timeout": "9s",
        "mooring.dev/health-check-threshold-healthy": "4",
        "mooring.dev/health-check-threshold-unhealthy": "2",
        "mooring.dev/hostname": "",
        "servers.com/load-balancer-name": "Shop \"edge\"",
        "servers.com/cluster-id": "Ab3dE",
    });
    let balancer = bed.serve(&service).await;
    assert_eq!(balancer["name"], "Shop \"edge\"");
    assert_eq!(balancer["cluster_id"], "Ab3dE");
    let listeners = items(&balancer["vhost_zones"]).iter();
    let proxied: Vec<_> = listeners
        .map(|it| json!([it["ports"], it["proxy_protocol"]]))
        .collect();
    assert_eq!(proxied, [json!([[80], false]), json!([[443], true])]);
    for pool in items(&balancer["upstream_zones"]) {
        let upstream = &pool["upstreams"][0];
        assert_eq!(pool["method"], "least_conn");
        assert_eq!(
            [&pool["hc_interval"], &pool["hc_passes"], &pool["hc_fails"]],
            [7, 4, 2]
        );
        assert_eq!(
            [&upstream["max_conns"], &upstream["fail_timeout"]],
            [1000, 9]
        );
    }
    let mirror = bed.reports("tuned", "Degraded", "AsRequested", "").await;
    assert_eq!(
        mirror["status"]["settings"]["algorithm"],
        "LeastConnections"
    );
}

#[tokio::test]
async fn what_the_provider_lacks_is_degraded() {
    let bed = Bed::serverscom(MOORING).start().await;
    let annotations = json!({
        "mooring.dev/algorithm": "SourceHash",
        "mooring.dev/client-timeout": "30",
        "mooring.dev/connection-limit": "100000",
    });
    let balancer = bed.serve(&service("lacking", annotations)).await;
    assert_eq!(first_upstream(&balancer)["max_conns"], 65_535);
    for lack in ["SourceHash", "timeouts.client", "connectionLimit is 65535"] {
        bed.reports("lacking", "Degraded", "NotApplied", lack).await;
    }
}

#[tokio::test]
async fn a_hostname_is_shown_instead_of_the_address() {
    let bed = Bed::serverscom(MOORING).start().await;
    let annotations = json!({"servers.com/load-balancer-hostname": "edge.example.com"});
    bed.serve(&service("named", annotations)).await;
    let shows_it = |service: &Value| *ingress(service) == json!([{"hostname": "edge.example.com"}]);
    bed.admin
        .wait_for("svc", "named", "the hostname", shows_it)
        .await;
}

async fn assert_invalid(bed: &Bed, name: &str, annotations: Value, says: &str) {
    bed.admin.apply(&service(name, annotations)).await;
    let mirror = bed.reports(name, "Accepted", "InvalidSetting", says).await;
    assert!(is(&mirror, "Stalled") && !is(&mirror, "Ready"));
    bed.admin.wait_for_warning("svc", name, says).await;
    bed.admin
        .wait_for_condition("svc", name, "Accepted", false)
        .await;
    assert_eq!(bed.creates_for(name), 0);
}

#[tokio::test]
async fn an_invalid_value_stops_a_new_balancer_until_it_is_fixed() {
    let bed = Bed::serverscom(MOORING).start().await;
    let annotations = json!({"mooring.dev/algorithm": "fastest"});
    let says = "mooring.dev/algorithm: \"fastest\" is not RoundRobin";
    assert_invalid(&bed, "fastest", annotations, says).await;

    bed.admin
        .annotate(
            "svc",
            "fastest",
            "mooring.dev/algorithm",
            Some("roundrobin"),
        )
        .await;
    assert_eq!(
        bed.settled("fastest").await["upstream_zones"][0]["method"],
        "round-robin"
    );
    let mirror = bed.admin.get("l4b", "fastest").await;
    assert!(condition(&mirror, "Stalled").is_null());
}

#[tokio::test]
async fn two_spellings_that_disagree_stop_a_new_balancer() {
    let bed = Bed::serverscom(MOORING).start().await;
    let annotations =
        json!({"mooring.dev/proxy-protocol": "true", "servers.com/proxy-protocol": "false"});
    assert_invalid(&bed, "torn", annotations, "disagree").await;
    bed.remove_with_balancer("svc", "torn").await;
    assert_eq!(bed.creates_for("torn"), 0);
}

#[tokio::test]
async fn a_malformed_range_annotation_stops_a_new_balancer() {
    const RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
    let bed = Bed::serverscom(MOORING).start().await;
    bed.admin
        .apply(&service_with("web", json!({"type": "NodePort"})))
        .await;
    // The API server checks this annotation on a Service, so only an L4Balancer can have it wrong.
    let listeners = json!({"listeners": [{"port": 80, "service": {"name": "web", "port": 80}}]});
    let mut declared = fixtures::l4balancer("ranged", listeners);
    declared["metadata"]["annotations"] = json!({RANGES: "203.0.113.0/24,office"});
    bed.admin.apply(&declared).await;
    bed.reports("ranged", "Accepted", "InvalidSetting", RANGES)
        .await;
    bed.remove_with_balancer("l4b", "ranged").await;
    assert_eq!(bed.creates_for("ranged"), 0);
}

#[tokio::test]
async fn a_live_balancer_keeps_its_last_good_settings_and_follows_the_nodes() {
    let bed = Bed::serverscom(MOORING).start().await;
    const LIMIT: &str = "mooring.dev/connection-limit";
    let annotations = json!({LIMIT: "500", "mooring.dev/proxy-protocol": "true"});
    let before = bed.serve(&service("live", annotations)).await;
    let address = bed.admin.wait_for_address("live").await;
    let edit = json!({"metadata": {"annotations": {LIMIT: "lots", "mooring.dev/proxy-protocol": "false"}}});
    bed.admin.patch("svc", "live", &edit).await;
    bed.reports("live", "Accepted", "InvalidSetting", "\"lots\"")
        .await;

    bed.add_node("node-2", "10.0.0.2", json!({})).await;
    let after = bed.has_backends("live", &[NODE_IP, "10.0.0.2"]).await;
    assert_same(&before, &after);
    assert_eq!(first_upstream(&after)["max_conns"], 500);
    assert_eq!(after["vhost_zones"][0]["proxy_protocol"], true);
    let service = bed.admin.get("svc", "live").await;
    assert_eq!(
        ingress(&service),
        &json!([{"ip": address, "ipMode": "Proxy"}])
    );
}

#[tokio::test]
async fn an_unknown_key_gets_a_warning_with_the_nearest_known_one() {
    let bed = Bed::serverscom(MOORING).start().await;
    let typo = service("typo", json!({"servers.com/proxy-protocl": "true"}));
    let balancer = bed.serve(&typo).await;
    assert_eq!(balancer["vhost_zones"][0]["proxy_protocol"], false);
    bed.admin
        .wait_for_warning("svc", "typo", "did you mean servers.com/proxy-protocol?")
        .await;
    bed.admin
        .annotate("svc", "typo", "mooring.dev/algoritm", Some("leastconn"))
        .await;
    bed.admin
        .wait_for_warning("svc", "typo", "did you mean mooring.dev/algorithm?")
        .await;
    assert!(is(&bed.admin.get("l4b", "typo").await, "Ready"));
}

#[tokio::test]
async fn a_location_is_chosen_by_code_by_id_or_by_default() {
    let bed = Bed::serverscom(MOORING).start().await;
    let by_code = service("by-code", json!({LOCATION: "dfw1"}));
    let by_id = service(
        "by-id",
        json!({"servers.com/load-balancer-location-id": DFW1.to_string()}),
    );
    let by_default = service("by-default", json!({}));
    let placed = tokio::join!(
        bed.serve(&by_code),
        bed.serve(&by_id),
        bed.serve(&by_default)
    );
    let codes = [&placed.0, &placed.1, &placed.2].map(|it| text(&it["location_code"]));
    assert_eq!(codes, ["DFW1", "DFW1", "AMS1"]);
}

#[tokio::test]
async fn a_location_counts_at_creation_only() {
    let bed = Bed::serverscom(MOORING).start().await;
    let before = bed
        .serve(&service("by-code", json!({LOCATION: "dfw1"})))
        .await;
    bed.admin
        .annotate("svc", "by-code", LOCATION, Some("AMS1"))
        .await;
    bed.reports("by-code", "Degraded", "NotApplied", "cannot move")
        .await;
    assert_same(&before, &bed.settled("by-code").await);
}

#[tokio::test]
async fn a_location_without_balancers_is_refused_with_those_that_have_them() {
    let bed = Bed::serverscom(MOORING).start().await;
    bed.admin
        .apply(&service("nowhere", json!({LOCATION: "SIN1"})))
        .await;
    bed.reports("nowhere", "Stalled", "CloudRejected", "(AMS1, DFW1)")
        .await;
    assert_eq!(bed.creates_for("nowhere"), 0);
}

#[tokio::test]
async fn a_refused_create_quotes_the_apis_reason_and_correlation_id() {
    let bed = Bed::serverscom(MOORING).start().await;
    bed.admin
        .apply(&service("refused", json!({"mooring.dev/location": "999"})))
        .await;
    bed.reports("refused", "Stalled", "CloudRejected", "location_id: ")
        .await;
    let event = bed.admin.wait_for_warning("svc", "refused", "422").await;
    let message = text(&event["message"]);
    let mut refusals = bed
        .cloud
        .writes()
        .into_iter()
        .filter(|it| it.status == Some(422));
    assert!(
        refusals.any(|it| message.contains(&it.correlation_id)),
        "{message}"
    );
}
