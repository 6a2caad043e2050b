//! Both sides of a hand-over, and a balancer that comes from another cluster.

use serde_json::{Value, json};

use super::round;
use crate::{
    api::{names, objects::Key},
    model::{Owner, State},
    plan::{
        balancer::{
            Write,
            tests::{DUAL_STACK, Example, check, mark, node},
        },
        handover::taker_digest,
    },
};

/// `shop/web` is new and has a pod. It names `lb-1`, which serves the declared balancer
/// `store/old`, and that names it back.
fn taker() -> Example {
    let serving = Example::serving();
    let mut example = Example::new();
    example.service["spec"]["selector"] = json!({"app": "web"});
    example.service["spec"]["ports"][0]["nodePort"] = 30081.into();
    example.annotate("adopt-id", "lb-1");
    example.run_pods("web", &["node-1"]);
    example.cloud = serving.cloud;
    example.mark().identity.namespace = "store".into();
    example.mark().identity.name = "old".into();
    let mut giver = json!({
        "metadata": {"namespace": "store", "name": "old", "finalizers": [names::FINALIZER]},
        "spec": serving.object["spec"],
        "status": serving.status,
    });
    giver["spec"]["handOverTo"] = "shop/web".into();
    let service = json!({
        "metadata": {"namespace": "store", "name": "web"},
        "spec": {"type": "NodePort", "selector": {"app": "web"}, "ports": serving.service["spec"]["ports"]},
    });
    example.others = vec![giver, service];
    example.run_pods("store/web", &["node-1"]);
    example
}

fn stop_pod(example: &mut Example, namespace: &str) {
    example.endpoints.remove(&Key::new(namespace, "web"));
}

fn prune_giver(example: &mut Example, taker: &str) {
    example.others.clear();
    example.mark().retained = true;
    example.mark().taker = Some(taker_digest(&Example::key().resolve(taker)));
}

#[test]
#[rustfmt::skip]
fn a_balancer_is_taken_by_consent_once_the_taker_can_serve() {
    const TAKEN: &str = "mark HandOver, Follow, UpToDate";
    check(&taker(), round, &[
        ("both agree", |_| {}, TAKEN),
        ("the balancer has failed", |it| it.balancer().state = State::Failed("held".into()), "mark HandOver, Follow, CloudFailed"),
        ("the giver names nobody", |it| it.others[0]["spec"]["handOverTo"] = Value::Null, "Conflict"),
        ("it names one of its own namespace", |it| it.others[0]["spec"]["handOverTo"] = "web".into(), "Conflict"),
        ("it is paused", |it| it.others[0]["spec"]["paused"] = true.into(), "Conflict"),
        ("the mark is another cluster's", |it| it.mark().identity.cluster = "other".into(), "Conflict"),
        ("the taker has no pod", |it| stop_pod(it, "shop"), "WaitingForBackends"),
        ("it has only IPv6, and the provider has none", |it| it.service["spec"]["ipFamilies"] = json!(["IPv6"]), "WaitingForBackends"),
        ("or the nodes have none", |it| { it.service["spec"]["ipFamilies"] = json!(["IPv6"]); it.policy.capabilities = &DUAL_STACK }, "WaitingForBackends"),
        ("the provider serves none of its ports", |it| { it.service["spec"]["ports"][0]["protocol"] = "SCTP".into(); it.follow_service(); }, "WaitingForBackends"),
        ("neither has a pod", |it| { stop_pod(it, "shop"); stop_pod(it, "store") }, TAKEN),
        ("the taker need not wait", |it| { stop_pod(it, "shop"); it.annotate("wait-for-backends", "false") }, TAKEN),
        ("the taker has a bad setting", |it| it.annotate("max-nodes", "many"), "InvalidSetting"),
        ("the giver was pruned first", |it| prune_giver(it, "shop/web"), "mark Adopt, Follow, UpToDate"),
        ("and had named another", |it| prune_giver(it, "shop/api"), "Conflict"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_giver_serves_until_it_is_taken_and_never_deletes() {
    let mut giver = Example::serving();
    giver.annotate("hand-over-to", "new");
    check(&giver, round, &[
        ("there is no taker yet", |_| {}, "UpToDate"),
        ("a node joins meanwhile", |it| it.nodes.push(node(3)), "Follow, UpToDate"),
        ("it is taken", |it| it.balancer().owner = mark("ours", "new"), "HandedOver"),
        ("another takes it", |it| it.balancer().owner = mark("ours", "api"), "OwnedElsewhere"),
        ("it is pruned first", Example::delete, "Park, mark Retain, finalize"),
        ("it is pruned afterwards", |it| { it.balancer().owner = mark("ours", "new"); it.delete() }, "finalize"),
        ("it is restored afterwards", |it| { it.balancer().owner = mark("ours", "new"); it.lose_status() }, "HandedOver"),
        ("it is pruned with an unreadable name", |it| { it.annotate("hand-over-to", "a/b/c"); it.delete() }, "DeletionHeld"),
    ]);
}

#[test]
#[rustfmt::skip]
fn an_inherited_balancer_is_left_alone_while_it_serves_and_this_cluster_cannot() {
    const TAKEN: &str = "mark Inherit, Follow, UpToDate";
    let mut restored = Example::serving();
    restored.lose_status();
    restored.mark().identity.cluster = "former".into();
    restored.nodes = vec![node(8), node(9)];
    restored.service["spec"]["selector"] = json!({"app": "web"});
    check(&restored, round, &[
        ("no pod is ready", |_| {}, "WaitingForBackends"),
        ("one is", |it| it.run_pods("web", &["node-8"]), TAKEN),
        ("the Service selects none", |it| it.service["spec"]["selector"] = json!({}), TAKEN),
        ("it is scaled to zero on purpose", |it| it.annotate("wait-for-backends", "false"), TAKEN),
        ("the old backends are down", |it| it.cloud[0].health.values_mut().for_each(|up| *up = false), TAKEN),
        ("they are parked", |it| it.cloud[0].config.as_mut().unwrap().listeners[0].backends.clear(), TAKEN),
        ("one is a node of this cluster", |it| it.nodes.push(node(1)), "mark Inherit, Follow, UpToDate"),
    ]);
}

#[test]
fn a_balancer_that_comes_back_from_another_cluster_gets_this_ones_backends_at_once() {
    let mut example = Example::serving();
    example.mark().identity.cluster = "former".into();
    let running = example.cloud[0].config.as_mut().unwrap();
    running.listeners[0].backends[0].address = [10, 9, 0, 1].into();
    assert_eq!(round(&mut example), "mark Inherit, Follow, UpToDate");
}

#[test]
fn a_taker_that_is_deleted_in_mid_move_keeps_the_balancer_for_the_giver() {
    let mut taker = taker();
    taker.settle();
    taker.delete();
    assert_eq!(round(&mut taker), "Park, mark Retain, finalize");
    assert_eq!(
        taker.mark().taker,
        Some(taker_digest(&Key::new("store", "old")))
    );

    let mut giver = Example::serving();
    giver.cloud = taker.cloud;
    giver.mark().identity.name = "new".into();
    giver.mark().taker = Some(taker_digest(&Example::key()));
    assert_eq!(round(&mut giver), "mark Adopt, Follow, UpToDate");
}

#[test]
#[rustfmt::skip]
fn a_service_that_becomes_a_node_port_keeps_its_balancer_until_the_one_that_it_names_exists() {
    let mut example = Example::serving();
    example.service["spec"]["type"] = "NodePort".into();
    example.follow_service();
    check(&example, round, &[
        ("it names none", |_| {}, "delete lb-1 Unwanted, finalize"),
        ("it names one", |it| it.annotate("balancer", "front"), "DeletionHeld"),
        ("and is deleted", |it| { it.annotate("balancer", "front"); it.delete() }, "delete lb-1 Unwanted, finalize"),
    ]);
}

#[test]
fn a_giver_shows_the_address_while_its_taker_is_stuck() {
    let mut giver = Example::serving();
    giver.annotate("hand-over-to", "new");
    giver.balancer().owner = mark("ours", "new");
    let mut taker = json!({
        "metadata": {"namespace": "shop", "name": "new"},
        "spec": giver.object["spec"],
        "status": {"id": "lb-1"},
    });
    taker["spec"]["paused"] = true.into();
    giver.others.push(taker);
    assert_eq!(round(&mut giver), "Updating");
    assert!(!giver.status.addresses.is_empty());
    giver.others[0]["status"]["addresses"] = json!(giver.status.addresses);
    assert_eq!(round(&mut giver), "HandedOver");
}

#[test]
fn a_taker_closes_a_port_that_the_giver_releases_while_the_cloud_is_busy() {
    let mut taker = taker();
    let mut planner = taker.planner();
    let Ok(write) = taker.advance(&mut planner) else {
        panic!("it takes the balancer");
    };
    taker.status = planner.status_before(&write, 1);
    taker.balancer().owner = mark("ours", "web");
    taker.make_busy();
    assert_eq!(round(&mut taker), "Provisioning");
    taker.others.pop();
    assert!(round(&mut taker).starts_with("Follow, "));
}

#[test]
fn a_taker_with_source_ranges_opens_only_once_the_cloud_has_them() {
    let mut taker = taker();
    taker.service["spec"]["loadBalancerSourceRanges"] = ["10.0.0.0/8"].into();
    let (writes, _) = taker.settle();
    let is_open = |write: &Write| match write {
        Write::Configure { order, .. } => Some(order.config.has_backends()),
        _ => None,
    };
    assert!(
        writes.iter().filter_map(is_open).eq([false, true]),
        "{writes:?}"
    );
}

#[test]
fn a_giver_leaves_a_removed_mark_to_the_taker() {
    let mut giver = Example::serving();
    giver.annotate("hand-over-to", "new");
    giver.balancer().owner = Owner::Nobody;
    let metadata = json!({"namespace": "shop", "name": "new"});
    (giver.others)
        .push(json!({"metadata": metadata, "spec": giver.object["spec"], "status": giver.status}));
    assert_eq!(round(&mut giver), "HandedOver");
}

#[test]
#[rustfmt::skip]
fn the_former_owner_takes_a_balancer_back_only_if_nobody_else_is_to_have_it() {
    fn delete_owner(it: &mut Example) {
        it.others[0]["metadata"]["deletionTimestamp"] = "1970-01-01T00:00:00Z".into();
    }
    fn delete_owners_service(it: &mut Example) {
        it.others[0]["metadata"]["labels"] = json!({names::MIRROR_LABEL: "www"});
        it.others.push(json!({
            "metadata": {"namespace": "shop", "name": "www", "deletionTimestamp": "1970-01-01T00:00:00Z"},
            "spec": {"type": "LoadBalancer"},
        }));
    }
    fn retain(it: &mut Example) {
        it.others.clear();
        it.mark().retained = true;
    }
    fn add_taker(it: &mut Example) {
        it.others.push(json!({"metadata": {"namespace": "shop", "name": "third", "annotations": {names::ADOPT_ID_ANNOTATION: "lb-1"}}}));
    }
    let (serving, mut base) = (Example::serving(), Example::new());
    base.cloud = serving.cloud;
    base.balancer().name = "www".into();
    base.mark().identity.name = "www".into();
    base.mark().former = Some(taker_digest(&Example::key()));
    base.service["spec"]["selector"] = json!({"app": "web"});
    base.others = vec![json!({
        "metadata": {"namespace": "shop", "name": "www", "finalizers": [names::FINALIZER]},
        "spec": serving.object["spec"],
        "status": serving.status,
    })];
    base.others[0]["status"]["progress"]["formerOwner"] = json!(base.mark().former);
    const NEW: &str = "create, UpToDate";
    check(&base, round, &[
        ("its owner stays, so far", |it| it.hints.in_grace = true, "grace"),
        ("its owner stays", |_| {}, NEW),
        ("its owner's Service is deleted, and the mirror not yet", delete_owners_service, "Provisioning"),
        ("its owner is deleted, and no pod runs yet", delete_owner, "mark HandOver, UpToDate"),
        ("and has promised it to another", |it| { delete_owner(it); it.others[0]["spec"]["handOverTo"] = "third".into() }, NEW),
        ("and another names it", |it| { delete_owner(it); add_taker(it) }, NEW),
        ("it is retained", retain, "mark Regain, UpToDate"),
        ("and its last owner may be in the same sync", |it| { retain(it); it.hints.in_grace = true }, "grace"),
        ("in another namespace", |it| { retain(it); it.mark().identity.namespace = "store".into() }, NEW),
        ("in another cluster", |it| { retain(it); it.mark().identity.cluster = "other".into() }, NEW),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_balancer_is_kept_for_its_former_owners_service_until_that_has_a_mirror() {
    fn add_old_mirror(it: &mut Example) {
        it.others.push(json!({
            "metadata": {
                "namespace": "shop", "name": "old", "labels": {names::MIRROR_LABEL: "old"},
                "deletionTimestamp": "1970-01-01T00:00:00Z", "finalizers": [names::FINALIZER],
            },
            "spec": {"listeners": []},
        }));
    }
    let mut base = Example::serving();
    base.mark().former = Some(taker_digest(&Key::new("shop", "old")));
    base.status.progress.former_owner = base.mark().former.clone();
    base.others = vec![json!({"metadata": {"namespace": "shop", "name": "old"}, "spec": {"type": "LoadBalancer"}})];
    base.delete();
    const DELETED: &str = "delete lb-1 Unwanted, finalize";
    check(&base, round, &[
        ("it has no mirror yet", |_| {}, "Deleting"),
        ("its earlier mirror is still going", add_old_mirror, "Deleting"),
        ("a quota refuses its mirror", |it| it.others[0]["status"] = json!({"conditions": [{"type": "Ready", "reason": "SyncLoadBalancerFailed"}]}), "Park, mark Retain, finalize"),
        ("it wants no balancer", |it| it.others[0]["spec"]["type"] = "NodePort".into(), DELETED),
        ("it has another name", |it| it.others[0]["metadata"]["name"] = "other".into(), DELETED),
    ]);
}
