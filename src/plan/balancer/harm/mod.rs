//! Rates the traffic that is lost while a balancer's update waits. The schedule orders writes by
//! this.

use std::net::IpAddr;

use super::{
    desired::{BackendSource, DesiredListener},
    inputs::Inputs,
};
use crate::{
    digest,
    model::{Backend, Config, Protocol},
    plan::{
        members::NodeState,
        schedule::{Cause, Harm},
    },
};

pub fn of_update(inputs: &Inputs) -> (Harm, Cause) {
    let (desired, status, observed) = (inputs.desired, inputs.status, inputs.observed);
    // In an unfinished hand-over, the giver's node ports and pods may go at any moment.
    let is_half_moved = status.progress.taken_from.is_some() && !inputs.has_address();
    if is_half_moved || desired.wrong_node_port(status).is_some() {
        return (Harm::Outage, Cause::Namespace);
    }
    if desired.members.awaits_drain(status) {
        return (Harm::Outage, Cause::Nodes);
    }
    let edit = (Harm::Delay, Cause::Namespace);
    let edit_or = |is_outage| match is_outage {
        true => (Harm::Outage, Cause::Namespace),
        false => edit,
    };
    let is_new =
        |it: &&Config| (status.progress.applied.iter()).all(|last| last.config != digest::of(it));
    if let Some(running) = status
        .id
        .as_ref()
        .and_then(|id| observed.running(id))
        .filter(is_new)
    {
        return edit_or(inputs.has_address() && desired.served().any(|it| is_cut_off(it, running)));
    }
    if desired.is_applied(status) {
        return edit;
    }
    let Some(outline) = observed.outline(status) else {
        // After a restart or a lost reply there is no outline, so the health in the status must do.
        return edit_or(desired.served().any(|it| looks_down(inputs, it)));
    };
    let least = match outline.differs_only_in_nodes(desired) {
        true => (Harm::Nothing, Cause::Nodes),
        false => edit,
    };
    let harms = desired.served().filter_map(|wanted| {
        let harm = of_pool(inputs, outline.pool(wanted.listener.key()), wanted);
        // Under the `Local` policy, backends change because the namespace's pods move, so the write
        // counts against its share.
        let follows_pods = wanted.local && harm >= Harm::Delay;
        let cause = if follows_pods {
            Cause::Namespace
        } else {
            least.1
        };
        (harm > Harm::Nothing).then_some((harm, cause))
    });
    harms.fold(least, Ord::max)
}

/// Whether the listener could serve, but was last seen with no healthy backend.
fn looks_down(inputs: &Inputs, wanted: &DesiredListener) -> bool {
    let shown = inputs.status.listener(wanted.listener.key());
    let shown = shown.and_then(|it| it.backends.as_ref());
    let could_serve =
        !wanted.listener.backends.is_empty() && !wanted.facts.lacks_pods && !wanted.guarded;
    inputs.has_address()
        && could_serve
        && shown.is_some_and(|it| it.total == 0 || it.healthy == Some(0))
}

/// Whether the listener runs with none of the backends that it should have.
fn is_cut_off(wanted: &DesiredListener, running: &Config) -> bool {
    let backends = &wanted.listener.backends;
    let running = running.listener(wanted.listener.key());
    !backends.is_empty()
        && running.is_some_and(|it| {
            it.backends
                .iter()
                .all(|it| (backends.binary_search_by_key(&it.socket(), Backend::socket)).is_err())
        })
}

fn of_pool(inputs: &Inputs, old: Option<&[IpAddr]>, wanted: &DesiredListener) -> Harm {
    if !matches!(wanted.source, BackendSource::Nodes { .. }) || wanted.keeps_backends() {
        return Harm::Nothing;
    }
    let Some(old) = old else {
        return Harm::Delay;
    };
    let new: Vec<_> = wanted
        .listener
        .backends
        .iter()
        .map(|it| it.address)
        .collect();
    if old == new {
        return Harm::Nothing;
    }
    let members = &inputs.desired.members;
    let node_state = members.node_state(&inputs.desired.settings);
    let has_pod =
        |at| (members.node_at(at)).is_some_and(|it| wanted.facts.nodes_with_pods.contains(it));
    let is_live =
        |at: &&IpAddr| node_state(**at) != NodeState::Down && (!wanted.local || has_pod(**at));
    let mut removed = old.iter().filter(|it| new.binary_search(it).is_err());
    let adds_live = (new.iter().filter(is_live)).any(|it| old.binary_search(it).is_err());
    let [have, want] = [old, &new].map(|pool| pool.iter().filter(is_live).count());
    let shown = inputs.status.listener(wanted.listener.key());
    let all_fail =
        shown.and_then(|it| it.backends.as_ref()?.healthy) == Some(0) && !wanted.facts.lacks_pods;
    // A dead UDP backend counts as an outage, since no health check takes it out of the pool.
    let loses_datagrams =
        wanted.listener.protocol == Protocol::Udp && removed.clone().any(|it| !is_live(&it));
    if adds_live && (have == 0 || all_fail) || loses_datagrams {
        Harm::Outage
    } else if adds_live && (wanted.local || have * 2 <= want) {
        Harm::Delay
    } else if removed.any(|it| node_state(*it) == NodeState::Leaving) {
        Harm::Slight
    } else {
        Harm::Nothing
    }
}

#[cfg(test)]
mod tests;
