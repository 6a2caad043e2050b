//! Deletes from the cache the objects that a GitOps tool would prune, because the manifests lack
//! them.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use kube::core::SelectorExt;
use serde::Deserialize;

use crate::{
    api::objects::{Key, Kind, L4Balancer, Meta, Service},
    cli::{flags::Plan, manifests::Manifest, survey::Survey},
    plan::service::has_our_finalizer,
};

pub async fn delete_absent(
    survey: &Survey,
    request: &Plan,
    manifests: &[Manifest],
) -> anyhow::Result<()> {
    let context = &survey.context;
    let (cache, now) = (&context.cluster.cache, Some(context.clock.now()));
    let world = cache.world().clone();
    let listed: BTreeSet<_> = (manifests.iter())
        .map(|it| (it.kind, survey.key_of(it)))
        .collect();
    let declared = world.balancers.iter().filter(|(_, it)| !it.is_mirror());
    let absent = (declared.map(|(key, _)| (Kind::L4Balancer, key.clone())))
        .chain(
            world
                .services
                .keys()
                .map(|key| (Kind::Service, key.clone())),
        )
        .filter(|it| !listed.contains(it))
        .filter(|(_, key)| (request.namespace.iter()).all(|it| *it == key.namespace));
    let pruned = absent.map(async |(kind, key)| {
        let is_pruned = is_pruned(survey, request, kind, &key).await?;
        anyhow::Ok(is_pruned.then_some((kind, key)))
    });
    for (kind, key) in try_join_all(pruned).await?.into_iter().flatten() {
        match (kind, world.balancers.get(&key), world.services.get(&key)) {
            (Kind::L4Balancer, Some(it), _) if !it.metadata.finalizers.is_empty() => {
                let mut balancer = L4Balancer::clone(it);
                balancer.metadata.deletion_timestamp = now;
                cache.replace(balancer);
            }
            (Kind::L4Balancer, ..) => cache.remove::<L4Balancer>(&key),
            (_, _, Some(it)) if has_our_finalizer(&context.policy, &world, it) => {
                let mut service = Service::clone(it);
                service.metadata.deletion_timestamp = now;
                cache.replace(service);
            }
            _ => cache.remove::<Service>(&key),
        }
    }
    Ok(())
}

/// An object with an owner was never in the manifests, and is not pruned. It is read live, since
/// the cache keeps neither owners nor labels.
async fn is_pruned(survey: &Survey, request: &Plan, kind: Kind, key: &Key) -> anyhow::Result<bool> {
    let Some(live) = survey.context.cluster.read_whole(kind, key).await? else {
        return Ok(false);
    };
    let meta = Meta::deserialize(&live["metadata"])?;
    let is_selected = request.selector.iter().all(|it| it.matches(&meta.labels));
    Ok(is_selected && meta.owner_references.is_empty())
}
