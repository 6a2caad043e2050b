//! The file of each balancer's HAProxy. They travel as one, which `proxies.pl` splits.

use super::Place;
use crate::{
    haproxy::{self, Jail, Process, SharedMachine},
    providers::hosts::{ledger::Ledger, report::Report, shares},
};

const JAIL: Jail = Jail {
    user: "haproxy",
    chroot: "/var/lib/haproxy",
};
/// By default each process would have a thread for every core, and each thread takes memory.
const MOST_THREADS: u32 = 4;

/// Each after a line `#: ID NAMESPACE KIB`, where the last is the memory that it needs to start.
pub fn files(ledger: &Ledger, report: &Report, place: &Place) -> String {
    let mut text = String::new();
    for (id, record) in ledger.live() {
        let process = Process {
            addresses: &record.addresses,
            stats_socket: &format!("/run/mooring/haproxy/{id}.sock"),
            health_file: &format!("/run/mooring/haproxy/{id}.health"),
            jail: Some(JAIL),
            version: report.haproxy,
            shared_machine: Some(SharedMachine {
                held_ports: place.held_ports,
                threads: report.cores.clamp(1, MOST_THREADS),
            }),
        };
        let config = haproxy::within_file_limit(&record.config, report.file_limit);
        let (namespace, kib) = (shares::namespace_key(record), shares::memory_kib(&config));
        text += &format!("#: {id} {namespace} {kib}\n");
        text += &haproxy::render_shared(&config, &process);
    }
    text
}
