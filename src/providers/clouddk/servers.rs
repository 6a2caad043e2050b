//! The cloud servers that can be nodes: all but the balancers.

use std::sync::Arc;

use async_trait::async_trait;

use super::{client::Client, label, record::Record};
use crate::{
    model::{AddressKind, NodeAddress, Server},
    providers::{Error, Listing, Priority, Result, Servers},
};

const SCHEME: &str = "clouddk://";

pub struct CloudServers(pub Arc<Client>);

#[async_trait]
impl Servers for CloudServers {
    async fn list(&self, _: Priority) -> Result<Listing<Server>> {
        let Listing {
            mut items, cost, ..
        } = self.0.servers().await?;
        items.retain(|record| label::owner(record).is_none());
        Ok(Listing::whole(
            items.into_iter().map(server).collect(),
            cost,
        ))
    }

    fn canonical_id(&self, provider_id: &str) -> Option<String> {
        identifier(provider_id)
            .ok()
            .map(|id| format!("{SCHEME}{id}"))
    }

    async fn exists(&self, provider_id: &str) -> Result<bool> {
        Ok(self.0.server(identifier(provider_id)?).await?.is_some())
    }

    async fn is_shut_down(&self, server: &Server) -> Result<bool> {
        let id = identifier(&server.provider_id)?;
        Ok(server.powered_off && !self.0.has_unfinished_job(id).await?)
    }
}

fn identifier(provider_id: &str) -> Result<&str> {
    let id = provider_id
        .strip_prefix(SCHEME)
        .map(|id| id.trim_start_matches('/'));
    // The former CCM takes a bare identifier too.
    let bare = Some(provider_id).filter(|id| id.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    id.or(bare)
        .filter(|id| !id.is_empty() && !id.contains('/'))
        .ok_or_else(|| Error::Rejected(format!("{provider_id:?} is not a Cloud.dk provider ID")))
}

fn server(record: Record) -> Server {
    let addresses = [AddressKind::InternalIP, AddressKind::ExternalIP].map(|kind| {
        let addresses = record.addresses.iter();
        addresses.map(move |address| NodeAddress {
            kind: kind.clone(),
            address: address.to_string(),
        })
    });
    let location = record.location.map(|location| location.id);
    Server {
        provider_id: format!("{SCHEME}{}", record.id),
        name: record.hostname,
        addresses: addresses.into_iter().flatten().collect(),
        instance_type: record.package.map(|package| package.id),
        region: location.clone(),
        zone: location,
        powered_off: record.booted == Some(false),
    }
}
