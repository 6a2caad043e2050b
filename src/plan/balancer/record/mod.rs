//! Changes to the status, which must survive a crash. Only this module and `conditions` change it.

mod connections;
mod health;

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    DeleteReason, Desired, Fact, Goal, MarkReason, Write,
    desired::{DesiredListener, tuning},
    observed::Observed,
};
use crate::{
    api::{
        spec::{Forwarding, Protocol, Settings},
        status::{Applied, Change, HandedOver, ListenerStatus, Progress, Status},
    },
    digest,
    model::{Balancer, Config, Process, State},
    plan::diff::Readback,
};

const REPLACED_KEPT: usize = 8;

/// One change to the status. Applying it twice is the same as applying it once.
#[derive(Debug)]
pub enum Record {
    /// This is the object's balancer.
    Owned(Arc<Balancer>),
    /// The provider asks to keep this text for the balancer.
    ProviderState(String),
    OwnedElsewhere,
    /// Another object of the cluster has the balancer now, and this one never published it.
    Forfeited,
    HandedOver(HandedOver),
    /// The balancer disappeared after Mooring's delete.
    Deleted(String),
    /// The balancer disappeared, and Mooring had not deleted it.
    Lost(String),
    /// The create whose result was unknown made no balancer.
    CreateAbandoned,
    /// This configuration runs, and lacks only these settings, which the cloud does not apply.
    Applied(Box<Config>, Vec<Change>),
    /// The running configuration differs from the desired one, and may not be changed now.
    OutOfSync,
    ReleasedPortsParked,
    AllPortsParked,
    /// The backends' health, if the balancer was inspected in this round.
    Health,
    /// The balancer could not be inspected.
    HealthUnknown,
    /// The finished drains, and the open connections. They are recorded together, so that
    /// `mooring drain` never sees a finished drain beside an older count.
    Drained,
    /// Records the provider's update time, since the status now matches the balancer.
    Current(Arc<Balancer>),
    /// Shows the balancer's addresses to users.
    Published(Arc<Balancer>),
    /// The balancer serves this spec and these annotations.
    InEffect,
}

impl Record {
    pub fn apply(&self, status: &mut Status, desired: &Desired, observed: &Observed) {
        let progress = &mut status.progress;
        match self {
            Self::Owned(balancer) => {
                own(status, balancer, observed.provider_state(&balancer.id));
                // It is never unset, so that ipMode does not change as nodes come and go.
                status.progress.nodes_on_subnet |= desired.members.has_node_in(&balancer.subnets);
                status.progress.needs_vip |=
                    desired.has_settings && desired.can_be_direct(balancer);
            }
            Self::ProviderState(state) => status.provider_state = Some(state.clone()),
            Self::OwnedElsewhere => {
                progress.owned_elsewhere = true;
                status.connections = None;
            }
            Self::Forfeited => forget_balancer(status),
            Self::HandedOver(record) => {
                forget_balancer(status);
                status.handed_over = Some(record.clone());
            }
            Self::Deleted(id) => {
                progress.deleting.retain(|other| other != id);
                if status.id.as_ref() == Some(id) {
                    forget_balancer(status);
                }
            }
            Self::Lost(id) => {
                progress.replaced.retain(|other| other != id);
                progress.replaced.insert(0, id.clone());
                progress.replaced.truncate(REPLACED_KEPT);
                forget_balancer(status);
            }
            Self::CreateAbandoned => progress.creating_since = None,
            Self::Applied(running, shortfalls) => {
                progress.shortfalls.clone_from(shortfalls);
                if let Some(seen) = status.id.as_ref().and_then(|id| observed.inspection(id)) {
                    progress.updated_in_cloud = update_time(&seen.balancer);
                }
                applied(status, desired, running);
                refresh_health(status, desired, observed);
            }
            Self::OutOfSync => progress.applied = None,
            Self::ReleasedPortsParked => progress.node_ports.retain(|it| !desired.is_released(*it)),
            Self::AllPortsParked => progress.node_ports.clear(),
            Self::Health => refresh_health(status, desired, observed),
            Self::HealthUnknown => health::forget(status),
            Self::Drained => drained(status, desired, observed),
            Self::Current(balancer) => progress.updated_in_cloud = update_time(balancer),
            Self::Published(balancer) if balancer.addresses.is_empty() => {}
            Self::Published(balancer) => {
                status.addresses = balancer.addresses.iter().map(ToString::to_string).collect();
            }
            Self::InEffect => in_effect(status, desired),
        }
    }
}

pub fn update_time(balancer: &Balancer) -> Option<String> {
    balancer.updated.map(|time| time.to_string())
}

/// Records the intent before a write is sent, in case its reply never comes.
pub fn before_write(status: &mut Status, desired: &Desired, write: &Write, now: Timestamp) {
    let progress = &mut status.progress;
    if let Write::Create { order } | Write::Configure { order, .. } = write {
        progress.applied = None;
        if !write.is_parking() {
            progress.in_effect.take_if(|it| *it != desired.spec_digest);
        }
        let mut ports = BTreeSet::from_iter(desired.node_ports(&order.config.listeners));
        ports.extend(&progress.node_ports);
        progress.node_ports = ports.into_iter().collect();
    }
    match write {
        Write::Create { .. } => progress.creating_since = Some(Time(now)),
        Write::Mark {
            balancer,
            why: MarkReason::HandOver,
            ..
        } => {
            progress.taken_from = balancer.identity().map(|giver| giver.namespace.clone());
            // Once the mark has changed, only this object can close the giver's node ports.
            let giver = balancer
                .identity()
                .and_then(|it| desired.handover.giver(&it.key()));
            progress.node_ports = giver.map(|it| it.node_ports.clone()).unwrap_or_default();
        }
        // If the balancer is coming back to this object, the stored digests predate the other
        // owner's writes.
        Write::Mark {
            why: MarkReason::Inherit | MarkReason::Adopt,
            ..
        } => progress.applied = None,
        _ => {}
    }
}

pub fn after_write(status: &mut Status, write: &Write, reply: &Fact) {
    match (write, reply) {
        (
            Write::Create { order } | Write::Configure { order, .. },
            Fact::Inspection(inspection),
        ) => {
            if matches!(write, Write::Create { .. }) {
                own(status, &inspection.balancer, None);
            }
            let readback = Readback::of(&order.config, inspection.config.as_ref());
            // If listeners are missing too, the reply does not show which settings the provider
            // declines.
            if readback.missing.is_empty() {
                status.progress.shortfalls = readback.declined;
            }
        }
        (Write::Delete { balancer, why, .. }, _) => {
            status.progress.deleting.push(balancer.id.clone());
            status.progress.failed_starts += u16::from(*why == DeleteReason::FailedStart);
        }
        _ => {}
    }
}

/// Undoes the intent, after the provider answered that it did nothing.
pub fn after_refusal(status: &mut Status, write: &Write, applied_before: Option<Applied>) {
    match write {
        Write::Create { .. } => status.progress.creating_since = None,
        Write::Configure { .. } => status.progress.applied = applied_before,
        Write::Mark { .. } | Write::Delete { .. } => {}
    }
}

/// Updates the status fields that follow the spec at once, whatever the provider does.
pub fn summary(status: &mut Status, desired: &Desired, generation: i64) {
    status.observed_generation = generation;
    if desired.goal != Goal::Serve {
        return;
    }
    let port = |wanted: &DesiredListener| match wanted.listener.key() {
        (port, Protocol::Tcp) => port.to_string(),
        (port, protocol) => format!("{port}/{protocol}"),
    };
    if let Some(listeners) = &desired.listeners {
        status.ports = Some(listeners.iter().map(port).collect::<Vec<_>>().join(","));
    }
    status.progress.needs_vip &= desired.settings.is_direct();
    if let Some(settings) = &mut status.settings {
        settings.paused = desired.settings.paused;
    }
}

fn refresh_health(status: &mut Status, desired: &Desired, observed: &Observed) {
    if let Some(inspection) = status.id.as_ref().and_then(|id| observed.inspection(id)) {
        health::refresh(status, desired, inspection);
    }
}

fn drained(status: &mut Status, desired: &Desired, observed: &Observed) {
    let inspection = status.id.as_ref().and_then(|id| observed.inspection(id));
    // An inspection with no count does not show that the connections have ended.
    let counted = inspection.and_then(|it| it.connections.as_ref());
    if let Some(counted) = counted {
        status.connections = Some(connections::by_node(counted, &desired.members));
    }
    let has_old_count = status.counts_connections() && counted.is_none();
    if desired.members.drains().is_empty() {
        return status.progress.drained.clear();
    }
    let id = status.id.as_deref().unwrap_or_default();
    let idle = observed.entry(id).is_some_and(|it| match it.state {
        State::Active => true,
        State::Busy(_) | State::Unconfirmed(_) => false,
        // A failed balancer that was never published has no client to lose.
        State::Failed(_) => status.addresses.is_empty(),
    });
    // The inspected configuration cannot prove that a node is drained if the balancer has parts that
    // `Config` cannot express, or if it is stopped: it is then only what the next start would serve.
    let inspection =
        inspection.filter(|it| it.unmanaged.is_empty() && it.process != Process::Stopped);
    let running = inspection.and_then(|it| it.config.as_ref());
    let unfinished = (running.map(|running| desired.unfinished_drains(running)))
        .or_else(|| observed.outline(status)?.unfinished_drains(desired));
    let is_finished = |drain: &&String| {
        let is_out = (unfinished.as_ref())
            .map_or_else(|| desired.is_applied(status), |all| !all.contains(drain));
        idle && is_out && !has_old_count || status.progress.drained.contains(drain)
    };
    let drains = desired.members.drains().into_iter();
    status.progress.drained = drains.filter(is_finished).cloned().collect();
}

fn own(status: &mut Status, balancer: &Balancer, provider_state: Option<String>) {
    if status.id.as_ref() != Some(&balancer.id) {
        // Keep what the intent of a create or a hand-over recorded: the node ports that the new
        // balancer points at.
        let node_ports = std::mem::take(&mut status.progress.node_ports);
        let taken_from = status.progress.taken_from.take();
        forget_balancer(status);
        status.progress.node_ports = node_ports;
        status.progress.taken_from = taken_from;
        status.handed_over = None;
        status.id = Some(balancer.id.clone());
        status.provider_state = provider_state;
    }
    status.progress.creating_since = None;
    status.progress.owned_elsewhere = false;
    status.progress.former_owner = balancer.mark().and_then(|it| it.former.clone());
    status.location = balancer.location.first().cloned();
    // While no host is active the last one stays, so that a restart does not hide a fail-over.
    if let Some(host) = &balancer.active_host {
        status.active_host = Some(host.address.to_string());
    }
}

fn forget_balancer(status: &mut Status) {
    status.id = None;
    status.location = None;
    status.active_host = None;
    status.provider_state = None;
    status.backends = None;
    status.connections = None;
    status.listeners.clear();
    status.addresses.clear();
    let old = std::mem::take(&mut status.progress);
    status.progress = Progress {
        deleting: old.deleting,
        replaced: old.replaced,
        failed_starts: old.failed_starts,
        ..Progress::default()
    };
}

fn applied(status: &mut Status, desired: &Desired, running: &Config) {
    status.progress.applied = Some(Applied {
        desired: desired.digest.clone(),
        config: digest::of(running),
    });
    let ports = BTreeSet::from_iter(desired.node_ports(&running.listeners));
    status.progress.node_ports = ports.into_iter().collect();
    status
        .progress
        .chosen_nodes
        .clone_from(&desired.chosen_nodes);
    if desired.specifies_all_backends() {
        status.progress.taken_from = None;
    }
    let listener = |wanted: &DesiredListener| ListenerStatus {
        port: wanted.listener.port,
        protocol: wanted.listener.protocol,
        proxy_protocol: (running.listener(wanted.listener.key()))
            .is_some_and(|running| running.proxy_protocol),
        direct: (running.listener(wanted.listener.key())).is_some_and(|running| running.direct),
        error: wanted.error().map(Into::into),
        service: wanted.facts.service.clone(),
        ..(status.listener(wanted.listener.key()).cloned()).unwrap_or_default()
    };
    if let Some(listeners) = &desired.listeners {
        status.listeners = listeners.iter().map(listener).collect();
    }
    if desired.has_settings {
        let last = status.settings.take();
        let tuned = tuning::as_settings(&running.tuning);
        status.settings = Some(Settings {
            forwarding: (desired.settings.is_direct() && running.has_direct_listener())
                .then_some(Forwarding::Direct),
            algorithm: tuned.algorithm,
            connection_limit: tuned.connection_limit,
            proxy_protocol_version: tuned.proxy_protocol_version,
            connection_logs: tuned.connection_logs,
            timeouts: tuned.timeouts,
            health_check: tuned.health_check,
            source_ranges: (running.source_ranges.iter().map(ToString::to_string)).collect(),
            dedicated_cluster: running.dedicated_cluster.clone(),
            cloud_name: Some(running.name.clone()),
            ..last.unwrap_or_else(|| desired.settings.clone())
        });
    }
}

fn in_effect(status: &mut Status, desired: &Desired) {
    if desired.refusal.is_none() {
        status.progress.in_effect = Some(desired.spec_digest.clone());
    }
    status.progress.failed_starts = 0;
    // These settings take effect without a write to the provider.
    let wanted = &desired.settings;
    status.settings = status.settings.take().map(|in_cloud| Settings {
        node_selector: wanted.node_selector.clone(),
        max_nodes: wanted.max_nodes,
        proxy_protocol: wanted.proxy_protocol,
        hostname: wanted.hostname.clone(),
        ip_mode: wanted.ip_mode,
        deletion_policy: wanted.deletion_policy,
        hand_over_to: wanted.hand_over_to.clone(),
        wait_for_backends: wanted.wait_for_backends,
        location: status.location.clone(),
        ..in_cloud
    });
}

#[cfg(test)]
mod tests;
