//! One HAProxy for many balancers, each with its own addresses, limit and settings.

use std::{collections::BTreeSet, net::IpAddr};

use super::{Jail, render};
use crate::model::{Config, Listener, Protocol};

/// As in [`super::Site`].
pub struct SharedSite {
    pub stats_socket: &'static str,
    pub health_file: &'static str,
    pub jail: Option<Jail>,
}

pub struct Tenant<'a> {
    /// Letters and digits. The names of its proxies start with it and a hyphen.
    pub name: &'a str,
    /// The machine need not have them.
    pub addresses: &'a [IpAddr],
    pub config: &'a Config,
}

pub fn backend_name(tenant: &str, listener: &Listener) -> String {
    format!("{tenant}-{}", render::proxy_name(listener))
}

/// A UDP listener gets health checks, and no traffic. Nothing is bound to the `held_ports`: one
/// that cannot be bound pauses every listener for seconds.
pub fn render_shared<'a>(
    site: &SharedSite,
    tenants: impl Iterator<Item = Tenant<'a>>,
    held_ports: &BTreeSet<u16>,
) -> String {
    let mut lines = render::global(site.stats_socket, site.health_file, None, site.jail);
    for tenant in tenants {
        let listeners = tenant.config.listeners.iter();
        let bound: Vec<_> = (listeners.clone())
            .filter(|it| it.protocol == Protocol::Tcp && !held_ports.contains(&it.port))
            .collect();
        lines.extend(render::defaults(&tenant.config.tuning));
        if !bound.is_empty() && !tenant.addresses.is_empty() {
            lines.extend(frontend(&tenant, &bound));
        }
        for listener in listeners.filter(|it| !it.backends.is_empty()) {
            lines.push(format!("\nbackend {}", backend_name(tenant.name, listener)));
            lines.extend(render::servers(listener));
        }
    }
    render::seal(&lines.join("\n")).0
}

/// One for all ports, since the connection limit is the balancer's.
fn frontend(tenant: &Tenant, listeners: &[&Listener]) -> Vec<String> {
    let mut lines = vec![format!("\nfrontend {}", tenant.name)];
    let limit = tenant.config.tuning.connection_limit;
    lines.extend(limit.map(|limit| format!("    maxconn {limit}")));
    for address in tenant.addresses {
        let family = render::family(*address);
        let bind = |it: &&Listener| format!("    bind {family}@{address}:{} transparent", it.port);
        lines.extend(listeners.iter().map(bind));
    }
    let (parked, open): (Vec<&Listener>, Vec<_>) =
        listeners.iter().partition(|it| it.backends.is_empty());
    for Listener { port, .. } in parked {
        lines.push(format!(
            "    tcp-request connection reject if {{ dst_port {port} }}"
        ));
    }
    lines.extend(admission(tenant));
    if let Some((last, others)) = open.split_last() {
        for listener in others {
            let (name, port) = (backend_name(tenant.name, listener), listener.port);
            lines.push(format!("    use_backend {name} if {{ dst_port {port} }}"));
        }
        lines.push(format!(
            "    default_backend {}",
            backend_name(tenant.name, last)
        ));
    }
    lines
}

/// HAProxy matches some clients to ranges of the other family, so each range is tied to an address.
fn admission(tenant: &Tenant) -> Vec<String> {
    let ranges = &tenant.config.source_ranges;
    let mut lines = Vec::new();
    for address in tenant.addresses {
        let ranges = ranges
            .iter()
            .filter(|it| it.addr().is_ipv4() == address.is_ipv4());
        lines.extend(ranges.map(|range| {
            format!("    tcp-request connection accept if {{ dst {address} }} {{ src {range} }}")
        }));
    }
    lines.extend((!ranges.is_empty()).then(|| "    tcp-request connection reject".into()));
    lines
}
