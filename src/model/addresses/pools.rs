//! The addresses that balancers may have.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    ops::RangeInclusive,
};

use crate::model::Family;

/// The name of the pool that is given as a plain list of addresses.
pub const DEFAULT_POOL: &str = "default";

/// The pools, in the user's order. No address is in two of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pools(pub Vec<Pool>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    pub name: String,
    /// In the user's order. Both ends of a range are of the same IP family.
    pub ranges: Vec<RangeInclusive<IpAddr>>,
    /// The interface for its addresses. By default, the one whose subnet contains them.
    pub interface: Option<String>,
    /// The namespaces that may use the pool. `None` allows all.
    pub namespaces: Option<BTreeSet<String>>,
    /// Whether a balancer that asks for nothing can get its addresses.
    pub auto_assign: bool,
}

impl Pools {
    pub fn iter(&self) -> impl Iterator<Item = &Pool> {
        self.0.iter()
    }

    pub fn named(&self, name: &str) -> Option<&Pool> {
        self.iter().find(|it| it.name == name)
    }

    pub fn of(&self, address: IpAddr) -> Option<&Pool> {
        self.iter().find(|it| it.contains(address))
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.of(address).is_some()
    }

    pub fn has(&self, family: Family) -> bool {
        self.iter().any(|it| it.has(family))
    }
}

impl Pool {
    /// The default pool, which is open to every namespace.
    pub fn default_with(ranges: Vec<RangeInclusive<IpAddr>>) -> Self {
        Self {
            name: DEFAULT_POOL.into(),
            ranges,
            interface: None,
            namespaces: None,
            auto_assign: true,
        }
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.ranges.iter().any(|range| range.contains(&address))
    }

    pub fn has(&self, family: Family) -> bool {
        self.addresses(family).next().is_some()
    }

    pub fn admits(&self, namespace: &str) -> bool {
        (self.namespaces.as_ref()).is_none_or(|it| it.contains(namespace))
    }

    /// The number of addresses. Overlapping ranges are counted once.
    pub fn size(&self, family: Family) -> u128 {
        let ranges = self
            .ranges
            .iter()
            .filter(|it| Family::of(*it.start()) == family);
        let mut ends: Vec<_> = ranges
            .map(|it| (number(*it.start()), number(*it.end())))
            .collect();
        ends.sort_unstable();
        let (mut size, mut uncounted) = (0_u128, 0);
        for (first, last) in ends {
            let after = last.saturating_add(1);
            size = size.saturating_add(after.saturating_sub(first.max(uncounted)));
            uncounted = uncounted.max(after);
        }
        size
    }

    pub fn addresses(&self, family: Family) -> impl Iterator<Item = IpAddr> {
        (self.ranges.iter())
            .filter(move |it| Family::of(*it.start()) == family)
            .flat_map(|it| number(*it.start())..=number(*it.end()))
            .map(move |number| match family {
                Family::V4 => Ipv4Addr::from_bits(number as u32).into(),
                Family::V6 => Ipv6Addr::from_bits(number).into(),
            })
    }
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}
