use serde_json::{Value, json};

use crate::{
    api::conditions::Reason,
    model::{Capabilities, Family::*, Protocol},
    plan::balancer::{
        Write,
        tests::{CAPABILITIES, Example, check},
    },
};

static DUAL_STACK: Capabilities = Capabilities {
    ipv6: true,
    chosen_addresses: true,
    http_health_checks: true,
    proxied_protocols: &[Protocol::Tcp],
    ..CAPABILITIES
};

/// One node with both families, and a Service with a TCP and a UDP port.
fn example() -> Example {
    let mut example = Example::new();
    example.policy.capabilities = &DUAL_STACK;
    example.nodes.truncate(1);
    example.nodes[0]["status"]["addresses"] = json!([
        {"type": "InternalIP", "address": "10.0.0.1"},
        {"type": "InternalIP", "address": "fd00::1"},
    ]);
    example.service["spec"]["ipFamilies"] = json!(["IPv4"]);
    example.service["spec"]["ports"] = json!([
        {"port": 53, "nodePort": 30053},
        {"port": 53, "nodePort": 30053, "protocol": "UDP"},
    ]);
    example
}

fn set(example: &mut Example, field: &str, value: Value) {
    example.service["spec"][field] = value;
}

#[test]
fn a_new_balancer_is_ordered_with_the_chosen_addresses_or_not_at_all() {
    let chosen = |example: &mut Example| match example.advance(&mut example.planner()) {
        Ok(Write::Create { order }) => format!("{:?}", order.addresses.chosen),
        Ok(other) => other.to_string(),
        Err(outcome) => outcome.reason.to_string(),
    };
    #[rustfmt::skip]
    check(&example(), chosen, &[
        ("no choice", |_| {}, "[]"),
        ("the field", |it| set(it, "loadBalancerIP", json!(" 192.0.2.7")), "[192.0.2.7]"),
        ("the annotation", |it| it.annotate("addresses", "2001:DB8::7, 192.0.2.7"), "[192.0.2.7, 2001:db8::7]"),
        ("one family in each", |it| {
            set(it, "loadBalancerIP", json!("192.0.2.7"));
            it.annotate("addresses", "2001:db8::7");
        }, "[192.0.2.7, 2001:db8::7]"),
        ("they disagree", |it| {
            set(it, "loadBalancerIP", json!("192.0.2.7"));
            it.annotate("addresses", "192.0.2.8");
        }, "InvalidSetting"),
        ("two of a family", |it| it.annotate("addresses", "192.0.2.7,192.0.2.8"), "InvalidSetting"),
        ("no address", |it| set(it, "loadBalancerIP", json!("edge")), "InvalidSetting"),
        ("a provider that gives no choice", |it| {
            it.policy.capabilities = &CAPABILITIES;
            set(it, "loadBalancerIP", json!("edge"));
            it.annotate("addresses", "192.0.2.8");
        }, "[]"),
    ]);
}

#[test]
fn tcp_goes_to_the_first_family_of_the_service_and_udp_to_each() {
    let backends = |example: &mut Example| {
        let config = example.desired().config(None).unwrap();
        let of = |index: usize| {
            let backends = config.listeners[index].backends.iter();
            backends.map(|it| it.address).collect::<Vec<_>>()
        };
        format!("{:?} {:?} {:?}", config.families, of(0), of(1))
    };
    #[rustfmt::skip]
    check(&example(), backends, &[
        ("IPv4", |_| {}, "[V4] [10.0.0.1] [10.0.0.1]"),
        ("IPv6", |it| set(it, "ipFamilies", json!(["IPv6"])), "[V6] [fd00::1] [fd00::1]"),
        ("both", |it| set(it, "ipFamilies", json!(["IPv6", "IPv4"])), "[V4, V6] [fd00::1] [10.0.0.1, fd00::1]"),
        ("a node with IPv6 alone", |it| {
            set(it, "ipFamilies", json!(["IPv4", "IPv6"]));
            it.nodes[0]["status"]["addresses"][0]["type"] = json!("Hostname");
        }, "[V4, V6] [fd00::1] [fd00::1]"),
        ("a provider without IPv6", |it| {
            it.policy.capabilities = &CAPABILITIES;
            set(it, "ipFamilies", json!(["IPv4", "IPv6"]));
        }, "[] [10.0.0.1] [10.0.0.1]"),
    ]);
}

#[test]
fn a_range_of_one_family_says_nothing_of_the_other() {
    let ranges = |example: &mut Example| format!("{:?}", example.desired().source_ranges);
    const FIELD: &str = "loadBalancerSourceRanges";
    #[rustfmt::skip]
    check(&example(), ranges, &[
        ("all of IPv4", |it| set(it, FIELD, json!(["0.0.0.0/0"])), "[0.0.0.0/0]"),
        ("all of IPv6", |it| set(it, FIELD, json!(["::/0"])), "[::/0]"),
        ("all of both", |it| set(it, FIELD, json!(["0.0.0.0/0", "::/0"])), "[]"),
        ("a provider without IPv6", |it| {
            it.policy.capabilities = &CAPABILITIES;
            set(it, FIELD, json!(["0.0.0.0/0"]));
        }, "[]"),
    ]);
}

#[test]
fn a_live_balancer_keeps_its_address_and_says_so() {
    let mut example = example();
    example.settle();
    example.annotate("addresses", "192.0.2.7");
    let (writes, outcome) = example.settle();
    assert!(writes.is_empty() && outcome.reason == Reason::UpToDate);
    let kept = &example.status.addresses[0];
    let note = format!("the balancer keeps {kept}, and cannot move to 192.0.2.7");
    assert_eq!(example.status.not_applied, [note]);
}

#[test]
fn a_new_balancer_is_ordered_from_the_chosen_pool() {
    let mut example = example();
    example.annotate("address-pool", " Public ");
    let write = example.advance(&mut example.planner());
    assert!(
        matches!(write, Ok(Write::Create { order }) if order.addresses.pool.as_deref() == Some("public"))
    );
}

#[test]
fn a_pool_changes_no_live_balancer_and_says_what_is_not_applied() {
    let not_applied = |example: &mut Example| {
        example.settle();
        example.balancer().pools = vec!["internal".into()];
        let before = example.desired();
        example.annotate("address-pool", "internal");
        let (writes, _) = example.settle();
        assert!(writes.is_empty());
        let same_pool = example.status.not_applied.join("; ");
        example.annotate("address-pool", "public");
        let (writes, _) = example.settle();
        let after = example.desired();
        assert!(writes.is_empty());
        assert_eq!(
            (before.digest, before.spec_digest),
            (after.digest, after.spec_digest)
        );
        let other_pool = example.status.not_applied.join("; ");
        let kept = &example.status.addresses[0];
        format!("{same_pool}|{}", other_pool.replace(kept, "IP"))
    };
    let mut example = example();
    example.service["spec"]["ports"] = json!([{"port": 80, "nodePort": 30080}]);
    check(
        &example,
        not_applied,
        &[(
            "with pools",
            |_| {},
            "|the balancer keeps IP, and cannot move to pool public",
        )],
    );
    example.policy.capabilities = &CAPABILITIES;
    example.annotate("address-pool", "public");
    assert!(
        example
            .desired()
            .all_notes()
            .contains("does not support addressPool")
    );
}

#[test]
fn a_second_family_is_a_change_of_a_live_balancer() {
    let mut example = example();
    example.service["spec"]["ports"] = json!([{"port": 80, "nodePort": 30080}]);
    example.settle();
    set(&mut example, "ipFamilies", json!(["IPv4", "IPv6"]));
    let (writes, _) = example.settle();
    assert!(
        matches!(&writes[..], [Write::Configure { order, .. }] if order.config.families == [V4, V6])
    );
}

#[test]
fn udp_checks_the_node_and_says_that_it_lacks_the_proxy_header() {
    let mut example = example();
    example.annotate("proxy-protocol", "true");
    let desired = example.desired();
    let listeners = desired.config(None).unwrap().listeners;
    let facts = listeners
        .iter()
        .map(|it| (it.proxy_protocol, it.health_check_port));
    assert_eq!(
        facts.collect::<Vec<_>>(),
        [(true, None), (false, Some(10_256))]
    );
    assert!(desired.all_notes().contains("53/UDP gets no PROXY header"));
}
