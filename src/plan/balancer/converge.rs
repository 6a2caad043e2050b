//! Making a balancer that is ours run the wanted configuration, with no needless read or write.

use std::{collections::BTreeMap, sync::Arc};

use super::{Halt, Next, Planner, Then, Update, Write, steps::join, stop};
use crate::{
    api::{
        conditions::Reason,
        spec::Settings,
        status::{Applied, Backends, Change, ListenerStatus},
    },
    digest,
    model::{Balancer, Config, Detail, Listener, State},
    plan::{
        diff::{self, diff},
        target::park,
        wish::{self, Pool, Source},
    },
};

const UNHEALTHY_NAMED: usize = 10;

impl Planner<'_> {
    pub(super) fn converge(&mut self, balancer: &Arc<Balancer>) -> Next<()> {
        if !self.details.contains_key(&balancer.id) && self.converge_unseen(balancer)? {
            return Ok(());
        }
        let detail = self.detail(balancer)?;
        let running = detail.config.as_ref();
        self.count_backends(&detail);
        let Some(target) = self.wish.target(running) else {
            let nothing = (Reason::NothingToServe, self.wish.notes.join("; "));
            let (reason, message) = self.wish.refusal.clone().unwrap_or(nothing);
            return Err(stop(Then::Rest, reason, message));
        };
        let mut changes = diff(running, &target);
        changes.retain(|change| !self.status.progress.shortfalls.contains(change));
        changes.extend(oddities(&detail));
        if let Some(running) = running.filter(|_| changes.is_empty()) {
            self.accept(running, &target);
            return Ok(());
        }
        if !self.unapplied.is_empty() {
            let message = format!(
                "the cloud accepted a change, and does not show it: {}",
                join(&self.unapplied)
            );
            return Err(stop(Then::Retry, Reason::CloudError, message));
        }
        if self.parks_first() {
            self.park_released(balancer)?;
        }
        if self.wish.is_paused() {
            self.status.progress.applied = None;
            if running.is_some_and(|running| {
                running
                    .listeners
                    .iter()
                    .any(|listener| !listener.backends.is_empty())
            }) {
                self.show_addresses(balancer);
            }
            return Err(stop(
                Then::Rest,
                Reason::Paused,
                format!("waiting to change {}", join(&changes)),
            ));
        }
        if !self.may_point_at_released_port() {
            self.await_idle(balancer)?;
        }
        let why = if self.is_in_step() {
            Update::RepairDrift
        } else {
            Update::Follow
        };
        self.configure(balancer, target, changes, why)
    }

    /// Gets as far as the digests allow. False if that takes a look at what is running.
    fn converge_unseen(&mut self, balancer: &Arc<Balancer>) -> Next<bool> {
        if self.is_in_step() {
            return Ok(!self.hints.check_drift || balancer.state != State::Active);
        }
        // Parking does not wait for the cloud to be idle, nor behind a change that may fail again.
        let urgent = self.may_point_at_released_port();
        if !urgent {
            self.await_idle(balancer)?;
        }
        if self.wish.is_paused() || urgent && self.parks_first() {
            return Ok(false);
        }
        if self.hints.slowed {
            return Err(Halt::slowed().into());
        }
        let Some((applied, target)) = self
            .status
            .progress
            .applied
            .clone()
            .zip(self.wish.blind_target(&self.status))
        else {
            return Ok(false);
        };
        if applied.config != digest::of(&target) {
            return self.configure(balancer, target, Vec::new(), Update::Follow);
        }
        self.accept(&target, &target);
        Ok(true)
    }

    fn is_in_step(&self) -> bool {
        let applied = self.status.progress.applied.as_ref();
        applied.is_some_and(|applied| applied.wish == self.wish.digest())
            && !self.may_point_at_released_port()
    }

    pub(super) fn may_point_at_released_port(&self) -> bool {
        self.wish.may_point_at_released_port(&self.status)
    }

    pub(super) fn lacks_source_ranges(&self) -> bool {
        let is_open = |pool: &Pool| matches!(pool.source, Source::Nodes { port } if self.status.progress.node_ports.contains(&port));
        self.wish.restricted && !self.wish.has_ranges_in_effect(&self.status)
            || self.wish.served().any(|pool| pool.guarded && is_open(pool))
    }

    /// A balancer that failed after it had an address may be waiting for just this change.
    fn await_idle(&self, balancer: &Balancer) -> Next<()> {
        match balancer.state {
            State::Failed(_) if !self.status.addresses.is_empty() => Ok(()),
            _ => self.await_active(balancer),
        }
    }

    pub(super) fn park_released(&mut self, balancer: &Arc<Balancer>) -> Next<()> {
        self.park(balancer, |wish, listener| {
            wish.points_at_released_port(listener)
        })?;
        self.status
            .progress
            .node_ports
            .retain(|port| self.wish.holds_port(*port));
        Ok(())
    }

    /// Parks listeners, and leaves all else as it is running.
    pub(super) fn park(
        &mut self,
        balancer: &Arc<Balancer>,
        should_park: fn(&wish::Wish, &Listener) -> bool,
    ) -> Next<()> {
        let Some(running) = self.detail(balancer)?.config else {
            return Ok(());
        };
        let mut parked = running.clone();
        park(&mut parked, |listener| should_park(&self.wish, listener));
        if diff(Some(&running), &parked).is_empty() {
            return Ok(());
        }
        // The other listeners are sent again, and a cloud may refuse a server that it no longer has.
        if self.hints.parking_rejected {
            self.wish.follow_nodes(&mut parked);
        }
        let changes = diff(Some(&running), &parked);
        if !self.unapplied.is_empty() {
            return Err(stop(
                Then::Retry,
                Reason::CloudError,
                "the cloud accepted the parking of a listener, and does not show it",
            ));
        }
        self.configure(balancer, parked, changes, Update::Park)
    }

    fn configure<T>(
        &mut self,
        balancer: &Arc<Balancer>,
        config: Config,
        changes: Vec<Change>,
        why: Update,
    ) -> Next<T> {
        let order = self.order(
            balancer.mark().cloned().unwrap_or_else(|| self.mark(None)),
            config,
        );
        self.write(Write::Configure {
            balancer: balancer.clone(),
            data: self.provider_data(balancer),
            order,
            changes,
            why,
        })
    }

    /// Records that what is running is as near to the wish as the cloud allows.
    fn accept(&mut self, running: &Config, target: &Config) {
        let status = &mut self.status;
        status.progress.applied = Some(Applied {
            wish: self.wish.digest(),
            config: digest::of(running),
        });
        status.progress.node_ports = self.wish.node_ports(running).into_iter().collect();
        status.progress.shortfalls = diff::settings(running, target);
        let listener = |pool: &Pool| ListenerStatus {
            port: pool.listener.port,
            protocol: pool.listener.protocol,
            proxy_protocol: (running.listeners.iter())
                .any(|running| running.key() == pool.listener.key() && running.proxy_protocol),
            error: pool.error().map(Into::into),
        };
        if let Some(pools) = &self.wish.pools {
            status.listeners = pools.iter().map(listener).collect();
        }
        if self.wish.has_settings {
            let last = status
                .settings
                .take()
                .unwrap_or_else(|| self.wish.settings.clone());
            let tuned = wish::tuning::as_settings(&running.tuning);
            status.settings = Some(Settings {
                algorithm: tuned.algorithm,
                connection_limit: tuned.connection_limit,
                timeouts: tuned.timeouts,
                health_check: tuned.health_check,
                source_ranges: running
                    .source_ranges
                    .iter()
                    .map(ToString::to_string)
                    .collect(),
                dedicated_cluster: running.dedicated_cluster.clone(),
                cloud_name: Some(running.name.clone()),
                ..last
            });
        }
    }

    /// A node counts once, and as down if it fails on any listener.
    fn count_backends(&mut self, detail: &Detail) {
        let mut verdicts = BTreeMap::<String, Option<bool>>::new();
        for listener in detail.config.iter().flat_map(|running| &running.listeners) {
            for backend in &listener.backends {
                let name = self
                    .wish
                    .members
                    .node_at(backend.address)
                    .map_or_else(|| backend.socket().to_string(), Into::into);
                let verdict = verdicts.entry(name).or_default();
                *verdict = match (*verdict, detail.health.get(&backend.socket()).copied()) {
                    (Some(before), Some(up)) => Some(before && up),
                    (before, up) => before.or(up),
                };
            }
        }
        let count = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        let total = count(verdicts.len());
        let healthy = (verdicts.values().all(Option::is_some))
            .then(|| count(verdicts.values().filter(|up| **up == Some(true)).count()));
        let down = verdicts.into_iter().filter(|(_, up)| *up == Some(false));
        self.status.backends = Some(Backends {
            summary: format!(
                "{}/{total}",
                healthy.map_or_else(|| "?".into(), |healthy| healthy.to_string())
            ),
            unhealthy: down.map(|(name, _)| name).take(UNHEALTHY_NAMED).collect(),
            total,
            healthy,
        });
    }
}

pub(super) fn oddities(detail: &Detail) -> impl Iterator<Item = Change> {
    detail
        .oddities
        .iter()
        .map(|oddity| Change::removal_of(oddity))
}
