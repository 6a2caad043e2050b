//! The VRRP instances of one host: one for each network on which the hosts can hear each other.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::{
    model::Family,
    providers::hosts::{
        layout::Layout,
        placement::{Links, Placement, Span},
    },
};

pub struct Instance<'a> {
    pub name: String,
    pub interface: &'a str,
    /// The host's own address there.
    pub source: IpAddr,
    pub peers: Vec<IpAddr>,
    /// The address in its adverts.
    pub anchor: IpAddr,
}

/// The first instance runs between the hosts' listed addresses.
pub fn of<'a>(
    layout: &'a Layout,
    spans: &'a [Span],
    host: IpAddr,
    links: &'a Links,
) -> Vec<Instance<'a>> {
    let mut instances = vec![Instance {
        name: "mooring".into(),
        interface: &links.listed,
        source: host,
        peers: (layout.hosts.keys().copied().filter(|it| *it != host)).collect(),
        anchor: layout.anchor(),
    }];
    for (address, placement) in links.samples(spans) {
        let interface = links.interface(address, placement, layout.interface.as_deref());
        if instances.iter().all(|it| it.interface != interface) {
            instances.extend(secondary_instance(
                layout, address, placement, host, interface,
            ));
        }
    }
    instances[1..].sort_by_key(|it| it.interface);
    instances
}

/// An instance on the network of this address, so that a host which is cut off on its main network
/// still hears that another is active. Hosts may name the interface differently, and one with no
/// known address there is left out. All such instances use the same anchor, each on its own
/// interface, so a change of the pools does not change it.
fn secondary_instance<'a>(
    layout: &Layout,
    address: IpAddr,
    placement: &Placement,
    host: IpAddr,
    interface: &'a str,
) -> Option<Instance<'a>> {
    let known = layout.hosts.iter().filter_map(|(host, links)| {
        let interface = links.interface(address, placement, layout.interface.as_deref());
        Some((host, links.sources.get(interface)?))
    });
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
        name: format!("mooring-{interface}"),
        interface,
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
    use crate::providers::hosts::tests::settings;

    /// The source and the peers of the first host's second instance, given each host's addresses.
    fn second_of(hosts: &[&str]) -> Option<String> {
        let listed = (2..).map(|last| IpAddr::from([192, 0, 2, last]));
        let own = |text: &&str| Vec::from_iter(text.split(' ').flat_map(str::parse));
        let links = |own: Vec<_>| Links {
            listed: "eth0".into(),
            sources: (Some(("eth1".into(), own)).into_iter())
                .filter(|(_, it)| !it.is_empty())
                .collect(),
            ..Links::default()
        };
        let layout = Layout {
            hosts: listed.zip(hosts.iter().map(own).map(links)).collect(),
            interface: Some("eth1".into()),
            ..Layout::default()
        };
        let spans = Span::of_pools(&settings("10.0.0.9").pools);
        let host = [192, 0, 2, 2].into();
        let instances = of(&layout, &spans, host, &layout.hosts[&host]);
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
