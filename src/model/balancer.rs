//! A balancer as the provider reports it, and its owner.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;
use jiff::Timestamp;

use super::{Config, addresses::AddressRequest};
use crate::api::{events::Event, objects::Key};

/// The object that owns a balancer. Each part is a valid label value: up to 63 letters, digits, `-`
/// and `.`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    /// The UID of the `kube-system` namespace.
    pub cluster: String,
    pub namespace: String,
    pub name: String,
}

impl Identity {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

/// The record of ownership that Mooring stores on the balancer at the provider. It outlives the
/// cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark {
    pub identity: Identity,
    /// Its object was deleted under the Retain policy.
    pub retained: bool,
    /// Set if a take-over left the PROXY protocol off: up to 16 lower-case letters, digits and hyphens.
    pub hold: Option<String>,
    /// The taker that may adopt it while it is retained, as a digest of 16 hexadecimal digits.
    pub taker: Option<String>,
    /// The previous owner, if it was in the same namespace, as the same kind of digest.
    pub former: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    Nobody,
    Marked(Mark),
    /// The balancer has an incomplete mark, or one that this version cannot read.
    Unreadable,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// It can be inspected and configured.
    Active,
    /// As `Active`, but the provider cannot tell whether it serves. The text says why.
    Unconfirmed(String),
    /// The cloud is working on it; the text is the cloud's word for that.
    Busy(String),
    /// The cloud has given up on it.
    Failed(String),
}

impl State {
    pub fn is_active(&self) -> bool {
        matches!(self, Self::Active | Self::Unconfirmed(_))
    }
}

/// A balancer as it appears in the provider's list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Balancer {
    pub id: String,
    pub name: String,
    pub owner: Owner,
    pub state: State,
    pub addresses: Vec<IpAddr>,
    /// The subnets on which its addresses are announced, if the provider announces them itself.
    pub subnets: Vec<IpNet>,
    /// The subnets whose nodes it could reach by direct forwarding.
    pub direct_subnets: Vec<IpNet>,
    /// The names of the pools that have its addresses, if the provider has named pools.
    pub pools: Vec<String>,
    /// The machine that has its addresses, if the provider moves them between several.
    pub active_host: Option<ActiveHost>,
    /// Every name of its location, the most readable first.
    pub location: Vec<String>,
    pub created: Option<Timestamp>,
    /// By the cloud's clock, if its list tells.
    pub updated: Option<Timestamp>,
    /// Requested features that it lacks, for a reason that no write can fix. Users see each as
    /// `Degraded`.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ActiveHost {
    pub address: IpAddr,
    /// A sentence on the fail-over that made it active, if this process saw that.
    pub fail_over: Option<String>,
}

impl Balancer {
    pub fn mark(&self) -> Option<&Mark> {
        match &self.owner {
            Owner::Marked(mark) => Some(mark),
            Owner::Nobody | Owner::Unreadable => None,
        }
    }

    pub fn identity(&self) -> Option<&Identity> {
        self.mark().map(|mark| &mark.identity)
    }

    pub fn hold(&self) -> Option<&String> {
        self.mark()?.hold.as_ref()
    }

    pub fn is_retained(&self) -> bool {
        self.mark().is_some_and(|mark| mark.retained)
    }
}

/// A balancer in full detail: its configuration and its health.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inspection {
    pub balancer: Balancer,
    /// The running configuration. `None` if the balancer is not configured yet, or any more.
    pub config: Option<Config>,
    pub process: Process,
    /// Parts of the balancer that a `Config` cannot express, as short phrases. `configure` removes
    /// them.
    pub unmanaged: Vec<String>,
    /// Whether each backend is up. One that has not been checked yet is left out.
    pub health: BTreeMap<SocketAddr, bool>,
    /// `None` if the provider cannot count them.
    pub connections: Option<Connections>,
    /// Warnings from a create, to be shown to the user as events.
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    pub event: Event,
    pub message: String,
}

/// The state of the program that serves a balancer. Configuring makes it current.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Process {
    #[default]
    Current,
    /// It is down, and the inspection's `config` is what the next start would serve.
    Stopped,
    /// It runs the configuration as another version of Mooring wrote it.
    Outdated,
    /// Its machine is not set up to install security updates as this version of Mooring does.
    WithoutUpdates,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Connections {
    /// New clients have to wait, because the connection limit is reached.
    pub at_limit: bool,
    /// How many are open to each node address that is no longer in the pool. No count is zero.
    /// `None` if the provider does not count them.
    pub draining: Option<BTreeMap<IpAddr, u32>>,
}

/// Data that the controllers pass to the provider without interpreting it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProviderData {
    /// The last `Error::NewState` for this balancer. Users can read it, so it holds no secret.
    pub state: Option<String>,
    /// The parsed values of the annotations that the provider declares for itself, by key.
    pub annotations: BTreeMap<String, String>,
}

/// The contents of a create or a configure request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Order {
    pub mark: Mark,
    pub config: Config,
    /// The location that the user asks for, as typed. Only a create uses it.
    pub location: Option<String>,
    /// The region of the cluster's nodes, if they share one.
    pub node_region: Option<String>,
    /// A node's address, for a cloud on which even a parked listener needs a backend.
    pub parking_address: Option<IpAddr>,
    pub addresses: AddressRequest,
}
