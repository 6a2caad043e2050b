//! Turns the state of the hosts into errors, notes and the `View` for the controllers.

use std::sync::Arc;

use tokio::time::Instant;

use super::{ELECTION_TIME, Fleet};
use crate::{
    api::conditions::Reason,
    providers::{
        Error,
        hosts::{
            host::Host,
            repairs,
            stored::Stored,
            view::{HostView, View},
        },
    },
};

impl Fleet {
    /// Why no host can be used. Of the hosts' errors, the most informative kind is chosen.
    pub(super) fn why_no_host_is_usable(&self) -> Error {
        let errors: Vec<_> = (self.hosts.values())
            .filter_map(|it| Some((it.address(), it.obstacle().or(it.read_error().cloned())?)))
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
        match telling {
            Some(error) => error,
            None if errors.is_empty() => {
                Error::Busy("the hosts' ledgers are being compared".into())
            }
            None => Error::Unsent(message),
        }
    }

    /// The error that names the unread hosts which may hold a later ledger, and says what to do.
    pub(super) fn waiting_for_hosts(&self) -> Error {
        let unread: Vec<_> = (self.reading.unread.iter())
            .filter_map(|it| self.hosts.get(it))
            .filter_map(|it| Some((it.address(), it.read_error()?)))
            .collect();
        let cause = |(host, why): &(_, &Error)| {
            let way_out = match self.setup.settings.lists(*host) {
                true => "remove it from --hosts-machines",
                false => "add it to --hosts-forget",
            };
            format!(
                "waiting for host {host}, which may know of later changes ({why}): bring it back or, if it is gone for good, {way_out}"
            )
        };
        if unread.is_empty() && self.lacks_former_hosts() {
            return Error::NeedsUser {
                reason: Reason::WaitingForHost,
                message: format!(
                    "no listed host has a ledger, and earlier hosts may still announce the addresses: list one of them again or, if all are gone for good, add this cluster's ID, {}, to --hosts-forget",
                    self.cluster()
                ),
            };
        }
        // A host whose packages are being installed comes back by itself.
        if unread.iter().all(|(_, it)| matches!(it, Error::Busy(_))) {
            return self.why_no_host_is_usable();
        }
        Error::NeedsUser {
            reason: Reason::WaitingForHost,
            message: unread.iter().map(cause).collect::<Vec<_>>().join("; "),
        }
    }

    /// Why this process may lack the latest ledger.
    pub(super) fn why_not_current(&self) -> Error {
        match self.hosts.values().any(|it| it.held().is_some()) {
            true => self.waiting_for_hosts(),
            false => self.why_no_host_is_usable(),
        }
    }

    /// An error if a later version of Mooring has written to the hosts. This one must then write
    /// nothing.
    pub(super) fn later_version(&self) -> Option<Error> {
        let roster = &self.latest.roster.value;
        let mut listed = (self.hosts.values()).filter(|it| !roster.is_retired(it.address()));
        listed.find_map(|host| {
            let (address, why) = (host.address(), host.later_version.as_ref()?);
            Some(Error::Unsent(format!("host {address}: {why}")))
        })
    }

    /// The ledger to show to the controllers, and why it may be incomplete.
    fn shown(&self) -> (Stored, Option<Error>) {
        let pools = &self.setup.settings.pools;
        // A leader may publish what it is shown, so it sees only a committed ledger. A subcommand
        // publishes nothing.
        let whole = match self.leader {
            Some(_) => self.committed.as_ref(),
            None => Some(&self.latest),
        };
        let whole = whole.filter(|it| repairs::lost(it, &self.claims, pools).next().is_none());
        let incomplete = match (self.later_version(), whole) {
            (Some(error), _) => error,
            (None, _) if !self.is_current() => self.why_not_current(),
            (None, None) => self.why_no_host_is_usable(),
            (None, Some(ledger)) => {
                let (ledger, repairs) = (ledger.clone(), Default::default());
                return (Stored { ledger, repairs }, None);
            }
        };
        let (ledger, repairs) = (self.latest.clone(), self.repairs());
        (Stored { ledger, repairs }, Some(incomplete))
    }

    pub(super) fn update_view(&mut self) {
        let active = self.in_use().filter(|it| it.is_active()).count();
        let has_begun = (self.in_use().filter_map(Host::report)).any(|it| !it.release.is_empty());
        self.unsettled_since =
            (active != 1 && has_begun).then(|| self.unsettled_since.unwrap_or_else(Instant::now));
        let is_overdue = self.unsettled_since.map(|it| it.elapsed() > ELECTION_TIME);
        let (stored, incomplete) = self.shown();
        let hosts = self.host_views();
        let is_watched = self.leader.is_some();
        let view = View {
            active_host: (is_watched.then(|| self.fail_overs.observe(&hosts, Instant::now())))
                .flatten(),
            settings: self.setup.settings.clone(),
            claimed: (incomplete.is_some() && self.leader.is_some())
                .then(|| self.claims.published.keys().cloned().collect()),
            ledger: match stored.repairs.is_empty() {
                true => stored.ledger,
                false => Arc::new(stored.served().into_owned()),
            },
            notes: self.notes(incomplete.as_ref()),
            incomplete,
            hosts,
            base_book: self.base_book(),
            book: Default::default(),
            warnings: std::mem::take(&mut self.warnings),
            health: self.health.clone(),
            is_electing: is_overdue == Some(false),
            is_unsettled: is_overdue == Some(true),
        };
        if let Some(leader) = &self.leader
            && view.summary() != self.view.summary()
        {
            leader.recheck();
        }
        self.view = Arc::new(view);
    }

    /// The hosts in use. A subcommand also shows the hosts in its flags that no cluster lists.
    fn host_views(&self) -> Vec<HostView> {
        let layout = self.latest.roster.value.layout();
        let in_use: Vec<_> = self.in_use().map(Host::address).collect();
        let view = |host: &Host| HostView {
            address: host.address(),
            read_error: host.obstacle().filter(|_| host.link().is_none()),
            has_known_key: host.link().is_some_and(|it| it.login.has_known_key),
            held_ports: (host
                .report()
                .map(|it| layout.held_ports(host.address(), it)))
            .unwrap_or_default(),
            report: host.report().cloned().unwrap_or_default(),
            held: host.last_held().cloned().unwrap_or_default(),
            is_running: host.running().is_some(),
            is_lagging: in_use.contains(&host.address()) && host.lag(&self.latest).is_some(),
        };
        let is_shown = |it: &&Host| self.leader.is_none() || in_use.contains(&it.address());
        self.hosts.values().filter(is_shown).map(view).collect()
    }

    /// The notes that apply to every balancer.
    fn notes(&self, incomplete: Option<&Error>) -> Vec<String> {
        let waits = matches!(
            incomplete,
            Some(Error::NeedsUser {
                reason: Reason::WaitingForHost,
                ..
            })
        );
        let mut notes = Vec::from_iter(incomplete.filter(|_| waits).map(Error::to_string));
        let is_told = |it: &&Host| waits && self.reading.unread.contains(&it.address());
        for host in self.in_use().filter(|it| !is_told(it)) {
            notes.extend(self.notes_on(host));
        }
        if self.leader.is_some() {
            let network = &self.setup.settings.network;
            notes.extend(self.refusal());
            notes.extend(self.latest.roster.value.difference(self.cluster(), network));
        }
        notes
    }

    fn notes_on(&self, host: &Host) -> Vec<String> {
        let (address, roster) = (host.address(), &self.latest.roster.value);
        if roster.is_retired(address) {
            let why = match host.obstacle() {
                Some(Error::NeedsUser { .. }) => "it has another host key now".into(),
                Some(why) => why.to_string(),
                None if self.has_successor() => return Vec::new(),
                None => {
                    return vec![format!(
                        "host {address} is no longer listed, and is cleaned once a listed host can take the addresses"
                    )];
                }
            };
            return vec![format!(
                "host {address} is no longer listed, and cannot be cleaned ({why}): if it is gone for good, add it to --hosts-forget"
            )];
        }
        let listers = roster.listers(address);
        let whose = match self.setup.settings.lists(address) || listers.is_empty() {
            true => String::new(),
            false => format!(", listed by cluster {},", listers.join(" and ")),
        };
        let lag = (host.lag(&self.latest)).map(|why| format!("is unreliable: {why}"));
        let impairments = host
            .report()
            .into_iter()
            .flat_map(|it| it.impairments.clone());
        let troubles = lag.into_iter().chain(impairments);
        troubles
            .map(|it| format!("host {address}{whose} {it}"))
            .collect()
    }
}
