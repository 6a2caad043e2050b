//! Replies from the stats socket.

use std::{collections::BTreeMap, net::SocketAddr};

use super::directives::WITH_CORDONED;
use crate::model::{Protocol, Traffic};

/// The worker that answered `show info`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Worker {
    pub pid: String,
    pub description: String,
    pub at_limit: bool,
}

pub fn worker(info: &str) -> Option<Worker> {
    let field = |name: &str| {
        let mut values = info.lines().filter_map(|line| line.strip_prefix(name));
        values.next().map(|value| value.trim().to_owned())
    };
    let number = |name| field(name)?.parse::<u32>().ok();
    Some(Worker {
        at_limit: (number("CurrConns:").zip(number("Maxconn:")))
            .is_some_and(|(open, limit)| open >= limit),
        pid: field("Pid:")?,
        description: field("description:").unwrap_or_default(),
    })
}

/// From `show stat`. A backend that serves several listeners is up only if it is up for all.
pub fn health(table: &str) -> BTreeMap<SocketAddr, bool> {
    let mut health = BTreeMap::new();
    for (_, backend, up) in checks(table) {
        *health.entry(backend).or_insert(true) &= up;
    }
    health
}

/// From `show stat`: for each server that has been checked, its proxy's name, its address, and
/// whether it is up.
pub fn checks(table: &str) -> impl Iterator<Item = (&str, SocketAddr, bool)> {
    let mut lines = table.lines();
    let heading = lines.next().unwrap_or_default();
    let column = |name| heading.split(',').position(|title| title == name);
    let columns = [
        Some(0),
        column("svname"),
        column("status"),
        column("check_status"),
    ];
    lines.filter_map(move |line| {
        let [proxy, name, status, check] = columns.map(|column| line.split(',').nth(column?));
        // A server in maintenance has left the pool, and stays only for its open connections.
        if status?.starts_with("MAINT") || proxy?.ends_with(WITH_CORDONED) {
            return None;
        }
        let up = !status?.starts_with("DOWN");
        // A star marks a check in progress, and is followed by the last result.
        let unchecked = matches!(check?.trim_start_matches(['*', ' ']), "" | "INI" | "UNK");
        Some((proxy?, backend(name?)?, up)).filter(|_| !(up && unchecked))
    })
}

/// From `show stat`. A listener has a row for each of its sockets, and one for each of its backends.
pub fn traffic(table: &str) -> Traffic {
    let mut lines = table.lines();
    let titles: Vec<_> = lines.next().unwrap_or_default().split(',').collect();
    let mut traffic = Traffic::new();
    for line in lines {
        let cells: Vec<_> = line.split(',').collect();
        let (name, is_backend) = match cells[..] {
            [proxy, "BACKEND", ..] => (proxy, true),
            [_, socket, ..] => (socket, false),
            _ => continue,
        };
        let port = name
            .strip_prefix("tcp-")
            .and_then(|it| it.split('-').next()?.parse().ok());
        let Some(port) = port else {
            continue;
        };
        let add = |sum: &mut u64, title| {
            let cell = cells.iter().zip(&titles).find(|(_, it)| **it == title);
            *sum = sum.saturating_add(cell.and_then(|(it, _)| it.parse().ok()).unwrap_or(0));
        };
        let counters = traffic.entry((port, Protocol::Tcp)).or_default();
        if is_backend {
            add(&mut counters.unserved, "econ");
            add(&mut counters.reset, "srv_abrt");
        } else {
            add(&mut counters.open, "scur");
            add(&mut counters.connections, "stot");
            add(&mut counters.bytes_in, "bin");
            add(&mut counters.bytes_out, "bout");
            add(&mut counters.denied, "dcon");
        }
    }
    traffic
}

fn backend(name: &str) -> Option<SocketAddr> {
    let (address, port) = name.rsplit_once(':')?;
    Some(SocketAddr::new(address.parse().ok()?, port.parse().ok()?))
}
