//! What a user asks of a balancer's addresses: by our settings, by `spec.loadBalancerIP`, and by the
//! annotations of MetalLB and kube-vip.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, net::IpAddr};

use super::parsed;
use crate::{
    api::{
        annotations::predecessors::{self, ADDRESS_ALIASES, POOL_ALIASES},
        names::{ADDRESSES_ANNOTATION, POOL_ANNOTATION},
        objects::Service,
        spec::Settings,
        validate::quoted,
        values::{self, Parsed},
    },
    model::{Capabilities, Family},
};

const FIELD: &str = "spec.loadBalancerIP";

type Annotations = BTreeMap<String, String>;

#[derive(Clone, Debug, Default)]
pub struct Asked {
    /// One of each family at most, with IPv4 first.
    pub addresses: Vec<IpAddr>,
    pub pool: Option<String>,
    /// Why the user's choice is invalid or ambiguous. It blocks a create, but no update.
    pub problem: Option<String>,
    pub warnings: Vec<String>,
}

impl Asked {
    /// `service` is the one that owns the balancer.
    pub fn on(
        can: &Capabilities,
        settings: &Settings,
        annotations: &Annotations,
        service: Option<&Service>,
    ) -> Self {
        if can.chosen_addresses {
            return Self::of(settings, annotations, service);
        }
        let provider = can.name;
        let aliases = given(annotations, &ADDRESS_ALIASES).chain(given(annotations, &POOL_ALIASES));
        let idle = aliases.map(|(key, _)| {
            format!("annotation {key} has no effect: {provider} chooses the address itself")
        });
        Self {
            warnings: idle.chain(advice(annotations)).collect(),
            ..Self::default()
        }
    }

    /// Reads the request for a provider that lets users choose addresses. An invalid or conflicting
    /// alias only sets `problem`, so that a live balancer keeps its configuration.
    pub fn of(settings: &Settings, annotations: &Annotations, service: Option<&Service>) -> Self {
        let ours = |key, field| match annotations.contains_key(key) {
            true => key,
            false => field,
        };
        let mut problems = Vec::new();
        let source = ours(ADDRESSES_ANNOTATION, "spec.addresses");
        let mut found = Found::default();
        found.add_all(source, parsed(&settings.addresses));
        let field = service.map_or("", |it| it.spec.load_balancer_ip.trim());
        if !field.is_empty() {
            let named = values::addresses(field)
                .map_err(|_| format!("{FIELD}: {} is not an IP address", quoted(field)));
            if let Err(problem) = named.and_then(|it| found.merge(FIELD, it)) {
                problems.push(problem);
                found = Found::default();
            }
        }
        for (key, text) in given(annotations, &ADDRESS_ALIASES) {
            let named = read(key, text, values::addresses);
            problems.extend(named.and_then(|it| found.merge(key, it)).err());
        }
        let source = ours(POOL_ANNOTATION, "spec.addressPool");
        let mut pool = settings.address_pool.clone().map(|it| (source, it));
        for (key, text) in given(annotations, &POOL_ALIASES) {
            match (read(key, text, values::pool), &pool) {
                (Err(problem), _) => problems.push(problem),
                (Ok(name), None) => pool = Some((key, name)),
                (Ok(name), Some((_, first))) if name == *first => {}
                (Ok(name), Some((source, first))) => problems.push(format!(
                    "{key} ({name}) and {source} ({first}) disagree: keep one"
                )),
            }
        }
        Self {
            addresses: found.addresses.values().map(|it| it.1).collect(),
            pool: pool.map(|(_, name)| name),
            problem: (!problems.is_empty()).then(|| problems.join("; ")),
            warnings: (found.dhcp_warning().into_iter().chain(advice(annotations))).collect(),
        }
    }

    /// Warnings about the MetalLB and kube-vip annotations of a Service that shares this balancer.
    /// An alias that the balancer already satisfies gets none.
    pub fn unmet_by_sharing(&self, service: &Service) -> Vec<String> {
        let (name, annotations) = (&service.metadata.name, &service.metadata.annotations);
        let is_met = |address: &IpAddr| {
            address.is_unspecified()
                || self.addresses.contains(address)
                || service.addresses().any(|it| it.parse() == Ok(*address))
        };
        let addresses = given(annotations, &ADDRESS_ALIASES)
            .filter(|(_, text)| !values::addresses(text).is_ok_and(|it| it.iter().all(is_met)))
            .map(|(key, _)| (key, "spec.addresses"));
        let pools = given(annotations, &POOL_ALIASES)
            .filter(|(_, text)| match &self.pool {
                Some(pool) => !pool.eq_ignore_ascii_case(text),
                None => self.addresses.is_empty(),
            })
            .map(|(key, _)| (key, "spec.addressPool"));
        let aliases = addresses.chain(pools).map(|(key, field)| {
            format!("annotation {key} of Service {name} does not apply to the shared balancer: set {field} on its L4Balancer")
        });
        let others = annotations.keys().filter_map(|key| {
            let advice = predecessors::advice(key, true)?;
            Some(format!(
                "annotation {key} of Service {name} has no effect: {advice}"
            ))
        });
        aliases.chain(others).collect()
    }
}

/// For each IP family, the first field or annotation that names an address, and the first that asks
/// for DHCP.
#[derive(Default)]
struct Found {
    addresses: BTreeMap<Family, (&'static str, IpAddr)>,
    dhcp: BTreeMap<Family, (&'static str, IpAddr)>,
}

impl Found {
    fn add_all(&mut self, source: &'static str, addresses: impl IntoIterator<Item = IpAddr>) {
        for address in addresses {
            (self.addresses.entry(Family::of(address))).or_insert((source, address));
        }
    }

    /// To kube-vip, `0.0.0.0` and `::` mean DHCP.
    fn merge(&mut self, source: &'static str, named: Vec<IpAddr>) -> Result<(), String> {
        let (dhcp, named): (Vec<_>, Vec<_>) = named.into_iter().partition(IpAddr::is_unspecified);
        for address in &named {
            let first = self.addresses.get(&Family::of(*address));
            if let Some((other, first)) = first.filter(|(_, first)| first != address) {
                return Err(format!(
                    "{source} ({address}) and {other} ({first}) disagree: keep one"
                ));
            }
        }
        self.add_all(source, named);
        for address in dhcp {
            (self.dhcp.entry(Family::of(address))).or_insert((source, address));
        }
        Ok(())
    }

    fn dhcp_warning(&self) -> Option<String> {
        let mut dhcp = self.dhcp.iter();
        let (_, (source, address)) = dhcp.find(|(it, _)| !self.addresses.contains_key(it))?;
        Some(format!(
            "{source} ({address}) asks for DHCP, and Mooring takes addresses only from its pools: remove it, or name an address in {ADDRESSES_ANNOTATION}"
        ))
    }
}

/// Each of these keys that has a value, with that value.
fn given<'a>(
    annotations: &'a Annotations,
    keys: &'static [&'static str],
) -> impl Iterator<Item = (&'static str, &'a str)> {
    let values = (keys.iter()).filter_map(|key| Some((*key, annotations.get(*key)?.trim())));
    values.filter(|(_, text)| !text.is_empty())
}

fn read<T>(key: &str, text: &str, parse: fn(&str) -> Parsed<T>) -> Result<T, String> {
    parse(text).map_err(|allowed| format!("annotation {key}: {} is not {allowed}", quoted(text)))
}

fn advice(annotations: &Annotations) -> impl Iterator<Item = String> {
    annotations.keys().filter_map(|key| {
        let advice = predecessors::advice(key, false)?;
        Some(format!("annotation {key} has no effect: {advice}"))
    })
}
