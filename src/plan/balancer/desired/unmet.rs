//! Messages on what a listener or a Service asks for, and its balancer cannot give.

use super::affinity;
use crate::{
    api::{
        annotations::Table,
        objects::Service,
        spec::{self, Algorithm},
    },
    model::Capabilities,
};

pub fn unsupported(listener: &spec::Listener, capabilities: &Capabilities) -> String {
    let (port, protocol, provider) = (listener.port, listener.protocol, capabilities.name);
    format!("port {port}/{protocol} is not served: {provider} does not support {protocol}")
}

/// The fields of a Service that its balancer cannot honour. `own` is false for a declared balancer,
/// and `algorithm` is the one that the balancer sets.
pub fn service_notes(
    service: &Service,
    can: &Capabilities,
    own: bool,
    algorithm: Option<Algorithm>,
) -> Vec<String> {
    let spec = &service.spec;
    let has_ipv6 =
        service.is_ipv6_only() || service.is_load_balancer() && spec.ip_families.len() > 1;
    let is_honoured = own && can.chosen_addresses;
    let lost_affinity =
        affinity::obstacle(algorithm, can).map(|why| format!("sessionAffinity is not kept: {why}"));
    let unmet = [
        (!spec.load_balancer_ip.is_empty()
            && !is_honoured
            && !service
                .addresses()
                .any(|address| address == spec.load_balancer_ip))
        .then_some(if can.chosen_addresses {
            "loadBalancerIP is ignored: a shared balancer takes its addresses from its L4Balancer"
        } else {
            "loadBalancerIP is ignored: the provider cannot assign a requested address"
        }),
        lost_affinity
            .as_deref()
            .filter(|_| service.has_client_affinity()),
        (has_ipv6 && !can.ipv6).then_some("IPv6 is not served: balancers have IPv4 addresses only"),
    ];
    unmet
        .into_iter()
        .flatten()
        .map(|note| format!("Service {}: {note}", service.metadata.name))
        .collect()
}

/// Warnings for the annotations of a Service that have no effect, because it shares a declared
/// balancer.
pub fn ignored_annotations(table: &Table, service: &Service) -> impl Iterator<Item = String> {
    // These still apply: the ranges guard the Service's listener, the policy and the hand-over
    // concern its previous balancer, and the rest concern its own status and pods.
    let counts = |key: &str| {
        matches!(
            table.field_of(key),
            Some("sourceRanges" | "deletionPolicy" | "handOverTo" | "ipMode" | "waitForBackends")
        )
    };
    let keys = service.metadata.annotations.keys();
    keys.filter(move |key| table.is_setting(key) && !counts(key))
        .map(|key| {
            let name = &service.metadata.name;
            format!("annotation {key} of Service {name} does not apply to the shared balancer, whose settings are on its L4Balancer")
        })
}
