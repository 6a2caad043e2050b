//! The controllers' process: start, lead, and stop.

use std::{process::ExitCode, time::Duration};

use anyhow::bail;
use futures::{FutureExt, StreamExt, future::join_all, stream::select_all};
use kube::Client;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};

use super::{
    connect::{Connection, HOW_TO_INSTALL_CRD},
    flags::Flags,
};
use crate::{
    api::{
        names,
        objects::{EndpointSlice, L4Balancer, Node, Service},
    },
    controllers::{Controllers, Manager, Options, census, cluster::watch::follow},
    runtime::{causes, endpoints, fence::Fence, health::Health, leader, metrics::metrics},
};

const TIME_TO_FINISH: Duration = Duration::from_secs(5);

pub async fn run(flags: &Flags, warnings: &[String]) -> anyhow::Result<ExitCode> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let mut stopped = std::pin::pin!(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });
    let (fence, health) = (Fence::closed(), Health::default());
    let start = async {
        let connection = Connection::open(flags, fence.clone()).await?;
        endpoints::serve(flags.listen, health.clone()).await?;
        wait_for_api_server(&connection).await;
        if flags.controllers.service && !connection.has_crd().await? {
            bail!(
                "the CRD {} is not installed: {HOW_TO_INSTALL_CRD}",
                names::CRD
            );
        }
        let client = connection.client.clone();
        let manager = connection.into_manager(flags).await?;
        warnings
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        let policy = &manager.context.policy;
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            provider = policy.capabilities.name,
            cluster_id = policy.cluster,
            "starting"
        );
        let leadership = leader::acquire(
            client.clone(),
            flags.election.clone(),
            fence.clone(),
            &health,
        )
        .await;
        Ok((client, manager, leadership))
    };
    let (client, manager, leadership) = tokio::select! {
        () = &mut stopped => return Ok(ExitCode::SUCCESS),
        started = start => started?,
    };
    let context = manager.context.clone();
    let finished = async {
        stopped.await;
        timeout(TIME_TO_FINISH, context.cloud.finish_writes()).await
    };
    // Leaving this `select!` drops the controllers, whatever they are doing.
    let finished = tokio::select! {
        biased;
        () = leadership.lost() => {
            tracing::error!("this process no longer leads, so it stops");
            return Ok(ExitCode::FAILURE);
        }
        finished = finished => finished.is_ok(),
        () = control(&client, manager, flags, &health) => false,
    };
    if finished {
        leadership.release().await;
    } else {
        tracing::warn!("a write to the provider may yet land, so the Lease is left to run out");
    }
    Ok(ExitCode::SUCCESS)
}

/// Waits until the API server answers. On a new cluster the `kubernetes` Service works only after a
/// while, and exiting would add the kubelet's restart back-off to that.
async fn wait_for_api_server(Connection { client, route, .. }: &Connection) {
    loop {
        let fault = match timeout(Duration::from_secs(10), client.apiserver_version()).await {
            // An API error means that the server is up. The next request reports it.
            Ok(Ok(_) | Err(kube::Error::Api(_))) => return,
            Ok(Err(error)) => causes(&error),
            Err(_) => "no reply within 10 s".into(),
        };
        tracing::warn!("waiting for the API server at {route}: {fault}");
        sleep(Duration::from_secs(2)).await;
    }
}

/// Runs the watches and the controllers. The controllers start only when every list is complete,
/// since a missing node would be removed from the pools.
async fn control(client: &Client, manager: Manager, flags: &Flags, health: &Health) {
    let options = Options {
        controllers: Controllers {
            route: flags.controllers.route && flags.configure_cloud_routes,
            ..flags.controllers
        },
        cluster_cidrs: flags.cluster_cidr.clone(),
        route_period: flags.route_reconciliation_period,
        address_period: flags.node_status_update_frequency,
        monitor_period: flags.node_monitor_period,
        max_node_deletions: flags.max_node_deletions,
    };
    let context = manager.context.clone();
    let cache = &context.cluster.cache;
    let mut watches = vec![follow::<Node>(client, cache, health).boxed_local()];
    if options.controllers.service {
        watches.push(follow::<Service>(client, cache, health).boxed_local());
        watches.push(follow::<L4Balancer>(client, cache, health).boxed_local());
        watches.push(follow::<EndpointSlice>(client, cache, health).boxed_local());
    }
    join_all(watches.iter_mut().map(StreamExt::next)).await;
    let counted = context.clone();
    metrics().take_census_with(move || census::take(&counted));
    health.set_ready();
    tracing::info!("the cluster has been read: the controllers are running");
    futures::join!(select_all(watches).count().map(drop), manager.run(&options));
}
