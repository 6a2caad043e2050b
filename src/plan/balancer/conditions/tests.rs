use std::time::Duration;

use crate::{
    api::conditions::Reason,
    model::{State, error::Error},
    plan::balancer::{
        Outcome, Read, Requeue, Step,
        tests::{Example, check, mark, node},
    },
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

#[test]
#[rustfmt::skip]
fn ready_is_unknown_while_nobody_can_tell() {
    fn ready(example: &mut Example) -> String {
        example.settle();
        let ready = example.status.condition("Ready").unwrap();
        format!("{} {} {:?}", ready.status, ready.reason, example.status.addresses)
    }
    fn unconfirm(example: &mut Example) {
        example.balancer().state = State::Unconfirmed("no host answers".into());
    }
    check(&Example::serving(), ready, &[
        ("the provider cannot tell", unconfirm, r#"Unknown Unreachable ["203.0.113.1"]"#),
        ("its list may lack it", |it| { it.cloud.clear(); it.incomplete = Some(Error::Unsent(String::new())) }, r#"Unknown Unreachable ["203.0.113.1"]"#),
        ("it is known to be wrong", |it| { unconfirm(it); it.annotate("max-nodes", "many") }, r#"False InvalidSetting ["203.0.113.1"]"#),
    ]);
}

#[test]
fn health_that_cannot_be_read_is_unknown() {
    let summary = |error: Error| {
        let mut example = Example::serving();
        example.hints.check_drift = true;
        let mut planner = example.planner();
        loop {
            match planner.next() {
                Step::Read(read @ Read::Inspect { .. }) => {
                    planner.after_read(&read, Err(error));
                    break;
                }
                Step::Read(read) => planner.after_read(&read, Ok(example.answer(&read))),
                other => panic!("{other:?}"),
            };
        }
        planner.status().backends.unwrap().summary
    };
    assert_eq!(summary(Error::Unsent("no connection".into())), "?/2");
    let retry_in = Duration::ZERO;
    assert_eq!(summary(Error::Throttled { retry_in }), "2/2");
}

#[test]
fn refused_credentials_show_even_while_every_check_is_throttled() {
    let mut example = Example::serving();
    example.hints.credentials_refused = true;
    let throttled = Outcome::new(Requeue::Throttled(Duration::ZERO), Reason::Throttled, "");
    let status = example.planner().status_at(&throttled, 1);
    assert_eq!(status.reason.as_deref(), Some("Unauthorized"));
}
