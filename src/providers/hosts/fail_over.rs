//! Which host is active, and why that has changed.

use std::{net::IpAddr, time::Duration};

use tokio::time::Instant;

use super::view::HostView;
use crate::model::ActiveHost;

/// How long a fail-over's event waits, so that the former active host can report its reason.
const SETTLING_TIME: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct FailOvers {
    /// The last host that was the only active one.
    last: Option<ActiveHost>,
    /// A different host that is the only active one now, and since when.
    next: Option<(IpAddr, Instant)>,
    pub count: u64,
}

impl FailOvers {
    /// Takes in a survey. Returns the active host, if there is exactly one.
    pub fn observe(&mut self, hosts: &[HostView], now: Instant) -> Option<ActiveHost> {
        let mut active = hosts.iter().filter(|it| it.report.active);
        let (Some(HostView { address, .. }), None) = (active.next(), active.next()) else {
            self.next = None;
            // If the same host becomes active again, that is not a fail-over to report.
            self.last.iter_mut().for_each(|it| it.fail_over = None);
            return None;
        };
        let address = *address;
        let fail_over = None;
        let last = self.last.get_or_insert(ActiveHost { address, fail_over });
        self.next.take_if(|(next, _)| *next != address);
        if last.address == address {
            return Some(last.clone());
        }
        let (_, since) = *self.next.get_or_insert((address, now));
        if now - since < SETTLING_TIME {
            return None;
        }
        let former = last.address;
        let cause = cause(hosts.iter().find(|it| it.address == former));
        let message = format!("host {address} has taken over from host {former}, which {cause}");
        tracing::warn!(from = %former, to = %address, "fail-over: {message}");
        (last.address, last.fail_over) = (address, Some(message));
        (self.next, self.count) = (None, self.count + 1);
        Some(last.clone())
    }

    pub fn is_settling(&self) -> bool {
        self.next.is_some()
    }
}

/// Completes "host X, which ...".
fn cause(former: Option<&HostView>) -> String {
    let Some(host @ HostView { report, .. }) = former else {
        return "is no longer listed".into();
    };
    let mut impairments = [&report.yielded_for, &report.impairments].into_iter();
    if host.read_error.is_some() {
        "does not answer".into()
    } else if let Some(impairments) = impairments.find(|it| !it.is_empty()) {
        impairments.join(" and ")
    } else if report.is_on_standby {
        // A reboot erases what the host yielded for, and leaves its standby.
        "was put on standby".into()
    } else if let Some(fault) = report.faults.first() {
        format!("has a fault: {fault}")
    } else if host.is_lagging {
        "has missed a change".into()
    } else {
        "sent no adverts for a moment, as at a reboot or a restart of keepalived".into()
    }
}
