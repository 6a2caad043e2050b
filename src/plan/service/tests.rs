use serde_json::{Value, json};

use crate::plan::balancer::example::{Example, check};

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
