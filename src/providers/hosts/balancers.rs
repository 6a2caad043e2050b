//! Implements `Balancers` by sending requests to the `Fleet` task.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    sync::{Arc, OnceLock},
};

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};

use super::{
    change::{Action, Change},
    direct,
    fleet::{self, Fleet, Job, Request},
    ledger,
    settings::Settings,
    transport::Transport,
    view::View,
};
use crate::{
    model::{
        Balancer, Config, Figures, Inspection, Mark, Order, ProviderData,
        addresses::{AddressBook, Answers},
    },
    providers::{Balancers, Error, Leader, Listing, Priority, Result},
    runtime::{fence::Fence, lock},
};

pub struct Hosts {
    setup: fleet::Setup,
    /// The fleet starts at the first request, so a standby replica never logs in.
    requests: OnceLock<mpsc::UnboundedSender<Request>>,
    leader: OnceLock<Arc<dyn Leader>>,
}

impl Hosts {
    pub fn new(
        settings: Settings,
        transport: Arc<dyn Transport>,
        fence: Fence,
        clock: fn() -> Timestamp,
    ) -> Self {
        Self {
            setup: fleet::Setup {
                settings: Arc::new(settings),
                transport,
                fence,
                clock,
                measured: Arc::default(),
            },
            requests: OnceLock::new(),
            leader: OnceLock::new(),
        }
    }

    pub async fn ask(&self, job: Job) -> Result<Arc<View>> {
        let requests = self.requests.get_or_init(|| {
            let (sender, receiver) = mpsc::unbounded_channel();
            let fleet = Fleet::new(self.setup.clone(), self.leader.get().cloned());
            tokio::spawn(fleet.serve(receiver));
            sender
        });
        let (reply, answer) = oneshot::channel();
        let _ = requests.send((job, reply));
        let ended = |_| Error::Unknown("the task that talks to the hosts has ended".into());
        answer.await.map_err(ended)?
    }

    /// Refuses direct forwarding that cannot work, and gives kube-proxy time before a switch to it.
    async fn prepare_direct(&self, id: &str, wanted: &Config) -> Result<()> {
        if !wanted.has_direct_listener() {
            return Ok(());
        }
        let view = self.ask(Job::Recent).await?;
        let nothing = Config::default();
        let running = view.ledger.record(id).map_or(&nothing, |it| &it.config);
        if let Some(objection) = direct::objection(&view, running, wanted) {
            return Err(Error::Rejected(objection));
        }
        if direct::is_switch(running, wanted) {
            sleep(direct::KUBE_PROXY_DELAY).await;
        }
        Ok(())
    }

    async fn change(&self, id: &str, action: Action) -> Result<Arc<View>> {
        self.setup.fence.check()?;
        let id = id.into();
        self.ask(Job::Change(Box::new(Change { id, action }))).await
    }
}

#[async_trait]
impl Balancers for Hosts {
    async fn list(&self, _: Priority) -> Result<Listing<Balancer>> {
        self.ask(Job::Survey).await?.list()
    }

    async fn get(&self, id: &str, _: Priority) -> Result<Option<Balancer>> {
        self.ask(Job::Survey).await?.get(id)
    }

    async fn inspect(
        &self,
        balancer: &Balancer,
        _: &ProviderData,
        priority: Priority,
    ) -> Result<Inspection> {
        let (id, routine) = (balancer.id.clone(), priority == Priority::Sweep);
        let view = self.ask(Job::Inspect { id, routine }).await?;
        view.inspect(&balancer.id)
    }

    async fn create(&self, order: &Order) -> Result<Inspection> {
        let id = ledger::new_id();
        self.prepare_direct(&id, &order.config).await?;
        let view = self.change(&id, Action::Create(order.clone())).await?;
        Ok(Inspection {
            warnings: view.warnings.get(&id).cloned().unwrap_or_default(),
            ..view.inspect(view.ledger.made_by(&id).unwrap_or(&id))?
        })
    }

    async fn configure(
        &self,
        balancer: &Balancer,
        _: &ProviderData,
        order: &Order,
    ) -> Result<Inspection> {
        self.prepare_direct(&balancer.id, &order.config).await?;
        let action = Action::Configure(balancer.owner.clone(), order.clone());
        let view = self.change(&balancer.id, action).await?;
        view.inspect(&balancer.id)
    }

    async fn mark(&self, balancer: &Balancer, mark: &Mark) -> Result<Balancer> {
        let action = Action::Mark(balancer.owner.clone(), mark.clone());
        let view = self.change(&balancer.id, action).await?;
        Ok(view.inspect(&balancer.id)?.balancer)
    }

    async fn delete(&self, balancer: &Balancer) -> Result<()> {
        let action = Action::Delete(balancer.owner.clone(), None);
        self.change(&balancer.id, action).await.map(drop)
    }

    async fn delete_and_reserve(&self, balancer: &Balancer, asked_for: &[IpAddr]) -> Result<()> {
        let action = Action::Delete(balancer.owner.clone(), Some(asked_for.into()));
        self.change(&balancer.id, action).await.map(drop)
    }

    async fn end_reservation(&self, id: &str) -> Result<()> {
        self.change(id, Action::EndReservation).await.map(drop)
    }

    async fn address_book(&self) -> Result<Option<AddressBook>> {
        let view = self.ask(Job::Survey).await?;
        (view.incomplete.clone()).map_or_else(|| Ok(Some(view.book().clone())), Err)
    }

    async fn probe(&self, addresses: &BTreeSet<IpAddr>) -> Result<Answers> {
        let view = self.ask(Job::Probe(addresses.clone())).await?;
        Ok(view.base_book.probes.clone().unwrap_or_default().answers)
    }

    fn figures(&self) -> Figures {
        lock(&self.setup.measured).figures()
    }

    fn follow(&self, leader: Arc<dyn Leader>) {
        self.leader.get_or_init(|| leader);
    }
}
