//! A Service's status, from that of the L4Balancer that serves it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde_json::{Value, json};

use crate::api::{
    conditions,
    objects::{Ingress, IngressPort, L4Balancer, Port, Service},
    spec::Listener,
    validate,
};

fn type_of(condition: &Value) -> &str {
    condition["type"].as_str().unwrap_or_default()
}

pub fn others_conditions(service: &Service) -> Vec<Value> {
    let mut others = service.status.conditions.clone();
    others.retain(|condition| !conditions::ALL.contains(&type_of(condition)));
    others
}

pub fn status(service: &Service, balancer: &L4Balancer) -> (Vec<Ingress>, Vec<Value>) {
    let status = &balancer.status;
    let mut conditions = service.status.conditions.clone();
    if !status.conditions.is_empty() {
        conditions.retain(|old| {
            !conditions::ALL.contains(&type_of(old)) || status.condition(type_of(old)).is_some()
        });
    }
    for condition in &status.conditions {
        // The L4Balancer's generation means nothing on a Service.
        let copy = json!(Condition {
            observed_generation: None,
            ..condition.clone()
        });
        match conditions
            .iter_mut()
            .find(|old| type_of(old) == condition.type_)
        {
            Some(old) => *old = copy,
            None => conditions.push(copy),
        }
    }
    // A published address goes only on proof that its balancer has gone.
    let ingress = if !service.is_load_balancer() {
        Vec::new()
    } else if status.addresses.is_empty() && status.progress.replaced.is_empty() {
        service.status.load_balancer.ingress.clone()
    } else {
        ingress(service, balancer)
    };
    (ingress, conditions)
}

fn ingress(service: &Service, balancer: &L4Balancer) -> Vec<Ingress> {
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
    let proxied = status
        .listeners
        .iter()
        .any(|listener| listener.proxy_protocol);
    let entry = |address: &String| Ingress {
        ip: Some(address.clone()),
        ip_mode: Some(if proxied { "Proxy" } else { "VIP" }.into()),
        ports: ports.clone(),
        hostname: None,
    };
    status.addresses.iter().map(entry).collect()
}

/// Every port if any is unserved, as the API asks, and otherwise none.
fn port_errors(service: &Service, balancer: &L4Balancer) -> Vec<IngressPort> {
    let listeners = validate::listeners(&balancer.spec).unwrap_or_default();
    let error = |port: &Port| {
        let fronts = |listener: &&Listener| service.port_behind(listener) == Some(port);
        let Some(listener) = listeners.iter().find(fronts) else {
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
