//! Which addresses a balancer is to have.

use std::{collections::BTreeSet, net::IpAddr};

use super::DesiredListener;
use crate::{
    api::{
        objects::{Key, Service},
        spec::Settings,
        validate::quoted,
        values,
    },
    model::{Balancer, Capabilities, Family},
    plan::{
        subject::Subject,
        world::{World, in_namespace},
    },
};

#[derive(Clone, Debug, Default)]
pub struct Addresses {
    pub families: Vec<Family>,
    pub chosen: Vec<IpAddr>,
    pub pool: Option<String>,
    /// What its Services show, if the provider can give a new balancer those.
    pub shown: Vec<IpAddr>,
    /// Why the user's choice is unclear. It stops a create, and nothing else.
    pub problem: Option<String>,
}

impl Addresses {
    /// `settings` have been fitted to the provider.
    pub fn of(
        can: &Capabilities,
        world: &World,
        subject: &Subject,
        settings: &Settings,
        listeners: &[DesiredListener],
    ) -> Self {
        if !can.chosen_addresses && !can.ipv6 {
            return Self::default();
        }
        let service = subject.service.as_deref().filter(|_| can.chosen_addresses);
        let (chosen, problem) = match chosen_addresses(settings, service) {
            Ok(chosen) => (chosen, None),
            Err(problem) => (Vec::new(), Some(problem)),
        };
        let families: BTreeSet<_> = (listeners.iter())
            .flat_map(|it| it.facts.families.iter().copied())
            .chain(chosen.iter().copied().map(Family::of))
            .filter(|_| can.ipv6)
            .collect();
        Self {
            families: families.into_iter().collect(),
            chosen,
            pool: settings.address_pool.clone(),
            shown: match can.chosen_addresses {
                true => shown_addresses(world, subject),
                false => Vec::new(),
            },
            problem,
        }
    }

    /// What a balancer lacks of the user's choice.
    pub fn notes(&self, balancer: &Balancer) -> impl Iterator<Item = String> {
        let held = &balancer.addresses;
        let unmet = self.chosen.iter().filter_map(|chosen| {
            let kept = held.iter().find(|it| it.is_ipv4() == chosen.is_ipv4());
            let kept = kept.or(held.first().filter(|_| self.families.is_empty()))?;
            (kept != chosen)
                .then(|| format!("the balancer keeps {kept}, and cannot move to {chosen}"))
        });
        let elsewhere = (self.pool.iter())
            .filter(|pool| !held.is_empty() && !balancer.pools.contains(pool))
            .map(|pool| {
                let kept: Vec<_> = held.iter().map(ToString::to_string).collect();
                let kept = kept.join(" and ");
                format!("the balancer keeps {kept}, and cannot move to pool {pool}")
            });
        unmet.chain(elsewhere).chain(self.problem.clone())
    }
}

/// `loadBalancerIP` has room for one family, so the setting may add the other.
pub fn chosen_addresses(
    settings: &Settings,
    service: Option<&Service>,
) -> Result<Vec<IpAddr>, String> {
    let mut chosen: Vec<_> = parsed(&settings.addresses).collect();
    let field = service.map_or("", |it| it.spec.load_balancer_ip.trim());
    if field.is_empty() {
        return Ok(chosen);
    }
    let named = values::addresses(field).map_err(|_| {
        format!(
            "spec.loadBalancerIP: {} is not an IP address",
            quoted(field)
        )
    })?;
    for address in named {
        match chosen.iter().find(|it| it.is_ipv4() == address.is_ipv4()) {
            None => chosen.push(address),
            Some(same) if *same == address => {}
            Some(other) => {
                return Err(format!(
                    "spec.loadBalancerIP ({address}) and mooring.dev/addresses ({other}) disagree: keep one"
                ));
            }
        }
    }
    chosen.sort_unstable();
    Ok(chosen)
}

/// A Service that joins or leaves a shared balancer still shows the address of its last one, and
/// that is not to be had.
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
