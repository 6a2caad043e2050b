//! The node lifecycle controller: taints nodes whose server is off, and deletes those whose server
//! is gone. A Ready node is never deleted, and only leaves the balancers.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use tokio::time::Instant;

use super::{
    Context, Options,
    cluster::{self, Part, set},
};
use crate::{
    api::{
        events::Event,
        names,
        objects::{Key, Node},
    },
    plan::{
        account::ServerIndex,
        lifecycle::{Deletions, Finding, assess, has_kept_its_addresses},
        members::Unusable,
        node::with_shutdown_taint,
        notice::Notice,
    },
    providers::{self, Priority, Servers},
    runtime::{lock, queue::Action},
};

/// A request about one server is sent at most once in this many periods.
const PERIODS_BETWEEN_QUESTIONS: u32 = 6;

pub struct Controller<'a> {
    context: &'a Context,
    options: &'a Options,
    watched: Mutex<BTreeMap<Key, Watched>>,
    deletions: Mutex<Deletions>,
}

struct Watched {
    uid: String,
    /// When the node was first watched. An earlier list may simply lack its new server.
    since: Instant,
    last_asked: Option<Instant>,
}

enum Verdict<'a> {
    Leave,
    Off,
    Gone(Permit<'a>),
    Warn(Notice),
}

/// One of the deletions that `--max-node-deletions` allows. It is taken before the cloud is asked,
/// so that many gone servers cost few requests. It is given back unless the Node is deleted.
struct Permit<'a> {
    deletions: &'a Mutex<Deletions>,
    used: bool,
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if !self.used {
            lock(self.deletions).release();
        }
    }
}

impl<'a> Controller<'a> {
    pub fn new(context: &'a Context, options: &'a Options) -> Self {
        Self {
            context,
            options,
            watched: Mutex::default(),
            deletions: Mutex::default(),
        }
    }

    pub async fn reconcile(&self, key: Key) -> Action {
        let Some(servers) = self.context.cloud.provider.servers.as_deref() else {
            return Action::Done;
        };
        let node = self.context.cluster.cache.world().nodes.get(&key).cloned();
        let ours =
            node.and_then(|node| Some((servers.canonical_id(&node.spec.provider_id)?, node)));
        let result = match ours {
            Some((id, node)) if !node.is_ready() => self.monitor(&node, &id, servers).await,
            Some((id, node)) => {
                let checked = async {
                    self.taint(&node, false).await?;
                    self.check_ready(&node, &id, servers).await
                };
                checked.await.map(|()| Action::Done)
            }
            None => {
                lock(&self.watched).remove(&key);
                Ok(Action::Done)
            }
        };
        result.unwrap_or_else(Action::from)
    }

    /// The time between checks. On a rate-limited cloud, all NotReady nodes together use about one
    /// `--sweep-share`.
    fn period(&self) -> Duration {
        let cloud = &self.context.cloud;
        let cost = cloud.known_servers().map_or(1, |list| list.cost);
        self.options
            .monitor_period
            .max(cloud.pace() * cost * 11 / 10)
    }

    async fn monitor(
        &self,
        node: &Node,
        id: &str,
        servers: &dyn Servers,
    ) -> cluster::Result<Action> {
        let (cloud, cluster) = (&self.context.cloud, &self.context.cluster);
        let (period, since) = (self.period(), self.watch(node));
        let list = cloud
            .servers(
                servers,
                &cluster.cache,
                |begun| begun.elapsed() < period,
                Priority::Poll,
            )
            .await;
        let verdict = match &list {
            Ok(list) => {
                self.judge(node, id, servers, &list.value, list.begun >= since)
                    .await
            }
            Err(error) => Err(error.clone()),
        };
        match verdict.unwrap_or_else(|error| {
            let message = format!("cannot check the node's server: {error}");
            Verdict::Warn(Notice::of(Event::CloudError, message))
        }) {
            Verdict::Leave => {}
            Verdict::Off => self.taint(node, true).await?,
            Verdict::Gone(permit) => self.delete(node, id, permit).await?,
            Verdict::Warn(notice) => cluster.record(node, &notice).await,
        }
        Ok(Action::Again(
            list.map_or_else(|_| Instant::now(), |list| list.begun) + self.period(),
        ))
    }

    /// Checks that a Ready node's server exists. It runs after each periodic list of servers, and
    /// costs no request unless that list lacks the server.
    async fn check_ready(
        &self,
        node: &Node,
        id: &str,
        servers: &dyn Servers,
    ) -> cluster::Result<()> {
        let (cloud, cluster) = (&self.context.cloud, &self.context.cluster);
        let key = node.metadata.key();
        let Some(known) = cloud.known_servers() else {
            return Ok(());
        };
        if known.value.contains_key(id) {
            lock(&self.watched).remove(&key);
            return self.label_as_gone(node, false).await;
        }
        let since = self.watch(node);
        let list = cloud.servers(servers, &cluster.cache, |it| it >= since, Priority::Poll);
        let Ok(list) = list.await.map(|it| it.value) else {
            return Ok(());
        };
        let is_still_ready =
            (cluster.cache.world().nodes.get(&key)).is_some_and(|it| it.is_ready());
        let account = || cluster.cache.account(servers, &list);
        let is_gone = is_still_ready
            && assess(node, id, &list, true, account) == Finding::LooksGone
            && (node.metadata.labels.contains_key(names::SERVER_GONE_LABEL)
                || self.may_ask(node) && matches!(servers.exists(id).await, Ok(false)));
        if !is_gone {
            return Ok(());
        }
        self.forget_question(node);
        let message = format!(
            "its server {id} no longer exists, and a provider ID cannot be changed: if the server was made anew, delete this Node and restart its kubelet"
        );
        (cluster.record(node, &Notice::of(Event::ServerGone, message))).await;
        (self.label_as_gone(node, !has_kept_its_addresses(node, &list))).await
    }

    async fn label_as_gone(&self, known: &Node, is_gone: bool) -> cluster::Result<()> {
        let label = names::SERVER_GONE_LABEL;
        if known.metadata.labels.contains_key(label) == is_gone {
            return Ok(());
        }
        let Some(node) = self.live(known).await? else {
            return Ok(());
        };
        let mut labels = node.metadata.labels.clone();
        labels.remove(label);
        labels.extend(is_gone.then(|| (label.into(), "true".into())));
        let operations = vec![set("/metadata/labels", labels)];
        (self
            .context
            .cluster
            .patch(&node, Part::Main, operations)
            .await)
            .map(drop)
    }

    fn watch(&self, node: &Node) -> Instant {
        let mut watched = lock(&self.watched);
        let new = || Watched {
            uid: node.metadata.uid.clone(),
            since: Instant::now(),
            last_asked: None,
        };
        let entry = watched.entry(node.metadata.key()).or_insert_with(new);
        if entry.uid != node.metadata.uid {
            *entry = new();
        }
        entry.since
    }

    fn may_ask(&self, node: &Node) -> bool {
        let pause = self.period() * PERIODS_BETWEEN_QUESTIONS;
        let mut watched = lock(&self.watched);
        let entry = watched.get_mut(&node.metadata.key());
        let due = entry.filter(|entry| {
            entry
                .last_asked
                .is_none_or(|asked| asked.elapsed() >= pause)
        });
        due.map(|entry| entry.last_asked = Some(Instant::now()))
            .is_some()
    }

    /// Allows the next request about this node at once, after an answer that was acted on or never
    /// came.
    fn forget_question(&self, node: &Node) {
        if let Some(entry) = lock(&self.watched).get_mut(&node.metadata.key()) {
            entry.last_asked = None;
        }
    }

    async fn judge(
        &self,
        node: &Node,
        id: &str,
        servers: &dyn Servers,
        list: &ServerIndex,
        list_is_newer: bool,
    ) -> providers::Result<Verdict<'_>> {
        let account = || self.context.cluster.cache.account(servers, list);
        let verdict = match assess(node, id, list, list_is_newer, account) {
            Finding::Unproven => {
                let message = format!(
                    "{id} is not listed, but nor is any other server of this cluster: are the credentials for another account?"
                );
                return Ok(Verdict::Warn(Notice::of(Event::AccountUnproven, message)));
            }
            Finding::LooksOff(server) if self.may_ask(node) => servers
                .is_shut_down(server)
                .await
                .map(|off| off.then_some(Verdict::Off)),
            Finding::LooksGone => match self.reserve_deletion() {
                Some(permit) if self.may_ask(node) => {
                    let exists = servers.exists(id).await;
                    exists.map(|exists| (!exists).then_some(Verdict::Gone(permit)))
                }
                Some(_) => return Ok(Verdict::Leave),
                None => {
                    self.context
                        .cluster
                        .leave_out(&node.metadata.name, Unusable::ServerGone)
                        .await;
                    let message = format!(
                        "{id} is not listed, but --max-node-deletions is reached, so the node is deleted later"
                    );
                    return Ok(Verdict::Warn(Notice::of(Event::DeletionDeferred, message)));
                }
            },
            Finding::Nothing | Finding::LooksOff(_) => return Ok(Verdict::Leave),
        };
        if !matches!(verdict, Ok(None)) {
            self.forget_question(node);
        }
        verdict.map(|verdict| verdict.unwrap_or(Verdict::Leave))
    }

    fn reserve_deletion(&self) -> Option<Permit<'_>> {
        let (deletions, max) = (&self.deletions, self.options.max_node_deletions);
        let is_allowed = lock(deletions).reserve(max, Instant::now());
        is_allowed.then(|| Permit {
            deletions,
            used: false,
        })
    }

    async fn delete(&self, known: &Node, id: &str, mut permit: Permit<'_>) -> cluster::Result<()> {
        let cluster = &self.context.cluster;
        let live = self.live(known).await?;
        let Some(node) = live.filter(|node| !node.metadata.is_deleting()) else {
            return Ok(());
        };
        let notice = Notice::of(
            Event::DeletingNode,
            format!("its server {id} no longer exists"),
        );
        cluster.record(&node, &notice).await;
        let deleted = cluster.delete(&node).await;
        // A delete whose reply was lost has used its permit too.
        permit.used = deleted.is_ok() || !matches!(self.live(known).await, Ok(Some(_)));
        deleted
    }

    async fn taint(&self, known: &Node, tainted: bool) -> cluster::Result<()> {
        if known.has_taint(names::SHUTDOWN_TAINT) == tainted {
            return Ok(());
        }
        let Some(node) = self.live(known).await? else {
            return Ok(());
        };
        let taints = with_shutdown_taint(&node, tainted).spec.taints;
        self.context
            .cluster
            .patch(&node, Part::Main, vec![set("/spec/taints", taints)])
            .await
            .map(drop)
    }

    /// Reads the node from the API server. `None` if it was replaced, or its readiness has changed.
    async fn live(&self, known: &Node) -> cluster::Result<Option<Node>> {
        let live = self
            .context
            .cluster
            .read::<Node>(&known.metadata.key())
            .await?;
        Ok(live.filter(|live| {
            live.metadata.uid == known.metadata.uid && live.is_ready() == known.is_ready()
        }))
    }
}
