//! The service controller: keeps a Service's finalizer, mirror and status.

use std::{collections::BTreeMap, sync::Mutex};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Context,
    cluster::{self, Error, Part, add_finalizer, remove_finalizers, set},
};
use crate::{
    api::{
        conditions::{Reason, Why},
        events::Event,
        objects::{Ingress, Key, Kind, L4Balancer, Service},
    },
    plan::{
        notice::Notice,
        service::{self, LastStatusWrite, Step},
    },
    runtime::{lock, queue::Action},
};

pub struct Controller<'a> {
    context: &'a Context,
    written: Mutex<BTreeMap<Key, LastStatusWrite>>,
}

impl<'a> Controller<'a> {
    pub fn new(context: &'a Context) -> Self {
        let written = Mutex::default();
        Self { context, written }
    }

    pub async fn reconcile(&self, key: Key) -> Action {
        let Context {
            policy, cluster, ..
        } = self.context;
        let (steps, mut service, mirror) = {
            let world = cluster.cache.world();
            (
                service::plan(policy, &world, &key),
                world.services.get(&key).cloned(),
                world.balancers.get(&key).cloned(),
            )
        };
        if service.is_none() {
            lock(&self.written).remove(&key);
        }
        let mut action = Action::Done;
        for step in steps {
            let written = match self.admit(service.as_deref(), &step).await {
                Ok(written) => written,
                Err(due) => return Action::Again(due),
            };
            let makes_mirror = matches!(step, Step::CreateMirror(_));
            match take(
                self.context,
                &key,
                step,
                service.as_deref(),
                mirror.as_deref(),
            )
            .await
            {
                Ok(patched) => {
                    service = patched.map(Into::into).or(service);
                    lock(&self.written).extend(written.map(|it| (key.clone(), it)));
                }
                // The later steps do not depend on the refused one, so they still run.
                Err(Error::Refused(why)) => {
                    if let Some(service) = &service {
                        self.tell_refusal(service, &why, makes_mirror).await;
                    }
                    action = Error::Refused(why).into();
                }
                Err(error) => return error.into(),
            }
        }
        action
    }

    /// Applies the back-off for a contested status. Returns the record to keep after the step, or
    /// `Err` with the time to wait for.
    async fn admit(
        &self,
        service: Option<&Service>,
        step: &Step,
    ) -> Result<Option<LastStatusWrite>, Instant> {
        let (Some(service), Step::SetStatus(ingress, conditions)) = (service, step) else {
            return Ok(None);
        };
        let last = lock(&self.written).get(&service.metadata.key()).cloned();
        let next = LastStatusWrite::after(
            last.as_ref(),
            service,
            (ingress, conditions),
            Instant::now(),
        );
        if next.is_err() {
            let message = "another writer keeps overwriting this Service's status, so Mooring backs off: does a second controller serve it?";
            let notice = Notice::of(Event::StatusContested, message);
            self.context.cluster.record(service, &notice).await;
        }
        next.map(Some)
    }

    async fn tell_refusal(&self, service: &Service, why: &str, lacks_mirror: bool) {
        let notice = Notice::of(Event::SyncLoadBalancerFailed, why);
        self.context.cluster.record(service, &notice).await;
        let why = (Reason::SyncLoadBalancerFailed, why.to_owned());
        if lacks_mirror && let Err(error) = report(self.context, service, &why).await {
            tracing::debug!("cannot record the rejection in the status: {error}");
        }
    }
}

async fn report(
    context: &Context,
    service: &Service,
    why: &Why,
) -> cluster::Result<Option<Service>> {
    let conditions = service::without_balancer(service, why, context.clock.now());
    if conditions == service.status.conditions {
        return Ok(None);
    }
    let operations = vec![set("/status/conditions", conditions)];
    (context
        .cluster
        .patch(service, Part::Status, operations)
        .await)
        .map(Some)
}

/// Creates a mirror, after checking that none exists. The cache may not show the last round's
/// mirror yet, and a ResourceQuota is charged even for a create that fails as a duplicate.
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

/// Carries out a step, and returns the Service if it was written. Finalizers go through the status
/// subresource too, so that Mooring needs no right to change a Service's spec.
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
        Step::Report(why) => return report(context, service()?, &why).await,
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

/// Removes our finalizers from a Service whose own balancer has been deleted or retained.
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
