//! Computes what the hosts are to store next, and the order in which they are written.

use std::{net::IpAddr, sync::Arc};

use super::Fleet;
use crate::providers::{
    Result,
    hosts::{
        change::{Change, Context},
        host::Host,
        in_sync::{self, Candidate},
        ledger::Ledger,
        placement, rank,
        roster::Roster,
        shares::Capacity,
        stored::Stored,
    },
};

/// What each host is to hold, in the order of writing.
pub struct Draft {
    pub writes: Vec<(IpAddr, Arc<Stored>)>,
    /// `None` if only repairs are written.
    pub ledger: Option<Arc<Ledger>>,
}

impl Fleet {
    /// Computes the next ledger. Only a process that has the latest ledger may call this.
    pub(super) fn draft(
        &mut self,
        changes: &[Change],
        verdicts: &mut [Result<()>],
    ) -> Result<Draft> {
        let mut ledger = Ledger::clone(&self.latest);
        self.update_roster(&mut ledger);
        let writable = self.writable(&ledger.roster.value);
        let keeps_set = changes.is_empty() && self.can_leave_set_to_others();
        if !keeps_set {
            let candidate = |address: &IpAddr| Candidate {
                address: *address,
                is_witness: self.hosts[address].is_witness(),
                holds_latest: (self.hosts[address].held())
                    .is_some_and(|it| it.ledger == self.latest),
                is_common: ledger.roster.value.is_listed_by_all(*address),
            };
            let candidates: Vec<_> = writable.iter().map(candidate).collect();
            let set = in_sync::next(&self.latest, &candidates);
            ledger.in_sync = Some(set.ok_or_else(|| self.why_no_host_is_usable())?);
        }
        self.recover(&mut ledger);
        self.change(&mut ledger, changes, verdicts);
        placement::follow_pools(&mut ledger, self.cluster(), &self.setup.settings.pools);
        self.raise_priority_over_stale_hosts(&mut ledger, &writable);
        ledger.trim();

        let (mut members, mut others): (Vec<_>, Vec<_>) =
            (writable.into_iter()).partition(|it| in_sync::names(&ledger, *it));
        // Members of the in-sync set are written first, old members before new ones. Among equals
        // the active host goes first, so that its rank is never behind.
        members.sort_by_key(|it| {
            (
                !in_sync::names(&self.latest, *it),
                !self.hosts[it].is_active(),
            )
        });
        others.retain(|_| !keeps_set);
        let ledger = match ledger == *self.latest {
            true => self.latest.clone(),
            false => Arc::new(ledger),
        };
        let write = |address: IpAddr| {
            let held = self.hosts[&address].held().cloned().unwrap_or_default();
            (address, Arc::new(held.followed_by(&ledger, self.cluster())))
        };
        Ok(Draft {
            writes: members.into_iter().chain(others).map(write).collect(),
            ledger: Some(ledger),
        })
    }

    /// The hosts that can be written now. A retired host that is empty was cleaned, and is left
    /// empty.
    pub(super) fn writable(&self, roster: &Roster) -> Vec<IpAddr> {
        let is_writable = |address: &IpAddr| {
            self.hosts.get(address).is_some_and(|host| {
                let is_empty = host.held().is_some_and(|it| **it == Stored::default());
                host.obstacle().is_none() && !(is_empty && roster.is_retired(*address))
            })
        };
        roster.hosts().into_iter().filter(is_writable).collect()
    }

    /// Whether to leave the in-sync set unchanged, though some members are unreachable. That is so
    /// if another cluster has put back the members that this process removed, and the reachable
    /// hosts serve the right balancers. Removing them again would make the two clusters undo each
    /// other's writes for ever.
    fn can_leave_set_to_others(&self) -> bool {
        let (absent, present): (Vec<_>, Vec<_>) =
            self.in_use().partition(|it| it.obstacle().is_some());
        let mut members = (absent.iter())
            .filter(|it| in_sync::names(&self.latest, it.address()))
            .peekable();
        let is_right = |host: &&Host| {
            host.held().is_some_and(|it| {
                let has_own_repair = it
                    .repairs
                    .values()
                    .any(|it| it.mark.cluster() == self.cluster());
                it.ledger.has_same_balancers(&self.latest) && !has_own_repair
            })
        };
        members.peek().is_some() && members.all(|it| it.is_left_out) && present.iter().all(is_right)
    }

    pub(super) fn context(&self) -> Context {
        Context {
            base_book: self.base_book(),
            capacity: (self.in_use().filter_map(Host::capacity))
                .fold(Capacity::UNLIMITED, Capacity::least),
        }
    }

    pub(super) fn note_dropped(&self, ledger: &mut Ledger) {
        let hosts = ledger.roster.value.hosts();
        let running = hosts
            .iter()
            .map(|it| Some(self.hosts.get(it)?.running()?.served()));
        if let Some(running) = running.collect::<Option<Vec<_>>>() {
            ledger.note_dropped(&running.iter().map(AsRef::as_ref).collect::<Vec<_>>());
        }
    }

    fn change(&mut self, ledger: &mut Ledger, changes: &[Change], verdicts: &mut [Result<()>]) {
        self.note_dropped(ledger);
        let context = self.context();
        for (change, verdict) in changes.iter().zip(verdicts) {
            *verdict = change.apply(ledger, &context).map(|warnings| {
                // A second attempt may find the balancer already made and have no warnings, so the
                // first attempt's are kept.
                if !warnings.is_empty() {
                    self.warnings.insert(change.id.clone(), warnings);
                }
            });
        }
        // Another cluster's balancers are skipped, since they get their addresses from that
        // cluster's pools.
        context.complete(ledger, |id, record| {
            record.mark.cluster() == self.cluster() || changes.iter().any(|it| it.id == id)
        });
    }

    fn raise_priority_over_stale_hosts(&mut self, ledger: &mut Ledger, present: &[IpAddr]) {
        let (old, hosts) = (ledger.rank.value, ledger.roster.value.hosts());
        let is_news = !ledger.has_same_balancers(&self.latest);
        let is_settled = *ledger == *self.latest
            && (self.in_use()).all(|it| it.running().is_some_and(|it| it.ledger == self.latest));
        let is_behind = |host: &Host| {
            (host.last_held()).map_or(is_news, |it| !it.ledger.has_same_balancers(ledger))
        };
        let left_behind = (self.hosts.values_mut())
            .filter(|it| hosts.contains(&it.address()) && !present.contains(&it.address()))
            .filter(|it| is_behind(it))
            .map(|it| *it.rank.get_or_insert(old));
        let new = rank::next(old, left_behind, is_settled);
        if new != old {
            ledger.rank = ledger.stamped(new);
        }
    }
}
