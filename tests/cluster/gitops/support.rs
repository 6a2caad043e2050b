//! What these tests apply, and how they read a plan and either provider's balancers.

use anyhow::ensure;
pub use mooring_e2e::bed::{Bed, Builder, Serving};
use mooring_e2e::bed::{Local, Provider};
use mooring_e2e::control_plane::fixtures;
use mooring_e2e::mooring::Mooring;
use mooring_e2e::serverscom::Server;
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use crate::MOORING;

pub const NODE: &str = "node-1";
pub const PORT: u16 = 8080;
const TRUSTED: &str = "sharing,importing";

pub fn serverscom() -> Builder<Server> {
    Bed::serverscom(MOORING).flag("trusted-namespaces", TRUSTED)
}

pub fn local() -> Builder<Local> {
    Bed::local(MOORING).flag("trusted-namespaces", TRUSTED)
}

pub trait Inspect: Provider + Sized {
    fn running(bed: &Bed<Self>, id: &str) -> Option<String>;
}

impl Inspect for Local {
    fn running(bed: &Bed<Self>, id: &str) -> Option<String> {
        let config = format!("balancers/{id}/haproxy.cfg");
        std::fs::read_to_string(bed.mooring.state_dir().join(config)).ok()
    }
}

impl Inspect for Server {
    fn running(bed: &Bed<Self>, id: &str) -> Option<String> {
        let balancer = bed.cloud.balancer(id)?;
        let zones = balancer["upstream_zones"].as_array()?.iter();
        let upstreams = zones.flat_map(|zone| zone["upstreams"].as_array().unwrap());
        Some(
            upstreams
                .map(|it| format!("{}:{} ", text(&it["ip"]), it["port"]))
                .collect(),
        )
    }
}

/// What the provider itself has, as text. `None` if it has no such balancer.
pub fn running(bed: &Bed<impl Inspect>, id: &str) -> Option<String> {
    Inspect::running(bed, id)
}

pub fn points_at(bed: &Bed<impl Inspect>, id: &str, port: &Value) -> bool {
    let running = running(bed, id).expect("the balancer exists");
    running.contains(&format!("{}:{port}", bed.node(NODE)))
}

pub async fn wait_until_parked(bed: &Bed<impl Inspect>, id: &str, port: &Value) {
    eventually("the listener to be parked", async || {
        ensure!(!points_at(bed, id, port), "{:?}", running(bed, id));
        Ok(())
    })
    .await;
}

/// Waits until `mooring plan` finds nothing to do.
pub async fn settle<P>(bed: &Bed<P>) -> Value {
    eventually("an empty plan", async || {
        let (code, plan) = plan(&bed.mooring, "").await;
        ensure!(code == 0, "exit {code}: {plan:#}");
        Ok(plan)
    })
    .await
}

/// The exit status and the JSON of a plan, with these manifests if there are any.
pub async fn plan(mooring: &Mooring, manifests: &str) -> (i32, Value) {
    let args = ["plan", "-o", "json", "-f", "-"];
    let args = &args[..if manifests.is_empty() { 3 } else { 5 }];
    let output = mooring.run_with_input(args, manifests.as_bytes()).await;
    let plan = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    (output.code.unwrap(), plan)
}

/// An object's entry in one of a plan's lists, or null.
pub fn entry<'a>(list: &'a Value, key: &str) -> &'a Value {
    let is_it = |it: &&Value| format!("{}/{}", text(&it["namespace"]), text(&it["name"])) == key;
    (list.as_array().unwrap().iter().find(is_it)).unwrap_or(&Value::Null)
}

/// An object's actions, then its obstacles' reasons.
pub fn outline<'a>(plan: &'a Value, key: &str) -> Vec<&'a str> {
    let object = entry(&plan["objects"], key);
    let column = |list: &str, field: &'static str| {
        let rows = object[list].as_array().into_iter().flatten();
        rows.map(move |row| text(&row[field]))
    };
    (column("steps", "action").chain(column("obstacles", "reason"))).collect()
}

pub fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is no string"))
}

/// A Service with one port, and these annotations under `mooring.dev/`.
pub fn service(key: &str, settings: &[(&str, &str)]) -> Value {
    let mut service = fixtures::service(key, &[PORT]);
    for (name, value) in settings {
        service["metadata"]["annotations"][format!("mooring.dev/{name}")] = json!(value);
    }
    service
}

pub fn node_port_service(key: &str) -> Value {
    let mut service = service(key, &[]);
    service["spec"]["type"] = json!("NodePort");
    service
}

pub fn node_port(service: &Value) -> &Value {
    &service["spec"]["ports"][0]["nodePort"]
}

/// An L4Balancer with these settings, in front of one Service.
pub fn fronting(key: &str, service: &str, mut settings: Value) -> Value {
    settings["listeners"] = json!([{"port": PORT, "service": {"name": service, "port": PORT}}]);
    fixtures::l4balancer(key, settings)
}
