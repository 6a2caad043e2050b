//! The balancers' traffic, from what `release/Traffic.pm` has counted on each host.

use std::{collections::BTreeMap, net::IpAddr};

use super::ledger::Ledger;
use crate::model::{Counters, Meter, Protocol, Traffic};

/// Shows only the active host's traffic, counted from when it took over. Its own counters include
/// its earlier periods as the active host, which would look like a burst.
#[derive(Default)]
pub struct Meters {
    /// By host, and by the balancer's ID.
    meters: BTreeMap<IpAddr, BTreeMap<String, Meter>>,
    last_active: Option<IpAddr>,
}

impl Meters {
    /// Records a host's counters, and returns the totals of the balancers that it reported.
    pub fn record(
        &mut self,
        host: IpAddr,
        is_active: bool,
        text: &str,
        ledger: &Ledger,
    ) -> BTreeMap<String, Traffic> {
        let first = match self.meters.contains_key(&host) {
            true => Meter::from_zero(),
            false => Meter::default(),
        };
        let readings = parse(text);
        // A host that has balancers but reports none has not counted lately, so this is not a
        // baseline.
        if readings.is_empty() && ledger.live().next().is_some() {
            return BTreeMap::new();
        }
        let meters = self.meters.entry(host).or_default();
        meters.retain(|id, _| ledger.record(id).is_some());
        if is_active && self.last_active.replace(host) != Some(host) {
            meters.values_mut().for_each(|it| it.totals.clear());
        }
        let since = text.lines().find_map(|it| it.strip_prefix("since "));
        let mut traffic = BTreeMap::new();
        for (id, reading) in readings {
            let meter = meters.entry(id.clone()).or_insert_with(|| first.clone());
            meter.record(since.unwrap_or_default(), reading);
            traffic.insert(id, meter.totals.clone());
        }
        traffic
    }
}

fn parse(text: &str) -> BTreeMap<String, Traffic> {
    let mut balancers = BTreeMap::<String, Traffic>::new();
    for (id, listener, counters) in text.lines().filter_map(row) {
        (balancers.entry(id.into()).or_default()).insert(listener, counters);
    }
    balancers
}

fn row(line: &str) -> Option<(&str, (u16, Protocol), Counters)> {
    let mut words = line.split(' ');
    let id = words.next()?;
    let protocol = match words.next()? {
        "UDP" => Protocol::Udp,
        _ => Protocol::Tcp,
    };
    let port = words.next()?.parse().ok()?;
    let mut number = || words.next()?.parse().ok();
    let counters = Counters {
        open: number()?,
        connections: number()?,
        bytes_in: number()?,
        bytes_out: number()?,
        denied: number()?,
        unserved: number()?,
        reset: number()?,
    };
    Some((id, (port, protocol), counters))
}
