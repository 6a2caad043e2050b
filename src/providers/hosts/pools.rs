//! The pools, as users write them.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    ops::RangeInclusive,
};

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;

use super::settings::items;
use crate::{
    api::validate::quoted,
    model::{
        Family,
        addresses::{Pool, Pools},
    },
};

pub fn parse(list: &str) -> Result<Pools> {
    let ends: Vec<_> = list.split(['-', '–']).map(str::trim).collect();
    let ranges: Vec<_> = items(&ends.join("-")).map(range).collect::<Result<_>>()?;
    ensure!(
        !ranges.is_empty(),
        "list the addresses that balancers may have, such as 192.0.2.16-192.0.2.31,2001:db8::100/120"
    );
    Ok(Pools(vec![Pool::for_everybody(ranges)]))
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

/// Without the addresses that mean the network itself, or all of it.
fn usable(net: IpNet) -> (IpAddr, IpAddr) {
    let (first, last, family) = (net.network(), net.broadcast(), Family::of(net.addr()));
    if net.max_prefix_len() - net.prefix_len() < 2 || first.is_unspecified() {
        return (first, last);
    }
    let last = number(last) - u128::from(family == Family::V4);
    (address(family, number(first) + 1), address(family, last))
}
