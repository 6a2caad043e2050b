//! The table: a spec on each side of every rule. A bad one comes with the field at fault.

use mooring_e2e::control_plane::fixtures::l4balancer;
use serde_json::{Value, json};

use Verdict::*;

#[derive(Clone, Copy)]
pub enum Verdict {
    Good,
    Bad(&'static str),
    /// The schema cannot tell, so the API server takes it.
    BadInMeaning(&'static str),
    /// The API server refuses it. Behind a looser CRD, the controller reads or ignores the field.
    BadInSpelling(&'static str),
}

/// Each has a name of its own.
pub fn objects() -> Vec<(Value, Verdict)> {
    let specs = listeners().into_iter().chain(settings()).enumerate();
    let named = |(index, (spec, verdict))| (l4balancer(&format!("case-{index}"), spec), verdict);
    let of_length = |length| l4balancer(&"a".repeat(length), with(json!({})));
    let names = [(of_length(63), Good), (of_length(64), Bad("63"))];
    specs.map(named).chain(names).collect()
}

fn all(listeners: impl IntoIterator<Item = Value>) -> Value {
    json!({"listeners": listeners.into_iter().collect::<Value>()})
}

fn one(listener: Value) -> Value {
    all([listener])
}

fn on(port: u32) -> Value {
    json!({"port": port, "nodePort": 30080})
}

fn service(service: Value) -> Value {
    one(json!({"port": 80, "service": service}))
}

fn targets(targets: impl IntoIterator<Item = Value>) -> Value {
    one(json!({"port": 80, "targets": targets.into_iter().collect::<Value>()}))
}

fn at(address: &str, port: u32) -> Value {
    json!({"address": address, "port": port})
}

fn weight(weight: u32) -> Value {
    targets([json!({"address": "192.0.2.1", "port": 80, "weight": weight})])
}

fn with(mut settings: Value) -> Value {
    settings["listeners"] = json!([on(80)]);
    settings
}

fn timeout(value: impl Into<Value>) -> Value {
    with(json!({"timeouts": {"client": value.into()}}))
}

fn ranges(count: usize) -> Value {
    with(json!({"sourceRanges": vec!["203.0.113.0/24"; count]}))
}

#[rustfmt::skip]
fn listeners() -> Vec<(Value, Verdict)> {
    let web = json!({"name": "web", "port": 80});
    vec![
        (json!({}), Bad("spec.listeners")),
        (all([]), Bad("spec.listeners")),
        (all((1..=256).map(on)), Good),
        (all((1..=257).map(on)), Bad("spec.listeners")),
        (all([on(80), json!({"port": 80, "protocol": "UDP", "nodePort": 30080})]), Good),
        (all([on(80), on(80)]), Bad("spec.listeners")),

        (one(on(65535)), Good),
        (one(on(65536)), Bad("spec.listeners[0].port")),
        (one(on(0)), Bad("spec.listeners[0].port")),
        (one(json!({"nodePort": 30080})), Bad("port")),
        (one(json!({"port": 80, "nodePort": 0})), Bad("spec.listeners[0].nodePort")),
        (all([on(80), json!({"port": 80, "protocol": "SCTP", "nodePort": 30080})]), Good),
        (one(json!({"port": 80, "protocol": "tcp", "nodePort": 30080})), Bad("spec.listeners[0].protocol")),
        (one(json!({"port": 80, "nodePort": 30080, "proxyProtocol": "true"})), Bad("proxyProtocol")),

        (one(json!({"port": 80})), Bad("exactly one of")),
        (one(json!({"port": 80, "nodePort": 30080, "service": web})), Bad("exactly one of")),
        (one(json!({"port": 80, "nodePort": 30080, "targets": [at("192.0.2.1", 80)]})), Bad("exactly one of")),

        (service(web), Good),
        (service(json!({"name": "web", "port": "http"})), Good),
        (service(json!({"name": "web"})), Bad("spec.listeners[0].service.port")),
        (service(json!({"name": "", "port": 80})), Bad("spec.listeners[0].service.name")),
        (service(json!({"name": "a".repeat(64), "port": 80})), Bad("spec.listeners[0].service.name")),

        (targets([]), Bad("spec.listeners[0].targets")),
        (targets((1..=256).map(|port| at("192.0.2.1", port))), Good),
        (targets((1..=257).map(|port| at("192.0.2.1", port))), Bad("spec.listeners[0].targets")),
        (targets([at("2001:db8::1", 80)]), Good),
        (targets([at("db.example.com", 80)]), Bad("spec.listeners[0]")),
        (targets([at("192.0.2", 80)]), BadInMeaning("not an IP address")),
        (targets([at("0.0.0.0", 80)]), BadInMeaning("not an IP address")),
        (targets([at("192.0.2.1", 0)]), Bad("spec.listeners[0].targets[0].port")),
        (targets([at("192.0.2.1", 80), at("192.0.2.1", 80)]), BadInMeaning("listed twice")),
        (weight(256), Good),
        (weight(257), Bad("spec.listeners[0].targets[0].weight")),
        (weight(0), Bad("spec.listeners[0].targets[0].weight")),
        (targets([json!({"address": "192.0.2.1", "port": 80, "wieght": 2})]), BadInSpelling("wieght")),
    ]
}

#[rustfmt::skip]
fn settings() -> Vec<(Value, Verdict)> {
    const TIMEOUT: &str = "spec.timeouts.client";
    vec![
        (with(json!({"algorithm": "RoundRobin", "deletionPolicy": "Retain", "paused": true})), Good),
        (with(json!({"algorithm": "Fastest"})), Bad("spec.algorithm")),
        (with(json!({"algorithm": "roundrobin"})), BadInSpelling("spec.algorithm")),
        (with(json!({"deletionPolicy": "Keep"})), Bad("spec.deletionPolicy")),
        (with(json!({"paused": "perhaps"})), Bad("spec.paused")),
        (with(json!({"paused": "true"})), BadInSpelling("spec.paused")),

        (with(json!({"maxNodes": 10_000, "connectionLimit": 1_000_000})), Good),
        (with(json!({"maxNodes": 10_001})), Bad("spec.maxNodes")),
        (with(json!({"maxNodes": 0})), Bad("spec.maxNodes")),
        (with(json!({"maxNodes": "3"})), BadInSpelling("spec.maxNodes")),
        (with(json!({"connectionLimit": 1_000_001})), Bad("spec.connectionLimit")),
        (with(json!({"connectionLimit": 0})), Bad("spec.connectionLimit")),
        (with(json!({"healthCheck": {"healthyThreshold": 100, "unhealthyThreshold": 1}})), Good),
        (with(json!({"healthCheck": {"healthyThreshold": 101}})), Bad("spec.healthCheck.healthyThreshold")),
        (with(json!({"healthCheck": {"unhealthyThreshold": 0}})), Bad("spec.healthCheck.unhealthyThreshold")),

        (timeout("1s"), Good),
        (timeout("1h30m"), Good),
        (timeout("24h"), Good),
        (timeout("25h"), Bad(TIMEOUT)),
        (timeout("0s"), Bad(TIMEOUT)),
        (timeout("500ms"), Bad(TIMEOUT)),
        (timeout(""), Bad(TIMEOUT)),
        (timeout("30"), BadInSpelling(TIMEOUT)),
        (timeout(30), BadInSpelling(TIMEOUT)),
        (timeout("30S"), BadInSpelling(TIMEOUT)),
        (timeout("30 s"), BadInSpelling(TIMEOUT)),
        (timeout("1.5m"), BadInSpelling(TIMEOUT)),

        (with(json!({"sourceRanges": ["203.0.113.0/24", "2001:db8::/32", "192.0.2.1"]})), Good),
        (with(json!({"addresses": ["2001:DB8::7", "203.0.113.7"]})), Good),
        (with(json!({"addresses": ["203.0.113.7/32"]})), Bad("spec.addresses")),
        (with(json!({"addresses": ["192.0.2.1", "192.0.2.2", "192.0.2.3"]})), Bad("spec.addresses")),
        (ranges(256), Good),
        (ranges(257), Bad("spec.sourceRanges")),
        (with(json!({"sourceRanges": ["office"]})), Bad("spec.sourceRanges")),
        (with(json!({"sourceRanges": "10.0.0.0/8"})), Bad("spec.sourceRanges")),
        (with(json!({"sourceRanges": ["10.0.0.0/33"]})), BadInMeaning("spec.sourceRanges")),
        (with(json!({"sourceRange": ["10.0.0.0/8"]})), BadInSpelling("spec.sourceRange")),

        (with(json!({"nodeSelector": {"matchLabels": {"role": "edge"}}})), Good),
        (with(json!({"nodeSelector": {"matchLabels": {"role": "an edge"}}})), BadInMeaning("spec.nodeSelector")),
        (with(json!({"nodeSelector": {"role": "edge"}})), BadInSpelling("spec.nodeSelector.role")),

        (with(json!({"location": "AMS1", "cloudName": "a".repeat(255), "hostname": "edge.example.com"})), Good),
        (with(json!({"location": 1})), BadInSpelling("spec.location")),
        (with(json!({"location": "a/b"})), BadInMeaning("spec.location")),
        (with(json!({"addressPool": "public"})), Good),
        (with(json!({"addressPool": "a/b"})), BadInMeaning("spec.addressPool")),
        (with(json!({"cloudName": ""})), Bad("spec.cloudName")),
        (with(json!({"cloudName": "a".repeat(256)})), Bad("spec.cloudName")),
        (with(json!({"hostname": "192.0.2.1"})), BadInMeaning("spec.hostname")),
        (with(json!({"dedicatedCluster": "a".repeat(64)})), Bad("spec.dedicatedCluster")),
        (with(json!({"adoptID": "a".repeat(64)})), Bad("spec.adoptID")),
        (with(json!({"adoptID": "../a"})), BadInMeaning("spec.adoptID")),
    ]
}
