//! What `scripts/survey.sh` tells of a host.

use std::{collections::BTreeSet, net::SocketAddr};

use super::settings::{Machine, is_interface_name};
use crate::model::error::one_line;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub lacks_programs: bool,
    /// The one that has the machine's address.
    pub interface: Option<String>,
    /// It has the balancers' addresses.
    pub active: bool,
    /// TCP ports that another program holds on every address.
    pub held_ports: BTreeSet<u16>,
    /// The digest of the release that it has.
    pub release: String,
    /// What keeps it from serving that release as it was sent.
    pub faults: Vec<String>,
    /// Empty if it has no ledger.
    pub ledger_digest: String,
}

impl Report {
    /// With the text of the ledger, which is sent only if its digest is news.
    pub fn parse<'a>(output: &'a str, machine: &Machine) -> (Self, Option<&'a str>) {
        let (mut report, mut ledger) = (Self::default(), None);
        // Were it taken while sshd restarts, nobody could log in again.
        report.held_ports.insert(machine.port);
        let mut wildcards = BTreeSet::new();
        for line in output.lines() {
            let (key, value) = line.split_once(' ').unwrap_or((line, ""));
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
