//! Bounds the memory of concurrent rounds. A round holds all its balancer's backends, which is
//! nodes times listeners, so a large round must first acquire one permit for each backend.

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    api::objects::Key,
    controllers::Context,
    plan::{balancer::desired::MAX_BACKENDS, subject::Subject},
};

/// A round with at most this many backends needs no permits.
const SMALL: usize = 500;

pub struct BackendSemaphore(Semaphore);

impl BackendSemaphore {
    pub fn new() -> Self {
        Self(Semaphore::new(2 * MAX_BACKENDS))
    }

    pub async fn acquire(&self, context: &Context, key: &Key) -> Option<SemaphorePermit<'_>> {
        let backends = u32::try_from(large_size(context, key)?).ok()?;
        self.0.acquire_many(backends).await.ok()
    }
}

fn large_size(context: &Context, key: &Key) -> Option<usize> {
    let world = context.cluster.cache.world();
    let listeners = world.balancers.get(key)?.spec["listeners"]
        .as_array()?
        .len();
    let size = |nodes: usize| Some(MAX_BACKENDS.min(nodes * listeners)).filter(|it| *it > SMALL);
    let unlimited = size(world.nodes.len())?;
    match Subject::of(&world, key)
        .resolve(&context.policy)
        .settings
        .max_nodes
    {
        Some(max) => size(world.nodes.len().min(max as usize)),
        None => Some(unlimited),
    }
}
