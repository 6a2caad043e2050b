//! The backends' health, as the status shows it.

use std::collections::BTreeMap;

use crate::{api::status::Backends, model::Inspection, plan::balancer::Desired};

const UNHEALTHY_NAMED: usize = 10;

/// A node counts once, and as down if it fails on any listener.
pub fn count(desired: &Desired, inspection: &Inspection) -> Backends {
    let mut verdicts = BTreeMap::<String, Option<bool>>::new();
    let listeners = inspection
        .config
        .iter()
        .flat_map(|running| &running.listeners);
    for backend in listeners.flat_map(|listener| &listener.backends) {
        let node = desired.members.node_at(backend.address);
        let name = node.map_or_else(|| backend.socket().to_string(), Into::into);
        let verdict = verdicts.entry(name).or_default();
        *verdict = match (*verdict, inspection.health.get(&backend.socket()).copied()) {
            (Some(before), Some(up)) => Some(before && up),
            (before, up) => before.or(up),
        };
    }
    let count = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
    let total = count(verdicts.len());
    let healthy = (verdicts.values().all(Option::is_some))
        .then(|| count(verdicts.values().filter(|up| **up == Some(true)).count()));
    let down = verdicts.into_iter().filter(|(_, up)| *up == Some(false));
    Backends {
        summary: format!(
            "{}/{total}",
            healthy.map_or_else(|| "?".into(), |healthy| healthy.to_string())
        ),
        unhealthy: down.map(|(name, _)| name).take(UNHEALTHY_NAMED).collect(),
        total,
        healthy,
    }
}
