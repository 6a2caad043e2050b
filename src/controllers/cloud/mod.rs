//! The controllers' access to the provider, with lists that all of them share.

mod scheduler;
mod snapshot;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::{Notify, RwLock},
    time::Instant,
};

pub use snapshot::Snapshot;

use self::{scheduler::Scheduler, snapshot::Shared};
use super::cluster::Cache;
use crate::{
    model::{Balancer, Inspection, Inventory, Server},
    plan::{
        account::{Account, ServerIndex},
        balancer::{DeleteReason, Fact, Need, Pace, Read, Write},
    },
    providers::{Error, Priority, Provider, Result, Servers, http::with_unchanged_key},
    runtime::{fence::Fence, lock, locks::KeyedLocks},
};

pub struct Cloud {
    pub provider: Provider,
    pub scheduler: Scheduler,
    fence: Fence,
    balancers: Shared<Inventory>,
    servers: Shared<Arc<ServerIndex>>,
    /// The latest results for single balancers. A list that was begun earlier must not overwrite
    /// them.
    recent_entries: Mutex<BTreeMap<String, (Instant, Option<Balancer>)>>,
    /// When single balancers were last read in place of the list.
    single_reads: Mutex<VecDeque<Instant>>,
    /// By balancer ID, so that the requests of a giver and a taker cannot interleave.
    locks: KeyedLocks<()>,
    /// Each write in progress holds a read lock, so that shutdown can wait for them all.
    writing: RwLock<()>,
    /// When a mark failed, by balancer ID. It may have been applied, so earlier lists may show the
    /// wrong owner.
    failed_marks: Mutex<BTreeMap<String, Instant>>,
    /// Only a list sets this, since one machine can refuse a login while the account is fine.
    credentials_refused: AtomicBool,
    /// A reply suggests that the credentials are refused, or accepted again.
    pub credentials_changed: Notify,
    /// The provider asks for every balancer to be checked again.
    pub recheck: Notify,
}

impl Cloud {
    pub fn new(provider: Provider, fence: Fence) -> Self {
        Self {
            scheduler: Scheduler::new(provider.balancers.clone()),
            provider,
            fence,
            balancers: Shared::new(),
            servers: Shared::new(),
            recent_entries: Mutex::default(),
            single_reads: Mutex::default(),
            locks: KeyedLocks::default(),
            writing: RwLock::new(()),
            failed_marks: Mutex::default(),
            credentials_refused: AtomicBool::new(false),
            credentials_changed: Notify::new(),
            recheck: Notify::new(),
        }
    }

    pub fn pace(&self) -> Duration {
        self.provider.balancers.pace()
    }

    pub fn is_metered(&self) -> bool {
        !self.pace().is_zero()
    }

    /// How often pending work is polled, and how old a list may be that a write relies on.
    pub fn poll_period(&self) -> Duration {
        Duration::from_secs(if self.is_metered() { 3 } else { 1 })
    }

    pub fn credentials_refused(&self) -> bool {
        self.credentials_refused.load(Ordering::Relaxed)
    }

    /// If this reply contradicts `credentials_refused`, triggers a new list and returns the new
    /// value.
    fn note_credentials<T>(&self, reply: &Result<T>) -> Option<bool> {
        let refused = matches!(reply, Err(Error::Denied(_)));
        let is_news = (refused || reply.is_ok()) && refused != self.credentials_refused();
        if is_news {
            self.credentials_changed.notify_one();
        }
        is_news.then_some(refused)
    }

    pub fn pace_now(&self) -> Pace {
        Pace {
            now: Instant::now(),
            metered: self.is_metered(),
            supervised: self.provider.balancers.needs_supervision(),
            credentials_refused: self.credentials_refused(),
            poll_period: self.poll_period(),
            listed: self.known_balancers().map(|list| list.begun),
        }
    }

    pub fn known_balancers(&self) -> Option<Snapshot<Inventory>> {
        self.balancers.latest()
    }

    pub fn known_servers(&self) -> Option<Snapshot<Arc<ServerIndex>>> {
        self.servers.latest()
    }

    pub async fn balancers(&self, need: Need) -> Result<Snapshot<Inventory>> {
        self.balancers_if(|begun| self.is_fresh(begun, need), need.priority)
            .await
    }

    async fn balancers_if(
        &self,
        is_recent_enough: impl Fn(Instant) -> bool,
        priority: Priority,
    ) -> Result<Snapshot<Inventory>> {
        let fetch = async |begun| {
            let listing = self.provider.balancers.list(priority).await;
            if let Some(refused) = self.note_credentials(&listing) {
                self.credentials_refused.store(refused, Ordering::Relaxed);
            }
            let listing = listing?;
            let mut inventory: Inventory = listing.items.into_iter().collect();
            inventory.incomplete = listing.incomplete;
            let mut recent_entries = lock(&self.recent_entries);
            recent_entries.retain(|_, (at, _)| *at > begun);
            lock(&self.failed_marks).retain(|_, at| *at >= begun);
            recent_entries
                .iter()
                .for_each(|(id, (_, balancer))| inventory.set(id, balancer.as_ref()));
            Ok((inventory, listing.cost))
        };
        self.balancers
            .get(is_recent_enough, Duration::ZERO, fetch)
            .await
    }

    pub async fn servers(
        &self,
        servers: &dyn Servers,
        cache: &Cache,
        is_recent_enough: impl Fn(Instant) -> bool,
        priority: Priority,
    ) -> Result<Snapshot<Arc<ServerIndex>>> {
        let fetch = async |_| {
            let by_id = |server: Server| (server.provider_id.clone(), server);
            let listing = servers.list(priority).await?;
            let mut index: ServerIndex = listing.items.into_iter().map(by_id).collect();
            let lacking = (cache.world().nodes.values())
                .filter_map(|node| servers.canonical_id(&node.spec.provider_id))
                .filter(|id| !index.contains_key(id))
                .collect();
            let more = servers
                .find_unlisted(&lacking, priority.once_begun())
                .await?;
            index.extend(more.items.into_iter().map(by_id));
            cache.readmit_listed(&index);
            Ok((Arc::new(index), listing.cost + more.cost))
        };
        // Lists are spaced out so that nodes that join together share one, and more so if a list
        // costs many requests.
        let is_expensive = self.known_servers().is_some_and(|list| list.cost > 3);
        let spacing = Duration::from_secs(if is_expensive { 3 } else { 2 });
        self.servers.get(is_recent_enough, spacing, fetch).await
    }

    pub async fn read(&self, read: &Read, need: Need, cache: &Cache) -> Result<Fact> {
        let provider = &self.provider.balancers;
        let list = async || {
            Ok(Fact::List {
                inventory: self.balancers(need).await?.value,
                fresh: true,
            })
        };
        let entry = async |id: &String| {
            let _guard = self.locks.take(id).await;
            let balancer = provider.get(id, need.priority).await?;
            self.note(id, balancer.as_ref());
            Ok(Fact::Entry {
                id: id.clone(),
                balancer,
            })
        };
        match read {
            Read::AnyList => match self.balancers.latest() {
                Some(list) => Ok(Fact::List {
                    inventory: list.value,
                    fresh: self.is_fresh(list.begun, need),
                }),
                None => list().await,
            },
            Read::FreshEntry(id) if self.single_read_is_cheaper(need) => entry(id).await,
            Read::FreshList | Read::FreshEntry(_) => list().await,
            Read::Schedule(ticket) => {
                Ok(Fact::Schedule(ticket.clone(), self.scheduler.ask(ticket)))
            }
            Read::Confirm(id) => entry(id).await,
            Read::Account => self.account(need, cache).await.map(Fact::Account),
            Read::ListBegunNow => {
                let asked = Instant::now();
                let list = self
                    .balancers_if(|begun| begun >= asked, need.priority)
                    .await?;
                Ok(Fact::ListBegunNow(list.value))
            }
            Read::Inspect { balancer, data } => {
                let _guard = self.locks.take(&balancer.id).await;
                let reply = provider.inspect(balancer, data, need.priority).await;
                self.note_credentials(&reply);
                self.note_inspection(Some(balancer), reply)
            }
        }
    }

    /// Waits for the writes in progress. No new write starts until the returned guard is dropped.
    pub async fn finish_writes(&self) -> impl Sized {
        self.writing.write().await
    }

    /// `reads_since` is when the oldest read that led to the write was begun.
    pub async fn write(&self, write: &Write, reads_since: Instant) -> Result<Fact> {
        let _under_way = self.writing.read().await;
        let _guard = match write.balancer() {
            Some(balancer) => {
                let guard = self.locks.take(&balancer.id).await;
                self.check_owner(balancer)?;
                Some(guard)
            }
            None => None,
        };
        self.fence.check()?;
        let provider = &self.provider.balancers;
        match write {
            // A create must use the credentials that showed the balancer to be absent. Other writes
            // name a balancer, and so fail in the wrong account.
            Write::Create { order } => self.note_inspection(
                None,
                with_unchanged_key(reads_since, provider.create(order)).await,
            ),
            Write::Configure {
                balancer,
                data,
                order,
                ..
            } => self.note_inspection(
                Some(balancer),
                provider.configure(balancer, data, order).await,
            ),
            Write::Mark { balancer, mark, .. } => {
                let marked = provider.mark(balancer, mark).await.inspect_err(|error| {
                    if !matches!(error, Error::Throttled { .. }) {
                        lock(&self.failed_marks).insert(balancer.id.clone(), Instant::now());
                    }
                })?;
                self.note(&marked.id, Some(&marked));
                Ok(Fact::Entry {
                    id: marked.id.clone(),
                    balancer: Some(marked),
                })
            }
            Write::Delete {
                balancer,
                why,
                asked_for,
            } => {
                match why {
                    DeleteReason::Unwanted => provider.delete_and_reserve(balancer, asked_for),
                    _ => provider.delete(balancer),
                }
                .await?;
                Ok(Fact::DeleteAccepted)
            }
        }
    }

    /// Fails if another round of this process has changed the mark since the write was planned.
    fn check_owner(&self, planned: &Balancer) -> Result<()> {
        let (id, Some(list)) = (&planned.id, self.balancers.latest()) else {
            return Ok(());
        };
        let read_at = lock(&self.recent_entries)
            .get(id)
            .map_or(list.begun, |(at, _)| list.begun.max(*at));
        let in_doubt = lock(&self.failed_marks)
            .get(id)
            .is_some_and(|at| *at > read_at);
        if in_doubt
            || list
                .value
                .get(id)
                .is_some_and(|it| it.owner != planned.owner)
        {
            return Err(Error::Busy(format!(
                "the mark of balancer {id} has just changed"
            )));
        }
        Ok(())
    }

    fn is_fresh(&self, begun: Instant, need: Need) -> bool {
        begun.elapsed() < need.max_age && lock(&self.failed_marks).values().all(|at| begun >= *at)
    }

    /// Whether to read one balancer by ID. That is done until such reads together would cost as
    /// much as the list.
    fn single_read_is_cheaper(&self, need: Need) -> bool {
        let Some(list) = self
            .balancers
            .latest()
            .filter(|list| !self.is_fresh(list.begun, need))
        else {
            return false;
        };
        let mut reads = lock(&self.single_reads);
        reads.retain(|at| at.elapsed() < self.poll_period());
        let cheaper = reads.len() + 1 < list.cost as usize;
        reads.extend(cheaper.then(Instant::now));
        cheaper
    }

    pub async fn account(&self, need: Need, cache: &Cache) -> Result<Account> {
        let Some(servers) = &self.provider.servers else {
            return Ok(Account::Proven);
        };
        let asked = Instant::now();
        let is_recent_enough = |begun: Instant| begun >= asked;
        let list = self
            .servers(&**servers, cache, is_recent_enough, need.priority)
            .await?;
        Ok(cache.account(&**servers, &list.value))
    }

    fn note_inspection(
        &self,
        before: Option<&Balancer>,
        reply: Result<Inspection>,
    ) -> Result<Fact> {
        match (&reply, before) {
            // An inspection that only repeats the entry it was given is not a fresh read of it.
            (Ok(inspection), before) if before != Some(&inspection.balancer) => {
                self.note(&inspection.balancer.id, Some(&inspection.balancer))
            }
            (Err(Error::NotFound(_)), Some(before)) => self.note(&before.id, None),
            _ => {}
        }
        reply.map(Fact::Inspection)
    }

    fn note(&self, id: &str, balancer: Option<&Balancer>) {
        lock(&self.recent_entries).insert(id.into(), (Instant::now(), balancer.cloned()));
        self.balancers
            .amend(|inventory| inventory.set(id, balancer));
    }
}
