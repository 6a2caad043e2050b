//! Connects to the cluster and the provider, from the flags. Each error is one line that says what
//! to change.

mod kubeconfig;

use std::sync::Arc;

use anyhow::{Context as _, anyhow, bail};
use jiff::Timestamp;
use kube::Client;

use super::flags::Flags;
use crate::{
    api::{
        crd, names,
        objects::{Key, Kind},
    },
    controllers::{
        Manager,
        cluster::{ApiServer, client::Remote},
    },
    plan::world::Policy,
    providers::{self, Driver, Provider, Setup, credential::Environment, http::Network},
    runtime::{causes, clock::Clock, fence::Fence, route},
};

pub struct Connection {
    pub client: Client,
    /// The API server's address and its proxy's, for messages.
    pub route: String,
    server: Arc<Remote>,
    driver: &'static Driver,
    provider: Provider,
    fence: Fence,
}

impl Connection {
    /// Builds the clients, and sends no request.
    pub async fn open(flags: &Flags, fence: Fence) -> anyhow::Result<Self> {
        let driver = flags
            .cloud_provider
            .context("--cloud-provider is required")?;
        let provider = (driver.connect)(&Setup {
            options: flags.provider.clone(),
            environment: Environment::of_process(),
            transport: Arc::new(Network::new()?),
            fence: fence.clone(),
        })?;
        let (client, route) = cluster(flags)?;
        Ok(Self {
            server: Arc::new(Remote::new(client.clone(), route.clone())),
            client,
            route,
            driver,
            provider,
            fence,
        })
    }

    /// Whether the CRD is installed. One that is too old is an error.
    pub async fn has_crd(&self) -> anyhow::Result<bool> {
        let Some(installed) = self
            .server
            .get(Kind::CustomResourceDefinition, &Key::new("", names::CRD))
            .await?
        else {
            return Ok(false);
        };
        let missing = crd::missing_fields(&installed);
        if !missing.is_empty() {
            bail!(
                "the CRD {} is older than this program and lacks {}: {HOW_TO_INSTALL_CRD}",
                names::CRD,
                missing.join(", ")
            );
        }
        Ok(true)
    }

    pub async fn into_manager(self, flags: &Flags) -> anyhow::Result<Manager> {
        let namespace = self
            .server
            .get(Kind::Namespace, &Key::new("", "kube-system"))
            .await?;
        let cluster = namespace
            .as_ref()
            .and_then(|namespace| namespace["metadata"]["uid"].as_str());
        let policy = policy(
            flags,
            self.driver,
            cluster.context("the cluster has no kube-system namespace")?,
        );
        Ok(Manager::new(
            policy,
            self.server,
            self.provider,
            self.fence,
            Clock::starting_at(Timestamp::now()),
        ))
    }
}

/// A client, and the API server's address for messages. It sends nothing yet.
pub fn cluster(flags: &Flags) -> anyhow::Result<(Client, String)> {
    let config = kubeconfig::find(flags)?;
    let route = route(&config.cluster_url, config.proxy_url.as_ref());
    let client = Client::try_from(config)
        .map_err(|error| anyhow!("cannot use the kubeconfig: {}", causes(&error)))?;
    Ok((client, route))
}

pub const HOW_TO_INSTALL_CRD: &str =
    "run `helm upgrade` with crd.install=true, or `mooring crd | kubectl apply --server-side -f -`";

fn policy(flags: &Flags, driver: &Driver, cluster: &str) -> Policy {
    Policy {
        capabilities: driver.capabilities,
        annotations: providers::annotations(),
        cluster: cluster.into(),
        cluster_name: flags.cluster_name.clone(),
        inherit_from: flags
            .inherit_from
            .clone()
            .filter(|former| former != cluster),
        class: flags.load_balancer_class.clone(),
        trusted_namespaces: flags.trusted_namespaces.clone(),
        deletion_policy: flags.default_deletion_policy,
        deletion_grace: flags.deletion_grace,
        max_retained: flags.max_retained,
        tuning: flags.tuning(),
    }
}
