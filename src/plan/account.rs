//! Whether the credentials are for the account that this cluster runs in. With the wrong account,
//! every server and balancer would look deleted.

use std::collections::BTreeMap;

use super::node::{host_names_match, reported_ips};
use crate::{api::objects::Node, model::Server};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Account {
    /// The account holds a server of this cluster.
    Proven,
    /// Nodes have this provider's IDs, and the account holds none of their servers. Mistyped IDs
    /// look the same, but a false alarm costs less than acting on the wrong account.
    Wrong,
    Unknown,
}

/// By canonical provider ID.
pub type ServerIndex = BTreeMap<String, Server>;

pub fn judge<'a>(
    nodes: impl Iterator<Item = &'a Node>,
    servers: &ServerIndex,
    canonical_id: impl Fn(&str) -> Option<String>,
) -> Account {
    let mut verdict = Account::Unknown;
    let mut unidentified = BTreeMap::<_, Vec<&str>>::new();
    for node in nodes {
        match canonical_id(&node.spec.provider_id) {
            Some(id) if servers.contains_key(&id) => return Account::Proven,
            Some(_) => verdict = Account::Wrong,
            // Without a provider ID, both the name and an address must match, since either alone
            // can recur in another account.
            None => {
                for ip in reported_ips(node) {
                    unidentified
                        .entry(ip)
                        .or_default()
                        .push(&node.metadata.name);
                }
            }
        }
    }
    let is_node = |server: &Server| {
        let addresses = server.addresses.iter();
        let mut names = addresses
            .filter_map(|it| unidentified.get(&it.ip()?))
            .flatten();
        names.any(|name| host_names_match(name, &server.name))
    };
    if servers.values().any(is_node) {
        Account::Proven
    } else {
        verdict
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        api::names::UNINITIALIZED_TAINT,
        model::{AddressKind, NodeAddress},
        plan::lifecycle::{Finding, assess},
    };

    fn node(id: &str, taint: &str) -> Node {
        serde_json::from_value(json!({"spec": {"providerID": id, "taints": [{"key": taint}]}}))
            .unwrap()
    }

    #[test]
    fn any_id_that_the_account_lacks_speaks_against_it() {
        let canonical = |id: &str| (!id.is_empty()).then(|| id.to_owned());
        for (node, verdict) in [
            (node("x://a", ""), Account::Wrong),
            (node("x://a", UNINITIALIZED_TAINT), Account::Wrong),
            (node("bare", ""), Account::Wrong),
            (node("", ""), Account::Unknown),
        ] {
            assert_eq!(
                judge([&node].into_iter(), &ServerIndex::new(), canonical),
                verdict
            );
        }
    }

    #[test]
    fn a_name_and_an_address_together_prove_the_account() {
        let address = |ip: &str| NodeAddress {
            kind: AddressKind::InternalIP,
            address: ip.into(),
        };
        let server = Server {
            provider_id: "x://a".into(),
            name: "App-1".into(),
            addresses: vec![address("10.0.0.1")],
            instance_type: None,
            region: None,
            zone: None,
            powered_off: false,
        };
        let list = ServerIndex::from([("x://a".into(), server)]);
        for (name, ip, verdict) in [
            ("app-1", "10.0.0.1", Account::Proven),
            ("app-1.example.com", "10.0.0.1", Account::Proven),
            ("app-1", "10.0.0.2", Account::Unknown),
            ("app-2", "10.0.0.1", Account::Unknown),
        ] {
            let mut node = node("", "");
            node.metadata.name = name.into();
            node.status.addresses = vec![address(ip)];
            assert_eq!(
                judge([&node].into_iter(), &list, |_| None),
                verdict,
                "{name} {ip}"
            );
        }
    }

    #[test]
    fn a_node_that_names_no_provider_never_looks_gone() {
        let list = ServerIndex::new();
        for (id, finding) in [("x://a", Finding::LooksGone), ("a", Finding::Nothing)] {
            assert_eq!(
                assess(&node(id, ""), "x://a", &list, true, || Account::Proven),
                finding
            );
        }
    }
}
