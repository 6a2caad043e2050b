//! The life of the throwaway balancer, up to its deletion.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Result, bail, ensure};
use tokio::time::Instant;

use super::{
    Assumption, Run, Survey,
    shared::{
        CHANGE, CONFIGURATION, CREATE, LISTED, LISTED_AT_ONCE, LONGEST_MARK, MARK, MARK_ALONE,
        PARKING, SETTINGS,
    },
    throwaway,
};
use crate::{
    model::{
        Backend, Balancer, Capabilities, Config, Inspection, Listener, Mark, Order, Process,
        Protocol, ProviderData, Role, Tuning,
    },
    providers::{
        Error,
        steps::{self, TimedOut, Tracked},
    },
};

/// An address for documentation, which leads nowhere.
pub const NOBODY: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
const FIRST_PORT: u16 = 10_801;
/// The balancer is open to everybody, so its backend is a closed port, as for a parked listener.
const CLOSED_PORT: u16 = 1;

pub fn order(can: &Capabilities, target: IpAddr) -> Order {
    let (name, mark) = throwaway::new_identity();
    Order {
        mark,
        config: Config {
            name,
            listeners: vec![listener(FIRST_PORT, Protocol::Tcp, target)],
            tuning: steps::plain_tuning(can),
            ..Config::default()
        },
        location: None,
        node_region: None,
        parking_address: Some(target),
        addresses: Default::default(),
    }
}

fn listener(port: u16, protocol: Protocol, address: IpAddr) -> Listener {
    Listener {
        port,
        protocol,
        proxy_protocol: false,
        direct: false,
        health_check_port: None,
        backends: vec![Backend {
            address,
            port: CLOSED_PORT,
            weight: 1,
            role: Role::Serving,
        }],
    }
}

impl Run {
    /// Runs the trial. The future may be dropped at any point, and `clean_up` must always follow.
    pub async fn try_out(&self, survey: &Survey) -> Result<()> {
        if let Some(obstacle) = survey.obstacle {
            bail!(obstacle);
        }
        self.fence.open_for_good();
        let outcome = self.take_steps(survey.order.clone()).await;
        if let Some(verifier) = &self.provider.verifier {
            verifier.explain(self, &outcome);
        }
        outcome
    }

    async fn take_steps(&self, mut order: Order) -> Result<()> {
        let it = &mut self.create(&order).await?;
        if self.provider.servers.is_none()
            && let Some(own) = it.balancer.addresses.first()
        {
            order.config.listeners = vec![listener(FIRST_PORT, Protocol::Tcp, *own)];
        }
        if let Some(verifier) = &self.provider.verifier {
            verifier.started(self, it).await?;
        }
        self.say("Configuring it");
        ensure!(
            self.read_back(&CONFIGURATION, it, &order).await?,
            "a plain listener does not work"
        );
        self.change(it, &mut order).await?;
        self.try_settings(it, &order).await?;
        self.say("Parking its listener");
        let mut parked = order.clone();
        parked
            .config
            .listeners
            .iter_mut()
            .for_each(|it| it.backends.clear());
        self.read_back(&PARKING, it, &parked).await?;
        self.read_back(&PARKING, it, &order).await?;
        if let Some(verifier) = &self.provider.verifier {
            verifier.experiment(self, it, &order).await?;
        }
        self.try_marks(it, &order.mark).await
    }

    async fn create(&self, order: &Order) -> Result<Tracked> {
        self.say(&format!("Creating the balancer {}", order.config.name));
        let outcome = self.order_throwaway(order).await;
        let (ordered, start) = (self.findings.attempt(&CREATE, outcome)?, Instant::now());
        if let Some(verifier) = &self.provider.verifier {
            verifier.ordered(self, &ordered).await;
        }
        self.say("Waiting for the list to show it");
        self.await_listed(&ordered, &order.mark).await?;
        self.say("Waiting for it to become active");
        let outcome = self.steps.await_active(&ordered.id).await;
        let balancer = self.findings.attempt(&CREATE, outcome)?;
        let seen = format!("after {} s", start.elapsed().as_secs());
        self.findings.confirm(&CREATE, seen);
        let kept = balancer.mark() == Some(&order.mark);
        self.findings
            .settle(&MARK, kept, "the new balancer lacks it");
        ensure!(kept, "the balancer has lost its mark, so it is not changed");
        Ok(Tracked {
            balancer,
            data: ProviderData::default(),
        })
    }

    async fn await_listed(&self, ordered: &Balancer, mark: &Mark) -> Result<()> {
        let (findings, start) = (&self.findings, Instant::now());
        let first = findings.attempt(&LISTED, self.steps.list().await)?;
        let first = first.into_iter().find(|it| it.id == ordered.id);
        findings.settle(&LISTED_AT_ONCE, first.is_some(), "the first list lacked it");
        let outcome = match first {
            Some(listed) => Ok(listed),
            None => {
                self.steps
                    .within(self.list_lag)
                    .await_listed(&ordered.id)
                    .await
            }
        };
        match outcome {
            Err(error) if error.is::<TimedOut>() && start.elapsed() >= self.list_lag => {
                findings.refute(&LISTED, error.to_string());
            }
            // A timeout proves nothing here, and the trial can continue with the balancer's ID.
            Err(error) if error.is::<TimedOut>() => findings.skip(&LISTED, error.to_string()),
            outcome => {
                let listed = findings.attempt(&LISTED, outcome)?;
                findings.confirm(&LISTED, format!("after {} s", start.elapsed().as_secs()));
                findings.settle(&MARK, listed.mark() == Some(mark), "the list lacks it");
            }
        }
        Ok(())
    }

    async fn change(&self, it: &mut Tracked, order: &mut Order) -> Result<()> {
        self.say("Changing its port");
        let before = it.balancer.clone();
        order
            .config
            .listeners
            .iter_mut()
            .for_each(|it| it.port += 1);
        self.read_back(&CHANGE, it, order).await?;
        if it.balancer.addresses != before.addresses {
            self.findings.refute(&CHANGE, "the address changed");
        }
        if it.balancer.owner != before.owner {
            self.findings.refute(&CHANGE, "the mark changed");
        }
        Ok(())
    }

    /// Source ranges and thresholds are left to a `Verifier`, which can tell how they fail.
    async fn try_settings(&self, it: &mut Tracked, order: &Order) -> Result<()> {
        let (can, mut order) = (self.driver.capabilities, order.clone());
        let plain = order.config.listeners.clone();
        let variants = plain.iter().flat_map(|plain| {
            can.protocols.iter().map(|protocol| {
                let tcp = *protocol == Protocol::Tcp;
                let heavy = |backend: &Backend| Backend {
                    weight: 7,
                    ..*backend
                };
                Listener {
                    port: plain.port,
                    protocol: *protocol,
                    proxy_protocol: tcp,
                    direct: false,
                    health_check_port: can.http_health_checks.then_some(CLOSED_PORT),
                    backends: plain.backends.iter().map(heavy).collect(),
                }
            })
        });
        order.config.listeners = variants.collect();
        order.config.listeners.sort_by_key(Listener::key);
        for algorithm in can.algorithms {
            self.say(&format!("Changing its settings, with {algorithm:?}"));
            order.config.tuning = Tuning {
                healthy_threshold: can.defaults.healthy_threshold,
                unhealthy_threshold: can.defaults.unhealthy_threshold,
                ..steps::unusual_tuning(can, *algorithm)
            };
            self.read_back(&SETTINGS, it, &order).await?;
        }
        Ok(())
    }

    /// Every mark keeps the cluster ID of `mark`, by which a later run recognises the balancer.
    async fn try_marks(&self, it: &mut Tracked, mark: &Mark) -> Result<()> {
        let findings = &self.findings;
        self.say("Changing its mark");
        let before = findings.attempt(&MARK_ALONE, self.steps.inspect(it).await)?;
        // This mark has every part but short names, so that the longest mark then tests only
        // length.
        let longest = steps::longest_mark(mark);
        let retained = Mark {
            identity: mark.identity.clone(),
            ..longest.clone()
        };
        findings.attempt(&MARK, self.steps.mark(it, &retained).await)?;
        findings.settle(
            &MARK,
            it.balancer.mark() == Some(&retained),
            "a new mark was not kept",
        );
        let after = findings.attempt(&MARK_ALONE, self.steps.inspect(it).await)?;
        let same =
            after.config == before.config && after.balancer.addresses == before.balancer.addresses;
        findings.settle(
            &MARK_ALONE,
            same,
            "the configuration or the address changed too",
        );

        let outcome = self.steps.mark(it, &longest).await;
        if self.unless_refused(&LONGEST_MARK, outcome)?.is_some() {
            findings.settle(
                &LONGEST_MARK,
                it.balancer.mark() == Some(&longest),
                "it was altered",
            );
        }
        Ok(())
    }

    /// Applies `order`, and confirms the assumption if the balancer then runs it.
    pub(in crate::providers) async fn read_back(
        &self,
        assumption: &Assumption,
        it: &mut Tracked,
        order: &Order,
    ) -> Result<bool> {
        let outcome = self.steps.configure(it, order).await;
        if self.unless_refused(assumption, outcome)?.is_none() {
            return Ok(false);
        }
        let running = self.decoded(assumption, self.steps.inspect(it).await)?;
        let differences = differences(&order.config, &running);
        let seen = format!("it came back with other {}", differences.join(", "));
        self.findings
            .settle(assumption, differences.is_empty(), seen);
        Ok(differences.is_empty())
    }

    /// A rejected request refutes the assumption and has changed nothing, so the trial can go on.
    pub fn unless_refused<T>(
        &self,
        assumption: &Assumption,
        outcome: Result<T>,
    ) -> Result<Option<T>> {
        match self.findings.attempt(assumption, outcome) {
            Err(error) if matches!(error.downcast_ref(), Some(Error::Rejected(_))) => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

fn differences(sent: &Config, running: &Inspection) -> Vec<&'static str> {
    let got = running.config.clone().unwrap_or_default();
    let (ours, theirs) = (sent.tuning, got.tuning);
    let rest = |tuning| Tuning {
        algorithm: None,
        connection_limit: None,
        ..tuning
    };
    let differ = |same: fn(&Listener, &Listener) -> bool| {
        let mut listeners = sent.listeners.iter();
        listeners.any(|it| got.listener(it.key()).is_some_and(|got| !same(it, got)))
    };
    let keys = |config: &Config| Vec::from_iter(config.listeners.iter().map(Listener::key));
    let parts = [
        ("name", sent.name != got.name),
        ("listeners", keys(sent) != keys(&got)),
        ("backends", differ(|a, b| a.backends == b.backends)),
        (
            "PROXY protocol",
            differ(|a, b| a.proxy_protocol == b.proxy_protocol),
        ),
        (
            "check port",
            differ(|a, b| a.health_check_port == b.health_check_port),
        ),
        ("algorithm", ours.algorithm != theirs.algorithm),
        (
            "connection limit",
            ours.connection_limit != theirs.connection_limit,
        ),
        ("times or thresholds", rest(ours) != rest(theirs)),
        ("source ranges", sent.source_ranges != got.source_ranges),
        (
            "dedicated cluster",
            sent.dedicated_cluster != got.dedicated_cluster,
        ),
        (
            "a stopped or outdated process",
            running.process != Process::Current,
        ),
        (
            "things that Mooring does not manage",
            !running.unmanaged.is_empty(),
        ),
    ];
    let differing = parts.into_iter().filter(|(_, differs)| *differs);
    differing.map(|(part, _)| part).collect()
}
