//! The route controller: keeps a route to each node's pods, and says so on the node.

use std::collections::BTreeSet;

use serde_json::json;
use tokio::time::Instant;

use super::{
    Context, Options,
    cluster::{self, Part, set},
};
use crate::{
    api::{events::Event, objects::Node},
    model::Route,
    plan::{notice::Notice, routes},
    providers::{self, Routes},
    runtime::queue::{Action, Queue},
};

const CONDITION: &str = "NetworkUnavailable";

pub async fn run(context: &Context, options: &Options, queue: Queue<&'static str>) {
    let Some(table) = context.cloud.provider.routes.as_deref() else {
        return tracing::info!(
            "{} has no routes, so the route controller does not run",
            context.policy.capabilities.name
        );
    };
    if options.cluster_cidrs.is_empty() {
        return tracing::info!("without --cluster-cidr, the route controller does not run");
    }
    queue.trigger().now(cluster::ROUTE_TABLE);
    let pass = async |_| {
        if let Err(error) = reconcile(context, options, table).await {
            tracing::warn!("cannot list the routes: {error}");
        }
        Action::Again(Instant::now() + options.route_period)
    };
    queue.run(&pass).await;
}

async fn reconcile(
    context: &Context,
    options: &Options,
    table: &dyn Routes,
) -> providers::Result<()> {
    let cluster = &context.policy.cluster;
    let existing: BTreeSet<_> = table.list(cluster).await?.into_iter().collect();
    let nodes: Vec<_> = context
        .cluster
        .cache
        .world()
        .nodes
        .values()
        .cloned()
        .collect();
    let wanted = routes::wanted(nodes.iter().map(AsRef::as_ref), &options.cluster_cidrs);
    for route in routes::stale(&existing, &wanted, &options.cluster_cidrs) {
        let Route {
            destination,
            gateway,
        } = route;

        match table.remove(cluster, &route).await {
            Ok(()) => tracing::info!("removed the route to {destination} through {gateway}"),
            Err(error) => tracing::warn!("cannot remove the route to {destination}: {error}"),
        }
    }
    for (node, routes) in wanted {
        let mut faults = Vec::new();
        for route in routes {
            match route {
                Ok(route) if existing.contains(&route) => {}
                Ok(route) => {
                    faults.extend(
                        table
                            .add(cluster, &route)
                            .await
                            .err()
                            .map(|error| error.to_string()),
                    );
                }
                Err(fault) => faults.push(fault),
            }
        }
        if let Err(error) = report(context, node, &faults.join("; ")).await {
            tracing::warn!(node = node.metadata.name, "cannot set {CONDITION}: {error}");
        }
    }
    Ok(())
}

async fn report(context: &Context, known: &Node, fault: &str) -> cluster::Result<()> {
    let cluster = &context.cluster;
    let (status, reason, message) = match fault {
        "" => ("False", "RouteCreated", "its pods have routes"),
        fault => ("True", "NoRouteCreated", fault),
    };
    if !fault.is_empty() {
        cluster
            .record(known, &Notice::of(Event::FailedToCreateRoute, fault))
            .await;
    }
    if known
        .status
        .conditions
        .iter()
        .any(|condition| &*condition.kind == CONDITION && &*condition.status == status)
    {
        return Ok(());
    }
    let live = cluster.read::<Node>(&known.metadata.key()).await?;
    let Some(node) = live.filter(|live| live.metadata.uid == known.metadata.uid) else {
        return Ok(());
    };
    let now = context.clock.now();
    let condition = json!({
        "type": CONDITION,
        "status": status,
        "reason": reason,
        "message": message,
        "lastHeartbeatTime": now,
        "lastTransitionTime": now,
    });
    let operation = match node
        .status
        .conditions
        .iter()
        .position(|condition| &*condition.kind == CONDITION)
    {
        Some(index) => {
            json!({"op": "replace", "path": format!("/status/conditions/{index}"), "value": condition})
        }
        None if node.status.conditions.is_empty() => set("/status/conditions", [condition]),
        None => set("/status/conditions/-", condition),
    };
    cluster
        .patch(&node, Part::Status, vec![operation])
        .await
        .map(drop)
}
