//! Creates, changes and deletes a balancer without the controllers, and waits for each step as they
//! would. `mooring verify` and the contract tests both use it.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use tokio::time::{Instant, sleep};

use crate::{
    model::{
        Algorithm, Balancer, Capabilities, Identity, Inspection, Mark, Order, ProviderData,
        Seconds, State, Tuning,
    },
    providers::{self, Balancers, Error, Priority::Change},
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// A machine that is starting can look failed for this long.
const FAILURE_PERIOD: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Steps {
    pub balancers: Arc<dyn Balancers>,
    /// How long one step may wait for the cloud.
    pub timeout: Duration,
    /// How often a read with no clear answer is sent again.
    pub retries: u32,
}

/// A balancer, with the data that the controllers would keep for it.
#[derive(Clone)]
pub struct Tracked {
    pub balancer: Balancer,
    pub data: ProviderData,
}

impl Steps {
    pub fn within(&self, timeout: Duration) -> Self {
        Self {
            timeout: timeout.min(self.timeout),
            ..self.clone()
        }
    }

    /// A copy with a short timeout, for a read that a user is watching.
    pub fn briefly(&self) -> Self {
        self.within(Duration::from_secs(10))
    }

    pub async fn list(&self) -> Result<Vec<Balancer>> {
        Ok(self
            .read(async || self.balancers.list(Change).await)
            .await?
            .items)
    }

    pub async fn get(&self, id: &str) -> Result<Option<Balancer>> {
        Ok(self
            .read(async || self.balancers.get(id, Change).await)
            .await?)
    }

    /// Sends the create, and returns as soon as the provider has accepted it.
    pub async fn order(&self, order: &Order) -> providers::Result<Balancer> {
        let create = async || self.balancers.create(order).await;
        Ok(self.retry_while_busy(create).await?.balancer)
    }

    /// Creates a balancer, and waits until it is active, has an address, and is in the list.
    #[cfg(test)]
    pub async fn create(&self, order: &Order) -> Result<Tracked> {
        let id = self.order(order).await?.id;
        let balancer = self.await_active(&id).await?;
        self.await_listed(&id).await?;
        Ok(Tracked {
            balancer,
            data: ProviderData::default(),
        })
    }

    /// Returns the provider's reply, once the balancer is active again.
    pub async fn configure(&self, it: &mut Tracked, order: &Order) -> Result<Inspection> {
        let Tracked { balancer, data } = it;
        let configure =
            async |data: &ProviderData| self.balancers.configure(balancer, data, order).await;
        let reply = self.keeping_state(data, configure).await?;
        *balancer = self.await_active(&balancer.id).await?;
        Ok(reply)
    }

    pub async fn inspect(&self, it: &mut Tracked) -> Result<Inspection> {
        let Tracked { balancer, data } = it;
        let inspect =
            async |data: &ProviderData| self.balancers.inspect(balancer, data, Change).await;
        Ok(self.keeping_state(data, inspect).await?)
    }

    /// Returns the provider's reply, once the balancer is active again.
    pub async fn mark(&self, it: &mut Tracked, mark: &Mark) -> Result<Balancer> {
        let reply = self
            .retry_while_busy(async || self.balancers.mark(&it.balancer, mark).await)
            .await?;
        it.balancer = self.await_active(&it.balancer.id).await?;
        Ok(reply)
    }

    #[cfg(test)]
    pub async fn delete(&self, balancer: &Balancer) -> Result<()> {
        self.retry_while_busy(async || self.balancers.delete(balancer).await)
            .await?;
        let look = async || Ok(self.is_gone(&balancer.id).await?.then_some(()));
        self.until("the balancer to disappear", look).await
    }

    pub async fn await_listed(&self, id: &str) -> Result<Balancer> {
        self.until("the list to show the balancer", async || {
            Ok(self.list().await?.into_iter().find(|it| it.id == id))
        })
        .await
    }

    pub async fn await_active(&self, id: &str) -> Result<Balancer> {
        let mut last_sound = Instant::now();
        self.until("the balancer to be active, with an address", async || {
            let balancer = self.get(id).await?.context("the balancer has gone")?;
            match &balancer.state {
                State::Failed(why)
                    if last_sound.elapsed() > FAILURE_PERIOD.min(self.timeout / 2) =>
                {
                    bail!("the balancer has failed: {why}")
                }
                State::Failed(_) => {}
                State::Active | State::Unconfirmed(_) | State::Busy(_) => {
                    last_sound = Instant::now()
                }
            }
            Ok(Some(balancer).filter(|it| it.state == State::Active && !it.addresses.is_empty()))
        })
        .await
    }

    /// Whether neither the list nor its ID shows the balancer.
    pub async fn is_gone(&self, id: &str) -> Result<bool> {
        let listed = self.list().await?.iter().any(|it| it.id == id);
        Ok(!listed && self.get(id).await?.is_none())
    }

    /// Repeats a call for as long as it fails with an error that says that nothing was done, and
    /// that it will pass later.
    pub async fn retry_while_busy<T>(
        &self,
        call: impl AsyncFn() -> providers::Result<T>,
    ) -> providers::Result<T> {
        let start = Instant::now();
        loop {
            let outcome = call().await;
            let pause = match &outcome {
                Err(Error::Busy(_)) => self.pause(start),
                Err(Error::Throttled { retry_in }) => *retry_in,
                _ => return outcome,
            };
            if start.elapsed() + pause > self.timeout {
                return outcome;
            }
            sleep(pause).await;
        }
    }

    /// Like `retry_while_busy`, but also repeats after an unknown outcome. Use it only for
    /// idempotent calls.
    pub async fn read<T>(
        &self,
        call: impl AsyncFn() -> providers::Result<T>,
    ) -> providers::Result<T> {
        let start = Instant::now();
        for _ in 0..self.retries {
            match self.retry_while_busy(&call).await {
                Err(Error::Unknown(_) | Error::Unsent(_)) => sleep(self.pause(start)).await,
                outcome => return outcome,
            }
        }
        self.retry_while_busy(&call).await
    }

    /// Polls until the deadline, after which the error is a [`TimedOut`].
    pub async fn until<T>(
        &self,
        what: &'static str,
        mut look: impl AsyncFnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let start = Instant::now();
        loop {
            let left = self.timeout.saturating_sub(start.elapsed());
            match look().await? {
                Some(found) => return Ok(found),
                None if left.is_zero() => bail!(TimedOut(self.timeout, what)),
                None => sleep(self.pause(start).min(left)).await,
            }
        }
    }

    async fn keeping_state<T>(
        &self,
        data: &mut ProviderData,
        call: impl AsyncFn(&ProviderData) -> providers::Result<T>,
    ) -> providers::Result<T> {
        match self.retry_while_busy(async || call(data).await).await {
            Err(Error::NewState(state)) => data.state = Some(state),
            outcome => return outcome,
        }
        self.retry_while_busy(async || call(data).await).await
    }

    /// The pause between polls. It grows with the wait, and is longer on a rate-limited API.
    fn pause(&self, start: Instant) -> Duration {
        let pause = (start.elapsed() / 5).max(self.balancers.pace() / 10);
        pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("waited {0:?} for {1}")]
pub struct TimedOut(Duration, &'static str);

/// The longest mark that a provider can be asked to store, for the same cluster.
pub fn longest_mark(like: &Mark) -> Mark {
    Mark {
        identity: Identity {
            cluster: like.identity.cluster.clone(),
            namespace: "n".repeat(63),
            name: "a.b-".repeat(15) + "end",
        },
        retained: true,
        hold: Some("sixteen-letters1".into()),
        taker: Some("0123456789abcdef".into()),
        former: None,
    }
}

/// The provider's defaults, with a connection limit that is low enough for any machine's limit on
/// open files.
pub fn plain_tuning(can: &Capabilities) -> Tuning {
    Tuning {
        connection_limit: can.defaults.connection_limit.min(Some(1_000)),
        ..can.defaults
    }
}

/// Every setting that the provider has, and none at its default.
pub fn unusual_tuning(can: &Capabilities, algorithm: Algorithm) -> Tuning {
    let other = |time: Option<Seconds>| time.map(|time| Seconds(time.0 % Seconds::MAX.0 + 7));
    Tuning {
        algorithm: Some(algorithm),
        connection_limit: plain_tuning(can).connection_limit.map(|limit| limit / 2),
        client_timeout: other(can.defaults.client_timeout),
        server_timeout: other(can.defaults.server_timeout),
        check_interval: other(can.defaults.check_interval),
        check_timeout: other(can.defaults.check_timeout),
        healthy_threshold: can.defaults.healthy_threshold.map(|count| count + 1),
        unhealthy_threshold: can.defaults.unhealthy_threshold.map(|count| count + 1),
        proxy_protocol_v2: can.proxy_protocol_v2,
        connection_logs: can.connection_logs,
    }
}
