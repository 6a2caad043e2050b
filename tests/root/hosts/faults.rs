//! Seeded histories in which Services come and go while hosts, links and Mooring fail.
//! `SEEDS=5..9` runs others. The seed fixes the events, and the machine their exact moments.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::Duration;

use fastrand::Rng;
use futures::future::join_all;
use mooring_e2e::bed::Bed;
use mooring_e2e::control_plane::Objects;
use mooring_e2e::hosts::Hosts;
use mooring_e2e::hosts::traffic::{ask_tcp, ask_udp};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::support::*;

const EVENTS: u16 = 30;
/// Few, so that freed addresses are used again.
const ADDRESSES: u8 = 5;
const MOST_SERVICES: usize = 4;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_address_is_lost_doubled_or_served_by_the_wrong_balancer() {
    let seeds = std::env::var("SEEDS").unwrap_or_else(|_| "0..1".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS=FIRST..END");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        eprintln!("seed {seed}");
        let hosts = installed(2).await;
        let pool = format!(
            "{}-{}",
            hosts.pool_address(0),
            hosts.pool_address(ADDRESSES - 1)
        );
        let bed = start(on(hosts).flag("hosts-pools", pool)).await;
        let (admin, referee) = (bed.plane.admin().await, Referee::default());
        let mut history = History {
            bed,
            rng: Rng::with_seed(seed),
            living: Vec::new(),
            deleted: Vec::new(),
            hosts: [Fault::None; 2],
        };
        tokio::select! {
            () = referee.watch(&admin) => {}
            () = history.unfold() => {}
        }
        referee.look(&admin).await;
        let answers = *referee.answers.lock().unwrap();
        assert!(answers > 0, "the referee saw no traffic");
        eprintln!("seed {seed}: {answers} answers were checked");
    }
}

#[derive(Default)]
struct Referee {
    /// The address that each Service was first seen with.
    first: Mutex<BTreeMap<String, IpAddr>>,
    answers: Mutex<usize>,
}

impl Referee {
    async fn watch(&self, admin: &Objects) {
        loop {
            self.look(admin).await;
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn look(&self, admin: &Objects) {
        let shown = self.shown(admin).await;
        let ask = async |(address, name): (&IpAddr, &String)| {
            let patience = Duration::from_millis(300);
            let (tcp, udp) = tokio::join!(
                timeout(patience, ask_tcp(*address, PORT)),
                timeout(patience, ask_udp(*address, PORT))
            );
            let answers = [tcp, udp].into_iter().flatten().flatten();
            (*address, name.clone(), answers.collect::<Vec<_>>())
        };
        let answers = join_all(shown.iter().map(ask)).await;
        let still_shown = self.shown(admin).await;
        for (address, name, answers) in answers {
            for answer in answers
                .iter()
                .filter(|_| still_shown.get(&address) == Some(&name))
            {
                assert!(
                    answer.starts_with(&format!("{name}@")),
                    "{answer} answers for {name} at {address}"
                );
                *self.answers.lock().unwrap() += 1;
            }
        }
    }

    /// The addresses of the Services that are not being deleted.
    async fn shown(&self, admin: &Objects) -> BTreeMap<IpAddr, String> {
        let mut shown = BTreeMap::new();
        for service in admin.list("svc", "default").await {
            let name = service["metadata"]["name"].as_str().unwrap().to_owned();
            if !service["metadata"]["deletionTimestamp"].is_null() {
                continue;
            }
            let address = published(&service).first().copied();
            let mut first = self.first.lock().unwrap();
            let before = first.get(&name).copied();
            assert!(
                before.is_none() || before == address,
                "{name} has lost {before:?}"
            );
            if let Some(address) = address {
                first.insert(name.clone(), address);
                let other = shown.insert(address, name.clone());
                assert_eq!(other, None, "{name} has {address} too");
            }
        }
        shown
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    PowerOff,
    Port(&'static str),
}

struct History {
    bed: Bed<Hosts>,
    rng: Rng,
    living: Vec<App>,
    /// Their backends stay, so that a host that still leads to one is found out.
    deleted: Vec<App>,
    hosts: [Fault; 2],
}

impl History {
    async fn unfold(&mut self) {
        self.create(0).await;
        self.living[0].wait_until_served(&self.bed).await;
        for number in 1..=EVENTS {
            self.event(number).await;
            // Not a wait for anything: it is what puts the next event at a random point of the work.
            sleep(Duration::from_millis(self.rng.u64(..1200))).await;
        }
        for index in 0..2 {
            self.repair(index).await;
        }
        // This also ends every back-off.
        self.restart_mooring().await;
        self.converge().await;
    }

    async fn event(&mut self, number: u16) {
        let (host, kind) = (self.rng.usize(..2), self.rng.u8(..10));
        let app = self.rng.usize(..self.living.len());
        eprintln!(
            "event {number}: kind {kind}, host {host}, hosts {:?}",
            self.hosts
        );
        match kind {
            0..=3 if self.living.len() < MOST_SERVICES => self.create(number).await,
            0..=4 if self.living.len() > 1 => {
                let app = self.living.remove(app);
                self.bed.admin.delete("svc", &app.name).await;
                self.deleted.push(app);
            }
            0..=5 => {
                let limit = (1000 + number).to_string();
                self.bed
                    .set(&self.living[app].name, "connection-limit", &limit)
                    .await;
            }
            6 => self.restart_mooring().await,
            // Mostly one host at a time, or little work would get done.
            _ if self.hosts[host] != Fault::None => self.repair(host).await,
            _ if self.hosts[1 - host] != Fault::None && kind != 9 => self.repair(1 - host).await,
            _ => {
                let faults = [
                    Fault::PowerOff,
                    Fault::Port("down"),
                    Fault::Port("nomaster"),
                ];
                self.hosts[host] = faults[self.rng.usize(..faults.len())];
                match self.hosts[host] {
                    Fault::Port(state) => self.bed.cloud.set_port(host, state),
                    _ => self.bed.cloud.power_off(host),
                }
            }
        }
    }

    async fn create(&mut self, number: u16) {
        let mut service = service(&format!("app-{number:02}"));
        for index in 0..2 {
            // In the range that the API server picks from last, and never twice.
            service["spec"]["ports"][index]["nodePort"] = json!(30_000 + number);
        }
        self.living.push(App::apply(&self.bed, &service).await);
    }

    async fn restart_mooring(&mut self) {
        self.bed.mooring.kill();
        self.bed.mooring.start().await;
    }

    async fn repair(&mut self, index: usize) {
        match std::mem::replace(&mut self.hosts[index], Fault::None) {
            Fault::None => {}
            Fault::PowerOff => self.bed.cloud.power_on(index).await,
            Fault::Port(_) => self.bed.cloud.reconnect(index),
        }
    }

    /// Each host in turn serves every Service, and has nothing else.
    async fn converge(&mut self) {
        for app in &mut self.living {
            app.wait_until_served(&self.bed).await;
        }
        let names: Vec<_> = self.living.iter().map(|it| it.name.as_str()).collect();
        let hosts = &self.bed.cloud;
        for index in 0..2 {
            runs(hosts, index, &names).await;
        }
        for index in 0..2 {
            hosts
                .machine(index)
                .sh("echo 0 >/run/mooring/standby")
                .await;
            hosts
                .machine(1 - index)
                .sh("echo 1 >/run/mooring/standby")
                .await;
            for app in &self.living {
                moves_to(hosts, index, app.address()).await;
                app.answers().await;
            }
            let pool = (0..ADDRESSES).map(|it| hosts.holders(hosts.pool_address(it).into()));
            assert_eq!(
                pool.flatten().count(),
                names.len(),
                "a host has a stray address"
            );
        }
    }
}
