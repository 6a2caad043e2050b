//! A `Config` as a file that HAProxy 2.0 to 3.x all accept, and back.
//!
//! Directives are made of numbers, addresses and constants alone. The `Config` itself, with the
//! user's text in it, rides along as Base64 in comments.

use std::{collections::BTreeSet, net::IpAddr};

use base64::{Engine, prelude::BASE64_STANDARD};
use ipnet::IpNet;

use super::{Jail, Site};
use crate::{
    digest,
    model::{Algorithm, Backend, Config, Listener, Tuning},
};

const HEADING: &str = "# Written by Mooring, which undoes any edit.";
const SOURCE_PREFIX: &str = "#= ";
/// HAProxy 2.0 refuses long lines, comments included. A multiple of 3 needs no padding.
const SOURCE_BYTES_PER_LINE: usize = 72;
/// The hash ring wraps around at this server ID.
const SERVER_IDS: u32 = (1 << 20) - 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub config: Config,
    pub text: String,
    /// What an HAProxy that runs this file gives as its description.
    pub digest: String,
}

impl File {
    pub fn render(config: &Config, site: &Site) -> Self {
        let limit = config.tuning.connection_limit;
        let mut lines = global(site.stats_socket, site.health_file, limit, site.jail);
        lines.extend(defaults(&config.tuning));
        for listener in &config.listeners {
            lines.extend(proxy(listener, config, site));
        }
        lines.push(String::new());
        lines.extend(source(config));
        let body = lines.join("\n");
        Self::sealed(config.clone(), &body)
    }

    pub fn sealed(config: Config, body: &str) -> Self {
        let (text, digest) = seal(body);
        Self {
            config,
            text,
            digest,
        }
    }

    /// `None` unless `text` agrees with its own digest. Another version may have rendered it.
    pub fn recognise(text: &str) -> Option<Self> {
        let lines = text.lines();
        let encoded: String = lines
            .filter_map(|line| line.strip_prefix(SOURCE_PREFIX))
            .collect();
        let config = serde_json::from_slice(&BASE64_STANDARD.decode(encoded).ok()?).ok()?;
        let body = text.splitn(4, '\n').nth(3)?.strip_suffix('\n')?;
        Some(Self::sealed(config, body)).filter(|file| file.text == text)
    }
}

/// The whole file, and the digest of its body.
pub fn seal(body: &str) -> (String, String) {
    let digest = format!("mooring-{:016x}", digest::number(body.as_bytes()));
    (
        format!("{HEADING}\nglobal\n    description {digest}\n{body}\n"),
        digest,
    )
}

fn source(config: &Config) -> Vec<String> {
    serde_json::to_vec(config)
        .unwrap_or_default()
        .chunks(SOURCE_BYTES_PER_LINE)
        .map(|chunk| format!("{SOURCE_PREFIX}{}", BASE64_STANDARD.encode(chunk)))
        .collect()
}

pub fn global(
    stats_socket: &str,
    health_file: &str,
    connection_limit: Option<u32>,
    jail: Option<Jail>,
) -> Vec<String> {
    let mut lines = vec![
        // With `expose-fd`, a new process takes over the listening sockets and their queues.
        format!("    stats socket unix@{stats_socket} mode 600 level admin expose-fd listeners"),
        format!("    server-state-file {health_file}"),
        // A new backend counts as up until its first check.
        "    max-spread-checks 1s".into(),
    ];
    lines.extend(connection_limit.map(|limit| format!("    maxconn {limit}")));
    if let Some(jail) = jail {
        lines.push(format!("    user {}", jail.user));
        lines.push(format!("    group {}", jail.user));
        lines.push(format!("    chroot {}", jail.chroot));
    }
    lines
}

pub fn defaults(tuning: &Tuning) -> Vec<String> {
    let mut lines = vec![
        "\ndefaults".to_owned(),
        "    mode tcp".into(),
        "    load-server-state-from-file global".into(),
        "    retries 3".into(),
        "    option redispatch 1".into(),
    ];
    let balance = match tuning.algorithm {
        Some(Algorithm::RoundRobin) | None => "roundrobin",
        Some(Algorithm::LeastConnections) => "leastconn",
        Some(Algorithm::SourceHash) => "source\n    hash-type consistent",
        Some(Algorithm::RandomLeastConnections) => "random(2)",
    };
    lines.push(format!("    balance {balance}"));

    let spans = [
        ("timeout client", tuning.client_timeout),
        ("timeout server", tuning.server_timeout),
        // `timeout check` covers only a check's reply; its connecting falls under this one.
        ("timeout connect", tuning.check_timeout),
        ("timeout check", tuning.check_timeout),
        ("default-server inter", tuning.check_interval),
    ];
    for (directive, span) in spans {
        lines.extend(span.map(|span| format!("    {directive} {}s", span.0)));
    }
    let thresholds = [
        ("rise", tuning.healthy_threshold),
        ("fall", tuning.unhealthy_threshold),
    ];
    for (option, count) in thresholds {
        lines.extend(count.map(|count| format!("    default-server {option} {count}")));
    }
    lines
}

/// Health is carried over by name, together with the port that was checked. So a listener that is
/// checked in another way needs another name.
pub fn proxy_name(listener: &Listener) -> String {
    let (protocol, port) = (listener.protocol.to_string().to_lowercase(), listener.port);
    match listener.health_check_port {
        Some(check_port) => format!("{protocol}-{port}-http-{check_port}"),
        None => format!("{protocol}-{port}"),
    }
}

fn proxy(listener: &Listener, config: &Config, site: &Site) -> Vec<String> {
    let mut lines = vec![
        format!("\nlisten {}", proxy_name(listener)),
        format!("    bind {}:{}", site.address, listener.port),
    ];
    if listener.backends.is_empty() {
        lines.push("    tcp-request connection reject".into());
        return lines;
    }
    lines.extend(admission(&config.source_ranges));
    lines.extend(servers(listener));
    lines
}

pub fn servers(listener: &Listener) -> Vec<String> {
    let mut lines = Vec::new();
    if listener.health_check_port.is_some() {
        lines.push("    option httpchk GET /healthz".into());
        lines.push("    http-check expect status 200".into());
    }
    let options = match (listener.proxy_protocol, listener.health_check_port) {
        (false, None) => "check".into(),
        (true, None) => "send-proxy check check-send-proxy".into(),
        (false, Some(port)) => format!("check port {port}"),
        // A check on a port of its own sends no PROXY header.
        (true, Some(port)) => format!("send-proxy check port {port}"),
    };
    let mut ids = BTreeSet::new();
    for backend in &listener.backends {
        let Backend {
            address,
            port,
            weight,
            ..
        } = backend;
        let family = family(*address);
        let name = format!("{address}:{port}");
        let id = server_id(&name, &mut ids);
        lines.push(format!(
            "    server {name} {family}@{name} id {id} weight {weight} {options}"
        ));
    }
    lines
}

/// The prefix that keeps HAProxy from guessing what an address is.
pub fn family(address: IpAddr) -> &'static str {
    match address {
        IpAddr::V4(_) => "ipv4",
        IpAddr::V6(_) => "ipv6",
    }
}

fn admission(ranges: &[IpNet]) -> Vec<String> {
    if ranges.is_empty() {
        return Vec::new();
    }
    // Clients come over IPv4, and HAProxy would match them to an IPv6 range such as `::/0`.
    let ranges = ranges.iter().filter(|range| range.addr().is_ipv4());
    ranges
        .map(|range| format!("    tcp-request connection accept if {{ src {range} }}"))
        .chain(["    tcp-request connection reject".into()])
        .collect()
}

/// A server's ID places it on the hash ring. IDs by position would move most clients whenever one
/// backend came or went.
fn server_id(name: &str, taken: &mut BTreeSet<u32>) -> u32 {
    let first = (digest::number(name.as_bytes()) >> 40) as u32;
    (0..SERVER_IDS)
        .map(|step| (first + step) % SERVER_IDS + 1)
        .find(|id| taken.insert(*id))
        .unwrap_or_default()
}
