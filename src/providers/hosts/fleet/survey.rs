//! Reading the hosts, and deciding how far what they hold can be trusted.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use futures::future::join_all;
use tokio::time::Instant;

use super::{AGE_FOR_A_CHANGE, Fleet};
use crate::providers::{
    Error,
    hosts::{host::Host, in_sync, repairs, session, settings::Machine},
};

impl Fleet {
    pub(super) async fn survey(&mut self) {
        let began = Instant::now();
        self.read_hosts().await;
        // After a long wait for a silent host, the others' answers are stale, so they are read
        // again.
        let answering = self.hosts.values().filter_map(Host::link).count();
        if began.elapsed() > AGE_FOR_A_CHANGE && (1..self.hosts.len()).contains(&answering) {
            self.read_hosts().await;
        }
        self.surveyed = Some(Instant::now());
    }

    /// Reads all hosts. A ledger can name hosts that the flags do not, so this loops until every
    /// one has been tried.
    async fn read_hosts(&mut self) {
        let has_no_session = self.hosts.values().all(|it| it.link().is_none());
        let (mut tried, mut retried) = (BTreeSet::new(), BTreeSet::new());
        self.follow_roster();
        while self.hosts.keys().any(|it| !tried.contains(it)) {
            let pins: Vec<_> = self.hosts.values().map(|it| self.pin(it)).collect();
            let (latest, transport) = (&self.latest, &self.setup.transport);
            let due =
                (self.hosts.values_mut().zip(pins)).filter(|(it, _)| tried.insert(it.address()));
            let logins = due.map(|(host, pin)| {
                let is_new_member = !host.was_tried() && in_sync::names(latest, host.address());
                let wait_for_login =
                    has_no_session || is_new_member || retried.contains(&host.address());
                host.connect(transport, pin.or(host.key.clone()), wait_for_login)
            });
            join_all(logins).await;
            // All hosts are read after all logins, so that no session began later than another
            // host's reading.
            join_all(self.hosts.values_mut().map(Host::survey)).await;
            for address in self.check_identities(&mut retried) {
                tried.remove(&address);
            }
            self.merge();
            self.follow_roster();
        }
        self.review();
    }

    /// Keeps a `Host` for each machine of the flags and of the ledger.
    fn follow_roster(&mut self) {
        let recorded = self.latest.roster.value.machines().cloned();
        let flagged = self.setup.settings.machines.iter().cloned();
        let machines: BTreeMap<_, _> = (self.pinned_machines().chain(recorded).chain(flagged))
            .map(|it| (it.address, it))
            .collect();
        self.hosts
            .retain(|address, _| machines.contains_key(address));
        for (address, machine) in machines {
            let host = self.hosts.entry(address);
            host.or_insert_with(|| Host::new(machine.clone())).machine = machine.clone();
        }
    }

    /// The hosts whose keys are pinned. A ledger of format version 1 has only their addresses, so
    /// they get the user and port of the first listed host.
    pub(super) fn pinned_machines(&self) -> impl Iterator<Item = Machine> {
        self.latest.host_keys.keys().filter_map(|address| {
            Some(Machine {
                address: *address,
                ..self.setup.settings.machines.first()?.clone()
            })
        })
    }

    /// Checks each host's identity, and returns those that get a second login before they are
    /// refused. A login with no pin sees the host's preferred key, but the host may have the pinned
    /// one too.
    fn check_identities(&mut self, retried: &mut BTreeSet<IpAddr>) -> Vec<IpAddr> {
        let verdicts: Vec<_> = self
            .hosts
            .values()
            .map(|it| self.identity_error(it))
            .collect();
        let (mut again, mut was_misled) = (Vec::new(), false);
        for (host, identity_error) in self.hosts.values_mut().zip(verdicts) {
            let Some(error) = identity_error else {
                host.trust();
                continue;
            };
            was_misled |= host.last_held().is_some();
            host.discard();
            match retried.insert(host.address()) {
                true => again.push(host.address()),
                false => host.disconnect(error),
            }
        }
        if was_misled {
            self.committed = None;
            let links = self.hosts.values_mut().filter_map(Host::link_mut);
            links.for_each(|it| it.is_witness = false);
        }
        again
    }

    /// The pinned key of a host. Other hosts' ledgers take precedence over its own, since a new
    /// process learns all pins from the hosts.
    fn pin(&self, host: &Host) -> Option<String> {
        let address = host.address();
        let others = self.hosts.values().filter(|it| it.address() != address);
        let pins = others.filter_map(|it| it.pins.host_keys.get(&address));
        let pin = (pins.max_by_key(|it| it.stamp)).or(host.pins.host_keys.get(&address));
        pin.map(|it| it.value.clone())
    }

    fn identity_error(&self, host: &Host) -> Option<Error> {
        let (address, login) = (host.address(), &host.link()?.login);
        let is_pinned = self.pin(host).is_none_or(|it| it == login.host_key);
        let roster = &self.latest.roster.value;
        let is_listed = self.setup.settings.lists(address) || !roster.listers(address).is_empty();
        // A key in `known_hosts` overrides the pin only for a listed host, since an unlisted
        // address may have a new use.
        if !(is_pinned || login.has_known_key && is_listed) {
            return Some(session::unpinned(address, &login.host_key));
        }
        (!is_listed && roster.is_retired(address) && host.pins.roster.value.is_unrelated_to(roster))
            .then(|| Error::Unsent("it belongs to other hosts now".into()))
    }

    fn merge(&mut self) {
        let replicas: Vec<_> = self.hosts.values().map(Host::replica).collect();
        self.latest = in_sync::latest(&replicas, self.committed.as_ref());
    }

    /// Recomputes the latest ledger and the witnesses. Call it after every survey and every write.
    pub(super) fn review(&mut self) {
        self.merge();
        let replicas: Vec<_> = self.hosts.values().map(Host::replica).collect();
        let reading = in_sync::read(&self.latest, &replicas, |it| self.is_given_up(it));
        let own = self.own_addresses();
        for host in self.hosts.values_mut() {
            let address = host.address();
            let is_named = in_sync::names(&self.latest, address);
            // A host that has lost its ledger is no witness: it also lost what other clusters wrote
            // since it was last read.
            let has_ledger = host.held().is_some_and(|it| !it.ledger.is_blank());
            // A machine that is now listed by another of its addresses is still the same witness.
            let is_confirmed = (reading.witnesses.iter())
                .any(|it| *it == address || own.get(it) == Some(&address));
            match host.link_mut() {
                Some(link) => {
                    link.is_witness = is_confirmed || link.is_witness && is_named && has_ledger
                }
                None => host.is_left_out |= reading.is_committed && !is_named,
            }
        }
        if reading.is_committed && (reading.unread.is_empty() || self.has_witness()) {
            self.committed = Some(self.latest.clone());
        }
        self.reading = reading;
    }

    /// Whether the operator has given up a host, by taking it off this cluster's list. A host that
    /// only other clusters list must be named in `--hosts-forget`.
    fn is_given_up(&self, address: IpAddr) -> bool {
        let settings = &self.setup.settings;
        let roster = &self.latest.roster.value;
        let listers = roster.listers(address);
        if self.leader.is_none() {
            return roster.is_retired(address) && !in_sync::names(&self.latest, address);
        }
        // A host that has answered since the list was changed is not gone.
        let has_answered = (self.hosts.get(&address)).is_some_and(|it| it.last_held().is_some());
        let is_needed =
            settings.lists(address) || has_answered && in_sync::names(&self.latest, address);
        let is_forgotten =
            |cluster: &&str| cluster.is_empty() || settings.forgotten_clusters.contains(*cluster);
        let has_left_list = listers.contains(&self.cluster()) || listers.iter().all(is_forgotten);
        settings.forgotten_hosts.contains(&address) || has_left_list && !is_needed
    }

    fn has_witness(&self) -> bool {
        self.hosts.values().any(Host::is_witness)
    }

    /// Whether `latest` is sure to have every committed change.
    pub(super) fn is_current(&self) -> bool {
        let is_read = self.hosts.values().any(|it| it.held().is_some());
        (self.has_witness() || is_read && self.reading.unread.is_empty())
            && !self.lacks_former_hosts()
    }

    /// Whether no host has a ledger, though the cluster publishes balancers. The hosts that had
    /// them may all have been taken off the list at once, and may still announce the addresses.
    pub(super) fn lacks_former_hosts(&self) -> bool {
        let settings = &self.setup.settings;
        self.latest.is_blank()
            && repairs::lost(&self.latest, &self.claims, &settings.pools)
                .next()
                .is_some()
            && !settings.forgotten_clusters.contains(self.cluster())
    }

    /// Maps every address of the listed machines to the address by which the flags list them.
    pub(super) fn own_addresses(&self) -> BTreeMap<IpAddr, IpAddr> {
        let listed = (self.hosts.values()).filter(|it| self.setup.settings.lists(it.address()));
        let all = listed.filter_map(|it| Some((it.address(), &it.report()?.addresses)));
        all.flat_map(|(listed, own)| own.iter().map(move |(_, it)| (*it, listed)))
            .collect()
    }

    /// The hosts of the roster, or all hosts if there is no roster yet.
    pub(super) fn in_use(&self) -> impl Iterator<Item = &Host> {
        let recorded = self.latest.roster.value.hosts();
        (self.hosts.values())
            .filter(move |it| recorded.is_empty() || recorded.contains(&it.address()))
    }
}
