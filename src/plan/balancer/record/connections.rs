//! Open connections, as the status shows them.

use std::collections::BTreeMap;

use crate::{
    api::status::{Connections, Draining},
    model,
    plan::members::Members,
};

pub fn by_node(counted: &model::Connections, members: &Members) -> Connections {
    let mut by_name = BTreeMap::<String, u32>::new();
    for (address, open) in counted.draining.iter().flatten() {
        let node = members.node_at(*address);
        let name = node.map_or_else(|| address.to_string(), Into::into);
        let total = by_name.entry(name).or_default();
        *total = total.saturating_add(*open);
    }
    let draining = by_name.into_iter();
    Connections {
        at_limit: counted.at_limit,
        uncounted: counted.draining.is_none(),
        draining: (draining.map(|(backend, open)| Draining { backend, open })).collect(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::{
        api::names,
        model::{Connections, Process},
        plan::balancer::tests::{Example, check},
    };

    #[test]
    fn a_finished_drain_is_stored_with_the_count_that_followed_it() {
        let mut example = draining();
        example.nodes[0]["status"]["addresses"] = json!([
            {"type": "InternalIP", "address": "10.0.0.1"},
            {"type": "InternalIP", "address": "fd00::1"},
        ]);
        let open = [("10.0.0.1", 3), ("fd00::1", 4), ("10.0.0.9", 1)];
        example.connections = Some(Connections {
            at_limit: false,
            draining: Some(open.map(|(it, open)| (it.parse().unwrap(), open)).into()),
        });
        example.settle();
        assert_eq!(example.status.progress.drained, ["node-1/a"]);
        assert_eq!(
            json!(example.status.draining()),
            json!([{"backend": "10.0.0.9", "open": 1}, {"backend": "node-1", "open": 7}])
        );
    }

    fn none_open() -> Connections {
        Connections {
            at_limit: false,
            draining: Some([].into()),
        }
    }

    /// `node-1` is being drained, and the last count of connections is from before that.
    fn draining() -> Example {
        let mut example = Example::on_provider("hosts");
        example.connections = Some(none_open());
        example.settle();
        example.nodes[0]["metadata"]["labels"][names::DRAIN_LABEL] = "a".into();
        example
    }

    #[test]
    fn a_drain_is_not_finished_until_its_connections_have_been_counted() {
        let mut example = draining();
        example.connections = None;
        for _ in 0..2 {
            example.settle();
            assert_eq!(example.status.progress.drained, [""; 0]);
        }
        example.cloud[0].connections = Some(none_open());
        example.hints.check_drift = true;
        example.settle();
        assert_eq!(example.status.progress.drained, ["node-1/a"]);
    }

    #[test]
    fn a_paused_balancer_with_an_outdated_file_finishes_a_drain_of_a_node_that_it_lacks() {
        let mut example = draining();
        example.settle();
        example.nodes[0]["metadata"]["labels"][names::DRAIN_LABEL] = "b".into();
        example.cloud[0].process = Process::Outdated;
        example.status.progress.applied = None;
        example.annotate("paused", "true");
        example.follow_service();
        assert!(example.settle().0.is_empty());
        assert_eq!(example.status.progress.drained, ["node-1/b"]);
    }

    #[test]
    #[rustfmt::skip]
    fn a_limit_that_is_reached_names_what_to_raise() {
        fn advice(example: &mut Example) -> String {
            example.follow_service();
            example.settle();
            assert!(example.status.is("Ready"));
            let trouble = example.status.trouble("Degraded");
            trouble.map_or_else(String::new, |(reason, message)| format!("{reason}: {message}"))
        }
        let mut example = Example::on_provider("hosts");
        example.connections = Some(Connections { at_limit: true, ..Connections::default() });
        check(&example, advice, &[
            ("it is not reached", |it| it.connections = Some(Connections::default()), ""),
            ("the default", |_| {}, "ConnectionLimitReached: all 10000 connections are in use, and new clients wait: raise connectionLimit, or the annotation mooring.dev/connection-limit"),
            ("the ceiling", |it| it.annotate("connection-limit", "100000"), "ConnectionLimitReached: all 100000 connections are in use, and new clients wait: raise --max-connection-limit, and then connectionLimit"),
            ("a lowered one", |it| it.highest_limit = Some(900), "ConnectionLimitReached: all 900 connections are in use, and new clients wait: the balancer's machine allows no more, so raise its limit on open files or its size"),
        ]);
    }
}
