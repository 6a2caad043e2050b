//! Updates the ledger's roster and pinned host keys from the flags and from what the hosts report.

use super::Fleet;
use crate::providers::hosts::{
    ledger::Ledger,
    placement::Span,
    roster::{ClusterRequest, Roster},
};

impl Fleet {
    /// Records this cluster's list, the hosts' keys and addresses, and the hosts that have left.
    pub(super) fn update_roster(&self, ledger: &mut Ledger) {
        let mut roster = self.next_roster();
        let (own, forgotten) = (self.own_addresses(), &self.setup.settings.forgotten_hosts);
        roster.retired.retain(|machine| {
            let (address, host) = (machine.address, self.hosts.get(&machine.address));
            let has_left = host.is_some_and(|host| match host.link() {
                Some(link) => link.is_cleaned && host.held().is_some_and(|it| it.ledger.is_blank()),
                None => host.was_tried() && forgotten.contains(&address),
            });
            // A host with no pinned key was never written, and needs no cleaning.
            !has_left && ledger.host_keys.contains_key(&address) && !own.contains_key(&address)
        });
        let hosts = roster.hosts();
        for host in self
            .hosts
            .values()
            .filter(|it| hosts.contains(&it.address()))
        {
            let (address, Some(link)) = (host.address(), host.link()) else {
                continue;
            };
            let (key, pin) = (&link.login.host_key, ledger.host_keys.get(&address));
            if pin.is_none_or(|it| it.value != *key && !link.is_pinned) {
                let pin = ledger.stamped(key.clone());
                ledger.host_keys.insert(address, pin);
            }
        }
        let reports = (self.hosts.values()).filter_map(|it| Some((it.address(), it.report()?)));
        let nodes = self.claims.uses.of_nodes().collect();
        roster.note_networks(reports, Span::of_balancers(ledger), (self.cluster(), nodes));
        if roster != ledger.roster.value {
            ledger.roster = ledger.stamped(roster);
        }
    }

    /// The roster with this cluster's current flags. A subcommand changes no cluster's entry.
    pub(super) fn next_roster(&self) -> Roster {
        let mut roster = self.latest.roster.value.clone();
        if self.leader.is_some() && self.refusal().is_none() || !roster.has_cluster() {
            let request = ClusterRequest::new(&self.setup.settings, &self.claims.nodes);
            roster.record(self.cluster(), request);
            self.pinned_machines().for_each(|it| roster.retire(it));
        }
        roster
    }

    /// Why this cluster's list cannot be recorded.
    pub(super) fn refusal(&self) -> Option<String> {
        let roster = &self.latest.roster.value;
        roster.refusal(self.cluster(), &self.setup.settings, &self.own_addresses())
    }
}
