//! Nodes that are eligible in the cluster, but that the cloud cannot use.

use std::collections::{BTreeMap, BTreeSet};

use super::{Member, Members};
use crate::{
    api::events::Event,
    model::{NodeAddress, Order},
    plan::{account::ServerIndex, notice::Notice},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unusable {
    /// One balancer is testing whether the cloud accepts its write without this node.
    Suspected,
    Refused,
    ServerGone,
}

impl Unusable {
    /// Completes the sentence "3 nodes are left out for ...".
    fn cause(self) -> &'static str {
        match self {
            Self::Suspected | Self::Refused => {
                "having an address that the cloud refuses, since no server of the account has it"
            }
            Self::ServerGone => "having a server that is gone",
        }
    }

    pub fn warning(self, node: &str) -> Option<Notice> {
        let message = format!(
            "node {node} is left out of the balancers for {}",
            self.cause()
        );
        (self != Self::Suspected).then(|| Notice::of(Event::NodeLeftOut, message))
    }
}

impl Members {
    pub fn without(mut self, nodes: &BTreeMap<String, Unusable>) -> Self {
        for member in self
            .eligible
            .extract_if(.., |it| nodes.contains_key(&it.node.metadata.name))
        {
            let name = &member.node.metadata.name;
            *self.left_out.entry(nodes[name].cause().into()).or_default() += 1;
            self.unusable.insert(name.clone(), nodes[name]);
        }
        for member in (self.departing).extract_if(.., |it| nodes.contains_key(it.name())) {
            self.unusable
                .insert(member.name().into(), nodes[member.name()]);
        }
        self.parking_address =
            (self.eligible.first().map(|it| it.address)).or(self.parking_address);
        self
    }

    pub fn unusable(&self) -> &BTreeMap<String, Unusable> {
        &self.unusable
    }

    /// The nodes to leave out in a retry of this rejected order: all those that match no server of
    /// the account. Empty if the order has no such node, or if no other node would be left.
    pub fn suspects(&self, order: &Order, servers: &ServerIndex) -> BTreeMap<String, Unusable> {
        let known = servers.values().flat_map(|it| &it.addresses);
        let known: BTreeSet<_> = known.filter_map(NodeAddress::ip).collect();
        let backends = order.config.listeners.iter().flat_map(|it| &it.backends);
        let named: BTreeSet<_> = backends
            .map(|it| it.address)
            .chain(order.parking_address)
            .collect();
        let is_stranger = |it: &&Member| !known.contains(&it.address);
        let all = self.eligible.iter().chain(&self.departing);
        let strangers: Vec<_> = all.filter(is_stranger).collect();
        if self.eligible.iter().all(|it| is_stranger(&it))
            || !strangers.iter().any(|it| named.contains(&it.address))
        {
            return BTreeMap::new();
        }
        strangers
            .iter()
            .map(|it| (it.node.metadata.name.clone(), Unusable::Suspected))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        model::{AddressKind, Server},
        plan::balancer::{Write, tests::Example},
    };

    #[test]
    fn a_node_that_stays_only_for_its_local_pod_can_be_a_suspect() {
        let mut example = Example::new();
        example.service["spec"]["externalTrafficPolicy"] = "Local".into();
        example.run_pods("web", &["node-1"]);
        example.nodes[0]["spec"]["taints"] = json!([{"key": "karpenter.sh/disrupted"}]);
        let Write::Create { order } = example.settle().0.remove(0) else {
            panic!("the first write is no create");
        };
        let server = Server {
            provider_id: "x://2".into(),
            name: "node-2".into(),
            addresses: vec![NodeAddress {
                kind: AddressKind::InternalIP,
                address: "10.0.0.2".into(),
            }],
            instance_type: None,
            region: None,
            zone: None,
            powered_off: false,
        };
        let servers = ServerIndex::from([("x://2".into(), server)]);
        let suspects = example.world().members.suspects(&order, &servers);
        assert_eq!(Vec::from_iter(suspects.keys()), ["node-1"]);
    }
}
