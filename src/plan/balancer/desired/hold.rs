//! Turning the PROXY protocol on breaks every client of a backend that does not expect it. So where
//! the old CCM ignored that setting, it stays off until the setting is edited. This *hold* is kept in
//! the mark, as a digest of the setting as it was written.

use super::Desired;
use crate::{
    api::annotations::PROXY_PORTS,
    digest,
    model::{Balancer, Config},
    plan::{subject::Subject, world::Policy},
};

/// A digest of the PROXY setting's text rather than its meaning, so that correcting `TRUE` to
/// `true` counts as an edit.
pub fn proxy_digest(policy: &Policy, subject: &Subject) -> String {
    let (spec, annotations) = (subject.spec(), subject.annotations());
    let is_proxy = |key: &str| {
        let field = policy.annotations.field_of(key);
        matches!(field, Some("proxyProtocol" | PROXY_PORTS))
    };
    let annotated = Vec::from_iter(annotations.iter().filter(|(key, _)| is_proxy(key)));
    let parts = (spec["listeners"].as_array().into_iter().flatten()).chain([&*spec]);
    let declared = Vec::from_iter(parts.filter_map(|it| it["proxyProtocol"].as_bool()));
    digest::short(&(annotated, declared))
}

impl Desired {
    /// Whether it asks for the PROXY protocol, or might once its settings can be read.
    pub fn may_need_hold(&self) -> bool {
        self.refusal.is_some() || self.served().any(|it| it.listener.proxy_protocol)
    }

    /// The desired state with the PROXY protocol held off. `None` if the balancer has no hold, or
    /// the hold has ended: by an edit, or because the old CCM has since turned the protocol on.
    pub fn under_hold(&self, balancer: &Balancer, running: Option<&Config>) -> Option<Self> {
        let stored = hold_of(balancer)?;
        // Format versions 1 and 2 stored a digest of all settings, which cannot show this edit.
        let digest = match stored.contains('-') {
            true => &self.proxy_digest,
            false => stored,
        };
        let is_edited = *digest != self.proxy_digest && self.refusal.is_none();
        if is_edited || !self.may_need_hold() || running.is_some_and(is_proxied) {
            return None;
        }
        let mut held = self.clone();
        held.hold = Some(digest.clone());
        if self.served().any(|it| it.listener.proxy_protocol) {
            held.settings.proxy_protocol = Some(false);
            (held.listeners.iter_mut().flatten()).for_each(|it| it.listener.proxy_protocol = false);
            held.notes.push("the PROXY protocol stays off, as under the old CCM: remove its setting, or edit it, as to \"true\", once the backends expect the header".into());
        }
        Some(held.with_digest())
    }
}

/// The balancer's hold on the PROXY protocol. Format versions 1 and 2 stored `DIGEST-FLAGS`, where
/// the flag `r` alone held back only the source ranges.
pub fn hold_of(balancer: &Balancer) -> Option<&String> {
    balancer.hold().filter(|it| !it.ends_with("-r"))
}

pub fn is_proxied(running: &Config) -> bool {
    running.listeners.iter().any(|it| it.proxy_protocol)
}
