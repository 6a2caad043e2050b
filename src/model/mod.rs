//! Provider-neutral types for balancers and servers. Plans are made of these, and providers
//! translate them.

pub mod addresses;
mod balancer;
mod capabilities;
mod claims;
mod config;
pub mod error;
mod figures;
mod inventory;
mod priority;
mod server;

pub use balancer::{
    ActiveHost, Balancer, Connections, Identity, Inspection, Mark, Order, Owner, Process,
    ProviderData, State, Warning,
};
pub use capabilities::Capabilities;
pub use claims::{Claim, Claims};
pub use config::{Backend, Config, Family, Listener, Role, Tuning};
pub use figures::{Counters, Figures, HostFigures, Meter, Traffic};
pub use inventory::Inventory;
pub use priority::{Allowance, Priority};
pub use server::{Route, Server};

pub use crate::api::{
    objects::{AddressKind, NodeAddress},
    seconds::Seconds,
    spec::{Algorithm, Protocol},
};
