use serde_json::json;

use super::*;
use crate::{
    api::conditions::Reason,
    model::error::Error,
    plan::balancer::{
        Fact, Outcome, Read, Step,
        tests::{DUAL_STACK, Example, check, node},
    },
};

fn progress(status: &Status) -> String {
    let progress = &status.progress;
    let marks = [
        ("creating", progress.creating_since.is_some()),
        ("applied", progress.applied.is_some()),
        ("in-effect", progress.in_effect.is_some()),
    ];
    let set = marks.iter().filter(|(_, set)| *set).map(|(name, _)| *name);
    format!(
        "{} {:?}",
        set.collect::<Vec<_>>().join(" "),
        progress.node_ports
    )
}

/// What is stored once the round's first write has failed in this way.
fn after(error: Error) -> impl Fn(&mut Example) -> String {
    move |example| {
        let mut planner = example.planner();
        let write = example.advance(&mut planner).unwrap();
        let outcome = planner.after_write(&write, Err(error.clone())).unwrap();
        progress(&planner.status_at(&outcome, 1))
    }
}

#[test]
#[rustfmt::skip]
fn a_write_with_no_answer_leaves_its_intent() {
    check(&Example::serving(), after(Error::Unknown("lost".into())), &[
        ("a create", |it| *it = Example::new(), "creating [30080]"),
        ("a new node", |it| it.nodes.push(node(3)), "in-effect [30080]"),
        ("a new node port", Example::release_node_port, "in-effect [30080, 30999]"),
        ("an edit", |it| it.annotate("proxy-protocol", "true"), " [30080]"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_refused_write_changed_nothing_in_the_cloud() {
    check(&Example::serving(), after(Error::Rejected("no".into())), &[
        ("a create", |it| *it = Example::new(), " [30080]"),
        ("a new node", |it| it.nodes.push(node(3)), "applied in-effect [30080]"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_drain_is_confirmed_only_by_what_runs() {
    fn is_confirmed(example: &mut Example) -> bool {
        let mut observed = Observed::default();
        let (balancer, desired) = (Arc::new(example.balancer().clone()), example.desired());
        observed.learn(example.answer(&Read::AnyList));
        observed.learn(Fact::Inspection(example.cloud[0].clone()));
        Record::Owned(balancer).apply(&mut example.status, &desired, &observed);
        Record::Drained.apply(&mut example.status, &desired, &observed);
        !example.status.progress.drained.is_empty()
    }
    let mut base = Example::serving();
    base.nodes[0]["metadata"]["labels"][crate::api::names::DRAIN_LABEL] = "1".into();
    base.cloud[0].config.as_mut().unwrap().listeners[0].backends.remove(0);
    check(&base, is_confirmed, &[
        ("the node is out", |_| {}, true),
        ("the cloud is still at it", Example::make_busy, false),
        ("something else runs in its place", |it| it.cloud[0].unmanaged.push("other".into()), false),
        ("the balancer has failed", |it| it.balancer().state = State::Failed("error".into()), false),
        ("before any client knew it", |it| { it.balancer().state = State::Failed("error".into()); it.status.addresses.clear() }, true),
    ]);
}

#[test]
fn a_node_that_is_down_in_one_family_is_unhealthy() {
    let mut example = Example::new();
    example.policy.capabilities = &DUAL_STACK;
    let addresses = example.nodes[0]["status"]["addresses"]
        .as_array_mut()
        .unwrap();
    addresses.push(json!({"type": "InternalIP", "address": "fd00::1"}));
    example.service["spec"]["ipFamilies"] = json!(["IPv4", "IPv6"]);
    example.service["spec"]["ports"][0]["protocol"] = "UDP".into();
    example.follow_service();
    example.settle();
    let mut inspection = example.cloud[0].clone();
    assert_eq!(inspection.health.len(), 3);
    inspection
        .health
        .insert("10.0.0.1:30080".parse().unwrap(), false);
    let desired = example.desired();
    health::refresh(&mut example.status, &desired, &inspection);
    assert_eq!(example.status.backends.unwrap().unhealthy, ["node-1"]);
}

#[test]
fn a_record_is_the_same_when_applied_twice() {
    let mut example = Example::serving();
    let (desired, balancer) = (example.desired(), Arc::new(example.balancer().clone()));
    let config = desired.config(None).unwrap();
    for record in [
        Record::Owned(balancer.clone()),
        Record::Deleted("lb-1".into()),
        Record::Lost("lb-1".into()),
        Record::Applied(Box::new(config), Vec::new()),
        Record::Published(balancer),
        Record::InEffect,
    ] {
        for mut status in [Status::default(), example.status.clone()] {
            record.apply(&mut status, &desired, &Observed::default());
            let once = status.clone();
            record.apply(&mut status, &desired, &Observed::default());
            assert_eq!(status, once, "{record:?}");
        }
    }
}

#[test]
fn a_providers_state_is_stored_and_given_back() {
    let mut example = Example::serving();
    example.hints.check_drift = true;
    let mut planner = example.planner();
    planner.learn(example.answer(&Read::AnyList));
    let Step::Read(read) = planner.next() else {
        panic!("no read")
    };
    assert_eq!(
        planner.after_read(&read, Err(Error::NewState("s".into()))),
        None
    );
    let Step::Read(Read::Inspect { data, .. }) = planner.next() else {
        panic!("no second read")
    };
    let status = planner.status_at(&Outcome::until_change(Reason::UpToDate, ""), 1);
    assert_eq!(
        [data.state, status.provider_state],
        [Some("s".into()), Some("s".into())]
    );
}
