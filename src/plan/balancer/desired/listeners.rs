//! Where each listener sends its traffic.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Serialize;

use super::{
    forwarding::{self, ListenerServices},
    is_within, restriction, roles,
    unmet::{service_notes, unsupported},
};
use crate::{
    api::{
        names,
        objects::{Key, Service},
        settings::Resolved,
        spec::{self, Protocol, ServicePort, Settings},
        status::Status,
        values,
    },
    model::{Backend, Family, Identity, Listener, Role},
    plan::{
        members::{Choice, Members},
        world::{Policy, World},
    },
};

/// The most backends of one balancer, summed over its listeners.
pub const MAX_BACKENDS: usize = 25_000;
/// Where kube-proxy answers `GET /healthz`.
const NODE_HEALTH_PORT: u16 = 10_256;

/// One listener as the cluster wants it. Its serialised form is part of a stored digest, and must
/// not change.
#[derive(Clone, Debug, Serialize)]
pub struct DesiredListener {
    pub listener: Listener,
    pub source: BackendSource,
    /// Its Service asks for source ranges that the balancer does not have, so it must not open.
    pub guarded: bool,
    /// Its Service has `externalTrafficPolicy: Local`.
    pub local: bool,
    #[serde(skip)]
    pub facts: ListenerFacts,
}

/// What the cluster knows about a listener. None of it is sent to the provider.
#[derive(Clone, Debug, Default)]
pub struct ListenerFacts {
    pub service: Option<String>,
    /// Requests that cannot be met, as messages for the user.
    pub notes: Vec<String>,
    /// Its Service shows an address.
    pub is_published: bool,
    /// The node port behind it, even while it is direct and uses none.
    pub node_port: Option<u16>,
    /// The status shows this listener with backends, for the same Service.
    pub was_open: bool,
    /// Its Service selects pods, and none is ready.
    pub lacks_pods: bool,
    /// Its Service says that a move need not wait for its pods.
    pub needs_no_pods: bool,
    /// Under the `Local` policy, the nodes that should pass their checks.
    pub nodes_with_pods: BTreeSet<String>,
    /// No node can be a backend.
    pub lacks_nodes: bool,
    /// Its nodes have no address of its Service's families.
    pub lacks_family: bool,
    /// Its nodes would exceed `MAX_BACKENDS`, so only the best-ranked ones are used.
    pub has_too_many_nodes: bool,
    /// Its Service has only IPv6, which the provider lacks.
    pub ipv6_only: bool,
    /// The IP families of its Service, the primary one first, or of its targets.
    pub families: Vec<Family>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum BackendSource {
    /// Cluster nodes, on a node port or on a direct listener's own port. If no node can be used,
    /// the running backends stay, since an empty pool could only be worse.
    Nodes {
        port: u16,
    },
    Targets,
    /// The namespace is not trusted with `nodePort` or `targets`. The running backends stay, and
    /// none are added.
    Forbidden,
    NoNodePort,
    Unsupported,
}

impl DesiredListener {
    pub(super) fn note(&mut self, text: &str) {
        let (port, protocol) = self.listener.key();
        self.facts
            .notes
            .push(format!("port {port}/{protocol} {text}"));
    }

    pub fn keeps_backends(&self) -> bool {
        self.listener.backends.is_empty()
            && matches!(
                self.source,
                BackendSource::Nodes { .. } | BackendSource::Forbidden
            )
    }

    /// Whether `running` sends traffic to this listener's Service or node port, proxied or direct.
    pub fn is_served_by(&self, running: &Listener) -> bool {
        running
            .backends
            .first()
            .is_some_and(|backend| match running.direct {
                // A direct backend's port does not tell which Service is behind it.
                true => self.facts.was_open,
                false => self.facts.node_port == Some(backend.port),
            })
    }

    /// The value for `ports[].error` in a Service's status.
    pub fn error(&self) -> Option<&'static str> {
        match self.source {
            BackendSource::NoNodePort => Some("NoNodePort"),
            BackendSource::Unsupported => Some("UnsupportedProtocol"),
            BackendSource::Nodes { .. } | BackendSource::Targets | BackendSource::Forbidden => None,
        }
    }
}

pub struct Builder<'a> {
    pub policy: &'a Policy,
    pub world: &'a World,
    pub identity: &'a Identity,
    pub resolved: &'a Resolved,
    pub settings: &'a Settings,
    pub chosen_addresses: &'a [IpAddr],
    pub status: &'a Status,
    /// The spec is invalid, so `settings` holds the last valid ones.
    pub is_refused: bool,
    pub services_behind: &'a ListenerServices<'a>,
    pub source_ranges: &'a [IpNet],
    pub declared: bool,
    pub members: &'a Members,
    pub choice: &'a Choice<'a>,
}

impl Builder<'_> {
    pub fn build(
        &self,
        listeners: &[spec::Listener],
        notes: &mut Vec<String>,
    ) -> Vec<DesiredListener> {
        let on_nodes = listeners.iter().filter(|it| it.targets.is_none()).count();
        let most = MAX_BACKENDS / on_nodes.max(1);
        let mut built: Vec<_> = listeners
            .iter()
            .map(|listener| self.listener(listener, most))
            .collect();
        built.sort_by_key(|desired| desired.listener.key());
        if built.iter().any(|it| it.facts.has_too_many_nodes) {
            // Every node with a pod is kept, whatever `maxNodes` says.
            let is_local = built.iter().any(|it| it.facts.nodes_with_pods.len() > most);
            let also = if is_local {
                ", and under the Local policy a nodeSelector too"
            } else {
                ""
            };
            notes.push(format!(
                "a balancer can have at most {MAX_BACKENDS} backends, which is {most} nodes for each of its {on_nodes} listeners: set maxNodes to that or less{also}"
            ));
        }
        for (port, _) in self.resolved.proxy_protocol_ports.iter().flatten() {
            if !listeners.iter().any(|listener| listener.port == *port) {
                notes.push(format!(
                    "mooring.dev/proxy-protocol-ports names port {port}, which has no listener"
                ));
            }
        }
        built
    }

    fn service(&self, name: &str) -> Option<&Service> {
        self.world
            .services
            .get(&Key::new(&self.identity.namespace, name))
            .map(AsRef::as_ref)
    }

    /// Builds one listener, with at most `most` nodes.
    fn listener(&self, wanted: &spec::Listener, most: usize) -> DesiredListener {
        let (port, protocol) = (wanted.port, wanted.protocol);
        let direct = self.is_direct(wanted);
        let proxy_protocol = !direct && self.proxy_protocol(wanted);
        let listener = Listener {
            port,
            protocol,
            proxy_protocol,
            direct,
            health_check_port: None,
            backends: Vec::new(),
        };
        let service = wanted.service.as_ref().map(|it| it.name.clone());
        let mut desired = DesiredListener {
            listener,
            source: BackendSource::Targets,
            guarded: false,
            local: false,
            facts: ListenerFacts {
                was_open: (self.status.listener((port, protocol)))
                    .is_some_and(|it| it.has_backends() && it.service == service),
                service,
                ..ListenerFacts::default()
            },
        };
        if !self.policy.capabilities.protocols.contains(&protocol) {
            desired.source = BackendSource::Unsupported;
            desired
                .facts
                .notes
                .push(unsupported(wanted, self.policy.capabilities));
            return desired;
        }
        if direct && !self.settings.is_direct() {
            desired.note("stays Direct, since a proxy needs a node port and its Service has none");
        }
        if proxy_protocol
            && !self
                .policy
                .capabilities
                .proxied_protocols
                .contains(&protocol)
        {
            desired.listener.proxy_protocol = false;
            let provider = self.policy.capabilities.name;
            desired.note(&format!(
                "gets no PROXY header: {provider} sends none over {protocol}"
            ));
        }
        if let Some(target) = &wanted.service {
            self.fill_from_service(&mut desired, target);
        } else if !self.policy.trusts(&self.identity.namespace) {
            desired.source = BackendSource::Forbidden;
        } else if let Some(node_port) = wanted.node_port {
            desired.facts.node_port = Some(node_port);
            let chosen = self.chosen_addresses.iter().copied();
            desired.facts.families = chosen.map(Family::of).collect();
            self.fill_with_nodes(&mut desired, node_port, &BTreeSet::new(), false);
        } else {
            let backend = |target: &spec::Target| {
                Some(Backend {
                    address: target.address.parse().ok()?,
                    port: target.port,
                    weight: target.weight.unwrap_or(1),
                    role: Role::Serving,
                })
            };
            desired.listener.backends = wanted
                .targets
                .iter()
                .flatten()
                .filter_map(backend)
                .collect();
            let targets = desired.listener.backends.iter();
            desired.facts.families = targets.map(|it| Family::of(it.address)).collect();
        }
        if matches!(desired.source, BackendSource::Nodes { .. }) && desired.keeps_backends() {
            let why = if desired.facts.lacks_nodes {
                self.members.why_none()
            } else if let ([family], true) =
                (&desired.facts.families[..], self.policy.capabilities.ipv6)
            {
                format!("no node has an {family} address")
            } else {
                "no node has a ready endpoint".into()
            };
            desired.note(&format!(
                "has no node to send traffic to, and keeps any backends that it had: {why}"
            ));
        }
        if desired.source != BackendSource::Targets && desired.listener.backends.len() > most {
            desired.facts.has_too_many_nodes = true;
            desired.listener.backends.truncate(most);
            desired.listener.backends.shrink_to_fit();
        }
        desired.listener.backends.sort_unstable();
        desired.listener.backends.dedup();
        desired
    }

    /// Whether the listener should be direct now. It switches modes only once the new mode can
    /// carry its traffic.
    fn is_direct(&self, wanted: &spec::Listener) -> bool {
        let service = (wanted.service.as_ref()).and_then(|it| self.service(&it.name));
        let is_due = if self.settings.is_direct() {
            forwarding::may_begin(wanted, service, self.status)
        } else {
            let shown = self.status.listener((wanted.port, wanted.protocol));
            let port = service.and_then(|it| it.port_behind(wanted));
            shown.is_some_and(|it| it.direct) && port.is_some_and(|it| it.node_port == 0)
        };
        is_due && self.services_behind.obstacle(wanted).is_none()
    }

    fn proxy_protocol(&self, wanted: &spec::Listener) -> bool {
        if !self.is_refused {
            return wanted
                .proxy_protocol
                .unwrap_or_else(|| self.resolved.proxy_protocol(wanted.port, wanted.protocol));
        }
        let known = self.status.listener((wanted.port, wanted.protocol));
        (known
            .map(|known| known.proxy_protocol)
            .or(wanted.proxy_protocol)
            .or(self.settings.proxy_protocol))
        .unwrap_or(false)
    }

    fn fill_from_service(&self, desired: &mut DesiredListener, target: &ServicePort) {
        let name = &target.name;
        let service = self.service(name);
        let direct = desired.listener.direct;
        let port =
            service.and_then(|service| service.port(&target.port, desired.listener.protocol));
        desired.facts.node_port = port.map(|it| it.node_port).filter(|it| *it != 0);
        let port = port.map(|it| if direct { it.port } else { it.node_port });
        let Some((service, port)) = service.zip(port.filter(|port| *port != 0)) else {
            let port = match &target.port {
                IntOrString::Int(number) => number.to_string(),
                IntOrString::String(name) => name.clone(),
            };
            desired.source = BackendSource::NoNodePort;
            return desired.note(&match service {
                Some(_) if direct => format!("is parked: Service {name} has no port {port}"),
                Some(_) => {
                    format!("is parked: Service {name} has no node port for its port {port}")
                }
                None => format!("is parked: Service {name} is missing, or has no node ports"),
            });
        };
        let key = service.metadata.key();
        desired.local = service.is_local();
        let needed = if desired.local {
            self.world.nodes_with_pods(&key)
        } else {
            BTreeSet::new()
        };
        let facts = &mut desired.facts;
        let can = self.policy.capabilities;
        facts.notes.extend(service_notes(
            service,
            can,
            !self.declared,
            self.settings.algorithm,
        ));
        facts.lacks_pods = self.world.lacks_pods(service);
        let waits = service.metadata.annotations.get(names::WAIT_ANNOTATION);
        facts.needs_no_pods = waits.is_some_and(|it| values::boolean(it.trim()) == Ok(false));
        facts.nodes_with_pods = needed.iter().copied().map(Into::into).collect();
        facts.is_published = !service.status.load_balancer.ingress.is_empty();
        facts.ipv6_only = service.is_ipv6_only() && !can.ipv6;
        facts.families = (service.spec.ip_families.iter())
            .map(|name| {
                if name == "IPv6" {
                    Family::V6
                } else {
                    Family::V4
                }
            })
            .collect();
        // A Service of type NodePort has no `healthCheckNodePort`.
        let pod_check_port = Some(service.spec.health_check_node_port)
            .filter(|it| *it != 0 && can.http_health_checks);
        // Without a health check port, UDP checks cannot detect a node that has no pod, so only
        // nodes with pods are used.
        let needed_only =
            desired.local && pod_check_port.is_none() && desired.listener.protocol == Protocol::Udp;
        self.fill_with_nodes(desired, port, &needed, needed_only);
        desired.listener.health_check_port = pod_check_port.or(desired.listener.health_check_port);
        desired.guarded = self.declared && !self.enforces_ranges_of(service);
        if desired.guarded {
            desired.note(&format!(
                "is parked unless it was serving already: Service {name} has source ranges, and spec.sourceRanges is not within them"
            ));
        }
    }

    fn enforces_ranges_of(&self, service: &Service) -> bool {
        let spec = serde_json::json!({"sourceRanges": service.spec.load_balancer_source_ranges});
        let resolved = self.policy.resolve(&spec, &service.metadata.annotations);
        let asked = restriction(
            &resolved.settings.source_ranges,
            self.policy.capabilities.ipv6,
        );
        resolved.unreadable("sourceRanges").is_none() && is_within(self.source_ranges, &asked)
    }

    fn fill_with_nodes(
        &self,
        desired: &mut DesiredListener,
        port: u16,
        needed: &BTreeSet<&str>,
        needed_only: bool,
    ) {
        desired.source = BackendSource::Nodes { port };
        let (can, protocol) = (self.policy.capabilities, desired.listener.protocol);
        let is_routed = protocol == Protocol::Udp || desired.listener.direct;
        // A UDP or direct port cannot be checked at the node's address, so kube-proxy's health port
        // is checked instead.
        desired.listener.health_check_port =
            (is_routed && can.http_health_checks).then_some(NODE_HEALTH_PORT);
        let no_last_good = self.is_refused && self.status.settings.is_none();
        if no_last_good && self.resolved.unreadable("nodeSelector").is_some() {
            return;
        }
        let nodes = self.choice.with(needed).into_iter();
        desired.facts.lacks_nodes = nodes.len() == 0;
        let mut nodes = nodes
            .filter(|(name, _)| !needed_only || needed.contains(name))
            .peekable();
        let has_nodes = nodes.peek().is_some();
        let (members, families) = (self.members, &desired.facts.families);
        let nodes_with_pods = desired.local.then_some(needed);
        let backend = |address| Backend {
            address,
            port,
            weight: 1,
            role: roles::of_node(address, members, nodes_with_pods, can),
        };
        desired.listener.backends = if !can.ipv6 || families.is_empty() {
            nodes.map(|(_, address)| backend(address)).collect()
        } else {
            // A node port is open only in its Service's IP families. A proxy can convert between
            // families, so one backend per node is enough. Routed packets need one for each family.
            let most = if is_routed { 2 } else { 1 };
            let addresses = nodes.flat_map(|(_, address)| {
                let of_family =
                    move |it: &Family| members.in_family(address, *it, can.backend_addresses);
                families.iter().filter_map(of_family).take(most)
            });
            addresses.map(backend).collect()
        };
        desired.facts.lacks_family = has_nodes && desired.listener.backends.is_empty();
    }
}
