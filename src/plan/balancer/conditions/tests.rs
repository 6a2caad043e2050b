use crate::{
    model::State,
    plan::balancer::example::{Example, check, mark, node},
};

/// The conditions that are not as on a healthy balancer.
fn troubles(example: &mut Example) -> String {
    example.settle();
    let bad =
        example.status.conditions.iter().filter(|it| {
            (it.status == "True") == ["Degraded", "Stalled"].contains(&it.type_.as_str())
        });
    let bad: Vec<_> = bad
        .map(|it| format!("{}:{}", it.type_, it.reason))
        .collect();
    bad.join(" ")
}

#[test]
#[rustfmt::skip]
fn each_trouble_shows_in_its_conditions() {
    check(&Example::serving(), troubles, &[
        ("none", |_| {}, ""),
        ("a bad setting", |it| it.annotate("max-nodes", "many"), "Accepted:InvalidSetting Ready:InvalidSetting Stalled:InvalidSetting"),
        ("a setting that the cloud lacks", |it| it.annotate("connection-limit", "5"), "Degraded:NotApplied"),
        ("a node waits for a pause", |it| { it.annotate("paused", "true"); it.nodes.push(node(3)) }, "Synced:Paused"),
        ("an edit waits for a pause", |it| { it.annotate("paused", "true"); it.annotate("proxy-protocol", "true") }, "Ready:Paused Synced:Paused"),
        ("a backend is down", |it| { it.hints.check_drift = true; it.cloud[0].health.values_mut().for_each(|up| *up = false) }, "Degraded:BackendsDown"),
        ("the cloud gives up", |it| it.balancer().state = State::Failed("error".into()), "Ready:CloudFailed Synced:CloudFailed"),
        ("another owner", |it| it.balancer().owner = mark("heir", "web"), "Accepted:OwnedElsewhere Ready:OwnedElsewhere Synced:OwnedElsewhere Stalled:OwnedElsewhere"),
        ("a held deletion", |it| { it.annotate("paused", "true"); it.delete() }, "Ready:DeletionHeld Synced:DeletionHeld Stalled:DeletionHeld"),
    ]);
}
