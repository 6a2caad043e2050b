//! What a Service needs: its finalizer, its mirror and its status.

mod contest;
mod mirror;
mod move_to_shared;
mod state;
mod status;
#[cfg(test)]
mod tests;
mod visible;

use serde_json::Value;

pub use contest::LastStatusWrite;
pub use mirror::{mirror_spec, own_safeguards, safeguard_at_stake};
pub use move_to_shared::{Obstacle, may_move_to, obstacle, shows};
pub use state::{
    ServiceState, has_our_finalizer, is_yet_to_be_shown, our_finalizers, shows_another_balancer,
};
pub use status::{others_conditions, reports_missing_mirror, without_balancer};
pub use visible::{address_moved, visible_changes};

use self::{
    mirror::new_mirror,
    move_to_shared::{is_still_served, shared_balancer},
    state::is_of_another_class,
    status::status,
};
use super::{
    notice::Notice,
    world::{Policy, World},
};
use crate::api::{
    conditions::{Reason, Why},
    events::Event,
    names,
    objects::{Ingress, Key, L4Balancer, Service},
};

#[derive(Debug, PartialEq)]
pub enum Step {
    AddFinalizer,
    RemoveFinalizer,
    CreateMirror(Value),
    /// Each JSON pointer with its new value.
    UpdateMirror(Vec<(&'static str, Value)>),
    DeleteMirror,
    /// Delete the balancer directly. There is no mirror, and it may be impossible to create one.
    TearDown,
    SetStatus(Vec<Ingress>, Vec<Value>),
    /// Clear the Service's status, unless the L4Balancer is absent only because its CRD is.
    Withdraw(Vec<Value>),
    Warn(Notice),
    /// Set the Service's conditions to this reason, since it has no L4Balancer to copy them from.
    Report(Why),
}

pub fn plan(policy: &Policy, world: &World, key: &Key) -> Vec<Step> {
    let namesake = world.balancers.get(key).map(AsRef::as_ref);
    let mirror = namesake.filter(|balancer| balancer.is_mirror());
    let live_mirror = mirror.filter(|mirror| !mirror.metadata.is_deleting());
    let Some(service) = world.services.get(key) else {
        // A mirror that records no balancer is kept: it may have been restored before its Service.
        return live_mirror
            .filter(|mirror| mirror.status.has_record() && mirror.is_owned_by_a_service())
            .map(|_| Step::DeleteMirror)
            .into_iter()
            .collect();
    };
    let state = ServiceState::of(policy, world, service);
    let finalized = has_our_finalizer(policy, world, service);
    let mut steps = Vec::new();
    match state {
        ServiceState::Foreign | ServiceState::Arriving => {}
        ServiceState::Own if namesake.is_some() && mirror.is_none() => {
            let advice = format!(
                "rename one of them, or annotate the Service with {}",
                names::BALANCER_ANNOTATION
            );
            let message = format!("a declared L4Balancer has this Service's name: {advice}");
            steps.push(Step::Warn(Notice::of(Event::NameTaken, &message)));
            steps.push(Step::Report((Reason::NameTaken, message)));
        }
        ServiceState::Own => {
            steps.extend((!finalized).then_some(Step::AddFinalizer));
            steps.extend(
                mirror
                    .is_none()
                    .then(|| Step::CreateMirror(new_mirror(policy, service))),
            );
        }
        ServiceState::Moving => {
            let warning = match obstacle(policy, world, service) {
                Some(Obstacle::NotFound(why)) => Some(Notice::of(Event::BalancerNotFound, why)),
                Some(Obstacle::Refused(why)) => Some(Notice::of(Event::MoveRefused, why)),
                Some(Obstacle::Pending) | None => None,
            };
            steps.extend(warning.clone().map(Step::Warn));
            steps.extend(
                (finalized && namesake.is_none())
                    .then(|| Step::CreateMirror(new_mirror(policy, service))),
            );
            if mirror.is_none() && !finalized {
                let shows_address = !service.status.load_balancer.ingress.is_empty();
                // An address from another controller stays in the status, since the balancer may be
                // about to get it.
                let is_ours = others_conditions(service) != service.status.conditions
                    && !status::reports_missing_mirror(service);
                let is_stale = shows_address && is_ours && !is_still_served(world, service);
                steps.extend(is_stale.then(|| Step::Withdraw(others_conditions(service))));
                steps
                    .extend(warning.map(|it| Step::Report((Reason::BalancerNotFound, it.message))));
            }
        }
        ServiceState::Shared | ServiceState::Unwanted => {
            let ours = live_mirror.filter(|it| finalized || it.is_owned_by_a_service());
            steps.extend(ours.map(|_| Step::DeleteMirror));
            if finalized && mirror.is_none() {
                steps.push(if namesake.is_some() {
                    Step::RemoveFinalizer
                } else {
                    Step::TearDown
                });
            }
        }
    }
    if let (ServiceState::Own | ServiceState::Moving | ServiceState::Arriving, Some(mirror)) =
        (state, mirror)
    {
        steps.extend(follow(policy, service, mirror));
    }
    let shown = match state {
        ServiceState::Foreign => None,
        ServiceState::Own | ServiceState::Moving => {
            mirror.filter(|it| live_mirror.is_some() || safeguard_at_stake(service, it).is_some())
        }
        ServiceState::Arriving | ServiceState::Shared => shared_balancer(world, service),
        ServiceState::Unwanted => {
            mirror.filter(|_| finalized && !is_of_another_class(policy, service))
        }
    };
    let status = match shown {
        Some(balancer) => Some(status(policy, service, balancer)),
        None => (!service.is_load_balancer()
            && (service.shared_balancer().is_some() || status::reports_missing_mirror(service)))
        .then(|| (Vec::new(), others_conditions(service))),
    };
    let is_shown = |(ingress, conditions): &(Vec<Ingress>, Vec<Value>)| {
        service.shows(ingress) && *conditions == service.status.conditions
    };
    if let Some((ingress, conditions)) = status.filter(|status| !is_shown(status)) {
        let before = &service.status.load_balancer.ingress;
        let warning = address_moved(before, &ingress).filter(|_| state == ServiceState::Arriving);
        steps.push(Step::SetStatus(ingress, conditions));
        steps.extend(warning.map(Step::Warn));
    }
    steps
}

/// The steps that keep a mirror equal to its Service.
fn follow(policy: &Policy, service: &Service, mirror: &L4Balancer) -> Vec<Step> {
    let warn = |message| Step::Warn(Notice::of(Event::MirrorEdited, message));
    let mut steps = Vec::new();
    if mirror.metadata.is_deleting() {
        let Some(own) = safeguard_at_stake(service, mirror) else {
            return steps;
        };
        let (part, annotation) = (own.part, own.safeguard.annotation);
        steps.push(warn(format!(
            "the mirror is being deleted, and stays since a new one would lack its {part}: set {annotation} on the Service, or remove it from the mirror"
        )));
    }
    let repair = mirror::repair(policy, service, mirror);
    if !repair.undone.is_empty() {
        steps.push(warn(format!(
            "an edit of {} on the mirror is reverted, since the mirror follows this Service: edit the Service instead",
            repair.undone.join(", ")
        )));
    }
    steps.extend((!repair.patch.is_empty()).then_some(Step::UpdateMirror(repair.patch)));
    steps
}
