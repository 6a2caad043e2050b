//! Many balancers on a host: their memory, and a change that concerns them all.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use mooring_e2e::control_plane::fields::text;
use mooring_e2e::control_plane::fixtures;
use mooring_e2e::hosts::traffic::ask_tcp;
use tokio::time::sleep;

use super::inspect::{self, Server};
use super::{NODES, PORT, Site, worst};
use crate::report::{Figure, Row, load};

const NEWCOMER: &str = "newcomer";
/// Past this, the row stops waiting and reports a miss.
const LONGEST_JOIN: Duration = Duration::from_secs(180);

pub async fn node_joins(binary: &str) -> Row {
    let mut site = Site::with_nodes(binary, &NODES).await;
    let newcomer = site.add_spare_node(NEWCOMER);
    let (addresses, set_up) = site.serve_many().await;
    let balancers = site.bed.admin.list("l4b", "default").await;
    let ids = balancers.iter().map(|it| text(&it["status"]["id"]));
    let memory_before = site.hosts().map(inspect::memory_mib);

    let began = Instant::now();
    site.bed.apply(&fixtures::node(NEWCOMER, newcomer)).await;
    for id in ids {
        for host in site.hosts() {
            let is_in_use = async || {
                let server = inspect::server(host, id, newcomer).await;
                server.is_ok_and(|it| it == Server::InUse)
            };
            while began.elapsed() < LONGEST_JOIN && !is_in_use().await {
                sleep(Duration::from_millis(50)).await;
            }
        }
    }
    let seconds = began.elapsed().as_secs_f64();

    let reached = stream::iter(&addresses).map(|it| reaches_newcomer(*it));
    let reached: Vec<_> = reached.buffer_unordered(8).collect().await;
    let unreached = reached.iter().filter(|it| !**it).count();
    let memory = [memory_before, site.hosts().map(inspect::memory_mib)].concat();
    Row {
        work: "500 balancers on 10 nodes, and a node joins",
        figures: vec![
            Figure::amount("MiB on a host", worst(&memory), 4096.0),
            Figure::amount("s until all use the node", seconds, 15.0),
            Figure::count("balancers that send it nothing", unreached, 0),
        ],
        note: format!(
            "The most of {memory:.0?} MiB, for both hosts before and after; {:?} HAProxy processes; making the 500 took {set_up:.0} s; {}",
            site.hosts().map(inspect::haproxy_processes),
            load()
        ),
    }
}

/// The program that counts has other work too, so it is stopped for a while, and all that the host
/// then saves is put down to the figures.
pub async fn cost_of_figures(binary: &str) -> Row {
    const TURN: Duration = Duration::from_secs(12);
    let mut site = Site::start(binary).await;
    let (addresses, _) = site.serve_many().await;
    site.bed.mooring.shows("listener_connections", &[], 0).await;
    // Its surveys vary by more than what is measured. For the figures it only copies one file.
    site.bed.mooring.stop().await;
    let host = site
        .bed
        .cloud
        .machine(site.bed.cloud.holder(addresses[0]).await);
    let mut costs = Vec::new();
    for _ in 0..5 {
        let mut shares = Vec::new();
        for signal in ["CONT", "STOP"] {
            host.sh(&format!(
                "systemctl kill --kill-who=main --signal={signal} mooring-watch"
            ))
            .await;
            let before = host.processor_seconds();
            sleep(TURN).await;
            shares.push((host.processor_seconds() - before) / TURN.as_secs_f64());
        }
        costs.push(100.0 * (shares[0] - shares[1]));
    }
    costs.sort_by(f64::total_cmp);
    Row {
        work: "reading the figures of 500 balancers, on the active host",
        figures: vec![Figure::amount("% of a core", costs[costs.len() / 2], 5.0)],
        note: format!("The median of {costs:.1?}; {}", load()),
    }
}

/// Round robin comes to every node within two rounds.
async fn reaches_newcomer(address: IpAddr) -> bool {
    for _ in 0..2 * (NODES.len() + 1) {
        let answer = ask_tcp(address, PORT).await;
        if answer.is_ok_and(|it| it.ends_with(NEWCOMER)) {
            return true;
        }
    }
    false
}
