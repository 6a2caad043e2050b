use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::{
    api::names,
    plan::balancer::{
        Outline, PoolInterner,
        observed::Observed,
        tests::{Case, Example, check, node},
    },
};

fn add_node(example: &mut Example, number: u8) {
    let mut node = node(number);
    node["status"]["conditions"] = json!([{"type": "Ready", "status": "True"}]);
    example.nodes.push(node);
}

/// On a balancer that serves four nodes by this protocol.
fn check_harm(protocol: &str, cases: &[Case<&str>]) {
    let mut base = Example::new();
    base.nodes.clear();
    (1..=4).for_each(|number| add_node(&mut base, number));
    base.service["spec"]["ports"][0]["protocol"] = protocol.into();
    base.follow_service();
    base.settle();
    let mut observed = Observed::default();
    observed.outline = Some(Arc::new(Outline::of(
        &base.desired(),
        &mut PoolInterner::default(),
    )));
    let harm = |it: &mut Example| {
        let (desired, status, hints) = (&it.desired(), &it.status, &it.hints);
        let (harm, cause) = of_update(&Inputs {
            desired,
            observed: &observed,
            status,
            hints,
        });
        format!("{harm:?} by {cause:?}")
    };
    check(&base, harm, cases);
}

#[test]
#[rustfmt::skip]
fn what_a_wait_costs() {
    check_harm("TCP", &[
        ("a node joins", |it| add_node(it, 5), "Nothing by Nodes"),
        ("a node has gone", |it| it.nodes.truncate(3), "Nothing by Nodes"),
        ("a node is excluded", |it| it.nodes[0]["metadata"]["labels"] = json!({names::EXCLUDE_LABEL: ""}), "Slight by Nodes"),
        ("half were replaced", |it| { it.nodes.truncate(2); add_node(it, 5); add_node(it, 6) }, "Delay by Nodes"),
        ("all were replaced", |it| { it.nodes.clear(); add_node(it, 5) }, "Outage by Nodes"),
        ("a node joins, and all others fail their check", |it| { add_node(it, 5); it.status.listeners[0].backends.as_mut().unwrap().healthy = Some(0) }, "Outage by Nodes"),
        ("a drain", |it| it.nodes[0]["metadata"]["labels"] = json!({names::DRAIN_LABEL: "1"}), "Outage by Nodes"),
        ("an edit", |it| it.annotate("proxy-protocol", "true"), "Delay by Namespace"),
        ("a node joins after a lost reply", |it| { add_node(it, 5); it.status.progress.applied = None }, "Delay by Namespace"),
        ("and all others fail their check", |it| { add_node(it, 5); it.status.progress.applied = None; it.status.listeners[0].backends.as_mut().unwrap().healthy = Some(0) }, "Outage by Namespace"),
        ("a move's listeners are still the giver's", |it| { it.status.progress.taken_from = Some("store/old".into()); it.status.progress.applied = None; it.status.addresses.clear() }, "Outage by Namespace"),
        ("a new node port", Example::release_node_port, "Outage by Namespace"),
    ]);
}

#[test]
#[rustfmt::skip]
fn no_check_spares_datagrams_a_dead_node() {
    check_harm("UDP", &[
        ("a node joins", |it| add_node(it, 5), "Nothing by Nodes"),
        ("a node has gone", |it| it.nodes.truncate(3), "Outage by Nodes"),
    ]);
}
