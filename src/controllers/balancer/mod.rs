//! The balancer controller: carries out the plan for one balancer, and keeps its status.

mod memory;
pub mod preview;
mod round;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use self::{memory::Memory, round::Round};
use super::{
    Context,
    cloud::Need,
    cluster::{self, Part, add_finalizer},
};
use crate::{
    api::{
        conditions::Reason,
        names,
        objects::{Key, L4Balancer, Service},
    },
    plan::{
        balancer::{Fact, Halt, Planner, Read, Then},
        subject::{Goal, Subject},
    },
    providers::{self, Error},
    runtime::{lock, queue::Outcome},
};

/// No plan is this long. It stops a round that a cloud's contradictions keep going.
pub const MAX_STEPS: usize = 64;

pub struct Controller<'a> {
    context: &'a Context,
    memories: Mutex<BTreeMap<Key, Memory>>,
    /// Apart from the memories, which a running round holds a copy of.
    due_for_check: Mutex<BTreeSet<Key>>,
}

impl<'a> Controller<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            memories: Mutex::default(),
            due_for_check: Mutex::default(),
        }
    }

    pub fn check_drift(&self, key: Key) {
        lock(&self.due_for_check).insert(key.clone());
        self.revisit(key);
    }

    /// Leaves a back-off or a poll to take its time.
    pub fn revisit(&self, key: Key) {
        if !lock(&self.memories)
            .get(&key)
            .is_some_and(|memory| memory.has_next_round)
        {
            self.context.cluster.cache.triggers.balancers.now(key);
        }
    }

    pub fn is_suspect(&self, key: &Key) -> bool {
        lock(&self.memories)
            .get(key)
            .is_some_and(|memory| memory.suspect)
    }

    pub async fn reconcile(&self, key: Key) -> Outcome {
        let check_drift = lock(&self.due_for_check).remove(&key);
        let (subject, goal) = match self.observe(&key).await {
            Ok(Some(found)) => found,
            Ok(None) => {
                lock(&self.memories).remove(&key);
                return Outcome::Done;
            }
            Err(error) => return error.into(),
        };
        let mut memory = lock(&self.memories).get(&key).cloned().unwrap_or_default();
        memory.check_drift |= check_drift;
        // Boxed, so that the many rounds that end above stay small.
        let outcome = Box::pin(Round::new(self.context, subject, goal, &mut memory).run()).await;
        let outcome = outcome.unwrap_or_else(Outcome::from);
        memory.has_next_round = outcome != Outcome::Done;
        lock(&self.memories).insert(key, memory);
        outcome
    }

    async fn observe(&self, key: &Key) -> cluster::Result<Option<(Subject, Goal)>> {
        let Context {
            policy, cluster, ..
        } = self.context;
        let mut subject = Subject::of(&cluster.cache.world(), key);
        let mut goal = subject.goal(policy, &cluster.cache.world(), false);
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
            // What cannot be undone is not done on the word of a cache.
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
                goal = subject.goal(policy, &cluster.cache.world(), crd_is_going);
            }
        }
        Ok(goal.map(|goal| (subject, goal)))
    }
}

/// Carries out a read and tells the planner.
pub async fn read(
    context: &Context,
    planner: &mut Planner<'_>,
    read: &Read,
    need: Need,
) -> providers::Result<()> {
    match (
        context.cloud.read(read, need, &context.cluster.cache).await,
        read,
    ) {
        (Ok(fact), _) => planner.learn(fact),
        (Err(Error::NewState(state)), Read::Detail { balancer, .. }) => {
            let id = balancer.id.clone();
            planner.learn(Fact::ProviderState { id, state });
        }
        (Err(error), _) => return Err(error),
    }
    Ok(())
}

fn halt_for(error: &Error, busy: Reason) -> Halt {
    let (reason, message) = match error {
        Error::Throttled { .. } => (Reason::Throttled, error.to_string()),
        Error::Busy(_) => (busy, error.to_string()),
        Error::Rejected(_) => (Reason::CloudRejected, error.to_string()),
        Error::Denied(_) => (Reason::Unauthorized, error.to_string()),
        Error::NotFound(_) | Error::Unsent(_) | Error::Unknown(_) | Error::NewState(_) => {
            (Reason::CloudError, error.to_string())
        }
        Error::NeedsUser { reason, message } => (*reason, message.clone()),
    };
    Halt::new(Then::Retry, reason, message)
}
