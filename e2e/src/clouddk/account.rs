//! The servers of one account.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};

use super::config::{LOCATIONS, TEMPLATES};
use super::{Config, Fault, LoggedRequest, Machine, PACKAGES};
use crate::network::Network;

type Matcher = Box<dyn FnMut(&LoggedRequest) -> bool + Send>;

#[derive(Clone)]
pub struct Server {
    pub id: String,
    pub hostname: String,
    pub label: String,
    pub booted: bool,
    /// The status of its latest job.
    pub job: &'static str,
    pub location: String,
    pub package: String,
    pub template: String,
    /// Each on an interface of its own; the first is the primary one.
    pub addresses: Vec<IpAddr>,
    /// The first root password, if it was ordered through the API.
    pub password: Option<String>,
    pub machine: Option<Arc<Machine>>,
}

pub(super) struct Account {
    pub config: Config,
    pub servers: Vec<Server>,
    pub faults: Vec<(Fault, Matcher)>,
    pub log: Vec<LoggedRequest>,
    pub network: Option<Network>,
    /// Until when an order or a deletion is under way.
    pub acting_until: Instant,
    made: u32,
}

impl Account {
    pub fn new(network: Option<Network>) -> Self {
        Self {
            config: Config::default(),
            servers: Vec::new(),
            faults: Vec::new(),
            log: Vec::new(),
            network,
            acting_until: Instant::now(),
            made: 0,
        }
    }

    pub fn find(&mut self, id: &str) -> Option<&mut Server> {
        self.servers.iter_mut().find(|server| server.id == id)
    }

    pub fn add(&mut self, hostname: &str, address: IpAddr) -> &mut Server {
        self.made += 1;
        self.servers.push(Server {
            id: format!("srv{:011x}", self.made),
            hostname: hostname.into(),
            label: hostname.into(),
            booted: true,
            job: "completed",
            location: LOCATIONS[0].into(),
            package: PACKAGES[0].0.into(),
            template: TEMPLATES[0].into(),
            addresses: vec![address],
            password: None,
            machine: None,
        });
        self.servers.last_mut().expect("the new server")
    }

    /// A new server, with a machine if this cloud has them.
    pub fn build(&mut self, hostname: &str, password: &str) -> &mut Server {
        let config = self.config.clone();
        let host = self.network.as_ref().map(Network::add_host);
        let first_boot = format!("echo root:{password} | chpasswd\n{}", config.first_boot);
        let machine = host.map(|host| Arc::new(Machine::boot(host, config.layers, &first_boot)));
        // With no machine, an address where nothing listens keeps SSH on loopback.
        let unused = Ipv4Addr::new(127, 99, 0, self.made as u8);
        let address = machine.as_ref().map_or(unused, |machine| machine.address());
        let server = self.add(hostname, address.into());
        server.password = Some(password.into());
        let boots = machine.is_some() || config.boots_without_machine;
        server.booted = boots && !config.slow_builds && !config.booted_lags;
        if config.slow_builds {
            server.job = "pending";
        }
        server.machine = machine;
        server
    }
}

impl Server {
    pub fn machine(&self) -> Arc<Machine> {
        self.machine.clone().expect("a server with a machine")
    }

    pub(super) fn to_json(&self, config: &Config) -> Value {
        let flag = |value: bool| match config.loose_types {
            true => json!(u8::from(value)),
            false => json!(value),
        };
        let number = |value: u32| match config.loose_types {
            true => json!(value.to_string()),
            false => json!(value),
        };
        let package = PACKAGES.iter().find(|(id, _)| *id == self.package);
        let cpus = package.map_or(1, |(_, cpus)| *cpus);
        // Nothing promises that the primary interface comes first.
        let interfaces = self
            .addresses
            .iter()
            .enumerate()
            .rev()
            .map(|(index, address)| {
                json!({
                    "identifier": format!("{}-{index}", self.id),
                    "primary": flag(index == 0),
                    "ipAddresses": [{"address": address, "netmask": "255.255.255.0"}],
                })
            });
        json!({
            "identifier": self.id,
            "hostname": self.hostname,
            "label": self.label,
            "cpus": number(cpus),
            "memory": number(cpus * 1024),
            "booted": flag(self.booted),
            "location": entry(&self.location),
            "package": entry(&self.package),
            "template": entry(&self.template),
            "networkInterfaces": interfaces.collect::<Vec<_>>(),
        })
    }
}

pub(super) fn entry(identifier: &str) -> Value {
    json!({"identifier": identifier, "name": format!("The {identifier}")})
}
