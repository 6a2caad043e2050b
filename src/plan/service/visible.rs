//! What a new status of a Service changes for its clients.

use std::net::IpAddr;

use crate::{
    api::{events::Event, objects::Ingress, status::Change},
    plan::notice::Notice,
};

/// The changes of address and `ipMode`. A first address is not one, since it has no clients yet.
pub fn visible_changes(before: &[Ingress], after: &[Ingress]) -> Vec<Change> {
    let mode = |ingress: &[Ingress]| ingress.first().and_then(|it| it.ip_mode.clone());
    let address = (!before.is_empty()).then(|| (addresses(before), addresses(after)));
    let fields = [
        ("address", address),
        ("ipMode", mode(before).zip(mode(after))),
    ];
    let change = |(field, values): (&str, Option<(String, String)>)| {
        let (old, new) = values.filter(|(old, new)| old != new)?;
        let field = field.into();
        Some(Change { field, old, new })
    };
    fields.into_iter().filter_map(change).collect()
}

pub fn address_moved(before: &[Ingress], after: &[Ingress]) -> Option<Notice> {
    let (old, new) = (addresses(before), addresses(after));
    let message = format!(
        "the Service moves from {old} to {new}: update DNS records that still point at {old}"
    );
    let moved = !before.is_empty() && !after.is_empty() && old != new;
    moved.then(|| Notice::of(Event::AddressMoved, message))
}

fn addresses(ingress: &[Ingress]) -> String {
    // A dry run gives a planned balancer the unspecified address.
    let is_unknown = |it: &str| it.parse().is_ok_and(|it: IpAddr| it.is_unspecified());
    let shown = ingress.iter().map(Ingress::address);
    let shown: Vec<_> = shown
        .map(|it| if is_unknown(it) { "(new address)" } else { it })
        .collect();
    match shown.is_empty() {
        true => "none".into(),
        false => shown.join(", "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(ip: &str, mode: Option<&str>) -> Vec<Ingress> {
        vec![Ingress {
            ip: Some(ip.into()),
            ip_mode: mode.map(String::from),
            ..Ingress::default()
        }]
    }

    #[test]
    #[rustfmt::skip]
    fn only_what_clients_notice_is_a_change() {
        let vip = at("192.0.2.1", Some("VIP"));
        for (before, after, changes, warns) in [
            (vec![], vip.clone(), "", false),
            (at("192.0.2.1", None), vip.clone(), "", false),
            (vip.clone(), at("192.0.2.1", Some("Proxy")), "ipMode: VIP -> Proxy", false),
            (vip.clone(), at("192.0.2.2", Some("VIP")), "address: 192.0.2.1 -> 192.0.2.2", true),
            (vip.clone(), at("0.0.0.0", Some("VIP")), "address: 192.0.2.1 -> (new address)", true),
            (vip.clone(), vec![], "address: 192.0.2.1 -> none", false),
        ] {
            let found: String = visible_changes(&before, &after).iter().map(ToString::to_string).collect();
            assert_eq!((found.as_str(), address_moved(&before, &after).is_some()), (changes, warns));
        }
    }
}
