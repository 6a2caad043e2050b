use serde_json::{Value, json};

use crate::plan::{
    balancer::tests::{Example, check, provider},
    service::{self, Step},
};

fn serving(forwarding: &str) -> Example {
    let mut example = Example::on_provider("hosts");
    example.annotate("forwarding", forwarding);
    example.follow_service();
    example.settle();
    publish(&mut example);
    example
}

/// Lets the service controller write the Service's status.
fn publish(example: &mut Example) {
    for step in service::plan(&example.policy, &example.world(), &Example::key()) {
        if let Step::SetStatus(ingress, _) = step {
            example.service["status"] = json!({"loadBalancer": {"ingress": ingress}});
        }
    }
}

/// After one round of each controller: each listener's forwarding and port, the ipMode, and any
/// message.
fn outcome(example: &mut Example) -> String {
    example.follow_service();
    example.settle();
    publish(example);
    let listeners = example.cloud[0].config.iter().flat_map(|it| &it.listeners);
    let listeners = listeners.map(|it| {
        let way = if it.direct { "direct" } else { "proxy" };
        let port = it.backends.first().map(|it| it.port.to_string());
        format!("{way} {}, ", port.unwrap_or("parked".into()))
    });
    let mode = &example.service["status"]["loadBalancer"]["ingress"][0]["ipMode"];
    let message = example.status.message.iter().map(|it| format!(": {it}"));
    let mode = mode.as_str().unwrap_or("none").to_owned();
    listeners.chain([mode]).chain(message).collect()
}

fn drop_node_port(example: &mut Example) {
    example.service["spec"]["ports"][0]["nodePort"] = 0.into();
}

#[test]
#[rustfmt::skip]
fn a_new_balancer_is_direct_at_once_where_the_provider_can() {
    let mut example = Example::on_provider("hosts");
    example.annotate("forwarding", " direct");
    check(&example, outcome, &[
        ("as it is", |_| {}, "direct 80, VIP"),
        ("with no node port", drop_node_port, "direct 80, VIP"),
        ("on Cloud.dk", |it| it.policy.capabilities = provider("clouddk"), "proxy 30080, Proxy: clouddk does not support forwarding: Direct"),
    ]);
}

#[test]
fn the_status_has_no_setting_of_a_proxy_and_no_node_port() {
    let status = json!(serving("Direct").status);
    let (settings, listener) = (&status["settings"], &status["listeners"][0]);
    assert_eq!(
        [&settings["forwarding"], &listener["direct"]],
        [&json!("Direct"), &json!(true)]
    );
    for absent in [
        &settings["connectionLimit"],
        &settings["timeouts"],
        &listener["nodePort"],
        &status["progress"]["nodePorts"],
    ] {
        assert_eq!(*absent, Value::Null);
    }
}

#[test]
#[rustfmt::skip]
fn a_setting_that_needs_a_proxy_is_refused_and_the_traffic_stays_direct() {
    let refused = |it: &mut Example| outcome(it).replace("direct 80, VIP: ", "").replace(" needs forwarding: Proxy", "");
    check(&serving("Direct"), refused, &[
        ("the PROXY protocol", |it| it.annotate("proxy-protocol", "true"), "proxyProtocol"),
        ("the same on one port", |it| it.annotate("proxy-protocol-ports", "80"), "proxyProtocol"),
        ("a limit", |it| it.annotate("connection-limit", "5"), "connectionLimit"),
        ("logs", |it| it.annotate("connection-logs", "true"), "connectionLogs"),
        ("a timeout", |it| it.annotate("client-timeout", "5s"), "timeouts.client"),
        ("an algorithm", |it| it.annotate("algorithm", "leastconn"), "an algorithm that counts connections"),
        ("a hostname", |it| it.annotate("hostname", "web.example.com"), "hostname"),
        ("the ipMode", |it| it.annotate("ip-mode", "Proxy"), "ipMode Proxy"),
        ("what is turned off", |it| { it.annotate("proxy-protocol", "false"); it.annotate("connection-logs", "false") }, "direct 80, VIP"),
    ]);
}

#[test]
fn a_live_balancer_turns_direct_only_once_its_service_shows_vip() {
    let mut example = serving("Proxy");
    example.status.progress.nodes_on_subnet = true;
    assert_eq!(outcome(&mut example), "proxy 30080, Proxy");
    example.annotate("forwarding", "Direct");
    assert_eq!(outcome(&mut example), "proxy 30080, VIP");
    assert_eq!(outcome(&mut example), "direct 80, VIP");
    example.annotate("forwarding", "Proxy");
    assert_eq!(outcome(&mut example), "proxy 30080, Proxy");
}

#[test]
#[rustfmt::skip]
fn a_direct_listener_stays_so_while_a_proxy_could_not_serve_it() {
    let way = |it: &mut Example| outcome(it).split(": ").take(2).collect::<Vec<_>>().join(": ");
    let mut example = serving("Direct");
    example.annotate("forwarding", "Proxy");
    check(&example, way, &[
        ("it has no node port", drop_node_port, "direct 80, VIP: port 80/TCP stays Direct, since a proxy needs a node port and its Service has none"),
        ("it has no node", |it| it.nodes.clear(), "direct 80, VIP: port 80/TCP has no node to send traffic to, and keeps any backends that it had"),
        ("the setting is mistyped", |it| it.annotate("forwarding", "proxi"), "direct 80, VIP: annotation mooring.dev/forwarding"),
        ("so, and the status is lost", |it| { it.annotate("forwarding", "proxi"); it.lose_status() }, "direct 80, VIP: annotation mooring.dev/forwarding"),
    ]);
}

fn add_service(example: &mut Example, namespace: &str, spec: Value) {
    let metadata = json!({"namespace": namespace, "name": "other", "annotations": {"mooring.dev/balancer": "web"}});
    example
        .others
        .push(json!({"metadata": metadata, "spec": spec}));
}

#[test]
#[rustfmt::skip]
fn a_service_with_the_address_and_port_in_its_external_ips_is_named() {
    fn claim(example: &mut Example, address: &str, port: u16) {
        add_service(example, "away", json!({"externalIPs": [address], "ports": [{"port": port}]}));
    }
    check(&serving("Direct"), outcome, &[
        ("the same port", |it| claim(it, "203.0.113.1", 80), "direct 80, VIP: port 80/TCP may lose its traffic to Service away/other, which has 203.0.113.1 in its externalIPs"),
        ("another port", |it| claim(it, "203.0.113.1", 81), "direct 80, VIP"),
        ("another address", |it| claim(it, "203.0.113.2", 80), "direct 80, VIP"),
        ("its own Service", |it| it.service["spec"]["externalIPs"] = json!(["203.0.113.1"]), "direct 80, VIP"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_declared_listener_is_direct_only_if_kube_proxy_would_serve_it() {
    fn add_listener(example: &mut Example, listener: Value) {
        example.object["spec"]["listeners"].as_array_mut().unwrap().push(listener);
    }
    fn front_other(example: &mut Example, ports: Value) {
        add_service(example, "shop", json!({"type": "LoadBalancer", "ports": ports}));
        add_listener(example, json!({"port": 443, "service": {"name": "other", "port": 443}}));
    }
    let refusal = |it: &mut Example| it.desired().refusal.map_or_else(String::new, |it| it.1);
    check(&declared(), refusal, &[
        ("its Service shows the address", |_| {}, ""),
        ("so does a second", |it| front_other(it, json!([{"port": 443}])), ""),
        ("its Service is missing", |it| it.service = Value::Null, ""),
        ("the second has the same port too", |it| front_other(it, json!([{"port": 443}, {"port": 80}])), "port 80/TCP cannot be Direct: Service other has that port at the same address, and could get its traffic"),
        ("another port", |it| it.object["spec"]["listeners"][0]["port"] = 8080.into(), "port 8080/TCP cannot be Direct: it must have the same port as Service web, which is 80"),
        ("a NodePort Service", |it| it.service["spec"]["type"] = "NodePort".into(), "port 80/TCP cannot be Direct: Service web does not show the address: give it the type LoadBalancer and the annotation mooring.dev/balancer: web"),
        ("a node port", |it| add_listener(it, json!({"port": 1, "nodePort": 1})), "port 1/TCP cannot be Direct: a listener with nodePort needs forwarding: Proxy"),
        ("targets", |it| add_listener(it, json!({"port": 1, "targets": [{"address": "10.0.0.9", "port": 1}]})), "port 1/TCP cannot be Direct: a listener with targets needs forwarding: Proxy"),
    ]);
}

#[test]
fn a_proxy_that_cannot_be_replaced_goes_on_following_its_nodes() {
    let mut example = serving("Proxy");
    example.balancer().direct_subnets.clear();
    example.annotate("forwarding", "Direct");
    example.nodes.remove(0);
    for _ in 0..2 {
        assert!(outcome(&mut example).starts_with("proxy 30080, VIP: forwarding stays Proxy"));
    }
    assert_eq!(example.status.backends.unwrap().total, 1);
}

#[test]
fn a_paused_balancer_that_lost_its_status_keeps_vip() {
    let mut example = serving("Direct");
    example.balancer().subnets = vec!["10.0.0.0/24".parse().unwrap()];
    example.annotate("paused", "true");
    example.nodes.remove(0);
    example.lose_status();
    assert!(outcome(&mut example).starts_with("direct 80, VIP"));
}

#[test]
fn a_balancer_that_is_found_with_a_proxy_keeps_that_until_vip_is_shown() {
    let mut example = serving("Proxy");
    example.service["status"]["loadBalancer"]["ingress"][0]["ipMode"] = "Proxy".into();
    example.annotate("forwarding", "Direct");
    example.lose_status();
    assert_eq!(outcome(&mut example), "proxy 30080, VIP");
    assert_eq!(outcome(&mut example), "direct 80, VIP");
}

fn declared() -> Example {
    let mut example = Example::on_provider("hosts");
    example.policy.trusted_namespaces.push("shop".into());
    example.object["metadata"]["labels"] = json!({});
    example.object["spec"]["forwarding"] = "Direct".into();
    example.annotate("balancer", "web");
    example
}

#[test]
fn a_guarded_listener_that_serves_goes_on_through_a_switch() {
    let mut example = declared();
    assert_eq!(outcome(&mut example), "direct 80, VIP");
    example.service["spec"]["loadBalancerSourceRanges"] = json!(["192.0.2.0/24"]);
    for (forwarding, served) in [("Proxy", "proxy 30080"), ("Direct", "direct 80")] {
        example.object["spec"]["forwarding"] = forwarding.into();
        outcome(&mut example);
        let outcome = outcome(&mut example);
        assert!(outcome.starts_with(served), "{outcome}");
    }
}

#[test]
fn a_service_that_names_another_balancer_is_direct_only_while_it_shows_this_one() {
    let mut example = declared();
    outcome(&mut example);
    example.object["spec"]["adoptID"] = "lb-1".into();
    example.annotate("balancer", "another");
    assert_eq!(example.desired().refusal, None);
    example.service["status"]["loadBalancer"]["ingress"][0]["ip"] = "203.0.113.2".into();
    assert!(outcome(&mut example).starts_with("proxy 30080"));
}
