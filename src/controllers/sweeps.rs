//! Work that runs by the clock. On a metered cloud each sweep stretches its period so as to use
//! only its part of the background share; the parts add up to less than the whole.

use std::{ops::Bound, time::Duration};

use tokio::time::{Instant, sleep, timeout_at};

use super::{Context, balancer};
use crate::{api::objects::Key, plan::balancer::Need, providers::Priority};

const DRIFT_PERCENT: u32 = 72;
const ADDRESSES_PERCENT: u32 = 15;
const LIST_PERCENT: u32 = 6;
/// One drift check in this many goes to a balancer whose health is unknown.
const SUSPECT_TURN: u32 = 4;
const LONGEST_BATCH: Duration = Duration::from_secs(8);

fn stretched(context: &Context, requests: u32, percent: u32) -> Duration {
    context.cloud.pace() * requests * 100 / percent
}

/// Shows balancers the nodes once they have been quiet for a moment, or have waited long enough.
pub async fn batch_node_changes(context: &Context) {
    let cache = &context.cluster.cache;
    loop {
        cache.nodes_changed.notified().await;
        let quiet = Duration::from_millis(if context.cloud.is_metered() {
            3_000
        } else {
            300
        });
        let deadline = Instant::now() + LONGEST_BATCH;
        while cache.members_lag()
            && Instant::now() < deadline
            && timeout_at(
                deadline.min(Instant::now() + quiet),
                cache.nodes_changed.notified(),
            )
            .await
            .is_ok()
        {}
        if cache.members_lag() {
            cache.publish_members();
        }
    }
}

/// Looks at one balancer after another: for edits made in the cloud, and for backends' health.
pub async fn check_drift(context: &Context, controller: &balancer::Controller<'_>) {
    let cache = &context.cluster.cache;
    let next = |after: &Key, wanted: &dyn Fn(&Key) -> bool| {
        let world = cache.world();
        let rest = world
            .balancers
            .range((Bound::Excluded(after), Bound::Unbounded));
        let mut round = rest.chain(&world.balancers);
        round
            .find(|(key, balancer)| balancer.status.id.is_some() && wanted(key))
            .map(|(key, _)| key.clone())
    };
    // A process that restarts often must not check only the first few.
    let mut cursor = fastrand::choice(cache.world().balancers.keys())
        .cloned()
        .unwrap_or_default();
    let mut suspect_cursor = Key::default();
    for turn in (0..SUSPECT_TURN).cycle() {
        let count = u32::try_from(cache.world().balancers.len())
            .unwrap_or(u32::MAX)
            .max(1);
        let pause = stretched(context, 1, DRIFT_PERCENT)
            .max(context.policy.capabilities.inspection_period / count);
        sleep(pause).await;
        let suspect = (turn == 0)
            .then(|| next(&suspect_cursor, &|key| controller.is_suspect(key)))
            .flatten();
        let (cursor, key) = match suspect {
            Some(key) => (&mut suspect_cursor, Some(key)),
            None => {
                let key = next(&cursor, &|_| true);
                (&mut cursor, key)
            }
        };
        if let Some(key) = key {
            cursor.clone_from(&key);
            controller.check_drift(key);
        }
    }
}

/// Finds what no look at one balancer shows: twins, orphans, and conflicts that have ended.
pub async fn list_balancers(context: &Context, controller: &balancer::Controller<'_>) {
    let cache = &context.cluster.cache;
    let period = || {
        let cost = context.cloud.known_balancers().map_or(1, |list| list.cost);
        stretched(context, cost, LIST_PERCENT).max(context.policy.capabilities.inspection_period)
    };
    loop {
        match context
            .cloud
            .balancers(Need {
                priority: Priority::Sweep,
                max_age: period() / 2,
            })
            .await
        {
            Ok(_) => cache
                .world()
                .balancers
                .keys()
                .for_each(|key| controller.revisit(key.clone())),
            Err(error) => tracing::warn!("cannot list the balancers: {error}"),
        }
        sleep(period()).await;
    }
}

pub async fn refresh_addresses(context: &Context, shortest: Duration) {
    let Some(servers) = context.cloud.provider.servers.as_deref() else {
        return;
    };
    let cache = &context.cluster.cache;
    let period = || {
        let cost = context.cloud.known_servers().map_or(1, |list| list.cost);
        stretched(context, cost, ADDRESSES_PERCENT).max(shortest)
    };
    loop {
        let max_age = period() / 2;
        match context
            .cloud
            .servers(
                servers,
                cache,
                |begun| begun.elapsed() < max_age,
                Priority::Sweep,
            )
            .await
        {
            Ok(_) => cache
                .world()
                .nodes
                .keys()
                .for_each(|key| cache.triggers.nodes.now(key.clone())),
            Err(error) => tracing::warn!("cannot list the servers: {error}"),
        }
        sleep(period()).await;
    }
}
