//! The Kubernetes events that a round emits.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::{Goal, MarkReason, UpdateReason, Write, inputs::Inputs, record::Record};
use crate::{
    api::{
        conditions::{self, Reason},
        events::Event,
        status::{HandedOver, Status},
    },
    plan::{
        diff::{self, join},
        notice::Notice,
    },
};

/// Reasons that get no warning event, since they are part of normal work or were asked for.
const QUIET: [Reason; 8] = [
    Reason::UpToDate,
    Reason::Provisioning,
    Reason::Updating,
    Reason::WrongNodePort,
    Reason::Deleting,
    Reason::Paused,
    Reason::WaitingForService,
    Reason::WaitingForBackends,
];

/// Reports drift before the repair is sent, since a repair that seems to fail may still erase the
/// evidence.
pub fn before_write(write: &Write) -> Option<Notice> {
    let changes = write
        .is_for(UpdateReason::RepairDrift)
        .then(|| join(&write.changes()))?;
    let message =
        format!("the balancer was changed outside Mooring, and the change is reverted: {changes}");
    Some(Notice::of(Event::Drifted, message))
}

/// The event for an accepted write. `status` must not include the write's result yet.
pub fn after_write(status: &Status, write: &Write) -> Notice {
    let event = match write {
        Write::Create { .. } => Event::CreatingLoadBalancer,
        _ if write.is_for(UpdateReason::Restart) => Event::RestartedLoadBalancer,
        _ if write.is_for(UpdateReason::Park) => Event::ParkedLoadBalancer,
        Write::Configure { .. } => Event::UpdatedLoadBalancer,
        Write::Mark { why, .. } => match why {
            MarkReason::Retain => Event::RetainedLoadBalancer,
            MarkReason::Refresh | MarkReason::RestoreMark => Event::MarkedLoadBalancer,
            _ => Event::AdoptedLoadBalancer,
        },
        Write::Delete { .. } => Event::DeletingLoadBalancer,
    };
    let what = match write {
        _ if write.is_for(UpdateReason::Restart) && write.changes().is_empty() => String::new(),
        Write::Configure { order, changes, .. } if changes.is_empty() => {
            format!(": {}", join(&diff::since(status, &order.config)))
        }
        Write::Configure { changes, .. } => format!(": {}", join(changes)),
        _ => String::new(),
    };
    Notice::of(
        event,
        format!("the provider accepted a request to {write}{what}"),
    )
}

/// The event for a record, if any. `inputs` must not include the record yet.
pub fn of_record(inputs: &Inputs, record: &Record) -> Option<Notice> {
    match record {
        Record::Lost(id) if inputs.desired.goal == Goal::Serve && inputs.has_address() => {
            let addresses = inputs.status.addresses.join(", ");
            let message = format!(
                "balancer {id} was deleted outside Mooring: {addresses} is lost, and the new one will have another address"
            );
            Some(Notice::of(Event::AddressChanged, message))
        }
        Record::Owned(balancer) if inputs.has_address() => {
            let (host, before) = (
                balancer.active_host.as_ref()?,
                inputs.status.active_host.as_ref(),
            );
            let address = host.address.to_string();
            let unseen = |former| format!("host {address} has taken over from host {former}");
            let message = (host.fail_over.clone()).or_else(|| before.map(unseen))?;
            (before != Some(&address)).then(|| Notice::of(Event::FailedOver, message))
        }
        Record::HandedOver(HandedOver { id, to }) => {
            let message = format!("balancer {id} was handed over to {to}");
            Some(Notice::of(Event::HandedOverLoadBalancer, message))
        }
        Record::Published(balancer) => {
            let addresses: Vec<_> = balancer.addresses.iter().map(ToString::to_string).collect();
            let (id, addresses) = (&balancer.id, addresses.join(", "));
            let message = format!("balancer {id} serves at {addresses}");
            Some(Notice::of(Event::EnsuredLoadBalancer, message))
        }
        _ => None,
    }
}

/// A warning event for each condition that newly reports a problem.
pub fn of_conditions(before: &Status, conditions: &[Condition]) -> Vec<Notice> {
    let is_bad = |new: &Condition| {
        let quiet = QUIET.iter().any(|it| it.to_string() == new.reason);
        conditions::is_bad(new) && !quiet
    };
    let is_news = |new: &Condition| {
        let old = before.condition(&new.type_);
        old.is_none_or(|old| (&old.reason, &old.message) != (&new.reason, &new.message))
    };
    let news = conditions.iter().filter(|it| is_bad(it) && is_news(it));
    news.map(Notice::of_condition).collect()
}
