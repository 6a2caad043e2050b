//! Repairs: what the cluster knows of its balancers. They are served while the ledger may be
//! outdated, and written into it afterwards.

use std::{net::IpAddr, sync::Arc};

use super::{Fleet, draft::Draft};
use crate::providers::{
    Result,
    hosts::{
        change::{Action, Change},
        host::Host,
        ledger::{Ledger, Stamped},
        repairs::{self, Repairs},
        stored::Stored,
    },
};

impl Fleet {
    /// Drafts repairs, for a leader that may lack the latest ledger. Only a balancer's
    /// configuration can change.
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
        // An empty host is skipped, since a process with a later ledger may have cleaned it.
        hosts.retain(|it| {
            self.hosts[it]
                .held()
                .is_some_and(|it| !it.ledger.is_blank())
        });
        if hosts.is_empty() {
            let is_refused =
                (self.hosts.values()).any(|it| it.held().is_some() && it.obstacle().is_some());
            return Err(if is_refused {
                self.why_no_host_is_usable()
            } else {
                self.why_not_current()
            });
        }
        let mut served = repairs::applied(&self.latest, &self.repairs());
        let context = self.context();
        for (change, verdict) in changes.iter().zip(verdicts) {
            let (id, is_configure) = (&change.id, matches!(change.action, Action::Configure(..)));
            let Some(before) = (served.record(id).cloned())
                .filter(|_| is_configure && self.claims.published.contains_key(id))
            else {
                *verdict = Err(self.waiting_for_hosts());
                continue;
            };
            *verdict = change.apply(&mut served, &context).map(drop);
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
                // A ledger of format version 1 has no roster. Stamp 1 loses to any roster that was
                // committed.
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

    /// All repairs: those stored on the hosts, this process's own, and those that the cluster's
    /// objects need now.
    pub(super) fn repairs(&self) -> Repairs {
        let stored = (self.hosts.values().filter_map(Host::held)).flat_map(|held| {
            // A repair that was based on an outdated entry is outdated too.
            (held.repairs.iter()).filter(|(id, _)| held.ledger.entry(id) == self.latest.entry(id))
        });
        let is_deleted_since =
            |id: &str, stamp| self.latest.has_deleted(id) && self.latest.stamp(id) != stamp;
        let own =
            (self.own_repairs.iter()).filter(|(id, (stamp, _))| !is_deleted_since(id, *stamp));
        let known = stored.chain(own.map(|(id, (_, it))| (id, it)));
        let known = known.map(|(id, it)| (id.clone(), it.clone())).collect();
        let pools = &self.setup.settings.pools;
        repairs::complete(known, &self.latest, self.cluster(), &self.claims, pools)
    }

    /// Writes into the ledger what only the cluster knows: this process's repairs, and published
    /// balancers that were lost with a host.
    pub(super) fn recover(&self, ledger: &mut Ledger) {
        let pools = &self.setup.settings.pools;
        let has_lost_writes = self.reading.has_gap && self.leader.is_some();
        if has_lost_writes && self.committed.is_none() {
            if self.reading.has_given_up {
                ledger.outrank_given_up_hosts();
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
        // A repair that was based on an outdated entry is dropped, so that the cluster sends the
        // configuration again.
        for (id, (stamp, repair)) in &self.own_repairs {
            let record = ledger
                .record(id)
                .filter(|it| it.mark == repair.mark && it.addresses == repair.addresses);
            if record.is_some() && ledger.stamp(id) == *stamp {
                ledger.set_record(id, repair.clone());
            }
        }
    }
}
