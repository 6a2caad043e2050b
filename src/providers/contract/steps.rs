//! The life of a balancer, a step at a time, with the waiting that the controllers would do.
//! Nothing here knows a test bed, and nothing panics.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use tokio::time::{Instant, sleep};

use crate::{
    model::{Balancer, Inspection, Mark, Order, ProviderData, State},
    providers::{self, Balancers, Error, Priority::Change},
};

const POLL_PERIOD: Duration = Duration::from_millis(100);

pub struct Steps {
    pub balancers: Arc<dyn Balancers>,
    /// How long one step may wait for the cloud.
    pub patience: Duration,
}

/// A balancer, with what the core would keep for it.
#[derive(Clone)]
pub struct Tracked {
    pub balancer: Balancer,
    pub data: ProviderData,
}

impl Steps {
    pub async fn list(&self) -> Result<Vec<Balancer>> {
        Ok(self
            .patiently(async || self.balancers.list(Change).await)
            .await?
            .items)
    }

    pub async fn get(&self, id: &str) -> Result<Option<Balancer>> {
        Ok(self
            .patiently(async || self.balancers.get(id, Change).await)
            .await?)
    }

    /// Ends once the balancer is active, has an address, and is in the list.
    pub async fn create(&self, order: &Order) -> Result<Tracked> {
        let created = self
            .patiently(async || self.balancers.create(order).await)
            .await?;
        let id = &created.balancer.id;
        let balancer = self.await_active(id).await?;
        self.until("the list to show the balancer", async || {
            Ok(self.list().await?.into_iter().find(|it| it.id == *id))
        })
        .await?;
        Ok(Tracked {
            balancer,
            data: ProviderData::default(),
        })
    }

    /// Gives the provider's reply, once the balancer is active again.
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

    /// Gives the provider's reply, once the balancer is active again.
    pub async fn mark(&self, it: &mut Tracked, mark: &Mark) -> Result<Balancer> {
        let reply = self
            .patiently(async || self.balancers.mark(&it.balancer, mark).await)
            .await?;
        it.balancer = self.await_active(&it.balancer.id).await?;
        Ok(reply)
    }

    /// Ends once neither the list nor its ID shows the balancer.
    pub async fn delete(&self, balancer: &Balancer) -> Result<()> {
        self.patiently(async || self.balancers.delete(balancer).await)
            .await?;
        self.until("the balancer to go", async || {
            let listed = self.list().await?.iter().any(|it| it.id == balancer.id);
            Ok((!listed && self.get(&balancer.id).await?.is_none()).then_some(()))
        })
        .await
    }

    /// Repeats a call for as long as the answer is that nothing was done, and that it will pass later.
    pub async fn patiently<T>(
        &self,
        call: impl AsyncFn() -> providers::Result<T>,
    ) -> providers::Result<T> {
        let deadline = Instant::now() + self.patience;
        loop {
            let outcome = call().await;
            let pause = match &outcome {
                Err(Error::Busy(_)) => self.poll_period(),
                Err(Error::Throttled { retry_in }) => *retry_in,
                _ => return outcome,
            };
            if Instant::now() + pause > deadline {
                return outcome;
            }
            sleep(pause).await;
        }
    }

    async fn keeping_state<T>(
        &self,
        data: &mut ProviderData,
        call: impl AsyncFn(&ProviderData) -> providers::Result<T>,
    ) -> providers::Result<T> {
        match self.patiently(async || call(data).await).await {
            Err(Error::NewState(state)) => data.state = Some(state),
            outcome => return outcome,
        }
        self.patiently(async || call(data).await).await
    }

    async fn await_active(&self, id: &str) -> Result<Balancer> {
        self.until("the balancer to be active, with an address", async || {
            let balancer = self.get(id).await?.context("the balancer has gone")?;
            if let State::Failed(why) = &balancer.state {
                bail!("the balancer has failed: {why}");
            }
            Ok(Some(balancer).filter(|it| it.state == State::Active && !it.addresses.is_empty()))
        })
        .await
    }

    async fn until<T>(&self, what: &str, look: impl AsyncFn() -> Result<Option<T>>) -> Result<T> {
        let deadline = Instant::now() + self.patience;
        while Instant::now() < deadline {
            if let Some(found) = look().await? {
                return Ok(found);
            }
            sleep(self.poll_period()).await;
        }
        bail!("waited {:?} for {what}", self.patience)
    }

    /// Longer on a metered API, so that waiting does not use up its requests.
    fn poll_period(&self) -> Duration {
        POLL_PERIOD.max(self.balancers.pace() / 10)
    }
}
