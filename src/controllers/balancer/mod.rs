//! The balancer controller: carries out the plan for one balancer, and keeps its status.

mod executor;
pub mod preview;
mod round;
mod semaphore;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use tokio::time::Instant;

use self::{round::Round, semaphore::BackendSemaphore};
use super::{
    Context,
    cluster::{self, Part, add_finalizer},
};
use crate::{
    api::{
        events::Event,
        names,
        objects::{Key, L4Balancer, Service},
        status::Status,
    },
    plan::{
        balancer::{Goal, Memory, NextRound, Outline, PoolInterner},
        inspection_order::Urgency,
        notice::Notice,
        subject::Subject,
        trial::Trial,
    },
    runtime::{lock, queue::Action},
};

/// What is kept of a balancer between rounds.
#[derive(Clone, Default)]
struct Remembered {
    memory: Memory,
    outline: Option<Arc<Outline>>,
    trial: Option<Trial>,
    /// The status of a balancer that is being deleted without an object.
    status: Status,
    /// A next round is scheduled, which a sweep should not bring forward.
    has_next_round: bool,
    /// The warnings that have already been emitted as events.
    warnings: Vec<Notice>,
    /// When the create was sent, for the metric of time to an address.
    created: Option<Instant>,
    /// The ID from the reply to a create, until a status has been stored.
    unstored_id: Option<String>,
}

pub struct Controller<'a> {
    context: &'a Context,
    memories: Mutex<BTreeMap<Key, Remembered>>,
    /// Kept apart from `memories`, since a running round works on a copy of its entry there.
    due_for_check: Mutex<BTreeSet<Key>>,
    pools: Mutex<PoolInterner>,
    semaphore: BackendSemaphore,
}

impl<'a> Controller<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            memories: Mutex::default(),
            due_for_check: Mutex::default(),
            pools: Mutex::default(),
            semaphore: BackendSemaphore::new(),
        }
    }

    pub fn check_drift(&self, key: Key) {
        self.inspect_when_idle(key.clone());
        if self.context.cloud.provider.balancers.needs_supervision() {
            self.context.cluster.cache.triggers.balancers.now(key);
        }
    }

    pub fn inspect_when_idle(&self, key: Key) {
        lock(&self.due_for_check).insert(key.clone());
        self.revisit(key);
    }

    /// Triggers a round, unless one is already scheduled after a back-off or a poll.
    pub fn revisit(&self, key: Key) {
        if !lock(&self.memories)
            .get(&key)
            .is_some_and(|it| it.has_next_round)
        {
            self.context.cluster.cache.triggers.balancers.now(key);
        }
    }

    /// A balancer with a round scheduled is never urgent, since an inspection would show nothing
    /// new.
    pub fn urgency(&self, key: &Key) -> Urgency {
        let memories = lock(&self.memories);
        let resting = memories.get(key).filter(|it| !it.has_next_round);
        resting.map(|it| it.memory.urgency).unwrap_or_default()
    }

    /// Hundreds of reconciles run at once, so each large future is boxed, and takes memory only
    /// while it runs.
    pub async fn reconcile(&self, key: Key) -> Action {
        Box::pin(self.end_grace_if_due(&key)).await;
        let _permit = self.semaphore.acquire(self.context, &key).await;
        let check_drift = lock(&self.due_for_check).remove(&key);
        let (subject, goal) = match Box::pin(self.observe(&key)).await {
            Ok(Some(found)) => found,
            Ok(None) => {
                lock(&self.memories).remove(&key);
                self.context.cloud.scheduler.settle(&key);
                return Action::Done;
            }
            Err(error) => return Box::pin(self.failed(&key, error)).await,
        };
        let mut remembered = lock(&self.memories).get(&key).cloned().unwrap_or_default();
        remembered.memory.check_drift |= check_drift;
        if self.context.cluster.cache.take_status_mismatch(&key) {
            remembered.memory.distrust_status();
        }
        let next = match Round::begin(self.context, subject, goal, &mut remembered).as_deref_mut() {
            Some((round, planner)) => Box::pin(round.run(planner, &self.pools)).await,
            None => Ok(NextRound::OnChange),
        };
        let action = match next {
            Ok(NextRound::OnChange) => Action::Done,
            Ok(NextRound::At(at)) => Action::Again(at),
            Ok(NextRound::AfterBackoff) => Action::Failed,
            Err(error) => Box::pin(self.failed(&key, error)).await,
        };
        remembered.has_next_round = action != Action::Done;
        lock(&self.memories).insert(key, remembered);
        action
    }

    /// The grace waits for the other edit of a sync, so it ends only once the cache has the edits
    /// that were made during it. Until then rounds go on, and can still close ports.
    async fn end_grace_if_due(&self, key: &Key) {
        let is_due = |it: &Remembered| it.memory.is_grace_due(Instant::now());
        if !lock(&self.memories).get(key).is_some_and(is_due) {
            return;
        }
        let caught_up = self.context.cluster.catch_up(&key.namespace).await;
        let mut memories = lock(&self.memories);
        let memory = &mut memories.entry(key.clone()).or_default().memory;
        match caught_up {
            Ok(()) => memory.end_grace(),
            Err(error) => {
                tracing::warn!("--deletion-grace is extended: {error}");
                memory.extend_grace(Instant::now());
            }
        }
    }

    /// Reports a refused write on the Service, which is where the user of a mirror looks.
    async fn failed(&self, key: &Key, error: cluster::Error) -> Action {
        let cluster = &self.context.cluster;
        let service = Subject::of(&cluster.cache.world(), key).service;
        if let (cluster::Error::Refused(why), Some(service)) = (&error, service) {
            let notice = Notice::of(Event::SyncLoadBalancerFailed, why);
            cluster.record(&*service, &notice).await;
        }
        error.into()
    }

    async fn observe(&self, key: &Key) -> cluster::Result<Option<(Subject, Goal)>> {
        let Context {
            policy, cluster, ..
        } = self.context;
        let mut subject = Subject::of(&cluster.cache.world(), key);
        let mut goal = Goal::of(policy, &cluster.cache.world(), &subject, false);
        match (&goal, subject.object.clone()) {
            (None | Some(Goal::AwaitService), _) => {}
            (Some(Goal::Serve), object) => {
                if let Some(object) =
                    object.filter(|object| !object.metadata.has_finalizer(names::FINALIZER))
                {
                    let add = add_finalizer(&object.metadata, names::FINALIZER);
                    subject.object = Some(Arc::new(
                        cluster.patch(&*object, Part::Main, vec![add]).await?,
                    ));
                }
            }
            // A deletion cannot be undone, so the Service and the CRD are read from the API server
            // first.
            (Some(_), object) => {
                if !subject.is_declared() {
                    subject.service = cluster.read::<Service>(key).await?.map(Arc::new);
                }
                let mut crd_is_going = false;
                match object {
                    Some(_) => {
                        crd_is_going = subject.goes_with_the_crd(cluster.crd_installed().await?)
                    }
                    None if cluster.read::<L4Balancer>(key).await?.is_some() => {
                        return Err(cluster::Error::Stale);
                    }
                    None => {}
                }
                goal = Goal::of(policy, &cluster.cache.world(), &subject, crd_is_going);
            }
        }
        Ok(goal.map(|goal| (subject, goal)))
    }
}
