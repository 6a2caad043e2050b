use serde_json::json;

use crate::{
    api::conditions::Reason,
    plan::balancer::{
        Write,
        tests::{Example, check},
    },
};

const METALLB: &str = "metallb.io/loadBalancerIPs";
const OLD_METALLB: &str = "metallb.universe.tf/loadBalancerIPs";
const KUBE_VIP: &str = "kube-vip.io/loadbalancerIPs";
const POOL: &str = "metallb.io/address-pool";
const OLD_POOL: &str = "metallb.universe.tf/address-pool";
const SHARING: &str = "metallb.io/allow-shared-ip";

fn on_hosts() -> Example {
    let mut example = Example::on_provider("hosts");
    example.service["spec"]["ipFamilies"] = json!(["IPv4"]);
    example
}

/// The key `field` stands for `spec.loadBalancerIP`.
fn set(example: &mut Example, values: &[(&str, &str)]) {
    for (key, value) in values {
        match *key {
            "field" => example.service["spec"]["loadBalancerIP"] = json!(value),
            key => example.service["metadata"]["annotations"][key] = json!(value),
        }
    }
}

fn warnings(example: &mut Example) -> String {
    let warnings = example.desired().warnings.into_iter();
    warnings.map(|it| it.message).collect::<Vec<_>>().join("\n")
}

#[test]
fn an_alias_orders_an_address_or_a_pool_unless_it_is_bad_or_disagrees() {
    let ordered = |example: &mut Example| match example.advance(&mut example.planner()) {
        Ok(Write::Create { order }) => {
            let asked = order.addresses;
            format!("{:?}{}", asked.chosen, asked.pool.unwrap_or_default())
        }
        Ok(other) => other.to_string(),
        Err(outcome) => outcome.message,
    };
    #[rustfmt::skip]
    check(&on_hosts(), ordered, &[
        ("MetalLB", |it| set(it, &[(METALLB, "2001:DB8::7, 192.0.2.7 ")]), "[192.0.2.7, 2001:db8::7]"),
        ("its old prefix", |it| set(it, &[(OLD_METALLB, "192.0.2.7")]), "[192.0.2.7]"),
        ("kube-vip's cloud provider", |it| set(it, &[(KUBE_VIP, "192.0.2.7,2001:db8::7"), ("field", "192.0.2.7")]), "[192.0.2.7, 2001:db8::7]"),
        ("all agree", |it| set(it, &[(METALLB, "192.0.2.7"), (KUBE_VIP, "192.0.2.7,"), ("mooring.dev/addresses", "192.0.2.7")]), "[192.0.2.7]"),
        ("a template left it empty", |it| set(it, &[(METALLB, ""), (POOL, " ")]), "[]"),
        ("DHCP", |it| set(it, &[(KUBE_VIP, "0.0.0.0,::"), ("field", "0.0.0.0")]), "[]"),
        ("DHCP beside an address", |it| set(it, &[(KUBE_VIP, "0.0.0.0"), ("mooring.dev/addresses", "192.0.2.7")]), "[192.0.2.7]"),
        ("a pool", |it| set(it, &[(POOL, "public")]), "[]public"),
        ("one pool three times", |it| set(it, &[(POOL, "public"), (OLD_POOL, "public"), ("mooring.dev/address-pool", "Public")]), "[]public"),
        ("the pool that MetalLB noted", |it| set(it, &[("metallb.io/ip-allocated-from-pool", "public")]), "[]"),
        ("two aliases disagree", |it| set(it, &[(METALLB, "192.0.2.7"), (OLD_METALLB, "192.0.2.8")]),
            "metallb.universe.tf/loadBalancerIPs (192.0.2.8) and metallb.io/loadBalancerIPs (192.0.2.7) disagree: keep one"),
        ("an alias and the field", |it| set(it, &[(KUBE_VIP, "192.0.2.7"), ("field", "192.0.2.8")]),
            "kube-vip.io/loadbalancerIPs (192.0.2.7) and spec.loadBalancerIP (192.0.2.8) disagree: keep one"),
        ("two pools", |it| set(it, &[(OLD_POOL, "a"), ("mooring.dev/address-pool", "b")]),
            "metallb.universe.tf/address-pool (a) and mooring.dev/address-pool (b) disagree: keep one"),
        ("two of a family", |it| set(it, &[(KUBE_VIP, "192.0.2.7,192.0.2.8")]),
            "annotation kube-vip.io/loadbalancerIPs: \"192.0.2.7,192.0.2.8\" is not an IP address, or one of each family, such as 203.0.113.7,2001:db8::7"),
    ]);
}

#[test]
fn a_bad_alias_leaves_a_live_balancer_as_it_is_and_holds_back_no_edit() {
    for (key, value) in [
        (METALLB, "edge"),
        (KUBE_VIP, "192.0.2.8,2001:db8::8"),
        (POOL, "a b"),
    ] {
        let mut example = on_hosts();
        example.annotate("addresses", "192.0.2.7");
        example.settle();
        set(&mut example, &[(key, value)]);
        let (writes, outcome) = example.settle();
        assert!(writes.is_empty() && outcome.reason == Reason::UpToDate);
        let notes = example.status.not_applied.join("\n");
        assert!(notes.contains(key), "{notes}");

        example.annotate("connection-limit", "77");
        let (writes, _) = example.settle();
        let [Write::Configure { order, .. }] = &writes[..] else {
            panic!("{key}: the edit is not sent");
        };
        assert_eq!(order.config.tuning.connection_limit, Some(77));
    }
}

#[test]
fn what_a_user_wrote_in_vain_gets_advice_and_what_a_controller_wrote_gets_none() {
    #[rustfmt::skip]
    let cases = [
        ("hosts", SHARING, "dns", "mooring.dev/balancer"),
        ("hosts", "metallb.universe.tf/allow-shared-ip", "dns", "declare an L4Balancer"),
        ("hosts", "kube-vip.io/loadBalancerIPs", "192.0.2.7", "write mooring.dev/addresses"),
        ("hosts", "metallb.io/addresspool", "public", "write mooring.dev/address-pool"),
        ("hosts", "kube-vip.io/serviceInterface", "eth1", "mooring.dev/address-pool"),
        ("hosts", "kube-vip.io/egress", "true", "egress gateway"),
        ("hosts", "kube-vip.io/leaseName", "a", "remove it"),
        ("hosts", KUBE_VIP, "0.0.0.0", "asks for DHCP"),
        ("hosts", "field", "::", "asks for DHCP"),
        ("hosts", METALLB, "192.0.2.7", ""),
        ("hosts", "metallb.universe.tf/ip-allocated-from-pool", "public", ""),
        ("hosts", "kube-vip.io/vipHost", "node-1", ""),
        ("serverscom", METALLB, "edge", "has no effect: serverscom chooses"),
        ("clouddk", POOL, "public", "has no effect: clouddk chooses"),
    ];
    for (provider, key, value, words) in cases {
        let mut example = Example::on_provider(provider);
        set(&mut example, &[(key, value)]);
        let said = warnings(&mut example);
        let is_right = said.contains(words) && said.is_empty() == words.is_empty();
        assert!(is_right, "{key}: {said}");
        assert!(example.desired().addresses.asked.problem.is_none(), "{key}");
    }
}

#[test]
fn a_service_that_shares_is_told_only_of_what_the_balancer_does_not_satisfy() {
    let mut example = on_hosts();
    example.object["metadata"]["labels"] = json!({});
    example.annotate("balancer", "web");
    fn pin(example: &mut Example) {
        example.object["spec"]["addresses"] = json!(["192.0.2.7"]);
    }
    #[rustfmt::skip]
    check(&example, warnings, &[
        ("the same address", |it| { pin(it); set(it, &[(METALLB, "192.0.2.7"), (POOL, "public"), (SHARING, "a")]) }, ""),
        ("one that it shows", |it| {
            it.service["status"] = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}});
            set(it, &[(KUBE_VIP, "192.0.2.7")]);
        }, ""),
        ("another address", |it| { pin(it); set(it, &[(METALLB, "192.0.2.8")]) },
            "annotation metallb.io/loadBalancerIPs of Service web does not apply to the shared balancer: set spec.addresses on its L4Balancer"),
        ("a pool", |it| set(it, &[(POOL, "public")]),
            "annotation metallb.io/address-pool of Service web does not apply to the shared balancer: set spec.addressPool on its L4Balancer"),
    ]);
}
