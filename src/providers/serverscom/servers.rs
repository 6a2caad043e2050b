//! Hosts and cloud instances, described as the vendor's CCM describes them.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, de::IgnoredAny};

use super::client::Client;
use crate::{
    model::{AddressKind, NodeAddress, Server},
    providers::{Error, Listing, Priority, Result, Servers},
};

const SCHEME: &str = "serverscom://";
const INSTANCE: &str = "cloud-instance";
/// Each kind of a provider ID, and where the API keeps it.
const KINDS: [(&str, [&str; 2]); 4] = [
    (INSTANCE, ["cloud_computing", "instances"]),
    ("dedicated-server", ["hosts", "dedicated_servers"]),
    (
        "kubernetes-baremetal-node",
        ["hosts", "kubernetes_baremetal_nodes"],
    ),
    ("sbm-server", ["hosts", "sbm_servers"]),
];

pub struct Machines(pub Arc<Client>);

/// A host or an instance: the two differ only in what they call things.
#[derive(Deserialize)]
struct Machine {
    id: String,
    #[serde(rename = "type")]
    kind: Option<String>,
    title: Option<String>,
    name: Option<String>,
    location_code: Option<String>,
    region_code: Option<String>,
    status: Option<String>,
    power_status: Option<String>,
    private_ipv4_address: Option<String>,
    public_ipv4_address: Option<String>,
    public_ipv6_address: Option<String>,
}

impl Machine {
    fn into_server(self, kind: String) -> Server {
        let name = self.title.or(self.name).unwrap_or_default();
        let ips = [
            (AddressKind::InternalIP, self.private_ipv4_address),
            (AddressKind::ExternalIP, self.public_ipv4_address),
            (AddressKind::ExternalIP, self.public_ipv6_address),
        ];
        let ips = ips.into_iter().filter_map(|(kind, address)| {
            Some(NodeAddress {
                kind,
                address: address?,
            })
        });
        let hostname = (!name.is_empty()).then(|| NodeAddress {
            kind: AddressKind::Hostname,
            address: name.clone(),
        });
        Server {
            provider_id: format!("{SCHEME}{kind}/{}", self.id),
            addresses: hostname
                .into_iter()
                .chain(ips.filter(|address| address.ip().is_some()))
                .collect(),
            name,
            instance_type: Some(kind),
            region: self.location_code.or(self.region_code),
            zone: None,
            powered_off: self.power_status.as_deref() == Some("powered_off")
                || self.status.as_deref() == Some("SWITCHED_OFF"),
        }
    }
}

fn parse(provider_id: &str) -> Option<(String, &str)> {
    let (kind, id) = provider_id.strip_prefix(SCHEME)?.split_once('/')?;
    (!id.is_empty()).then(|| (kind.replace('_', "-"), id))
}

#[async_trait]
impl Servers for Machines {
    async fn list(&self, priority: Priority) -> Result<Listing<Server>> {
        let id = |machine: &Machine| format!("{}/{:?}", machine.id, machine.kind);
        let hosts = self.0.list(&["hosts"], &[], id, priority).await?;
        let priority = priority.once_begun();
        let instances = self
            .0
            .list(&["cloud_computing", "instances"], &[], id, priority)
            .await?;
        let host = |host: Machine| {
            let kind = host.kind.as_ref()?.replace('_', "-");
            Some(host.into_server(kind))
        };
        let items = instances
            .items
            .into_iter()
            .map(|instance| instance.into_server(INSTANCE.into()));
        Ok(Listing {
            items: items
                .chain(hosts.items.into_iter().filter_map(host))
                .collect(),
            cost: hosts.cost + instances.cost,
        })
    }

    fn canonical_id(&self, provider_id: &str) -> Option<String> {
        parse(provider_id).map(|(kind, id)| format!("{SCHEME}{kind}/{id}"))
    }

    async fn exists(&self, provider_id: &str) -> Result<bool> {
        let place = parse(provider_id)
            .and_then(|(kind, id)| Some((KINDS.iter().find(|(known, _)| *known == kind)?.1, id)));
        let ([group, collection], id) =
            place.ok_or_else(|| Error::Rejected(format!("{provider_id} is of no known kind")))?;
        match self
            .0
            .get::<IgnoredAny>(&[group, collection, id], Priority::Poll)
            .await
        {
            Ok(_) => Ok(true),
            Err(Error::NotFound(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }
}
