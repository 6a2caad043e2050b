//! Writing to the hosts, and cleaning those that no cluster lists.

use std::time::Duration;

use tokio::time::sleep;

use super::{Fleet, draft::Draft};
use crate::providers::{
    Error, Result,
    hosts::{
        change::Change,
        host::{Host, Written},
        in_sync,
    },
};

const WRITE_ATTEMPTS: u64 = 8;

impl Fleet {
    /// Writes the changes, after a survey. A change succeeds once every writable host runs it, and
    /// outranks every other host. Returns whether any host may have changed.
    pub(super) async fn write(&mut self, changes: &[Change], verdicts: &mut [Result<()>]) -> bool {
        // Which changes may have reached a host. Their error must be `Unknown`, since they cannot
        // be taken back.
        let mut sent = vec![false; changes.len()];
        let mut has_written = false;
        let mut outcome = Err(Error::Busy(
            "other processes keep writing to the hosts".into(),
        ));
        for attempt in 0..WRITE_ATTEMPTS {
            if attempt > 0 {
                sleep(Duration::from_millis(fastrand::u64(..50 * attempt))).await;
                self.survey().await;
            }
            let draft = match self.prepare(changes, verdicts) {
                Ok(draft) => draft,
                Err(error) => {
                    outcome = Err(error);
                    break;
                }
            };
            let results = self.send(&draft).await;
            if (results.iter()).any(|it| matches!(it, Written::Now | Written::Perhaps)) {
                has_written = true;
                for (sent, verdict) in sent.iter_mut().zip(&*verdicts) {
                    *sent |= matches!(verdict, Ok(()) | Err(Error::Unknown(_)));
                }
            }
            self.review();
            if (results.iter()).all(|it| matches!(it, Written::Now | Written::Already)) {
                self.finish(&draft);
                outcome = Ok(());
                break;
            }
        }
        for ((verdict, is_sent), change) in verdicts.iter_mut().zip(sent).zip(changes) {
            if let Err(error) = verdict.clone().and(outcome.clone()) {
                // A repair that reached no host is forgotten, so that it is not applied later.
                if !is_sent && outcome.is_err() {
                    self.own_repairs.remove(&change.id);
                }
                *verdict = Err(match is_sent {
                    true => Error::Unknown(error.to_string()),
                    false => error,
                });
            }
        }
        has_written
    }

    fn prepare(&mut self, changes: &[Change], verdicts: &mut [Result<()>]) -> Result<Draft> {
        self.setup.fence.check()?;
        if let Some(error) = self.later_version() {
            return Err(error);
        }
        let roster = &self.latest.roster.value;
        for host in self.hosts.values_mut() {
            let address = host.address();
            let is_listed = !roster.listers(address).is_empty();
            if is_listed || roster.is_empty() && self.setup.settings.lists(address) {
                host.install();
            }
        }
        self.review();
        match (self.is_current(), &self.leader) {
            (true, _) => self.draft(changes, verdicts),
            (false, Some(_)) => self.draft_repairs(changes, verdicts),
            (false, None) => Err(self.why_not_current()),
        }
    }

    /// Writes the hosts in order, and stops at the first that fails.
    async fn send(&mut self, draft: &Draft) -> Vec<Written> {
        let mut results = Vec::new();
        for (address, stored) in &draft.writes {
            let Some(host) = self.hosts.get_mut(address) else {
                continue;
            };
            let written = host.write(stored.clone()).await;
            results.push(written);
            // Even a write with no answer may have delivered the new in-sync set, so hosts outside
            // it stop being witnesses.
            if written != Written::No && draft.ledger.is_some() {
                for host in self.hosts.values_mut() {
                    let is_named = in_sync::names(&stored.ledger, host.address());
                    host.link_mut()
                        .into_iter()
                        .for_each(|it| it.is_witness &= is_named);
                }
            }
            if matches!(written, Written::No | Written::Perhaps) {
                break;
            }
        }
        results
    }

    fn finish(&mut self, draft: &Draft) {
        let Some(ledger) = &draft.ledger else {
            return;
        };
        self.own_repairs.clear();
        for (address, pin) in &ledger.host_keys {
            if let Some(link) = self.hosts.get_mut(address).and_then(Host::link_mut) {
                link.is_pinned |= link.login.host_key == pin.value;
            }
        }
    }

    /// Cleans the retired hosts, and returns whether it cleaned any. The next write takes them off
    /// the roster.
    pub(super) async fn clean_retired(&mut self) -> bool {
        if self.leader.is_none() || !self.has_successor() {
            return false;
        }
        let (latest, mut has_cleaned) = (self.latest.clone(), false);
        for host in self.hosts.values_mut() {
            let address = host.address();
            if latest.roster.value.is_retired(address) && !in_sync::names(&latest, address) {
                has_cleaned |= host.clean().await;
            }
        }
        has_cleaned
    }

    /// Whether a listed host is current, and can take the addresses from any retired one.
    pub(super) fn has_successor(&self) -> bool {
        let roster = &self.latest.roster.value;
        let can_serve = |host: &Host| {
            let is_able = (host.report())
                .is_some_and(|it| it.active || it.can_take_over && it.impairments.is_empty());
            is_able
                && !roster.is_retired(host.address())
                && in_sync::names(&self.latest, host.address())
                && host.running().is_some()
        };
        self.is_current()
            && self.reading.is_committed
            && self.later_version().is_none()
            && self.in_use().any(can_serve)
    }
}
