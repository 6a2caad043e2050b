//! What `check` finds between a listener and the Service that it names.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

use super::Review;
use crate::{
    api::{
        objects::{Meta, Port, Service},
        settings,
        spec::{Protocol, ServicePort},
        validate::{self, quoted},
        values,
    },
    plan::balancer::desired::{is_within, restriction},
    providers,
};

impl Review<'_> {
    /// Checks each listener against its Service. One that is not in the input is skipped, since it
    /// may be in the cluster.
    pub(super) fn references(&mut self, meta: &Meta, spec: &Value) {
        let ipv6 = (self.flags.cloud_provider).is_some_and(|it| it.capabilities.ipv6);
        let admitted = |meta: &Meta, spec: &Value| {
            let resolved =
                settings::resolve(spec, &meta.annotations, providers::annotations(), None);
            restriction(&resolved.settings.source_ranges, ipv6)
        };
        let (own_ranges, is_direct) = (admitted(meta, spec), self.is_direct(meta, spec));
        let listeners = validate::listeners(spec).unwrap_or_default();
        for (index, listener) in listeners.iter().enumerate() {
            let Some(target) = &listener.service else {
                continue;
            };
            let (path, name) = (format!("spec.listeners[{index}].service"), &target.name);
            if let Some(why) = impossible(target) {
                self.errors.push(format!("{path}.{why}"));
                continue;
            }
            let Some(service) = self.services.get(&meta.key().sibling(name)) else {
                continue;
            };
            let asked = json!({"sourceRanges": service.spec.load_balancer_source_ranges});
            let is_guarded = !is_within(&own_ranges, &admitted(&service.metadata, &asked));
            let why = unreachable(service, target, listener.protocol, is_direct).or(is_guarded
                .then(|| "has source ranges, and spec.sourceRanges is not within them".into()));
            (self.warnings).extend(why.map(|why| format!("{path}: Service {name} {why}")));
        }
    }

    /// Warns of the ports of a Service that its own balancer cannot reach.
    pub(super) fn own_ports(&mut self, service: &Service) {
        for (index, port) in service.spec.ports.iter().enumerate() {
            let why = no_node_port(service, port);
            (self.warnings).extend(why.map(|why| format!("spec.ports[{index}] {why}")));
        }
    }
}

/// Why this reference can never match any Service. The message starts with the name of the field.
fn impossible(target: &ServicePort) -> Option<String> {
    let is_label = |text: &str| values::is_object_name(text) && !text.contains('.');
    if !is_label(&target.name) {
        return Some(format!(
            "name: {} is not a Service's name: a listener reaches only its own namespace, so give the name alone, in lower case",
            quoted(&target.name)
        ));
    }
    let shown = match &target.port {
        IntOrString::Int(number) if !(1..=65_535).contains(number) => number.to_string(),
        IntOrString::String(name) if !name.is_empty() && !is_label(name) => quoted(name),
        _ => return None,
    };
    Some(format!("port: {shown} is not a port's number or name"))
}

fn unreachable(
    service: &Service,
    target: &ServicePort,
    protocol: Protocol,
    is_direct: bool,
) -> Option<String> {
    match service.port(&target.port, protocol) {
        Some(port) => no_node_port(service, port).filter(|_| !is_direct),
        None => Some(format!("has no {protocol} port {}", json!(target.port))),
    }
}

fn no_node_port(service: &Service, port: &Port) -> Option<String> {
    let is_unallotted = service.spec.allocate_load_balancer_node_ports == Some(false);
    let cure = match service.spec.kind.as_str() {
        "NodePort" => return None,
        "LoadBalancer" if !is_unallotted || port.node_port != 0 => return None,
        "LoadBalancer" => "remove allocateLoadBalancerNodePorts: false, or set nodePort",
        _ => "make its type NodePort or LoadBalancer",
    };
    Some(format!("has no node port for port {}: {cure}", port.port))
}
