//! Experiments on the throwaway balancer, with requests that the provider would avoid or work
//! around.

use std::time::Duration;

use anyhow::Result;
use http::Method;
use serde_json::Value;
use tokio::time::sleep;

use crate::{
    model::{Config, Listener, Order},
    providers::{
        self, Error,
        Priority::Change,
        serverscom::{
            DEFAULTS,
            assumptions::{
                BUSY_WRITES, EMPTY_POOL, FOREIGN_BACKEND, SOURCE_RANGES, THRESHOLDS, UPDATED_AT,
                ZONE_ORDER,
            },
            balancers::path,
            client::Client,
            wire::{self, Reply},
        },
        verify::{Assumption, NOBODY, Run},
    },
};

/// `updated_at` counts whole seconds.
const TICK: Duration = Duration::from_millis(1_100);
/// An unsorted order, so that a sorted reply differs from it, and a shuffled one almost surely
/// does.
const PORT_OFFSETS: [u16; 8] = [3, 0, 6, 1, 7, 4, 2, 5];

pub struct Subject<'a> {
    pub run: &'a Run,
    pub client: &'a Client,
    pub id: &'a str,
    pub order: &'a Order,
}

impl Subject<'_> {
    pub async fn try_all(&self) -> Result<()> {
        let ranges = vec!["192.0.2.0/24".parse()?];
        self.offer(&SOURCE_RANGES, |config| config.source_ranges = ranges)
            .await?;
        self.offer(&THRESHOLDS, |config| {
            config.tuning.healthy_threshold = Some(4);
            config.tuning.unhealthy_threshold = Some(2);
        })
        .await?;
        self.offer(&EMPTY_POOL, |config| {
            // The API keeps these on each backend, so an empty pool shows the defaults.
            config.tuning = DEFAULTS;
            config
                .listeners
                .iter_mut()
                .for_each(|it| it.backends.clear());
        })
        .await?;
        self.offer(&FOREIGN_BACKEND, |config| {
            let backends = config.listeners.iter_mut().flat_map(|it| &mut it.backends);
            backends.for_each(|it| it.address = NOBODY);
        })
        .await?;
        let findings = &self.run.findings;
        findings.attempt(&ZONE_ORDER, self.change_zones().await)?;
        findings.attempt(&BUSY_WRITES, self.write_while_busy().await)
    }

    /// Sends the plain order with one change, and checks that the balancer shows it.
    async fn offer(&self, assumption: &Assumption, change: impl FnOnce(&mut Config)) -> Result<()> {
        self.run.say(&format!("Trying {}", assumption.id));
        let mut order = Order {
            parking_address: None,
            ..self.order.clone()
        };
        change(&mut order.config);
        let outcome = self.apply(&wire::request(&order)).await;
        if let Some(reply) = self.run.unless_refused(assumption, outcome)? {
            let reply: Reply = self
                .run
                .findings
                .attempt(assumption, serde_json::from_value(reply))?;
            let taken = reply.inspection().config == Some(order.config);
            self.run
                .findings
                .settle(assumption, taken, "it was silently dropped");
        }
        Ok(())
    }

    async fn change_zones(&self) -> Result<()> {
        self.run.say("Trying several zones");
        let before = self.read().await?;
        sleep(TICK).await;
        let mut order = self.order.clone();
        let copies = self.order.config.listeners.iter().flat_map(|plain| {
            PORT_OFFSETS.map(|offset| Listener {
                port: plain.port + offset,
                ..plain.clone()
            })
        });
        order.config.listeners = copies.collect();
        let sent = wire::request(&order);
        let after = self.apply(&sent).await?;
        let ids = |body: &Value| {
            ["vhost_zones", "upstream_zones"].map(|list| {
                let zones = body[list].as_array().into_iter().flatten();
                zones.map(|zone| zone["id"].clone()).collect::<Vec<_>>()
            })
        };
        let findings = &self.run.findings;
        findings.settle(
            &ZONE_ORDER,
            ids(&sent) == ids(&after),
            "they came back in a different order",
        );
        findings.settle(
            &UPDATED_AT,
            before["updated_at"] != after["updated_at"],
            "it stayed the same",
        );
        Ok(())
    }

    async fn write_while_busy(&self) -> Result<()> {
        let (findings, steps) = (&self.run.findings, &self.run.steps);
        self.run.say(&format!("Trying {}", BUSY_WRITES.id));
        let (plain, mut other) = (wire::request(self.order), self.order.clone());
        other
            .config
            .listeners
            .iter_mut()
            .for_each(|it| it.port += 1);
        let first = steps
            .retry_while_busy(async || self.put(&plain).await)
            .await?;
        if first["status"] == "active" {
            findings.skip(&BUSY_WRITES, "the balancer stayed active through an update");
            return Ok(());
        }
        match self.put(&wire::request(&other)).await {
            Ok(_) => findings.confirm(&BUSY_WRITES, ""),
            Err(error @ (Error::Busy(_) | Error::Rejected(_))) => {
                findings.refute_by(&BUSY_WRITES, "it was refused", &error.into());
            }
            Err(error) => return Err(error.into()),
        }
        steps.await_active(self.id).await.map(drop)
    }

    /// Sends an update, and returns the balancer once it is active again.
    async fn apply(&self, body: &Value) -> Result<Value> {
        let steps = &self.run.steps;
        steps
            .retry_while_busy(async || self.put(body).await)
            .await?;
        steps.await_active(self.id).await?;
        self.read().await
    }

    async fn put(&self, body: &Value) -> providers::Result<Value> {
        self.client.write(Method::PUT, &path(self.id), body).await
    }

    async fn read(&self) -> Result<Value> {
        let get = async || self.client.get(&path(self.id), Change).await;
        Ok(self.run.steps.read(get).await?)
    }
}
