//! What a provider implements. It caches no list of balancers or servers, and never repeats a write
//! whose outcome is unknown: the controllers do both.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{Error, Result};
use crate::model::{
    Allowance, Balancer, Claims, Figures, Inspection, Mark, Order, Priority, ProviderData, Route,
    Server,
    addresses::{AddressBook, Answers},
};

#[derive(Debug)]
pub struct Listing<T> {
    pub items: Vec<T>,
    /// How many requests it took.
    pub cost: u32,
    /// Why a list of balancers is incomplete. It then has only the balancers in the [`Leader`]'s
    /// claims. Any other list that may lack an entry is an error instead.
    pub incomplete: Option<Error>,
}

impl<T> Listing<T> {
    pub fn whole(items: Vec<T>, cost: u32) -> Self {
        Self {
            items,
            cost,
            incomplete: None,
        }
    }
}

/// The running balancer controller, for a provider that works between requests too.
pub trait Leader: Send + Sync {
    /// The cluster's ID, as in the marks of its balancers.
    fn cluster(&self) -> &str;

    fn claims(&self) -> Claims;

    /// Asks for every balancer to be listed and inspected now, even those that are backing off.
    fn recheck(&self);
}

/// `tests/contract/promises.rs` states what each call promises, as tests that every provider runs.
///
/// Only `inspect` and `configure`, which are given the state, may answer `Error::NewState`.
#[async_trait]
pub trait Balancers: Send + Sync {
    /// Every balancer of the account, whoever owns it, and nothing that is not a balancer.
    async fn list(&self, priority: Priority) -> Result<Listing<Balancer>>;

    /// One entry of the list, by its ID. `None` only if the cloud says that there is none.
    async fn get(&self, id: &str, priority: Priority) -> Result<Option<Balancer>>;

    /// Reads what is running, and changes nothing.
    async fn inspect(
        &self,
        balancer: &Balancer,
        data: &ProviderData,
        priority: Priority,
    ) -> Result<Inspection>;

    /// Makes a balancer that has its mark from the first moment. It may come back unconfigured.
    async fn create(&self, order: &Order) -> Result<Inspection>;

    /// Applies `order.config`, finishing any set-up first, and reads back what is running.
    async fn configure(
        &self,
        balancer: &Balancer,
        data: &ProviderData,
        order: &Order,
    ) -> Result<Inspection>;

    /// Replaces the mark and nothing else. Fails with `Busy` if a fresh read shows an owner other
    /// than `balancer.owner`.
    async fn mark(&self, balancer: &Balancer, mark: &Mark) -> Result<Balancer>;

    /// Succeeds once the cloud has accepted the deletion. The list may lag. For a balancer that is
    /// gone already, `NotFound` will do too.
    async fn delete(&self, balancer: &Balancer) -> Result<()>;

    /// As `delete`. A provider that reserves addresses keeps them for the balancer's owner, and
    /// `create` gives them back. `asked_for` are those that its object asks for.
    async fn delete_and_reserve(&self, balancer: &Balancer, _asked_for: &[IpAddr]) -> Result<()> {
        self.delete(balancer).await
    }

    /// Ends the reservation of the deleted balancer with this ID, if it has one.
    async fn end_reservation(&self, _id: &str) -> Result<()> {
        Ok(())
    }

    /// The address book that `create` uses, for subcommands. `None` if the provider picks the
    /// addresses.
    async fn address_book(&self) -> Result<Option<AddressBook>> {
        Ok(None)
    }

    /// Asks the network who has these addresses, and changes nothing.
    async fn probe(&self, _: &BTreeSet<IpAddr>) -> Result<Answers> {
        Ok(Answers::new())
    }

    /// The last measurements. This sends no request.
    fn figures(&self) -> Figures {
        Figures::default()
    }

    /// Called before any request, and only in a process that leads. Commands never call it.
    fn follow(&self, _: Arc<dyn Leader>) {}

    /// The time that background work must leave between its requests. Zero if there is no rate
    /// limit.
    fn pace(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether only Mooring restarts a balancer that has stopped. If so, drift checks run even
    /// while a failed change backs off.
    fn needs_supervision(&self) -> bool {
        false
    }

    /// The remaining budget, for the schedule of writes. `None` if there is no rate limit.
    fn allowance(&self, _: Priority) -> Option<Allowance> {
        None
    }
}

#[async_trait]
pub trait Servers: Send + Sync {
    async fn list(&self, priority: Priority) -> Result<Listing<Server>>;

    /// Finds servers that `list` leaves out, because they can be reached only by a node's provider
    /// ID. It gets the canonical IDs that the list lacked, and sends nothing unless one is of such
    /// a kind.
    async fn find_unlisted(&self, _: &BTreeSet<String>, _: Priority) -> Result<Listing<Server>> {
        Ok(Listing::whole(Vec::new(), 0))
    }

    /// The spelling that `list` uses, or `None` if the ID is not this provider's.
    fn canonical_id(&self, provider_id: &str) -> Option<String>;

    /// Asks for one server by its canonical ID. False only if the cloud says that there is none.
    async fn exists(&self, provider_id: &str) -> Result<bool>;

    /// Whether the cloud may reject a backend for being none of these servers.
    fn limit_backends(&self) -> bool {
        false
    }

    /// Whether a server that the list shows without power is off, and not about to start.
    async fn is_shut_down(&self, server: &Server) -> Result<bool> {
        Ok(server.powered_off)
    }
}

/// Each method sees and touches only the routes that are marked for `cluster`.
#[async_trait]
pub trait Routes: Send + Sync {
    async fn list(&self, cluster: &str) -> Result<Vec<Route>>;
    async fn add(&self, cluster: &str, route: &Route) -> Result<()>;
    async fn remove(&self, cluster: &str, route: &Route) -> Result<()>;
}
