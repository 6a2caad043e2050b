//! `mooring drain`. It only labels the node and reads statuses. The controllers update the
//! balancers.

use std::{collections::BTreeMap, process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context as _, bail, ensure};
use futures::future::try_join;
use kube::Client;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    connect,
    flags::{Drain, Flags},
    output::{self, count},
};
use crate::{
    api::{
        names::DRAIN_LABEL,
        objects::{EndpointSlice, Key, Kind, Node, Object},
    },
    controllers::cluster::{ApiServer, Part, client::Remote, set, watch::list},
    plan::{
        drain::{self, Progress},
        members::drain_receipt,
        world::World,
    },
};

const POLL: Duration = Duration::from_secs(1);
const MOST_NAMED: usize = 10;

struct Cluster {
    client: Client,
    server: Remote,
}

pub async fn run(flags: &Flags, request: &Drain) -> anyhow::Result<ExitCode> {
    let (client, route) = connect::cluster(flags)?;
    let server = Remote::new(client.clone(), route);
    let cluster = Cluster { client, server };
    let name = &request.node;
    let node = (cluster.node(name).await?).with_context(|| {
        format!("node {name} does not exist: kubectl get nodes lists those that do")
    })?;
    let is_draining = drain_receipt(&node).is_some();
    if request.undo {
        undo(&cluster, &node, is_draining).await?;
        return Ok(ExitCode::SUCCESS);
    }
    let world = cluster.world().await?;
    let node = match is_draining {
        true => node,
        false => begin(&cluster, &world, &node, request.force).await?,
    };
    wait(&cluster, world, &node, request).await?;
    Ok(ExitCode::SUCCESS)
}

async fn undo(cluster: &Cluster, node: &Node, is_draining: bool) -> anyhow::Result<()> {
    let name = &node.metadata.name;
    if !is_draining {
        return output::print(&[format!("Node {name} is not drained.")]);
    }
    cluster.remove_label(node).await?;
    output::print(&[format!("Node {name} is being added back to the balancers.")])
}

/// Labels the node, and returns it as labelled.
async fn begin(cluster: &Cluster, world: &World, node: &Node, force: bool) -> anyhow::Result<Node> {
    if force {
        return cluster.add_label(node).await;
    }
    require_other_backends(world, node)?;
    let labelled = cluster.add_label(node).await?;
    // Of two drains that start together, at least one now sees the other's label. Node changes
    // reach balancers in batches, which leaves time to back out.
    if let Err(error) = check_again(cluster, world.clone(), node).await {
        cluster.remove_label(node).await?;
        return Err(error);
    }
    Ok(labelled)
}

fn require_other_backends(world: &World, node: &Node) -> anyhow::Result<()> {
    let name = &node.metadata.name;
    let last = drain::last_backend_of(world, name);
    ensure!(
        last.is_empty(),
        "node {name} is the last backend of {}: add a node or a pod elsewhere, or pass --force",
        abridged(&last)
    );
    Ok(())
}

/// `node` is the node as it was before it was labelled.
async fn check_again(cluster: &Cluster, mut world: World, node: &Node) -> anyhow::Result<()> {
    world.nodes = cluster.all().await?;
    (world.nodes).insert(node.metadata.key(), Arc::new(node.clone()));
    require_other_backends(&world, node).context("another node left as this drain began")
}

/// Waits until the node is out of every balancer, and then for its connections.
async fn wait(
    cluster: &Cluster,
    mut world: World,
    node: &Node,
    request: &Drain,
) -> anyhow::Result<()> {
    let progress = wait_until_out(cluster, &mut world, node, request.timeout).await?;
    let name = &node.metadata.name;
    output::print(&[format!("Node {name} is out of every balancer.")])?;
    if progress.connections.is_empty() {
        return Ok(());
    }
    let last =
        wait_for_connections(cluster, &mut world, node, progress, request.grace_period).await?;
    output::print(&[describe_connections(&last, name)])
}

async fn wait_until_out(
    cluster: &Cluster,
    world: &mut World,
    node: &Node,
    timeout: Duration,
) -> anyhow::Result<Progress> {
    let (name, began) = (&node.metadata.name, Instant::now());
    let (mut shown, mut waiting) = (Vec::new(), Vec::new());
    loop {
        let lines = match poll(cluster, world, node).await? {
            Ok(progress) if progress.waiting.is_empty() => return Ok(progress),
            Ok(progress) => {
                waiting = (progress.waiting.iter().map(|(key, _)| key.to_string())).collect();
                describe(&progress)
            }
            Err(retrying) => vec![retrying],
        };
        print_news(&mut shown, lines)?;
        if began.elapsed() >= timeout {
            bail!(
                "after {timeout:?}, node {name} may still be in {}: check that Mooring is running. The drain continues: run this again to wait, or with --undo to cancel it",
                abridged(&waiting)
            );
        }
        sleep(POLL).await;
    }
}

/// Returns the last progress that it read.
async fn wait_for_connections(
    cluster: &Cluster,
    world: &mut World,
    node: &Node,
    mut progress: Progress,
    grace_period: Duration,
) -> anyhow::Result<Progress> {
    let (began, mut shown) = (Instant::now(), Vec::new());
    let open = progress.open_connections();
    if open > 0 && !grace_period.is_zero() {
        let open = count(open, "open connection");
        output::print(&[format!("Waiting up to {grace_period:?} for {open}.")])?;
    }
    while progress.open_connections() > 0 && began.elapsed() < grace_period {
        sleep(POLL).await;
        match poll(cluster, world, node).await? {
            Ok(latest) if latest.waiting.is_empty() => progress = latest,
            // The count would lack the balancers that have not reported on this drain yet.
            Ok(_) => {}
            Err(retrying) => print_news(&mut shown, vec![retrying])?,
        }
    }
    Ok(progress)
}

/// Reads the drain's progress. The inner error is temporary, and is shown before the next try: the
/// API server may be on a node that is being upgraded too.
async fn poll(
    cluster: &Cluster,
    world: &mut World,
    node: &Node,
) -> anyhow::Result<Result<Progress, String>> {
    let name = &node.metadata.name;
    let (live, balancers) = match try_join(cluster.node(name), cluster.all()).await {
        Ok(read) => read,
        Err(error) => return Ok(Err(format!("Retrying: {error:#}"))),
    };
    world.balancers = balancers;
    let live = live.with_context(|| format!("node {name} was deleted during the drain"))?;
    ensure!(
        drain_receipt(&live) == drain_receipt(node),
        "the drain of node {name} was undone"
    );
    Ok(Ok(drain::progress(world, node)))
}

fn print_news(shown: &mut Vec<String>, lines: Vec<String>) -> anyhow::Result<()> {
    let news: Vec<_> = lines.iter().filter(|it| !shown.contains(*it)).collect();
    output::print(&news)?;
    *shown = lines;
    Ok(())
}

fn describe_connections(progress: &Progress, node: &str) -> String {
    let holders = progress.connections.iter().filter(|(_, open)| *open > 0);
    let holders: Vec<_> = holders
        .map(|(key, open)| format!("{open} through {key}"))
        .collect();
    match progress.open_connections() {
        0 => format!("Node {node} has no open connection left."),
        open => format!(
            "Node {node} has {} left: {}.",
            count(open, "open connection"),
            abridged(&holders)
        ),
    }
}

fn describe(progress: &Progress) -> Vec<String> {
    let total = count(progress.finished + progress.waiting.len(), "balancer");
    let hindered = (progress.waiting.iter())
        .filter_map(|(key, cause_of_delay)| Some(format!("{key} {}.", cause_of_delay.as_ref()?)));
    let summary = format!("{} of {total} done.", progress.finished);
    [summary].into_iter().chain(hindered).collect()
}

fn abridged(names: &[String]) -> String {
    match names.split_at_checked(MOST_NAMED) {
        _ if names.is_empty() => "a balancer".into(),
        Some((first, others @ [_, ..])) => {
            format!("{} and {} more", first.join(", "), others.len())
        }
        _ => names.join(", "),
    }
}

fn label_pointer() -> String {
    format!("/metadata/labels/{}", DRAIN_LABEL.replace('/', "~1"))
}

impl Cluster {
    async fn node(&self, name: &str) -> anyhow::Result<Option<Node>> {
        let node = self.server.get(Kind::Node, &Key::new("", name)).await?;
        Ok(node.map(serde_json::from_value).transpose()?)
    }

    async fn add_label(&self, node: &Node) -> anyhow::Result<Node> {
        // New for each drain, so that a status from an earlier one cannot pass for this one's.
        let value = format!("{:08x}", fastrand::u32(..));
        let labelling = match node.metadata.labels.is_empty() {
            true => set("/metadata/labels", json!({DRAIN_LABEL: value})),
            false => set(&label_pointer(), value),
        };
        self.patch(node, labelling).await
    }

    async fn remove_label(&self, node: &Node) -> anyhow::Result<Node> {
        let removal = json!({"op": "remove", "path": label_pointer()});
        self.patch(node, removal).await
    }

    async fn patch(&self, node: &Node, operation: Value) -> anyhow::Result<Node> {
        let key = node.metadata.key();
        let patched = self
            .server
            .patch(Kind::Node, &key, Part::Main, vec![operation]);
        Ok(serde_json::from_value(patched.await?)?)
    }

    async fn all<T: Object>(&self) -> anyhow::Result<BTreeMap<Key, Arc<T>>> {
        let objects = list::<T>(&self.client).await?.into_iter();
        Ok(objects.map(|it| (it.meta().key(), Arc::new(it))).collect())
    }

    async fn world(&self) -> anyhow::Result<World> {
        let slices = list::<EndpointSlice>(&self.client).await?;
        let summary = |it: &EndpointSlice| Some((it.metadata.key(), it.summary()?));
        Ok(World {
            endpoints: slices.iter().filter_map(summary).collect(),
            balancers: self.all().await?,
            services: self.all().await?,
            nodes: self.all().await?,
            ..World::default()
        })
    }
}
