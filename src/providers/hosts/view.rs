//! A snapshot of the hosts, and its translation to the provider-neutral model.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::{Arc, OnceLock},
};

use ipnet::IpNet;

use super::{
    allocation::{self, MissingAddress},
    direct,
    health::Health,
    ledger::{Ledger, Record},
    placement,
    report::Report,
    settings::Settings,
    stored::Stored,
};
use crate::{
    haproxy,
    model::{
        ActiveHost, Balancer, Family, Inspection, Listener, Owner, Process, Protocol, State,
        Warning, addresses::AddressBook,
    },
    providers::{Error, Listing, Result},
};

pub struct View {
    pub settings: Arc<Settings>,
    /// While the view is incomplete, this ledger includes the repairs.
    pub ledger: Arc<Ledger>,
    /// Why the ledger may be outdated.
    pub incomplete: Option<Error>,
    /// While the view is incomplete, the IDs of the balancers that the leader's cluster publishes.
    /// Only those are shown.
    pub claimed: Option<BTreeSet<String>>,
    pub hosts: Vec<HostView>,
    pub active_host: Option<ActiveHost>,
    /// The notes that apply to every balancer.
    pub notes: Vec<String>,
    /// All that is known of the addresses, except the ledger's balancers.
    pub base_book: AddressBook,
    pub book: OnceLock<AddressBook>,
    /// The warnings of the creates that were just made, by their IDs.
    pub warnings: BTreeMap<String, Vec<Warning>>,
    pub health: Arc<Health>,
    /// The hosts have yet to agree on one that is active.
    pub is_electing: bool,
    /// The election has taken longer than `ELECTION_TIME`.
    pub is_unsettled: bool,
}

pub struct HostView {
    pub address: IpAddr,
    /// Why the host cannot be read, if it cannot.
    pub read_error: Option<Error>,
    pub has_known_key: bool,
    /// Empty if it does not answer.
    pub report: Report,
    pub held_ports: BTreeSet<u16>,
    pub held: Arc<Stored>,
    /// The host runs the ledger that it stores.
    pub is_running: bool,
    /// The host does not serve the latest state of the balancers.
    pub is_lagging: bool,
}

impl View {
    /// The view before the first survey.
    pub fn empty(settings: Arc<Settings>) -> Self {
        Self {
            settings,
            ledger: Arc::default(),
            incomplete: Some(Error::Unsent("the hosts have not been read".into())),
            claimed: None,
            hosts: Vec::new(),
            active_host: None,
            notes: Vec::new(),
            base_book: AddressBook::default(),
            book: OnceLock::new(),
            warnings: BTreeMap::new(),
            health: Arc::default(),
            is_electing: false,
            is_unsettled: false,
        }
    }

    /// When this changes, so may the status of every balancer.
    pub fn summary(&self) -> impl PartialEq {
        (
            &self.incomplete,
            &self.notes,
            self.active(),
            &self.active_host,
            self.is_unsettled,
            self.ledger
                .live()
                .filter(|(_, it)| it.lacks_an_address())
                .count(),
        )
    }

    pub fn book(&self) -> &AddressBook {
        (self.book).get_or_init(|| allocation::book(&self.base_book, &self.ledger))
    }

    pub fn answering(&self) -> impl Iterator<Item = &HostView> + Clone {
        self.hosts.iter().filter(|it| it.read_error.is_none())
    }

    fn is_shown(&self, id: &str) -> bool {
        self.incomplete.is_none() || self.claimed.as_ref().is_some_and(|it| it.contains(id))
    }

    pub fn list(&self) -> Result<Listing<Balancer>> {
        if let (Some(error), None, None) =
            (&self.incomplete, &self.claimed, self.answering().next())
        {
            return Err(error.clone());
        }
        let shown = self.ledger.live().filter(|(id, _)| self.is_shown(id));
        Ok(Listing {
            items: shown.map(|(id, it)| self.balancer(id, it)).collect(),
            cost: 1,
            incomplete: self.incomplete.clone(),
        })
    }

    /// While the view is incomplete, a missing balancer is an error and not `None`.
    fn find(&self, id: &str) -> Result<Option<&Record>> {
        let record = self.ledger.record(id).filter(|_| self.is_shown(id));
        match (record, &self.incomplete) {
            (None, Some(error)) => Err(error.clone()),
            _ => Ok(record),
        }
    }

    pub fn get(&self, id: &str) -> Result<Option<Balancer>> {
        Ok(self.find(id)?.map(|it| self.balancer(id, it)))
    }

    pub fn inspect(&self, id: &str) -> Result<Inspection> {
        if let (Some(error), None) = (&self.incomplete, self.answering().next()) {
            return Err(error.clone());
        }
        let absent = || Error::NotFound(format!("there is no balancer {id:?}"));
        let record = self.find(id)?.ok_or_else(absent)?;
        let is_run = |it: &HostView| it.is_running && it.held.record(id) == Some(record);
        let lag =
            (!self.hosts.iter().any(is_run)).then(|| "what the hosts run in its place".into());
        let file_limit = self.hosts.iter().filter_map(|it| it.report.file_limit);
        let mut reading = self.health.get(id).cloned().unwrap_or_default();
        // Replies bypass the host, so it cannot tell which direct connections are still open.
        if let (Some(counted), true) = (
            &mut reading.connections,
            record.config.has_direct_listener(),
        ) {
            counted.draining = None;
        }
        Ok(Inspection {
            balancer: self.balancer(id, record),
            config: Some(haproxy::within_file_limit(&record.config, file_limit.min())),
            process: Process::Current,
            unmanaged: lag.into_iter().collect(),
            health: reading.backends,
            connections: reading.connections,
            warnings: Vec::new(),
        })
    }

    fn balancer(&self, id: &str, record: &Record) -> Balancer {
        let mut notes = self.notes.clone();
        notes.extend(self.note_on_split_brain());
        notes.extend(self.notes_on_process(id));
        notes.extend(self.notes_on_logs(record));
        notes.extend(self.notes_on_addresses(record));
        notes.extend(direct::notes(self, &record.config));
        notes.extend(placement::notes(&self.ledger.roster.value, record));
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
            direct_subnets: direct::subnets(self),
            pools: (record.addresses.iter())
                .filter_map(|it| Some(self.settings.pools.of(*it)?.name.clone()))
                .collect(),
            active_host: self.active_host.clone(),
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

    /// The subnets on which the balancer's addresses are announced. An address that is in none of
    /// the hosts' subnets counts for every subnet of its interface.
    fn subnets(&self, record: &Record) -> Vec<IpNet> {
        let roster = &self.ledger.roster.value;
        let mut found = BTreeSet::new();
        for host in &self.hosts {
            let configured = roster.network.interface.as_deref();
            let known = roster.links.get(&host.address).cloned().unwrap_or_default();
            let links = known.updated(&host.report, &Vec::from_iter(record.spans()), configured);
            for address in &record.addresses {
                let interface = links.interface(*address, record.placement(*address), configured);
                let attached = (host.report.subnets.iter())
                    .filter(|(name, _)| name == interface)
                    .map(|(_, subnet)| *subnet);
                let own = attached.clone().find(|it| it.contains(address));
                let alike = attached.filter(|it| it.addr().is_ipv4() == address.is_ipv4());
                found.extend(own.map_or_else(|| alike.collect(), |it| vec![it]));
            }
        }
        found.into_iter().collect()
    }

    fn state(&self, id: &str, record: &Record) -> State {
        let unserved = |why: &str| State::Failed(format!("unserved: {why}"));
        let active = self.answering().filter(|it| it.report.active);
        let has_active = active.clone().next().is_some();
        let silent: Vec<_> = (self.hosts.iter())
            .filter_map(|it| Some(format!("host {}: {}", it.address, it.read_error.as_ref()?)))
            .collect();
        if !has_active && !silent.is_empty() {
            let causes = silent.join("; ");
            return State::Unconfirmed(format!("no host is known to have its address: {causes}"));
        }
        let mut serving = self
            .answering()
            .filter(|it| it.report.active || !has_active);
        if serving.all(|it| it.report.has_stopped(id)) {
            return unserved(&self.notes_on_process(id).join("; "));
        }
        if !has_active && self.is_electing {
            return State::Busy("waiting for a host to take its address".into());
        }
        if !has_active {
            return unserved("no host is healthy enough to announce the addresses");
        }
        if active.clone().all(|it| it.held.record(id).is_none()) {
            return unserved("the active host does not have it yet");
        }
        let listeners = &record.config.listeners;
        let lacks_all = |host: &HostView| listeners.iter().all(|it| host.lacks_port_for(it));
        if !listeners.is_empty() && active.clone().all(lacks_all) {
            return unserved("other programs hold its ports on the hosts");
        }
        if listeners.iter().all(|it| it.direct)
            && active.clone().all(|it| it.report.direct.has_failed)
        {
            return unserved("the active host cannot load its rules");
        }
        State::Active
    }

    fn note_on_split_brain(&self) -> Option<String> {
        let active = self.active();
        (self.is_unsettled && active.len() > 1).then(|| {
            format!(
                "the hosts {} all announce the addresses: let IP protocol 112 (VRRP) pass between them",
                active.join(" and ")
            )
        })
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

    fn notes_on_logs(&self, record: &Record) -> impl Iterator<Item = String> {
        let is_asked = record.config.tuning.connection_logs;
        (self.answering().filter(|it| !it.report.release.is_empty()))
            .filter(move |it| is_asked && !it.report.haproxy.can_limit_logs())
            .map(|it| {
                format!(
                    "host {} writes no connection logs: they need HAProxy 2.5",
                    it.address
                )
            })
    }

    fn notes_on_addresses(&self, record: &Record) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(lack) = MissingAddress::of(record) {
            let grant = self.book().for_missing_families(&lack.applicant());
            let due = grant.addresses.into_iter().map(Family::of);
            notes.extend(due.map(|family| format!("it has no {family} address yet")));
            let lacks = grant.lacks.into_iter();
            notes.extend(lacks.map(|(family, why)| format!("it has no {family} address: {why}")));
        }
        notes.extend((record.addresses.iter()).filter_map(|it| self.base_book.clash(*it)));
        notes
    }

    fn notes_on_listener(&self, record: &Record, listener: &Listener) -> Vec<String> {
        let (port, protocol, backends) = (listener.port, listener.protocol, &listener.backends);
        let held = self.hosts.iter().filter(|it| it.lacks_port_for(listener));
        let held = held.map(|host| {
            let host = host.address;
            format!(
                "port {port}/TCP is not served on host {host}, where another program listens on it: bind that program to {host} alone"
            )
        });
        let families = record.addresses.iter().copied().map(Family::of);
        let stranded = families.filter(|family| {
            let is_routed = protocol == Protocol::Udp || listener.direct;
            is_routed
                && !backends.is_empty()
                && backends.iter().all(|it| Family::of(it.address) != *family)
        });
        let stranded = stranded.map(|family| {
            format!(
                "port {port}/{protocol} is not served over {family}: it has no {family} backend"
            )
        });
        held.chain(stranded).collect()
    }
}

impl HostView {
    fn lacks_port_for(&self, listener: &Listener) -> bool {
        listener.protocol == Protocol::Tcp
            && !listener.direct
            && self.held_ports.contains(&listener.port)
    }
}
