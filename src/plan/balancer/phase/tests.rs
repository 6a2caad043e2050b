use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;

use super::*;
use crate::plan::balancer::tests::{ADDRESS, Example, FORMER_NAME, check, mark};

fn phase(example: &mut Example) -> String {
    match example.ask(of).unwrap() {
        Phase::Claimable(balancer, why) => format!("Claimable {} {why:?}", balancer.id),
        Phase::Owned(balancer) => format!("Owned {}", balancer.id),
        Phase::Deleting(balancer) => format!("Deleting {}", balancer.id),
        other => format!("{other:?}")
            .replace(['(', ')'], "")
            .replacen('"', " ", 1)
            .replace('"', ""),
    }
}

#[test]
#[rustfmt::skip]
fn with_a_balancer_on_record() {
    check(&Example::serving(), phase, &[
        ("it has our mark", |_| {}, "Owned lb-1"),
        ("it has an older duplicate", |it| { it.add_duplicate(); it.balancer().created = Some(Timestamp::MAX) }, "Owned lb-1"),
        ("the same, and was never published", |it| { it.add_duplicate(); it.balancer().created = Some(Timestamp::MAX); it.status.addresses.clear() }, "Owned lb-2"),
        ("it has no mark", |it| it.balancer().owner = Owner::Nobody, "Claimable lb-1 RestoreMark"),
        ("it has the old cluster's", |it| it.balancer().owner = mark("former", "web"), "Claimable lb-1 Inherit"),
        ("it has another cluster's", |it| it.balancer().owner = mark("heir", "web"), "Foreign lb-1"),
        ("it has half a mark", |it| it.balancer().owner = Owner::Unreadable, "Foreign lb-1"),
        ("a neighbour has it", |it| it.balancer().owner = mark("ours", "api"), "Foreign lb-1"),
        ("the same, and it was never published", |it| { it.balancer().owner = mark("ours", "api"); it.status.addresses.clear() }, "Forfeited"),
        ("it is not listed", |it| it.cloud.clear(), "Missing lb-1"),
        ("its new owner has deleted it", |it| { it.cloud.clear(); it.status.progress.owned_elsewhere = true }, "Foreign lb-1"),
        ("its delete was accepted", |it| it.status.progress.deleting.push("lb-1".into()), "Deleting lb-1"),
        ("and it has gone", |it| { it.status.progress.deleting.push("lb-1".into()); it.cloud.clear() }, "Deleted lb-1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn with_none_on_record() {
    fn named(it: &mut Example, name: &str) {
        it.balancer().owner = Owner::Nobody;
        it.balancer().name = name.into();
    }
    fn typed(it: &mut Example, service_age: Timestamp) {
        named(it, "typed");
        it.annotate("cloud-name", "typed");
        it.balancer().created = Some(Timestamp::UNIX_EPOCH);
        it.service["metadata"]["creationTimestamp"] = json!(service_age);
    }
    let mut base = Example::serving();
    base.lose_status();
    check(&base, phase, &[
        ("an empty account", |it| it.cloud.clear(), "Absent"),
        ("a create got no answer", |it| { it.cloud.clear(); it.status.progress.creating_since = Some(Time(Timestamp::UNIX_EPOCH)) }, "CreatePending"),
        ("one has our mark", |_| {}, "Owned lb-1"),
        ("the Service shows the younger duplicate", |it| { it.add_duplicate(); it.balancer().created = Some(Timestamp::MAX); it.service["status"] = json!({"loadBalancer": {"ingress": [{"ip": ADDRESS}]}}) }, "Owned lb-1"),
        ("one has another cluster's mark", |it| it.balancer().owner = mark("heir", "web"), "Absent"),
        ("one has the old cluster's", |it| it.balancer().owner = mark("former", "web"), "Claimable lb-1 Inherit"),
        ("one has the old CCM's name", |it| named(it, FORMER_NAME), "Claimable lb-1 TakeOver"),
        ("one has a typed name, and our node ports", |it| typed(it, Timestamp::UNIX_EPOCH), "Claimable lb-1 TakeOver"),
        ("the same, and is older than the Service", |it| typed(it, Timestamp::MAX), "Absent"),
        ("one has a typed name, and other node ports", |it| { typed(it, Timestamp::UNIX_EPOCH); it.release_node_port() }, "Absent"),
    ]);
}
