//! Nodes that are kept out of every balancer, because the cloud refuses them or their server is
//! gone.

use std::{cell::LazyCell, collections::BTreeSet, net::IpAddr, time::Duration};

use tokio::time::Instant;

use super::Cache;
use crate::{
    api::objects::{Key, Node},
    controllers::cluster::Cluster,
    model::NodeAddress,
    plan::{account::ServerIndex, members::Unusable},
    runtime::lock,
};

/// The cloud may have rejected the write for another reason, so the node gets another try.
const LONGEST_EXCLUSION: Duration = Duration::from_secs(6 * 3_600);

impl Cluster {
    pub async fn leave_out(&self, name: &str, why: Unusable) {
        let node = self.cache.world().nodes.get(&Key::new("", name)).cloned();
        let Some(node) = node else {
            return;
        };
        let before = lock(&self.cache.unusable).insert(name.into(), (why, Instant::now()));
        if before.is_none() {
            self.cache.publish_members();
            if let Some(warning) = why.warning(name) {
                self.record(&*node, &warning).await;
            }
        }
    }
}

impl Cache {
    /// Takes back the nodes that have a server in this list.
    pub fn readmit_listed(&self, servers: &ServerIndex) {
        let addresses = servers.values().flat_map(|it| &it.addresses);
        let known = LazyCell::new(|| {
            addresses
                .filter_map(NodeAddress::ip)
                .collect::<BTreeSet<_>>()
        });
        self.readmit(|node, why, _| {
            // A node whose server is gone stays out, since a new server can have its old address.
            why != Unusable::ServerGone
                && node
                    .ips(self.policy.capabilities.backend_addresses)
                    .find(IpAddr::is_ipv4)
                    .is_some_and(|it| known.contains(&it))
        });
    }

    pub fn readmit_after_a_while(&self) {
        self.readmit(|_, _, since| since.elapsed() >= LONGEST_EXCLUSION);
    }

    fn readmit(&self, is_usable: impl Fn(&Node, Unusable, Instant) -> bool) {
        let (world, mut unusable) = (self.world(), lock(&self.unusable));
        let before = unusable.len();
        unusable.retain(|name, (why, since)| {
            let is_back = |node: &Node| {
                *why == Unusable::ServerGone && node.is_ready() || is_usable(node, *why, *since)
            };
            (world.nodes.get(&Key::new("", name))).is_some_and(|node| !is_back(node))
        });
        if unusable.len() < before {
            self.start_batch();
        }
    }
}
