//! What the fleet measures, for the metrics.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use tokio::time::Instant;

use super::Fleet;
use crate::{
    model::{Figures, HostFigures},
    providers::hosts::{report::Pending, transport::Task, view::HostView},
    runtime::lock,
};

/// Traffic figures older than this are hidden, as after a long write. A host's own figures are up
/// to 9 s old when read, so none that is shown is older than 15 s.
const OLDEST_TRAFFIC: Duration = Duration::from_secs(6);

#[derive(Default)]
pub struct Measured {
    figures: Figures,
    traffic_read: Option<Instant>,
}

impl Measured {
    pub fn figures(&self) -> Figures {
        let mut figures = self.figures.clone();
        if (self.traffic_read).is_none_or(|it| it.elapsed() > OLDEST_TRAFFIC) {
            figures.traffic.clear();
        }
        figures
    }
}

impl Fleet {
    /// Reads the traffic counters. Backup hosts are read too, to have a baseline for the time after
    /// a fail-over.
    pub(super) async fn measure(&mut self) {
        let traffic_read = Some(Instant::now());
        let hosts = self.hosts.values_mut().filter(|it| it.link().is_some());
        let reads = hosts.map(async |it| (it.address(), it.run(&Task::ReadTraffic).await));
        let active = self.view.hosts.iter().filter(|it| it.report.active);
        let active: Vec<_> = active.map(|it| it.address).collect();
        let mut traffic = BTreeMap::new();
        for (host, text) in join_all(reads).await {
            let (Ok(text), is_active) = (text, active == [host]) else {
                continue;
            };
            let counted = self
                .meters
                .record(host, is_active, &text, &self.view.ledger);
            if is_active {
                traffic = counted;
            }
        }
        let figures = Figures {
            traffic,
            hosts: self.view.hosts.iter().map(HostView::figures).collect(),
            pools: match self.view.incomplete {
                None => self.view.book().usage(),
                Some(_) => Vec::new(),
            },
            fail_overs: Some(self.fail_overs.count),
        };
        *lock(&self.setup.measured) = Measured {
            figures,
            traffic_read,
        };
    }
}

impl HostView {
    pub fn figures(&self) -> HostFigures {
        let (report, is_reachable) = (&self.report, self.read_error.is_none());
        HostFigures {
            address: self.address,
            is_reachable,
            is_active: report.active,
            is_current: is_reachable && self.is_running && !self.is_lagging,
            can_take_over: report.can_take_over && report.impairments.is_empty(),
            is_on_standby: report.is_on_standby,
            pending_updates: report.pending.iter().map(Pending::name).collect(),
        }
    }
}
