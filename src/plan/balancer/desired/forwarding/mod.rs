//! `forwarding: Direct`. The provider passes packets to a node unchanged, so they are served only
//! if kube-proxy knows their address and port from a Service.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use super::{Desired, DesiredListener};
use crate::{
    api::{
        names,
        objects::{Ingress, Key, Service},
        settings::Resolved,
        spec::{Algorithm, IpMode, Listener},
        status::Status,
    },
    model::{Balancer, Tuning},
    plan::{service, subject::Subject, world::World},
};

/// One balancer's listeners, with the Services behind them.
pub struct ListenerServices<'a> {
    balancer: &'a str,
    listeners: &'a [Listener],
    /// By name. A missing Service has no entry, and its listeners are parked.
    services: BTreeMap<&'a str, &'a Service>,
    /// The names of the Services that show the balancer's address, or are about to.
    showing: BTreeSet<&'a str>,
}

impl<'a> ListenerServices<'a> {
    /// `is_its_own` says whether a Service uses this balancer without naming it in its annotation.
    pub fn new(
        balancer: &'a Key,
        listeners: &'a [Listener],
        find: impl Fn(&Key) -> Option<&'a Service>,
        is_its_own: impl Fn(&Service) -> bool,
    ) -> Self {
        let names = listeners.iter().filter_map(|it| it.service.as_ref());
        let found = names.filter_map(|it| Some((&*it.name, find(&balancer.sibling(&it.name))?)));
        let services: BTreeMap<_, _> = found.collect();
        let shows = |it: &Service| {
            it.is_load_balancer()
                && (it.shared_balancer().as_ref() == Some(&balancer.name) || is_its_own(it))
        };
        Self {
            balancer: &balancer.name,
            listeners,
            showing: (services.iter().filter(|it| shows(it.1)).map(|it| *it.0)).collect(),
            services,
        }
    }

    /// Looks the Services up in the cluster. During a move, a Service also counts if it still shows
    /// this balancer, or names the object that is handing it over.
    pub fn in_cluster(
        world: &'a World,
        subject: &'a Subject,
        resolved: &Resolved,
        listeners: &'a [Listener],
    ) -> Self {
        let find = |key: &Key| world.services.get(key).map(AsRef::as_ref);
        let is_giver = |name: String| {
            let status = &world.balancers.get(&subject.key.sibling(&name))?.status;
            let id = (status.id.as_ref()).or(status.handed_over.as_ref().map(|it| &it.id));
            Some(id? == resolved.settings.adopt_id.as_ref()?)
        };
        let is_its_own = |it: &Service| {
            !subject.is_declared()
                || (subject.object.iter()).any(|object| service::shows(it, object))
                || it.shared_balancer().and_then(is_giver) == Some(true)
        };
        Self::new(&subject.key, listeners, find, is_its_own)
    }

    /// Every reason why a balancer that asks for `Direct` cannot have it.
    pub fn problems(&self, resolved: &Resolved) -> Vec<String> {
        if !resolved.settings.is_direct() {
            return Vec::new();
        }
        let settings = self.proxy_settings(resolved).into_iter();
        let settings = settings.map(|it| format!("{it} needs forwarding: Proxy"));
        let listeners = self.listeners.iter().filter_map(|listener| {
            let (port, protocol, why) =
                (listener.port, listener.protocol, self.obstacle(listener)?);
            Some(format!("port {port}/{protocol} cannot be Direct: {why}"))
        });
        settings.chain(listeners).collect()
    }

    fn proxy_settings(&self, resolved: &Resolved) -> Vec<&'static str> {
        let settings = &resolved.settings;
        let has_header = |it: &Listener| {
            (it.proxy_protocol).unwrap_or_else(|| resolved.proxy_protocol(it.port, it.protocol))
        };
        let is_proxy_mode = |service: &&Service| {
            let text = service.metadata.annotations.get(names::IP_MODE_ANNOTATION);
            text.is_some_and(|it| it.parse() == Ok(IpMode::Proxy))
        };
        let counts_connections = matches!(
            settings.algorithm,
            Some(Algorithm::LeastConnections | Algorithm::RandomLeastConnections)
        );
        let asked = [
            ("proxyProtocol", self.listeners.iter().any(has_header)),
            ("connectionLimit", settings.connection_limit.is_some()),
            ("connectionLogs", settings.connection_logs == Some(true)),
            ("timeouts.client", settings.timeouts.client.is_some()),
            ("timeouts.server", settings.timeouts.server.is_some()),
            ("an algorithm that counts connections", counts_connections),
            ("hostname", settings.hostname.is_some()),
            (
                "ipMode Proxy",
                settings.ip_mode == Some(IpMode::Proxy)
                    || self.services.values().any(is_proxy_mode),
            ),
        ];
        asked.into_iter().filter(|it| it.1).map(|it| it.0).collect()
    }

    /// Why kube-proxy would not take this listener's packets to its Service.
    pub fn obstacle(&self, listener: &Listener) -> Option<String> {
        let Some(target) = &listener.service else {
            let field = listener.node_port.map_or("targets", |_| "nodePort");
            return Some(format!("a listener with {field} needs forwarding: Proxy"));
        };
        let (name, service) = (&target.name, self.services.get(&*target.name)?);
        let behind = service.port_behind(listener).map(|it| it.port);
        if let Some(own) = behind.filter(|it| *it != listener.port) {
            return Some(format!(
                "it must have the same port as Service {name}, which is {own}"
            ));
        }
        if !self.showing.contains(&**name) {
            return Some(format!(
                "Service {name} does not show the address: give it the type LoadBalancer and the annotation {}: {}",
                names::BALANCER_ANNOTATION,
                self.balancer
            ));
        }
        let key = (listener.port, listener.protocol);
        let mut others = self.services.iter().filter(|(other, _)| **other != name);
        let (other, _) =
            others.find(|(other, it)| it.has_port(key) && self.showing.contains(*other))?;
        Some(format!(
            "Service {other} has that port at the same address, and could get its traffic"
        ))
    }
}

/// Whether a listener may be direct now. A proxied balancer switches in two steps: the status
/// records that direct forwarding is possible, and then its Service must show `ipMode: VIP`, so
/// that kube-proxy accepts packets for the address.
pub fn may_begin(listener: &Listener, service: Option<&Service>, status: &Status) -> bool {
    let is_first = !status.listeners.is_empty() && !status.has_direct_listener();
    let ingress = service.map_or(&[][..], |it| &it.status.load_balancer.ingress);
    let is_proxied = match status.listener((listener.port, listener.protocol)) {
        Some(shown) => shown.node_port.is_some(),
        // The status has no such listener, but a balancer that is being adopted may already proxy
        // it.
        None => {
            let port = service.and_then(|it| it.port_behind(listener));
            port.is_some_and(|it| it.node_port != 0) && ingress.iter().any(Ingress::is_proxy)
        }
    };
    let is_announced =
        |it: &Ingress| !it.is_proxy() && status.addresses.iter().any(|own| own == it.address());
    (!is_first || status.progress.needs_vip) && (!is_proxied || ingress.iter().any(is_announced))
}

impl Desired {
    /// Whether it asks for direct forwarding, and a node is on a subnet where that can work.
    pub fn can_be_direct(&self, balancer: &Balancer) -> bool {
        self.settings.is_direct() && self.members.has_node_in(&balancer.direct_subnets)
    }

    pub fn note_on_forwarding(&self, balancer: &Balancer) -> Option<String> {
        let has_begun = self.served().any(|it| it.listener.direct);
        (self.settings.is_direct() && !has_begun && !self.can_be_direct(balancer)).then(|| {
            "forwarding stays Proxy: Direct needs a node on a subnet that all hosts are on, and nftables 1.0.6 on the hosts".into()
        })
    }
}

/// Unsets the connection limit and the timeouts if every listener is direct, since only a proxy has
/// them.
pub fn drop_proxy_tuning(tuning: &mut Tuning, listeners: &[DesiredListener]) {
    if !listeners.is_empty() && listeners.iter().all(|it| it.listener.direct) {
        (
            tuning.connection_limit,
            tuning.client_timeout,
            tuning.server_timeout,
        ) = (None, None, None);
    }
}

/// Adds a note to each direct listener whose address and port another Service has in `externalIPs`.
/// kube-proxy may send the traffic to that Service.
pub fn note_external_ip_conflicts(
    world: &World,
    balancer: &Key,
    status: &Status,
    listeners: &mut [DesiredListener],
) {
    if !listeners.iter().any(|it| it.listener.direct) {
        return;
    }
    for (key, service) in &world.services {
        let Some(address) = service.external_address_among(&status.addresses) else {
            continue;
        };
        for wanted in listeners.iter_mut().filter(|it| it.listener.direct) {
            let is_own = (wanted.facts.service.iter()).any(|it| balancer.sibling(it) == *key);
            if !is_own && service.has_port(wanted.listener.key()) {
                wanted.note(&format!(
                    "may lose its traffic to Service {key}, which has {address} in its externalIPs"
                ));
            }
        }
    }
}
