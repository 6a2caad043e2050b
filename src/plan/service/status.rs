//! A Service's status, from that of the L4Balancer that serves it.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api::{
        conditions::{self, ACCEPTED, DEGRADED, READY, Reason, STALLED, SYNCED, Why, worst},
        names,
        objects::{Ingress, IngressPort, L4Balancer, Port, Service},
        spec::{IpMode, Listener, Protocol},
        status::{ListenerStatus, Status},
        validate,
    },
    plan::world::Policy,
};

/// The problems that keep a Service from having an L4Balancer at all.
const MISSING_MIRROR_REASONS: [Reason; 3] = [
    Reason::NameTaken,
    Reason::BalancerNotFound,
    Reason::SyncLoadBalancerFailed,
];

fn type_of(condition: &Value) -> &str {
    condition["type"].as_str().unwrap_or_default()
}

pub fn others_conditions(service: &Service) -> Vec<Value> {
    let mut others = service.status.conditions.clone();
    others.retain(|condition| !conditions::ALL.contains(&type_of(condition)));
    others
}

/// The Service's conditions with ours replaced. Their order is kept.
fn with_ours(service: &Service, ours: &[Condition]) -> Vec<Value> {
    let mut conditions = service.status.conditions.clone();
    conditions.retain(|old| {
        !conditions::ALL.contains(&type_of(old)) || ours.iter().any(|it| it.type_ == type_of(old))
    });
    for new in ours {
        match conditions.iter_mut().find(|old| type_of(old) == new.type_) {
            Some(old) => *old = json!(new),
            None => conditions.push(json!(new)),
        }
    }
    conditions
}

/// The conditions of a Service that has no L4Balancer, for this reason.
pub fn without_balancer(service: &Service, why: &Why, now: Timestamp) -> Vec<Value> {
    let known = service.status.conditions.iter();
    let mut ours: Vec<_> = known
        .filter_map(|it| Condition::deserialize(it).ok())
        .collect();
    // Only a taken name is `Stalled`. A missing L4Balancer, or room in a quota, can arrive by
    // itself.
    let stalled = (why.0 == Reason::NameTaken).then_some(STALLED);
    let kinds: Vec<_> = [ACCEPTED, READY, SYNCED]
        .into_iter()
        .chain(stalled)
        .collect();
    ours.retain(|condition| kinds.contains(&condition.type_.as_str()));
    for kind in kinds {
        conditions::set(
            &mut ours,
            conditions::new(kind, kind == STALLED, why.clone(), now),
        );
    }
    with_ours(service, &ours)
}

pub fn reports_missing_mirror(service: &Service) -> bool {
    let is_early = |reason| MISSING_MIRROR_REASONS.contains(&reason);
    let mut reasons = service
        .status
        .conditions
        .iter()
        .filter_map(|it| it["reason"].as_str());
    reasons.any(|reason| Reason::named(reason).is_some_and(is_early))
}

/// The L4Balancer's conditions, but with only this Service's listeners' health.
pub fn conditions_for(service: &Service, balancer: &L4Balancer) -> Vec<Condition> {
    let status = &balancer.status;
    let name = Some(&service.metadata.name);
    let listeners = status.listeners.iter();
    let own: Vec<_> = listeners.filter(|it| it.service.as_ref() == name).collect();
    let shares = !own.is_empty() && own.len() < status.listeners.len();
    let lack = lack(status, &own);
    let closed = (own.iter()).all(|it| it.backends.as_ref().is_some_and(|it| it.total == 0));
    let for_service = |condition: &Condition| {
        let (kind, time) = (condition.type_.as_str(), condition.last_transition_time.0);
        match (kind, lack.clone()) {
            (DEGRADED, Some(lack)) if shares => conditions::new(kind, true, lack, time),
            (DEGRADED, None) if shares => {
                conditions::new(kind, false, (Reason::AsRequested, String::new()), time)
            }
            (READY, lack) if shares && closed && status.is(READY) => {
                let why = lack.map(|(_, why)| why).unwrap_or_default();
                conditions::new(kind, false, (Reason::NoBackends, why), time)
            }
            // The L4Balancer's generation means nothing on a Service.
            _ => Condition {
                observed_generation: None,
                ..condition.clone()
            },
        }
    };
    let mut conditions: Vec<_> = status.conditions.iter().map(for_service).collect();
    // A giver has no `Ready` condition, but a Service that still names it lacks an address, and is
    // not ready.
    let gave_it_away = |it: &&Condition| it.reason == Reason::HandedOver.to_string();
    if let Some(given) = status.conditions.iter().find(gave_it_away)
        && !balancer.is_mirror()
    {
        let message = format!(
            "{}: change or remove {} to get an address",
            given.message,
            names::BALANCER_ANNOTATION
        );
        let (why, time) = ((Reason::HandedOver, message), given.last_transition_time.0);
        conditions.push(conditions::new(READY, false, why, time));
    }
    conditions
}

fn lack(status: &Status, listeners: &[&ListenerStatus]) -> Option<Why> {
    let own = listeners.iter().filter_map(|listener| {
        Reason::named(listener.reason.as_ref()?).zip(listener.message.clone())
    });
    let common = status
        .not_applied
        .iter()
        .map(|it| (Reason::NotApplied, it.clone()));
    worst(own.chain(common).collect())
}

pub fn status(
    policy: &Policy,
    service: &Service,
    balancer: &L4Balancer,
) -> (Vec<Ingress>, Vec<Value>) {
    let status = &balancer.status;
    let conditions = match conditions_for(service, balancer).as_slice() {
        [] => service.status.conditions.clone(),
        ours => with_ours(service, ours),
    };
    // A published address is removed only on proof that its balancer is gone.
    let ingress = if !service.is_load_balancer() || status.has_reason(Reason::HandedOver) {
        Vec::new()
    } else if status.addresses.is_empty() && status.progress.replaced.is_empty() {
        service.status.load_balancer.ingress.clone()
    } else {
        ingress(policy, service, balancer)
    };
    (ingress, conditions)
}

fn ingress(policy: &Policy, service: &Service, balancer: &L4Balancer) -> Vec<Ingress> {
    let status = &balancer.status;
    let ports = port_errors(service, balancer);
    let hostname = status
        .settings
        .as_ref()
        .and_then(|settings| settings.hostname.clone());
    if hostname.is_some() && !status.addresses.is_empty() {
        return vec![Ingress {
            hostname,
            ports,
            ..Ingress::default()
        }];
    }
    let mode = ip_mode(policy, service, balancer);
    let entry = |address: &String| Ingress {
        ip: Some(address.clone()),
        ip_mode: Some(mode.to_string()),
        ports: ports.clone(),
        hostname: None,
    };
    addresses_for(service, status).map(entry).collect()
}

/// The addresses to show in a Service's status. UDP and direct packets keep their IP family, so for
/// those, addresses of other families are left out.
fn addresses_for<'a>(service: &'a Service, status: &'a Status) -> impl Iterator<Item = &'a String> {
    let spec = &service.spec;
    let is_of_its_family = |address: &String| {
        let family = if address.contains(':') {
            "IPv6"
        } else {
            "IPv4"
        };
        spec.ip_families.iter().any(|it| it == family)
    };
    let has_udp = spec.ports.iter().any(|it| it.protocol == Protocol::Udp);
    let takes_any =
        !(has_udp || is_direct(status)) || !status.addresses.iter().any(is_of_its_family);
    (status.addresses.iter()).filter(move |it| takes_any || is_of_its_family(it))
}

/// Whether the balancer forwards directly, or is about to.
fn is_direct(status: &Status) -> bool {
    status.progress.needs_vip || status.has_direct_listener()
}

/// The `ipMode` for a Service's status. The default is `VIP` only where that is harmless. Under
/// `VIP`, kube-proxy answers for the address itself, on the Service's own ports. In IPVS mode every
/// node also takes the address, and a node on its subnet then answers ARP for it.
fn ip_mode(policy: &Policy, service: &Service, balancer: &L4Balancer) -> IpMode {
    if is_direct(&balancer.status) {
        return IpMode::Vip;
    }
    let annotated = service.metadata.annotations.get(names::IP_MODE_ANNOTATION);
    let in_effect = balancer.status.settings.as_ref().and_then(|it| it.ip_mode);
    if let Some(asked) = annotated.and_then(|text| text.parse().ok()).or(in_effect) {
        return asked;
    }
    let listeners = validate::listeners(&balancer.spec).unwrap_or_default();
    let is_own_port = |listener: &Listener| {
        service
            .port_behind(listener)
            .is_some_and(|own| own.port == listener.port)
    };
    let bypass_is_harmless = !policy.capabilities.connects_from_its_address
        && !balancer.status.progress.nodes_on_subnet
        && !balancer.status.listeners.iter().any(|it| it.proxy_protocol)
        && (balancer.is_mirror() || listeners.iter().all(is_own_port));
    if bypass_is_harmless {
        IpMode::Vip
    } else {
        IpMode::Proxy
    }
}

/// The `ports` of an ingress entry. As the API requires, it lists every port if any has an error,
/// and is otherwise empty.
fn port_errors(service: &Service, balancer: &L4Balancer) -> Vec<IngressPort> {
    let listeners = validate::listeners(&balancer.spec).unwrap_or_default();
    let error = |port: &Port| {
        let has_listener_for = |listener: &&Listener| service.port_behind(listener) == Some(port);
        let Some(listener) = listeners.iter().find(has_listener_for) else {
            return (!balancer.is_mirror()).then(|| "NoListener".to_owned());
        };
        let mut served = balancer.status.listeners.iter();
        served
            .find(|served| (served.port, served.protocol) == (listener.port, listener.protocol))?
            .error
            .clone()
    };
    let entry = |port: &Port| IngressPort {
        port: port.port.into(),
        protocol: port.protocol.to_string(),
        error: error(port).map(|error| format!("mooring.dev/{error}")),
    };
    let ports: Vec<_> = service.spec.ports.iter().map(entry).collect();
    if ports.iter().any(|port| port.error.is_some()) {
        ports
    } else {
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::balancer::tests::{Example, check, node};

    fn add_neighbour(example: &mut Example) {
        let mut neighbour = node(3);
        neighbour["metadata"]["labels"][names::EXCLUDE_LABEL] = "".into();
        neighbour["status"]["addresses"][0]["address"] = "203.0.113.77".into();
        example.nodes.push(neighbour);
    }

    #[test]
    #[rustfmt::skip]
    fn the_ip_mode_is_proxy_once_a_node_has_been_on_the_subnet() {
        fn shown(example: &mut Example) -> IpMode {
            example.settle();
            let (world, key) = (example.world(), Example::key());
            ip_mode(&example.policy, &world.services[&key], &world.balancers[&key])
        }
        let mut example = Example::serving();
        example.balancer().subnets = ["203.0.113.0/24", "2001:db8::/64"].map(|it| it.parse().unwrap()).into();
        check(&example, shown, &[
            ("the nodes are elsewhere", |_| {}, IpMode::Vip),
            ("one is there, and is no backend", add_neighbour, IpMode::Proxy),
            ("it has left again", |it| { add_neighbour(it); it.settle(); it.nodes.pop(); }, IpMode::Proxy),
            ("VIP is asked for", |it| { add_neighbour(it); it.annotate("ip-mode", "VIP") }, IpMode::Vip),
            ("the provider names no subnet", |it| { add_neighbour(it); it.balancer().subnets.clear() }, IpMode::Vip),
        ]);
    }
}
