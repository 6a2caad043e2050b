//! Periodic work. On a rate-limited cloud, each sweep lengthens its period to use only its
//! percentage of `--sweep-share`. The percentages add up to less than 100.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Context, balancer};
use crate::{
    api::conditions::Reason,
    plan::{balancer::Need, inspection_order::InspectionOrder},
    providers::Priority,
};

const DRIFT_PERCENT: u32 = 72;
const ADDRESSES_PERCENT: u32 = 15;
const LIST_PERCENT: u32 = 6;
/// On a provider with no rate limit, how often the sweep looks for a balancer that needs an
/// inspection.
const SHORTEST_CHECK_GAP: Duration = Duration::from_secs(2);
const RECOUNT_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_BATCH: Duration = Duration::from_secs(8);

fn stretched(context: &Context, requests: u32, percent: u32) -> Duration {
    context.cloud.pace() * requests * 100 / percent
}

/// Passes node changes on to the balancers once the nodes have been quiet for a moment, or after
/// `LONGEST_BATCH`.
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

/// Inspects one balancer after another, for drift and for its backends' health.
pub async fn check_drift(context: &Context, controller: &balancer::Controller<'_>) {
    let cache = &context.cluster.cache;
    let start = fastrand::choice(cache.world().balancers.keys()).cloned();
    let mut order = InspectionOrder::new(start.unwrap_or_default(), Instant::now());
    loop {
        let count = u32::try_from(cache.world().balancers.len()).unwrap_or(u32::MAX);
        let affordable = stretched(context, 1, DRIFT_PERCENT);
        let routine_gap =
            affordable.max(context.policy.capabilities.inspection_period / count.max(1));
        sleep(routine_gap.min(affordable.max(SHORTEST_CHECK_GAP))).await;
        let next = {
            let world = cache.world();
            let made = world.balancers.iter().filter(|(_, it)| {
                it.status.id.is_some() || it.status.has_reason(Reason::WaitingForBackends)
            });
            let made = made.map(|(key, _)| (key, controller.urgency(key)));
            order.next(&made.collect(), routine_gap, Instant::now())
        };
        if let Some(key) = next {
            controller.check_drift(key);
        }
    }
}

/// Keeps the count of connections to removed backends fresh, since `mooring drain` waits on it.
pub async fn count_draining_connections(context: &Context, controller: &balancer::Controller<'_>) {
    loop {
        sleep(RECOUNT_PERIOD).await;
        let world = context.cluster.cache.world();
        (world.balancers.iter())
            .filter(|(_, it)| it.status.counts_connections())
            .filter(|(_, it)| {
                world.members.awaits_drain(&it.status) || !it.status.draining().is_empty()
            })
            .for_each(|(key, _)| controller.inspect_when_idle(key.clone()));
    }
}

/// Lists the balancers periodically, to find what no single inspection shows: duplicates, orphans,
/// conflicts that have ended, and refused credentials.
pub async fn list_balancers(context: &Context, controller: &balancer::Controller<'_>) {
    let cache = &context.cluster.cache;
    let period = || {
        let cost = context.cloud.known_balancers().map_or(1, |list| list.cost);
        stretched(context, cost, LIST_PERCENT).max(context.policy.capabilities.inspection_period)
    };
    let (mut max_age, mut was_refused) = (period() / 2, false);
    loop {
        cache.readmit_after_a_while();
        let priority = Priority::Sweep;
        let listed = context.cloud.balancers(Need { priority, max_age }).await;
        if let Err(error) = &listed {
            tracing::warn!("cannot list the balancers: {error}");
        }
        let refused = context.cloud.credentials_refused();
        if listed.is_ok() || refused != was_refused {
            let world = cache.world();
            (world.balancers.keys()).for_each(|key| controller.revisit(key.clone()));
        }
        was_refused = refused;
        max_age = match timeout(period(), context.cloud.credentials_changed.notified()).await {
            Ok(()) => context.cloud.poll_period(),
            Err(_) => period() / 2,
        };
    }
}

/// Inspects every balancer when the provider asks for that, for example after a host has come or
/// gone.
pub async fn recheck(context: &Context, controller: &balancer::Controller<'_>) {
    let cache = &context.cluster.cache;
    loop {
        context.cloud.recheck.notified().await;
        let (priority, max_age) = (Priority::Change, Duration::ZERO);
        // A failure is ignored here, since each balancer's round reports it.
        let _ = context.cloud.balancers(Need { priority, max_age }).await;
        for key in cache.world().balancers.keys() {
            controller.inspect_when_idle(key.clone());
            cache.triggers.balancers.now(key.clone());
        }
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
            Ok(_) => cache.world().nodes.keys().for_each(|key| {
                cache.triggers.nodes.now(key.clone());
                cache.triggers.lifecycle.now(key.clone());
            }),
            Err(error) => tracing::warn!("cannot list the servers: {error}"),
        }
        sleep(period()).await;
    }
}
