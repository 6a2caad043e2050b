//! What the hosts amount to at one moment, in the terms of the core.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use ipnet::IpNet;
use jiff::Timestamp;

use super::{
    change::Context,
    health::Health,
    host::Host,
    ledger::{Ledger, Record},
    report::Report,
    settings::Settings,
    shares::Capacity,
};
use crate::{
    haproxy,
    model::{Balancer, Family, Inspection, Listener, Owner, Process, Protocol, State},
    providers::{Error, Result},
};

pub struct View {
    pub settings: Arc<Settings>,
    pub ledger: Ledger,
    pub hosts: Vec<HostView>,
    /// The balancers that no host runs as the ledger has them.
    pub not_running: BTreeSet<String>,
    pub health: Arc<Health>,
    /// The hosts have had their time to agree on one that is active, and have not.
    pub is_unsettled: bool,
}

#[derive(Clone)]
pub struct HostView {
    pub address: IpAddr,
    /// This process has read its ledger at some time.
    pub is_seen: bool,
    /// Why it cannot be read now.
    pub silence: Option<Error>,
    pub is_vouched_for: bool,
    /// Empty if it cannot be read.
    pub report: Report,
    pub held_ports: BTreeSet<u16>,
    /// Why it does not serve the balancers as they are.
    pub lag: Option<Error>,
}

pub fn seen(hosts: &[Host]) -> Vec<bool> {
    hosts.iter().map(|it| it.remembered.is_some()).collect()
}

/// Why no host will do, with the kind of error that tells most.
pub fn trouble(hosts: &[Host]) -> Error {
    let errors: Vec<_> = (hosts.iter())
        .filter_map(|host| Some((host.address(), host.obstacle()?)))
        .collect();
    let causes = errors
        .iter()
        .map(|(host, why)| format!("host {host}: {why}"));
    let message = causes.collect::<Vec<_>>().join("; ");
    let telling = errors.iter().find_map(|(_, error)| match error {
        Error::NeedsUser { reason, .. } => Some(Error::NeedsUser {
            reason: *reason,
            message: message.clone(),
        }),
        Error::Denied(_) => Some(Error::Denied(message.clone())),
        Error::Busy(_) => Some(Error::Busy(message.clone())),
        _ => None,
    });
    telling.unwrap_or(Error::Unsent(message))
}

impl View {
    /// It is an error if no host can be read.
    pub fn new(
        settings: Arc<Settings>,
        ledger: Ledger,
        hosts: &[Host],
        health: Arc<Health>,
        is_unsettled: bool,
    ) -> Result<Self> {
        if hosts.iter().all(|it| it.report().is_none()) {
            return Err(trouble(hosts));
        }
        let view = |host: &Host| HostView {
            address: host.address(),
            is_seen: host.remembered.is_some(),
            silence: host.obstacle().filter(|_| host.report().is_none()),
            is_vouched_for: host.session().is_some_and(|it| it.is_vouched_for),
            report: host.report().cloned().unwrap_or_default(),
            held_ports: (host.report().map(|it| it.held_ports([host.machine.port])))
                .unwrap_or_default(),
            lag: host.lag(&ledger),
        };
        let not_running = ledger.live().filter(|(id, record)| {
            let mut running = hosts.iter().filter_map(Host::running);
            !running.any(|it| it.record(id) == Some(record))
        });
        Ok(Self {
            hosts: hosts.iter().map(view).collect(),
            not_running: not_running.map(|(id, _)| id.clone()).collect(),
            settings,
            ledger,
            health,
            is_unsettled,
        })
    }

    fn with_context<T>(&self, work: impl FnOnce(&Context) -> T) -> T {
        work(&Context {
            settings: &self.settings,
            seen: &self.hosts.iter().map(|it| it.is_seen).collect::<Vec<_>>(),
            capacity: Capacity::UNLIMITED,
            now: Timestamp::UNIX_EPOCH,
        })
    }

    pub fn list(&self) -> Vec<Balancer> {
        let live = self.ledger.live();
        live.map(|(id, record)| self.balancer(id, record)).collect()
    }

    pub fn inspect(&self, id: &str) -> Result<Inspection> {
        let record = self.with_context(|context| context.find(&self.ledger, id))?;
        let lag = (self.not_running.contains(id)).then(|| "what the hosts run in its place".into());
        let file_limit = self.hosts.iter().filter_map(|it| it.report.file_limit);
        let reading = self.health.get(id).cloned().unwrap_or_default();
        Ok(Inspection {
            balancer: self.balancer(id, record),
            config: Some(haproxy::within_file_limit(&record.config, file_limit.min())),
            process: Process::Current,
            unmanaged: lag.into_iter().collect(),
            health: reading.backends,
            connections: reading.connections,
        })
    }

    fn balancer(&self, id: &str, record: &Record) -> Balancer {
        let mut notes = self.notes_on_hosts();
        notes.extend(self.notes_on_process(id));
        notes.extend(self.notes_on_addresses(record));
        for listener in &record.config.listeners {
            notes.extend(self.notes_on_listener(record, listener));
        }
        Balancer {
            id: id.into(),
            name: record.config.name.clone(),
            owner: Owner::Marked(record.mark.clone().into()),
            state: self.state(id, record),
            addresses: record.addresses.clone(),
            subnets: self.subnets(record),
            location: Vec::new(),
            created: Some(record.created),
            updated: None,
            notes,
        }
    }

    pub fn active(&self) -> Vec<String> {
        let active = self.hosts.iter().filter(|it| it.report.active);
        active.map(|it| it.address.to_string()).collect()
    }

    /// For each address, the hosts' subnets that have it. An address that is in none is announced
    /// all the same, to every subnet of its interface.
    fn subnets(&self, record: &Record) -> Vec<IpNet> {
        let mut found = BTreeSet::new();
        for HostView { report, .. } in &self.hosts {
            let interface = (self.settings.interface.as_ref()).or(report.interface.as_ref());
            let attached = (report.subnets.iter())
                .filter(|(name, _)| Some(name) == interface)
                .map(|(_, subnet)| *subnet);
            for address in &record.addresses {
                let own = attached.clone().find(|it| it.contains(address));
                let alike =
                    (attached.clone()).filter(|it| it.addr().is_ipv4() == address.is_ipv4());
                found.extend(own.map_or_else(|| alike.collect(), |it| vec![it]));
            }
        }
        found.into_iter().collect()
    }

    fn state(&self, id: &str, record: &Record) -> State {
        let answering = self.hosts.iter().filter(|it| it.silence.is_none());
        let has_active = answering.clone().any(|it| it.report.active);
        let mut serving = (answering.clone()).filter(|it| it.report.active || !has_active);
        if serving.all(|it| it.report.has_stopped(id)) {
            let causes = self.notes_on_process(id).join("; ");
            return State::Failed(format!("unserved: {causes}"));
        }
        // A host that is silent may be the active one.
        let all_answer = self.hosts.iter().all(|it| it.silence.is_none());
        if self.is_unsettled && all_answer && self.active().is_empty() {
            return State::Failed(
                "unserved: no host is healthy enough to announce the addresses".into(),
            );
        }
        let listeners = &record.config.listeners;
        if answering
            .clone()
            .all(|host| listeners.iter().all(|it| host.lacks_port_for(it)))
        {
            return State::Failed("unserved: other programs hold its ports on the hosts".into());
        }
        State::Active
    }

    fn notes_on_hosts(&self) -> Vec<String> {
        let lagging = self.hosts.iter().filter_map(|host| {
            let (address, why) = (host.address, host.lag.as_ref()?);
            Some(format!("host {address} is unreliable: {why}"))
        });
        let active = self.active();
        let rivals = (self.is_unsettled && active.len() > 1).then(|| {
            format!(
                "the hosts {} all announce the addresses: let IP protocol 112 (VRRP) pass between them",
                active.join(" and ")
            )
        });
        lagging.chain(rivals).collect()
    }

    fn notes_on_process(&self, id: &str) -> Vec<String> {
        let mut notes = Vec::new();
        for HostView {
            address, report, ..
        } in &self.hosts
        {
            notes.extend(
                report
                    .failures
                    .get(id)
                    .map(|failure| match failure.is_stopped {
                        true => format!("host {address} cannot run it: {}", failure.why),
                        false => format!(
                            "host {address} keeps its previous settings: {}",
                            failure.why
                        ),
                    }),
            );
            if report.over_share.contains(id) {
                notes.push(format!(
                    "host {address} admits no new connection to it: its namespace has its share of the connections that the host can track (net.netfilter.nf_conntrack_max)"
                ));
            }
        }
        notes
    }

    fn notes_on_addresses(&self, record: &Record) -> Vec<String> {
        let none = BTreeSet::new();
        let lacking = self.with_context(|it| it.allocator(&self.ledger, &none).lacking(record));
        let note = |(family, outcome): (Family, Result<IpAddr>)| match outcome {
            Ok(_) => format!("it has no {family} address yet"),
            Err(why) => format!("it has no {family} address: {why}"),
        };
        lacking.into_iter().map(note).collect()
    }

    fn notes_on_listener(&self, record: &Record, listener: &Listener) -> Vec<String> {
        let (port, backends) = (listener.port, &listener.backends);
        let held = self.hosts.iter().filter(|it| it.lacks_port_for(listener));
        let held = held.map(|host| {
            let host = host.address;
            format!(
                "port {port}/TCP is not served on host {host}, where another program listens on it: bind that program to {host} alone"
            )
        });
        let families = record.addresses.iter().copied().map(Family::of);
        let stranded = families.filter(|family| {
            let is_routed = listener.protocol == Protocol::Udp && !backends.is_empty();
            is_routed && backends.iter().all(|it| Family::of(it.address) != *family)
        });
        let stranded = stranded.map(|family| {
            format!("port {port}/UDP is not served over {family}: it has no {family} backend")
        });
        held.chain(stranded).collect()
    }
}

impl HostView {
    fn lacks_port_for(&self, listener: &Listener) -> bool {
        listener.protocol == Protocol::Tcp && self.held_ports.contains(&listener.port)
    }
}
