//! The managed L4 service.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use http::Method;
use ipnet::IpNet;
use serde::Deserialize;
use serde_json::json;

use super::{
    DEFAULTS,
    client::Client,
    labels,
    wire::{self, Reply},
};
use crate::{
    model::{Allowance, Balancer, Config, Inspection, Mark, Order, ProviderData},
    providers::{Balancers, Error, Listing, Priority, Result},
    runtime::lock,
};

pub struct L4 {
    client: Arc<Client>,
    default_location: Option<u64>,
    /// Location IDs by lower-case code. They never change, so they are read once.
    locations: tokio::sync::OnceCell<BTreeMap<String, u64>>,
    /// For each balancer, the unconfirmed settings that were last refused, and those that then
    /// passed.
    refused: Mutex<BTreeMap<String, (Unconfirmed, Unconfirmed)>>,
}

/// Settings whose fields the API is known to return, but is not confirmed to accept.
#[derive(Clone, PartialEq)]
struct Unconfirmed {
    thresholds: (Option<u32>, Option<u32>),
    source_ranges: Vec<IpNet>,
}

impl Unconfirmed {
    fn of(config: &Config) -> Self {
        let thresholds = (
            config.tuning.healthy_threshold,
            config.tuning.unhealthy_threshold,
        );
        Self {
            thresholds,
            source_ranges: config.source_ranges.clone(),
        }
    }

    fn without_thresholds(&self) -> Self {
        Self {
            thresholds: (DEFAULTS.healthy_threshold, DEFAULTS.unhealthy_threshold),
            ..self.clone()
        }
    }

    fn request(&self, order: &Order) -> serde_json::Value {
        let mut order = order.clone();
        (
            order.config.tuning.healthy_threshold,
            order.config.tuning.unhealthy_threshold,
        ) = self.thresholds;
        order.config.source_ranges.clone_from(&self.source_ranges);
        let mut body = wire::request(&order);
        if let Some(cluster) = order.config.dedicated_cluster {
            body["cluster_id"] = cluster.into();
        }
        body
    }
}

pub fn path(id: &str) -> [&str; 3] {
    ["load_balancers", "l4", id]
}

impl L4 {
    pub fn new(client: Arc<Client>, default_location: Option<u64>) -> Self {
        Self {
            client,
            default_location,
            locations: tokio::sync::OnceCell::new(),
            refused: Mutex::default(),
        }
    }

    pub async fn location(&self, order: &Order) -> Result<u64> {
        let advice = "set the annotation mooring.dev/location, spec.location or SERVERSCOM_DEFAULT_LOCATION_ID";
        let name = match (&order.location, self.default_location, &order.node_region) {
            (Some(name), ..) | (None, None, Some(name)) => name,
            (None, Some(id), _) => return Ok(id),
            (None, None, None) => {
                return Err(Error::Rejected(format!(
                    "the nodes are not in one known location (a cloud instance has only a region): {advice}"
                )));
            }
        };
        if let Some(Ok(id)) = order.location.as_deref().map(str::parse) {
            return Ok(id);
        }
        let locations = self
            .locations
            .get_or_try_init(|| self.list_locations())
            .await?;
        locations
            .get(&name.to_ascii_lowercase())
            .copied()
            .ok_or_else(|| {
                let known: Vec<_> = locations
                    .keys()
                    .take(40)
                    .map(|code| code.to_ascii_uppercase())
                    .collect();
                Error::Rejected(format!(
                    "{name} is not a location with balancers ({}): {advice}",
                    known.join(", ")
                ))
            })
    }

    pub fn has_default_location(&self) -> bool {
        self.default_location.is_some()
    }

    pub async fn list_locations(&self) -> Result<BTreeMap<String, u64>> {
        #[derive(Deserialize)]
        struct Location {
            id: u64,
            code: String,
            load_balancers_enabled: Option<bool>,
        }
        let listing = self
            .client
            .list(
                &["locations"],
                &[],
                |location: &Location| location.id.to_string(),
                Priority::Urgent,
            )
            .await;
        let listing = listing.map_err(Error::before_any_write)?;
        let usable = listing
            .items
            .into_iter()
            .filter(|location| location.load_balancers_enabled != Some(false));
        Ok(usable
            .map(|location| (location.code.to_ascii_lowercase(), location.id))
            .collect())
    }

    /// Sends the request with the unconfirmed settings and, if that is rejected, without the
    /// thresholds. Returns the settings that passed.
    async fn offer<F: Future<Output = Result<Reply>>>(
        &self,
        fields: &Unconfirmed,
        send: impl Fn(Unconfirmed) -> F,
    ) -> Result<(Reply, Unconfirmed)> {
        let plainer = fields.without_thresholds();
        match send(fields.clone()).await {
            Err(Error::Rejected(_)) if plainer != *fields => {
                Ok((send(plainer.clone()).await?, plainer))
            }
            reply => Ok((reply?, fields.clone())),
        }
    }

    async fn has_access_list(&self, id: &str) -> Result<bool> {
        let running: Reply = self.client.get(&path(id), Priority::Urgent).await?;
        Ok(running.has_access_list())
    }

    async fn put(&self, id: &str, order: &Order, fields: Unconfirmed) -> Result<Reply> {
        let mut body = fields.request(order);
        if order.config.dedicated_cluster.is_none() {
            body["shared_cluster"] = true.into();
        }
        self.client.write(Method::PUT, &path(id), &body).await
    }
}

#[async_trait]
impl Balancers for L4 {
    async fn list(&self, priority: Priority) -> Result<Listing<Balancer>> {
        let listing = self
            .client
            .list(
                &["load_balancers"],
                &[("type", "l4")],
                |reply: &Reply| reply.id.clone(),
                priority,
            )
            .await?;
        let l4 = listing
            .items
            .iter()
            .filter(|reply| reply.kind.as_deref().is_none_or(|kind| kind == "l4"));
        Ok(Listing::whole(
            l4.map(Reply::balancer).collect(),
            listing.cost,
        ))
    }

    async fn get(&self, id: &str, priority: Priority) -> Result<Option<Balancer>> {
        match self.client.get::<Reply>(&path(id), priority).await {
            Ok(reply) => Ok(Some(reply.balancer())),
            Err(Error::NotFound(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn inspect(
        &self,
        balancer: &Balancer,
        _: &ProviderData,
        priority: Priority,
    ) -> Result<Inspection> {
        Ok(self
            .client
            .get::<Reply>(&path(&balancer.id), priority)
            .await?
            .inspection())
    }

    async fn create(&self, order: &Order) -> Result<Inspection> {
        let location = self.location(order).await?;
        let post = |fields: Unconfirmed| async move {
            let mut body = fields.request(order);
            body["location_id"] = location.into();
            body["labels"] = json!(labels::marked(BTreeMap::new(), &order.mark));
            self.client
                .write(Method::POST, &["load_balancers", "l4"], &body)
                .await
        };
        Ok(self
            .offer(&Unconfirmed::of(&order.config), post)
            .await?
            .0
            .inspection())
    }

    async fn configure(
        &self,
        balancer: &Balancer,
        _: &ProviderData,
        order: &Order,
    ) -> Result<Inspection> {
        let (id, wanted) = (&balancer.id, Unconfirmed::of(&order.config));
        let known = lock(&self.refused)
            .get(id)
            .filter(|(refused, _)| *refused == wanted)
            .map(|(_, passed)| passed.clone());
        let mut fields = known.unwrap_or_else(|| wanted.clone());
        if fields.source_ranges != wanted.source_ranges && self.has_access_list(id).await? {
            fields = wanted.clone();
        }
        let put = |fields| self.put(id, order, fields);
        let (reply, passed) = match self.offer(&fields, put).await {
            // If the ranges are rejected, a balancer that is already open to all is updated without
            // them, so that it still follows its nodes. One that has ranges never loses them this
            // way.
            Err(refusal @ Error::Rejected(_)) if !fields.source_ranges.is_empty() => {
                if self.has_access_list(id).await? {
                    return Err(refusal);
                }
                self.offer(
                    &Unconfirmed {
                        source_ranges: Vec::new(),
                        ..fields
                    },
                    put,
                )
                .await?
            }
            other => other?,
        };
        let mut refused = lock(&self.refused);
        if passed == wanted {
            refused.remove(id);
        } else {
            refused.insert(id.clone(), (wanted, passed));
        }
        Ok(reply.inspection())
    }

    async fn mark(&self, balancer: &Balancer, mark: &Mark) -> Result<Balancer> {
        let current: Reply = self
            .client
            .get(&path(&balancer.id), Priority::Urgent)
            .await?;
        if current.balancer().owner != balancer.owner {
            return Err(Error::Busy(format!(
                "balancer {} has just changed its owner",
                balancer.id
            )));
        }
        let body = json!({"labels": labels::marked(current.labels.unwrap_or_default(), mark)});
        Ok(self
            .client
            .write::<Reply>(Method::PUT, &path(&balancer.id), &body)
            .await?
            .balancer())
    }

    async fn delete(&self, balancer: &Balancer) -> Result<()> {
        self.client.delete(&path(&balancer.id)).await?;
        lock(&self.refused).remove(&balancer.id);
        Ok(())
    }

    fn pace(&self) -> Duration {
        self.client.pace()
    }

    fn allowance(&self, priority: Priority) -> Option<Allowance> {
        Some(self.client.allowance(priority))
    }
}
