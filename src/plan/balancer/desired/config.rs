//! Builds the configuration to send, from the desired state and, where needed, from what is
//! running.

use ipnet::IpNet;

use super::{BackendSource, Desired, DesiredListener, is_within, ranges};
use crate::{
    api::status::Status,
    digest,
    model::{Config, Listener, Mark, Order, addresses::AddressRequest},
};

impl Desired {
    pub(super) fn with_digest(mut self) -> Self {
        let settings = (
            &self.name,
            &self.tuning,
            &self.source_ranges,
            &self.settings.dedicated_cluster,
        );
        let digest = digest::of(&(
            self.has_settings.then_some(settings),
            self.restricted,
            &self.listeners,
        ));
        // With no families, the digest must equal that of format version 1.
        self.digest = match &self.addresses.families[..] {
            [] => digest,
            families => digest::of(&(digest, families)),
        };
        self
    }

    /// The configuration to send. `None` if the spec is unusable and there is no running
    /// configuration to fall back on.
    pub fn config(&self, running: Option<&Config>) -> Option<Config> {
        let mut config = if self.has_settings {
            self.settings_alone()
        } else {
            running?.clone()
        };
        let enforced = running.is_some_and(|running| running.source_ranges == config.source_ranges);
        let unguarded = self.restricted && (config.source_ranges.is_empty() || !enforced);
        config.listeners = match self.listeners {
            Some(_) => self
                .served()
                .map(|wanted| self.listener(wanted, running, &config.source_ranges, unguarded))
                .collect(),
            None => Vec::new(),
        };
        if config.listeners.is_empty() {
            config.listeners = running?.listeners.clone();
            park(&mut config, |listener| {
                self.listeners.is_some() || self.points_at_released_port(listener)
            });
        }
        self.drop_drained_nodes(&mut config);
        Some(config)
    }

    /// The configuration to send, if it does not depend on what is running.
    pub fn config_without_inspection(&self, status: &Status) -> Option<Config> {
        let is_plain = |it: &DesiredListener| !it.keeps_backends() && !it.guarded;
        // A hold depends on what is running.
        let is_known = self.has_settings
            && self.hold.is_none()
            && self.served().all(is_plain)
            && (!self.restricted || self.has_ranges_in_effect(status));
        let config = is_known.then(|| self.config(Some(&self.settings_alone())))?;
        config.filter(|it| !it.listeners.is_empty())
    }

    pub fn order(&self, mark: Mark, config: Config) -> Order {
        Order {
            mark,
            config,
            location: self.settings.location.clone(),
            node_region: self.members.region.clone(),
            parking_address: self.members.parking_address,
            addresses: AddressRequest {
                chosen: self.addresses.asked.addresses.clone(),
                pool: self.addresses.asked.pool.clone(),
                shown: self.addresses.shown.clone(),
                adopt_id: (self.handover.wanted_id.clone())
                    .filter(|it| self.settings.adopt_id.as_ref() == Some(it)),
                former_cluster: self.inherit_from.clone(),
                is_trusted: self.trusted,
                grace: self.deletion_grace,
            },
        }
    }

    /// Whether the cluster decides the backends of every listener, so that none keeps those that it
    /// has at the provider.
    pub fn specifies_all_backends(&self) -> bool {
        self.listeners.is_some() && !self.served().any(DesiredListener::keeps_backends)
    }

    /// Whether the status says that this desired state is running. The digest alone is not enough:
    /// a listener that keeps its backends can lose its node port, or have a node to drain, with no
    /// change of the digest.
    pub fn is_applied(&self, status: &Status) -> bool {
        let applied = status.progress.applied.as_ref();
        applied.is_some_and(|applied| applied.desired == self.digest)
            && self.released_port_in_status(status).is_none()
            && (self.specifies_all_backends() || !self.members.awaits_drain(status))
    }

    /// Whether clients are, or would be, admitted more widely than was asked for.
    pub fn lacks_source_ranges(&self, status: &Status) -> bool {
        let is_open = |wanted: &DesiredListener| {
            let ports = &status.progress.node_ports;
            let is_proxied = wanted.facts.node_port.is_some_and(|it| ports.contains(&it));
            is_proxied || wanted.listener.direct && wanted.facts.was_open
        };
        self.restricted && !self.has_ranges_in_effect(status)
            || self
                .served()
                .any(|wanted| wanted.guarded && is_open(wanted))
    }

    /// The source ranges in the status, if `running` admits more clients than they do and differs
    /// from the desired ranges.
    pub fn narrower_ranges_in_effect(
        &self,
        status: &Status,
        running: &[IpNet],
    ) -> Option<Vec<IpNet>> {
        let in_effect = ranges(&status.settings.as_ref()?.source_ranges);
        let is_wider = !is_within(running, &in_effect) && running != self.source_ranges;
        is_wider.then_some(in_effect)
    }

    fn has_ranges_in_effect(&self, status: &Status) -> bool {
        let in_effect = status
            .settings
            .as_ref()
            .map(|settings| ranges(&settings.source_ranges));
        !self.source_ranges.is_empty() && in_effect.as_ref() == Some(&self.source_ranges)
    }

    /// Whether this namespace no longer has the node port. Kubernetes can give such a port to
    /// another namespace at once.
    pub fn is_released(&self, port: u16) -> bool {
        (self.allocated_node_ports.as_ref()).is_some_and(|it| !it.contains(&port))
    }

    /// A released node port that the balancer may still point at, according to its status.
    pub fn released_port_in_status(&self, status: &Status) -> Option<u16> {
        (status.progress.node_ports.iter().copied()).find(|it| self.is_released(*it))
    }

    /// A node port that a listener points at, and that its Service no longer has. Unlike a released
    /// port, it may still belong to another Service of the namespace.
    pub fn wrong_node_port(&self, status: &Status) -> Option<u16> {
        let astray = self.served().find_map(|wanted| {
            let port = status.listener(wanted.listener.key())?.node_port?;
            let right = wanted.listener.direct || wanted.source == BackendSource::Nodes { port };
            (wanted.facts.service.is_some() && !right).then_some(port)
        });
        astray.or_else(|| self.released_port_in_status(status))
    }

    fn settings_alone(&self) -> Config {
        Config {
            name: self.name.clone(),
            listeners: Vec::new(),
            tuning: self.tuning,
            source_ranges: self.source_ranges.clone(),
            dedicated_cluster: self.settings.dedicated_cluster.clone(),
            families: self.addresses.families.clone(),
        }
    }

    /// Source ranges fail closed: a listener opens only once the cloud is seen to have them.
    fn listener(
        &self,
        wanted: &DesiredListener,
        running: Option<&Config>,
        ranges: &[IpNet],
        unguarded: bool,
    ) -> Listener {
        let mut listener = wanted.listener.clone();
        let widened = running.is_some_and(|running| !is_within(ranges, &running.source_ranges));
        let open_to_all = running.is_some_and(|running| running.source_ranges.is_empty());
        let mut running = running.iter().flat_map(|running| &running.listeners);
        let running = running.find(|running| running.key() == listener.key());
        if let Some(running) = running {
            let may_stay = !self.points_at_released_port(running);
            let cannot_switch = wanted.keeps_backends() || !self.has_settings;
            if may_stay && cannot_switch && running.direct != listener.direct {
                listener.clone_from(running);
            } else if may_stay && wanted.keeps_backends() {
                listener.backends.clone_from(&running.backends);
            }
            if !self.has_settings {
                listener.proxy_protocol = running.proxy_protocol;
            }
        }
        let open = running.and_then(|running| running.backends.first());
        // A guarded listener may go on serving the same Service, but not to more clients than
        // before.
        let same_port = running.is_some_and(|it| wanted.is_served_by(it));
        let as_before = same_port && !widened;
        // After a hand-over, a listener that the giver left open counts as open only if this
        // Service already has clients. After a restore, its node port can equal the giver's by
        // chance.
        let has_clients = same_port && wanted.facts.is_published;
        let was_open =
            open.is_some() && (has_clients || !(self.handover.is_under_way && open_to_all));
        if unguarded && !was_open || wanted.guarded && !as_before {
            listener.backends.clear();
        }
        listener
    }

    pub fn points_at_released_port(&self, listener: &Listener) -> bool {
        self.node_ports(std::slice::from_ref(listener))
            .any(|it| self.is_released(it))
    }

    /// Whether a listener can safely stay open when Mooring stops updating the balancer.
    pub fn has_fixed_targets(&self, listener: &Listener) -> bool {
        !self.follows_nodes(listener) && !self.points_at_released_port(listener)
    }

    /// Updates the nodes of each listener that already points at the right node port.
    pub fn follow_nodes(&self, config: &mut Config) {
        for wanted in self.served().filter(|it| !it.keeps_backends()) {
            for listener in &mut config.listeners {
                let is_same = (listener.key(), listener.direct)
                    == (wanted.listener.key(), wanted.listener.direct);
                if is_same && wanted.is_served_by(listener) {
                    listener.backends.clone_from(&wanted.listener.backends);
                }
            }
        }
    }

    /// The port of each backend that a proxy reaches on a node.
    pub fn node_ports(&self, listeners: &[Listener]) -> impl Iterator<Item = u16> {
        let proxied = listeners.iter().filter(|it| !it.direct);
        (proxied.flat_map(|it| &it.backends))
            .filter(|it| self.members.node_at(it.address).is_some())
            .map(|it| it.port)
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
