//! How hosts are reached: over SSH, or in the simulation.

use std::{net::IpAddr, sync::Arc};

use async_trait::async_trait;

use super::{
    report::Report,
    settings::Machine,
    stored::{Held, Stored},
};
use crate::providers::Result;

#[async_trait]
pub trait Transport: Send + Sync {
    /// Fails with `Busy` if the connection does.
    async fn log_in(&self, machine: Machine, pinned: Option<String>) -> Result<Login>;
}

pub struct Login {
    pub session: Box<dyn Session>,
    pub host_key: String,
    /// The user gave the host key in `known_hosts`.
    pub has_known_key: bool,
}

/// An SSH session to one host.
///
/// A write fails with `Error::Busy` if the host's ledger has changed since it was last seen here,
/// and with `Error::Unsent` if this process is no longer the leader. The session stays usable after
/// these, and after a rejected task. After any other error, log in again.
#[async_trait]
pub trait Session: Send + Sync {
    async fn survey(&mut self) -> Result<(Report, Held)>;

    /// The health of the balancers with these IDs, or of all if `ids` is empty.
    async fn health(&mut self, ids: &[&str]) -> Result<String>;

    /// The output of `scripts/probe.pl` for these pairs of interface and address.
    async fn probe(&mut self, targets: &[(String, IpAddr)]) -> Result<String>;

    /// Returns the task's output.
    async fn run(&mut self, task: &Task) -> Result<String>;

    async fn install(&mut self) -> Result<()>;

    /// Makes the host run this ledger, and updates `report` to match.
    async fn write(&mut self, stored: &Arc<Stored>, report: &mut Report) -> Result<Applied>;

    /// Removes all of Mooring's files and services from the host.
    async fn clean(&mut self) -> Result<()>;
}

/// Work on one host that is no change of a balancer.
#[derive(Clone, Debug)]
pub enum Task {
    ReadTraffic,
    /// Returns the active host's copy of the direct flows: the last one, or with `fresh` a new one.
    ReadFlows {
        fresh: bool,
    },
    LoadFlows(Arc<str>),
    Describe,
    /// Lists the connections of the balancer with this ID.
    ListConnections(String),
    Standby,
    Resume,
    /// Without `force`, cleaning is refused if the host has a balancer.
    Clean {
        force: bool,
    },
}

pub enum Applied {
    /// Nothing had to be sent.
    Already,
    Now,
    /// The host has kept its old files, for this reason.
    Refused(String),
}
