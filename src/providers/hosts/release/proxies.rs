//! Renders each balancer's HAProxy file. They are sent as one file, which `proxies.pl` splits.

use super::HostLayout;
use crate::{
    haproxy::{self, Jail, Process, SharedMachine},
    model::Identity,
    providers::hosts::{
        ledger::{Ledger, Record},
        report::Report,
        shares,
    },
};

const JAIL: Jail = Jail {
    user: "haproxy",
    chroot: "/var/lib/haproxy",
};
/// By default each process would have a thread for every core, and each thread takes memory.
const MOST_THREADS: u32 = 4;
/// The connection limit of a process that only runs health checks. With no limit, HAProxy would
/// allocate memory for every file that it may open.
const LIMIT_FOR_CHECKS_ALONE: u32 = 100;

/// Each balancer's file follows a line `#: ID NAMESPACE KIB`, where KIB is the memory that it needs
/// to start.
pub fn files(ledger: &Ledger, report: &Report, host_layout: &HostLayout) -> String {
    let mut text = String::new();
    for (id, record) in ledger.live() {
        let process = Process {
            addresses: &record.addresses,
            stats_socket: &format!("/run/mooring/haproxy/{id}.sock"),
            health_file: &format!("/run/mooring/haproxy/{id}.health"),
            jail: Some(JAIL),
            version: report.haproxy,
            shared_machine: Some(SharedMachine {
                held_ports: host_layout.held_ports,
                log_tag: &log_tag(record),
                threads: report.cores.clamp(1, MOST_THREADS),
            }),
        };
        let mut config = haproxy::within_file_limit(&record.config, report.file_limit);
        (config.tuning.connection_limit).get_or_insert(LIMIT_FOR_CHECKS_ALONE);
        let (namespace, kib) = (shares::namespace_key(record), shares::memory_kib(&config));
        text += &format!("#: {id} {namespace} {kib}\n");
        text += &haproxy::render_shared(&config, &process);
    }
    text
}

/// `NAMESPACE/NAME`, sanitised here because another cluster may have written the mark.
fn log_tag(record: &Record) -> String {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-./".contains(it);
    let Identity {
        namespace, name, ..
    } = record.mark().identity;
    format!("{namespace}/{name}").replace(|it| !is_plain(it), "_")
}
