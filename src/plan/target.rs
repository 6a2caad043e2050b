//! The configuration to send. It is the wish, but for the parts that depend on what is running.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::wish::{Pool, Source, Wish, is_within, ranges};
use crate::{
    api::status::Status,
    digest,
    model::{Config, Listener},
};

impl Wish {
    /// Equal digests and an unchanged cloud give an equal target.
    pub fn digest(&self) -> String {
        let settings = (
            &self.name,
            &self.tuning,
            &self.source_ranges,
            &self.settings.dedicated_cluster,
        );
        digest::of(&(
            self.has_settings.then_some(settings),
            self.restricted,
            &self.pools,
        ))
    }

    /// `None` if neither the wish nor the cloud has enough to make a configuration of.
    pub fn target(&self, running: Option<&Config>) -> Option<Config> {
        let mut config = if self.has_settings {
            self.settings_alone()
        } else {
            running?.clone()
        };
        let enforced = running.is_some_and(|running| running.source_ranges == config.source_ranges);
        let unguarded = self.restricted && (config.source_ranges.is_empty() || !enforced);
        config.listeners = match self.pools {
            Some(_) => self
                .served()
                .map(|pool| self.listener(pool, running, &config.source_ranges, unguarded))
                .collect(),
            None => Vec::new(),
        };
        if config.listeners.is_empty() {
            config.listeners = running?.listeners.clone();
            park(&mut config, |listener| {
                self.pools.is_some() || self.points_at_released_port(listener)
            });
        }
        Some(config)
    }

    /// The target, if it can be known without a look at what is running.
    pub fn blind_target(&self, status: &Status) -> Option<Config> {
        let enforced = self.has_ranges_in_effect(status);
        let plain = self
            .served()
            .all(|pool| !pool.keeps_backends() && !pool.guarded);
        let listeners: Vec<_> = self.served().map(|pool| pool.listener.clone()).collect();
        (self.has_settings && plain && !listeners.is_empty() && (enforced || !self.restricted))
            .then(|| Config {
                listeners,
                ..self.settings_alone()
            })
    }

    pub fn has_ranges_in_effect(&self, status: &Status) -> bool {
        let in_effect = status
            .settings
            .as_ref()
            .map(|settings| ranges(&settings.source_ranges));
        !self.source_ranges.is_empty() && in_effect.as_ref() == Some(&self.source_ranges)
    }

    pub fn may_point_at_released_port(&self, status: &Status) -> bool {
        status
            .progress
            .node_ports
            .iter()
            .any(|port| !self.holds_port(*port))
    }

    fn settings_alone(&self) -> Config {
        Config {
            name: self.name.clone(),
            listeners: Vec::new(),
            tuning: self.tuning,
            source_ranges: self.source_ranges.clone(),
            dedicated_cluster: self.settings.dedicated_cluster.clone(),
        }
    }

    /// Source ranges fail closed: a listener opens only once the cloud is seen to have them.
    fn listener(
        &self,
        pool: &Pool,
        running: Option<&Config>,
        ranges: &[IpNet],
        unguarded: bool,
    ) -> Listener {
        let mut listener = pool.listener.clone();
        let widened = running.is_some_and(|running| !is_within(ranges, &running.source_ranges));
        let mut running = running.iter().flat_map(|running| &running.listeners);
        let running = running.find(|running| running.key() == listener.key());
        if let Some(running) = running {
            if pool.keeps_backends() && !self.points_at_released_port(running) {
                listener.backends.clone_from(&running.backends);
            }
            if !self.has_settings {
                listener.proxy_protocol = running.proxy_protocol;
            }
        }
        let open = running.and_then(|running| running.backends.first());
        // It may go on serving its Service, but no more widely than it did.
        let as_before =
            open.is_some_and(|open| pool.source == Source::Nodes { port: open.port }) && !widened;
        if unguarded && open.is_none() || pool.guarded && !as_before {
            listener.backends.clear();
        }
        listener
    }

    /// A released node port can go to another namespace at once, and its traffic with it.
    pub fn points_at_released_port(&self, listener: &Listener) -> bool {
        let mut backends = listener.backends.iter();
        backends.any(|backend| {
            !self.holds_port(backend.port) && self.members.node_at(backend.address).is_some()
        })
    }

    /// Whether a listener is safe to leave as it is once nothing follows the cluster for it.
    pub fn has_fixed_targets(&self, listener: &Listener) -> bool {
        let declared = self
            .served()
            .any(|pool| pool.source == Source::Targets && pool.listener.key() == listener.key());
        declared && !self.points_at_released_port(listener)
    }

    /// Gives each listener that is open on its node port the nodes that it should have now.
    pub fn follow_nodes(&self, config: &mut Config) {
        for listener in &mut config.listeners {
            let open_on = listener
                .backends
                .first()
                .map(|open| Source::Nodes { port: open.port });
            let pool = self
                .served()
                .find(|pool| pool.listener.key() == listener.key());
            if let Some(pool) =
                pool.filter(|pool| Some(pool.source) == open_on && !pool.keeps_backends())
            {
                listener.backends.clone_from(&pool.listener.backends);
            }
        }
    }

    pub fn node_ports(&self, config: &Config) -> BTreeSet<u16> {
        let backends = config
            .listeners
            .iter()
            .flat_map(|listener| &listener.backends);
        backends
            .filter(|backend| self.members.node_at(backend.address).is_some())
            .map(|backend| backend.port)
            .collect()
    }
}

pub fn park(config: &mut Config, should_park: impl Fn(&Listener) -> bool) {
    for listener in config
        .listeners
        .iter_mut()
        .filter(|listener| should_park(listener))
    {
        listener.backends.clear();
        listener.health_check_port = None;
    }
}
