//! The providers, and the traits through which controllers reach them.

mod budget;
mod clouddk;
pub mod credential;
pub mod hosts;
pub mod http;
mod local;
mod options;
mod serverscom;
mod ssh;
mod steps;
mod stored_mark;
mod stored_reservation;
#[cfg(test)]
mod tests;
mod traits;
pub mod verify;

use std::sync::{Arc, LazyLock};

pub use crate::model::{
    Priority,
    error::{Error, Result, one_line},
};
pub use options::Options;
pub use traits::{Balancers, Leader, Listing, Routes, Servers};

use crate::{
    api::annotations::{Extension, Table},
    model::Capabilities,
    runtime::fence::{Fence, NotLeader},
};

pub const DRIVERS: &[Driver] = &[
    serverscom::DRIVER,
    clouddk::DRIVER,
    hosts::DRIVER,
    local::DRIVER,
];

/// The annotations of all providers, whichever is in use.
pub fn annotations() -> &'static Table {
    static TABLE: LazyLock<Table> = LazyLock::new(|| {
        let extension = |driver: &Driver| (driver.capabilities.name, driver.annotations);
        DRIVERS.iter().map(extension).collect()
    });
    &TABLE
}

pub struct Driver {
    /// The provider's name in prose.
    pub title: &'static str,
    pub capabilities: &'static Capabilities,
    pub annotations: &'static Extension,
    /// Adds the provider's own flags, which `Options::own` gives back.
    pub flags: fn(clap::Command) -> clap::Command,
    /// What `mooring verify` reports on, in order. `make generate` puts it in the reference.
    pub assumptions: &'static [verify::Assumption],
    /// The pools that the provider's flags name, if they name any.
    pub pools: fn(&Options) -> anyhow::Result<Option<crate::model::addresses::Pools>>,
    /// Checks the provider's settings, and sends nothing. An error is one line that names the
    /// setting at fault.
    pub connect: fn(&Setup) -> anyhow::Result<Provider>,
}

pub struct Provider {
    pub balancers: Arc<dyn Balancers>,
    /// `None` if the provider has no servers. Nodes then keep the addresses that they report.
    pub servers: Option<Arc<dyn Servers>>,
    pub routes: Option<Arc<dyn Routes>>,
    /// Tests those of its assumptions that are not in `verify::shared`.
    pub verifier: Option<Arc<dyn verify::Verifier>>,
}

/// All that a provider gets from the process.
pub struct Setup {
    pub options: Options,
    pub environment: credential::Environment,
    pub transport: Arc<dyn http::Transport>,
    pub fence: Fence,
}

impl From<NotLeader> for Error {
    fn from(refusal: NotLeader) -> Self {
        Self::Unsent(refusal.to_string())
    }
}
