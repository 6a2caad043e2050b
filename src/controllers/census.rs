//! The state of all balancers, taken for each scrape of the metrics.

use super::Context;
use crate::{
    plan::unattached::{self, Cause},
    runtime::metrics::Census,
};

pub fn take(context: &Context) -> Census {
    let world = context.cluster.cache.world();
    let unattached = (context.cloud.known_balancers())
        .filter(|it| it.value.incomplete.is_none())
        .map(|list| {
            let unattached = unattached::find(&context.policy, &world, &list.value);
            let count = |cause| unattached.iter().filter(|it| it.cause == cause).count();
            [
                ("retained", count(Cause::Retained)),
                ("orphaned", count(Cause::Orphaned)),
                ("waiting", count(Cause::Waiting)),
            ]
        });
    Census {
        balancers: world.balancers.values().cloned().collect(),
        unattached,
        figures: context.cloud.provider.balancers.figures(),
    }
}
