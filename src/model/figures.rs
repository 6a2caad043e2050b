//! What a provider measures. It goes to the metrics, and never into a status.

use std::{collections::BTreeMap, net::IpAddr};

use super::{Protocol, addresses::PoolUse};

#[derive(Clone, Debug, Default)]
pub struct Figures {
    /// By the balancer's ID.
    pub traffic: BTreeMap<String, Traffic>,
    pub hosts: Vec<HostFigures>,
    pub pools: Vec<PoolUse>,
    /// The fail-overs that this process has seen. `None` if the provider has no hosts.
    pub fail_overs: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct HostFigures {
    pub address: IpAddr,
    pub is_reachable: bool,
    pub is_active: bool,
    pub is_current: bool,
    pub can_take_over: bool,
    pub is_on_standby: bool,
    /// The restarts that installed updates are waiting for.
    pub pending_updates: Vec<&'static str>,
}

/// By listener.
pub type Traffic = BTreeMap<(u16, Protocol), Counters>;

/// For UDP, a flow counts as a connection, and only flows and bytes are counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// The connections that are open now. All other counters only grow.
    pub open: u64,
    pub connections: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// Connections refused because the client is outside the source ranges.
    pub denied: u64,
    /// Connections that no backend accepted.
    pub unserved: u64,
    /// Connections that the backend broke off.
    pub reset: u64,
}

/// Adds up readings of counters that now and then start again from zero.
#[derive(Clone, Debug, Default)]
pub struct Meter {
    /// The last reading, with its source. The very first is only a baseline, since an earlier
    /// Mooring process may have reported part of it.
    last: Option<(String, Traffic)>,
    pub totals: Traffic,
}

impl Meter {
    /// A meter whose counters are known to have started at zero, so that the first reading counts
    /// in full.
    pub fn from_zero() -> Self {
        Self {
            last: Some(Default::default()),
            ..Self::default()
        }
    }

    /// `source` identifies the counters, for example by a process ID. A new source counts from
    /// zero.
    pub fn record(&mut self, source: &str, reading: Traffic) {
        let before = match self.last.take() {
            Some((earlier, traffic)) if earlier == source => traffic,
            Some(_) => Traffic::new(),
            None => reading.clone(),
        };
        self.totals.values_mut().for_each(|it| it.open = 0);
        for (listener, now) in &reading {
            let before = before.get(listener).copied().unwrap_or_default();
            let total = self.totals.entry(*listener).or_default();
            total.open = now.open;
            for (total, now, before) in [
                (&mut total.connections, now.connections, before.connections),
                (&mut total.bytes_in, now.bytes_in, before.bytes_in),
                (&mut total.bytes_out, now.bytes_out, before.bytes_out),
                (&mut total.denied, now.denied, before.denied),
                (&mut total.unserved, now.unserved, before.unserved),
                (&mut total.reset, now.reset, before.reset),
            ] {
                *total = total.saturating_add(now.checked_sub(before).unwrap_or(now));
            }
        }
        self.last = Some((source.into(), reading));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_total_grows_only_by_what_was_counted_since_the_last_reading() {
        let (mut meter, listener) = (Meter::default(), (80, Protocol::Tcp));
        for (source, connections, total) in [
            ("a", 900, 0),
            ("a", 905, 5),
            ("b", 1000, 1005),
            ("b", 1000, 1005),
            ("b", 2, 1007),
        ] {
            let counters = Counters {
                connections,
                ..Counters::default()
            };
            meter.record(source, [(listener, counters)].into());
            assert_eq!(meter.totals[&listener].connections, total);
        }
    }
}
