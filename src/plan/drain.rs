//! What `mooring drain` makes of the cluster. It knows no provider and no flag of the controllers.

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
        // Under `maxNodes`, any other node that is selected takes its place.
        let settings = Settings {
            node_selector: selector,
            ..Settings::default()
        };
        let selected = members.select(key, &settings, &BTreeSet::new());
        let is_last = |listener: &&ListenerStatus| {
            let service = (listener.service.as_ref()).map(|name| key.sibling(name));
            let local = service.filter(|it| world.services.get(it).is_some_and(|it| it.is_local()));
            let with_pods: BTreeSet<_> = local
                .iter()
                .flat_map(|it| world.endpoint_nodes(it))
                .collect();
            let names = selected.iter().map(|(name, _)| *name);
            let mut able = names.filter(|name| with_pods.is_empty() || with_pods.contains(name));
            let is_ready = |name| {
                world
                    .nodes
                    .get(&Key::new("", name))
                    .is_some_and(|it| it.is_ready())
            };
            listener.node_port.is_some()
                && able.clone().any(|name| name == node)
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
    /// Each balancer that may still use the node, with what holds it up if that is more than time.
    pub waiting: Vec<(Key, Option<String>)>,
}

pub fn progress(world: &World, node: &Node) -> Progress {
    let receipt = drain_receipt(node).unwrap_or_default();
    let mut progress = Progress::default();
    for (key, balancer) in &world.balancers {
        let status = &balancer.status;
        let not_ours =
            status.progress.owned_elsewhere || status.has_reason(Reason::WaitingForBackends);
        if status.progress.drained.contains(&receipt) {
            progress.finished += 1;
        } else if status.has_record() && !not_ours {
            progress.waiting.push((key.clone(), hindrance(balancer)));
        }
    }
    progress
}

fn hindrance(balancer: &L4Balancer) -> Option<String> {
    let (reason, message) = balancer.status.trouble(SYNCED)?;
    match reason {
        Reason::Provisioning | Reason::Updating | Reason::Deleting => None,
        Reason::Paused | Reason::DeletionHeld => {
            Some("is paused or held, and keeps the node until that ends".into())
        }
        Reason::Throttled | Reason::Slowed => Some(
            "waits for the cloud's request limit; with maxNodes, a drain touches fewer balancers"
                .into(),
        ),
        _ => Some(format!("reports {reason}: {message}")),
    }
}
