//! Making an owned balancer run the desired configuration, with no needless read or write.

use std::{ops::ControlFlow::Continue, sync::Arc};

use super::{parking, wait};
use crate::{
    api::{conditions::Reason, status::Change},
    digest,
    model::{Balancer, Config, Inspection, Process},
    plan::{
        balancer::{
            Outcome, Requeue, UpdateReason, Write,
            inputs::Inputs,
            observed::side_effects,
            record::{Record, update_time},
            step::{Flow, preparing, stop, write},
        },
        diff::{self, diff, is_of_roles, join},
        schedule::WriteKind,
    },
};

/// Continues once the balancer is as near to the desired configuration as the provider allows.
pub fn update(inputs: &Inputs, balancer: &Arc<Balancer>) -> Flow {
    if inputs.observed.inspection(&balancer.id).is_none() && update_by_digests(inputs, balancer)? {
        return Continue(());
    }
    update_by_comparison(inputs, inputs.inspection(balancer)?, balancer)
}

/// Decides from the digests in the status, which saves an inspection. Returns false if an
/// inspection is needed after all.
fn update_by_digests(inputs: &Inputs, balancer: &Arc<Balancer>) -> Flow<bool> {
    // The digests show what was sent, which an outdated host may not have received.
    if inputs.observed.why_incomplete().is_some() {
        return Continue(false);
    }
    if inputs.desired.is_applied(inputs.status) {
        // A different update time means that the balancer was changed while Mooring was down, or
        // that the status is from a backup.
        let stored = &inputs.status.progress.updated_in_cloud;
        let is_behind =
            inputs.hints.is_first && stored.is_some() && *stored != update_time(balancer);
        return Continue(!(inputs.hints.check_drift || is_behind) || !balancer.state.is_active());
    }
    require_writable(inputs, balancer)?;
    // The status of a paused balancer lists the pending changes, which takes an inspection.
    if inputs.desired.is_paused() {
        return Continue(false);
    }
    let applied = inputs.status.progress.applied.as_ref();
    let Some((applied, config)) =
        applied.zip(inputs.desired.config_without_inspection(inputs.status))
    else {
        preparing(WriteKind::Update, inputs.inspection(balancer))?;
        return Continue(false);
    };
    if applied.config != digest::of(&config) {
        if inputs.hints.show_changes {
            return Continue(false);
        }
        let outline = inputs.observed.outline(inputs.status);
        let why = match outline.is_some_and(|it| it.differs_only_in_roles(inputs.desired)) {
            true => UpdateReason::Roles,
            false => UpdateReason::Follow,
        };
        configure(inputs, balancer, config, Vec::new(), why)?;
    } else {
        inputs.record(Record::Applied(Box::new(config), Vec::new()))?;
    }
    Continue(true)
}

fn update_by_comparison(
    inputs: &Inputs,
    inspection: &Inspection,
    balancer: &Arc<Balancer>,
) -> Flow {
    let (desired, running) = (inputs.desired, inspection.config.as_ref());
    let Some(config) = desired.config(running) else {
        let nothing = (Reason::NothingToServe, desired.all_notes());
        let (reason, message) = desired.refusal.clone().unwrap_or(nothing);
        return stop(Outcome::until_change(reason, message));
    };
    let mut changes = diff(running, &config);
    changes.retain(|change| !inputs.status.progress.shortfalls.contains(change));
    changes.extend(side_effects(inspection));
    if let Some(running) = running.filter(|_| changes.is_empty()) {
        let shortfalls = diff::settings(running, &config);
        return inputs.record(Record::Applied(Box::new(running.clone()), shortfalls));
    }
    require_last_write_shown(inputs)?;
    if inputs.desired.is_paused() {
        inputs.record(Record::OutOfSync)?;
        if running.is_some_and(Config::has_backends) {
            inputs.record(Record::Published(balancer.clone()))?;
        }
        let message = format!("paused, and waiting to change {}", join(&changes));
        return stop(Outcome::until_change(Reason::Paused, message));
    }
    require_writable(inputs, balancer)?;
    // A difference caused by an upgrade of Mooring is not drift.
    let is_upgrade = matches!(
        inspection.process,
        Process::Outdated | Process::WithoutUpdates
    ) && changes.len() == 1;
    // Nor is a change that an outdated host has missed.
    let is_edit = !is_upgrade && inputs.observed.why_incomplete().is_none();
    let why = if inputs.desired.is_applied(inputs.status) && is_edit {
        UpdateReason::RepairDrift
    } else if changes.iter().all(is_of_roles) {
        UpdateReason::Roles
    } else {
        UpdateReason::Follow
    };
    configure(inputs, balancer, config, changes, why)
}

/// A released port or a stopped balancer cannot wait for the cloud to be idle.
fn require_writable(inputs: &Inputs, balancer: &Balancer) -> Flow {
    if parking::has_released_port(inputs, balancer) || inputs.observed.is_stopped(&balancer.id) {
        return Continue(());
    }
    wait::until_writable(inputs, balancer)
}

/// Backs off if the provider accepted the last write but does not show it. Resending at once would
/// only waste requests.
pub fn require_last_write_shown(inputs: &Inputs) -> Flow {
    let not_shown = &inputs.observed.not_shown;
    if not_shown.is_empty() {
        return Continue(());
    }
    let message = format!(
        "the provider accepted a change, but does not show it: {}",
        join(not_shown)
    );
    stop(Outcome::new(Requeue::Backoff, Reason::CloudError, message))
}

pub fn configure(
    inputs: &Inputs,
    balancer: &Arc<Balancer>,
    config: Config,
    changes: Vec<Change>,
    why: UpdateReason,
) -> Flow {
    let desired = inputs.desired;
    let mark = balancer.mark().cloned().unwrap_or_else(|| desired.mark());
    write(Write::Configure {
        balancer: balancer.clone(),
        data: inputs.provider_data(balancer),
        order: desired.order(mark, config),
        changes,
        why,
    })
}
