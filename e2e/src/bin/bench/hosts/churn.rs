//! Changes of nodes and of other Services, beside a Service with long connections.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, Ipv4Addr};
use std::time::Instant;

use anyhow::{Result, ensure};
use futures::future::join_all;
use mooring_e2e::control_plane::fixtures;
use mooring_e2e::hosts::traffic::Client;
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use super::inspect::{self, Server};
use super::{PORT, Site, first_answer};
use crate::report::{Figure, Row, load, progress};

const CHANGES: usize = 1000;
/// A cycle of this many changes leaves the cluster as it was.
const CYCLE: usize = 4;
const OTHER_SERVICES: u16 = 2;
const SPARE: &str = "spare";

struct Churn<'a> {
    site: &'a Site,
    /// Of the balancer with the long connections.
    id: String,
    address: IpAddr,
    changes_left: Cell<usize>,
    connections: RefCell<Vec<Result<Client>>>,
}

pub async fn long_connections(binary: &str) -> Row {
    let mut site = Site::start(binary).await;
    let spare = site.add_spare_node(SPARE);
    let mut services = Vec::new();
    for number in 0..=OTHER_SERVICES {
        services.push(site.prepare(number).await);
    }
    let churn = Churn {
        address: site.serve(&services[0]).await,
        id: site.bed.serving("web-0").await.id,
        site: &site,
        changes_left: Cell::new(CHANGES),
        connections: RefCell::default(),
    };
    let processes = || site.hosts().map(inspect::haproxy_processes);
    let (before, began) = (processes(), Instant::now());
    assert!(!before.contains(&0), "a host shows no HAProxy");

    let others = join_all(services[1..].iter().map(|it| churn.change_service(it)));
    let (node_changes, _) = tokio::join!(churn.change_node(spare), others);

    let (after, seconds) = (processes(), began.elapsed().as_secs());
    let connections = churn.connections.into_inner();
    let ask = async |client: Result<Client>| client?.ask().await;
    let answers = join_all(connections.into_iter().map(ask)).await;
    let ended = CHANGES - answers.iter().flatten().count();
    let gained = (after.iter().zip(before)).map(|(after, before)| after.saturating_sub(before));
    Row {
        work: "1,000 changes of nodes and of other Services, while one Service opens a long connection at each",
        figures: vec![
            Figure::count("connections that ended", ended, 0),
            Figure::count("more HAProxy processes", gained.sum(), 0),
        ],
        note: format!(
            "{node_changes} of the changes were of nodes; all took {seconds} s; the hosts had {before:?} processes, then {after:?}; {}",
            load()
        ),
    }
}

impl Churn<'_> {
    fn begin_cycle(&self) -> bool {
        let Some(left) = self.changes_left.get().checked_sub(CYCLE) else {
            return false;
        };
        self.changes_left.set(left);
        if left.is_multiple_of(200) {
            progress(&format!("  {} changes", CHANGES - left));
        }
        true
    }

    async fn open_connection(&self) {
        let connection = async {
            let mut client = Client::tcp(self.address, PORT).await?;
            client.ask().await?;
            Ok(client)
        };
        let connection = connection.await;
        self.connections.borrow_mut().push(connection);
    }

    /// Returns how many changes it made.
    async fn change_node(&self, node: Ipv4Addr) -> usize {
        let admin = &self.site.bed.admin;
        let mut changes = 0;
        while self.begin_cycle() {
            admin.apply(&fixtures::node(SPARE, node)).await;
            self.node_becomes(node, Server::InUse).await;
            for (is_cordoned, expected) in [(true, Server::Idle), (false, Server::InUse)] {
                let patch = json!({"spec": {"unschedulable": is_cordoned}});
                admin.patch("node", SPARE, &patch).await;
                self.node_becomes(node, expected).await;
            }
            admin.delete("node", SPARE).await;
            self.node_becomes(node, Server::Absent).await;
            changes += CYCLE;
        }
        changes
    }

    async fn node_becomes(&self, node: Ipv4Addr, expected: Server) {
        for host in self.site.hosts() {
            eventually(&format!("the node to be {expected:?}"), async || {
                let seen = inspect::server(host, &self.id, node).await?;
                ensure!(seen == expected, "{seen:?}");
                Ok(())
            })
            .await;
        }
        self.open_connection().await;
    }

    async fn change_service(&self, service: &Value) {
        let bed = &self.site.bed;
        let name = service["metadata"]["name"].as_str().expect("a name");
        while self.begin_cycle() {
            // The API server frees a node port a moment after its Service has gone.
            let create = async || Ok(bed.admin.try_apply(service).await?);
            eventually("the node port to be free", create).await;
            let address = self.site.address_of(name).await;
            first_answer(address, |_| true).await;
            self.open_connection().await;
            for is_on in [true, false] {
                bed.set(name, "proxy-protocol", &is_on.to_string()).await;
                first_answer(address, |answer| answer.contains("PROXY") == is_on).await;
                self.open_connection().await;
            }
            bed.remove("svc", name).await;
            self.open_connection().await;
        }
    }
}
