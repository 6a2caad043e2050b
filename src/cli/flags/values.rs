//! The values that flags take. An error says what is allowed; clap adds the flag and the value.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use ipnet::IpNet;
use kube::core::Selector;
use url::Url;

pub use crate::api::durations::{grace_period, period};
use crate::{
    api::{
        objects::Key,
        spec::MAX_CONNECTIONS,
        values::{is_label_key, is_object_name, number},
    },
    controllers::Controllers,
    providers::{DRIVERS, Driver},
};

type Parsed<T> = Result<T, String>;

const CONTROLLER_NAMES: [[&str; 2]; 4] = [
    ["cloud-node", "cloud-node-controller"],
    ["cloud-node-lifecycle", "cloud-node-lifecycle-controller"],
    ["service", "service-lb-controller"],
    ["route", "node-route-controller"],
];

/// The first mention of a controller decides; one that is not mentioned runs only with `*`.
pub(super) fn controllers(list: &[String]) -> Controllers {
    let [node, node_lifecycle, service, route] = CONTROLLER_NAMES.map(|names| {
        list.iter()
            .find(|entry| names.contains(&entry.strip_prefix('-').unwrap_or(entry)))
            .map_or_else(
                || list.iter().any(|entry| entry == "*"),
                |entry| !entry.starts_with('-'),
            )
    });
    Controllers {
        node,
        node_lifecycle,
        service,
        route,
    }
}

pub fn controller(text: &str) -> Parsed<String> {
    let entry = text.trim().to_lowercase();
    let name = entry.strip_prefix('-').unwrap_or(&entry);
    if matches!(&*entry, "" | "*") || CONTROLLER_NAMES.as_flattened().contains(&name) {
        return Ok(entry);
    }
    let names = CONTROLLER_NAMES.map(|[short, _]| short).join(", ");
    Err(format!(
        "use *, or any of {names}, with - in front to leave it out"
    ))
}

pub fn key(text: &str) -> Parsed<Key> {
    let (space, name) = text
        .split_once('/')
        .ok_or("give the namespace too, as in shop/edge")?;
    Ok(Key::new(&namespace(space)?, &object_name(name)?))
}

pub fn driver_names() -> String {
    let names: Vec<_> = DRIVERS.iter().map(|it| it.capabilities.name).collect();
    names.join(", ")
}

pub fn driver(text: &str) -> Parsed<&'static Driver> {
    let name = text.trim().to_lowercase();
    let hint = match &*name {
        "external" => " (external is the kubelet's value)",
        _ => "",
    };
    DRIVERS
        .iter()
        .find(|driver| driver.capabilities.name == name)
        .ok_or_else(|| format!("use one of {}{hint}", driver_names()))
}

pub fn boolean(text: &str) -> Parsed<bool> {
    match &*text.trim().to_lowercase() {
        "1" | "t" | "true" => Ok(true),
        "0" | "f" | "false" => Ok(false),
        _ => Err("use true or false".into()),
    }
}

pub fn connection_limit(text: &str) -> Parsed<u32> {
    number(text.trim(), MAX_CONNECTIONS).map_err(|allowed| format!("use {allowed}"))
}

pub fn listen_address(text: &str) -> Parsed<SocketAddr> {
    let parse = |(host, port): (&str, &str)| {
        let address: IpAddr = match host.trim_matches(['[', ']']) {
            "" => Ipv4Addr::UNSPECIFIED.into(),
            "localhost" => Ipv4Addr::LOCALHOST.into(),
            address => address.parse().ok()?,
        };
        Some(SocketAddr::new(address, port.parse().ok()?))
    };
    (text.trim().rsplit_once(':').and_then(parse)).ok_or_else(|| {
        "use an IP address and a port, such as 127.0.0.1:10268, [::]:10268 or :10268".into()
    })
}

pub fn path(text: &str) -> Parsed<PathBuf> {
    Ok(text.into())
}

pub fn master(text: &str) -> Parsed<String> {
    let text = text.trim();
    let url = match text {
        "" => return Ok(String::new()),
        url if url.contains("://") => Url::parse(url),
        host => Url::parse(&format!("https://{host}")),
    };
    url.ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .map(Into::into)
        .ok_or_else(|| "use a URL such as https://10.0.0.1:6443".into())
}

#[derive(Clone, Default)]
pub struct Cidrs(pub Vec<IpNet>);

pub fn cluster_cidrs(text: &str) -> Parsed<Cidrs> {
    let entries = text.split(',').map(str::trim).filter(|it| !it.is_empty());
    let ranges: Option<Vec<IpNet>> = entries.map(|entry| entry.parse().ok()).collect();
    ranges
        .filter(|ranges| match ranges.as_slice() {
            [] | [_] => true,
            [first, second] => first.addr().is_ipv4() != second.addr().is_ipv4(),
            _ => false,
        })
        .map(|ranges| Cidrs(ranges.iter().map(IpNet::trunc).collect()))
        .ok_or_else(|| "use one range such as 10.244.0.0/16, or an IPv4 and an IPv6 range".into())
}

pub fn text(text: &str) -> Parsed<String> {
    let text = text.trim();
    let fits = (1..=253).contains(&text.len()) && !text.contains(char::is_control);
    checked(text, fits, "use one line of 1 to 253 bytes")
}

pub fn cluster_id(text: &str) -> Parsed<String> {
    let id = text.trim().to_lowercase();
    let fits = id.is_empty() || is_short_name(&id);
    checked(
        &id,
        fits,
        "use the UID of that cluster's kube-system namespace",
    )
}

pub fn class(text: &str) -> Parsed<String> {
    let class = text.trim();
    let domain = class.split_once('/').map(|(domain, _)| domain);
    let fits = is_label_key(class) && domain.is_none_or(is_object_name);
    let allowed = "use a name like a label's key, such as mooring.dev/l4";
    checked(class, fits || class.is_empty(), allowed)
}

pub fn namespace(text: &str) -> Parsed<String> {
    let name = text.trim();
    let allowed = "a namespace has 1 to 63 lower-case letters, digits and hyphens";
    checked(name, is_short_name(name), allowed)
}

pub fn trusted_namespace(text: &str) -> Parsed<String> {
    match text.trim() {
        name @ ("" | "*") => Ok(name.into()),
        name => namespace(name).map_err(|allowed| format!("{allowed}; * alone stands for all")),
    }
}

pub fn object_name(text: &str) -> Parsed<String> {
    let name = text.trim();
    let allowed = "a name has 1 to 253 lower-case letters, digits, hyphens and dots";
    checked(name, is_object_name(name), allowed)
}

/// A node's name. The form `node/NAME`, which `kubectl get nodes -o name` prints, is accepted too.
pub fn node(text: &str) -> Parsed<String> {
    object_name(text.trim().strip_prefix("node/").unwrap_or(text))
}

pub fn selector(text: &str) -> Parsed<Selector> {
    let selector =
        crate::api::values::selector(text).map_err(|allowed| format!("use {allowed}"))?;
    Selector::try_from(selector).map_err(|error| error.to_string())
}

fn is_short_name(text: &str) -> bool {
    text.len() <= 63 && !text.contains('.') && is_object_name(text)
}

fn checked(text: &str, fits: bool, allowed: &str) -> Parsed<String> {
    if fits {
        Ok(text.into())
    } else {
        Err(allowed.into())
    }
}
