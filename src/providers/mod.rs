//! The clouds, and the traits through which controllers reach them.

mod clouddk;
pub mod credential;

pub mod http;
mod local;
mod serverscom;
#[cfg(test)]
mod tests;
mod traits;

use std::{path::PathBuf, sync::Arc};

use ipnet::Ipv4Net;

pub use crate::model::error::{Error, Result, one_line};
pub use traits::{Balancers, Listing, Priority, Routes, Servers};

use crate::{
    model::Capabilities,
    runtime::fence::{Fence, NotLeader},
};

pub const DRIVERS: &[Driver] = &[serverscom::DRIVER, clouddk::DRIVER, local::DRIVER];

pub struct Driver {
    pub capabilities: &'static Capabilities,
    /// Checks the provider's settings and sends nothing. The error is one line that names the
    /// setting at fault.
    pub connect: fn(&Setup) -> anyhow::Result<Provider>,
}

pub struct Provider {
    pub balancers: Arc<dyn Balancers>,
    /// Without it, nodes are as they report themselves.
    pub servers: Option<Arc<dyn Servers>>,
    pub routes: Option<Arc<dyn Routes>>,
}

/// All that a provider gets from the process.
pub struct Setup {
    pub options: Options,
    pub environment: credential::Environment,
    pub transport: Arc<dyn http::Transport>,
    pub fence: Fence,
}

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The percentage of a metered API's request limit that background checks may use
    #[arg(long, value_name = "PERCENT", default_value_t = 10, value_parser = clap::value_parser!(u8).range(1..=50))]
    pub sweep_share: u8,
    /// Where the local provider takes balancers' addresses from
    #[arg(long, value_name = "CIDR", default_value = "127.80.0.0/16")]
    pub local_address_pool: Ipv4Net,
    /// Where the local provider keeps its state [default: ~/.local/state/mooring]
    #[arg(long, value_name = "DIR")]
    pub local_state_dir: Option<PathBuf>,
}

impl From<NotLeader> for Error {
    fn from(refusal: NotLeader) -> Self {
        Self::Unsent(refusal.to_string())
    }
}
