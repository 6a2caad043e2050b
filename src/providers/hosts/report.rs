//! Parses the output of `scripts/survey.sh`.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;

use super::{settings::is_interface_name, system};
use crate::{haproxy::Version, model::error::one_line};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub lacks_programs: bool,
    /// A sentence on which program is too old, and on the oldest version that works.
    pub unsupported: Option<String>,
    /// The interface that has the host's listed address.
    pub interface: Option<String>,
    /// The host holds the balancers' addresses.
    pub active: bool,
    /// Its keepalived runs, and is not in the state FAULT.
    pub can_take_over: bool,
    /// Why the host could not take over, or serves badly. Each completes the sentence "host X ...".
    pub impairments: Vec<String>,
    /// Its impairments, and its standby, at the moment when it last gave the addresses up.
    pub yielded_for: Vec<String>,
    /// The host serves only while no other host can.
    pub is_on_standby: bool,
    /// What an installed update waits for.
    pub pending: BTreeSet<Pending>,
    /// TCP ports that another program holds on every address.
    pub wildcard_ports: BTreeSet<u16>,
    /// TCP ports that a program holds on the machine's listed address.
    pub own_ports: BTreeSet<u16>,
    /// The host's own addresses, each with its interface. Balancers' addresses and anchors are left
    /// out.
    pub addresses: Vec<(String, IpAddr)>,
    /// Its subnets, each with its interface.
    pub subnets: Vec<(String, IpNet)>,
    /// The gateways of all its routes.
    pub gateways: Vec<IpAddr>,
    pub free_memory_kib: u64,
    pub cores: u32,
    /// How many files one process may open.
    pub file_limit: Option<u64>,
    pub haproxy: Version,
    /// The balancers whose HAProxy did not load its file, by ID.
    pub failures: BTreeMap<String, Failure>,
    /// The balancers that get no new flow, since their namespace has its share of them.
    pub over_share: BTreeSet<String>,
    pub direct: DirectReport,
    /// The digest of the release that it has.
    pub release: String,
    /// What keeps the host from serving that release as it was sent.
    pub faults: Vec<String>,
    /// Empty if it has no ledger.
    pub ledger_digest: String,
}

/// The state of direct forwarding on a host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DirectReport {
    /// A sentence on which program is too old for direct forwarding.
    pub unsupported: Option<String>,
    /// nftables has refused the rules.
    pub has_failed: bool,
    /// The table of flows has recently been full.
    pub is_full: bool,
    /// Identifies the copy of the flows that the host last made or loaded. Empty if there is none.
    pub flow_stamp: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// If false, HAProxy still runs with an earlier file.
    pub is_stopped: bool,
    pub why: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pending {
    FailOver,
    Reboot,
}

impl Pending {
    pub fn name(&self) -> &'static str {
        match self {
            Self::FailOver => "failover",
            Self::Reboot => "reboot",
        }
    }
}

impl Report {
    /// The TCP ports that no balancer can have. An SSH port counts unless sshd is seen bound to the
    /// listed address alone, since a balancer that took it during a restart of sshd would lock
    /// everyone out.
    pub fn held_ports(&self, ssh_ports: impl IntoIterator<Item = u16>) -> BTreeSet<u16> {
        let unseen = (ssh_ports.into_iter()).filter(|it| !self.own_ports.contains(it));
        unseen.chain(self.wildcard_ports.iter().copied()).collect()
    }

    /// The addresses that adverts can use on a secondary interface. Empty for the interface with
    /// the listed address.
    pub fn second_addresses(&self, interface: &str) -> Vec<IpAddr> {
        let is_second = self.interface.as_deref() != Some(interface);
        let carries_adverts = |address: &IpAddr| match address {
            IpAddr::V4(address) => !address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        let on_it = (self.addresses.iter()).filter(|(name, _)| is_second && name == interface);
        on_it.map(|(_, it)| *it).filter(carries_adverts).collect()
    }

    pub fn has_stopped(&self, id: &str) -> bool {
        self.failures.get(id).is_some_and(|it| it.is_stopped)
    }

    /// Also returns the ledger's text, which the host sends only if its digest has changed.
    pub fn parse(output: &str, address: IpAddr) -> (Self, Option<&str>) {
        let (mut report, mut ledger) = (Self::default(), None);
        for line in output.lines() {
            let (key, value) = line.split_once(' ').unwrap_or((line, ""));
            let (subject, detail) = value.split_once(' ').unwrap_or_default();
            match key {
                "lacks" => report.lacks_programs = true,
                "interface" if is_interface_name(value) => report.interface = Some(value.into()),
                "version" => {
                    let direct = &mut report.direct.unsupported;
                    *direct = direct
                        .take()
                        .or(system::too_old_for_direct(subject, detail));
                    report.unsupported = report.unsupported.or(system::too_old(subject, detail));
                }
                "direct_failed" => report.direct.has_failed = true,
                "flows_full" => report.direct.is_full = true,
                "flows" => report.direct.flow_stamp = value.into(),
                "active" => report.active = true,
                "standby" => report.is_on_standby = true,
                "yielded" => report.yielded_for.push(one_line(value)),
                "eligible" => report.can_take_over = true,
                "impaired" => report.impairments.push(one_line(value)),
                "pending" if value == "fail-over" => drop(report.pending.insert(Pending::FailOver)),
                "pending" if value == "reboot" => drop(report.pending.insert(Pending::Reboot)),
                "address" => {
                    let own = detail.parse().map(|it| (subject.into(), it));
                    report.addresses.extend(own);
                }
                "listens" => match value.parse::<SocketAddr>() {
                    Ok(it) if it.ip() == address => drop(report.own_ports.insert(it.port())),
                    _ => report.wildcard_ports.extend(wildcard_port(value)),
                },
                "subnet" => {
                    let subnet = detail.parse().map(|it: IpNet| (subject.into(), it.trunc()));
                    report.subnets.extend(subnet);
                }
                "gateway" => report.gateways.extend(value.parse::<IpAddr>()),
                "memory" => report.free_memory_kib = value.parse().unwrap_or_default(),
                "cores" => report.cores = value.parse().unwrap_or_default(),
                "files" => report.file_limit = value.parse().ok(),
                "haproxy" => report.haproxy = Version::parse(value),
                "stopped" | "outdated" => {
                    let (is_stopped, why) = (key == "stopped", one_line(detail));
                    (report.failures).insert(subject.into(), Failure { is_stopped, why });
                }
                "over_share" => drop(report.over_share.insert(subject.into())),
                "release" => report.release = value.into(),
                "fault" => report.faults.push(one_line(value)),
                "digest" => report.ledger_digest = value.into(),
                "ledger" => ledger = Some(value),
                _ => {}
            }
        }
        (report, ledger)
    }
}

fn wildcard_port(socket: &str) -> Option<u16> {
    let (address, port) = socket.rsplit_once(':')?;
    let address = address.split('%').next()?;
    (port.parse().ok()).filter(|_| matches!(address, "*" | "0.0.0.0" | "[::]"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(output: &str) -> Report {
        Report::parse(output, [192, 0, 2, 2].into()).0
    }

    #[test]
    fn a_system_that_is_too_old_is_named_with_the_oldest_that_works() {
        let report =
            parse("version keepalived Keepalived v2.0.19 (10/19,2019)\nversion Linux 5.4.0");
        assert_eq!(
            report.unsupported.unwrap(),
            "its keepalived 2.0.19 is too old: it needs 2.2 or later, and the oldest systems that work are Debian 12 and Ubuntu 22.04"
        );
    }

    #[test]
    fn a_host_tells_what_impairs_it_and_what_its_updates_wait_for() {
        let report = parse("eligible\nimpaired reaches no node\npending reboot\npending fail-over");
        assert!(report.can_take_over && !parse("").can_take_over);
        assert_eq!(report.impairments, ["reaches no node"]);
        assert_eq!(report.pending, [Pending::FailOver, Pending::Reboot].into());
    }
}
