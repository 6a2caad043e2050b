//! `Balancers`, on the state directory and the HAProxy processes.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr},
    sync::{Arc, OnceLock},
};

use async_trait::async_trait;
use jiff::Timestamp;
use rustix::process::{Resource, getrlimit};
use tokio::net::TcpSocket;

use super::{
    instance::{Instance, Program},
    store::{Id, Lock, Record, Store},
};
use crate::{
    haproxy,
    model::{
        Balancer, Config, Connections, Figures, Inspection, Mark, Order, ProviderData,
        addresses::{AddressBook, Reservation},
    },
    providers::{Balancers, Error, Leader, Listing, Priority, Result},
    runtime::fence::Fence,
};

pub struct LocalBalancers {
    pub store: Store,
    pub program: Program,
    pub fence: Fence,
    pub meters: haproxy::Meters,
    pub leader: OnceLock<Arc<dyn Leader>>,
}

impl LocalBalancers {
    async fn instance(&self, id: Id) -> Result<Instance> {
        Instance::open(&self.program, &self.store.dir(id), id.address).await
    }

    /// Locks a balancer for one change, if it still has the owner that the caller saw.
    async fn claim(&self, balancer: &Balancer) -> Result<(Id, Record, Lock)> {
        let id = id_of(balancer)?;
        let lock = self.store.lock(id).await?;
        let record = self.store.record(id).await?;
        if record.clone().balancer(id).owner != balancer.owner {
            return Err(Error::Busy(format!(
                "the owner of balancer {id} has just changed"
            )));
        }
        self.fence.check()?;
        Ok((id, record, lock))
    }

    async fn remove(&self, balancer: &Balancer, reservation: Option<Reservation>) -> Result<()> {
        let (id, _, _lock) = self.claim(balancer).await?;
        self.instance(id).await?.end().await?;
        self.meters.forget(&balancer.id);
        self.store.remove(id, reservation).await
    }
}

#[async_trait]
impl Balancers for LocalBalancers {
    async fn list(&self, _: Priority) -> Result<Listing<Balancer>> {
        let mut items = Vec::new();
        for id in self.store.ids().await? {
            items.extend(self.store.get(id).await?);
        }
        Ok(Listing::whole(items, 1))
    }

    async fn get(&self, id: &str, _: Priority) -> Result<Option<Balancer>> {
        match Id::parse(id) {
            Some(id) => {
                self.store.require_used().await?;
                self.store.get(id).await
            }
            None => Ok(None),
        }
    }

    async fn inspect(
        &self,
        balancer: &Balancer,
        _: &ProviderData,
        _: Priority,
    ) -> Result<Inspection> {
        let id = id_of(balancer)?;
        let instance = self.instance(id).await?;
        let balancer = self.store.record(id).await?.balancer(id);
        let running = haproxy::inspect(&instance, &instance.site).await?;
        self.meters.record(&balancer.id, &running);
        inspection(&instance, running, balancer).await
    }

    async fn create(&self, order: &Order) -> Result<Inspection> {
        self.fence.check()?;
        let uses = self.leader.get().map(|it| it.claims().uses);
        let (balancer, warnings) = self.store.create(order, uses.unwrap_or_default()).await?;
        Ok(Inspection {
            warnings,
            ..haproxy::Running::default().inspection(balancer)
        })
    }

    async fn configure(
        &self,
        balancer: &Balancer,
        _: &ProviderData,
        order: &Order,
    ) -> Result<Inspection> {
        let (id, mut record, _lock) = self.claim(balancer).await?;
        let instance = self.instance(id).await?;
        let config = haproxy::within_file_limit(&order.config, getrlimit(Resource::Nofile).maximum);
        check_ports(&instance, &config).await?;
        let running = haproxy::load(&instance, &instance.site, &config).await?;
        self.meters.record(&balancer.id, &running);
        if record.name != config.name {
            record.name = config.name;
            self.store.save(id, &record).await?;
        }
        inspection(&instance, running, record.balancer(id)).await
    }

    async fn mark(&self, balancer: &Balancer, mark: &Mark) -> Result<Balancer> {
        let (id, mut record, _lock) = self.claim(balancer).await?;
        if record.mark.replace(mark.into()).is_none() {
            let instance = self.instance(id).await?;
            let running = haproxy::inspect(&instance, &instance.site).await?.config;
            record.name = running.unwrap_or_default().name;
        }
        self.store.save(id, &record).await?;
        Ok(record.balancer(id))
    }

    async fn delete(&self, balancer: &Balancer) -> Result<()> {
        self.remove(balancer, None).await
    }

    async fn delete_and_reserve(&self, balancer: &Balancer, asked_for: &[IpAddr]) -> Result<()> {
        let (now, period) = (Timestamp::now(), self.store.reservation_period);
        let reservation =
            (balancer.mark()).map(|it| Reservation::new(it.clone(), asked_for, now, period));
        self.remove(balancer, reservation).await
    }

    async fn end_reservation(&self, id: &str) -> Result<()> {
        self.fence.check()?;
        self.store
            .reservations
            .remove(|it| it.to_string() == id)
            .await
    }

    async fn address_book(&self) -> Result<Option<AddressBook>> {
        self.store.address_book().await.map(Some)
    }

    fn figures(&self) -> Figures {
        self.meters.figures()
    }

    fn follow(&self, leader: Arc<dyn Leader>) {
        self.leader.get_or_init(|| leader);
    }

    fn needs_supervision(&self) -> bool {
        true
    }
}

/// A node leaves the pool by a reload, so only old processes can still have connections to it.
async fn inspection(
    instance: &Instance,
    running: haproxy::Running,
    balancer: Balancer,
) -> Result<Inspection> {
    let mut draining = instance.old_connections().await?;
    let listeners = running.config.iter().flat_map(|it| &it.listeners);
    for backend in listeners.flat_map(|it| &it.backends) {
        draining.remove(&backend.address);
    }
    let (at_limit, draining) = (running.at_limit, Some(draining));
    Ok(Inspection {
        connections: Some(Connections { at_limit, draining }),
        ..running.inspection(balancer)
    })
}

fn id_of(balancer: &Balancer) -> Result<Id> {
    Id::parse(&balancer.id)
        .ok_or_else(|| Error::NotFound(format!("there is no balancer {:?}", balancer.id)))
}

/// Tries to bind each new port first. An HAProxy that cannot bind a port pauses the running one
/// while it retries, and one that finds another HAProxy on its port shares the traffic with it.
async fn check_ports(instance: &Instance, config: &Config) -> Result<()> {
    let is_up = !instance.pids().await?.is_empty();
    let running = haproxy::inspect(instance, &instance.site)
        .await?
        .config
        .filter(|_| is_up);
    let ports_unknown = is_up && running.is_none();
    let held = running.unwrap_or_default().listeners;
    for listener in &config.listeners {
        if held.iter().any(|held| held.port == listener.port) {
            continue;
        }
        let address = SocketAddr::from((instance.site.address, listener.port));
        match try_bind(address) {
            Err(error) if !(ports_unknown && error.kind() == ErrorKind::AddrInUse) => {
                return Err(unbindable(address, &error));
            }
            _ => {}
        }
    }
    Ok(())
}

fn try_bind(address: SocketAddr) -> io::Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)
}

pub fn unbindable(address: SocketAddr, error: &io::Error) -> Error {
    let reason = match error.kind() {
        ErrorKind::PermissionDenied => "a port under 1024 needs root: use a higher one, or lower \
            the sysctl net.ipv4.ip_unprivileged_port_start"
            .into(),
        ErrorKind::AddrInUse => "another program listens on that port".into(),
        ErrorKind::AddrNotAvailable => {
            "this machine does not have that address of --local-address-pool".into()
        }
        _ => error.to_string(),
    };
    // The fix is on the machine, where no watch sees it, so the error must cause a retry.
    Error::Unsent(format!("cannot listen on {address}: {reason}"))
}
