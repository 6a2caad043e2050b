//! Which of its nodes a balancer uses under `maxNodes`.

use std::{collections::BTreeSet, net::IpAddr};

use super::{Member, Members, selector};
use crate::{
    api::{objects::Key, spec::Settings},
    digest,
};

pub struct Choice<'a> {
    /// The selected nodes. The first `chosen` are the ones in use, in order of rank.
    candidates: Vec<&'a Member>,
    chosen: usize,
    /// Nodes that are about to be removed. They are used only if a `Local` Service needs them.
    departing: Vec<&'a Member>,
    /// The chosen nodes' names, to be stored for the next choice. Empty if rank alone gives the
    /// same choice.
    pub incumbents: Vec<String>,
}

impl Member {
    pub(super) fn name(&self) -> &str {
        &self.node.metadata.name
    }
}

impl Members {
    /// Chooses the `incumbents` first, then the nodes that rank highest for this balancer. A node's
    /// rank depends on no other node, so one that comes or goes displaces at most one.
    ///
    /// Ready nodes take precedence in two cases: in a first choice, which has no `incumbents`, and
    /// once over a quarter of the chosen nodes are not Ready. Fewer failures are left to the
    /// balancer's health checks, which cost no request. With UDP, which has no checks, one failure
    /// is enough. Nothing changes when a node recovers, or while no node is Ready.
    pub fn choose(
        &self,
        balancer: &Key,
        settings: &Settings,
        incumbents: Option<&[String]>,
        has_udp: bool,
    ) -> Choice<'_> {
        let matches = selector(settings);
        let mut candidates: Vec<_> = self
            .eligible
            .iter()
            .filter(|it| matches(&it.node))
            .collect();
        let chosen = (settings.max_nodes)
            .map_or(usize::MAX, |max| max as usize)
            .min(candidates.len());
        // The cluster's ID is left out, so that a restored cluster picks the same nodes.
        let salt = digest::number(format!("{}/{}", balancer.namespace, balancer.name).as_bytes());
        let rank = |member: &&Member| mix(member.hash ^ salt);
        if chosen < candidates.len() {
            let tolerated = if incumbents.is_some() && !has_udp {
                chosen / 4
            } else {
                0
            };
            let incumbents: BTreeSet<_> = incumbents
                .into_iter()
                .flatten()
                .map(String::as_str)
                .collect();
            let order = |it: &&Member| (!incumbents.contains(it.name()), rank(it));
            candidates.select_nth_unstable_by_key(chosen, order);
            if candidates[..chosen].iter().filter(|it| !it.ready).count() > tolerated {
                candidates.select_nth_unstable_by_key(chosen, |it| (!it.ready, order(it)));
            }
        }
        let (kept, others) = candidates.split_at_mut(chosen);
        kept.sort_unstable_by_key(rank);
        let (worst, best_other) = (kept.iter().map(rank).max(), others.iter().map(rank).min());
        let mut incumbents = Vec::new();
        if best_other.is_some() && best_other < worst {
            incumbents.extend(kept.iter().map(|it| it.name().to_owned()));
            incumbents.sort_unstable();
        }
        Choice {
            candidates,
            chosen,
            departing: (self.departing.iter().filter(|it| matches(&it.node))).collect(),
            incumbents,
        }
    }
}

impl<'a> Choice<'a> {
    /// All the `needed` nodes, and then chosen ones up to `maxNodes`.
    pub fn with(&self, needed: &BTreeSet<&str>) -> Vec<(&'a str, IpAddr)> {
        let is_needed = |member: &&&Member| needed.contains(member.name());
        let mut nodes: Vec<&'a Member> = Vec::new();
        if !needed.is_empty() {
            nodes.extend(self.candidates.iter().filter(is_needed));
        }
        let room = self.chosen.saturating_sub(nodes.len());
        nodes.extend(self.departing.iter().filter(is_needed));
        let others = self.candidates[..self.chosen]
            .iter()
            .filter(|it| !is_needed(it));
        nodes.extend(others.take(room));
        nodes
            .into_iter()
            .map(|it| (it.name(), it.address))
            .collect()
    }
}

/// The finaliser of SplitMix64.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
