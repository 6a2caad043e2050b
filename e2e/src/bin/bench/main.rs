//! `make bench`: what Mooring costs in cloud requests, time, memory and CPU, against its targets.

mod changes;
mod footprint;
mod hosts;
mod hours;
mod objects;
mod report;
mod workload;

use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};

use report::{Row, progress};

const INTERRUPTED: u8 = 130;
const IDLE_TEN_MINUTES: &str = "idle-ten-minutes";
const ROWS: [&str; 19] = [
    "idle-hour",
    "idle-hour-large",
    "not-ready-hour",
    "replace-ten",
    "replace-all",
    "drain-five",
    "refused",
    "port-after-edits",
    "register",
    "create",
    "join-fifty",
    "join-one",
    "restart",
    "delete",
    "small",
    "large",
    "wide",
    "too-wide",
    IDLE_TEN_MINUTES,
];

#[tokio::main]
async fn main() -> ExitCode {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let Some((binary, only)) = args.split_first() else {
        eprintln!("usage: bench PATH_TO_MOORING [ROW]...");
        return ExitCode::FAILURE;
    };
    let only = only.join(" ").replace(',', " ").to_lowercase();
    let only: Vec<_> = only.split_whitespace().collect();
    let mut names = [&ROWS[..], &hosts::ROWS].concat();
    if let Some(unknown) = only.iter().find(|name| !names.contains(name)) {
        eprintln!("error: no row {unknown}; the rows are {}", names.join(", "));
        return ExitCode::FAILURE;
    }
    names.retain(|name| only.is_empty() || only.contains(name));
    let needs_root = |name: &mut &str| hosts::ROWS.contains(name) && !hosts::can_run();
    let not_run: Vec<_> = names.extract_if(.., needs_root).collect();
    let mut interrupt = signal(SignalKind::interrupt()).expect("handle Ctrl-C");
    tokio::select! {
        biased;
        _ = interrupt.recv() => ExitCode::from(INTERRUPTED),
        rows = run(binary, &names) => {
            report::print(&rows);
            if not_run.is_empty() {
                return ExitCode::SUCCESS;
            }
            eprintln!("error: these rows need root, and were not run: {}", not_run.join(", "));
            ExitCode::FAILURE
        }
    }
}

/// Each row has a cluster and an account of its own. They take turns, except that the ten idle
/// minutes, once set up, pass beside the others.
async fn run(binary: &str, names: &[&'static str]) -> Vec<(&'static str, Row)> {
    let simulation = hours::Simulation::default();
    let idle = if names.contains(&IDLE_TEN_MINUTES) {
        progress(&format!("{IDLE_TEN_MINUTES}, beside the other rows"));
        Some(hours::start_idling(binary).await)
    } else {
        None
    };
    let mut rows = Vec::new();
    for (index, &name) in names.iter().enumerate() {
        progress(&format!("{name} ({} of {})", index + 1, names.len()));
        let row = match (name, &idle) {
            ("idle-hour", _) => simulation.idle_hour().await,
            ("idle-hour-large", _) => simulation.idle_hour_large().await,
            ("not-ready-hour", _) => simulation.not_ready_hour().await,
            ("replace-ten", _) => {
                let work = "200 balancers; 10 nodes replaced without a drain, one every 5 minutes";
                simulation.replace(name, work).await
            }
            ("replace-all", _) => {
                let work = "200 balancers on 20 nodes, all replaced in an hour without a drain";
                simulation.replace(name, work).await
            }
            ("drain-five", _) => simulation.drain_five().await,
            ("refused", _) => simulation.refused().await,
            ("port-after-edits", _) => simulation.port_after_edits().await,
            ("register", _) => changes::register(binary).await,
            ("create", _) => changes::create(binary).await,
            ("join-fifty", _) => changes::join_fifty(binary).await,
            ("join-one", _) => changes::join_one(binary).await,
            ("restart", _) => changes::restart(binary).await,
            ("delete", _) => changes::delete(binary).await,
            ("small", _) => footprint::small(binary).await,
            ("large", _) => footprint::large(binary).await,
            ("wide", _) => footprint::wide(binary).await,
            ("too-wide", _) => footprint::too_wide(binary).await,
            (IDLE_TEN_MINUTES, Some(idle)) => simulation.compare_with(idle).await,
            _ => hosts::run(name, binary).await,
        };
        progress(&format!("  {}", row.summary()));
        rows.push((name, row));
    }
    rows
}
