//! What a balancer does with traffic.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Algorithm, Protocol, Seconds};

/// A provider that is given a `Config` reads back an equal one, except in what it could not apply.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    /// The name that the provider shows. It may be any text that a user typed.
    pub name: String,
    /// Sorted by port, then protocol; never empty when given to a provider.
    pub listeners: Vec<Listener>,
    pub tuning: Tuning,
    /// Sorted, without host bits. Empty admits everyone.
    pub source_ranges: Vec<IpNet>,
    /// The dedicated cluster of balancers to run on.
    pub dedicated_cluster: Option<String>,
    /// The IP families, sorted. The balancer needs an address of each, and keeps any others that it
    /// has. If empty, one address of either family will do. Always empty on a provider without
    /// IPv6.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub families: Vec<Family>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Family {
    #[serde(rename = "IPv4")]
    V4,
    #[serde(rename = "IPv6")]
    V6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(_) => Self::V4,
            IpAddr::V6(_) => Self::V6,
        }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listener {
    pub port: u16,
    pub protocol: Protocol,
    pub proxy_protocol: bool,
    /// Packets go to a backend unchanged, so each backend has the listener's own port.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub direct: bool,
    /// Check `GET /healthz` on this port of each backend, instead of connecting to its own port.
    pub health_check_port: Option<u16>,
    /// Sorted and distinct. With none the listener is parked: its traffic goes nowhere.
    pub backends: Vec<Backend>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Backend {
    pub address: IpAddr,
    pub port: u16,
    /// From 1 to 256.
    pub weight: u16,
    #[serde(default, skip_serializing_if = "Role::is_serving")]
    pub role: Role,
}

/// Whether a backend should get new connections. In every role it is checked, and keeps the
/// connections that it has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Serving,
    /// Its node is cordoned. It gets no new connections while at least half of the healthy backends
    /// are not cordoned.
    Cordoned,
    /// Its node has no pod of a `Local` Service. It counts as down until a check says otherwise.
    WithoutPod,
}

impl Role {
    pub fn is_serving(&self) -> bool {
        *self == Self::Serving
    }
}

/// The settings that affect all listeners. In a `Config` for a provider, an optional field is set
/// exactly when that provider has a default for it. The connection limit and the timeouts are also
/// unset if every listener is direct.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tuning {
    pub algorithm: Option<Algorithm>,
    pub connection_limit: Option<u32>,
    pub client_timeout: Option<Seconds>,
    pub server_timeout: Option<Seconds>,
    pub check_interval: Option<Seconds>,
    pub check_timeout: Option<Seconds>,
    pub healthy_threshold: Option<u32>,
    pub unhealthy_threshold: Option<u32>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub proxy_protocol_v2: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub connection_logs: bool,
}

impl Tuning {
    pub const NONE: Self = Self {
        algorithm: None,
        connection_limit: None,
        client_timeout: None,
        server_timeout: None,
        check_interval: None,
        check_timeout: None,
        healthy_threshold: None,
        unhealthy_threshold: None,
        proxy_protocol_v2: false,
        connection_logs: false,
    };
}

impl Config {
    pub fn listener(&self, key: (u16, Protocol)) -> Option<&Listener> {
        self.listeners.iter().find(|listener| listener.key() == key)
    }

    pub fn has_direct_listener(&self) -> bool {
        self.listeners.iter().any(|it| it.direct)
    }

    pub fn has_backends(&self) -> bool {
        self.listeners.iter().any(|it| !it.backends.is_empty())
    }
}

impl Listener {
    pub fn key(&self) -> (u16, Protocol) {
        (self.port, self.protocol)
    }
}

impl Backend {
    pub fn socket(&self) -> SocketAddr {
        SocketAddr::new(self.address, self.port)
    }
}
