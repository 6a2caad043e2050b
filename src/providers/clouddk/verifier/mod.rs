//! Tests the assumptions about this API and its machines, for `mooring verify`.

mod reading;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use tokio::{net::TcpStream, time::timeout};

use super::{
    assumptions::{BOOTED, BUILD_JOB, HOST_KEY, OPEN_PORTS, PORT_22, ROOT_LOGIN},
    balancers::{DAMAGED, Machines, describe},
    label, ports, ssh,
};
use crate::{
    api::conditions::Reason,
    model::{Balancer, Order, Owner, State},
    providers::{
        self, Error,
        steps::Tracked,
        verify::{Account, Run, Verifier, shared},
    },
};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

#[async_trait(?Send)]
impl Verifier for Machines {
    async fn read(&self, run: &Run, _: &Account, order: &Order) {
        reading::servers(run, &self.client).await;
        reading::catalogue(run, self, order).await;
        shared::settle_absence(run, "00000000000000").await;
        reading::request_limit(run);
    }

    async fn ordered(&self, run: &Run, it: &Balancer) {
        let look = async || {
            let building = self.client.has_unfinished_job(&it.id).await?;
            Ok((building, self.booted(&it.id).await?))
        };
        match run.findings.attempt(&BUILD_JOB, run.steps.read(look).await) {
            Ok((false, true)) => run.findings.skip(&BUILD_JOB, "it was built at once"),
            Ok((building, _)) => run.findings.settle(&BUILD_JOB, building, "it had none"),
            Err(_) => {}
        }
    }

    async fn started(&self, run: &Run, it: &mut Tracked) -> Result<()> {
        let findings = &run.findings;
        run.say("Logging in to it");
        let outcome = run.steps.inspect(it).await;
        findings.attempt(&ROOT_LOGIN, outcome)?;
        findings.confirm(&ROOT_LOGIN, "");
        let booted = run
            .steps
            .read(async || self.booted(&it.balancer.id).await)
            .await;
        findings.settle(
            &BOOTED,
            findings.attempt(&BOOTED, booted)?,
            "it was still false when the server answered",
        );
        Ok(())
    }

    async fn experiment(&self, run: &Run, it: &mut Tracked, order: &Order) -> Result<()> {
        let findings = &run.findings;
        findings.confirm(&HOST_KEY, "");
        run.say("Connecting to its listener");
        for (address, listener) in it.balancer.addresses.iter().zip(&order.config.listeners) {
            let connecting = timeout(
                CONNECT_DEADLINE,
                TcpStream::connect((*address, listener.port)),
            );
            let reached = matches!(connecting.await, Ok(Ok(_)));
            findings.settle(&OPEN_PORTS, reached, "no connection was made");
        }
        run.say("Serving port 22");
        let mut order = order.clone();
        order
            .config
            .listeners
            .iter_mut()
            .for_each(|it| it.port = ssh::PORT);
        match run.read_back(&PORT_22, it, &order).await {
            Err(error) if error.to_string().starts_with(&ports::unserved(ssh::PORT)) => {
                findings.refute_by(
                    &PORT_22,
                    "sshd could not be reached on another port",
                    &error,
                );
                Ok(())
            }
            outcome => outcome.map(drop),
        }
    }

    fn explain(&self, run: &Run, outcome: &Result<()>) {
        let Err(error) = outcome else { return };
        let (assumption, seen) = match error.downcast_ref() {
            Some(Error::NeedsUser {
                reason: Reason::HostKeyChanged,
                ..
            }) => (&HOST_KEY, "it presented a different key"),
            Some(Error::NeedsUser { .. }) => (&ROOT_LOGIN, "the password was refused"),
            Some(Error::Rejected(why)) if why.contains(DAMAGED) => {
                (&shared::MARK, "the label was altered")
            }
            _ => return,
        };
        run.findings.refute_by(assumption, seen, error);
    }

    async fn unmarked(&self) -> providers::Result<Vec<Balancer>> {
        let mut servers = self.client.servers().await?.items;
        servers.retain(|record| label::owner(record).is_none());
        let unmarked = |record| describe(record, Owner::Unreadable, State::Active);
        Ok(servers.iter().map(unmarked).collect())
    }

    async fn delete_unmarked(&self, it: &Balancer) -> Option<providers::Result<()>> {
        match it.mark() {
            Some(_) => None,
            None => Some(self.client.delete(&it.id).await),
        }
    }
}

impl Machines {
    async fn booted(&self, id: &str) -> providers::Result<bool> {
        let record = self.client.server(id).await?;
        Ok(record.is_some_and(|it| it.booted == Some(true)))
    }
}
