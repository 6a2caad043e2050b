//! What `scripts/survey.sh` tells of a host.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use ipnet::IpNet;

use super::settings::{Machine, is_interface_name};
use crate::{haproxy::Version, model::error::one_line};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub lacks_programs: bool,
    /// The one that has the machine's address.
    pub interface: Option<String>,
    /// It has the balancers' addresses.
    pub active: bool,
    /// TCP ports that another program holds on every address.
    pub held_ports: BTreeSet<u16>,
    /// Each with its interface.
    pub subnets: Vec<(String, IpNet)>,
    pub free_memory_kib: u64,
    pub cores: u32,
    /// How many files one process may open.
    pub file_limit: Option<u64>,
    pub haproxy: Version,
    /// The balancers whose HAProxy did not load its file, by ID.
    pub failures: BTreeMap<String, Failure>,
    /// The balancers that get no new flow, since their namespace has its share of them.
    pub over_share: BTreeSet<String>,
    /// The digest of the release that it has.
    pub release: String,
    /// What keeps it from serving that release as it was sent.
    pub faults: Vec<String>,
    /// Empty if it has no ledger.
    pub ledger_digest: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// Otherwise it runs on with an earlier file.
    pub is_stopped: bool,
    pub why: String,
}

impl Report {
    pub fn has_stopped(&self, id: &str) -> bool {
        self.failures.get(id).is_some_and(|it| it.is_stopped)
    }

    /// With the text of the ledger, which is sent only if its digest is news.
    pub fn parse<'a>(output: &'a str, machine: &Machine) -> (Self, Option<&'a str>) {
        let (mut report, mut ledger) = (Self::default(), None);
        // Were it taken while sshd restarts, nobody could log in again.
        report.held_ports.insert(machine.port);
        let mut wildcards = BTreeSet::new();
        for line in output.lines() {
            let (key, value) = line.split_once(' ').unwrap_or((line, ""));
            let (subject, detail) = value.split_once(' ').unwrap_or_default();
            match key {
                "lacks" => report.lacks_programs = true,
                "interface" if is_interface_name(value) => report.interface = Some(value.into()),
                "active" => report.active = true,
                "listens"
                    if value.parse() == Ok(SocketAddr::new(machine.address, machine.port)) =>
                {
                    report.held_ports.remove(&machine.port);
                }
                "listens" => wildcards.extend(wildcard_port(value)),
                "subnet" => {
                    let subnet = detail.parse().map(|it: IpNet| (subject.into(), it.trunc()));
                    report.subnets.extend(subnet);
                }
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
        report.held_ports.extend(wildcards);
        (report, ledger)
    }
}

fn wildcard_port(socket: &str) -> Option<u16> {
    let (address, port) = socket.rsplit_once(':')?;
    let address = address.split('%').next()?;
    (port.parse().ok()).filter(|_| matches!(address, "*" | "0.0.0.0" | "[::]"))
}
