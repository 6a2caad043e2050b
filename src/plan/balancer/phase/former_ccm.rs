//! The balancer that the provider's former CCM made for this Service. A name alone proves nothing,
//! since anyone can type one into an annotation, and anyone can choose a node port.

use std::{collections::BTreeSet, ops::ControlFlow::Continue, sync::Arc};

use crate::{
    model::{Balancer, Config, Owner},
    plan::balancer::{Desired, desired::BackendSource, inputs::Inputs, step::Flow},
};

pub fn balancer(inputs: &Inputs) -> Flow<Option<Arc<Balancer>>> {
    let desired = inputs.desired;
    let Some(service) = &desired.service else {
        return Continue(None);
    };
    let Some(former_name) = &service.former_name else {
        return Continue(None);
    };
    let (derived, typed) = (unowned(inputs, former_name), unowned(inputs, &desired.name));
    // The old CCM made a second balancer when the name annotation changed. Prefer the one that the
    // Service shows, and then the one with the name that the old CCM would use now.
    if let Some(balancer) = derived
        .iter()
        .chain(&typed)
        .find(|it| inputs.was_published(it))
    {
        return Continue(Some(balancer.clone()));
    }
    if typed.is_empty() || desired.name == *former_name {
        return Continue(derived.first().cloned());
    }
    for balancer in typed {
        let ages = service.created.zip(balancer.created);
        if ages.is_some_and(|(service, balancer)| service <= balancer)
            && let Some(running) = &inputs.inspection(&balancer)?.config
            && serves_our_nodes(desired, running)
        {
            return Continue(Some(balancer));
        }
    }
    Continue(None)
}

/// The balancer that the old CCM made to replace `marked`, during a roll-back to that CCM.
pub fn successor(inputs: &Inputs, marked: &Balancer) -> Flow<Option<Arc<Balancer>>> {
    let name = &inputs.desired.name;
    let serves_now =
        |it: &Arc<Balancer>| inputs.is_on_service(it) || it.name == *name && marked.name != *name;
    if inputs.is_on_service(marked) {
        return Continue(None);
    }
    Continue(balancer(inputs)?.filter(serves_now))
}

/// The unmarked balancers with this name: published ones first, then the oldest.
fn unowned(inputs: &Inputs, name: &str) -> Vec<Arc<Balancer>> {
    let given = inputs.status.handed_over.as_ref().map(|it| &it.id);
    let named = inputs.observed.entries().filter(|balancer| {
        balancer.owner == Owner::Nobody
            && Some(&balancer.id) != given
            && balancer.name == name
            && !inputs.is_deleting(balancer)
    });
    let mut named: Vec<_> = named.cloned().collect();
    named.sort_by_key(|balancer| (!inputs.was_published(balancer), balancer.created));
    named
}

fn serves_our_nodes(desired: &Desired, running: &Config) -> bool {
    let wanted = desired.served().filter_map(|wanted| match wanted.source {
        BackendSource::Nodes { port } => Some((wanted.listener.key(), port)),
        _ => None,
    });
    let mut found = BTreeSet::new();
    for listener in &running.listeners {
        for backend in &listener.backends {
            if desired.members.node_at(backend.address).is_none() {
                return false;
            }
            found.insert((listener.key(), backend.port));
        }
    }
    !found.is_empty() && found == wanted.collect()
}
