//! The service controller: keeps a Service's finalizer, mirror and status.

use serde_json::{Value, json};

use super::{
    Context,
    cluster::{self, Error, Part, add_finalizer, remove_finalizers, set},
};
use crate::{
    api::{
        events::Event,
        objects::{Ingress, Key, Kind, L4Balancer, Service},
    },
    plan::{
        notice::Notice,
        service::{self, Step},
    },
    runtime::queue::Action,
};

pub async fn reconcile(context: &Context, key: Key) -> Action {
    act(context, key)
        .await
        .map_or_else(Action::from, |()| Action::Done)
}

async fn act(context: &Context, key: Key) -> cluster::Result<()> {
    let Context {
        policy, cluster, ..
    } = context;
    let (steps, mut service, mirror) = {
        let world = cluster.cache.world();
        (
            service::plan(policy, &world, &key),
            world.services.get(&key).cloned(),
            world.balancers.get(&key).cloned(),
        )
    };
    for step in steps {
        let written = take(context, &key, step, service.as_deref(), mirror.as_deref()).await;
        match (written, &service) {
            (Ok(patched), _) => service = patched.map(Into::into).or(service),
            (Err(Error::Failed(why)), Some(service)) => {
                cluster
                    .record(&**service, &Notice::of(Event::SyncLoadBalancerFailed, &why))
                    .await;
                return Err(Error::Failed(why));
            }
            (Err(error), _) => return Err(error),
        }
    }
    Ok(())
}

/// The cache may not show the last round's mirror yet, and a ResourceQuota is charged even for a
/// create that fails as a duplicate.
async fn create_mirror(context: &Context, key: &Key, mirror: Value) -> cluster::Result<()> {
    let cluster = &context.cluster;
    match cluster.read::<L4Balancer>(key).await? {
        Some(_) => Err(Error::Stale),
        None => {
            cluster
                .create(Kind::L4Balancer, &key.namespace, mirror)
                .await
        }
    }
}

/// Gives the Service if it was written. Finalizers go through the status subresource too, so that
/// Mooring needs no right to change a Service's spec.
async fn take(
    context: &Context,
    key: &Key,
    step: Step,
    service: Option<&Service>,
    mirror: Option<&L4Balancer>,
) -> cluster::Result<Option<Service>> {
    let Context {
        policy, cluster, ..
    } = context;
    let (service, mirror) = (
        || service.ok_or(Error::Stale),
        || mirror.ok_or(Error::Stale),
    );
    let write = async |operations| {
        cluster
            .patch(service()?, Part::Status, operations)
            .await
            .map(Some)
    };
    match step {
        Step::CreateMirror(mirror) => create_mirror(context, key, mirror).await?,
        Step::UpdateMirror(fields) => {
            let operations = fields
                .into_iter()
                .map(|(pointer, value)| set(pointer, value));
            cluster
                .patch(mirror()?, Part::Main, operations.collect())
                .await?;
        }
        Step::DeleteMirror => cluster.delete(mirror()?).await?,
        Step::TearDown => cluster.cache.triggers.balancers.now(key.clone()),
        Step::Warn(notice) => cluster.record(service()?, &notice).await,
        Step::AddFinalizer => {
            let add = add_finalizer(&service()?.metadata, policy.service_finalizer());
            return write(vec![add]).await;
        }
        Step::RemoveFinalizer => return finalize(context, service()?).await,
        Step::SetStatus(ingress, conditions) => {
            return write(set_status(&ingress, &conditions)).await;
        }
        Step::Withdraw(conditions) => {
            if cluster.crd_installed().await?.is_some() {
                return write(set_status(&[], &conditions)).await;
            }
        }
    }
    Ok(None)
}

fn set_status(ingress: &[Ingress], conditions: &[Value]) -> Vec<Value> {
    let load_balancer = if ingress.is_empty() {
        json!({})
    } else {
        json!({"ingress": ingress})
    };
    vec![
        set("/status/loadBalancer", load_balancer),
        set("/status/conditions", conditions),
    ]
}

/// Lets a Service go whose own balancer has been deleted or retained.
pub async fn finalize(context: &Context, service: &Service) -> cluster::Result<Option<Service>> {
    let Context {
        policy, cluster, ..
    } = context;
    let (finalizers, shows_another) = {
        let world = cluster.cache.world();
        (
            service::our_finalizers(policy, &world, service),
            service::shows_another_balancer(policy, &world, service),
        )
    };
    if finalizers.is_empty() {
        return Ok(None);
    }
    let mut operations = vec![remove_finalizers(&service.metadata, &finalizers)];
    if !shows_another {
        operations.extend(set_status(&[], &service::others_conditions(service)));
    }
    let finalized = cluster.patch(service, Part::Status, operations).await?;
    cluster
        .record(
            service,
            &Notice::of(
                Event::DeletedLoadBalancer,
                "the Service no longer has a balancer of its own",
            ),
        )
        .await;
    Ok(Some(finalized))
}
