//! Renders a `Config` as directives for HAProxy 2.0 to 3.x.
//!
//! They contain no user text: only numbers, addresses, constants and a sanitised log tag.

use std::{collections::BTreeSet, net::IpAddr};

use super::{Jail, Version};
use crate::{
    digest,
    model::{Algorithm, Backend, Config, Listener, Protocol, Role, Tuning},
};

/// The hash ring wraps around at this server ID.
const SERVER_IDS: u32 = (1 << 20) - 1;
/// The suffix of a listener's second backend, which includes its cordoned nodes.
pub const WITH_CORDONED: &str = "-all";
/// The chroot of a process that logs. It holds only the journal's sockets.
const JOURNAL: &str = "/run/systemd/journal";
/// The most connections logged in any 10 s. Past that, a random sample of about this size is
/// logged.
const MOST_LOGGED: u32 = 1000;
const SERVER: &str = "    server ";

/// What the directives depend on, besides the `Config`.
pub struct Process<'a> {
    /// `Ipv4Addr::UNSPECIFIED` stands for every IPv4 address of the machine.
    pub addresses: &'a [IpAddr],
    pub stats_socket: &'a str,
    pub health_file: &'a str,
    pub jail: Option<Jail>,
    pub version: Version,
    pub shared_machine: Option<SharedMachine<'a>>,
}

/// Settings for a machine that runs one HAProxy for each of many balancers. Such a process may bind
/// addresses that the machine does not hold, and its servers are changed at run time.
#[derive(Clone, Copy)]
pub struct SharedMachine<'a> {
    /// Other programs listen on these TCP ports, so they are not bound.
    pub held_ports: &'a BTreeSet<u16>,
    pub threads: u32,
    /// The balancer's name in the journal, made of letters, digits and `-./`.
    pub log_tag: &'a str,
}

/// The file's lines, starting inside the `global` section. A UDP or direct listener gets only
/// health checks.
pub fn directives(config: &Config, process: &Process) -> Vec<String> {
    let is_held = |port| (process.shared_machine).is_some_and(|it| it.held_ports.contains(port));
    let bound: Vec<_> = (config.listeners.iter())
        .filter(|it| is_proxied(it) && !is_held(&it.port))
        .collect();
    let mut lines = global(&config.tuning, process);
    lines.extend(defaults(&config.tuning, process));
    if !bound.is_empty() && !process.addresses.is_empty() {
        lines.extend(frontend(config, process, &bound));
    }
    for listener in &config.listeners {
        let name = backend_name(listener);
        // A server of weight 0 is still checked, and keeps its connections.
        let weight = |it: &Backend| if is_cordoned(it) { 0 } else { it.weight };
        lines.extend(backend(&name, listener, &config.tuning));
        lines.extend(servers(listener, weight));
        if can_have_cordoned(listener, process) {
            lines.extend(backend(&(name + WITH_CORDONED), listener, &config.tuning));
            if listener.backends.iter().any(is_cordoned) {
                lines.extend(servers(listener, |it| it.weight));
            }
        }
    }
    lines
}

pub fn is_server(line: &str) -> bool {
    line.starts_with(SERVER)
}

/// A reload restores a server's health and its check port by backend name. So the name changes
/// whenever the way of checking does.
pub fn backend_name(listener: &Listener) -> String {
    let (protocol, port) = (listener.protocol.to_string().to_lowercase(), listener.port);
    let kind = if listener.direct { "direct-" } else { "" };
    match listener.health_check_port {
        Some(check_port) => format!("{kind}{protocol}-{port}-http-{check_port}"),
        None => format!("{kind}{protocol}-{port}"),
    }
}

pub fn server_name(backend: &Backend) -> String {
    format!("{}:{}", backend.address, backend.port)
}

fn is_proxied(listener: &Listener) -> bool {
    listener.protocol == Protocol::Tcp && !listener.direct
}

fn is_cordoned(backend: &Backend) -> bool {
    backend.role == Role::Cordoned
}

/// Whether the listener needs the second backend. HAProxy cannot add a backend at run time, so on a
/// shared machine it is declared even when empty.
fn can_have_cordoned(listener: &Listener, process: &Process) -> bool {
    is_proxied(listener)
        && (process.shared_machine.is_some() || listener.backends.iter().any(is_cordoned))
}

fn global(tuning: &Tuning, process: &Process) -> Vec<String> {
    let socket = process.stats_socket;
    let mut lines = vec![
        // With `expose-fd`, a new process takes over the listening sockets and their queues.
        format!("    stats socket unix@{socket} mode 600 level admin expose-fd listeners"),
        format!("    server-state-file {}", process.health_file),
        // Check new servers soon, since each counts as up until its first check.
        "    max-spread-checks 1s".into(),
        format!("    mworker-max-reloads {}", super::MOST_OLD_PROCESSES),
    ];
    lines.extend((tuning.connection_limit).map(|limit| format!("    maxconn {limit}")));
    if let Some(machine) = process.shared_machine {
        lines.push(format!("    nbthread {}", machine.threads));
        // No pipe is ever opened. This reserves files for the checks of servers that are added later.
        lines.push("    maxpipes 128".into());
    }
    if process.version >= Version(2, 6) {
        // The HTTP client is never used. Loading the system's CAs for it takes 1 MiB in each process.
        lines.push("    httpclient.ssl.verify none".into());
    }
    if let Some(jail) = process.jail {
        lines.push(format!("    user {}", jail.user));
        lines.push(format!("    group {}", jail.user));
        let root = match tuning.connection_logs {
            true => JOURNAL,
            false => jail.chroot,
        };
        lines.push(format!("    chroot {root}"));
    }
    lines
}

fn defaults(tuning: &Tuning, process: &Process) -> Vec<String> {
    let mut lines = vec![
        "\ndefaults".to_owned(),
        "    mode tcp".into(),
        "    load-server-state-from-file global".into(),
        // A node that does not answer within a second is skipped for this connection, but not
        // marked down. A healthy node is silent too while it forwards to a pod on a dead node.
        "    timeout connect 1s".into(),
        "    retries 5".into(),
        "    option redispatch 1".into(),
        "    option tcpka".into(),
        // If the client has already sent data, it goes with the handshake's last packet.
        "    option tcp-smart-connect".into(),
    ];
    // Older versions use the kernel's keep-alive timing, which by default starts after two hours.
    if process.version >= Version(2, 3) {
        for side in ["clitcpka", "srvtcpka"] {
            lines.push(format!("    {side}-idle 60s"));
            lines.push(format!("    {side}-intvl 10s"));
            lines.push(format!("    {side}-cnt 6"));
        }
    }
    let balance = match tuning.algorithm {
        Some(Algorithm::RoundRobin) | None => "roundrobin",
        Some(Algorithm::LeastConnections) => "leastconn",
        Some(Algorithm::SourceHash) => "source\n    hash-type consistent",
        Some(Algorithm::RandomLeastConnections) => "random(2)",
    };
    lines.push(format!("    balance {balance}"));
    for (name, span) in [
        ("client", tuning.client_timeout),
        ("server", tuning.server_timeout),
        ("check", tuning.check_timeout),
    ] {
        lines.extend(span.map(|span| format!("    timeout {name} {}s", span.0)));
    }
    lines
}

fn frontend(config: &Config, process: &Process, listeners: &[&Listener]) -> Vec<String> {
    let mut lines = vec![
        "\nfrontend balancer".to_owned(),
        "    option socket-stats".into(),
        // Otherwise a connection's bytes are counted only at its end.
        "    option contstats".into(),
    ];
    // `transparent` lets a backup host bind an address that it does not hold.
    let transparent = process.shared_machine.map_or("", |_| " transparent");
    for (index, address) in process.addresses.iter().enumerate() {
        let family = family(*address);
        let bind = |Listener { port, .. }: &&Listener| {
            let id = socket_id(index, *port);
            format!("    bind {family}@{address}:{port} name tcp-{port} id {id}{transparent}")
        };
        lines.extend(listeners.iter().map(bind));
    }
    lines.extend(admission(config, process.addresses));
    let mut choices = Vec::new();
    for listener in listeners {
        let name = backend_name(listener);
        let sockets: String = (0..process.addresses.len())
            .map(|index| format!("{} ", socket_id(index, listener.port)))
            .collect();
        // Unlike `dst_port`, this needs no system call.
        let port = format!("{{ so_id {sockets}}}");
        if can_have_cordoned(listener, process) {
            // Cordoned nodes are used once they are more than half of the healthy ones.
            let all = format!("{name}{WITH_CORDONED}");
            let too_few = format!("{{ nbsrv({name}),mul(2),sub(sess.healthy) lt 0 }}");
            lines.push(format!(
                "    tcp-request session set-var(sess.healthy) nbsrv({all}) if {port}"
            ));
            choices.push(format!("    use_backend {all} if {port} {too_few}"));
        }
        choices.push(format!("    use_backend {name} if {port}"));
    }
    if let Some(machine) = process
        .shared_machine
        .filter(|_| config.tuning.connection_logs && process.version.can_limit_logs())
    {
        lines.extend(connection_log(machine.log_tag));
    }
    lines.extend(choices);
    lines
}

/// The ID of the socket on this port of the balancer's address with this index.
fn socket_id(address_index: usize, port: u16) -> usize {
    (address_index << 16) + usize::from(port)
}

/// Logs connections, sampled to `MOST_LOGGED`. The journal's own rate limit is not enough, since it
/// passes every line on to a syslog daemon.
fn connection_log(tag: &str) -> Vec<String> {
    let is_left_out = format!("{{ rand(1000),mul(txn.rate) gt {} }}", 1000 * MOST_LOGGED);
    vec![
        "    log /dev-log daemon info".into(),
        format!("    log-tag {tag}"),
        r#"    log-format "client=%ci:%cp listener=%fi:%fp node=%si:%sp bytes_in=%U bytes_out=%B duration_ms=%Tt end=%ts""#.into(),
            "    stick-table type integer size 1 store conn_rate(10s)".into(),
            "    tcp-request session track-sc0 int(1)".into(),
            "    tcp-request content set-var(txn.rate) sc0_conn_rate".into(),
            format!("    tcp-request content set-log-level silent if {is_left_out}"),
]
}

/// The source range rules. Each is tied to a destination address of its family, since HAProxy
/// matches some clients against ranges of the other family.
fn admission(config: &Config, addresses: &[IpAddr]) -> Vec<String> {
    let ranges = &config.source_ranges;
    let mut lines = Vec::new();
    for address in addresses {
        let destination = match address.is_unspecified() {
            true => String::new(),
            false => format!(" {{ dst {address} }}"),
        };
        let ranges = (ranges.iter()).filter(|it| it.addr().is_ipv4() == address.is_ipv4());
        lines.extend(ranges.map(|range| {
            format!("    tcp-request connection accept if{destination} {{ src {range} }}")
        }));
    }
    lines.extend((!ranges.is_empty()).then(|| "    tcp-request connection reject".into()));
    lines
}

/// A backend section. With no servers it closes each connection, which is how a listener is parked.
fn backend(name: &str, listener: &Listener, tuning: &Tuning) -> Vec<String> {
    let mut lines = vec![format!("\nbackend {name}")];
    if listener.health_check_port.is_some() {
        lines.push("    option httpchk GET /healthz".into());
        lines.push("    http-check expect status 200".into());
    }
    let send = match tuning.proxy_protocol_v2 {
        true => "send-proxy-v2",
        false => "send-proxy",
    };
    let check = match (listener.proxy_protocol, listener.health_check_port) {
        (false, None) => "check".into(),
        (true, None) => format!("{send} check check-send-proxy"),
        (false, Some(port)) => format!("check port {port}"),
        // A check on a port of its own sends no PROXY header.
        (true, Some(port)) => format!("{send} check port {port}"),
    };
    let timing = [
        tuning.check_interval.map(|it| format!(" inter {}s", it.0)),
        tuning.healthy_threshold.map(|it| format!(" rise {it}")),
        tuning.unhealthy_threshold.map(|it| format!(" fall {it}")),
    ];
    let timing: String = timing.into_iter().flatten().collect();
    lines.push(format!("    default-server {check}{timing}"));
    lines
}

fn servers(listener: &Listener, weight: impl Fn(&Backend) -> u16) -> Vec<String> {
    let mut ids = BTreeSet::new();
    let line = |backend: &Backend| {
        let (name, family) = (server_name(backend), family(backend.address));
        let (id, weight) = (server_id(&name, &mut ids), weight(backend));
        let remark = match backend.role {
            Role::WithoutPod => " # without a pod",
            Role::Serving | Role::Cordoned => "",
        };
        format!("{SERVER}{name} {family}@{name} id {id} weight {weight}{remark}")
    };
    listener.backends.iter().map(line).collect()
}

/// The address prefix that tells HAProxy the IP family.
fn family(address: IpAddr) -> &'static str {
    match address {
        IpAddr::V4(_) => "ipv4",
        IpAddr::V6(_) => "ipv6",
    }
}

/// An ID derived from the server's name, which fixes its place on the hash ring. IDs by position
/// would move most clients whenever a backend came or went.
fn server_id(name: &str, taken: &mut BTreeSet<u32>) -> u32 {
    let first = (digest::number(name.as_bytes()) >> 40) as u32;
    (0..SERVER_IDS)
        .map(|step| (first + step) % SERVER_IDS + 1)
        .find(|id| taken.insert(*id))
        .unwrap_or_default()
}
