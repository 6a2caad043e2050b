//! What the hosts are to hold next, and in which order they get it.

use std::{net::IpAddr, sync::Arc};

use super::Fleet;
use crate::providers::{
    Result,
    hosts::{
        change::{Action, Change, Context},
        host::Host,
        in_sync::{self, Candidate},
        ledger::{Ledger, Stamped},
        rank,
        repairs::{self, Repairs},
        roster::{Roster, Wish},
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
    /// The next ledger, for a process that is current.
    pub(super) fn draft(
        &mut self,
        changes: &[Change],
        verdicts: &mut [Result<()>],
    ) -> Result<Draft> {
        let mut ledger = Ledger::clone(&self.latest);
        self.enrol(&mut ledger);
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
            ledger.in_sync = Some(set.ok_or_else(|| self.trouble())?);
        }
        self.recover(&mut ledger);
        self.change(&mut ledger, changes, verdicts);
        self.outrank_the_absent(&mut ledger, &writable);
        ledger.trim();

        let (mut members, mut others): (Vec<_>, Vec<_>) =
            (writable.into_iter()).partition(|it| in_sync::names(&ledger, *it));
        // Members come first, and the old before the new. Otherwise the active host does, so
        // that it never lags in rank.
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

    /// Repairs, for a leader that is not current. Only a balancer's configuration can change.
    pub(super) fn draft_repairs(
        &mut self,
        changes: &[Change],
        verdicts: &mut [Result<()>],
    ) -> Result<Draft> {
        let roster = match self.latest.roster.value.is_empty() {
            true => self.next_roster(),
            false => self.latest.roster.value.clone(),
        };
        let mut hosts = self.writable(&roster);
        // An empty machine may have been cleaned by a process that knows better.
        hosts.retain(|it| {
            self.hosts[it]
                .held()
                .is_some_and(|it| !it.ledger.is_blank())
        });
        if hosts.is_empty() {
            let is_refused =
                (self.hosts.values()).any(|it| it.held().is_some() && it.obstacle().is_some());
            return Err(if is_refused {
                self.trouble()
            } else {
                self.why_not_current()
            });
        }
        let mut served = repairs::applied(&self.latest, &self.repairs());
        for (change, verdict) in changes.iter().zip(verdicts) {
            let (id, is_configure) = (&change.id, matches!(change.action, Action::Configure(..)));
            let Some(before) = (served.record(id).cloned())
                .filter(|_| is_configure && self.claims.published.contains_key(id))
            else {
                *verdict = Err(self.wait());
                continue;
            };
            *verdict = change.apply(&mut served, &self.context());
            if let Some(after) = served
                .record(id)
                .filter(|it| verdict.is_ok() || **it != before)
            {
                let repair = (self.latest.stamp(id), after.clone());
                self.own_repairs.insert(id.clone(), repair);
            }
        }
        let published = (served.live()).filter(|(id, it)| {
            self.claims.published.contains_key(*id) && it.mark.cluster() == self.cluster()
        });
        let published: Repairs = published.map(|(id, it)| (id.clone(), it.clone())).collect();
        let write = |address: IpAddr| {
            let Stored {
                mut ledger,
                mut repairs,
            } = Stored::clone(self.hosts[&address].held()?);
            if ledger.roster.value.is_empty() {
                // Format version 1 has none. Any roster that was committed has a later stamp.
                let value = roster.clone();
                Arc::make_mut(&mut ledger).roster = Stamped { stamp: 1, value };
            }
            repairs.extend(published.clone());
            let pools = &self.setup.settings.pools;
            let repairs = repairs::complete(repairs, &ledger, self.cluster(), &self.claims, pools);
            Some((address, Arc::new(Stored { ledger, repairs })))
        };
        Ok(Draft {
            writes: hosts.into_iter().filter_map(write).collect(),
            ledger: None,
        })
    }

    /// Those that the hosts have, this process's own, and those that the cluster calls for now.
    pub(super) fn repairs(&self) -> Repairs {
        let stored = (self.hosts.values().filter_map(Host::held)).flat_map(|held| {
            // One that replaces an outdated entry is made of that entry.
            (held.repairs.iter()).filter(|(id, _)| held.ledger.entry(id) == self.latest.entry(id))
        });
        let known = stored.chain(self.own_repairs.iter().map(|(id, (_, it))| (id, it)));
        let known = known.map(|(id, it)| (id.clone(), it.clone())).collect();
        let pools = &self.setup.settings.pools;
        repairs::complete(known, &self.latest, self.cluster(), &self.claims, pools)
    }

    /// A retired host that is empty has been cleaned, and stays so.
    fn writable(&self, roster: &Roster) -> Vec<IpAddr> {
        let is_writable = |address: &IpAddr| {
            self.hosts.get(address).is_some_and(|host| {
                let is_empty = host.held().is_some_and(|it| **it == Stored::default());
                host.obstacle().is_none() && !(is_empty && roster.is_retired(*address))
            })
        };
        roster.hosts().into_iter().filter(is_writable).collect()
    }

    /// Another cluster has taken back every member that this process had left out, and the hosts
    /// that it reaches serve the right balancers. Leaving those out again would only start a fight.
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

    /// Records this cluster's list, the hosts' keys and addresses, and the hosts that have left.
    fn enrol(&self, ledger: &mut Ledger) {
        let mut roster = self.next_roster();
        let (own, forgotten) = (self.own_addresses(), &self.setup.settings.forgotten_hosts);
        roster.retired.retain(|machine| {
            let (address, host) = (machine.address, self.hosts.get(&machine.address));
            let has_left = host.is_some_and(|host| match host.link() {
                Some(link) => link.is_cleaned && host.held().is_some_and(|it| it.ledger.is_blank()),
                None => host.was_tried() && forgotten.contains(&address),
            });
            // One with no pin was never written.
            !has_left && ledger.host_keys.contains_key(&address) && !own.contains_key(&address)
        });
        let hosts = roster.hosts();
        roster.second_addresses.retain(|it, _| hosts.contains(it));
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
            // While the interface has no address, the last ones stand.
            let interface = roster.network.interface.as_deref();
            let second = interface.map(|it| link.report.second_addresses(it));
            (roster.second_addresses)
                .extend(second.filter(|it| !it.is_empty()).map(|it| (address, it)));
        }
        if roster != ledger.roster.value {
            ledger.roster = ledger.stamped(roster);
        }
    }

    /// A command changes no cluster's list.
    fn next_roster(&self) -> Roster {
        let mut roster = self.latest.roster.value.clone();
        if self.leader.is_some() && self.refusal().is_none() || !roster.has_cluster() {
            let wish = Wish::new(&self.setup.settings, &self.claims.nodes);
            roster.record(self.cluster(), wish);
            self.pinned_machines().for_each(|it| roster.retire(it));
        }
        roster
    }

    /// Why this cluster's list cannot be recorded.
    pub(super) fn refusal(&self) -> Option<String> {
        let roster = &self.latest.roster.value;
        roster.refusal(self.cluster(), &self.setup.settings, &self.own_addresses())
    }

    /// Enters what the cluster knows and the ledger lacks: this process's repairs, and published
    /// balancers that were lost with a host.
    fn recover(&self, ledger: &mut Ledger) {
        let pools = &self.setup.settings.pools;
        let has_lost_writes = self.reading.has_gap && self.leader.is_some();
        if has_lost_writes && self.committed.is_none() {
            if self.reading.has_given_up {
                ledger.take_the_lead();
            }
            repairs::adopt(ledger, self.repairs());
        }
        let lost: Vec<_> = repairs::lost(ledger, &self.claims, pools)
            .cloned()
            .collect();
        if !lost.is_empty() {
            let mut repairs = self.repairs();
            repairs.retain(|id, _| lost.contains(id));
            repairs::adopt(ledger, repairs);
        }
        // A repair of an outdated entry may have outdated parts, so the cluster must send that anew.
        for (id, (stamp, repair)) in &self.own_repairs {
            let record = ledger
                .record(id)
                .filter(|it| it.mark == repair.mark && it.addresses == repair.addresses);
            if record.is_some() && ledger.stamp(id) == *stamp {
                ledger.set_record(id, repair.clone());
            }
        }
    }

    fn context(&self) -> Context<'_> {
        Context {
            pools: &self.setup.settings.pools,
            capacity: (self.in_use().filter_map(Host::capacity))
                .fold(Capacity::UNLIMITED, Capacity::least),
            now: (self.setup.clock)(),
        }
    }

    fn change(&self, ledger: &mut Ledger, changes: &[Change], verdicts: &mut [Result<()>]) {
        let hosts = ledger.roster.value.hosts();
        let running = hosts
            .iter()
            .map(|it| Some(&*self.hosts.get(it)?.running()?.ledger));
        if let Some(running) = running.collect::<Option<Vec<_>>>() {
            ledger.note_dropped(&running);
        }
        let context = self.context();
        for (change, verdict) in changes.iter().zip(verdicts) {
            *verdict = change.apply(ledger, &context);
        }
        // Another cluster's balancers get their addresses from its own pools.
        context.complete(ledger, |id, record| {
            record.mark.cluster() == self.cluster() || changes.iter().any(|it| it.id == id)
        });
    }

    fn outrank_the_absent(&mut self, ledger: &mut Ledger, present: &[IpAddr]) {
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
