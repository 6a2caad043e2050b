//! The VRRP instances of one host: one for each network on which the hosts can hear each other.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::{model::Family, providers::hosts::layout::Layout};

pub struct Instance<'a> {
    pub name: &'static str,
    pub interface: &'a str,
    /// The host's own address there.
    pub source: IpAddr,
    pub peers: Vec<IpAddr>,
    /// The address that its adverts name.
    pub anchor: IpAddr,
}

/// The first is between the listed addresses. `interface` has the one of this host.
pub fn of<'a>(layout: &'a Layout, host: IpAddr, interface: &'a str) -> Vec<Instance<'a>> {
    let first = Instance {
        name: "mooring",
        interface,
        source: host,
        peers: (layout.hosts.keys().copied().filter(|it| *it != host)).collect(),
        anchor: layout.anchor(),
    };
    let second = second(layout, host).filter(|it| it.interface != interface);
    [first].into_iter().chain(second).collect()
}

/// On the balancers' own network, so that a host which is cut off from the first still hears that
/// another is active. A host whose addresses there are unknown is left out.
fn second(layout: &Layout, host: IpAddr) -> Option<Instance<'_>> {
    let known = layout.hosts.iter().filter(|(_, own)| !own.is_empty());
    let of_family = |family| {
        let sources = known.clone().map(|(host, own)| {
            let source = own.iter().find(|it| Family::of(**it) == family)?;
            Some((*host, *source))
        });
        sources.collect::<Option<Vec<_>>>()
    };
    let sources = of_family(Family::V4).or_else(|| of_family(Family::V6))?;
    let (own, others): (Vec<_>, Vec<_>) = sources.into_iter().partition(|(it, _)| *it == host);
    let (_, source) = *own.first().filter(|_| !others.is_empty())?;
    let id = layout.router_id;
    Some(Instance {
        name: "mooring-second",
        interface: layout.interface.as_deref()?,
        source,
        peers: others.into_iter().map(|(_, it)| it).collect(),
        anchor: match source {
            IpAddr::V4(_) => Ipv4Addr::new(169, 254, 78, id).into(),
            IpAddr::V6(_) => Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0x78, id.into()).into(),
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The source and the peers of the first host's second instance, given each host's addresses.
    fn second_of(hosts: &[&str]) -> Option<String> {
        let listed = (2..).map(|last| IpAddr::from([192, 0, 2, last]));
        let own = |text: &&str| Vec::from_iter(text.split(' ').flat_map(str::parse));
        let layout = Layout {
            hosts: listed.zip(hosts.iter().map(own)).collect(),
            interface: Some("eth1".into()),
            ..Layout::default()
        };
        let instances = of(&layout, [192, 0, 2, 2].into(), "eth0");
        (instances.get(1)).map(|it| format!("{} {:?}", it.source, it.peers))
    }

    #[test]
    fn the_second_instance_has_a_family_that_every_known_host_has() {
        for (hosts, expected) in [
            (
                &["fe80::2 10.0.0.2", "10.0.0.3 fe80::3", ""][..],
                Some("10.0.0.2 [10.0.0.3]"),
            ),
            (&["10.0.0.2 fe80::2", "fe80::3"], Some("fe80::2 [fe80::3]")),
            (&["10.0.0.2", "fe80::3"], None),
            (&["10.0.0.2", ""], None),
            (&["", "10.0.0.3", "10.0.0.4"], None),
        ] {
            assert_eq!(second_of(hosts).as_deref(), expected, "{hosts:?}");
        }
    }
}
