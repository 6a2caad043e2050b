use std::sync::Arc;

use super::*;
use crate::plan::balancer::{
    DeleteReason, MarkReason,
    memory::Failure,
    tests::{Example, check},
};

/// Which of the five kinds of write pass.
fn admitted(example: &mut Example) -> String {
    let (desired, balancer) = (example.desired(), Arc::new(example.balancer().clone()));
    let order = desired.order(desired.mark(), desired.config(None).unwrap());
    let configure = |why| Write::Configure {
        balancer: balancer.clone(),
        data: Default::default(),
        order: order.clone(),
        changes: Vec::new(),
        why,
    };
    let mark = Write::Mark {
        balancer: balancer.clone(),
        mark: desired.mark(),
        why: MarkReason::Regain,
    };
    let delete = Write::Delete {
        asked_for: Vec::new(),
        balancer: balancer.clone(),
        why: DeleteReason::Duplicate,
    };
    let order = order.clone();
    let writes = [
        ("create", Write::Create { order }),
        ("update", configure(UpdateReason::Follow)),
        ("park", configure(UpdateReason::Park)),
        ("mark", mark),
        ("delete", delete),
    ];
    let passes = |write| match example.ask(|inputs| admit_write(inputs, write)) {
        Ok(()) => true,
        Err(Decision::Step(Step::Stop(_))) => false,
        Err(other) => panic!("{other:?}"),
    };
    let passed = writes.iter().filter(|(_, write)| passes(write));
    passed.map(|(name, _)| *name).collect::<Vec<_>>().join(" ")
}

#[test]
#[rustfmt::skip]
fn which_writes_go_out() {
    check(&Example::serving(), admitted, &[
        ("open", |_| {}, "create update park mark delete"),
        ("after a failure", |it| it.hints.failure = Some(Failure::Other), "create update park mark delete"),
        ("paused", |it| it.annotate("paused", "true"), "park"),
        ("slowed", |it| it.slowed = true, "park mark delete"),
        ("on old reads", |it| it.hints.old_reads = true, "create update park mark"),
        ("while nodes change", |it| it.hints.nodes_settling = true, "update park mark delete"),
    ]);
}

#[test]
fn a_create_that_the_schedule_withholds_says_so_while_nodes_change() {
    let mut example = Example::new();
    (example.slowed, example.hints.nodes_settling) = (true, true);
    let desired = example.desired();
    let order = desired.order(desired.mark(), desired.config(None).unwrap());
    let create = Write::Create { order };
    match example.ask(|inputs| admit_write(inputs, &create)) {
        Err(Decision::Step(Step::Stop(outcome))) => assert_eq!(outcome.reason, Reason::Slowed),
        other => panic!("{other:?}"),
    }
}
