//! Which addresses a balancer is to have.

mod asked;

use std::{collections::BTreeSet, net::IpAddr};

pub use asked::Asked;

use super::DesiredListener;
use crate::{
    api::objects::Key,
    model::{Balancer, Capabilities, Family},
    plan::{
        subject::Subject,
        world::{World, in_namespace},
    },
};

#[derive(Clone, Debug, Default)]
pub struct Addresses {
    pub families: Vec<Family>,
    pub asked: Asked,
    /// The addresses that its Services show. Empty if the provider cannot assign a given address.
    pub shown: Vec<IpAddr>,
}

impl Addresses {
    pub fn of(
        can: &Capabilities,
        world: &World,
        subject: &Subject,
        asked: Asked,
        listeners: &[DesiredListener],
    ) -> Self {
        let families: BTreeSet<_> = (listeners.iter())
            .flat_map(|it| it.facts.families.iter().copied())
            .chain(asked.addresses.iter().copied().map(Family::of))
            .filter(|_| can.ipv6)
            .collect();
        Self {
            families: families.into_iter().collect(),
            asked,
            shown: match can.chosen_addresses {
                true => shown_addresses(world, subject),
                false => Vec::new(),
            },
        }
    }

    /// Notes on the requested addresses or pool that the balancer does not have.
    pub fn notes(&self, balancer: &Balancer) -> impl Iterator<Item = String> {
        let held = &balancer.addresses;
        let unmet = self.asked.addresses.iter().filter_map(|chosen| {
            let kept = held.iter().find(|it| it.is_ipv4() == chosen.is_ipv4());
            let kept = kept.or(held.first().filter(|_| self.families.is_empty()))?;
            (kept != chosen)
                .then(|| format!("the balancer keeps {kept}, and cannot move to {chosen}"))
        });
        let elsewhere = (self.asked.pool.iter())
            .filter(|pool| !held.is_empty() && !balancer.pools.contains(pool))
            .map(|pool| {
                let kept: Vec<_> = held.iter().map(ToString::to_string).collect();
                let kept = kept.join(" and ");
                format!("the balancer keeps {kept}, and cannot move to pool {pool}")
            });
        unmet.chain(elsewhere).chain(self.asked.problem.clone())
    }
}

/// The addresses that the balancer's Services show. A Service that joins or leaves a shared
/// balancer still shows the address of its previous one, which is left out.
fn shown_addresses(world: &World, subject: &Subject) -> Vec<IpAddr> {
    let Key { namespace, name } = &subject.key;
    let is_declared = subject.is_declared();
    let sharing = in_namespace(&world.services, namespace)
        .map(|(_, it)| it)
        .filter(|it| is_declared && it.shared_balancer().as_ref() == Some(name));
    let is_of_last_balancer = |address: &&str| {
        in_namespace(&world.balancers, namespace).any(|(_, other)| {
            (is_declared || !other.is_mirror())
                && other.status.addresses.iter().any(|it| it == address)
        })
    };
    let shown = subject
        .service
        .iter()
        .chain(sharing)
        .flat_map(|it| it.addresses());
    let shown = shown.filter(|it| !is_of_last_balancer(it));
    shown.filter_map(|it| it.parse().ok()).collect()
}

pub fn parsed(texts: &[String]) -> impl Iterator<Item = IpAddr> {
    texts.iter().filter_map(|text| text.parse().ok())
}

#[cfg(test)]
mod tests;
