//! The decisions of `mooring drain`. They use only the cluster's objects, and need no provider or
//! controller flags.

use std::collections::BTreeSet;

use super::{
    members::{Members, drain_receipt},
    world::World,
};
use crate::api::{
    conditions::{Reason, SYNCED},
    objects::{Key, L4Balancer, Node},
    spec::Settings,
    status::ListenerStatus,
};

/// The listeners that only this node can serve, as `NAMESPACE/NAME port PORT/PROTOCOL`.
pub fn last_backend_of(world: &World, node: &str) -> Vec<String> {
    let members = Members::at_any_address(world.nodes.values());
    let mut listeners = Vec::new();
    for (key, balancer) in &world.balancers {
        let selector = (balancer.status.settings.as_ref()).and_then(|it| it.node_selector.clone());
        // `maxNodes` is ignored here, since any other selected node would replace this one.
        let settings = Settings {
            node_selector: selector,
            ..Settings::default()
        };
        let is_last = |listener: &&ListenerStatus| {
            let service = (listener.service.as_ref()).map(|name| key.sibling(name));
            let local = service.filter(|it| world.services.get(it).is_some_and(|it| it.is_local()));
            let with_pods: BTreeSet<_> = local
                .iter()
                .flat_map(|it| world.nodes_with_pods(it))
                .collect();
            let selected = members.select(key, &settings, &with_pods);
            let names = selected.iter().map(|(name, _)| *name);
            let mut able = names.filter(|name| with_pods.is_empty() || with_pods.contains(name));
            let is_ready = |name| {
                world
                    .nodes
                    .get(&Key::new("", name))
                    .is_some_and(|it| it.is_ready())
            };
            // If no node suits a listener, it keeps its old backends, which may include this node.
            let may_have_it =
                able.clone().any(|name| name == node) || able.clone().next().is_none();
            (listener.direct || listener.node_port.is_some())
                && listener.has_backends()
                && may_have_it
                && !able.any(|name| name != node && is_ready(name))
        };
        let last = balancer.status.listeners.iter().filter(is_last);
        listeners.extend(last.map(|it| format!("{key} port {}/{}", it.port, it.protocol)));
    }
    listeners
}

#[derive(Debug, Default, PartialEq)]
pub struct Progress {
    pub finished: usize,
    /// The balancers that may still use the node, each with the problem that delays it, if any.
    pub waiting: Vec<(Key, Option<String>)>,
    /// The finished balancers whose provider counts connections, each with the number still open to
    /// the node.
    pub connections: Vec<(Key, u32)>,
}

impl Progress {
    pub fn open_connections(&self) -> usize {
        self.connections
            .iter()
            .map(|(_, open)| *open as usize)
            .sum()
    }
}

pub fn progress(world: &World, node: &Node) -> Progress {
    let receipt = drain_receipt(node).unwrap_or_default();
    let mut progress = Progress::default();
    for (key, balancer) in &world.balancers {
        let status = &balancer.status;
        let not_ours = status.progress.owned_elsewhere
            || status.has_reason(Reason::WaitingForBackends)
            || status.has_reason(Reason::HandedOver);
        // A balancer made by the old CCM serves even before the mirror's status records it.
        let mut shown =
            (world.services.get(key).into_iter()).flat_map(|it| &it.status.load_balancer.ingress);
        let exists = status.has_record() || balancer.is_mirror() && shown.next().is_some();
        if status.progress.drained.contains(&receipt) {
            progress.finished += 1;
            let mut draining = status.draining().iter();
            let open = draining.find(|it| it.backend == node.metadata.name);
            if status.counts_connections() {
                progress
                    .connections
                    .push((key.clone(), open.map_or(0, |it| it.open)));
            }
        } else if exists && !not_ours {
            progress
                .waiting
                .push((key.clone(), cause_of_delay(balancer)));
        }
    }
    progress
}

fn cause_of_delay(balancer: &L4Balancer) -> Option<String> {
    let (reason, message) = balancer.status.trouble(SYNCED)?;
    match reason {
        Reason::Provisioning | Reason::Updating | Reason::Deleting => None,
        Reason::Paused | Reason::DeletionHeld => {
            Some("is paused or its deletion is blocked, and keeps the node until that ends".into())
        }
        Reason::Throttled | Reason::Slowed => Some(
            "waits for the provider's request limit; with maxNodes, a drain affects fewer balancers"
                .into(),
        ),
        _ => Some(format!("reports {reason}: {message}")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        api::names,
        model::State,
        plan::balancer::tests::{Example, check, node},
    };

    fn ready() -> Example {
        let mut example = Example::serving();
        for node in &mut example.nodes {
            node["status"]["conditions"] = json!([{"type": "Ready", "status": "True"}]);
        }
        example
    }

    fn label(example: &mut Example, node: usize, name: &str, value: &str) {
        example.nodes[node]["metadata"]["labels"][name] = value.into();
    }

    fn run_pods_on(example: &mut Example, nodes: &[&str]) {
        example.service["spec"]["externalTrafficPolicy"] = "Local".into();
        example.run_pods("web", nodes);
    }

    #[test]
    #[rustfmt::skip]
    fn a_node_is_the_last_backend_unless_another_can_serve() {
        let is_last = |it: &mut Example| last_backend_of(&it.world(), "node-1") == ["shop/web port 80/TCP"];
        check(&ready(), is_last, &[
            ("another is ready", |_| {}, false),
            ("it is alone", |it| it.nodes.truncate(1), true),
            ("the other is not ready", |it| it.nodes[1] = node(2), true),
            ("the other is drained", |it| label(it, 1, names::DRAIN_LABEL, "a"), true),
            ("both are excluded, and so stay", |it| for node in 0..2 { label(it, node, names::EXCLUDE_LABEL, "") }, true),
            ("only it is selected", |it| { label(it, 0, "role", "edge"); it.annotate("node-selector", "role=edge"); it.settle(); }, true),
            ("only the other is selected", |it| { label(it, 1, "role", "edge"); it.annotate("node-selector", "role=edge"); it.settle(); }, false),
            ("another takes its place under maxNodes", |it| { it.annotate("max-nodes", "1"); it.settle(); }, false),
            ("it has the only local pod", |it| run_pods_on(it, &["node-1"]), true),
            ("a tainted node has the only local pod", |it| { run_pods_on(it, &["node-2"]); it.nodes[1]["spec"]["taints"] = json!([{"key": "karpenter.sh/disrupted"}]) }, false),
            ("both have a local pod", |it| run_pods_on(it, &["node-1", "node-2"]), false),
            ("the listener is parked", |it| { it.nodes.truncate(1); it.status.listeners[0].backends = None }, false),
        ]);
    }

    #[test]
    #[rustfmt::skip]
    fn a_drain_is_finished_once_the_cloud_has_dropped_the_node() {
        fn state(example: &mut Example) -> String {
            let world = example.world();
            let progress = progress(&world, &world.nodes[&Key::new("", "node-1")]);
            match &progress.waiting[..] {
                [] => format!("{} finished", progress.finished),
                [(_, why), ..] => why.as_deref().unwrap_or("waiting").split([',', ':']).take(1).collect(),
            }
        }
        let mut draining = ready();
        label(&mut draining, 0, names::DRAIN_LABEL, "a");
        check(&draining, state, &[
            ("Mooring has not looked yet", |_| {}, "waiting"),
            ("it has written", |it| drop(it.settle()), "1 finished"),
            ("the cloud is still busy", |it| { let before = it.status.clone(); it.settle(); it.status = before; it.make_busy(); it.settle(); }, "waiting"),
            ("an earlier drain was finished", |it| { it.settle(); label(it, 0, names::DRAIN_LABEL, "b") }, "waiting"),
            ("it is paused", |it| { it.annotate("paused", "true"); it.settle(); }, "is paused or its deletion is blocked"),
            ("it was the last backend", |it| { it.nodes.truncate(1); it.settle(); }, "1 finished"),
            ("the old CCM's is not taken over yet", |it| { it.lose_status(); it.service["status"]["loadBalancer"]["ingress"] = json!([{"ip": "192.0.2.1"}]) }, "waiting"),
            ("the update failed", |it| { let before = it.status.clone(); it.settle(); it.status = before; it.balancer().state = State::Failed("error".into()); it.settle(); }, "reports CloudFailed"),
            ("a held deletion has the node", |it| { it.annotate("paused", "true"); it.delete(); it.settle(); }, "is paused or its deletion is blocked"),
            ("a held deletion lacks it", |it| { it.settle(); label(it, 0, names::DRAIN_LABEL, "b"); it.annotate("paused", "true"); it.delete(); it.settle(); }, "1 finished"),
            ("there is no balancer yet", Example::lose_status, "0 finished"),
        ]);
    }
}
