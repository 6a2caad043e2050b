use std::{collections::BTreeMap, net::IpAddr};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, Deserializer, Serialize, de::IgnoredAny};
use serde_json::Value;

use super::{Kind, Meta, Object};
use crate::api::{
    annotations::{Table, predecessors},
    names,
    spec::{Listener, Protocol},
};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Service {
    pub metadata: Meta,
    pub spec: ServiceSpec,
    pub status: ServiceStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    #[serde(rename = "type")]
    pub kind: String,
    pub ports: Vec<Port>,
    pub load_balancer_class: Option<String>,
    pub load_balancer_source_ranges: Vec<String>,
    #[serde(rename = "loadBalancerIP")]
    pub load_balancer_ip: String,
    #[serde(rename = "externalIPs")]
    pub external_ips: Vec<String>,
    pub allocate_load_balancer_node_ports: Option<bool>,
    pub session_affinity: String,
    pub ip_families: Vec<String>,
    pub external_traffic_policy: String,
    pub health_check_node_port: u16,
    #[serde(rename = "selector", deserialize_with = "has_entries")]
    pub has_selector: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub name: String,
    pub port: u16,
    pub protocol: Protocol,
    /// 0 if the port has no node port.
    #[serde(deserialize_with = "port_or_zero")]
    pub node_port: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceStatus {
    pub load_balancer: LoadBalancerStatus,
    /// Kept as raw JSON: the API server does not validate them, and other controllers' conditions
    /// must be written back unchanged.
    pub conditions: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct LoadBalancerStatus {
    pub ingress: Vec<Ingress>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ingress {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip_mode: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<IngressPort>,
}

impl Ingress {
    pub fn address(&self) -> &str {
        self.ip
            .as_deref()
            .or(self.hostname.as_deref())
            .unwrap_or_default()
    }

    /// Whether its ipMode is `Proxy`. If it is not, kube-proxy answers for the address.
    pub fn is_proxy(&self) -> bool {
        self.ip_mode.as_deref() == Some("Proxy")
    }
}

/// Any controller may write these, and the API server does not check them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct IngressPort {
    pub port: i32,
    pub protocol: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// On an `ExternalName` Service, the API server accepts a `nodePort` that is out of range.
fn port_or_zero<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u16, D::Error> {
    Ok(i32::deserialize(deserializer)?
        .try_into()
        .unwrap_or_default())
}

fn has_entries<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    let map = Option::<BTreeMap<String, IgnoredAny>>::deserialize(deserializer)?;
    Ok(map.is_some_and(|map| !map.is_empty()))
}

impl Object for Service {
    const KIND: Kind = Kind::Service;

    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn trim(&mut self, annotations: &Table) {
        // Kubernetes allocates node ports only to these types. A Service of another type could name
        // a node port of another namespace.
        if !self.is_load_balancer() && self.spec.kind != "NodePort" {
            self.spec
                .ports
                .iter_mut()
                .for_each(|port| port.node_port = 0);
        }
        self.metadata.labels.clear();
        self.metadata.owner_references = Vec::new();
        self.metadata
            .annotations
            .retain(|key, _| annotations.is_ours_or_typo(key) || predecessors::is_read(key));
    }
}

impl Service {
    pub fn is_load_balancer(&self) -> bool {
        self.spec.kind == "LoadBalancer"
    }

    pub fn is_ipv6_only(&self) -> bool {
        self.spec.ip_families == ["IPv6"]
    }

    pub fn has_client_affinity(&self) -> bool {
        self.spec.session_affinity == "ClientIP"
    }

    pub fn is_local(&self) -> bool {
        self.spec.external_traffic_policy == "Local"
    }

    /// The name of the declared L4Balancer in the annotation `mooring.dev/balancer`.
    pub fn shared_balancer(&self) -> Option<String> {
        let name = self
            .metadata
            .annotations
            .get(names::BALANCER_ANNOTATION)?
            .trim();
        (!name.is_empty()).then(|| name.to_ascii_lowercase())
    }

    pub fn port(&self, wanted: &IntOrString, protocol: Protocol) -> Option<&Port> {
        self.spec
            .ports
            .iter()
            .filter(|port| port.protocol == protocol)
            .find(|port| match wanted {
                IntOrString::Int(number) => i32::from(port.port) == *number,
                IntOrString::String(name) => port.name == *name || port.port.to_string() == *name,
            })
    }

    pub fn has_port(&self, key: (u16, Protocol)) -> bool {
        (self.spec.ports.iter()).any(|it| (it.port, it.protocol) == key)
    }

    /// The port of this Service that a listener sends its traffic to.
    pub fn port_behind(&self, listener: &Listener) -> Option<&Port> {
        let target = listener.service.as_ref();
        let target = target.filter(|target| target.name == self.metadata.name)?;
        self.port(&target.port, listener.protocol)
    }

    pub fn node_ports(&self) -> impl Iterator<Item = u16> {
        self.spec
            .ports
            .iter()
            .map(|port| port.node_port)
            .filter(|port| *port != 0)
    }

    pub fn addresses(&self) -> impl Iterator<Item = &str> {
        self.status
            .load_balancer
            .ingress
            .iter()
            .filter_map(|ingress| ingress.ip.as_deref())
    }

    pub fn external_address_among(&self, addresses: &[String]) -> Option<IpAddr> {
        let mut external = self.spec.external_ips.iter().flat_map(|it| it.parse());
        external.find(|it| addresses.iter().any(|address| address.parse() == Ok(*it)))
    }

    /// Whether its status has these entries. Before Kubernetes 1.30, the API server drops `ipMode`.
    pub fn shows(&self, wanted: &[Ingress]) -> bool {
        let shown = &self.status.load_balancer.ingress;
        let is_same = |(shown, wanted): (&Ingress, &Ingress)| {
            (&shown.ip, &shown.hostname, &shown.ports)
                == (&wanted.ip, &wanted.hostname, &wanted.ports)
                && (shown.ip_mode.is_none() || shown.ip_mode == wanted.ip_mode)
        };
        shown.len() == wanted.len() && shown.iter().zip(wanted).all(is_same)
    }

    /// Whether the Service can affect a balancer. Most cannot, and are left out of the cache.
    pub fn is_relevant(&self) -> bool {
        self.is_load_balancer()
            || self.node_ports().next().is_some()
            || !self.spec.external_ips.is_empty()
            || !self.metadata.finalizers.is_empty()
            || !self.status.conditions.is_empty()
            || self.shared_balancer().is_some()
    }
}
