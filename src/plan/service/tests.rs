use serde_json::{Value, json};

use crate::plan::balancer::tests::{Example, check, mark};

/// What becomes of the balancer if the Service is deleted now.
fn fate(example: &mut Example) -> String {
    example.follow_service();
    example.delete();
    let goal = format!("{:?}", example.goal().unwrap());
    goal.split('(').next().unwrap().into()
}

fn copy(example: &mut Example, name: &str, value: &str) {
    example.annotate(name, value);
    example.follow_service();
}

fn drop_record(example: &mut Example) {
    let annotations = example.object["metadata"]["annotations"].as_object_mut();
    annotations.unwrap().remove("mooring.dev/copied").unwrap();
}

#[test]
#[rustfmt::skip]
fn where_a_service_and_its_mirror_disagree_the_safer_one_wins() {
    const POLICY: &str = "deletion-policy";
    check(&Example::serving(), fate, &[
        ("Retain on the mirror", |it| it.annotate_mirror(POLICY, "Retain"), "Retain"),
        ("in its spec", |it| it.object["spec"]["deletionPolicy"] = "Retain".into(), "Retain"),
        ("mistyped", |it| it.annotate_mirror(POLICY, "Retian"), "Blocked"),
        ("under a misspelt key", |it| it.annotate_mirror("deletionPolicy", "Retain"), "Blocked"),
        ("a pause on the mirror", |it| it.annotate_mirror("paused", "true"), "Blocked"),
        ("in its spec", |it| it.object["spec"]["paused"] = true.into(), "Blocked"),
        ("over a copied Delete", |it| { copy(it, POLICY, "Delete"); it.annotate_mirror(POLICY, "Retain") }, "Retain"),
        ("Delete over a copied Retain", |it| { copy(it, POLICY, "Retain"); it.annotate_mirror(POLICY, "Delete") }, "Retain"),
        ("Delete against the flag", |it| { it.policy.deletion_policy = "Retain".parse().unwrap(); it.annotate_mirror(POLICY, "Delete") }, "Retain"),
        ("the Service drops what was copied", |it| { copy(it, POLICY, "Retain"); it.annotate(POLICY, "") }, "Delete"),
        ("and a pause", |it| { copy(it, "paused", "true"); it.annotate("paused", "false") }, "Delete"),
        ("the Service gets and drops the mirror's own", |it| { it.annotate_mirror(POLICY, "Retain"); copy(it, POLICY, "Retain"); it.annotate(POLICY, "") }, "Retain"),
        ("copied before mirrors had a record", |it| { copy(it, POLICY, "Retain"); drop_record(it); it.follow_service(); it.annotate(POLICY, "") }, "Delete"),
        ("set by hand before that", |it| { drop_record(it); it.annotate_mirror(POLICY, "Retain") }, "Retain"),
    ]);
}

#[test]
fn a_mirror_that_outlives_its_service_keeps_the_safer_policy() {
    let mut example = Example::serving();
    copy(&mut example, "deletion-policy", "Retain");
    example.object["spec"]["deletionPolicy"] = "Delete".into();
    example.service = Value::Null;
    example.follow_service();
    assert_eq!(format!("{:?}", example.goal()), "Some(Retain)");
}

#[test]
fn a_deleted_mirror_keeps_serving_until_its_service_has_its_safeguard() {
    let mut example = Example::serving();
    example.annotate_mirror("deletion-policy", "Retain");
    example.delete_object();
    assert!(example.follow_service()[0].contains("set mooring.dev/deletion-policy on the Service"));
    assert_eq!(format!("{:?}", example.goal()), "Some(Serve)");
    example.annotate("deletion-policy", "Retain");
    assert_eq!(format!("{:?}", example.goal()), "Some(Orphan)");
}

#[test]
#[rustfmt::skip]
fn an_edit_of_a_mirror_that_is_undone_gets_a_warning() {
    fn undone(example: &mut Example) -> String {
        let warnings = example.follow_service().join("");
        let settled = example.object.clone();
        assert_eq!((example.follow_service(), &example.object), (vec![], &settled));
        assert!(warnings.is_empty() || warnings.ends_with("edit the Service instead"));
        warnings.split(' ').nth(3).unwrap_or_default().into()
    }
    check(&Example::serving(), undone, &[
        ("a new annotation", |it| it.annotate_mirror("max-nodes", "3"), "mooring.dev/max-nodes"),
        ("a changed one", |it| { copy(it, "max-nodes", "2"); it.annotate_mirror("max-nodes", "3") }, "mooring.dev/max-nodes"),
        ("a removed one", |it| { copy(it, "paused", "true"); it.object["metadata"]["annotations"].as_object_mut().unwrap().remove("mooring.dev/paused"); }, "mooring.dev/paused"),
        ("a listener", |it| it.object["spec"]["listeners"][0]["port"] = 81.into(), "spec.listeners"),
        ("source ranges", |it| it.object["spec"]["sourceRanges"] = json!(["10.0.0.0/8"]), "spec.sourceRanges"),
        ("a pause that is off", |it| it.object["spec"]["paused"] = false.into(), "spec.paused"),
        ("a safeguard", |it| it.object["spec"]["paused"] = true.into(), ""),
        ("someone else's annotation", |it| it.object["metadata"]["annotations"]["team"] = "a".into(), ""),
        ("an edit of the Service", |it| { it.annotate("max-nodes", "3"); it.service["spec"]["ports"][0]["port"] = 81.into() }, ""),
    ]);
}

const SHARED: &str = "203.0.113.9";

/// The Service names the declared balancer `front`, which is ready with balancer `lb-9`, and shows its address.
fn moving() -> Example {
    let mut example = Example::serving();
    example.service["status"]["loadBalancer"]["ingress"] = json!([{"ip": SHARED}]);
    example.annotate("balancer", "front");
    let ready = example.status.conditions.clone();
    example.others.push(json!({
        "metadata": {"namespace": "shop", "name": "front", "generation": 1},
        "spec": example.object["spec"],
        "status": {"observedGeneration": 1, "id": "lb-9", "conditions": ready, "listeners": example.status.listeners, "addresses": [SHARED]},
    }));
    example
}

fn adopt(example: &mut Example, id: &str) {
    example.others[0]["spec"]["adoptID"] = id.into();
    example.others[0]["status"] = json!({});
}

#[test]
#[rustfmt::skip]
fn a_service_gives_its_balancer_up_only_to_one_that_can_take_its_place() {
    fn result(example: &mut Example) -> String {
        let warnings = example.follow_service().join("");
        let said = example.desired().all_notes();
        assert_eq!(said, warnings, "the mirror says the same");
        format!("{:?}{}", example.goal().unwrap(), if said.is_empty() { "" } else { ", and says why" })
    }
    const KEPT: &str = "Serve, and says why";
    check(&moving(), result, &[
        ("it serves", |_| {}, "Delete"),
        ("it has adopted another", |it| it.others[0]["spec"]["adoptID"] = "lb-9".into(), "Delete"),
        ("the Service does not show it yet", |it| it.service["status"] = json!({}), "Serve"),
        ("it is to adopt this one", |it| adopt(it, "lb-1"), "Serve"),
        ("it is being made", |it| it.others[0]["status"] = json!({}), "Serve"),
        ("its listener is being added", |it| it.others[0]["metadata"]["generation"] = 2.into(), "Serve"),
        ("its listener is parked", |it| it.others[0]["status"]["listeners"][0]["backends"]["total"] = 0.into(), "Serve"),
        ("it is to adopt another", |it| adopt(it, "lb-9"), "Serve"),
        ("it is missing", |it| it.others.clear(), KEPT),
        ("it is being deleted", |it| it.others[0]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into(), KEPT),
        ("a variable was not expanded", |it| adopt(it, "${LB_ID}"), KEPT),
        ("its adopt-id is misspelt", |it| it.others[0]["metadata"]["annotations"]["mooring.dev/adoptID"] = "lb-1".into(), KEPT),
        ("one of two listeners is dead", |it| it.others[0]["spec"]["listeners"].as_array_mut().unwrap().push(json!({"port": 443, "service": {"name": "web", "port": 433}})), KEPT),
        ("the Service's policy is mistyped", |it| it.annotate("deletion-policy", "Retian"), KEPT),
        ("it is not permitted", |it| { adopt(it, "lb-1"); it.others[0]["spec"]["listeners"].as_array_mut().unwrap().push(json!({"port": 1, "nodePort": 1})) }, KEPT),
        ("its listener names the wrong port", |it| it.others[0]["spec"]["listeners"][0]["service"]["port"] = 81.into(), KEPT),
        ("it would adopt, and is paused", |it| { adopt(it, "lb-1"); it.others[0]["spec"]["paused"] = true.into() }, KEPT),
        ("adoptID came after it had a balancer", |it| it.others[0]["spec"]["adoptID"] = "lb-1".into(), KEPT),
        ("the cloud refuses it", |it| { let it = &mut it.others[0]["status"]["conditions"][1]; it["type"] = "Stalled".into(); it["message"] = "no".into() }, KEPT),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_service_shows_only_the_addresses_that_reach_it() {
    fn shown(example: &mut Example) -> String {
        let (world, key) = (example.world(), Example::key());
        let (ingress, _) = super::status::status(&example.policy, &world.services[&key], &world.balancers[&key]);
        ingress.into_iter().filter_map(|it| it.ip).collect::<Vec<_>>().join(" ")
    }
    let mut base = Example::serving();
    base.status.addresses.push("2001:db8::1".into());
    base.service["spec"]["ipFamilies"] = json!(["IPv4"]);
    base.service["spec"]["ports"][0]["protocol"] = "UDP".into();
    check(&base, shown, &[
        ("UDP over IPv4", |_| {}, "203.0.113.1"),
        ("over both", |it| it.service["spec"]["ipFamilies"] = json!(["IPv6", "IPv4"]), "203.0.113.1 2001:db8::1"),
        ("TCP, which a proxy carries across", |it| it.service["spec"]["ports"][0]["protocol"] = "TCP".into(), "203.0.113.1 2001:db8::1"),
    ]);
}

#[test]
fn a_service_that_a_hand_over_leaves_behind_is_not_ready() {
    let mut giver = Example::serving();
    giver.annotate("hand-over-to", "new");
    giver.balancer().owner = mark("ours", "new");
    giver.settle();
    let mut example = moving();
    example.others[0]["status"] = json!(giver.status);
    let (world, key) = (example.world(), Example::key());
    let (service, front) = (
        &world.services[&key],
        &world.balancers[&key.sibling("front")],
    );
    let (ingress, conditions) = super::status::status(&example.policy, service, front);
    let ready: Vec<_> = conditions
        .iter()
        .filter(|it| it["type"] == "Ready")
        .collect();
    assert!(ingress.is_empty() && ready.len() == 1, "{conditions:?}");
    assert_eq!(
        [&ready[0]["status"], &ready[0]["reason"]],
        ["False", "HandedOver"]
    );
}
