//! A cluster's objects, and a small controller that treats the provider as the planner does.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use jiff::Timestamp;
use tokio::{sync::Notify, task::spawn_local, time::timeout};

use super::{
    machines::Network,
    world::{Process, Shared, World, address},
};
use crate::{
    model::{
        Backend, Balancer, Claim, Claims, Config, Identity, Listener, Mark, Order, Priority,
        Protocol, Role, State, addresses::AddressRequest,
    },
    providers::{
        Balancers, Leader, Listing, Result,
        hosts::{
            balancers::Hosts,
            pools,
            roster::Network as Vrrp,
            settings::{Machine, Settings},
        },
    },
    runtime::fence::Fence,
};

/// Few, so that freed addresses are used again.
const POOL: &str = "198.51.100.1-198.51.100.6";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Serve,
    Delete,
    Retain,
    /// Another object is to take its balancer.
    Give,
}

#[derive(Clone, Debug)]
pub struct Object {
    pub goal: Goal,
    pub node_port: u16,
    /// The ID of a balancer to take.
    pub wants: Option<String>,
    pub request: AddressRequest,
    /// The ID of its balancer, and the address that it shows.
    pub published: Option<(String, IpAddr)>,
    /// What the provider last told of it.
    pub state: Option<State>,
    pub message: String,
}

pub struct Cluster {
    pub id: String,
    pub listed: BTreeSet<usize>,
    /// The machines that it has ever listed.
    pub once_listed: BTreeSet<usize>,
    pub router_id: u8,
    pub forgotten_hosts: BTreeSet<IpAddr>,
    pub forgotten_clusters: BTreeSet<String>,
    pub objects: BTreeMap<String, Object>,
    pub leader: Option<usize>,
    pub wake: Arc<Notify>,
}

impl Cluster {
    pub fn new(number: usize, listed: &[usize]) -> Self {
        Self {
            id: format!("cluster-{number}"),
            listed: listed.iter().copied().collect(),
            once_listed: BTreeSet::new(),
            router_id: 77,
            forgotten_hosts: BTreeSet::new(),
            forgotten_clusters: BTreeSet::new(),
            objects: BTreeMap::new(),
            leader: None,
            wake: Arc::default(),
        }
    }

    pub fn add(&mut self, name: &str, wants: Option<String>) {
        let object = Object {
            goal: Goal::Serve,
            node_port: fastrand::u16(30_000..),
            wants,
            request: AddressRequest::default(),
            published: None,
            state: None,
            message: String::new(),
        };
        self.objects.insert(name.into(), object);
        self.wake.notify_one();
    }

    pub fn edit(&mut self, name: &str, change: impl FnOnce(&mut Object)) {
        change(self.objects.get_mut(name).unwrap());
        self.wake.notify_one();
    }

    pub fn give(&mut self, giver: &str, taker: &str) {
        let id = self.objects[giver].published.clone().map(|(id, _)| id);
        self.edit(giver, |it| it.goal = Goal::Give);
        self.add(taker, id);
    }

    fn identity(&self, name: &str) -> Identity {
        Identity {
            cluster: self.id.clone(),
            namespace: "shop".into(),
            name: name.into(),
        }
    }
}

/// Each process's clock is wrong in its own way, at every reading.
fn broken_clock() -> Timestamp {
    Timestamp::from_second(fastrand::i64(0..4_000_000_000)).unwrap()
}

/// A new process with the cluster's flags.
fn connect(world: &Shared, index: usize) -> (usize, Hosts) {
    let mut state = world.get();
    let (process, fence) = (state.processes.len(), Fence::open());
    let cluster = &mut state.clusters[index];
    cluster.once_listed.extend(&cluster.listed);
    let machine = |index: &usize| Machine {
        address: address(*index),
        port: 22,
        user: "root".into(),
    };
    let settings = Settings {
        machines: cluster.listed.iter().map(machine).collect(),
        pools: pools::parse(POOL).unwrap(),
        probes: true,
        reservation_period: Duration::from_secs(1_000_000_000),
        network: Vrrp {
            interface: None,
            router_id: cluster.router_id,
        },
        forgotten_hosts: cluster.forgotten_hosts.clone(),
        forgotten_clusters: cluster.forgotten_clusters.clone(),
    };
    let listed = cluster.listed.clone();
    state.log(format!(
        "process {process} starts in cluster {index} with {listed:?}"
    ));
    let before = state.processes.iter().rfind(|it| it.cluster == index);
    if before.is_some_and(|it| !listed.is_subset(&it.listed)) {
        state.note_return();
    }
    state.processes.push(Process {
        cluster: index,
        fence: fence.clone(),
        listed,
        sessions: BTreeMap::new(),
        seen: BTreeMap::new(),
    });
    let world = world.clone();
    let network = Arc::new(Network { world, process });
    (process, Hosts::new(settings, network, fence, broken_clock))
}

pub fn stop(world: &Shared, index: usize) {
    let mut state = world.get();
    if let Some(old) = state.clusters[index].leader.take() {
        state.kill(old);
    }
}

/// Ends the cluster's leader, if it has one, and starts another.
pub fn restart(world: &Shared, index: usize) {
    stop(world, index);
    let (process, hosts) = connect(world, index);
    let mut state = world.get();
    let cluster = &mut state.clusters[index];
    (cluster.leader, cluster.wake) = (Some(process), Arc::default());
    let controller = Arc::new(Controller {
        world: world.clone(),
        index,
        process,
        id: cluster.id.clone(),
        wake: cluster.wake.clone(),
    });
    hosts.follow(controller.clone());
    spawn_local(async move { controller.run(&hosts).await });
}

/// As `mooring prune`.
pub async fn prune(world: Shared, index: usize, id: String) -> Result<()> {
    let (process, hosts) = connect(&world, index);
    let pruning = async {
        let list = hosts.list(Priority::Change).await?;
        list.incomplete.map_or(Ok(()), Err)?;
        for balancer in list
            .items
            .iter()
            .filter(|it| it.id == id && it.is_retained())
        {
            hosts.delete(balancer).await?;
            world.get().referee.deleted.insert(id.clone(), None);
        }
        Ok(())
    };
    let outcome = pruning.await;
    world.get().kill(process);
    outcome
}

struct Controller {
    world: Shared,
    index: usize,
    process: usize,
    id: String,
    wake: Arc<Notify>,
}

impl Leader for Controller {
    fn cluster(&self) -> &str {
        &self.id
    }

    fn claims(&self) -> Claims {
        let (world, mut claims) = (self.world.get(), Claims::default());
        let cluster = &world.clusters[self.index];
        for (name, object) in &cluster.objects {
            let Some((id, address)) = &object.published else {
                continue;
            };
            claims.shown.insert(*address);
            if object.goal != Goal::Give || !claims.published.contains_key(id) {
                let (identity, addresses) = (cluster.identity(name), vec![*address]);
                (claims.published).insert(
                    id.clone(),
                    Claim {
                        identity,
                        addresses,
                        is_being_deleted: object.goal == Goal::Delete,
                    },
                );
            }
        }
        claims
    }

    fn recheck(&self) {
        self.wake.notify_one();
    }
}

fn order(identity: Identity, node_port: u16) -> Order {
    let backend = Backend {
        address: [10, 0, 0, 1].into(),
        port: node_port,
        weight: 1,
        role: Role::Serving,
    };
    let listener = Listener {
        port: 80,
        protocol: Protocol::Tcp,
        proxy_protocol: false,
        direct: false,
        health_check_port: None,
        backends: vec![backend],
    };
    Order {
        mark: Mark {
            identity,
            retained: false,
            hold: None,
            taker: None,
            former: None,
        },
        config: Config {
            listeners: vec![listener],
            ..Config::default()
        },
        location: None,
        node_region: None,
        parking_address: None,
        addresses: Default::default(),
    }
}

pub fn node_port(config: &Config) -> Option<u16> {
    Some(config.listeners.first()?.backends.first()?.port)
}

impl Controller {
    /// A process that has ended changes nothing in its cluster.
    fn update(&self, change: impl FnOnce(&mut World)) {
        let mut world = self.world.get();
        if world.is_alive(self.process) {
            change(&mut world);
        }
    }

    async fn run(&self, hosts: &Hosts) {
        while self.world.get().is_alive(self.process) {
            let list = hosts.list(Priority::Change).await.unwrap();
            self.update(|world| world.check_list(self.index, &list));
            let objects = self.world.get().clusters[self.index].objects.clone();
            let steps = objects.iter().map(async |(name, object)| {
                let outcome = self.reconcile(hosts, &list, name, object).await;
                if let Err(error) = &outcome {
                    self.edit(name, |it| it.message = error.to_string());
                }
                outcome == Ok(true)
            });
            if !join_all(steps).await.contains(&true) {
                let _ = timeout(Duration::from_secs(10), self.wake.notified()).await;
            }
        }
    }

    fn edit(&self, name: &str, change: impl FnOnce(&mut Object)) {
        self.update(|world| {
            if let Some(object) = world.clusters[self.index].objects.get_mut(name) {
                change(object);
            }
        });
    }

    /// Takes one step, and returns whether there was one.
    async fn reconcile(
        &self,
        hosts: &Hosts,
        list: &Listing<Balancer>,
        name: &str,
        object: &Object,
    ) -> Result<bool> {
        let mut order = order(
            self.world.get().clusters[self.index].identity(name),
            object.node_port,
        );
        order.addresses.clone_from(&object.request);
        let is_own = |it: &&Balancer| it.identity() == Some(&order.mark.identity);
        let find = |id: &String| list.items.iter().find(|it| it.id == *id);
        let recorded = object.published.as_ref().and_then(|(id, _)| find(id));
        let Some(own) = recorded.filter(is_own) else {
            list.incomplete.clone().map_or(Ok(()), Err)?;
            let marked = list.items.iter().find(is_own);
            match (
                &object.published,
                marked,
                object.wants.as_ref().and_then(find),
            ) {
                (Some(_), ..) => self.update(|it| it.let_go(self.index, name, recorded)),
                (_, Some(it), _) if it.addresses.is_empty() => return Ok(false),
                (_, Some(it), _) => self.update(|world| world.publish(self.index, name, it)),
                (_, _, Some(wanted)) => drop(hosts.mark(wanted, &order.mark).await?),
                _ => drop(hosts.create(&order).await?),
            }
            return Ok(true);
        };
        self.edit(name, |it| {
            (it.state, it.message) = (Some(own.state.clone()), own.notes.join("; "))
        });
        if own.is_retained() {
            self.update(|it| it.let_go(self.index, name, Some(own)));
            return Ok(true);
        }
        let data = Default::default();
        let running = hosts.inspect(own, &data, Priority::Sweep).await?.config;
        if running.as_ref().and_then(node_port) != Some(object.node_port) {
            hosts.configure(own, &data, &order).await?;
        } else if let Some(duplicate) = list.items.iter().filter(is_own).find(|it| it.id != own.id)
        {
            hosts.delete(duplicate).await?;
        } else if object.goal == Goal::Delete {
            hosts.delete_and_reserve(own, &[]).await?;
        } else if object.goal == Goal::Retain {
            let retained = true;
            hosts
                .mark(
                    own,
                    &Mark {
                        retained,
                        ..order.mark.clone()
                    },
                )
                .await?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}
