//! The transport to the simulated machines. Each step takes time, and may be lost either way.

use std::{net::IpAddr, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::time::sleep;

use super::world::{Shared, World, address};
use crate::providers::{
    Error, Result,
    hosts::{
        report::Report,
        session::unpinned,
        settings::Machine,
        stored::{Held, Stored},
        transport::{Applied, Login, Session, Transport},
    },
};

/// Reads are many, and failures matter most around writes.
const WEIGHT_OF_A_READ: f64 = 0.05;

pub struct Network {
    pub world: Shared,
    pub process: usize,
}

struct Connection {
    world: Shared,
    process: usize,
    machine: usize,
    number: u64,
    /// The disk's version when this connection last read or wrote it.
    version: u64,
    held: Option<Held>,
}

async fn wait(most_milliseconds: u64) {
    sleep(Duration::from_millis(fastrand::u64(1..most_milliseconds))).await;
}

#[async_trait]
impl Transport for Network {
    async fn log_in(&self, machine: Machine, pinned: Option<String>) -> Result<Login> {
        wait(200).await;
        let index = (0..).find(|it| address(*it) == machine.address).unwrap();
        let (process, number) = (self.process, fastrand::u64(..));
        let key = {
            let world = self.world.get();
            let is_reached = world.reaches(world.processes[process].cluster, index);
            (is_reached && world.is_alive(process)).then(|| world.machines[index].key.clone())
        };
        let Some(host_key) = key else {
            wait(10_000).await;
            return Err(Error::Busy("no answer".into()));
        };
        if pinned.is_some_and(|it| it != host_key) {
            return Err(unpinned(machine.address, &host_key));
        }
        (self.world.get().processes[process].sessions).insert(index, number);
        Ok(Login {
            session: Box::new(Connection {
                world: self.world.clone(),
                process,
                machine: index,
                number,
                version: 0,
                held: None,
            }),
            host_key,
            has_known_key: false,
        })
    }
}

impl Connection {
    /// Half of a round trip.
    async fn travel(&self, weight: f64) -> Result<()> {
        wait(if weight < 1.0 { 30 } else { 300 }).await;
        let is_open = {
            let mut world = self.world.get();
            let is_open = |it: &World| {
                it.processes[self.process].sessions.get(&self.machine) == Some(&self.number)
            };
            if is_open(&world) {
                world.perhaps_fail(self.process, self.machine, weight);
            }
            is_open(&world)
        };
        if !is_open {
            wait(8_000).await;
            return Err(Error::Unknown("the connection was cut".into()));
        }
        Ok(())
    }

    /// Gives whether the machine took it.
    async fn replace(&mut self, stored: Arc<Stored>) -> Result<bool> {
        self.world.get().processes[self.process].fence.check()?;
        self.travel(1.0).await?;
        let outcome = {
            let mut world = self.world.get();
            let machine = &world.machines[self.machine];
            if machine.version != self.version {
                Err(Error::Busy("its ledger has just changed".into()))
            } else if machine.refuses_writes {
                Ok(false)
            } else {
                world.note_write(self.process, self.machine, &stored);
                world.machines[self.machine].store(Held::Intact(stored));
                self.version += 1;
                world.processes[self.process]
                    .seen
                    .insert(self.machine, self.version);
                world.writes += 1;
                Ok(true)
            }
        };
        self.travel(1.0).await.and(outcome)
    }
}

#[async_trait]
impl Session for Connection {
    async fn survey(&mut self) -> Result<(Report, Held)> {
        self.travel(WEIGHT_OF_A_READ).await?;
        let (version, found) = {
            let mut world = self.world.get();
            world.elect();
            let cluster = world.processes[self.process].cluster;
            world.note_listing(cluster);
            let machine = &world.machines[self.machine];
            let report = Report {
                interface: Some("eth0".into()),
                active: machine.is_active,
                can_take_over: !machine.is_empty(),
                free_memory_kib: 1 << 30,
                cores: 64,
                release: (if machine.is_empty() { "" } else { "some" }).into(),
                ..Report::default()
            };
            (machine.version, (report, machine.disk.clone()))
        };
        self.travel(WEIGHT_OF_A_READ).await?;
        self.version = version;
        // The first survey only tests the login.
        if self.held.replace(found.1.clone()).is_some() {
            (self.world.get().processes[self.process].seen).insert(self.machine, version);
        }
        Ok(found)
    }

    async fn health(&mut self, _: &[&str]) -> Result<String> {
        Ok(String::new())
    }

    async fn probe(&mut self, targets: &[(String, IpAddr)]) -> Result<String> {
        self.travel(WEIGHT_OF_A_READ).await?;
        let world = self.world.get();
        let answer = |(_, address): &(_, IpAddr)| match world.strangers.contains(address) {
            true => format!("reply {address} 02:00:00:00:00:01\n"),
            false => format!("silence {address}\n"),
        };
        Ok(targets.iter().map(answer).collect())
    }

    async fn run(&mut self, _: &crate::providers::hosts::transport::Task) -> Result<String> {
        Ok(String::new())
    }

    async fn install(&mut self) -> Result<()> {
        unreachable!("the machines have their packages")
    }

    async fn write(&mut self, stored: &Arc<Stored>, _: &mut Report) -> Result<Applied> {
        if matches!(&self.held, Some(Held::Intact(held)) if held == stored) {
            return Ok(Applied::Already);
        }
        if !self.replace(stored.clone()).await? {
            return Ok(Applied::Refused("the disk is full".into()));
        }
        self.held = Some(Held::Intact(stored.clone()));
        Ok(Applied::Now)
    }

    async fn clean(&mut self) -> Result<()> {
        match self.replace(Arc::default()).await? {
            true => Ok(()),
            false => Err(Error::Unknown("the disk is full".into())),
        }
    }
}
