//! Balancers as cloud servers. The API creates and deletes them, and SSH configures them.

use std::{
    collections::BTreeMap,
    io::ErrorKind,
    net::IpAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use futures::{StreamExt, stream};
use tokio::{
    net::TcpStream,
    time::{Instant, timeout},
};

use super::{
    catalogue::{self, Choices, Parts},
    client::{Client, NewServer},
    host_key::HostKey,
    keys::{self, Keys},
    label::{self, Label},
    machine::{Access, Machine},
    ports,
    record::Record,
    setup, sshd,
    updates::Updates,
};
use crate::{
    haproxy::{Meters, Running},
    model::{
        Balancer, Config, Figures, Inspection, Mark, Order, Owner, Process, ProviderData, State,
    },
    providers::{Balancers, Error, Listing, Priority, Result},
    runtime::{fence::Fence, lock},
};

const BUILDING: &str = "being built or started";
const OFF: &str = "switched off: unless it is just starting, start it in the control panel";
pub const DAMAGED: &str = "its label was cut short or altered";
const CONNECT_DEADLINE: Duration = Duration::from_secs(2);
/// How long a machine that was found off is not tried again. Each attempt takes its whole timeout,
/// and delays a list that all balancers share.
const OFF_RECHECK_PERIOD: Duration = Duration::from_secs(15);
const CONCURRENT_LOOKS: usize = 16;

pub struct Machines {
    pub client: Arc<Client>,
    pub keys: keys::Source,
    pub choices: Choices,
    pub fence: Fence,
    /// When each machine was last found to be off.
    pub found_off: Mutex<BTreeMap<String, Instant>>,
    pub updates: Updates,
    pub meters: Meters,
}

#[async_trait]
impl Balancers for Machines {
    async fn list(&self, _: Priority) -> Result<Listing<Balancer>> {
        let Listing { items, cost, .. } = self.client.servers().await?;
        let looks = stream::iter(items).map(|record| self.look_at(record));
        let found: Vec<_> = looks.buffered(CONCURRENT_LOOKS).collect().await;
        Ok(Listing::whole(found.into_iter().flatten().collect(), cost))
    }

    async fn get(&self, id: &str, _: Priority) -> Result<Option<Balancer>> {
        let Some(record) = self.client.server(id).await? else {
            return Ok(None);
        };
        // A server that has lost its mark still exists, and may now be anything, even a node.
        let owner = label::owner(&record).unwrap_or(Owner::Unreadable);
        Ok(Some(self.describe(
            &record,
            owner,
            self.state(&record).await,
        )))
    }

    async fn inspect(
        &self,
        balancer: &Balancer,
        data: &ProviderData,
        _: Priority,
    ) -> Result<Inspection> {
        let record = self.reread(balancer).await?;
        let access = self.access(&record, data)?;
        let machine = access.log_in().await?;
        let mut running = setup::inspect(&machine, &access).await?;
        let serves = running.config.is_some() && running.process == Process::Current;
        if serves && self.updates.need_setting_up(&record.id, &machine).await {
            running.process = Process::WithoutUpdates;
        }
        Ok(self.inspection(running, &record, balancer))
    }

    async fn create(&self, order: &Order) -> Result<Inspection> {
        let hostname = hostname(&order.config.name);
        let parts = self
            .prepare(order, &hostname)
            .await
            .map_err(Error::before_any_write)?;
        let label = Label::new(&order.mark, None);
        let new = NewServer {
            hostname: &hostname,
            label: &label.text(),
            password: &self.keys()?.current.root_password(&label.salt),
            package: &parts.package,
            template: &parts.template,
            location: &parts.location,
        };
        let record = self.client.create(&new).await?;
        if label::is_damaged(&record) {
            return Err(damaged(&record));
        }
        let state = State::Busy(BUILDING.into());
        Ok(Running::default().inspection(self.describe(&record, Owner::Marked(label.mark), state)))
    }

    async fn configure(
        &self,
        balancer: &Balancer,
        data: &ProviderData,
        order: &Order,
    ) -> Result<Inspection> {
        let mut record = self.reread(balancer).await?;
        let (access, mut config) = (self.access(&record, data)?, order.config.clone());
        let (machine, refusals) = self.free_ports(balancer, &access, &mut config).await?;
        if config.listeners.is_empty() {
            return Err(Error::Unknown(refusals.join("; ")));
        }
        let running = setup::load(&machine, config, catalogue::capacity(&record)).await?;
        // This comes after the load, so that the change does not wait for it.
        self.updates.set_up(&record.id, &machine).await;
        let hostname = hostname(&order.config.name);
        if record.hostname != hostname {
            // A rename also sends the label, so read that again: set-up may have taken minutes.
            record = self.reread(balancer).await?;
            match self
                .client
                .update(&record.id, &hostname, &record.label)
                .await
            {
                Ok(renamed) => record = renamed,
                Err(Error::Rejected(reason)) => tracing::warn!(reason, "the hostname was refused"),
                Err(error) => return Err(error),
            }
        }
        // The other ports are served. The fix is on the machine, where no watch sees it, so the
        // error must cause a retry.
        if !refusals.is_empty() {
            return Err(Error::Unknown(refusals.join("; ")));
        }
        Ok(self.inspection(running, &record, balancer))
    }

    async fn mark(&self, balancer: &Balancer, mark: &Mark) -> Result<Balancer> {
        let before = self.reread(balancer).await?;
        let ssh_port = match (Label::read(&before.label), before.ipv4_addresses().next()) {
            (None, Some(address)) => sshd::find(address).await,
            _ => label::ssh_port(&before),
        };
        let label = Label {
            ssh_port,
            ..Label::new(mark, label::salt(&before))
        };
        let after = self.relabel(&before, &label).await?;
        Ok(self.describe(&after, Owner::Marked(mark.clone()), balancer.state.clone()))
    }

    fn figures(&self) -> Figures {
        self.meters.figures()
    }

    async fn delete(&self, balancer: &Balancer) -> Result<()> {
        self.meters.forget(&balancer.id);
        self.updates.forget(&balancer.id);
        match self.reread(balancer).await {
            Ok(record) => self.client.delete(&record.id).await,
            Err(Error::NotFound(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

impl Machines {
    /// Sets the machine up, and frees the ports of `config`. A listener whose port cannot be freed
    /// is removed from it, with a reason.
    async fn free_ports(
        &self,
        balancer: &Balancer,
        access: &Access<'_>,
        config: &mut Config,
    ) -> Result<(Machine, Vec<String>)> {
        let (mut port, mut machine) = (access.port, setup::prepare(access).await?);
        if ports::wants(config, port) {
            match self.move_sshd(balancer, &machine, access, config).await {
                Ok(moved) => (port, machine) = moved,
                Err(error) => {
                    let mut refusals = vec![format!(
                        "{}, because sshd cannot leave it: {error}",
                        ports::unserved(port)
                    )];
                    config.listeners.retain(|listener| listener.port != port);
                    // The label may name the other port by now, so sshd must keep both.
                    let taken = ports::Taken::on(&machine).await?.unwrap_or_default();
                    refusals.extend(setup::leave_out_taken(config, &taken));
                    return Ok((machine, refusals));
                }
            }
        }
        let taken = sshd::release_ports(&machine, port, config).await?;
        Ok((machine, setup::leave_out_taken(config, &taken)))
    }

    async fn move_sshd(
        &self,
        balancer: &Balancer,
        machine: &Machine,
        access: &Access<'_>,
        config: &Config,
    ) -> Result<(u16, Machine)> {
        let (ssh_port, machine) = sshd::open_spare_port(machine, access, config).await?;
        let record = self.reread(balancer).await?;
        let label = Label::read(&record.label)
            .ok_or_else(|| Error::Busy("the server has no Mooring label yet".into()))?;
        self.relabel(&record, &Label { ssh_port, ..label }).await?;
        Ok((ssh_port, machine))
    }

    /// Sets the label. If the cloud alters it, the previous label is put back.
    async fn relabel(&self, before: &Record, label: &Label) -> Result<Record> {
        let (id, hostname, label) = (&before.id, &before.hostname, label.text());
        let after = self.client.update(id, hostname, &label).await?;
        if after.label == label {
            return Ok(after);
        }
        if after.label != before.label {
            self.client.update(id, hostname, &before.label).await?;
        }
        Err(altered(&label, &after))
    }

    /// Looks up the parts of a new server, and refuses if one with its name has a damaged label.
    /// Such a server is not listed as ours, so each retry would buy another.
    async fn prepare(&self, order: &Order, hostname: &str) -> Result<Parts> {
        let parts = self.choices.parts(&self.client, order).await?;
        let mut servers = self.client.servers().await?.items.into_iter();
        match servers.find(|server| server.hostname == hostname && label::is_damaged(server)) {
            Some(server) => Err(damaged(&server)),
            None => Ok(parts),
        }
    }

    fn describe(&self, record: &Record, owner: Owner, state: State) -> Balancer {
        Balancer {
            notes: self.updates.note(&record.id).into_iter().collect(),
            ..describe(record, owner, state)
        }
    }

    fn inspection(&self, mut running: Running, record: &Record, seen: &Balancer) -> Inspection {
        self.meters.record(&seen.id, &running);
        if let Some(config) = &mut running.config {
            config.name.clone_from(&record.hostname);
        }
        running.inspection(self.describe(record, seen.owner.clone(), State::Active))
    }

    async fn look_at(&self, record: Record) -> Option<Balancer> {
        let owner = label::owner(&record)?;
        Some(self.describe(&record, owner, self.state(&record).await))
    }

    /// A server's state. `booted` can stay false for minutes after a start, so its SSH port is
    /// tried too. That is not done while a job runs, when its host key may not be the final one.
    async fn state(&self, record: &Record) -> State {
        if record.booted == Some(true) {
            return State::Active;
        }
        lock(&self.found_off).retain(|_, at| at.elapsed() < OFF_RECHECK_PERIOD);
        let state = match self.client.has_unfinished_job(&record.id).await {
            Ok(true) => return State::Busy(BUILDING.into()),
            Ok(false) if lock(&self.found_off).contains_key(&record.id) => {
                return State::Failed(OFF.into());
            }
            Ok(false) => try_ssh_port(record).await,
            Err(_) => return State::Busy("not booted".into()),
        };
        if matches!(state, State::Failed(_)) {
            lock(&self.found_off).insert(record.id.clone(), Instant::now());
        }
        state
    }

    /// The server as it is now, provided that its owner is still the one that the caller saw.
    async fn reread(&self, balancer: &Balancer) -> Result<Record> {
        let id = &balancer.id;
        match self.client.server(id).await? {
            Some(record) if label::owner(&record).as_ref() == Some(&balancer.owner) => Ok(record),
            Some(_) => Err(Error::Busy(format!(
                "the label of the server {id} has changed"
            ))),
            None => Err(Error::NotFound(format!("Cloud.dk has no server {id}"))),
        }
    }

    fn access<'a>(&'a self, record: &Record, data: &'a ProviderData) -> Result<Access<'a>> {
        Ok(Access {
            address: record.ipv4_addresses().next().ok_or_else(no_address)?,
            port: label::ssh_port(record),
            template: record.template.as_ref().map(|it| it.id.clone()),
            host_key: HostKey::of(data),
            keys: self.keys()?,
            salt: label::salt(record),
            fence: &self.fence,
        })
    }

    fn keys(&self) -> Result<Keys> {
        self.keys
            .read()
            .map_err(|error| Error::Denied(error.to_string()))
    }
}

async fn try_ssh_port(record: &Record) -> State {
    let Some(address) = record.ipv4_addresses().next() else {
        return State::Busy(BUILDING.into());
    };
    let sshd = (address, label::ssh_port(record));
    match timeout(CONNECT_DEADLINE, TcpStream::connect(sshd)).await {
        Ok(Ok(_)) => State::Active,
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => {
            State::Busy(BUILDING.into())
        }
        _ => State::Failed(OFF.into()),
    }
}

pub fn describe(record: &Record, owner: Owner, state: State) -> Balancer {
    let location = record
        .location
        .iter()
        .flat_map(|location| [&location.id, &location.name]);
    Balancer {
        id: record.id.clone(),
        name: record.hostname.clone(),
        owner,
        state,
        // HAProxy listens on IPv4 alone.
        addresses: record.ipv4_addresses().map(IpAddr::V4).collect(),
        subnets: Vec::new(),
        direct_subnets: Vec::new(),
        pools: Vec::new(),
        active_host: None,
        location: location.filter(|name| !name.is_empty()).cloned().collect(),
        created: None,
        updated: None,
        notes: Vec::new(),
    }
}

fn no_address() -> Error {
    Error::Busy("the machine has no IPv4 address yet".into())
}

fn damaged(record: &Record) -> Error {
    Error::Rejected(format!(
        "the server {} has this balancer's name, but {DAMAGED}, so Mooring cannot manage it: it is billed until you delete it",
        record.id
    ))
}

fn altered(label: &str, record: &Record) -> Error {
    Error::Rejected(format!(
        "Cloud.dk does not keep the label that marks the machine as ours ({} characters sent, {} kept): a shorter namespace or name may help",
        label.len(),
        record.label.len()
    ))
}

/// The nearest valid hostname.
fn hostname(name: &str) -> String {
    let valid = |c: char| {
        if c.is_ascii_alphanumeric() || c == '.' {
            c
        } else {
            '-'
        }
    };
    let name: String = name.chars().take(63).map(valid).collect();
    let parts = name.split('.').map(|part| part.trim_matches('-'));
    match parts.filter(|part| !part.is_empty()).collect::<Vec<_>>() {
        parts if parts.is_empty() => "balancer".into(),
        parts => parts.join("."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_gives_a_valid_hostname_and_a_valid_one_stays() {
        assert_eq!(hostname("Shop-edge.example.com"), "Shop-edge.example.com");
        assert_eq!(hostname(" my shop..\n$(id)-"), "my-shop.id");
        assert_eq!(hostname("æøå"), "balancer");
        let alphabet: Vec<char> = "aZ0-.-._ \n\0é$".chars().collect();
        let is_valid = |name: &str| {
            name.len() <= 63
                && name.split('.').all(|part| {
                    !part.is_empty()
                        && part.trim_matches('-') == part
                        && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
                })
        };
        let mut rng = fastrand::Rng::with_seed(1);
        for length in [3, 8, 120].repeat(3_000) {
            let name: String = (0..rng.usize(..length))
                .map(|_| alphabet[rng.usize(..alphabet.len())])
                .collect();
            let cleaned = hostname(&name);
            assert!(is_valid(&cleaned), "{name:?} gave {cleaned:?}");
            assert!(
                !is_valid(&name) || cleaned == name,
                "{name:?} gave {cleaned:?}"
            );
        }
    }
}
