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
        let flags = [
            self.wants_proxy_protocol().then_some(PROXY_PROTOCOL),
            self.restricted.then_some(SOURCE_RANGES),
        ];
        let flags: String = flags
            .into_iter()
            .flatten()
            .filter(|flag| !is_running(*flag, running))
            .collect();
        (!flags.is_empty()).then(|| format!("{}-{flags}", self.settings_digest))
    }

    /// Without what the balancer's hold keeps off. `None` if it has no hold, or an edit has ended
    /// it. A setting that is running stays on: the former CCM may have turned it on since.
    pub fn under_hold(&self, balancer: &Balancer, running: Option<&Config>) -> Option<Self> {
        let (digest, flags) = balancer.hold()?.split_once('-')?;
        if digest != self.settings_digest && self.refusal.is_none() {
            return None;
        }
        let is_off = |flag: &char| running.is_none_or(|running| !is_running(*flag, running));
        let flags: String = flags.chars().filter(is_off).collect();
        if flags.is_empty() {
            return None;
        }
        let (mut held, mut kept_off) = (self.clone(), Vec::new());
        if flags.contains(PROXY_PROTOCOL) {
            held.settings.proxy_protocol = Some(false);
            for wanted in held.listeners.iter_mut().flatten() {
                wanted.listener.proxy_protocol = false;
            }
            kept_off.push("the PROXY protocol");
        }
        if flags.contains(SOURCE_RANGES) {
            held.source_ranges.clear();
            held.restricted = false;
            kept_off.push("source ranges");
        }
        held.notes.push(format!(
            "the old CCM did not apply {}, and Mooring will do so once any setting is edited",
            kept_off.join(" and ")
        ));
        held.hold = Some(format!("{digest}-{flags}"));
        Some(held.with_digest())
    }

    fn wants_proxy_protocol(&self) -> bool {
        self.served().any(|wanted| wanted.listener.proxy_protocol)
    }
}

fn is_running(flag: char, running: &Config) -> bool {
    match flag {
        PROXY_PROTOCOL => running.listeners.iter().any(|it| it.proxy_protocol),
        _ => !running.source_ranges.is_empty(),
    }
}
