//! What a Node should say, given the server behind it.

use std::{collections::BTreeMap, net::IpAddr};

use super::{
    account::{Account, ServerIndex},
    notice::Notice,
};
use crate::{
    api::{
        events::Event,
        names,
        objects::{Node, Taint},
        validate::quoted,
    },
    model::{AddressKind, NodeAddress, Server},
};

const LABELS: [[&str; 2]; 3] = [
    names::INSTANCE_TYPE_LABELS,
    names::REGION_LABELS,
    names::ZONE_LABELS,
];

/// Finds a node's server: by provider ID if it has one, else by name, else by an IP address used as
/// the name.
pub fn server_of<'a>(
    node: &Node,
    id: Option<&str>,
    servers: &'a ServerIndex,
    account: impl FnOnce() -> Account,
) -> Result<&'a Server, Notice> {
    if let Some(id) = id {
        return servers.get(id).ok_or_else(|| {
            Notice::of(
                Event::ServerNotFound,
                format!("the account has no server {id}"),
            )
        });
    }
    // The same name can exist in another account, and a provider ID taken from there would then
    // seem to prove that account.
    if account() == Account::Wrong {
        return Err(Notice::of(
            Event::AccountUnproven,
            "the account holds no server of this cluster's other nodes, so the node is not matched by name: check the credentials, or delete the Nodes whose provider IDs are mistyped or whose servers have gone",
        ));
    }
    let name = &node.metadata.name;
    let reported = reported_ips(node);
    let namesakes = || (servers.values()).filter(|server| host_names_match(name, &server.name));
    // The kubelet converts its hostname to lower case.
    let is_exact = |server: &Server| server.name.eq_ignore_ascii_case(name);
    let agrees = |server: &Server| has_any(server, &reported);
    // The strongest evidence comes first. A name that matches only without its domain is not
    // enough.
    let tests: [&dyn Fn(&Server) -> bool; 3] = [
        &|server| is_exact(server) && agrees(server),
        &agrees,
        &is_exact,
    ];
    let mut matches = (tests.iter())
        .map(|test| namesakes().filter(|it| test(it)).collect::<Vec<_>>())
        .find(|found| !found.is_empty())
        .unwrap_or_default();
    if let (true, Ok(ip)) = (matches.is_empty(), name.parse::<IpAddr>()) {
        matches.extend(servers.values().filter(|server| has_any(server, &[ip])));
    }
    let advice = "rename it, or start the kubelet with --provider-id";
    match matches[..] {
        [server] => Ok(server),
        [] => {
            let advice = namesakes().next().map_or(advice.into(), |server| {
                format!(
                    "if it is {}, start the kubelet with that server's address in --node-ip, or with --provider-id={}",
                    quoted(&server.name),
                    server.provider_id
                )
            });
            Err(Notice::of(
                Event::ServerNotFound,
                format!("no server of the account has the name or address {name}: {advice}"),
            ))
        }
        _ => {
            let ids: Vec<_> = matches
                .iter()
                .take(5)
                .map(|server| server.provider_id.as_str())
                .collect();
            Err(Notice::of(
                Event::ServerAmbiguous,
                format!(
                    "several servers match {name} ({}): {advice}",
                    ids.join(", ")
                ),
            ))
        }
    }
}

/// Whether two host names are equal, or one is the other with a domain added. Names with different
/// domains do not match.
pub fn host_names_match(a: &str, b: &str) -> bool {
    let labels = |name| str::split_terminator(name, '.');
    !a.is_empty()
        && !b.is_empty()
        && (labels(a).zip(labels(b))).all(|(a, b)| a.eq_ignore_ascii_case(b))
}

fn has_any(server: &Server, ips: &[IpAddr]) -> bool {
    let mut own = server.addresses.iter().filter_map(NodeAddress::ip);
    own.any(|ip| ips.contains(&ip))
}

/// The node's addresses as the kubelet reports them.
pub fn reported_ips(node: &Node) -> Vec<IpAddr> {
    let mut ips = provided_ips(node).unwrap_or_default();
    ips.extend(node.ips(&[AddressKind::InternalIP, AddressKind::ExternalIP]));
    ips
}

/// The node as it should be. With no server, its addresses come from the kubelet.
pub fn reconcile(node: &Node, server: Option<&Server>) -> Result<Node, Notice> {
    let mut wanted = node.clone();
    if let Some(server) = server.filter(|server| !server.addresses.is_empty()) {
        wanted.status.addresses = addresses(node, server)?;
    }
    if server.is_none() && !has_ip(node) {
        let reported = provided_ips(node)?.into_iter().map(|ip| NodeAddress {
            kind: AddressKind::InternalIP,
            address: ip.to_string(),
        });
        wanted.status.addresses.splice(0..0, reported);
    }
    let labels = &mut wanted.metadata.labels;
    if !node.has_taint(names::UNINITIALIZED_TAINT) {
        copy_beta_labels(labels);
        return Ok(wanted);
    }
    wanted
        .spec
        .taints
        .retain(|taint| taint.key != names::UNINITIALIZED_TAINT);
    let Some(server) = server else {
        return Ok(wanted);
    };
    if wanted.spec.provider_id.is_empty() {
        wanted.spec.provider_id.clone_from(&server.provider_id);
    }
    for (keys, text) in LABELS
        .iter()
        .zip([&server.instance_type, &server.region, &server.zone])
    {
        if let Some(value) = text
            .as_deref()
            .map(label_value)
            .filter(|value| !value.is_empty())
        {
            labels.extend(keys.iter().map(|key| ((*key).to_owned(), value.clone())));
        }
    }
    Ok(wanted)
}

fn has_ip(node: &Node) -> bool {
    (node.status.addresses.iter()).any(|address| address.ip().is_some())
}

/// A warning if the node has no address. It is for providers with no servers, where only the
/// kubelet can supply one.
pub fn missing_address(node: &Node) -> Option<Notice> {
    reported_ips(node).is_empty().then(|| {
        Notice::of(
            Event::NoNodeAddress,
            "the node has no IP address, so no balancer can use it: restart its kubelet with --node-ip",
        )
    })
}

/// Old CCMs set only the beta keys.
fn copy_beta_labels(labels: &mut BTreeMap<String, String>) {
    for [stable, beta] in LABELS {
        if let Some(value) = labels.get(beta).cloned() {
            labels.insert(stable.into(), value);
        }
    }
}

fn label_value(text: &str) -> String {
    let is_edge = |c: char| !c.is_ascii_alphanumeric();
    let words: Vec<_> = text
        .split(|c: char| is_edge(c) && !"-_.".contains(c))
        .filter(|word| !word.is_empty())
        .collect();
    let short: String = words
        .join("-")
        .trim_start_matches(is_edge)
        .chars()
        .take(63)
        .collect();
    short.trim_end_matches(is_edge).to_owned()
}

fn addresses(node: &Node, server: &Server) -> Result<Vec<NodeAddress>, Notice> {
    let mut listed = server.addresses.clone();
    if !listed
        .iter()
        .any(|address| address.kind == AddressKind::Hostname)
    {
        listed.extend(
            node.status
                .addresses
                .iter()
                .filter(|address| address.kind == AddressKind::Hostname)
                .cloned(),
        );
    }
    let mut chosen = Vec::new();
    for ip in provided_ips(node)? {
        let before = chosen.len();
        chosen.extend(
            listed
                .iter()
                .filter(|address| address.ip() == Some(ip))
                .cloned(),
        );
        if chosen.len() == before {
            let mut known: Vec<_> = listed
                .iter()
                .filter_map(NodeAddress::ip)
                .map(|ip| ip.to_string())
                .collect();
            known.sort_unstable();
            known.dedup();
            let message = format!(
                "the kubelet's --node-ip {ip} is not among the server's addresses: {}",
                known.join(", ")
            );
            return Err(Notice::of(Event::InvalidNodeIP, message));
        }
    }
    let provided = chosen.len();
    listed.retain(|address| !chosen.iter().any(|chosen| chosen.kind == address.kind));
    chosen.append(&mut listed);
    // Keep the current order, so that a cloud that shuffles its list does not change a node's first
    // address.
    let current = &node.status.addresses;
    let same_set =
        chosen.len() == current.len() && chosen.iter().all(|address| current.contains(address));
    let same_lead = chosen
        .iter()
        .take(provided)
        .map(NodeAddress::ip)
        .eq(current.iter().take(provided).map(NodeAddress::ip));
    Ok(if same_set && same_lead {
        current.clone()
    } else {
        chosen
    })
}

fn provided_ips(node: &Node) -> Result<Vec<IpAddr>, Notice> {
    let Some(text) = node.metadata.annotations.get(names::PROVIDED_NODE_IP) else {
        return Ok(Vec::new());
    };
    let parts = text
        .split(',')
        .map(str::trim)
        .filter(|part| !part.is_empty());
    match parts
        .map(str::parse)
        .collect::<Result<Vec<IpAddr>, _>>()
        .as_deref()
    {
        Ok([]) => Ok(Vec::new()),
        Ok([ip]) => Ok(Some(*ip)
            .filter(|ip| !ip.is_unspecified())
            .into_iter()
            .collect()),
        Ok([first, second]) if first.is_ipv4() != second.is_ipv4() => Ok(vec![*first, *second]),
        _ => Err(Notice::of(
            Event::InvalidNodeIP,
            format!(
                "annotation {}: {} is not one IP address, or two of different families",
                names::PROVIDED_NODE_IP,
                quoted(text)
            ),
        )),
    }
}

pub fn with_shutdown_taint(node: &Node, tainted: bool) -> Node {
    let mut wanted = node.clone();
    if !tainted {
        wanted
            .spec
            .taints
            .retain(|taint| taint.key != names::SHUTDOWN_TAINT);
    } else if !node.has_taint(names::SHUTDOWN_TAINT) {
        wanted.spec.taints.push(Taint {
            key: names::SHUTDOWN_TAINT.into(),
            effect: "NoSchedule".into(),
            ..Taint::default()
        });
    }
    wanted
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::values::is_label_value;

    fn server(addresses: &[(AddressKind, &str)]) -> Server {
        Server {
            provider_id: "cloud://1".into(),
            name: "node-1".into(),
            addresses: addresses
                .iter()
                .map(|(kind, address)| NodeAddress {
                    kind: kind.clone(),
                    address: address.to_string(),
                })
                .collect(),
            instance_type: Some("Dell R440 / 2 x Xeon".into()),
            region: None,
            zone: None,
            powered_off: false,
        }
    }

    fn node(provided: &str) -> Node {
        let metadata =
            json!({"name": "node-1", "annotations": {names::PROVIDED_NODE_IP: provided}});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"taints": [{"key": names::UNINITIALIZED_TAINT}]}})).unwrap()
    }

    #[test]
    fn a_name_that_differs_by_a_domain_matches_only_with_the_address() {
        let (here, there, long) = ("10.0.0.1", "10.0.0.2", "app-1.dc.example.com");
        let (absent, ambiguous) = (Err(Event::ServerNotFound), Err(Event::ServerAmbiguous));
        for (name, provided, listed, wanted) in [
            (long, here, vec![("app-1", here)], Ok("0")),
            ("app-1", here, vec![(long, here)], Ok("0")),
            (
                "app-1.dc",
                here,
                vec![("APP-1.dc.example.com.", here)],
                Ok("0"),
            ),
            (long, "", vec![("app-1", here)], absent),
            (long, there, vec![("app-1", here)], absent),
            (long, here, vec![("app-1.test.example.com", here)], absent),
            (long, here, vec![("app-10", here), ("", here)], absent),
            (long, here, vec![("app-1", there), ("app-1", here)], Ok("1")),
            ("app-1", here, vec![("app-1", there), (long, here)], Ok("1")),
            (
                "app-1",
                here,
                vec![("app-1", there), ("app-1", here)],
                Ok("1"),
            ),
            ("app-1", here, vec![(long, here), ("app-1", here)], Ok("1")),
            ("app-1", "", vec![(long, here), ("app-1", there)], Ok("1")),
            (
                "app-1",
                here,
                vec![(long, here), ("app-1.b", here)],
                ambiguous,
            ),
        ] {
            let servers = listed.iter().enumerate().map(|(id, (name, ip))| Server {
                provider_id: id.to_string(),
                name: (*name).into(),
                ..server(&[(AddressKind::InternalIP, ip)])
            });
            let servers = servers.map(|it| (it.provider_id.clone(), it)).collect();
            let mut node = node(provided);
            node.metadata.name = name.into();
            let found = server_of(&node, None, &servers, || Account::Unknown);
            let found = found.map(|it| it.provider_id.as_str());
            let wanted = wanted.map_err(|event| Notice::of(event, "").reason);
            assert_eq!(found.map_err(|it| it.reason), wanted, "{name} {listed:?}");
        }
    }

    #[test]
    fn provided_addresses_lead_and_a_shuffled_list_changes_nothing() {
        use AddressKind::{ExternalIP, Hostname, InternalIP};
        let mut server = server(&[
            (Hostname, "a"),
            (InternalIP, "10.0.0.1"),
            (InternalIP, "10.0.0.2"),
            (ExternalIP, "192.0.2.1"),
            (ExternalIP, "2001:db8::1"),
        ]);
        let listed = |node: &Node| {
            node.status
                .addresses
                .iter()
                .map(|address| address.address.clone())
                .collect::<Vec<_>>()
        };
        let single = reconcile(&node("10.0.0.2"), Some(&server)).unwrap();
        assert_eq!(
            listed(&single),
            ["10.0.0.2", "a", "192.0.2.1", "2001:db8::1"]
        );
        assert_eq!(
            single.metadata.labels[names::INSTANCE_TYPE_LABELS[0]],
            "Dell-R440-2-x-Xeon"
        );
        let dual = reconcile(&node("2001:DB8:0::1, 10.0.0.1"), Some(&server)).unwrap();
        assert_eq!(listed(&dual), ["2001:db8::1", "10.0.0.1", "a"]);
        server.addresses.reverse();
        assert_eq!(
            listed(&reconcile(&single, Some(&server)).unwrap()),
            listed(&single)
        );
        let unknown = reconcile(&node("10.9.9.9"), Some(&server)).unwrap_err();
        assert!(
            unknown
                .message
                .ends_with("10.0.0.1, 10.0.0.2, 192.0.2.1, 2001:db8::1"),
            "{unknown:?}"
        );
        assert!(reconcile(&node("10.0.0.1,10.0.0.2"), Some(&server)).is_err());
    }

    #[test]
    fn any_text_becomes_a_valid_label_and_a_valid_one_is_kept() {
        let alphabet: Vec<char> = "aZ09-_. /\n\0é世:".chars().collect();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let length = [3, 8, 120][rng.usize(..3)];
            let text: String = (0..rng.usize(..length))
                .map(|_| alphabet[rng.usize(..alphabet.len())])
                .collect();
            let value = label_value(&text);
            assert!(is_label_value(&value), "{text:?} gave {value:?}");
            assert!(
                !is_label_value(&text) || value == text,
                "{text:?} gave {value:?}"
            );
        }
    }
}
