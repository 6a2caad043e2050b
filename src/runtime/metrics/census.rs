//! The gauges that are rebuilt for each scrape, so that a series disappears with its object.

use std::sync::Arc;

use prometheus_client::metrics::{family::Family, gauge::Gauge};

use super::{
    Labels,
    figures::{HostGauges, TrafficGauges},
};
use crate::{
    api::{
        conditions::{self, READY, Reason, UNKNOWN},
        objects::L4Balancer,
        status::Backends,
    },
    model::Figures,
};

pub type Gauges = Family<Labels, Gauge>;

/// The state of all balancers at one moment.
pub struct Census {
    pub balancers: Vec<Arc<L4Balancer>>,
    /// Balancers that no object owns, by state. `None` until the provider has been listed.
    pub unattached: Option<[(&'static str, usize); 3]>,
    pub figures: Figures,
}

pub struct CensusGauges {
    pub balancers: Gauges,
    pub info: Gauges,
    pub condition: Gauges,
    pub reason: Gauges,
    pub backends: Gauges,
    pub healthy_backends: Gauges,
    pub listener_backends: Gauges,
    pub listener_healthy_backends: Gauges,
    pub traffic: TrafficGauges,
    pub hosts: HostGauges,
    pub unattached: Gauges,
}

impl CensusGauges {
    pub fn set(&self, census: &Census) {
        for family in [
            &self.balancers,
            &self.info,
            &self.condition,
            &self.reason,
            &self.backends,
            &self.healthy_backends,
            &self.listener_backends,
            &self.listener_healthy_backends,
        ] {
            family.clear();
        }
        self.traffic.clear();
        self.hosts.set(&census.figures);
        for balancer in &census.balancers {
            self.add(balancer, &census.figures);
        }
        for (state, count) in census.unattached.into_iter().flatten() {
            let count = i64::try_from(count).unwrap_or(i64::MAX);
            set(&self.unattached, &labels(&[("state", state)]), count);
        }
    }

    fn add(&self, balancer: &L4Balancer, figures: &Figures) {
        let (meta, status) = (&balancer.metadata, &balancer.status);
        let own = labels(&[("namespace", &meta.namespace), ("name", &meta.name)]);
        let with = |more: &[(&'static str, &str)]| [own.clone(), labels(more)].concat();

        let info = with(&[
            ("id", status.id.as_deref().unwrap_or_default()),
            ("address", &status.addresses.join(",")),
            ("location", status.location.as_deref().unwrap_or_default()),
        ]);
        set(&self.info, &info, 1);
        let reason = status.reason.as_deref().unwrap_or("Unknown");
        set(&self.reason, &with(&[("reason", reason)]), 1);
        // An object that handed its balancer over is neither ready nor down.
        let gave_way = status.has_reason(Reason::HandedOver);
        for kind in conditions::ALL {
            if gave_way && kind == READY {
                continue;
            }
            let holds = status.is(kind);
            set(&self.condition, &with(&[("condition", kind)]), holds.into());
            let is_unknown = (status.condition(kind)).is_some_and(|it| it.status == UNKNOWN);
            let value = match is_unknown {
                true => "unknown".into(),
                false => holds.to_string(),
            };
            let group = labels(&[("condition", kind), ("status", &value)]);
            self.balancers.get_or_create(&group).inc();
        }
        if let Some(backends) = &status.backends {
            count(backends, &own, &self.backends, &self.healthy_backends);
        }
        if let Some(limit) = status.settings.as_ref().and_then(|it| it.connection_limit) {
            set(&self.traffic.limit, &own, limit.into());
        }
        let id = status
            .id
            .as_ref()
            .filter(|_| !status.progress.owned_elsewhere);
        let traffic = id.and_then(|id| figures.traffic.get(id));
        for listener in &status.listeners {
            let labels = with(&[
                ("port", &listener.port.to_string()),
                ("protocol", &listener.protocol.to_string()),
                ("service", listener.service.as_deref().unwrap_or_default()),
            ]);
            if let Some(traffic) =
                traffic.filter(|_| listener.error.as_deref() != Some("UnsupportedProtocol"))
            {
                let counters = traffic.get(&listener.key()).copied().unwrap_or_default();
                self.traffic.add(&labels, listener, counters);
            }
            if let Some(backends) = &listener.backends {
                let (total, healthy) = (&self.listener_backends, &self.listener_healthy_backends);
                count(backends, &labels, total, healthy);
            }
        }
    }
}

fn count(backends: &Backends, labels: &Labels, total: &Gauges, healthy: &Gauges) {
    set(total, labels, backends.total.into());
    if let Some(count) = backends.healthy {
        set(healthy, labels, count.into());
    }
}

pub fn set(family: &Gauges, labels: &Labels, value: i64) {
    family.get_or_create(labels).set(value);
}

pub fn labels(pairs: &[(&'static str, &str)]) -> Labels {
    let pairs = pairs.iter();
    pairs.map(|(name, text)| (*name, (*text).into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::metrics::Metrics;

    #[test]
    fn text_from_the_cloud_stays_inside_its_label() {
        let mut balancer = L4Balancer::default();
        balancer.status.id = Some("a\"} 1\nb\\".into());
        let metrics = Metrics::new();
        metrics.counted.set(&Census {
            balancers: vec![balancer.into()],
            unattached: None,
            figures: Figures::default(),
        });
        let page = metrics.render().unwrap();
        assert!(page.contains(r#",id="a\"} 1\nb\\","#), "{page}");
    }
}
