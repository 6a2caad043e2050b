//! Telling HAProxy where a `Local` Service's pods are, before its health checks find out.
//!
//! A server's health is set once, when its node gains or loses its pod. The checks go on from
//! there, so they still follow a pod while Mooring is down.

use std::collections::BTreeSet;

use super::directives::{backend_name, server_name};
use crate::model::{Config, Role};

/// Each as `BACKEND/SERVER`, with its role.
fn servers(config: &Config) -> impl Iterator<Item = (String, Role)> {
    config.listeners.iter().flat_map(|listener| {
        let name = backend_name(listener);
        (listener.backends.iter()).map(move |it| (format!("{name}/{}", server_name(it)), it.role))
    })
}

pub fn servers_without_pod(config: &Config) -> BTreeSet<String> {
    let without = servers(config).filter(|(_, role)| *role == Role::WithoutPod);
    without.map(|(name, _)| name).collect()
}

/// The reverse of [`servers_without_pod`].
pub fn set_without_pod(config: &mut Config, names: &BTreeSet<&str>) {
    for listener in &mut config.listeners {
        let name = backend_name(listener);
        for backend in &mut listener.backends {
            if names.contains(format!("{name}/{}", server_name(backend)).as_str()) {
                backend.role = Role::WithoutPod;
            }
        }
    }
}

/// The stats socket commands for the servers whose pod came or went. Servers come up before others
/// go down, so that one is always up.
pub fn health_commands(before: Option<&Config>, after: &Config) -> Vec<String> {
    let lacked = before.map(servers_without_pod).unwrap_or_default();
    let (mut up, mut down) = (Vec::new(), Vec::new());
    for (server, role) in servers(after) {
        match (lacked.contains(&server), role == Role::WithoutPod) {
            (true, false) => up.push(format!("set server {server} health up")),
            (false, true) => down.push(format!("set server {server} health down")),
            (true, true) | (false, false) => {}
        }
    }
    [up, down].concat()
}
