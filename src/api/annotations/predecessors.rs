//! The annotations of MetalLB and kube-vip, which Services still carry after a switch to Mooring.
//!
//! They are kept out of the `Table` for two reasons. A bad value in the table blocks all settings
//! of a live balancer, and the admission policy would warn of Services that those controllers still
//! serve.

use crate::api::names;

const PREFIXES: [&str; 3] = ["metallb.io/", "metallb.universe.tf/", "kube-vip.io/"];

pub const ADDRESS_ALIASES: [&str; 3] = [
    "metallb.io/loadBalancerIPs",
    "metallb.universe.tf/loadBalancerIPs",
    "kube-vip.io/loadbalancerIPs",
];
pub const POOL_ALIASES: [&str; 2] = [
    "metallb.io/address-pool",
    "metallb.universe.tf/address-pool",
];

/// MetalLB and kube-vip write these keys themselves, so they get no warning.
const RECORDS: [&str; 6] = [
    "ip-allocated-from-pool",
    "vipHost",
    "hwaddr",
    "requestedIP",
    "active-endpoint",
    "active-endpoint-ipv6",
];

pub const HOW_TO_SHARE: &str = "to share an address, declare an L4Balancer with a listener for each \
    Service, and name it in the annotation mooring.dev/balancer of each";

/// The part after the prefix, if this is a MetalLB or kube-vip key that users write.
fn name(key: &str) -> Option<&str> {
    let name = PREFIXES.iter().find_map(|it| key.strip_prefix(it))?;
    (!RECORDS.contains(&name)).then_some(name)
}

/// Whether Mooring honours the key, or has advice on it.
pub fn is_read(key: &str) -> bool {
    name(key).is_some()
}

pub fn is_alias(key: &str) -> bool {
    ADDRESS_ALIASES.contains(&key) || POOL_ALIASES.contains(&key)
}

/// The aliases of a field of `SETTINGS`.
pub fn aliases_of(field: &str) -> &'static [&'static str] {
    match field {
        "addresses" => &ADDRESS_ALIASES,
        "addressPool" => &POOL_ALIASES,
        _ => &[],
    }
}

/// What to do instead of using a key that Mooring does not honour. `shares` says that the Service
/// already uses a shared balancer, and so needs no advice on sharing.
pub fn advice(key: &str, shares: bool) -> Option<String> {
    let name = name(key).filter(|_| !is_alias(key))?.to_ascii_lowercase();
    let is_like = |meant: &str| strsim::damerau_levenshtein(&name, meant) <= 2;
    Some(match name.as_str() {
        _ if is_like("allow-shared-ip") => (!shares).then_some(HOW_TO_SHARE)?.into(),
        _ if is_like("loadbalancerips") => format!("write {}", names::ADDRESSES_ANNOTATION),
        _ if is_like("address-pool") => format!("write {}", names::POOL_ANNOTATION),
        "serviceinterface" => format!(
            "an address goes on the interface of its pool, which {} chooses",
            names::POOL_ANNOTATION
        ),
        "loadbalancerhostname" => {
            "Mooring uses no DHCP; to show a name in the status, write mooring.dev/hostname".into()
        }
        "ignore" => "to keep Mooring from a Service, give it another spec.loadBalancerClass".into(),
        "ignore-service-security" => {
            "only the Service's ports are open on its address, so list each in spec.ports".into()
        }
        "forwardupnp" | "upnp-lease-duration" => "forward the ports on the router".into(),
        _ if name.starts_with("egress") => {
            "pods do not send from a balancer's address; use the network plugin's egress gateway"
                .into()
        }
        _ => "Mooring has no such setting, so remove it".into(),
    })
}
