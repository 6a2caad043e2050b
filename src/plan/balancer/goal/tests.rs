use serde_json::{Value, json};

use super::*;
use crate::plan::balancer::tests::{Example, check};

fn goal(example: &mut Example) -> String {
    match example.goal() {
        Some(Goal::Blocked(_)) => "Blocked".into(),
        Some(goal) => format!("{goal:?}"),
        None => "none".into(),
    }
}

#[test]
#[rustfmt::skip]
fn of_a_mirror() {
    check(&Example::serving(), goal, &[
        ("its Service wants a balancer", |_| {}, "Serve"),
        ("it is deleted by itself", Example::delete_object, "Orphan"),
        ("it is ahead of its Service", |it| { it.service = Value::Null; it.lose_status() }, "AwaitService"),
        ("and is deleted", |it| { it.service = Value::Null; it.lose_status(); it.delete_object() }, "OrphanAtOnce"),
        ("its Service goes first", |it| it.service["spec"]["type"] = "ClusterIP".into(), "none"),
        ("it is a declared one with the label", |it| { it.service = Value::Null; it.object["metadata"]["ownerReferences"] = json!([]); it.follow_service(); }, "Serve"),
        ("the same, beside a NodePort Service", |it| { it.service["spec"]["type"] = "NodePort".into(); it.service["metadata"]["finalizers"] = json!([]); it.object["metadata"]["ownerReferences"] = json!([]); it.follow_service(); }, "Serve"),
        ("it has lost its label, and is deleted", |it| { it.object["metadata"]["labels"] = json!({}); it.delete_object() }, "Orphan"),
        ("its Service has vanished", |it| { it.service = Value::Null; it.follow_service(); }, "Delete"),
        ("the class flag has changed", |it| it.policy.class = Some("other".into()), "Serve"),
        ("its Service names a missing balancer", |it| it.annotate("balancer", "typo"), "Serve"),
    ]);
}

#[test]
#[rustfmt::skip]
fn of_a_deletion() {
    let mut base = Example::serving();
    base.delete();
    check(&base, goal, &[
        ("by default", |_| {}, "Delete"),
        ("with no mirror", |it| it.object = Value::Null, "Delete"),
        ("with no finalizer", |it| it.object["metadata"]["finalizers"] = json!([]), "none"),
        ("under Retain", |it| it.annotate("deletion-policy", " retain"), "Retain"),
        ("under the flag's Retain", |it| it.policy.deletion_policy = DeletionPolicy::Retain, "Retain"),
        ("under an unreadable policy", |it| it.annotate("deletion-policy", "keep"), "Blocked"),
        ("paused", |it| it.annotate("paused", "true"), "Blocked"),
        ("under a misspelt key", |it| it.annotate("deletionPolicy", "Retain"), "Blocked"),
        ("under a misspelt prefix", |it| it.service["metadata"]["annotations"]["mooring.io/paused"] = "true".into(), "Blocked"),
        ("with another unknown key", |it| it.annotate("colour", "red"), "Delete"),
        ("Retain is annotated against the spec", |it| { it.service = Value::Null; it.object["metadata"]["labels"] = json!({}); it.object["spec"]["deletionPolicy"] = "Delete".into(); it.annotate_mirror("deletion-policy", "Retain") }, "Blocked"),
        ("under an unreadable pause", |it| it.annotate("paused", "for now"), "Blocked"),
    ]);
}

#[test]
fn no_balancer_goes_with_the_crd() {
    let mut example = Example::serving();
    example.delete();
    let world = example.world();
    let subject = Subject::of(&world, &Example::key());
    let goal = Goal::of(&example.policy, &world, &subject, true);
    assert_eq!(goal, Some(Goal::OrphanAtOnce));
}
