//! A Service becomes a mirror, and the mirror a balancer.

use mooring_e2e::control_plane::fixtures;
use mooring_e2e::serverscom::old_ccm_default_name;
use serde_json::{Value, json};

use super::support::*;

const NAME: &str = "hello-world-svc";
const CLASS: &str = "mooring.dev/l4";

fn vendors_example() -> Value {
    let mut example = service(
        NAME,
        json!({"servers.com/proxy-protocol": "true", "example.com/team": "shop"}),
    );
    example["metadata"]["labels"] = json!({"app.kubernetes.io/instance": "shop"});
    example
}

#[tokio::test]
async fn the_vendors_example_gets_a_balancer_and_shows_its_address() {
    let bed = Bed::serverscom(MOORING).start().await;
    let balancer = bed.serve(&vendors_example()).await;
    let address = bed.admin.wait_for_address(NAME).await;
    let service = bed.admin.wait_for_condition("svc", NAME, "Ready", true);
    let service = service.await;
    assert_eq!(balancer["external_addresses"], json!([address]));
    assert_eq!(
        ingress(&service),
        &json!([{"ip": address, "ipMode": "Proxy"}])
    );
    assert_eq!(
        service["metadata"]["finalizers"],
        json!([UPSTREAM_FINALIZER])
    );
    assert_shaped_for(&service, &balancer);
    let cluster = bed.admin.get("ns", "kube-system").await;
    assert_eq!(
        balancer["labels"]["mooring.dev/cluster"],
        cluster["metadata"]["uid"]
    );
}

#[tokio::test]
async fn a_mirror_has_the_services_ports_and_settings_and_nothing_else() {
    let bed = Bed::serverscom(MOORING).start().await;
    bed.serve(&vendors_example()).await;
    let service = bed.admin.get("svc", NAME).await;
    let mirror = bed.admin.get("l4b", NAME).await;
    let listener = json!({"port": 80, "protocol": "TCP", "service": {"name": NAME, "port": 80}});
    assert_eq!(mirror["spec"], json!({"listeners": [listener]}));
    let metadata = &mirror["metadata"];
    assert_eq!(metadata["labels"], json!({"mooring.dev/service": NAME}));
    let annotations: Vec<_> = metadata["annotations"]
        .as_object()
        .unwrap()
        .keys()
        .collect();
    assert_eq!(
        annotations,
        ["mooring.dev/copied", "servers.com/proxy-protocol"]
    );
    assert_eq!(metadata["finalizers"], json!([FINALIZER]));
    assert_eq!(
        metadata["ownerReferences"][0]["uid"],
        service["metadata"]["uid"]
    );
}

#[tokio::test]
async fn kubectl_lists_a_balancer_with_its_address_and_its_service() {
    let bed = Bed::serverscom(MOORING).start().await;
    let balancer = bed.serve(&vendors_example()).await;
    let address = bed.admin.wait_for_address(NAME).await;
    let table = bed
        .plane
        .kubectl(&["get", "l4b", "-o=wide"])
        .await
        .success();
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(
        [row[0], row[1], row[2], row[4]],
        [NAME, &address, "80", "True"]
    );
    assert_eq!(row[7..], [text(&balancer["id"]), "AMS1", NAME]);
}

#[tokio::test]
async fn a_balancer_follows_the_nodes_and_leaves_nothing_but_normal_events() {
    let bed = Bed::serverscom(MOORING).start().await;
    let balancer = bed.serve(&vendors_example()).await;
    bed.admin.wait_for_address(NAME).await;
    bed.add_node("node-2", "10.0.0.2", json!({})).await;
    bed.has_backends(NAME, &[NODE_IP, "10.0.0.2"]).await;
    bed.admin.delete("node", "node-1").await;
    assert_same(&balancer, &bed.has_backends(NAME, &["10.0.0.2"]).await);

    bed.remove_with_balancer("svc", NAME).await;
    assert!(bed.cloud.balancers().is_empty());
    let methods: Vec<_> = bed.cloud.writes().into_iter().map(|it| it.method).collect();
    assert_eq!(methods, ["POST", "PUT", "PUT", "DELETE"]);
    let events = bed.admin.events("svc", NAME).await;
    assert!(
        events.iter().all(|event| event["type"] == "Normal"),
        "{events:#?}"
    );
    for step in ["Creating", "Ensured", "Updated", "Deleting"] {
        let reason = format!("{step}LoadBalancer");
        assert!(
            events.iter().any(|event| event["reason"] == reason),
            "{reason}"
        );
    }
}

/// With the name and the zone IDs of the vendor's CCM, which can then take it back.
fn assert_shaped_for(service: &Value, balancer: &Value) {
    let uid = text(&service["metadata"]["uid"]);
    let name = old_ccm_default_name("kubernetes", uid);
    assert_eq!(balancer["name"], name);
    let [listener] = items(&balancer["vhost_zones"]) else {
        panic!("{balancer:#}");
    };
    assert_eq!(listener["id"], "k8s-nodes-80-tcp");
    assert_eq!(balancer["upstream_zones"][0]["id"], "k8s-nodes-80-tcp");
    assert_eq!(listener["ports"], json!([80]));
    assert_eq!(listener["proxy_protocol"], true);
    assert_eq!(backends(balancer), [NODE_IP]);
    assert_eq!(
        first_upstream(balancer)["port"],
        service["spec"]["ports"][0]["nodePort"]
    );
}

async fn two_nodes() -> Bed {
    Bed::serverscom(MOORING)
        .nodes(&["node-1", "node-2"])
        .start()
        .await
}

#[track_caller]
fn assert_no_write_was_refused(bed: &Bed) {
    let refused = bed.cloud.writes().into_iter().find(|write| !write.acted);
    assert!(refused.is_none(), "{refused:?}");
}

#[tokio::test]
async fn without_a_class_a_service_that_has_one_is_left_alone() {
    let bed = Bed::serverscom(MOORING).start().await;
    let classed = service_with("classed", json!({"loadBalancerClass": CLASS}));
    let classed = bed.admin.apply(&classed).await;
    bed.serve(&service("classless", json!({}))).await;
    assert_eq!(bed.admin.get("svc", "classed").await, classed);
    assert_eq!(bed.admin.find("l4b", "classed").await, None);
}

#[tokio::test]
async fn with_a_class_only_its_services_are_served() {
    let bed = Bed::serverscom(MOORING)
        .flag("load-balancer-class", CLASS)
        .start()
        .await;
    let classless = bed.admin.apply(&service("classless", json!({}))).await;
    let classed = service_with("classed", json!({"loadBalancerClass": CLASS}));
    let balancer = bed.serve(&classed).await;
    bed.admin.wait_for_address("classed").await;
    assert!(text(&balancer["name"]).starts_with("mooring-kubernetes-default-classed-"));
    let classed = bed.admin.get("svc", "classed").await;
    assert_eq!(classed["metadata"]["finalizers"], json!([FINALIZER]));
    assert_eq!(bed.admin.get("svc", "classless").await, classless);
    assert_eq!(bed.admin.find("l4b", "classless").await, None);
}

#[tokio::test]
async fn a_change_of_type_ends_the_balancer_and_another_makes_one() {
    let bed = two_nodes().await;
    let set_type = async |kind: &str| {
        let patch = json!({"spec": {"type": kind}});
        bed.admin.patch("svc", "retyped", &patch).await;
    };
    let first = bed.serve(&service("retyped", json!({}))).await;
    bed.admin.wait_for_address("retyped").await;
    set_type("ClusterIP").await;
    bed.admin.wait_until_gone("l4b", "retyped").await;
    assert!(bed.balancers_of("retyped").is_empty());
    let is_bare = |service: &Value| {
        service["metadata"]["finalizers"].is_null()
            && service["status"] == json!({"loadBalancer": {}})
    };
    bed.admin
        .wait_for("svc", "retyped", "nothing of ours", is_bare)
        .await;

    set_type("LoadBalancer").await;
    assert_ne!(bed.settled("retyped").await["id"], first["id"]);
    assert_no_write_was_refused(&bed);
}

#[tokio::test]
async fn the_local_policy_needs_no_write_and_is_no_fault() {
    let bed = two_nodes().await;
    let before = bed.serve(&service("policy", json!({}))).await;
    let patch = json!({"spec": {"externalTrafficPolicy": "Local"}});
    bed.admin.patch("svc", "policy", &patch).await;
    bed.await_inspection(&before).await;
    assert_same(&before, &bed.settled("policy").await);
    assert_eq!(
        bed.admin.get("l4b", "policy").await["status"]["reason"],
        "Serving"
    );
    assert!(bed.writes_to(&before).is_empty());
    assert_no_write_was_refused(&bed);
}

#[tokio::test]
async fn local_udp_goes_only_to_nodes_with_ready_endpoints() {
    let bed = two_nodes().await;
    let ready_on = async |ready: &str| {
        let endpoint = |(node, ip): (&str, &str)| json!({"addresses": [ip], "nodeName": node, "conditions": {"ready": node == ready}});
        let endpoints = [("node-1", "10.32.0.1"), ("node-2", "10.32.0.2")].map(endpoint);
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": "game-1", "labels": {"kubernetes.io/service-name": "game"}},
            "addressType": "IPv4",
            "endpoints": endpoints,
        });
        bed.admin.apply(&slice).await;
    };
    ready_on("node-2").await;
    let fields =
        json!({"externalTrafficPolicy": "Local", "ports": [{"port": 7777, "protocol": "UDP"}]});
    let balancer = bed.serve(&service_with("game", fields)).await;
    assert_eq!(backends(&balancer), ["10.0.0.2"]);
    ready_on("node-1").await;
    bed.has_backends("game", &[NODE_IP]).await;
    assert_no_write_was_refused(&bed);
}

#[tokio::test]
async fn tcp_and_udp_share_a_port_and_sctp_is_named() {
    let bed = two_nodes().await;
    let port =
        |protocol: &str| json!({"name": protocol.to_lowercase(), "port": 53, "protocol": protocol});
    let ports = ["TCP", "UDP", "SCTP"].map(port);
    let balancer = bed
        .serve(&service_with("dns", json!({"ports": ports})))
        .await;
    for list in ["vhost_zones", "upstream_zones"] {
        let zones = items(&balancer[list]).iter();
        let zones: Vec<_> = zones
            .map(|it| (text(&it["id"]), it["udp"] == true))
            .collect();
        assert_eq!(
            zones,
            [("k8s-nodes-53-tcp", false), ("k8s-nodes-53-udp", true)]
        );
    }
    bed.reports("dns", "Degraded", "NotApplied", "53/SCTP")
        .await;
    bed.admin.wait_for_warning("svc", "dns", "53/SCTP").await;
    bed.admin.wait_for_address("dns").await;
    let service = bed.admin.get("svc", "dns").await;
    assert_eq!(ingress(&service)[0]["ipMode"], "VIP");
    let ports = items(&ingress(&service)[0]["ports"]).iter();
    let errors: Vec<_> = ports.map(|port| text(&port["error"])).collect();
    assert_eq!(errors, ["", "", "mooring.dev/UnsupportedProtocol"]);
    assert_no_write_was_refused(&bed);
}

#[tokio::test]
async fn a_service_with_no_node_port_gets_no_balancer() {
    let bed = two_nodes().await;
    let service = service_with("direct", json!({"allocateLoadBalancerNodePorts": false}));
    bed.admin.apply(&service).await;
    bed.reports("direct", "Ready", "NothingToServe", "80/TCP")
        .await;
    bed.admin
        .wait_for_warning("svc", "direct", "no node port")
        .await;
    bed.remove_with_balancer("svc", "direct").await;
    assert_eq!(bed.creates_for("direct"), 0);
    assert_no_write_was_refused(&bed);
}

#[tokio::test]
async fn source_ranges_are_in_place_before_the_port_opens() {
    let bed = two_nodes().await;
    let ranges = json!(["203.0.113.0/24"]);
    let service = service_with("private", json!({"loadBalancerSourceRanges": ranges}));
    let balancer = bed.serve(&service).await;
    assert_eq!(backends(&balancer), [NODE_IP, "10.0.0.2"]);
    let writes = bed.cloud.writes();
    let sent = writes.iter().map(|write| write.json());
    let sent: Vec<_> = sent
        .filter(|body| body["name"] == balancer["name"])
        .collect();
    assert!(is_parked(&sent[0]), "{:#}", sent[0]);
    for body in sent.iter().chain([&balancer]) {
        assert_eq!(body["vhost_zones"][0]["acl_allow"], true);
        assert_eq!(body["vhost_zones"][0]["acl_list"], ranges);
    }
    assert_no_write_was_refused(&bed);
}

#[tokio::test]
async fn fields_that_cannot_be_honoured_are_named() {
    let bed = two_nodes().await;
    let mut service = fixtures::service("wishful", &[80]);
    service["spec"]["loadBalancerIP"] = json!("198.51.100.7");
    service["spec"]["sessionAffinity"] = json!("ClientIP");
    service["spec"]["ipFamilyPolicy"] = json!("RequireDualStack");
    bed.serve(&service).await;
    for field in ["loadBalancerIP", "sessionAffinity", "IPv6"] {
        bed.reports("wishful", "Degraded", "NotApplied", field)
            .await;
    }
    assert_no_write_was_refused(&bed);
}
