//! The backends' health, as the status shows it.

use std::collections::BTreeMap;

use crate::{
    api::status::{Backends, Status},
    model::{Backend, Inspection, Listener},
    plan::balancer::Desired,
};

const UNHEALTHY_NAMED: usize = 10;

/// Ordered from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Health {
    /// Under the `Local` policy, a node with no pod is expected to fail its check.
    DownByDesign,
    Down,
    Unchecked,
    Up,
}

/// By the node's name, or the target's address.
type Checks = BTreeMap<String, Health>;

pub fn refresh(status: &mut Status, desired: &Desired, inspection: &Inspection) {
    let running = inspection.config.iter().flat_map(|it| &it.listeners);
    let by_listener: BTreeMap<_, _> = running
        .map(|it| (it.key(), (it, checks(desired, inspection, it))))
        .collect();
    for shown in &mut status.listeners {
        let running = by_listener.get(&shown.key());
        let proxied = running.filter(|(listener, _)| !listener.direct);
        let first = proxied.and_then(|(listener, _)| listener.backends.first());
        let on_node = first.filter(|it| desired.members.node_at(it.address).is_some());
        shown.node_port = on_node.map(|backend| backend.port);
        shown.backends = Some(count(running.map_or(&Checks::new(), |(_, checks)| checks)));
    }
    let mut all = Checks::new();
    for (name, health) in by_listener.into_values().flat_map(|(_, checks)| checks) {
        let best = all.entry(name).or_insert(health);
        *best = health.max(*best);
    }
    status.backends = Some(count(&all));
}

pub fn forget(status: &mut Status) {
    let listeners = status.listeners.iter_mut().flat_map(|it| &mut it.backends);
    for backends in listeners.chain(&mut status.backends) {
        *backends = shown(backends.total, None, Vec::new());
    }
}

fn checks(desired: &Desired, inspection: &Inspection, running: &Listener) -> Checks {
    let local = (desired.served()).find(|it| it.local && it.listener.key() == running.key());
    let check = |backend: &Backend| {
        let node = desired.members.node_at(backend.address);
        let name = node.map_or_else(|| backend.socket().to_string(), Into::into);
        let idle = local.is_some_and(|it| !it.facts.nodes_with_pods.contains(&name));
        let health = match inspection.health.get(&backend.socket()) {
            Some(true) => Health::Up,
            Some(false) if idle => Health::DownByDesign,
            Some(false) => Health::Down,
            None => Health::Unchecked,
        };
        (name, health)
    };
    // A node with a backend in each IP family is as healthy as the worse one.
    let mut all = Checks::new();
    for (name, health) in running.backends.iter().map(check) {
        let worst = all.entry(name).or_insert(health);
        *worst = health.min(*worst);
    }
    all
}

fn count(checks: &Checks) -> Backends {
    let named = |health| {
        checks
            .iter()
            .filter(move |(_, it)| **it == health)
            .map(|(name, _)| name)
    };
    let number = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
    let total = number(checks.len());
    let healthy =
        (named(Health::Unchecked).count() == 0).then(|| number(named(Health::Up).count()));
    let unhealthy = named(Health::Down).take(UNHEALTHY_NAMED).cloned();
    shown(total, healthy, unhealthy.collect())
}

fn shown(total: u32, healthy: Option<u32>, unhealthy: Vec<String>) -> Backends {
    let known = healthy.map_or_else(|| "?".into(), |healthy| healthy.to_string());
    Backends {
        summary: format!("{known}/{total}"),
        unhealthy,
        total,
        healthy,
    }
}
