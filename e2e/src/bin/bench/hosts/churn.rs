//! Changes of nodes and of other Services, beside a Service with long connections.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::join_all;
use mooring_e2e::control_plane::fixtures;
use mooring_e2e::hosts::traffic::{Client, ask_tcp};
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use super::inspect::{self, Server};
use super::{PORT, Site, first_answer};
use crate::report::{Figure, Row, load, progress};

const CHANGES: usize = 1000;
/// A cycle of this many changes leaves the cluster as it was.
const CYCLE: usize = 4;
const OTHER_SERVICES: u16 = 2;
const STEADY_TIME: Duration = Duration::from_secs(600);
const SPARE: &str = "spare";

struct Churn<'a> {
    site: &'a Site,
    /// Of the balancer with the long connections.
    id: String,
    address: IpAddr,
    spare: Ipv4Addr,
    /// The Services that come and go.
    others: Vec<Value>,
    changes: Cell<usize>,
    is_over: Box<dyn Fn(usize) -> bool>,
    connections: RefCell<Vec<Result<Client>>>,
}

pub async fn beside_a_dead_service(binary: &str) -> Row {
    let mut site = Site::start(binary).await;
    // Nothing listens on its node port.
    let number = OTHER_SERVICES + 1;
    site.bed.apply(&Site::service(number)).await;
    let dead = site.address_of(&format!("web-{number}")).await;
    let end = Instant::now() + STEADY_TIME;
    let churn = Churn::new(&mut site, move |_| Instant::now() >= end).await;
    let hosts = &churn.site.bed.cloud;
    let before = hosts.takeovers().await;
    churn.run().await;
    assert!(ask_tcp(dead, PORT).await.is_err(), "it has a backend");
    Row {
        work: "ten minutes of changes of nodes and Services, with every backend of one Service down",
        figures: vec![Figure::count(
            "fail-overs",
            hosts.takeovers().await - before,
            0,
        )],
        note: format!("{} changes; {}", churn.changes.get(), load()),
    }
}

pub async fn long_connections(binary: &str) -> Row {
    let mut site = Site::start(binary).await;
    let churn = Churn::new(&mut site, |changes| changes >= CHANGES).await;
    let processes = || churn.site.hosts().map(inspect::haproxy_processes);
    let (before, began) = (processes(), Instant::now());
    assert!(!before.contains(&0), "a host shows no HAProxy");

    let node_changes = churn.run().await;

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

impl<'a> Churn<'a> {
    /// `is_over` is given the number of changes so far.
    async fn new(site: &'a mut Site, is_over: impl Fn(usize) -> bool + 'static) -> Self {
        let spare = site.add_spare_node(SPARE);
        let lasting = site.prepare(0).await;
        let mut others = Vec::new();
        for number in 1..=OTHER_SERVICES {
            others.push(site.prepare(number).await);
        }
        Self {
            address: site.serve(&lasting).await,
            id: site.bed.serving("web-0").await.id,
            site,
            spare,
            others,
            changes: Cell::new(0),
            is_over: Box::new(is_over),
            connections: RefCell::default(),
        }
    }

    /// Returns how many of the changes were of nodes.
    async fn run(&self) -> usize {
        let others = join_all(self.others.iter().map(|it| self.change_service(it)));
        tokio::join!(self.change_node(self.spare), others).0
    }

    fn begin_cycle(&self) -> bool {
        if (self.is_over)(self.changes.get()) {
            return false;
        }
        let changes = self.changes.get() + CYCLE;
        self.changes.set(changes);
        if changes.is_multiple_of(200) {
            progress(&format!("  {changes} changes"));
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
