//! The node controller: initialises new nodes, and keeps the addresses of the others.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use tokio::time::Instant;

use super::{
    Context,
    cluster::{self, Part, set},
};
use crate::{
    api::{
        events::Event,
        names,
        objects::{Key, Node},
    },
    model::Server,
    plan::{node, notice::Notice},
    providers::{Error, Priority, Servers},
    runtime::{lock, queue::Action},
};

const SHORTEST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

pub struct Controller<'a> {
    context: &'a Context,
    /// The UID of each node that awaits initialisation, and when it was first seen.
    seen: Mutex<BTreeMap<Key, (String, Instant)>>,
}

impl<'a> Controller<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            seen: Mutex::default(),
        }
    }

    pub async fn reconcile(&self, key: Key) -> Action {
        let node = self.context.cluster.cache.world().nodes.get(&key).cloned();
        let is_new = node
            .as_ref()
            .is_some_and(|node| node.has_taint(names::UNINITIALIZED_TAINT));
        if !is_new {
            lock(&self.seen).remove(&key);
        }
        let Some(node) = node else {
            return Action::Done;
        };
        match self.context.cloud.provider.servers.as_deref() {
            Some(servers) if is_new => self.initialise(&node, servers).await,
            Some(servers) => self.refresh(&node, servers).await,
            None => {
                if let Some(notice) = node::missing_address(&node) {
                    self.warn(&node, notice).await;
                }
                self.apply(&node, None).await.unwrap_or(Action::Done)
            }
        }
    }

    async fn initialise(&self, node: &Node, servers: &dyn Servers) -> Action {
        let id = servers.canonical_id(&node.spec.provider_id);
        if id.is_none() && !node.spec.provider_id.is_empty() {
            let message = format!(
                "{} is another provider's ID, so Mooring ignores the node",
                node.spec.provider_id
            );
            self.warn(node, Notice::of(Event::ForeignProviderID, message))
                .await;
            return Action::Done;
        }
        let seen = self.first_seen(node);
        // A provider ID can never be changed, so it is never taken from a list older than the node.
        // A node that keeps failing to match accepts ever older lists, so that all such nodes share
        // them.
        let cloud = &self.context.cloud;
        let longest =
            LONGEST_RETRY.max(cloud.pace() * 5 * cloud.known_servers().map_or(0, |list| list.cost));
        let retry_interval = |begun: Instant| {
            begun
                .saturating_duration_since(seen)
                .clamp(SHORTEST_RETRY, longest)
        };
        let is_first_try = cloud.known_servers().is_none_or(|list| list.begun < seen);
        let priority = if is_first_try {
            Priority::Urgent
        } else {
            Priority::Poll
        };
        let list = match cloud
            .servers(
                servers,
                &self.context.cluster.cache,
                |begun| begun >= seen && begun.elapsed() < retry_interval(begun),
                priority,
            )
            .await
        {
            Ok(list) => list,
            Err(Error::Throttled { retry_in }) => return Action::Again(Instant::now() + retry_in),
            Err(error) => {
                self.warn(node, Notice::of(Event::CloudError, error.to_string()))
                    .await;
                return Action::Failed;
            }
        };
        let account = || self.context.cluster.cache.account(servers, &list.value);
        let applied = match node::server_of(node, id.as_deref(), &list.value, account) {
            Ok(server) => self.apply(node, Some(server)).await,
            Err(notice) => self.warn(node, notice).await,
        };
        applied.unwrap_or(Action::Again(list.begun + retry_interval(list.begun)))
    }

    fn first_seen(&self, node: &Node) -> Instant {
        let mut seen = lock(&self.seen);
        let entry = seen
            .entry(node.metadata.key())
            .or_insert_with(|| (String::new(), Instant::now()));
        if entry.0 != node.metadata.uid {
            *entry = (node.metadata.uid.clone(), Instant::now());
        }
        entry.1
    }

    /// Updates an initialised node from the cached list of servers, at no cost in requests.
    async fn refresh(&self, node: &Node, servers: &dyn Servers) -> Action {
        let id = servers.canonical_id(&node.spec.provider_id);
        if id.is_none() && !node.spec.provider_id.is_empty() {
            return Action::Done;
        }
        let list = self.context.cloud.known_servers();
        let server = list.as_ref().and_then(|list| {
            let account = || self.context.cluster.cache.account(servers, &list.value);
            node::server_of(node, id.as_deref(), &list.value, account).ok()
        });
        self.apply(node, server).await.unwrap_or(Action::Done)
    }

    /// Updates the node from its server. Returns `None` if it recorded a warning instead.
    async fn apply(&self, node: &Node, server: Option<&Server>) -> Option<Action> {
        match node::reconcile(node, server) {
            Err(notice) => self.warn(node, notice).await,
            Ok(wanted) if is_same(node, &wanted) => Some(Action::Done),
            Ok(_) => Some(
                self.write(node, server)
                    .await
                    .map_or_else(Action::from, |()| Action::Done),
            ),
        }
    }

    /// The taint is removed last, so that pods land only on a node that has its addresses.
    async fn write(&self, known: &Node, server: Option<&Server>) -> cluster::Result<()> {
        let cluster = &self.context.cluster;
        let live = cluster.read::<Node>(&known.metadata.key()).await?;
        let mut node = live
            .filter(|live| is_same(known, live))
            .ok_or(cluster::Error::Stale)?;
        let wanted = node::reconcile(&node, server).map_err(|_| cluster::Error::Stale)?;
        if wanted.status.addresses != node.status.addresses {
            node = cluster
                .patch(
                    &node,
                    Part::Status,
                    vec![set("/status/addresses", &wanted.status.addresses)],
                )
                .await?;
        }
        if (&wanted.metadata.labels, &wanted.spec) != (&node.metadata.labels, &node.spec) {
            let operations = vec![
                set("/metadata/labels", &wanted.metadata.labels),
                set("/spec/providerID", &wanted.spec.provider_id),
                set("/spec/taints", &wanted.spec.taints),
            ];
            cluster.patch(&node, Part::Main, operations).await?;
        }
        if known.has_taint(names::UNINITIALIZED_TAINT) {
            cluster
                .record(known, &Notice::of(Event::Synced, "the node is initialised"))
                .await;
        }
        Ok(())
    }

    async fn warn(&self, node: &Node, notice: Notice) -> Option<Action> {
        self.context.cluster.record(node, &notice).await;
        None
    }
}

fn is_same(a: &Node, b: &Node) -> bool {
    a.metadata.equals_ignoring_version(&b.metadata)
        && a.spec == b.spec
        && a.status.addresses == b.status.addresses
}
