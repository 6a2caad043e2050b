use serde_json::{Value, json};

use super::MAX_BACKENDS;
use crate::{
    api::conditions::{DEGRADED, READY, Reason},
    plan::balancer::{
        Write,
        tests::{ADDRESS, Example, check, node},
    },
};

/// 250 ports on 101 nodes, which is one node too many.
fn enlarge(example: &mut Example) {
    let port = |port: u16| json!({"port": port, "nodePort": 30_000 + port});
    example.service["spec"]["ports"] = (1..=250).map(port).collect::<Value>();
    example.nodes = (1..=101).map(node).collect();
    example.follow_service();
}

#[test]
fn a_balancer_with_too_many_backends_is_refused_until_max_nodes_is_set() {
    let mut example = Example::new();
    enlarge(&mut example);
    let (writes, outcome) = example.settle();
    assert_eq!((writes.len(), outcome.reason), (0, Reason::TooManyBackends));
    assert!(outcome.message.contains("100 nodes") && outcome.message.contains("maxNodes"));
    example.annotate("max-nodes", "3");
    assert_eq!(example.settle().1.reason, Reason::UpToDate);
}

#[test]
fn a_live_balancer_that_grows_past_the_limit_serves_with_the_nodes_that_fit() {
    let mut example = Example::serving();
    enlarge(&mut example);
    example.settle();
    let listeners = &example.cloud[0].config.as_ref().unwrap().listeners;
    assert!(
        listeners
            .iter()
            .all(|it| it.backends.len() == MAX_BACKENDS / 250)
    );
    assert!(example.status.is(READY));
    assert!(
        example
            .status
            .trouble(DEGRADED)
            .unwrap()
            .1
            .contains("maxNodes")
    );
}

#[test]
#[rustfmt::skip]
fn a_taker_opens_its_own_port_only_once_the_balancer_has_its_source_ranges() {
    fn is_open_after_each_write(example: &mut Example) -> String {
        example.follow_service();
        let opens = |write: &Write| matches!(write, Write::Configure { order, .. } if order.config.has_backends());
        format!("{:?}", example.settle().0.iter().map(opens).collect::<Vec<_>>())
    }
    let mut base = Example::serving();
    base.status.progress.taken_from = Some("shop".into());
    base.service["spec"]["loadBalancerSourceRanges"] = json!(["10.0.0.0/8"]);
    check(&base, is_open_after_each_write, &[
        ("on another node port", Example::release_node_port, "[false, true]"),
        ("on the giver's, by chance", |_| {}, "[false, true]"),
        ("on the one that serves its clients", |it| it.service["status"]["loadBalancer"]["ingress"] = json!([{"ip": ADDRESS}]), "[true]"),
    ]);
}

#[test]
fn under_max_nodes_a_udp_pool_keeps_no_node_that_is_not_ready() {
    let mut example = Example::new();
    example.nodes = (1..=8).map(node).collect();
    for node in &mut example.nodes {
        node["status"]["conditions"] = json!([{"type": "Ready", "status": "True"}]);
    }
    example.service["spec"]["ports"][0]["protocol"] = "UDP".into();
    example.annotate("max-nodes", "4");
    example.follow_service();
    example.settle();
    let pool = |it: &Example| {
        it.desired()
            .served()
            .next()
            .unwrap()
            .listener
            .backends
            .clone()
    };
    let failing = pool(&example)[0];
    for node in &mut example.nodes {
        if node["status"]["addresses"][0]["address"] == failing.address.to_string() {
            node["status"]["conditions"] = json!([]);
        }
    }
    assert!(!pool(&example).contains(&failing));
}
