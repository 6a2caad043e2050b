//! The known uses of an address, other than by a balancer.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;

use crate::api::objects::Key;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Use {
    /// The address of the node with this name.
    Node(String),
    /// An address of the host that `--hosts` lists by this address.
    Host(IpAddr),
    Gateway,
    /// The network or broadcast address of this subnet.
    Subnet(IpNet),
    /// Some balancer sends traffic to it.
    Backend,
    /// It is in this object's status.
    Shown(Key),
    /// This object asks for it, and has no address of its family yet.
    Wanted(Key),
    /// It is among this Service's `externalIPs`.
    External(Key),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Uses(BTreeMap<IpAddr, Vec<Use>>);

impl Uses {
    pub fn add(&mut self, address: IpAddr, usage: Use) {
        let known = self.0.entry(address).or_default();
        if !known.contains(&usage) {
            known.push(usage);
        }
    }

    pub fn retain(&mut self, address: IpAddr, stays: impl Fn(&Use) -> bool) {
        self.0.entry(address).and_modify(|it| it.retain(stays));
    }

    pub fn of(&self, address: IpAddr) -> &[Use] {
        self.0.get(&address).map_or(&[], Vec::as_slice)
    }

    pub fn of_nodes(&self) -> impl Iterator<Item = IpAddr> {
        let is_node = |usage: &Use| matches!(usage, Use::Node(_));
        (self.addresses()).filter(move |it| self.of(*it).iter().any(is_node))
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.0.keys().copied()
    }
}
