//! One round for one balancer: steps until the planner stops, with the status stored before each write.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    Remembered,
    executor::{Executor, Reply},
};
use crate::{
    api::{conditions::Reason, names, objects::L4Balancer, status::Status},
    controllers::{
        Context,
        cluster::{self, Part, remove_finalizers, set},
        service,
    },
    model::{Order, Priority, error::Error},
    plan::{
        balancer::{
            Desired, Fact, Goal, Need, NextRound, Outcome, Planner, PoolInterner, Read, Requeue,
            Write,
        },
        members::Unusable,
        notice::Notice,
        schedule::Wait,
        subject::Subject,
        trial::Trial,
        world::World,
    },
    runtime::{lock, metrics::metrics},
};

/// The retry of a rejected write is expected to fail again, so it may reuse a list of servers of
/// this age.
const LIST_AGE_FOR_A_RETRY: Duration = Duration::from_secs(600);

pub struct Round<'a> {
    context: &'a Context,
    subject: Subject,
    goal: Goal,
    remembered: &'a mut Remembered,
    need: Need,
    began: Instant,
    generation: i64,
    warnings: Vec<Notice>,
    /// A trial for the next round, which then starts at once.
    next_trial: Option<Trial>,
}

impl<'a> Round<'a> {
    /// `None` if the round would learn nothing new.
    pub fn begin(
        context: &'a Context,
        subject: Subject,
        goal: Goal,
        remembered: &'a mut Remembered,
    ) -> Option<Box<(Self, Planner)>> {
        let (cache, pace) = (&context.cluster.cache, context.cloud.pace_now());
        let object = subject.object.as_deref();
        let mut status = object.map_or(&remembered.status, |it| &it.status).clone();
        if remembered.unstored_id.is_some() && status.progress.creating_since.take().is_some() {
            status.id.clone_from(&remembered.unstored_id);
        }
        let world = cache.world();
        let of =
            |world: &World| Desired::of(&context.policy, world, &subject, goal.clone(), &status);
        let on_trial = (remembered.trial.as_ref()).and_then(|it| it.desired(&world, of));
        remembered.trial.take_if(|_| on_trial.is_none());
        let desired = on_trial.unwrap_or_else(|| of(&world));
        drop(world);
        let fingerprint = desired.fingerprint(&subject, &status);
        let memory = &mut remembered.memory;
        let grace = context.policy.deletion_grace;
        let (hints, need) = memory.begin(&goal, fingerprint, cache.members_lag(), grace, pace)?;
        let warnings = desired.warnings.clone();
        let mut planner = Planner::new(desired, status, hints, context.clock.now());
        planner.recall(memory.take_kept_reads(pace.now), remembered.outline.clone());
        let round = Self {
            generation: object.map_or(0, |object| object.metadata.generation),
            began: pace.now,
            context,
            subject,
            goal,
            remembered,
            need,
            warnings,
            next_trial: None,
        };
        Some(Box::new((round, planner)))
    }

    pub async fn run(
        &mut self,
        planner: &mut Planner,
        pools: &Mutex<PoolInterner>,
    ) -> cluster::Result<NextRound> {
        let outcome = self.take_steps(planner).await;
        let scheduler = &self.context.cloud.scheduler;
        scheduler.end_round(&self.subject.key, outcome.as_ref().ok(), self.began);
        let outcome = outcome?;
        Box::pin(self.judge_trial(&outcome, planner.is_applied())).await;
        self.remembered.outline = planner.outline(&mut lock(pools));
        if outcome.requeue == Requeue::Never {
            Box::pin(self.announce(planner.take_notices())).await;
            Box::pin(self.finalize()).await?;
            *self.remembered = Remembered::default();
            return Ok(NextRound::OnChange);
        }
        let status = planner.status_at(&outcome, self.generation);
        let created = &mut self.remembered.created;
        if let Some(created) = created.take_if(|_| !status.addresses.is_empty()) {
            metrics().observe_time_to_address(created.elapsed());
        }
        let pace = self.context.cloud.pace_now();
        let next = (self.remembered.memory).end(&outcome, &status, self.need.priority, pace);
        Box::pin(self.store_result(status)).await?;
        self.remembered
            .memory
            .stored(&outcome, planner.inspections());
        Box::pin(self.announce(planner.take_notices())).await;
        let Some(trial) = self.next_trial.take() else {
            return Ok(next);
        };
        self.remembered.trial = Some(trial);
        Ok(NextRound::At(Instant::now()))
    }

    /// Ends the trial if its write was rejected or applied. It continues while the cloud is busy or
    /// requests are short.
    async fn judge_trial(&mut self, outcome: &Outcome, is_applied: bool) {
        if outcome.reason == Reason::CloudRejected {
            self.remembered.trial = None;
        } else if let Some(trial) = self.remembered.trial.take_if(|_| is_applied) {
            for node in trial.suspects.keys() {
                (self.context.cluster.leave_out(node, Unusable::Refused)).await;
            }
        }
    }

    async fn trial_for(
        &self,
        rejected: &Order,
        spec_digest: &str,
        is_retry: bool,
    ) -> Option<Trial> {
        let (cloud, cache) = (&self.context.cloud, &self.context.cluster.cache);
        let servers = (cloud.provider.servers.as_deref()).filter(|it| it.limit_backends())?;
        let is_recent_enough = |begun: Instant| {
            begun >= self.began || is_retry && begun.elapsed() < LIST_AGE_FOR_A_RETRY
        };
        let list = cloud.servers(servers, cache, is_recent_enough, Priority::Change);
        let list = list.await.ok()?.value;
        let account = cache.account(servers, &list);
        Trial::of(&cache.world(), rejected, spec_digest, &list, account)
    }

    async fn store(&mut self, status: Status, even_unchanged: bool) -> cluster::Result<()> {
        match &self.subject.object {
            None => self.remembered.status = status,
            Some(object) if object.status == status && !even_unchanged => {}
            Some(object) => {
                let stored = self
                    .context
                    .cluster
                    .patch(&**object, Part::Status, vec![set("/status", status)])
                    .await?;
                self.subject.object = Some(Arc::new(stored));
            }
        }
        self.remembered.unstored_id = None;
        Ok(())
    }

    /// Stores the final status even if the spec was edited during the round, since the provider's
    /// answers still hold.
    async fn store_result(&mut self, status: Status) -> cluster::Result<()> {
        let stored = self.store(status.clone(), false).await;
        let (Err(cluster::Error::Stale), Some(known)) = (&stored, self.subject.object.clone())
        else {
            return stored;
        };
        let live = self
            .context
            .cluster
            .read::<L4Balancer>(&self.subject.key)
            .await?;
        let edited = live
            .filter(|live| live.metadata.uid == known.metadata.uid && live.status == known.status);
        self.subject.object = Some(Arc::new(edited.ok_or(cluster::Error::Stale)?));
        self.store(status, false).await
    }

    async fn announce(&mut self, mut notices: Vec<Notice>) {
        let new_warnings = self
            .warnings
            .iter()
            .filter(|warning| !self.remembered.warnings.contains(warning));
        notices.extend(new_warnings.cloned());
        self.remembered.warnings = std::mem::take(&mut self.warnings);
        for notice in &notices {
            if let Some(object) = &self.subject.object {
                self.context.cluster.record(&**object, notice).await;
            }
            if let Some(service) = &self.subject.service {
                self.context.cluster.record(&**service, notice).await;
            }
        }
    }

    /// Removes the finalizers, the Service's first. A Service that outlived its mirror would have
    /// to query the provider again.
    async fn finalize(&self) -> cluster::Result<()> {
        if let Some(service) = self
            .subject
            .service
            .as_ref()
            .filter(|_| !matches!(self.goal, Goal::Orphan | Goal::OrphanAtOnce))
        {
            service::finalize(self.context, service).await?;
        }
        if let Some(object) = &self.subject.object {
            let remove = remove_finalizers(&object.metadata, &[names::FINALIZER]);
            self.context
                .cluster
                .patch(&**object, Part::Main, vec![remove])
                .await?;
        }
        Ok(())
    }
}

impl Executor for Round<'_> {
    async fn read(&mut self, planner: &Planner, read: &Read) -> Reply {
        let (Context { cloud, cluster, .. }, mut need) = (self.context, self.need);
        need.priority = planner.priority(need.priority);
        cloud.read(read, need, &cluster.cache).await
    }

    async fn write(&mut self, planner: &Planner, write: &Write) -> Result<Reply, Wait> {
        let cloud = &self.context.cloud;
        let ticket = planner.ticket(write);
        let reply = match cloud.scheduler.enter(&ticket).await {
            Ok(place) => {
                let reply = cloud.write(write, self.began - self.need.max_age).await;
                let is_retry = place.as_ref().is_some_and(|it| it.is_retry);
                if let Some(place) = place {
                    place.leave(&ticket, reply.as_ref().err());
                }
                if let (Err(Error::Rejected(_)), None) = (&reply, &self.remembered.trial)
                    && let Write::Create { order } | Write::Configure { order, .. } = write
                {
                    self.next_trial =
                        Box::pin(self.trial_for(order, &ticket.spec_digest, is_retry)).await;
                }
                reply
            }
            Err(Wait::NoRequests(retry_in)) => Err(Error::Throttled { retry_in }),
            Err(wait) => return Err(wait),
        };
        let (reads, pace) = (|| planner.inspections(), cloud.pace_now());
        (self.remembered.memory).note_write(write, ticket.harm, reply.as_ref().err(), reads, pace);
        if matches!(write, Write::Create { .. }) {
            self.remembered.created.get_or_insert(pace.now);
            if let Ok(Fact::Inspection(created)) = &reply {
                self.remembered.unstored_id = Some(created.balancer.id.clone());
            }
        }
        // Even in a round that a sweep began, a write that was held back must resume before sweeps
        // do.
        self.need.priority = Priority::Change;
        Ok(reply)
    }

    /// Before a write, storing the status also proves that the object is unchanged and the API
    /// server reachable.
    async fn checkpoint(
        &mut self,
        planner: &mut Planner,
        write: Option<&Write>,
    ) -> cluster::Result<()> {
        let status = match write {
            Some(write) => planner.status_before(write, self.generation),
            None => planner.status(),
        };
        self.store(status, write.is_some()).await
    }
}
