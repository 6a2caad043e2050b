//! Machines, the links to them, and the processes that use those links.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::{cluster::Cluster, referee::Referee};
use crate::{
    providers::hosts::stored::{Held, Stored},
    runtime::fence::Fence,
};

pub struct Machine {
    pub is_on: bool,
    pub is_active: bool,
    /// As with a full disk.
    pub refuses_writes: bool,
    pub key: String,
    pub disk: Held,
    /// Counts the changes of its disk.
    pub version: u64,
}

/// A leader, or a command.
pub struct Process {
    pub cluster: usize,
    pub fence: Fence,
    pub listed: BTreeSet<usize>,
    /// The machines to which it has a session that works, each with the session's number.
    pub sessions: BTreeMap<usize, u64>,
    /// The version of each machine's disk that it last read or wrote.
    pub seen: BTreeMap<usize, u64>,
}

pub struct World {
    pub machines: Vec<Machine>,
    pub clusters: Vec<Cluster>,
    pub processes: Vec<Process>,
    /// As (cluster, machine).
    pub cut_links: BTreeSet<(usize, usize)>,
    /// The addresses that other machines answer for.
    pub strangers: BTreeSet<IpAddr>,
    /// The chance of a failure before and after each step on a machine.
    pub failure_rate: f64,
    pub writes: u64,
    pub referee: Referee,
    began: Instant,
}

#[derive(Clone)]
pub struct Shared(Arc<Mutex<World>>);

pub fn address(machine: usize) -> IpAddr {
    [192, 0, 2, 2 + u8::try_from(machine).unwrap()].into()
}

impl Shared {
    /// No cluster runs yet.
    pub fn new(machines: usize, lists: &[&[usize]]) -> Self {
        let machine = |index| Machine {
            is_on: true,
            is_active: false,
            refuses_writes: false,
            key: format!("key-{index}"),
            disk: Held::Intact(Arc::default()),
            version: 0,
        };
        Self(Arc::new(Mutex::new(World {
            machines: (0..machines).map(machine).collect(),
            clusters: (0..)
                .zip(lists)
                .map(|(it, list)| Cluster::new(it, list))
                .collect(),
            processes: Vec::new(),
            cut_links: BTreeSet::new(),
            strangers: BTreeSet::new(),
            failure_rate: 0.0,
            writes: 0,
            referee: Referee::default(),
            began: Instant::now(),
        })))
    }

    /// There is one thread, so waiting for the lock would be a deadlock.
    pub fn get(&self) -> MutexGuard<'_, World> {
        self.0.try_lock().expect("the world is in use")
    }

    /// Gives the last complaint if `check` does not pass within so many seconds.
    pub async fn within(
        &self,
        seconds: u64,
        check: impl Fn(&World) -> Result<(), String>,
    ) -> Result<(), String> {
        for _ in 0..seconds {
            if check(&self.get()).is_ok() {
                break;
            }
            sleep(Duration::from_secs(1)).await;
        }
        check(&self.get())
    }
}

impl Machine {
    /// `None` if its ledger is damaged.
    pub fn stored(&self) -> Option<&Arc<Stored>> {
        match &self.disk {
            Held::Intact(stored) => Some(stored),
            _ => None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.stored().is_some_and(|it| **it == Stored::default())
    }

    pub fn store(&mut self, disk: Held) {
        (self.disk, self.version) = (disk, self.version + 1);
    }
}

impl World {
    pub fn log(&mut self, text: String) {
        let time = self.began.elapsed().as_secs_f64();
        self.referee.log.push(format!("{time:8.3} {text}"));
    }

    pub fn is_alive(&self, process: usize) -> bool {
        self.processes[process].fence.check().is_ok()
    }

    pub fn reaches(&self, cluster: usize, machine: usize) -> bool {
        self.machines[machine].is_on && !self.cut_links.contains(&(cluster, machine))
    }

    pub fn kill(&mut self, process: usize) {
        self.log(format!("process {process} ends"));
        self.processes[process].fence.close();
        self.processes[process].sessions.clear();
    }

    pub fn power(&mut self, machine: usize, is_on: bool) {
        self.log(format!("machine {machine} has power: {is_on}"));
        self.machines[machine].is_on = is_on;
        self.end_broken_sessions();
    }

    pub fn link(&mut self, cluster: usize, machine: usize, is_up: bool) {
        self.log(format!(
            "cluster {cluster} reaches machine {machine}: {is_up}"
        ));
        match is_up {
            true => self.cut_links.remove(&(cluster, machine)),
            false => self.cut_links.insert((cluster, machine)),
        };
        self.end_broken_sessions();
    }

    fn end_broken_sessions(&mut self) {
        for index in 0..self.processes.len() {
            let (cluster, mut sessions) = (
                self.processes[index].cluster,
                self.processes[index].sessions.clone(),
            );
            sessions.retain(|machine, _| self.reaches(cluster, *machine));
            self.processes[index].sessions = sessions;
        }
    }

    pub fn lose_ledger(&mut self, machine: usize, disk: Held) {
        self.log(format!("machine {machine} loses its ledger"));
        self.note_loss_of(machine);
        self.machines[machine].store(disk);
    }

    /// Now and then, something fails in the middle of what this process does on this machine.
    pub fn perhaps_fail(&mut self, process: usize, machine: usize, weight: f64) {
        if fastrand::f64() >= self.failure_rate * weight {
            return;
        }
        match fastrand::u8(..5) {
            0 => self.power(machine, false),
            1 => self.link(self.processes[process].cluster, machine, false),
            2 => self.kill(process),
            3 => {
                self.power(machine, false);
                self.kill(process);
            }
            _ => {
                self.log(format!(
                    "process {process} loses its session to machine {machine}"
                ));
                self.processes[process].sessions.remove(&machine);
            }
        }
    }

    /// As VRRP would: the highest rank wins, and among equals nothing moves.
    pub fn elect(&mut self) {
        let rank = |it: &Machine| it.stored().map_or(0, |it| it.ledger.rank.value);
        let running =
            (self.machines.iter().enumerate()).filter(|(_, it)| it.is_on && !it.is_empty());
        let winner = running
            .max_by_key(|(_, it)| (rank(it), it.is_active))
            .map(|(index, _)| index);
        for (index, machine) in self.machines.iter_mut().enumerate() {
            machine.is_active = Some(index) == winner;
        }
    }
}
