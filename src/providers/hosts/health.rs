//! Parses the output of `release/health.pl`.

use std::{collections::BTreeMap, net::SocketAddr};

use crate::{haproxy, model::Connections};

/// By the ID of the balancer.
pub type Health = BTreeMap<String, Reading>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// A backend that serves several listeners is up only if it is up for all.
    pub backends: BTreeMap<SocketAddr, bool>,
    /// `None` if its HAProxy did not answer.
    pub connections: Option<Connections>,
}

pub fn parse(output: &str) -> Health {
    let mut health = Health::new();
    for (proxy, backend, up) in haproxy::checks(output) {
        let id = proxy.split('-').next().unwrap_or_default();
        let backends = &mut health.entry(id.into()).or_default().backends;
        *backends.entry(backend).or_insert(true) &= up;
    }
    for line in output.lines() {
        let [kind, id, first, second] = line.split(' ').collect::<Vec<_>>()[..] else {
            continue;
        };
        let reading = health.entry(id.into()).or_default();
        let connections = reading.connections.get_or_insert_default();
        let draining = connections.draining.get_or_insert_default();
        let number = |text: &str| text.parse::<u32>().ok();
        match kind {
            "connections" => connections.at_limit = number(first) >= number(second),
            "draining" => draining.extend(first.parse().ok().zip(number(second))),
            _ => {}
        }
    }
    health
}
