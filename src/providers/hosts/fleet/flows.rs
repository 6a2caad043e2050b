//! Copies the active host's table of direct flows to the other hosts. See `release/Flows.pm`.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::time::Instant;

use super::Fleet;
use crate::providers::hosts::{change::Change, host::Host, ledger::Record, transport::Task};

/// How often to look for a new copy while one is expected.
pub const POLL_PERIOD: Duration = Duration::from_secs(1);
/// How long after a change a new copy is expected. A new node gets flows after its first health
/// check, and the copy is made after that.
const EXPECTED_WITHIN: Duration = Duration::from_secs(4);

fn is_direct(record: &Record) -> bool {
    record.config.has_direct_listener()
}

fn stamp(host: &Host) -> Option<&String> {
    host.report().map(|it| &it.direct.flow_stamp)
}

impl Fleet {
    pub(super) fn note_direct_changes(&mut self, changes: &[Change]) {
        if (changes.iter().filter_map(|it| self.latest.record(&it.id))).any(is_direct) {
            self.direct_changed = Some(Instant::now());
        }
    }

    pub(super) fn expects_new_flow_copy(&self) -> bool {
        (self.direct_changed).is_some_and(|it| it.elapsed() < EXPECTED_WITHIN)
    }

    /// Call this after a survey.
    pub(super) async fn copy_flows(&mut self) {
        if !self.view.ledger.live().any(|(_, it)| is_direct(it)) {
            return;
        }
        let running = self.hosts.values_mut().filter(|it| it.running().is_some());
        let (mut active, mut others): (Vec<_>, Vec<_>) = running.partition(|it| it.is_active());
        let [active] = &mut active[..] else {
            return;
        };
        others.retain(|it| stamp(it) != stamp(active));
        if others.is_empty() {
            return;
        }
        let copy = active.run(&Task::ReadFlows { fresh: false }).await;
        if let Some(copy) = copy.ok().filter(|it| !it.is_empty()) {
            let task = Task::LoadFlows(Arc::from(copy));
            join_all(others.into_iter().map(|it| it.run(&task))).await;
        }
    }
}
