//! Which address a balancer gets.

use std::{collections::BTreeSet, net::IpAddr};

use super::ledger::{Ledger, Record};
use crate::{
    api::conditions::Reason,
    model::{Family, addresses::Pools},
    providers::{Error, Result},
};

pub struct Allocator<'a> {
    pub ledger: &'a Ledger,
    pub pools: &'a Pools,
}

impl Allocator<'_> {
    /// The address, or the reason for none, for each family that the balancer lacks.
    pub fn lacking(&self, record: &Record) -> Vec<(Family, Result<IpAddr>)> {
        let mut families: BTreeSet<_> = record.config.families.iter().copied().collect();
        families.extend(record.awaited.iter().copied().map(Family::of));
        if families.is_empty() && record.addresses.is_empty() {
            let has_ipv4 = self.pools.has(Family::V4);
            families.insert(if has_ipv4 { Family::V4 } else { Family::V6 });
        }
        let of = |family, addresses: &[IpAddr]| {
            (addresses.iter().copied()).find(|it| Family::of(*it) == family)
        };
        families.retain(|family| of(*family, &record.addresses).is_none());
        let allocate = |family| match of(family, &record.awaited) {
            Some(address) => self.chosen(address),
            None => self.any(family),
        };
        families.into_iter().map(|it| (it, allocate(it))).collect()
    }

    fn in_use(&self) -> BTreeSet<IpAddr> {
        let live = self.ledger.live().flat_map(|(_, it)| &it.addresses);
        live.copied().collect()
    }

    fn not_yet_dropped(&self) -> BTreeSet<IpAddr> {
        let deleted = self.ledger.deleted();
        deleted.flat_map(|(_, it)| it).copied().collect()
    }

    fn chosen(&self, address: IpAddr) -> Result<IpAddr> {
        if !self.pools.contains(address) {
            Err(Error::Rejected(format!(
                "the address {address} is outside --hosts-pools"
            )))
        } else if self.in_use().contains(&address) {
            Err(Error::address_taken(address))
        } else if self.not_yet_dropped().contains(&address) {
            Err(Error::Busy(format!(
                "the address {address} is free once every host has dropped the balancer that had it"
            )))
        } else {
            Ok(address)
        }
    }

    /// Clients may remember an address, so one that was freed comes last.
    fn any(&self, family: Family) -> Result<IpAddr> {
        if !self.pools.has(family) {
            return Err(shortage(format!("--hosts-pools has no {family} addresses")));
        }
        let (in_use, waiting) = (self.in_use(), self.not_yet_dropped());
        let dropped = self.ledger.dropped();
        let freed = dropped.iter().flat_map(|(_, it)| *it).copied();
        let is_ours = |it: &IpAddr| Family::of(*it) == family && self.pools.contains(*it);
        let used_before: BTreeSet<_> = freed.clone().collect();
        let found = (self.pools.addresses(family))
            .filter(|it| !used_before.contains(it))
            .chain(freed.filter(is_ours))
            .find(|it| !in_use.contains(it) && !waiting.contains(it));
        found.ok_or_else(|| {
            shortage(if waiting.iter().any(is_ours) {
                format!("the {family} pool is full until every host has dropped the balancers that were deleted")
            } else {
                format!("the {family} pool is full: delete a balancer, or widen --hosts-pools")
            })
        })
    }
}

fn shortage(message: String) -> Error {
    let reason = Reason::CloudRejected;
    Error::NeedsUser { reason, message }
}
