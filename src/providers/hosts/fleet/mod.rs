//! The one task that talks to the hosts. A *survey* reads the state of all hosts. Requests that
//! wait together share one survey and one write.

mod addresses;
mod draft;
mod figures;
mod flows;
mod repair;
mod roster_update;
mod status;
mod survey;
mod write;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout_at},
};

pub use self::figures::Measured;
use super::{
    change::{Action, Change},
    fail_over::FailOvers,
    health::{self, Health},
    host::Host,
    in_sync::Reading,
    ledger::{self, Ledger, Record},
    roster::NO_CLUSTER,
    settings::Settings,
    traffic::Meters,
    transport::{Task, Transport},
    view::View,
};
use crate::{
    model::{Claims, Warning},
    providers::{Error, Leader, Result},
    runtime::fence::Fence,
};

/// How often the leader checks for a host that has come back, or has drifted.
const CHECK_PERIOD: Duration = Duration::from_secs(3);
/// The same, while hosts are joining, leaving or electing one to be active.
const BUSY_CHECK_PERIOD: Duration = Duration::from_millis(400);
/// How old a survey may be for a routine inspection of one balancer.
const ROUTINE_AGE: Duration = Duration::from_secs(3);
/// How old a survey may be for a change. That is safe, since a host refuses a write if its ledger
/// has changed.
const AGE_FOR_A_CHANGE: Duration = Duration::from_secs(1);
/// Longer than the hosts take to agree which of them is active.
pub const ELECTION_TIME: Duration = Duration::from_secs(3);
const LARGEST_BATCH: usize = 4096;

pub enum Job {
    /// A survey that begins now.
    Survey,
    /// The last survey, which may be a few seconds old.
    Recent,
    /// A survey with the health of one balancer. A routine one may be a few seconds old.
    Inspect {
        id: String,
        routine: bool,
    },
    /// A survey, and a probe of these addresses.
    Probe(BTreeSet<IpAddr>),
    Change(Box<Change>),
    /// A survey, and then this task on the host with this address.
    Run(IpAddr, Task, oneshot::Sender<Result<String>>),
}

type Reply = oneshot::Sender<Result<Arc<View>>>;
pub type Request = (Job, Reply);

#[derive(Clone)]
pub struct Setup {
    pub settings: Arc<Settings>,
    pub transport: Arc<dyn Transport>,
    pub fence: Fence,
    pub measured: Arc<Mutex<Measured>>,
    /// Used only for the timestamps of new balancers and reservations.
    pub clock: fn() -> Timestamp,
}

pub struct Fleet {
    setup: Setup,
    /// `None` in a subcommand.
    leader: Option<Arc<dyn Leader>>,
    /// False in a subcommand until it has a change to make, so that reading never writes.
    may_write: bool,
    claims: Claims,
    /// The hosts in the flags, and those that the ledger names.
    hosts: BTreeMap<IpAddr, Host>,
    surveyed: Option<Instant>,
    /// The merge of the hosts' ledgers. It may have changes that were never committed.
    latest: Arc<Ledger>,
    /// The last ledger that was seen on every host of its in-sync set.
    committed: Option<Arc<Ledger>>,
    reading: Reading,
    /// The repairs that this process made while it could not write the ledger, each with the stamp
    /// of the entry that it replaced.
    own_repairs: BTreeMap<String, (Option<u64>, Record)>,
    probe_state: addresses::ProbeState,
    /// The warnings of the creates in progress, by their IDs.
    warnings: BTreeMap<String, Vec<Warning>>,
    /// The result of the last survey or write.
    view: Arc<View>,
    health: Arc<Health>,
    /// When the health of all balancers was last read.
    health_read: Option<Instant>,
    /// Since when the number of active hosts has been other than one.
    unsettled_since: Option<Instant>,
    fail_overs: FailOvers,
    meters: Meters,
    /// When a balancer with a direct listener was last changed.
    direct_changed: Option<Instant>,
}

impl Fleet {
    pub fn new(setup: Setup, leader: Option<Arc<dyn Leader>>) -> Self {
        Self {
            view: Arc::new(View::empty(setup.settings.clone())),
            setup,
            may_write: leader.is_some(),
            leader,
            claims: Claims::default(),
            hosts: BTreeMap::new(),
            surveyed: None,
            latest: Arc::default(),
            committed: None,
            reading: Reading::default(),
            own_repairs: BTreeMap::new(),
            probe_state: Default::default(),
            warnings: BTreeMap::new(),
            health: Arc::default(),
            health_read: None,
            unsettled_since: None,
            fail_overs: FailOvers::default(),
            meters: Meters::default(),
            direct_changed: None,
        }
    }

    fn cluster(&self) -> &str {
        self.leader.as_ref().map_or(NO_CLUSTER, |it| it.cluster())
    }

    /// Ends when the provider is dropped.
    pub async fn serve(mut self, mut requests: mpsc::UnboundedReceiver<Request>) {
        let mut next_check = Instant::now();
        loop {
            let mut batch = Vec::new();
            let receiving = requests.recv_many(&mut batch, LARGEST_BATCH);
            if timeout_at(next_check, receiving).await == Ok(0) {
                return;
            }
            let is_due = Instant::now() >= next_check;
            let set_before = self.latest.in_sync.clone();
            let has_corrected = self.answer(batch, is_due).await;
            if is_due && self.leader.is_some() {
                self.copy_flows().await;
                self.measure().await;
            }
            if is_due {
                next_check = Instant::now() + CHECK_PERIOD;
            }
            if self.expects_new_flow_copy() {
                next_check = next_check.min(Instant::now() + flows::POLL_PERIOD);
            }
            let is_moving = self.view.is_electing || self.fail_overs.is_settling();
            if has_corrected || is_moving || self.latest.in_sync != set_before {
                next_check = next_check.min(Instant::now() + BUSY_CHECK_PERIOD);
            }
        }
    }

    /// Handles a batch of requests. Returns whether it wrote to a host for a reason other than a
    /// requested change.
    async fn answer(&mut self, batch: Vec<Request>, is_check_due: bool) -> bool {
        let is_newer = |at: Option<Instant>, age| at.is_some_and(|at| at.elapsed() < age);
        self.may_write |= batch.iter().any(|(job, _)| matches!(job, Job::Change(_)));
        let is_periodic_check = is_check_due && self.may_write && self.setup.fence.check().is_ok();
        let mut needs_survey = is_periodic_check;
        let (mut needs_all_health, mut inspected) = (false, Vec::new());
        let (mut looks, mut changes, mut writers) = (Vec::new(), Vec::new(), Vec::new());
        let (mut probed, mut tasks) = (BTreeSet::new(), Vec::new());
        for (job, reply) in batch {
            match job {
                Job::Survey => needs_survey = true,
                Job::Recent => needs_survey |= self.surveyed.is_none(),
                Job::Run(host, task, output) => {
                    needs_survey = true;
                    tasks.push((host, task, output));
                }
                Job::Probe(addresses) => {
                    needs_survey = true;
                    probed.extend(addresses);
                }
                Job::Inspect { routine: true, .. } => {
                    needs_all_health |= !is_newer(self.health_read, ROUTINE_AGE);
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
        needs_survey |= needs_all_health || !inspected.is_empty();
        if !needs_survey && changes.is_empty() {
            looks
                .into_iter()
                .for_each(|it| drop(it.send(Ok(self.view.clone()))));
            return false;
        }
        // Changes reuse a recent survey, since a stopping pod may be waiting for them. A create
        // does not, since it must know how much memory is free now.
        let is_urgent = |it: &Change| !matches!(it.action, Action::Create(_));
        let is_recent = !changes.is_empty()
            && changes.iter().all(is_urgent)
            && is_newer(self.surveyed, AGE_FOR_A_CHANGE);
        if !is_recent {
            self.survey().await;
        }
        self.claims = (self.leader.as_ref()).map_or_else(Claims::default, |it| it.claims());
        self.forget_old_answers();
        self.probe_before_assigning(&changes, is_periodic_check)
            .await;
        self.probe(&probed).await;
        for (host, task, output) in tasks {
            let _ = output.send(self.run(host, task).await);
        }
        let mut verdicts = vec![Ok(()); changes.len()];
        let mut has_corrected = false;
        // A host that has just come back is brought up to date before any reply reports on it.
        if is_periodic_check || !changes.is_empty() || self.has_work() {
            let has_written = self.write(&changes, &mut verdicts).await;
            self.note_waiting_creates(&changes, &verdicts);
            self.note_direct_changes(&changes);
            has_corrected = has_written && changes.is_empty();
            if has_written || is_recent {
                // Survey again, to learn which balancers failed to load and which connections are
                // draining.
                self.survey().await;
            }
        }
        if is_periodic_check {
            has_corrected |= self.clean_retired().await;
        }
        if needs_all_health {
            self.health = Arc::new(self.ask_for_health(&[]).await);
            self.health_read = Some(Instant::now());
        } else {
            let changed = changes.iter().filter_map(|it| self.latest.made_by(&it.id));
            inspected.extend(changed.cloned());
            self.read_health(inspected.iter()).await;
        }
        self.update_view();
        let answers = looks.into_iter().map(|it| (it, Ok(())));
        for (reply, verdict) in answers.chain(writers.into_iter().zip(verdicts)) {
            let _ = reply.send(verdict.map(|()| self.view.clone()));
        }
        has_corrected
    }

    async fn run(&mut self, host: IpAddr, task: Task) -> Result<String> {
        let unknown = || Error::NotFound("it is not in --hosts-machines".into());
        let host = self.hosts.get_mut(&host).ok_or_else(unknown)?;
        host.run(&task).await
    }

    /// Whether the leader has a write to finish: an uncommitted ledger, or a host that lacks the
    /// latest one.
    fn has_work(&self) -> bool {
        let is_behind = |host: &Host| host.held().is_some_and(|it| it.ledger != self.latest);
        let is_unfinished = !self.reading.is_committed || self.in_use().any(is_behind);
        self.leader.is_some() && is_unfinished && self.setup.fence.check().is_ok()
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

    /// Reads health from the active host only. A backup has no connections, and may reach other
    /// nodes.
    async fn ask_for_health(&mut self, ids: &[&str]) -> Health {
        let output = match self.hosts.values_mut().find(|it| it.is_active()) {
            Some(host) => host.health(ids).await,
            None => None,
        };
        health::parse(&output.unwrap_or_default())
    }
}
