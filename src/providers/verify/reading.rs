//! The part of a run that only reads.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{
    Account, Assumption, Run, Survey, Verdict,
    shared::{BALANCERS, CREDENTIALS, LOCATION, SERVERS},
    trial,
};
use crate::{
    model::{Owner, Server},
    providers::{Error, Priority::Change},
};

/// More than a trial takes, so that a clean-up is never left without requests.
const REQUESTS_FOR_A_TRIAL: u32 = 400;

impl Run {
    /// Fails if the balancers cannot be listed, since then nothing else can be done safely.
    pub async fn read(&self) -> Result<Survey> {
        self.say("Reading the account");
        let account = Account {
            balancers: self.list_balancers().await?,
            servers: self.list_servers().await,
        };
        let servers = account.servers.as_deref().unwrap_or_default();
        let mut order = trial::order(self.driver.capabilities, self.target(servers));
        order.location.clone_from(&self.options.location);
        order.node_region = self.shared_region(servers);
        if let Some(verifier) = &self.provider.verifier {
            verifier.read(self, &account, &order).await;
        }
        Ok(Survey {
            obstacle: self.obstacle(),
            leftovers: self.leftovers(&self.steps.briefly()).await?,
            order,
        })
    }

    /// Reads only what a clean-up needs, so that it costs few requests and cannot fail for other
    /// reasons.
    pub async fn read_leftovers(&self) -> Result<Survey> {
        self.say("Looking for throwaway balancers");
        Ok(Survey {
            obstacle: Some("the account has not been read"),
            leftovers: self.leftovers(&self.steps.briefly()).await?,
            order: trial::order(self.driver.capabilities, trial::NOBODY),
        })
    }

    async fn list_balancers(&self) -> Result<Vec<crate::model::Balancer>> {
        let outcome = self.steps.briefly().list().await;
        if outcome.is_err() && !self.replies.seen().succeeded() {
            return self.findings.attempt(&CREDENTIALS, outcome);
        }
        self.findings.confirm(&CREDENTIALS, "");
        let balancers = self.decoded(&BALANCERS, outcome)?;
        let unreadable = balancers.iter().filter(|it| it.owner == Owner::Unreadable);
        let seen = format!(
            "{} listed, {} with a damaged mark",
            balancers.len(),
            unreadable.count()
        );
        self.findings.confirm(&BALANCERS, seen);
        Ok(balancers)
    }

    async fn list_servers(&self) -> Option<Vec<Server>> {
        let servers = self.provider.servers.as_ref()?;
        let outcome = self
            .steps
            .briefly()
            .read(async || servers.list(Change).await)
            .await;
        let servers = self.decoded(&SERVERS, outcome).ok()?.items;
        let unusable = servers.iter().filter(|it| self.address_of(it).is_none());
        let seen = format!(
            "{} listed, {} with no address for a balancer to use",
            servers.len(),
            unusable.count()
        );
        self.findings.confirm(&SERVERS, seen);
        Some(servers)
    }

    /// Records a read's outcome. If the provider answered and the reply could not be decoded, the
    /// assumption is refuted.
    pub fn decoded<T>(
        &self,
        assumption: &Assumption,
        outcome: Result<T, impl Into<anyhow::Error>>,
    ) -> Result<T> {
        let (seen, outcome) = (self.replies.seen(), outcome.map_err(Into::into));
        if let Err(error) = &outcome
            && matches!(error.downcast_ref(), Some(Error::Unknown(_)))
            && seen.succeeded()
        {
            self.findings.refute_by(assumption, seen.shape(), error);
        }
        self.findings.attempt(assumption, outcome)
    }

    fn address_of(&self, server: &Server) -> Option<std::net::IpAddr> {
        let mut kinds = self.driver.capabilities.backend_addresses.iter();
        kinds.find_map(|kind| {
            let addresses = server.addresses.iter().filter(|it| it.kind == *kind);
            addresses.filter_map(|it| it.ip()).find(|it| it.is_ipv4())
        })
    }

    /// The backend address for the trial: one of the account's servers if possible, since a cloud
    /// may refuse any other.
    fn target(&self, servers: &[Server]) -> std::net::IpAddr {
        let found = servers.iter().find_map(|server| self.address_of(server));
        found.unwrap_or(trial::NOBODY)
    }

    fn shared_region(&self, servers: &[Server]) -> Option<String> {
        let is_location = self.driver.capabilities.region_is_location;
        let placed = servers.iter().filter(|it| is_location(&it.provider_id));
        let regions: BTreeSet<_> = placed.filter_map(|it| it.region.as_ref()).collect();
        regions
            .first()
            .filter(|_| regions.len() == 1)
            .map(|it| (*it).clone())
    }

    fn obstacle(&self) -> Option<&'static str> {
        let located = self.findings.of(&LOCATION).verdict == Verdict::Confirmed;
        if self.driver.capabilities.locations && !located {
            return Some(
                "there is no location for a balancer: set the default one, or pass --location",
            );
        }
        let remaining = self.replies.seen().budget().remaining;
        remaining
            .is_some_and(|left| left < REQUESTS_FOR_A_TRIAL)
            .then_some("too little is left of the request limit to be sure of deleting a balancer: try later")
    }
}
