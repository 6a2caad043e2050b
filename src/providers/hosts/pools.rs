//! The pools, as users write them.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    ops::RangeInclusive,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ipnet::IpNet;

use super::{
    named_pools,
    settings::{Machine, items},
};
use crate::{
    api::validate::quoted,
    model::{
        Family,
        addresses::{DEFAULT_POOL, Pool, Pools},
    },
};

/// From the values of `--hosts-pools` and `--hosts-address-pools`.
pub fn of_flags(plain: &str, named: &str, machines: &[Machine]) -> Result<Pools> {
    let named =
        named_pools::parse(named).map_err(|error| anyhow!("--hosts-address-pools: {error}"))?;
    let mut pools = Pools::default();
    if items(plain).next().is_some() || named.is_empty() {
        pools = parse(plain).map_err(|error| anyhow!("--hosts-pools: {error}"))?;
    }
    let own = |pool: &Pool| {
        let address = machines
            .iter()
            .find(|it| pool.contains(it.address))?
            .address;
        Some(format!(
            "holds {address}, which is a machine's own address: give a range without it"
        ))
    };
    if let Some(fault) = pools.iter().find_map(own) {
        bail!("--hosts-pools {fault}");
    }
    let has_plain = !pools.0.is_empty();
    for pool in named {
        let clashes = || pools.iter().find_map(|it| clash(&pool, it, has_plain));
        if let Some(fault) = clashes().or_else(|| own(&pool)) {
            bail!("--hosts-address-pools: pool {:?} {fault}", pool.name);
        }
        pools.0.push(pool);
    }
    Ok(pools)
}

/// Why a pool conflicts with an earlier one. Completes the sentence "pool X ...".
fn clash(pool: &Pool, earlier: &Pool, has_plain: bool) -> Option<String> {
    let is_plain = has_plain && earlier.name == DEFAULT_POOL;
    if pool.name == earlier.name {
        return Some(match is_plain {
            true => "is what --hosts-pools lists: rename it, or give only one of the two".into(),
            false => "is listed twice: give each pool a name of its own".into(),
        });
    }
    let starts = (pool.ranges.iter().chain(&earlier.ranges)).map(|it| *it.start());
    let common = starts.filter(|it| pool.contains(*it) && earlier.contains(*it));
    let other = match is_plain {
        true => "--hosts-pools".into(),
        false => format!("pool {:?}", earlier.name),
    };
    let address = common.min()?;
    Some(format!(
        "overlaps {other}, from {address}: an address can be in one pool only"
    ))
}

pub fn parse(list: &str) -> Result<Pools> {
    Ok(Pools(vec![Pool::default_with(ranges(list)?)]))
}

pub fn ranges(list: &str) -> Result<Vec<RangeInclusive<IpAddr>>> {
    let ends: Vec<_> = list.split(['-', '–']).map(str::trim).collect();
    let ranges: Vec<_> = items(&ends.join("-")).map(range).collect::<Result<_>>()?;
    ensure!(
        !ranges.is_empty(),
        "list the addresses that balancers may have, such as 192.0.2.16-192.0.2.31,2001:db8::100/120"
    );
    Ok(ranges)
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

fn address(family: Family, number: u128) -> IpAddr {
    match family {
        Family::V4 => Ipv4Addr::from_bits(number as u32).into(),
        Family::V6 => Ipv6Addr::from_bits(number).into(),
    }
}

fn range(text: &str) -> Result<RangeInclusive<IpAddr>> {
    let unreadable = || {
        format!(
            "{} is not a CIDR, an address, or two whole addresses as FIRST-LAST",
            quoted(text)
        )
    };
    let (first, last) = match text.split_once('/') {
        Some((written, _)) => {
            let written: IpAddr = written.parse().ok().with_context(unreadable)?;
            let net: IpNet = text.parse().ok().with_context(unreadable)?;
            ensure!(
                written == net.network(),
                "{text} has host bits set: write {} for the whole network, or a range",
                net.trunc()
            );
            usable(net)
        }
        None => {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            (first.parse().ok().zip(last.parse().ok())).with_context(unreadable)?
        }
    };
    ensure!(
        first.is_ipv4() == last.is_ipv4() && first <= last,
        "{text} does not go from a lower address to a higher one of the same family"
    );
    let is_special = |it: IpAddr| {
        it.is_unspecified() || it.is_loopback() || it.is_multicast() || it != it.to_canonical()
    };
    ensure!(
        !is_special(first) && !is_special(last),
        "{text} holds addresses that a machine cannot have on a network"
    );
    Ok(first..=last)
}

/// The first and last address of a CIDR, without its network and broadcast addresses.
fn usable(net: IpNet) -> (IpAddr, IpAddr) {
    let (first, last, family) = (net.network(), net.broadcast(), Family::of(net.addr()));
    if net.max_prefix_len() - net.prefix_len() < 2 || first.is_unspecified() {
        return (first, last);
    }
    let last = number(last) - u128::from(family == Family::V4);
    (address(family, number(first) + 1), address(family, last))
}
