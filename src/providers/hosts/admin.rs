//! What `mooring hosts` reads from the hosts, and does to them. It changes no ledger.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use tokio::sync::oneshot;

use super::{
    balancers::Hosts,
    fleet::Job,
    session::Access,
    settings::{self, Settings},
    transport::Task,
    view::{HostView, View},
};
use crate::{api::objects::Key, model::addresses::PoolUse, providers::Setup};

pub struct Admin(Hosts);

#[derive(Serialize)]
pub struct Overview {
    pub hosts: Vec<HostState>,
    /// The usage of the pools that the flags name.
    pub pools: Vec<PoolUse>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HostState {
    pub address: IpAddr,
    pub reachable: bool,
    pub active: bool,
    pub current: bool,
    pub can_take_over: bool,
    pub on_standby: bool,
    /// Mooring has set the host up.
    pub set_up: bool,
    pub problems: Vec<String>,
    pub updates_wait_for: Vec<&'static str>,
    /// The version of each program, by its name.
    pub versions: BTreeMap<String, String>,
    /// The open TCP connections of clients. `None` if the host does not answer.
    pub connections: Option<u64>,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Connection {
    pub protocol: String,
    pub client: SocketAddr,
    pub listener: SocketAddr,
    /// `None` while the client waits for a backend.
    pub node: Option<SocketAddr>,
}

/// A host as `--hosts-machines` lists it, or its address alone.
pub fn host_address(text: &str) -> Result<IpAddr> {
    match settings::machines(text)?[..] {
        [ref machine] => Ok(machine.address),
        _ => bail!("name one host"),
    }
}

impl Admin {
    pub fn connect(setup: &Setup) -> Result<Self> {
        let settings = Settings::with_optional_pools(&setup.options)?;
        let access = Arc::new(Access::new(setup, &settings)?);
        let (fence, clock) = (setup.fence.clone(), jiff::Timestamp::now);
        Ok(Self(Hosts::new(settings, access, fence, clock)))
    }

    async fn view(&self) -> Result<Arc<View>> {
        Ok(self.0.ask(Job::Survey).await?)
    }

    async fn run(&self, host: IpAddr, task: Task) -> Result<String> {
        let (sender, output) = oneshot::channel();
        self.0.ask(Job::Run(host, task, sender)).await?;
        output.await?.with_context(|| format!("host {host}"))
    }

    pub async fn overview(&self) -> Result<Overview> {
        let view = self.view().await?;
        let mut hosts = Vec::new();
        for host in &view.hosts {
            let description = match host.read_error {
                None => self.run(host.address, Task::Describe).await.ok(),
                Some(_) => None,
            };
            hosts.push(state(host, &description.unwrap_or_default()));
        }
        let pools = match hosts.iter().any(|it| it.reachable) {
            true => view.book().usage(),
            false => Vec::new(),
        };
        Ok(Overview { hosts, pools })
    }

    pub async fn set_standby(&self, host: IpAddr, is_on: bool) -> Result<()> {
        if is_on {
            self.copy_flows_from(host).await?;
        }
        let task = if is_on { Task::Standby } else { Task::Resume };
        self.run(host, task).await.map(drop)
    }

    /// Copies the direct flows to the other hosts before a standby. The controller does this too,
    /// but it may not be running.
    async fn copy_flows_from(&self, address: IpAddr) -> Result<()> {
        let view = self.view().await?;
        let (active, others): (Vec<_>, Vec<_>) = view.answering().partition(|it| it.report.active);
        let has_direct = view
            .ledger
            .live()
            .any(|(_, it)| it.config.has_direct_listener());
        if has_direct && active.iter().any(|it| it.address == address) {
            let copy = self.run(address, Task::ReadFlows { fresh: true }).await?;
            let task = Task::LoadFlows(copy.into());
            for host in others {
                self.run(host.address, task.clone()).await?;
            }
        }
        Ok(())
    }

    /// The connections of every balancer with this name. There may be several, since clusters can
    /// share the hosts.
    pub async fn connections(&self, key: &Key) -> Result<Vec<Connection>> {
        let view = self.view().await?;
        let active: Vec<_> = view.hosts.iter().filter(|it| it.report.active).collect();
        ensure!(
            !active.is_empty(),
            "no host that answers is active: see mooring hosts"
        );
        let (mut connections, mut is_found) = (Vec::new(), false);
        for host in active {
            let ledger = host.held.served();
            for (id, record) in (ledger.live()).filter(|(_, it)| it.mark().identity.key() == *key) {
                ensure!(
                    !record.config.listeners.iter().all(|it| it.direct),
                    "{key} forwards directly, so the hosts do not know its clients: see conntrack -L on the nodes"
                );
                let task = Task::ListConnections(id.clone());
                let lines = self.run(host.address, task).await?;
                connections.extend(lines.lines().filter_map(connection));
                is_found = true;
            }
        }
        ensure!(is_found, "the active host has no balancer of {key}");
        connections.sort_unstable();
        Ok(connections)
    }

    pub async fn clean(&self, address: IpAddr, force: bool) -> Result<()> {
        self.run(address, Task::Clean { force }).await.map(drop)
    }
}

/// `description` is from `scripts/describe.sh`.
fn state(host: &HostView, description: &str) -> HostState {
    let (figures, report) = (host.figures(), &host.report);
    let pairs = description.lines().filter_map(|it| it.split_once(' '));
    let mut versions: BTreeMap<String, String> = pairs
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    let read_error = host.read_error.iter().map(ToString::to_string);
    let troubles = (report.unsupported.iter().chain(&report.impairments)).chain(&report.faults);
    HostState {
        address: host.address,
        reachable: figures.is_reachable,
        active: figures.is_active,
        current: figures.is_current && !report.release.is_empty(),
        can_take_over: figures.can_take_over,
        on_standby: figures.is_on_standby,
        set_up: !report.release.is_empty(),
        problems: read_error.chain(troubles.cloned()).collect(),
        updates_wait_for: figures.pending_updates,
        connections: versions
            .remove("connections")
            .and_then(|it| it.parse().ok()),
        versions,
    }
}

/// From a line of `scripts/connections.pl`, where an IPv6 address has no brackets.
fn connection(line: &str) -> Option<Connection> {
    let socket = |text: &str| {
        let (address, port) = text.rsplit_once(':')?;
        Some(SocketAddr::new(address.parse().ok()?, port.parse().ok()?))
    };
    let mut words = line.split(' ');
    Some(Connection {
        protocol: words.next()?.into(),
        client: socket(words.next()?)?,
        listener: socket(words.next()?)?,
        node: socket(words.next()?),
    })
}
