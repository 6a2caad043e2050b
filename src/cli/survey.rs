//! One snapshot of the cluster, for a subcommand.

use std::sync::Arc;

use super::{connect::Connection, flags::Flags, manifests::Manifest};
use crate::{
    api::objects::{EndpointSlice, Key, L4Balancer, Node, Service},
    controllers::{Context, cluster::watch::load},
    runtime::fence::Fence,
};

pub struct Survey {
    pub default_namespace: String,
    pub context: Arc<Context>,
    pub has_crd: bool,
}

impl Survey {
    pub async fn take(flags: &Flags, fence: Fence) -> anyhow::Result<Self> {
        let connection = Connection::open(flags, fence).await?;
        let (client, has_crd) = (connection.client.clone(), connection.has_crd().await?);
        let context = connection.into_manager(flags).await?.context;
        let cache = &context.cluster.cache;
        load::<Node>(&client, cache).await?;
        load::<EndpointSlice>(&client, cache).await?;
        // L4Balancers are listed before Services, or a mirror created in between would seem to have
        // no Service.
        if has_crd {
            load::<L4Balancer>(&client, cache).await?;
        }
        load::<Service>(&client, cache).await?;
        cache.publish_members();
        Ok(Self {
            default_namespace: client.default_namespace().into(),
            context,
            has_crd,
        })
    }

    /// The manifest's key, with the namespace that an apply would give it.
    pub fn key_of(&self, manifest: &Manifest) -> Key {
        let key = manifest.key();
        match key.namespace.is_empty() {
            true => Key::new(&self.default_namespace, &key.name),
            false => key,
        }
    }
}
