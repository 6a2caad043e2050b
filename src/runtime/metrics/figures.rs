//! The series that come from a provider's figures. They are rebuilt for each scrape.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};

use super::{
    Labels,
    census::{Gauges, labels, set},
};
use crate::{
    api::status::ListenerStatus,
    model::{Counters, Figures, Protocol},
};

type Totals = Family<Labels, Counter>;

pub struct TrafficGauges {
    pub limit: Gauges,
    pub open: Gauges,
    pub connections: Totals,
    pub received: Totals,
    pub sent: Totals,
    pub failed: Totals,
}

pub struct HostGauges {
    pub active: Gauges,
    pub reachable: Gauges,
    pub current: Gauges,
    pub can_take_over: Gauges,
    pub standby: Gauges,
    pub pending_updates: Gauges,
    pub fail_overs: Totals,
    pub pool_addresses: Family<Labels, Gauge<f64, AtomicU64>>,
}

impl TrafficGauges {
    pub fn clear(&self) {
        self.limit.clear();
        self.open.clear();
        for totals in [&self.connections, &self.received, &self.sent, &self.failed] {
            totals.clear();
        }
    }

    /// Counters that do not exist for this kind of listener get no series.
    pub fn add(&self, listener: &Labels, kind: &ListenerStatus, counters: Counters) {
        (self.connections.get_or_create(listener)).inc_by(counters.connections);
        (self.received.get_or_create(listener)).inc_by(counters.bytes_in);
        if kind.direct {
            return;
        }
        self.sent.get_or_create(listener).inc_by(counters.bytes_out);
        if kind.protocol != Protocol::Tcp {
            return;
        }
        set(
            &self.open,
            listener,
            counters.open.try_into().unwrap_or(i64::MAX),
        );
        for (cause, count) in [
            ("source_ranges", counters.denied),
            ("no_backend", counters.unserved),
            ("backend_reset", counters.reset),
        ] {
            let labels = [listener.clone(), labels(&[("cause", cause)])].concat();
            self.failed.get_or_create(&labels).inc_by(count);
        }
    }
}

impl HostGauges {
    pub fn set(&self, figures: &Figures) {
        let flags = [
            &self.active,
            &self.reachable,
            &self.current,
            &self.can_take_over,
            &self.standby,
        ];
        flags.iter().for_each(|it| it.clear());
        self.pending_updates.clear();
        self.fail_overs.clear();
        self.pool_addresses.clear();
        for host in &figures.hosts {
            let address = &*host.address.to_string();
            let values = [
                host.is_active,
                host.is_reachable,
                host.is_current,
                host.can_take_over,
                host.is_on_standby,
            ];
            for (family, value) in flags.iter().zip(values) {
                set(family, &labels(&[("host", address)]), value.into());
            }
            for event in &host.pending_updates {
                set(
                    &self.pending_updates,
                    &labels(&[("host", address), ("waits_for", event)]),
                    1,
                );
            }
        }
        if let Some(count) = figures.fail_overs {
            self.fail_overs.get_or_create(&Labels::new()).inc_by(count);
        }
        for pool in &figures.pools {
            for (state, count) in [
                ("used", pool.used as f64),
                ("reserved", pool.reserved as f64),
                ("foreign", pool.foreign as f64),
                ("free", pool.free as f64),
            ] {
                let family = pool.family.to_string();
                let labels = labels(&[("pool", &pool.name), ("family", &family), ("state", state)]);
                self.pool_addresses.get_or_create(&labels).set(count);
            }
        }
    }
}
