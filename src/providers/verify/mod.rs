//! `mooring verify`: tests Mooring's assumptions about a provider against a real account.
//!
//! `reading` and `trial` test the `shared` assumptions through the providers' traits, and a
//! [`Verifier`] tests those of one API. `throwaway` makes sure that no balancer is left behind.

mod findings;
mod reading;
mod replies;
pub mod shared;
#[cfg(test)]
pub mod tests;
mod throwaway;
mod trial;

use std::{cell::RefCell, sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;

use self::throwaway::Throwaway;
pub use self::{
    findings::{Assumption, Finding, Findings, Means, Verdict},
    replies::Replies,
    trial::NOBODY,
};
use super::{
    Driver, Provider, Setup,
    steps::{Steps, Tracked},
};
use crate::{
    model::{Balancer, Order},
    runtime::fence::Fence,
};

const RETRIES: u32 = 3;

/// The tests that need a provider's own API. They write to no balancer but the throwaway one.
#[async_trait(?Send)]
pub trait Verifier: Send + Sync {
    /// Runs once the account has been listed. `order` is what the trial would order.
    async fn read(&self, run: &Run, account: &Account, order: &Order);

    /// Runs just after the provider has accepted the create.
    async fn ordered(&self, _: &Run, _: &Balancer) {}

    /// Runs once the balancer is active, before it is first configured.
    async fn started(&self, _: &Run, _: &mut Tracked) -> Result<()> {
        Ok(())
    }

    /// Runs on a balancer that is configured with `order`, and may leave it in any configuration.
    async fn experiment(&self, run: &Run, it: &mut Tracked, order: &Order) -> Result<()>;

    /// Interprets the trial's final error, for failures that can occur at any step.
    fn explain(&self, _: &Run, _: &Result<()>) {}

    /// The balancers that exist but are missing from the list, because they have lost their mark.
    async fn unmarked(&self) -> super::Result<Vec<Balancer>> {
        Ok(Vec::new())
    }

    /// Deletes a balancer from `unmarked`. `None` if `Balancers::delete` must do it.
    async fn delete_unmarked(&self, _: &Balancer) -> Option<super::Result<()>> {
        None
    }
}

/// What the lists showed.
pub struct Account {
    pub balancers: Vec<Balancer>,
    /// `None` if they could not be listed, or the provider has none.
    pub servers: Option<Vec<crate::model::Server>>,
}

pub struct Options {
    pub location: Option<String>,
    pub timeout: Duration,
    /// Called at the start of each step.
    pub progress: Box<dyn Fn(&str)>,
}

/// One run of the command.
pub struct Run {
    pub driver: &'static Driver,
    pub findings: Findings,
    pub replies: Arc<Replies>,
    pub(super) steps: Steps,
    provider: Provider,
    fence: Fence,
    options: Options,
    /// How long a list may take to show a new balancer.
    list_lag: Duration,
    throwaway: RefCell<Throwaway>,
}

/// What reading found, for the trial to start from.
pub struct Survey {
    /// The throwaway balancers of earlier runs.
    pub leftovers: Vec<Balancer>,
    /// Why no trial can be made, if so.
    pub obstacle: Option<&'static str>,
    order: Order,
}

impl Run {
    /// Sends no request. Every write is refused until the trial or the clean-up begins.
    pub fn new(driver: &'static Driver, setup: Setup, options: Options) -> Result<Self> {
        let (fence, replies) = (Fence::closed(), Arc::new(Replies::new(setup.transport)));
        let provider = (driver.connect)(&Setup {
            transport: replies.clone(),
            fence: fence.clone(),
            ..setup
        })?;
        Ok(Self {
            driver,
            findings: Findings::default(),
            replies,
            steps: Steps {
                balancers: provider.balancers.clone(),
                timeout: options.timeout,
                retries: RETRIES,
            },
            provider,
            fence,
            options,
            list_lag: Duration::from_secs(60),
            throwaway: RefCell::default(),
        })
    }

    pub fn say(&self, step: &str) {
        (self.options.progress)(step);
    }

    /// Each assumption of the provider, and what is known of it by now.
    pub fn results(&self) -> impl Iterator<Item = (&'static Assumption, Finding)> {
        shared::settle_refusals(self);
        let all = self.driver.assumptions.iter();
        all.map(|assumption| (assumption, self.findings.of(assumption)))
    }
}
