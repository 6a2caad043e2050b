//! Probes for addresses that other machines use, and watches those that objects are waiting for.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use futures::future::join_all;
use tokio::time::Instant;

use super::Fleet;
use crate::{
    model::{
        Identity, Order,
        addresses::{AddressBook, Answer, Answers, Applicant, LOOKAHEADS, Probes, Use},
    },
    providers::{
        Error, Result,
        hosts::{
            allocation::{self, MissingAddress},
            change::{Action, Change},
            ledger::Ledger,
            probe,
        },
    },
};

/// How long an address counts as in use after its machine last answered.
const MEMORY: Duration = Duration::from_secs(3600);
/// How often addresses in use are probed again, while an object waits for one.
const REFRESH_PERIOD: Duration = Duration::from_secs(60);
const MOST_REFRESHED: usize = 256;
/// How long a refused create is remembered. It exceeds the longest back-off, so an object that has
/// not retried by then is gone.
const WAIT_WITHOUT_ASKING: Duration = Duration::from_secs(15 * 60);

#[derive(Default)]
pub struct ProbeState {
    /// For each address in use, its machine's hardware address and when that last answered.
    sightings: BTreeMap<IpAddr, (String, Instant)>,
    refreshed: Option<Instant>,
    answers: Answers,
    /// Each host's own addresses, by its listed address. They are kept while the host is down.
    hosts: BTreeMap<IpAddr, Vec<IpAddr>>,
    /// The creates that were refused an address, and when.
    waiting: BTreeMap<Identity, (Order, Instant)>,
}

impl Fleet {
    /// An address book with all that is known, except the ledger's balancers.
    pub(super) fn base_book(&self) -> AddressBook {
        let (settings, state) = (&self.setup.settings, &self.probe_state);
        let mut book = AddressBook::new(
            settings.pools.clone(),
            settings.pool_flags().into(),
            settings.reservation_period,
            (self.setup.clock)(),
        );
        book.known_to_cluster.clone_from(&self.claims.uses);
        let uses = &mut book.known_to_provider;
        let layout = self.latest.roster.value.layout();
        let recorded = (layout.hosts.iter())
            .map(|(host, it)| (*host, it.sources.values().flatten().copied().collect()));
        for (host, own) in state.hosts.iter().chain(&BTreeMap::from_iter(recorded)) {
            (own.iter().chain([host])).for_each(|it| uses.add(*it, Use::Host(*host)));
        }
        for report in self.hosts.values().filter_map(|it| it.report()) {
            (report.gateways.iter()).for_each(|it| uses.add(*it, Use::Gateway));
            let subnets = report.subnets.iter().map(|(_, it)| *it);
            for subnet in subnets.filter(|it| it.max_prefix_len() - it.prefix_len() >= 2) {
                let broadcast = Some(subnet.broadcast()).filter(IpAddr::is_ipv4);
                for address in broadcast.into_iter().chain([subnet.network()]) {
                    uses.add(address, Use::Subnet(subnet));
                }
            }
        }
        let earlier = (state.sightings.iter()).map(|(it, (machine, _))| (*it, machine.clone()));
        book.probes = settings.probes.then(|| Probes {
            earlier: earlier.collect(),
            answers: state.answers.clone(),
        });
        book
    }

    /// Call this after a survey. A probe that got no answer counts only for the write that it was
    /// sent for.
    pub(super) fn forget_old_answers(&mut self) {
        let state = &mut self.probe_state;
        state.hosts.retain(|it, _| self.hosts.contains_key(it));
        for host in self.hosts.values() {
            let own = (host.report()).map(|it| it.addresses.iter().map(|it| it.1).collect());
            state.hosts.extend(own.map(|it| (host.address(), it)));
        }
        state.answers.retain(|_, it| matches!(it, Answer::Reply(_)));
        state.sightings.retain(|_, (_, at)| at.elapsed() < MEMORY);
        (state.waiting).retain(|_, (_, at)| at.elapsed() < WAIT_WITHOUT_ASKING);
        if !state.sightings.is_empty() {
            for address in self.latest.live().flat_map(|(_, it)| &it.addresses) {
                state.sightings.remove(address);
            }
        }
    }

    /// Probes each address that the next write would assign. With `is_periodic_check`, also probes
    /// those that balancers and objects are waiting for.
    pub(super) async fn probe_before_assigning(
        &mut self,
        changes: &[Change],
        is_periodic_check: bool,
    ) {
        if !self.is_current() {
            return;
        }
        let latest = self.latest.clone();
        let mut applicants: Vec<_> = (changes.iter())
            .filter_map(|it| applicant(it, &latest))
            .collect();
        let own = latest.live().map(|(_, it)| it);
        let own = own.filter(|it| is_periodic_check && it.mark.cluster() == self.cluster());
        let lacks: Vec<_> = own.filter_map(MissingAddress::of).collect();
        applicants.extend(lacks.iter().map(MissingAddress::applicant));
        let waiting = self
            .probe_state
            .waiting
            .values()
            .filter(|_| is_periodic_check);
        let waiting: Vec<_> = waiting.map(|(order, _)| order.clone()).collect();
        applicants.extend(waiting.iter().map(Applicant::new));
        if applicants.is_empty() {
            return;
        }
        if is_periodic_check {
            self.refresh_sightings().await;
        }
        self.probe_state.answers.clear();
        let mut ledger = Ledger::clone(&latest);
        self.note_dropped(&mut ledger);
        let mut asked = BTreeSet::new();
        for lookahead in [0].into_iter().chain(LOOKAHEADS) {
            let book = allocation::book(&self.base_book(), &ledger);
            let mut due = book.to_probe(&applicants, lookahead);
            due.retain(|it| asked.insert(*it));
            if due.is_empty() {
                break;
            }
            self.probe(&due).await;
        }
        self.wake_satisfiable_creates(&waiting, &ledger);
    }

    async fn refresh_sightings(&mut self) {
        let state = &mut self.probe_state;
        if state
            .refreshed
            .is_none_or(|it| it.elapsed() > REFRESH_PERIOD)
        {
            state.refreshed = Some(Instant::now());
            let known = state
                .sightings
                .keys()
                .take(MOST_REFRESHED)
                .copied()
                .collect();
            self.probe(&known).await;
        }
    }

    /// Wakes the objects whose create would now succeed, since their next retry may be minutes
    /// away.
    fn wake_satisfiable_creates(&mut self, waiting: &[Order], ledger: &Ledger) {
        let Some(leader) = self.leader.as_ref().filter(|_| !waiting.is_empty()) else {
            return;
        };
        let book = allocation::book(&self.base_book(), ledger);
        for order in waiting {
            if book.for_new(&Applicant::new(order)).is_ok() {
                self.probe_state.waiting.remove(&order.mark.identity);
                leader.recheck();
            }
        }
    }

    /// After a write, remembers the creates that failed for lack of an address.
    pub(super) fn note_waiting_creates(&mut self, changes: &[Change], verdicts: &[Result<()>]) {
        let mut book = None;
        for (change, verdict) in changes.iter().zip(verdicts) {
            let Action::Create(order) = &change.action else {
                continue;
            };
            let identity = order.mark.identity.clone();
            self.probe_state.waiting.remove(&identity);
            if let Err(Error::NeedsUser { .. } | Error::Busy(_)) = verdict {
                let book =
                    book.get_or_insert_with(|| allocation::book(&self.base_book(), &self.latest));
                if book.for_new(&Applicant::new(order)).is_err() {
                    let waiter = (order.clone(), Instant::now());
                    self.probe_state.waiting.insert(identity, waiter);
                }
            }
        }
    }

    /// Probes from every host, since any one of them may be cut off from that network.
    pub(super) async fn probe(&mut self, addresses: &BTreeSet<IpAddr>) {
        if addresses.is_empty() {
            return;
        }
        let settings = &self.setup.settings;
        let outputs = join_all(self.hosts.values_mut().map(|host| {
            let on_interface = |address: &IpAddr| {
                Some((settings.interface_for(*address, host.report()?)?, *address))
            };
            let targets = addresses.iter().filter_map(on_interface).collect();
            host.probe(targets)
        }));
        let outputs: String = outputs.await.into_iter().flatten().collect();
        let freed: BTreeSet<_> = self.latest.freed().flat_map(|it| it.addresses).collect();
        let state = &mut self.probe_state;
        for (address, mut answer) in probe::parse(&outputs) {
            match &answer {
                Answer::Reply(machine) => {
                    state
                        .sightings
                        .insert(address, (machine.clone(), Instant::now()));
                }
                // A cached entry for a freed address may be that of a host which is down now.
                Answer::Remembered(_) if freed.contains(&address) => answer = Answer::Silence,
                Answer::Remembered(machine) => {
                    let sighting = (machine.clone(), Instant::now());
                    state.sightings.entry(address).or_insert(sighting);
                }
                Answer::Silence => {}
            }
            state.answers.insert(address, answer);
        }
    }
}

/// `None` unless the change needs an address.
fn applicant<'a>(change: &'a Change, ledger: &'a Ledger) -> Option<Applicant<'a>> {
    let (order, held) = match &change.action {
        Action::Create(order) => (order, &[][..]),
        Action::Configure(_, order) => (order, &ledger.record(&change.id)?.addresses[..]),
        Action::Mark(..) | Action::Delete(..) | Action::EndReservation => return None,
    };
    let applicant = Applicant {
        held,
        ..Applicant::new(order)
    };
    Some(applicant).filter(Applicant::lacks_an_address)
}
