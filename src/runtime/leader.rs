//! Leader election on a Lease, by client-go's rules, so that Mooring and a Go CCM exclude each other.

use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::{
    api::{
        coordination::v1::{Lease, LeaseSpec},
        core::v1::{Event, EventSource},
    },
    apimachinery::pkg::apis::meta::v1::{MicroTime, Time},
};
use kube::{
    Api, Client, Resource,
    api::{ObjectMeta, PostParams},
};
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};
use tracing::{info, warn};

use super::{fence::Fence, health::Health, metrics::metrics};
use crate::digest;

/// A standby waits for the retry period, and up to this many periods more.
pub const JITTER: f64 = 1.2;

#[derive(Clone, Debug)]
pub struct Election {
    pub namespace: String,
    pub name: String,
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

/// The chart's `mooring.leaseName` gives the same names.
pub fn default_lease_name(class: Option<&str>) -> String {
    let Some(class) = class else {
        return "cloud-controller-manager".into();
    };
    let readable = class.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let suffix = digest::number(class.as_bytes()) >> 32;
    format!("mooring-{:.40}-{suffix:08x}", readable.to_ascii_lowercase())
}

/// Waits until this process leads, and keeps the fence open for as long as it does. Without an
/// election, it leads at once and for good. A standby is marked ready.
///
/// `client` must not itself be behind the fence.
pub async fn acquire(
    client: Client,
    election: Option<Election>,
    fence: Fence,
    health: &Health,
) -> Leadership {
    let term = match election {
        Some(election) => {
            let mut elector = Elector::new(client, election);
            let deadline = elector.campaign(health).await;
            fence.open_until(deadline);
            let (running, ended) = watch::channel(());
            let (mut renewer, fence) = (elector.clone(), fence.clone());
            let renewals = tokio::spawn(async move {
                let _running = running;
                renewer.hold(deadline, &fence).await;
            });
            tokio::spawn(elector.clone().announce());
            Some(Term {
                elector,
                renewals,
                ended,
            })
        }
        None => {
            fence.open_for_good();
            None
        }
    };
    metrics().set_leader(true);
    Leadership { fence, term }
}

pub struct Leadership {
    fence: Fence,
    term: Option<Term>,
}

struct Term {
    elector: Elector,
    renewals: JoinHandle<()>,
    /// Closes when the renewals end, for whatever reason.
    ended: watch::Receiver<()>,
}

impl Leadership {
    /// Completes when leadership is lost, with the fence already closed. The process should then
    /// exit, since its state is out of date.
    pub async fn lost(&self) {
        match &self.term {
            Some(term) => drop(term.ended.clone().changed().await),
            None => std::future::pending().await,
        }
    }

    /// Lets a standby take over at once. Call it only when no write is under way.
    pub async fn release(self) {
        if let Some(term) = &self.term {
            term.renewals.abort();
        }
        step_down(&self.fence);
        if let Some(Term { elector, .. }) = self.term
            && let Err(error) = within(elector.request_limit(), elector.vacate()).await
        {
            warn!("cannot release the Lease, so a standby will wait for it to expire: {error:#}");
        }
    }
}

fn step_down(fence: &Fence) {
    fence.close();
    metrics().set_leader(false);
}

#[derive(Clone)]
struct Elector {
    client: Client,
    leases: Api<Lease>,
    election: Election,
    identity: String,
    /// The Lease as last written, while it is believed to be ours.
    held: Option<Lease>,
    /// Another holder's record, and when it was first seen. Expiry is timed on our own clock, so
    /// the machines' clocks need not agree.
    observed: Option<(LeaseSpec, Instant)>,
}

enum Round {
    /// We hold the Lease, and may write until this deadline.
    Won(Instant),
    HeldBy(String),
}

impl Elector {
    fn new(client: Client, election: Election) -> Self {
        let host = rustix::system::uname();
        let host = host.nodename().to_string_lossy();
        Self {
            leases: Api::namespaced(client.clone(), &election.namespace),
            client,
            election,
            identity: format!("{host}_{:032x}", fastrand::u128(..)),
            held: None,
            observed: None,
        }
    }

    async fn campaign(&mut self, health: &Health) -> Instant {
        let lease = format!("{}/{}", self.election.namespace, self.election.name);
        let mut known_leader = String::new();
        loop {
            match self.round().await {
                Ok(Round::Won(deadline)) => {
                    info!(lease, identity = self.identity, "leading");
                    return deadline;
                }
                Ok(Round::HeldBy(leader)) => {
                    health.set_ready();
                    if leader != known_leader {
                        info!(lease, leader, "standing by");
                        known_leader = leader;
                    }
                }
                Err(error) if error.downcast_ref().is_some_and(is_lost_race) => {}
                Err(error) => warn!(lease, "cannot take part in leader election: {error:#}"),
            }
            let periods = 1.0 + JITTER * fastrand::f64();
            sleep(self.election.retry_period.mul_f64(periods)).await;
        }
    }

    async fn hold(&mut self, mut deadline: Instant, fence: &Fence) {
        loop {
            sleep_until(deadline.min(Instant::now() + self.election.retry_period)).await;
            if Instant::now() >= deadline {
                warn!("lost leadership: the Lease was not renewed in time");
                break;
            }
            match timeout_at(deadline, self.round()).await {
                Ok(Ok(Round::Won(later))) => {
                    deadline = later;
                    fence.open_until(deadline);
                }
                Ok(Ok(Round::HeldBy(leader))) => {
                    warn!(leader, "lost leadership: another replica holds the Lease");
                    break;
                }
                Ok(Err(error)) => warn!("cannot renew the Lease: {error:#}"),
                Err(_) => {}
            }
        }
        step_down(fence);
    }

    async fn round(&mut self) -> anyhow::Result<Round> {
        within(self.request_limit(), self.claim()).await
    }

    async fn claim(&mut self) -> kube::Result<Round> {
        if let Some(lease) = self.held.take() {
            match self.write(lease).await {
                Err(error) if is_lost_race(&error) => {}
                outcome => return outcome,
            }
        }
        let lease = self.leases.get_opt(&self.election.name).await?;
        let lease = lease.unwrap_or_else(|| Lease {
            metadata: ObjectMeta {
                name: Some(self.election.name.clone()),
                ..ObjectMeta::default()
            },
            spec: None,
        });
        match lease.spec.as_ref().and_then(|spec| self.live_rival(spec)) {
            Some(rival) => Ok(Round::HeldBy(rival)),
            None => self.write(lease).await,
        }
    }

    fn live_rival(&mut self, record: &LeaseSpec) -> Option<String> {
        let holder = record.holder_identity.as_ref();
        let rival = holder.filter(|holder| !holder.is_empty() && **holder != self.identity)?;
        self.observed.take_if(|(seen, _)| seen != record);
        let first_sight = || (record.clone(), Instant::now());
        let (_, since) = self.observed.get_or_insert_with(first_sight);
        let seconds = record.lease_duration_seconds.map(i32::unsigned_abs);
        let duration = seconds.map_or(self.election.lease_duration, |seconds| {
            Duration::from_secs(seconds.into())
        });
        (since.elapsed() < duration).then(|| rival.clone())
    }

    /// The write carries the resourceVersion that was read, so of two claims only one passes.
    async fn write(&mut self, mut lease: Lease) -> kube::Result<Round> {
        // Our deadline is counted from before the write, and a rival's from after it, so ours ends
        // first.
        let deadline = Instant::now() + self.election.renew_deadline;
        let exists = lease.metadata.resource_version.is_some();
        let now = Some(MicroTime(Timestamp::now()));
        let record = lease.spec.get_or_insert_default();
        if record.holder_identity.as_ref() != Some(&self.identity) {
            let transitions = record.lease_transitions.unwrap_or(0);
            record.lease_transitions = Some(transitions.saturating_add(exists.into()));
            record.holder_identity = Some(self.identity.clone());
            record.acquire_time = now.clone();
        }
        record.renew_time = now;
        // Rounded up: rounded down, it could end before the renew deadline.
        let seconds = self.election.lease_duration.as_secs_f64().ceil();
        record.lease_duration_seconds = Some(seconds as i32);
        let options = PostParams::default();
        self.held = Some(if exists {
            let name = &self.election.name;
            self.leases.replace(name, &options, &lease).await?
        } else {
            self.leases.create(&options, &lease).await?
        });
        Ok(Round::Won(deadline))
    }

    async fn vacate(&self) -> kube::Result<()> {
        let name = &self.election.name;
        loop {
            let mut lease = self.leases.get(name).await?;
            let record = lease.spec.get_or_insert_default();
            if record.holder_identity.as_ref() != Some(&self.identity) {
                return Ok(());
            }
            record.holder_identity = Some(String::new());
            record.lease_duration_seconds = Some(1);
            record.renew_time = Some(MicroTime(Timestamp::now()));
            match self
                .leases
                .replace(name, &PostParams::default(), &lease)
                .await
            {
                // Our last renewal was still on its way.
                Err(error) if is_lost_race(&error) => {}
                outcome => return outcome.map(|_| info!("released the Lease")),
            }
        }
    }

    async fn announce(self) {
        let now = Some(Time(Timestamp::now()));
        let lease = self.held.as_ref().map(|lease| lease.object_ref(&()));
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{}-", self.election.name)),
                ..ObjectMeta::default()
            },
            involved_object: lease.unwrap_or_default(),
            type_: Some("Normal".into()),
            reason: Some("LeaderElection".into()),
            message: Some(format!("{} became leader", self.identity)),
            source: Some(EventSource {
                component: Some("mooring".into()),
                host: None,
            }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Event::default()
        };
        let events = Api::namespaced(self.client.clone(), &self.election.namespace);
        let options = PostParams::default();
        if let Err(error) = within(self.request_limit(), events.create(&options, &event)).await {
            warn!("cannot record the election as an event: {error:#}");
        }
    }

    /// The timeout of one request: half the renew deadline, so that a second attempt fits.
    fn request_limit(&self) -> Duration {
        self.election.renew_deadline / 2
    }
}

async fn within<T>(
    limit: Duration,
    call: impl Future<Output = kube::Result<T>>,
) -> anyhow::Result<T> {
    let reply = timeout(limit, call).await;
    Ok(reply.with_context(|| format!("no reply within {limit:?}"))??)
}

fn is_lost_race(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 409)
}
