//! All that is known of the pools' addresses at one moment.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use jiff::Timestamp;

use super::{Freed, Grant, Pools, Probes, Reservation, Use, Uses};
use crate::model::Mark;

#[derive(Clone, Debug, Default)]
pub struct AddressBook {
    pub pools: Pools,
    /// The names of the flags that set the pools, for messages.
    pub pool_flags: String,
    pub holders: BTreeMap<IpAddr, Holder>,
    /// Deleted balancers by address, for the addresses that no later balancer has had.
    freed: BTreeMap<IpAddr, Freed>,
    /// The keys of `freed`, the earliest deletion first.
    order_of_freeing: Vec<IpAddr>,
    pub known_to_cluster: Uses,
    pub known_to_provider: Uses,
    /// `None` if addresses are not probed on the network.
    pub probes: Option<Probes>,
    pub now: Timestamp,
    reservation_period: Duration,
    /// Messages may name objects of every namespace, because the reader is the cluster's operator.
    pub reveals_all_namespaces: bool,
}

/// A live balancer.
#[derive(Clone, Debug)]
pub struct Holder {
    pub id: String,
    pub mark: Option<Mark>,
}

impl AddressBook {
    pub fn new(
        pools: Pools,
        pool_flags: String,
        reservation_period: Duration,
        now: Timestamp,
    ) -> Self {
        Self {
            pools,
            pool_flags,
            now,
            reservation_period,
            ..Self::default()
        }
    }

    /// Makes the reservation for a balancer that is deleted now.
    pub fn reserve(&self, mark: Mark, asked_for: &[IpAddr]) -> Reservation {
        Reservation::new(mark, asked_for, self.now, self.reservation_period)
    }

    pub fn hold(&mut self, holder: &Holder, addresses: &[IpAddr]) {
        for address in addresses {
            self.freed.remove(address);
            self.holders.insert(*address, holder.clone());
        }
    }

    /// Records a deleted balancer. Call it in order of deletion, and before any call of `hold`.
    pub fn free(&mut self, freed: &Freed) {
        for address in &freed.addresses {
            self.holders.remove(address);
            self.freed.insert(*address, freed.clone());
            self.order_of_freeing.push(*address);
        }
    }

    pub(super) fn freed(&self, address: IpAddr) -> Option<&Freed> {
        self.freed.get(&address)
    }

    /// The freed addresses, the earliest deletion first.
    pub(super) fn freed_addresses(&self) -> impl Iterator<Item = IpAddr> {
        (self.order_of_freeing.iter().copied()).filter(|it| self.freed.contains_key(it))
    }

    pub(super) fn reservation(&self, address: IpAddr) -> Option<&Reservation> {
        self.freed(address)?.reservation.as_ref()
    }

    /// The deleted balancers that have a reservation, expired or not, each with the addresses that
    /// nobody has taken since.
    pub fn reserved(&self) -> Vec<Freed> {
        let mut found = BTreeMap::<&String, Freed>::new();
        for (address, freed) in self.freed.iter().filter(|it| it.1.reservation.is_some()) {
            let emptied = || Freed {
                addresses: Vec::new(),
                ..freed.clone()
            };
            let entry = found.entry(&freed.id).or_insert_with(emptied);
            entry.addresses.push(*address);
        }
        found.into_values().collect()
    }

    /// The mark for a new balancer. If it revives one that had another name, the mark records that
    /// name, so that the rename can be reverted.
    pub fn mark_for(&self, grant: &Grant, mark: &Mark) -> Mark {
        let revived = (grant.addresses.iter().filter_map(|it| self.freed(*it)))
            .find(|it| Some(&it.id) == grant.revives.as_ref());
        let former = revived
            .and_then(|it| it.reservation.as_ref())
            .and_then(|last| {
                let last = &last.mark;
                match last.identity.name == mark.identity.name {
                    true => last.former.clone(),
                    false => Some(crate::digest::of(&last.identity.key().to_string())),
                }
            });
        Mark {
            former,
            ..mark.clone()
        }
    }

    pub(super) fn uses(&self, address: IpAddr) -> impl Iterator<Item = &Use> {
        (self.known_to_cluster.of(address).iter()).chain(self.known_to_provider.of(address))
    }
}
