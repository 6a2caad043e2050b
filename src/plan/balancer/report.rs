//! The status that tells where a plan stands.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::{Halt, Notice, Planner, Then, Write};
use crate::{
    api::{
        conditions::{ACCEPTED, DEGRADED, READY, Reason, STALLED, SYNCED},
        spec::Protocol,
        status::Status,
    },
    model::{Balancer, State},
    plan::subject::Goal,
};

const MAX_MESSAGE: usize = 2_000;

/// A reason and its message.
type Why = (Reason, String);

/// Conditions that say that the balancer is not ours to manage.
const REFUSALS: [Reason; 4] = [
    Reason::Conflict,
    Reason::OwnedElsewhere,
    Reason::UntrustedNamespace,
    Reason::NothingToServe,
];
const STALLS: [Reason; 3] = [
    Reason::CloudRejected,
    Reason::HostKeyChanged,
    Reason::DeletionHeld,
];
const QUIET: [Reason; 6] = [
    Reason::UpToDate,
    Reason::Provisioning,
    Reason::Updating,
    Reason::Deleting,
    Reason::Paused,
    Reason::WaitingForService,
];

fn failure(balancer: &Balancer) -> Option<Why> {
    let State::Failed(state) = &balancer.state else {
        return None;
    };
    Some((
        Reason::CloudFailed,
        format!("the cloud reports balancer {} as {state}", balancer.id),
    ))
}

impl Planner<'_> {
    /// The status to store before a write. A failure stays on show while it is being retried.
    pub fn status_before(&mut self, write: &Write, generation: i64) -> Status {
        if !self.hints.failed || self.status.observed_generation != generation {
            self.describe(
                &Halt::new(
                    Then::Poll,
                    self.working_reason(),
                    format!("about to {write}"),
                ),
                generation,
            );
        }
        self.status.clone()
    }

    pub fn status_at(&mut self, halt: &Halt, generation: i64) -> Status {
        self.describe(halt, generation);
        self.status.clone()
    }

    fn describe(&mut self, halt: &Halt, generation: i64) {
        self.status.observed_generation = generation;
        let progress = (halt.reason, halt.message.clone());
        let serving = self.goal == Goal::Serve;
        let refusal = self.wish.refusal.clone().filter(|_| serving);
        let refusal = REFUSALS
            .contains(&halt.reason)
            .then(|| progress.clone())
            .or(refusal)
            .or_else(|| self.standing_refusal(halt));
        let exposed =
            (serving && self.status.progress.applied.is_some() && halt.reason == Reason::UpToDate
                || self.status.id.is_some() && self.was(READY, Reason::SourceRangesNotEnforced))
                && self.lacks_source_ranges();
        let exposure = exposed.then(|| {
            (
                Reason::SourceRangesNotEnforced,
                "source ranges that were asked for are not enforced".to_owned(),
            )
        });
        let stall = refusal
            .clone()
            .or(exposure)
            .or_else(|| STALLS.contains(&halt.reason).then(|| progress.clone()));

        let in_effect = self.status.progress.in_effect.as_ref() == Some(&self.wish.edition);
        let up = serving && in_effect && !self.status.addresses.is_empty();
        let failure = self
            .status
            .id
            .as_ref()
            .and_then(|id| failure(&*self.entry(id)?));
        let unready = stall
            .clone()
            .filter(|(reason, _)| !STALLS.contains(reason))
            .or(failure)
            .or_else(|| (!up).then(|| progress.clone()));

        self.set(
            ACCEPTED,
            refusal.is_none(),
            refusal.unwrap_or((Reason::Valid, String::new())),
        );
        self.set(
            READY,
            unready.is_none(),
            unready.unwrap_or((Reason::Serving, String::new())),
        );
        self.set(SYNCED, halt.reason == Reason::UpToDate, progress);
        if serving && (self.inventory.is_some() || self.status.id.is_none()) {
            let degradation = self.degradation();
            self.set(
                DEGRADED,
                degradation.is_some(),
                degradation.unwrap_or((Reason::AsRequested, String::new())),
            );
        }
        match stall {
            Some(stall) => self.set(STALLED, true, stall),
            None => self
                .status
                .conditions
                .retain(|condition| condition.type_ != STALLED),
        }
        if serving {
            self.describe_spec();
        }
    }

    /// A failure to read the cloud does not lift what the last read showed.
    fn standing_refusal(&self, halt: &Halt) -> Option<Why> {
        let failed = halt.then == Then::Retry
            && !self.reached_write
            && (self.status.id.is_none() || self.status.progress.owned_elsewhere);
        let reason = [Reason::Conflict, Reason::OwnedElsewhere]
            .into_iter()
            .find(|reason| failed && self.was(ACCEPTED, *reason))?;
        Some((reason, self.status.condition(ACCEPTED)?.message.clone()))
    }

    fn was(&self, kind: &str, reason: Reason) -> bool {
        self.status
            .condition(kind)
            .is_some_and(|condition| condition.reason == reason.to_string())
    }

    fn describe_spec(&mut self) {
        let port = |(port, protocol)| match protocol {
            Protocol::Tcp => format!("{port}"),
            _ => format!("{port}/{protocol}"),
        };
        if let Some(pools) = &self.wish.pools {
            self.status.ports = Some(
                pools
                    .iter()
                    .map(|pool| port(pool.listener.key()))
                    .collect::<Vec<_>>()
                    .join(","),
            );
        }
        if let Some(settings) = &mut self.status.settings {
            settings.paused = self.wish.settings.paused;
        }
    }

    fn degradation(&self) -> Option<Why> {
        let mut notes = self.wish.notes.clone();
        let shortfalls = self.status.progress.shortfalls.iter();
        notes.extend(shortfalls.map(|gap| {
            format!(
                "{} is {}, since {} was not taken",
                gap.field, gap.old, gap.new
            )
        }));
        if let Some(balancer) = self.status.id.as_ref().and_then(|id| self.entry(id)) {
            notes.extend(self.placement_notes(&balancer));
        }
        let reason = if notes.is_empty() {
            Reason::BackendsDown
        } else {
            Reason::NotApplied
        };
        // Under the Local policy, nodes without a pod are meant to fail.
        let some_may_fail = self.wish.served().any(|pool| pool.local);
        let backends = self
            .status
            .backends
            .iter()
            .filter(|backends| !backends.unhealthy.is_empty());
        let down = backends.filter(|backends| !some_may_fail || backends.healthy == Some(0));
        notes.extend(
            down.map(|backends| format!("backends are down: {}", backends.unhealthy.join(", "))),
        );
        (!notes.is_empty()).then(|| (reason, notes.join("; ")))
    }

    fn placement_notes(&self, balancer: &Balancer) -> Vec<String> {
        let settings = &self.wish.settings;
        let location = settings.location.iter();
        let elsewhere = location.filter(|wanted| {
            !balancer
                .location
                .iter()
                .any(|name| name.eq_ignore_ascii_case(wanted))
        });
        let other_id = settings.adopt_id.iter().filter(|id| **id != balancer.id);
        let twins = self
            .marked()
            .filter(|twin| twin.id != balancer.id && self.is_published(twin));
        (elsewhere.map(|wanted| format!("the balancer cannot move to location {wanted}")))
            .chain(other_id.map(|id| format!("adoptID {id} is not in use: this object has balancer {}", balancer.id)))
            .chain(twins.map(|twin| format!("balancer {} has the same mark and was published too, so a person must delete it", twin.id)))
            .collect()
    }

    /// Whatever goes wrong is also an event, once.
    fn set(&mut self, kind: &str, holds: bool, (reason, message): Why) {
        let mut condition = Condition {
            type_: kind.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: reason.to_string(),
            message: message.chars().take(MAX_MESSAGE).collect(),
            observed_generation: Some(self.status.observed_generation),
            last_transition_time: Time(self.now),
        };
        let old = self.status.condition(kind);
        let is_bad = holds == [DEGRADED, STALLED].contains(&kind) && !QUIET.contains(&reason);
        if is_bad
            && old.is_none_or(|old| {
                (&old.reason, &old.message) != (&condition.reason, &condition.message)
            })
        {
            let notice = Notice::of_condition(reason, &condition.message);
            if !self.notices.contains(&notice) {
                self.notices.push(notice);
            }
        }
        match self
            .status
            .conditions
            .iter_mut()
            .find(|old| old.type_ == kind)
        {
            Some(old) => {
                if old.status == condition.status {
                    condition.last_transition_time = old.last_transition_time.clone();
                }
                *old = condition;
            }
            None => self.status.conditions.push(condition),
        }
    }
}
