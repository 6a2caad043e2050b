//! One round for one balancer: steps until the planner stops, with the status stored before each write.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{MAX_STEPS, halt_for, memory::Memory};
use crate::{
    api::{conditions::Reason, events::Event, names, objects::L4Balancer, status::Status},
    controllers::{
        Context,
        cloud::Need,
        cluster::{self, Part, remove_finalizers, set},
        service,
    },
    digest,
    plan::{
        balancer::{Fact, Halt, Planner, Step, Then, Write},
        notice::Notice,
        subject::{Goal, Subject},
        wish::Wish,
    },
    providers::{self, Error},
    runtime::{metrics::metrics, queue::Outcome},
};

const TIME_TO_SAVE_UP: Duration = Duration::from_secs(30);

pub struct Round<'a> {
    context: &'a Context,
    subject: Subject,
    goal: Goal,
    memory: &'a mut Memory,
    planner: Planner<'a>,
    /// Tells a new wish from an old one that is still being worked on.
    fingerprint: String,
    need: Need,
    began: Instant,
    generation: i64,
    warnings: Vec<String>,
    members_lag: bool,
}

impl<'a> Round<'a> {
    pub fn new(context: &'a Context, subject: Subject, goal: Goal, memory: &'a mut Memory) -> Self {
        let Context {
            policy,
            cluster,
            cloud,
            clock,
        } = context;
        let status = subject
            .object
            .as_ref()
            .map_or(&memory.status, |object| &object.status)
            .clone();
        let wish = Wish::of(policy, &cluster.cache.world(), &subject, &status);
        let version = subject
            .object
            .as_ref()
            .map(|object| (&object.metadata.uid, object.metadata.generation));
        let fingerprint = digest::of(&(
            (format!("{goal:?}"), version, wish.digest(), &wish.edition),
            (wish.is_paused(), wish.may_point_at_released_port(&status)),
            (
                &wish.notes,
                &wish.warnings,
                wish.refusal.as_ref().map(|(_, why)| why),
                &wish.provider_annotations,
            ),
        ));
        if goal != Goal::Serve {
            memory.drop_reads();
        }
        Self {
            need: memory.need(&fingerprint, cloud),
            began: Instant::now(),
            generation: subject
                .object
                .as_ref()
                .map_or(0, |object| object.metadata.generation),
            warnings: wish.warnings.clone(),
            members_lag: cluster.cache.members_lag(),
            planner: Planner::new(
                policy,
                wish,
                goal.clone(),
                status,
                memory.hints(),
                clock.now(),
            ),
            context,
            subject,
            goal,
            memory,
            fingerprint,
        }
    }

    pub async fn run(mut self) -> cluster::Result<Outcome> {
        if self.memory.is_paused_on(&self.fingerprint) {
            return Ok(Outcome::Done);
        }
        self.memory.paused = false;
        self.memory.failed_at = None;
        self.planner.recall(self.memory.recent_details());
        let ending = self.take_steps().await?;
        let halt = ending
            .clone()
            .unwrap_or_else(|error| halt_for(&error, self.planner.working_reason()));
        if halt.then == Then::Release {
            self.announce().await;
            self.release().await?;
            *self.memory = Memory::default();
            return Ok(Outcome::Done);
        }
        let status = self.planner.status_at(&halt, self.generation);
        self.memory.suspect = status
            .backends
            .as_ref()
            .is_some_and(|backends| backends.healthy.is_none());
        if let Some(created) = self
            .memory
            .created
            .take_if(|_| !status.addresses.is_empty())
        {
            metrics().observe_time_to_address(created.elapsed());
        }
        let outcome = match ending {
            Err(Error::Throttled { retry_in })
                if self.need.priority > providers::Priority::Sweep =>
            {
                Outcome::Again(Instant::now() + retry_in)
            }
            _ => self.memory.conclude(
                &halt,
                std::mem::take(&mut self.fingerprint),
                self.need,
                &self.context.cloud,
            ),
        };
        self.store_result(status).await?;
        self.memory.paused = matches!(halt.reason, Reason::Paused | Reason::DeletionHeld);
        self.announce().await;
        Ok(outcome)
    }

    async fn take_steps(&mut self) -> cluster::Result<providers::Result<Halt>> {
        for _ in 0..MAX_STEPS {
            let done = match self.planner.next() {
                Step::Stop(halt) => return Ok(Ok(halt)),
                Step::Read(read) => {
                    super::read(self.context, &mut self.planner, &read, self.need).await
                }
                Step::Write(write)
                    if self.memory.rests_on_old_reads()
                        && matches!(*write, Write::Delete { .. }) =>
                {
                    // Nothing is deleted on old reads: the round begins again at once, without them.
                    self.memory.drop_reads();
                    return Ok(Err(Error::Throttled {
                        retry_in: Duration::ZERO,
                    }));
                }
                Step::Write(write) if self.should_defer(&write) => {
                    self.planner.refused(&write);
                    return Ok(Ok(Halt::new(
                        Then::Rest,
                        Reason::Provisioning,
                        "waiting for node changes to settle",
                    )));
                }
                Step::Write(write) => {
                    // This also proves that the object is as it was read, and that we still reach the cluster.
                    let status = self.planner.status_before(&write, self.generation);
                    self.store(status, true).await?;
                    self.write(&write).await
                }
            };
            if let Err(error) = done {
                return Ok(Err(error));
            }
        }
        Ok(Err(Error::Unknown(
            "the cloud's answers keep changing".into(),
        )))
    }

    fn should_defer(&mut self, write: &Write) -> bool {
        matches!(write, Write::Create { .. })
            && self.members_lag
            && !std::mem::replace(&mut self.memory.deferred, true)
    }

    async fn write(&mut self, write: &Write) -> providers::Result<()> {
        let reads_since = self.began - self.need.max_age;
        let mut reply = self.context.cloud.write(write, reads_since).await;
        match (&mut reply, write) {
            // Their owner must be read again first. A retry at the first free request would spend
            // it on that read, and be throttled again.
            (Err(Error::Throttled { retry_in }), Write::Delete { .. } | Write::Mark { .. }) => {
                self.memory.drop_reads();
                *retry_in += TIME_TO_SAVE_UP;
            }
            (Err(Error::Throttled { .. }), _) => self.memory.keep_reads(self.planner.details()),
            // It is sent again at once, and counts then.
            (Err(Error::NewState(_)), _) => {}
            (reply, _) => self
                .memory
                .note_write(write, reply.as_ref().err(), &self.context.cloud),
        }
        // Whatever led to it, a write that was held back goes first when requests return.
        self.need.priority = providers::Priority::Change;
        match (reply, write.balancer()) {
            (Ok(reply), _) => self.planner.wrote(write, reply),
            (Err(error @ Error::Unknown(_)), _) => return Err(error),
            (Err(Error::NewState(state)), Some(balancer)) => {
                self.planner.refused(write);
                let id = balancer.id.clone();
                self.planner.learn(Fact::ProviderState { id, state });
            }
            (Err(error), _) => {
                self.planner.refused(write);
                return Err(error);
            }
        }
        Ok(())
    }

    async fn store(&mut self, status: Status, even_unchanged: bool) -> cluster::Result<()> {
        match &self.subject.object {
            None => self.memory.status = status,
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
        Ok(())
    }

    /// An edit during the round does not make what the cloud answered untrue.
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

    async fn announce(&mut self) {
        let mut notices = self.planner.take_notices();
        let new_warnings = self
            .warnings
            .iter()
            .filter(|warning| !self.memory.warnings.contains(warning));
        notices.extend(new_warnings.map(|warning| Notice::of(Event::IgnoredAnnotation, warning)));
        self.memory.warnings = std::mem::take(&mut self.warnings);
        for notice in &notices {
            if let Some(object) = &self.subject.object {
                self.context.cluster.record(&**object, notice).await;
            }
            if let Some(service) = &self.subject.service {
                self.context.cluster.record(&**service, notice).await;
            }
        }
    }

    /// The Service goes first: without its mirror, it would have to ask the cloud again.
    async fn release(&self) -> cluster::Result<()> {
        if let Some(service) = self
            .subject
            .service
            .as_ref()
            .filter(|_| !matches!(self.goal, Goal::LetGo { .. }))
        {
            service::release(self.context, service).await?;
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
