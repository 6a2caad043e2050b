//! The state of all balancers, taken for each scrape of the metrics.

use super::Context;
use crate::{plan::unattached, runtime::metrics::Census};

pub fn take(context: &Context) -> Census {
    let world = context.cluster.cache.world();
    let unattached = context.cloud.known_balancers().map(|list| {
        let unattached = unattached::find(&context.policy, &world, &list.value);
        let retained = unattached
            .iter()
            .filter(|balancer| balancer.retained)
            .count();
        (retained, unattached.len() - retained)
    });
    Census {
        balancers: world.balancers.values().cloned().collect(),
        unattached,
    }
}
