//! A take-over changes no traffic: what the former CCM ignored stays off until a setting is edited.
//! This *hold* is kept in the mark, as `DIGEST-FLAGS`, so that it outlives the status.

use super::Desired;
use crate::model::{Balancer, Config};

const PROXY_PROTOCOL: char = 'p';
const SOURCE_RANGES: char = 'r';

impl Desired {
    /// Whether it asks for anything that the former CCM may have ignored.
    pub fn may_need_hold(&self) -> bool {
        self.refusal.is_none() && (self.wants_proxy_protocol() || self.restricted)
    }

    pub fn hold_for(&self, running: &Config) -> Option<String> {
        let proxied = running.listeners.iter().any(|it| it.proxy_protocol);
        let flags = [
            (self.wants_proxy_protocol() && !proxied).then_some(PROXY_PROTOCOL),
            (self.restricted && running.source_ranges.is_empty()).then_some(SOURCE_RANGES),
        ];
        let flags: String = flags.into_iter().flatten().collect();
        (!flags.is_empty()).then(|| format!("{}-{flags}", self.settings_digest))
    }

    /// Takes out what the balancer's hold keeps off, unless an edit has ended the hold.
    pub fn apply_hold(&mut self, balancer: &Balancer) {
        let hold = balancer.hold().filter(|_| self.hold.is_none());
        let Some((digest, flags)) = hold.and_then(|hold| hold.split_once('-')) else {
            return;
        };
        if digest != self.settings_digest && self.refusal.is_none() {
            return;
        }
        let mut kept_off = Vec::new();
        if flags.contains(PROXY_PROTOCOL) {
            self.settings.proxy_protocol = Some(false);
            for wanted in self.listeners.iter_mut().flatten() {
                wanted.listener.proxy_protocol = false;
            }
            kept_off.push("the PROXY protocol");
        }
        if flags.contains(SOURCE_RANGES) {
            self.source_ranges.clear();
            self.restricted = false;
            kept_off.push("source ranges");
        }
        self.notes.push(format!(
            "the former CCM did not apply {}, and Mooring will once any setting is edited",
            kept_off.join(" and ")
        ));
        self.hold = hold.cloned();
        self.digest = self.compute_digest();
    }

    fn wants_proxy_protocol(&self) -> bool {
        self.served().any(|wanted| wanted.listener.proxy_protocol)
    }
}
