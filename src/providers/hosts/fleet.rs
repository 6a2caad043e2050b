//! The one task that talks to the hosts. Requests that wait together share a survey and a write.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout_at},
};

use super::{
    change::{Change, Context},
    health::{self, Health},
    host::{Host, Written},
    ledger::{self, Ledger},
    rank,
    session::Access,
    settings::Settings,
    shares::Capacity,
    view::{self, View},
};
use crate::providers::{Error, Result};

/// How often the leader looks for a host that has come back, or has drifted.
const CARE_PERIOD: Duration = Duration::from_secs(3);
/// How old a survey may be for a routine look at one balancer.
const ROUTINE_AGE: Duration = Duration::from_secs(3);
/// Longer than the hosts take to agree which of them is active.
pub const ELECTION_TIME: Duration = Duration::from_secs(3);
const WRITE_ATTEMPTS: u64 = 8;
const LARGEST_BATCH: usize = 4096;

pub enum Job {
    /// A survey that begins now.
    Survey,
    /// A survey with the health of one balancer. A routine one may be a few seconds old.
    Inspect {
        id: String,
        routine: bool,
    },
    Change(Box<Change>),
}

type Reply = oneshot::Sender<Result<Arc<View>>>;
pub type Request = (Job, Reply);

pub struct Fleet {
    settings: Arc<Settings>,
    access: Access,
    hosts: Vec<Host>,
    /// The result of the last survey or write.
    view: Option<(Instant, Result<Arc<View>>)>,
    health: Arc<Health>,
    /// When the health of all balancers was last read.
    health_read: Option<Instant>,
    /// Since when the number of active hosts has been other than one.
    unsettled_since: Option<Instant>,
}

impl Fleet {
    pub fn new(settings: Arc<Settings>, access: Access) -> Self {
        Self {
            hosts: settings.machines.iter().cloned().map(Host::new).collect(),
            settings,
            access,
            view: None,
            health: Arc::default(),
            health_read: None,
            unsettled_since: None,
        }
    }

    /// Ends when the provider is dropped.
    pub async fn serve(mut self, mut requests: mpsc::UnboundedReceiver<Request>) {
        let mut next_care = Instant::now();
        loop {
            let mut batch = Vec::new();
            let receiving = requests.recv_many(&mut batch, LARGEST_BATCH);
            if timeout_at(next_care, receiving).await == Ok(0) {
                return;
            }
            let is_due = Instant::now() >= next_care;
            self.answer(batch, is_due && self.access.fence.check().is_ok())
                .await;
            if is_due {
                next_care = Instant::now() + CARE_PERIOD;
            }
        }
    }

    async fn answer(&mut self, batch: Vec<Request>, takes_care: bool) {
        let is_recent = |at: Option<Instant>| at.is_some_and(|at| at.elapsed() < ROUTINE_AGE);
        let mut needs_survey = takes_care;
        let (mut needs_all_health, mut inspected) = (false, Vec::new());
        let (mut looks, mut changes, mut writers) = (Vec::new(), Vec::new(), Vec::new());
        for (job, reply) in batch {
            match job {
                Job::Survey => needs_survey = true,
                Job::Inspect { routine: true, .. } => {
                    needs_all_health |= !is_recent(self.health_read);
                }
                Job::Inspect { id, .. } => inspected.push(id),
                Job::Change(change) => {
                    changes.push(*change);
                    writers.push(reply);
                    continue;
                }
            }
            looks.push(reply);
        }
        if needs_survey || needs_all_health || !inspected.is_empty() || !changes.is_empty() {
            self.survey().await;
            if needs_all_health {
                self.read_all_health().await;
            } else {
                self.read_health(inspected.iter()).await;
            }
            self.update_view();
        }
        for reply in looks {
            let _ = reply.send(self.view());
        }
        if takes_care || !changes.is_empty() {
            let mut verdicts = vec![Ok(()); changes.len()];
            let outcome = self.write(&changes, &mut verdicts).await;
            if !changes.is_empty() {
                // Only now can it be told which balancers did not load, and what is draining.
                self.survey().await;
                self.read_health(changes.iter().map(|it| &it.id)).await;
            }
            self.update_view();
            for (reply, verdict) in writers.into_iter().zip(verdicts) {
                let _ = reply.send(verdict.and(outcome.clone()).and_then(|()| self.view()));
            }
        }
    }

    fn view(&self) -> Result<Arc<View>> {
        let latest = self.view.as_ref().map(|(_, view)| view.clone());
        latest.unwrap_or_else(|| Err(view::trouble(&self.hosts)))
    }

    fn update_view(&mut self) {
        let active = self.hosts.iter().filter(|it| it.is_active()).count();
        let running = self.hosts.iter().filter_map(Host::report);
        let has_begun = running.clone().any(|it| !it.release.is_empty());
        self.unsettled_since =
            (active != 1 && has_begun).then(|| self.unsettled_since.unwrap_or_else(Instant::now));
        let is_unsettled = (self.unsettled_since).is_some_and(|it| it.elapsed() > ELECTION_TIME);
        let view = View::new(
            self.settings.clone(),
            self.ledger(),
            &self.hosts,
            self.health.clone(),
            is_unsettled,
        );
        self.view = Some((Instant::now(), view.map(Arc::new)));
    }

    fn ledger(&self) -> Ledger {
        let copies = self.hosts.iter().filter_map(|it| it.remembered.as_ref());
        let mut ledger = Ledger::merged(copies);
        let listed: BTreeSet<_> = self.hosts.iter().map(Host::address).collect();
        ledger.host_keys.retain(|host, _| listed.contains(host));
        ledger
    }

    async fn survey(&mut self) {
        let (mut ledger, access) = (self.ledger(), &self.access);
        let patience = self.hosts.iter().all(|it| it.session().is_none());
        let surveys = self.hosts.iter_mut().map(|host| {
            let pinned = ledger.host_keys.remove(&host.address());
            host.survey(access, pinned.map(|it| it.value), patience)
        });
        join_all(surveys).await;
        // A login with no pin gets the key that the host prefers, and it may have the pinned one too.
        let unmet: Vec<_> = self.hosts.iter().map(|it| self.unmet_pin(it)).collect();
        let doubted = self.hosts.iter_mut().zip(unmet);
        join_all(doubted.filter_map(|(host, pin)| Some(host.survey_again(access, pin?)))).await;
        let verdicts: Vec<_> = self.hosts.iter().map(|it| self.trusts(it)).collect();
        for (host, is_trusted) in self.hosts.iter_mut().zip(verdicts) {
            host.judge(is_trusted);
        }
        self.pin_keys();
    }

    /// A new process learns the pins from the hosts, so each is checked against every ledger.
    fn trusts(&self, host: &Host) -> bool {
        host.session().is_some() && self.unmet_pin(host).is_none()
    }

    fn unmet_pin(&self, host: &Host) -> Option<String> {
        let session = host.session().filter(|it| !it.is_vouched_for)?;
        let ledgers = self.hosts.iter().filter_map(|it| it.stored.as_ref());
        let pins = ledgers.filter_map(|it| it.host_keys.get(&host.address()));
        let mut pins = pins.map(|pin| &pin.value);
        pins.find(|pin| **pin != session.host_key).cloned()
    }

    fn pin_keys(&mut self) {
        let ledger = self.ledger();
        for host in &mut self.hosts {
            let (address, key) = (host.address(), host.session().map(|it| it.host_key.clone()));
            let pinned = ledger.host_keys.get(&address).map(|it| &it.value);
            let new = key.filter(|key| pinned != Some(key));
            if let Some((key, remembered)) = new.zip(host.remembered.as_mut()) {
                let pin = ledger.stamped(key, Timestamp::now());
                remembered.host_keys.insert(address, pin);
            }
        }
    }

    async fn read_all_health(&mut self) {
        self.health = Arc::new(self.ask_for_health(&[]).await);
        self.health_read = Some(Instant::now());
    }

    async fn read_health(&mut self, ids: impl Iterator<Item = &String>) {
        let ids: Vec<_> = (ids.map(String::as_str).filter(|it| ledger::is_id(it))).collect();
        if ids.is_empty() {
            return;
        }
        let mut news = self.ask_for_health(&ids).await;
        let health = Arc::make_mut(&mut self.health);
        for id in ids {
            health.remove(id);
        }
        health.append(&mut news);
    }

    /// It is the active host's, if that can be read.
    async fn ask_for_health(&mut self, ids: &[&str]) -> Health {
        let running = self.hosts.iter_mut().filter(|it| it.running().is_some());
        let output = match running.max_by_key(|it| it.is_active()) {
            Some(host) => host.health(ids).await,
            None => None,
        };
        health::parse(&output.unwrap_or_default())
    }

    /// Follows a survey. It succeeds once every host that can be written runs the changes whose
    /// verdict is good, and outranks every host that cannot.
    async fn write(&mut self, changes: &[Change], verdicts: &mut [Result<()>]) -> Result<()> {
        // Once a host may have the changes, they are part of every merge, and cannot be taken back.
        let (mut sent, mut is_news) = (false, false);
        let mut failure = Error::Busy("other processes keep writing to the hosts".into());
        for attempt in 0..WRITE_ATTEMPTS {
            if attempt > 0 {
                sleep(Duration::from_millis(fastrand::u64(..50 * attempt))).await;
                self.survey().await;
            }
            if let Err(deposed) = self.access.fence.check() {
                failure = deposed.into();
                break;
            }
            self.hosts.iter_mut().for_each(Host::install);
            let order = self.writing_order();
            if order.is_empty() {
                failure = view::trouble(&self.hosts);
                break;
            }
            let mut ledger = self.ledger();
            if !sent {
                let before = ledger.clone();
                self.change(&mut ledger, changes, verdicts);
                is_news = !ledger.has_same_balancers(&before);
            }
            self.outrank_the_absent(&mut ledger, &order, is_news);
            let mut is_complete = true;
            for index in order {
                let written = self.hosts[index].write(&ledger, &self.settings).await;
                sent |= matches!(written, Written::Yes | Written::Perhaps);
                is_complete &= matches!(written, Written::Yes);
                if matches!(written, Written::Overtaken) {
                    break;
                }
            }
            if is_complete {
                return Ok(());
            }
        }
        Err(match failure {
            failure if sent => Error::Unknown(failure.to_string()),
            failure => failure,
        })
    }

    /// The active host comes first: it never lags in rank, and writers that race meet there.
    fn writing_order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.hosts.len()).collect();
        order.retain(|index| self.hosts[*index].obstacle().is_none());
        order.sort_by_key(|index| !self.hosts[*index].is_active());
        order
    }

    fn change(&self, ledger: &mut Ledger, changes: &[Change], verdicts: &mut [Result<()>]) {
        let context = Context {
            settings: &self.settings,
            seen: &view::seen(&self.hosts),
            capacity: (self.hosts.iter().filter_map(Host::capacity))
                .fold(Capacity::UNLIMITED, Capacity::least),
            now: Timestamp::now(),
        };
        let running: Option<Vec<_>> = self.hosts.iter().map(Host::running).collect();
        if let Some(running) = running {
            ledger.note_dropped(&running, context.now);
        }
        for (change, verdict) in changes.iter().zip(verdicts) {
            *verdict = change.apply(ledger, &context);
        }
        context.complete(ledger);
    }

    fn outrank_the_absent(&mut self, ledger: &mut Ledger, present: &[usize], is_news: bool) {
        let (old, all_present) = (ledger.rank.value, present.len() == self.hosts.len());
        let is_behind = |host: &Host| {
            (host.stored.as_ref()).map_or(is_news, |it| !it.has_same_balancers(ledger))
        };
        let left_behind = (self.hosts.iter_mut().enumerate())
            .filter(|(index, host)| !present.contains(index) && is_behind(host))
            .map(|(_, host)| *host.rank.get_or_insert(old));
        let new = rank::next(old, left_behind, all_present);
        if new != old {
            ledger.rank = ledger.stamped(new, Timestamp::now());
        }
    }
}
