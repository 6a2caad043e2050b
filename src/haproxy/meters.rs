//! Each balancer's traffic, added up over the HAProxy processes that have served it.

use std::{collections::BTreeMap, sync::Mutex};

use super::Running;
use crate::{
    model::{Figures, Meter},
    runtime::lock,
};

/// By the balancer's ID.
#[derive(Default)]
pub struct Meters(Mutex<BTreeMap<String, Meter>>);

impl Meters {
    pub fn record(&self, id: &str, running: &Running) {
        let mut meters = lock(&self.0);
        for (pid, traffic) in &running.readings {
            (meters.entry(id.into()).or_default()).record(pid, traffic.clone());
        }
        if running.readings.is_empty() {
            // HAProxy has stopped, so no connection is open.
            (meters.get_mut(id).into_iter()).for_each(|it| it.record("", Default::default()));
        }
    }

    pub fn forget(&self, id: &str) {
        lock(&self.0).remove(id);
    }

    pub fn figures(&self) -> Figures {
        let meters = lock(&self.0);
        Figures {
            traffic: (meters
                .iter()
                .map(|(id, it)| (id.clone(), it.totals.clone())))
            .collect(),
            ..Figures::default()
        }
    }
}
