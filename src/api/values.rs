//! Values as people type them. Each error says what is allowed.

use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use super::spec::{Algorithm, MAX_SOURCE_RANGES, Protocol};

pub type Parsed<T> = Result<T, String>;

pub fn proxy_version(text: &str) -> Parsed<u8> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "v1" => Ok(1),
        "2" | "v2" => Ok(2),
        _ => Err("1 or 2".into()),
    }
}

pub fn boolean(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("true or false".into()),
    }
}

pub fn number(text: &str, max: u32) -> Parsed<u32> {
    let number = text
        .parse()
        .ok()
        .filter(|number| (1..=max).contains(number));
    number.ok_or_else(|| format!("a whole number from 1 to {max}"))
}

pub fn algorithm(text: &str) -> Parsed<Algorithm> {
    match text
        .to_ascii_lowercase()
        .replace(['-', '_', '.', ' '], "")
        .as_str()
    {
        "roundrobin" => Ok(Algorithm::RoundRobin),
        "leastconnections" | "leastconn" => Ok(Algorithm::LeastConnections),
        "sourcehash" | "source" => Ok(Algorithm::SourceHash),
        "randomleastconnections" | "randomleastconn" => Ok(Algorithm::RandomLeastConnections),
        _ => Err("RoundRobin, LeastConnections, SourceHash or RandomLeastConnections".into()),
    }
}

/// A port with no protocol stands for that port under every protocol.
pub fn ports(text: &str) -> Parsed<Vec<(u16, Option<Protocol>)>> {
    let port = |item: &str| {
        let (port, protocol) = match item.split_once('/') {
            Some((port, protocol)) => (
                port,
                Some(serde_json::from_value(protocol.to_ascii_uppercase().into()).ok()?),
            ),
            None => (item, None),
        };
        Some((port.parse().ok().filter(|port| *port > 0)?, protocol))
    };
    let ports: Option<Vec<_>> = items(text).map(port).collect();
    ports
        .filter(|ports| !ports.is_empty())
        .ok_or_else(|| "ports, such as 80,443/TCP".into())
}

pub fn source_range(text: &str) -> Parsed<IpNet> {
    let text = text.trim();
    // Some tools read a leading zero as octal, so only the strict address parser is trusted.
    let address = text
        .split('/')
        .next()
        .and_then(|address| address.parse::<IpAddr>().ok());
    let range = if text.contains('/') {
        address.and(text.parse().ok())
    } else {
        address.map(IpNet::from)
    };
    range
        .map(|range| range.trunc())
        .ok_or_else(|| "a CIDR range, such as 203.0.113.0/24".into())
}

pub fn source_ranges(text: &str) -> Parsed<Vec<String>> {
    let ranges = items(text).map(|item| source_range(item).map(|range| range.to_string()));
    let ranges = ranges.collect::<Parsed<Vec<_>>>().ok();
    ranges
        .filter(|ranges| (1..=MAX_SOURCE_RANGES).contains(&ranges.len()))
        .ok_or_else(|| {
            format!("1 to {MAX_SOURCE_RANGES} CIDR ranges, such as 203.0.113.0/24,198.51.100.7/32")
        })
}

/// Parses one address, or one of each family. In the result, IPv4 comes first.
pub fn addresses(text: &str) -> Parsed<Vec<IpAddr>> {
    let addresses: Result<Vec<IpAddr>, _> = items(text).map(str::parse).collect();
    let mut addresses = addresses.unwrap_or_default();
    addresses.sort_unstable();
    match addresses[..] {
        [_] | [IpAddr::V4(_), IpAddr::V6(_)] => Ok(addresses),
        _ => Err("an IP address, or one of each family, such as 203.0.113.7,2001:db8::7".into()),
    }
}

fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace())
        .filter(|item| !item.is_empty())
}

pub fn identifier(text: &str) -> Parsed<String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if (1..=63).contains(&text.len()) && text.chars().all(allowed) && !text.starts_with('.') {
        return Ok(text.into());
    }
    Err("up to 63 letters, digits, hyphens, underscores and dots".into())
}

pub fn pool(text: &str) -> Parsed<String> {
    identifier(text).map(|name| name.to_ascii_lowercase())
}

/// `NAME` or `NAMESPACE/NAME`, of an object that can have a balancer.
pub fn object_reference(text: &str) -> Parsed<String> {
    let text = text.to_ascii_lowercase();
    let is_name = |name: &str| is_object_name(name) && is_label_value(name);
    let valid = match text.split_once('/') {
        Some((namespace, name)) => is_name(namespace) && !namespace.contains('.') && is_name(name),
        None => is_name(&text),
    };
    if valid {
        return Ok(text);
    }
    Err("the NAMESPACE/NAME or NAME of a Service or an L4Balancer".into())
}

pub fn cloud_name(text: &str) -> Parsed<String> {
    if (1..=255).contains(&text.chars().count()) && !text.chars().any(char::is_control) {
        return Ok(text.into());
    }
    Err("one line of up to 255 characters".into())
}

pub fn hostname(text: &str) -> Parsed<String> {
    let name = text.trim_end_matches('.').to_ascii_lowercase();
    if is_dns_name(&name) && name.parse::<IpAddr>().is_err() {
        return Ok(name);
    }
    Err("a DNS name, such as edge.example.com".into())
}

fn is_dns_name(name: &str) -> bool {
    let is_part = |part: &str| !part.is_empty() && !part.contains('_') && is_label_value(part);
    name.len() <= 253 && name.split('.').all(is_part)
}

pub fn is_object_name(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253
        && text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || "-.".contains(c))
}

pub fn is_label_value(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.is_empty()
        || text.len() <= 63
            && text.starts_with(edge)
            && text.ends_with(edge)
            && text.chars().all(|c| edge(c) || "-_.".contains(c))
}

pub fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').unwrap_or(("a", key));
    is_dns_name(prefix) && !name.is_empty() && is_label_value(name)
}

const SELECTOR: &str = "a label selector, such as role=edge,zone in (a,b)";

/// The syntax of `kubectl --selector`.
pub fn selector(text: &str) -> Parsed<LabelSelector> {
    let mut in_set = false;
    let terms = text.split(|c| {
        in_set = (in_set || c == '(') && c != ')';
        c == ',' && !in_set
    });
    let terms = terms.map(str::trim).filter(|term| !term.is_empty());
    let requirements: Option<Vec<_>> = terms.map(requirement).collect();
    requirements
        .filter(|requirements| !requirements.is_empty())
        .map(|requirements| LabelSelector {
            match_expressions: Some(requirements),
            match_labels: None,
        })
        .filter(is_valid_selector)
        .ok_or_else(|| SELECTOR.into())
}

fn requirement(term: &str) -> Option<LabelSelectorRequirement> {
    let (key, operator, values) = if let Some((head, set)) = term.split_once('(') {
        let (key, word) = head.trim().split_once(char::is_whitespace)?;
        let operator = ["In", "NotIn"]
            .into_iter()
            .find(|name| name.eq_ignore_ascii_case(word.trim()))?;
        (
            key,
            operator,
            Some(set.strip_suffix(')')?.split(',').collect()),
        )
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, "NotIn", Some(vec![value]))
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        (key, "In", Some(vec![value]))
    } else if let Some(key) = term.strip_prefix('!') {
        (key, "DoesNotExist", None)
    } else {
        (term, "Exists", None)
    };
    Some(LabelSelectorRequirement {
        key: key.trim().into(),
        operator: operator.into(),
        values: values.map(|values| {
            values
                .into_iter()
                .map(|value| value.trim().into())
                .collect()
        }),
    })
}

pub fn is_valid_selector(selector: &LabelSelector) -> bool {
    let mut labels = selector.match_labels.iter().flatten();
    let mut requirements = selector.match_expressions.iter().flatten();
    labels.all(|(key, value)| is_label_key(key) && is_label_value(value))
        && requirements.all(|term| {
            is_label_key(&term.key)
                && term
                    .values
                    .iter()
                    .flatten()
                    .all(|value| is_label_value(value))
        })
        && kube::core::Selector::try_from(selector.clone()).is_ok()
}
