//! The flags: which machines there are, and which addresses they may have.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{
    placement::{Links, Placement, Span},
    pools,
    report::Report,
    roster::Network,
};
use crate::{
    api::validate::quoted,
    model::addresses::{DEFAULT_POOL, Pools},
    providers::{Options, ssh},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// The machines of the hosts provider, each as [USER@]ADDRESS[:PORT]
    #[arg(long, value_name = "LIST")]
    hosts_machines: Option<String>,
    /// Where the hosts provider takes balancers' addresses from: CIDRs, and ranges as FIRST-LAST
    #[arg(long, value_name = "LIST")]
    hosts_pools: Option<String>,
    /// Named pools, as a list in YAML or JSON, each with name and addresses, and optionally interface, namespaces and autoAssign
    #[arg(long, value_name = "YAML", allow_hyphen_values = true)]
    hosts_address_pools: Option<String>,
    /// The interface for the addresses of --hosts-pools, and for others that are in no subnet of a machine [default: the one whose subnet has the address, or else the one with the machine's address]
    #[arg(long, value_name = "NAME")]
    hosts_interface: Option<String>,
    /// The VRRP router ID, which no other keepalived on the machines may have
    #[arg(long, value_name = "NUMBER", default_value_t = 77, value_parser = clap::value_parser!(u8).range(1..))]
    hosts_router_id: u8,
    /// What is gone for good: addresses of unlisted hosts, and IDs of clusters that shared the hosts
    #[arg(long, value_name = "LIST")]
    hosts_forget: Option<String>,
    /// Ask the network whether an address is in use before a balancer gets it; turn it off under proxy ARP
    #[arg(long, value_name = "BOOL", default_value_t = true, num_args = 0..=1, default_missing_value = "true", action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    hosts_probe: bool,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// Sorted by address, so that every process has one order.
    pub machines: Vec<Machine>,
    pub pools: Pools,
    /// Whether the network is asked about an address before it is given out.
    pub probes: bool,
    pub reservation_period: Duration,
    pub network: Network,
    pub forgotten_hosts: BTreeSet<IpAddr>,
    pub forgotten_clusters: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    /// The address for SSH, and for the adverts between the hosts.
    pub address: IpAddr,
    pub port: u16,
    pub user: String,
}

impl Settings {
    pub fn new(options: &Options) -> Result<Self> {
        Self::read(options, true)
    }

    /// For a subcommand that assigns no address, and so needs no pools.
    pub fn with_optional_pools(options: &Options) -> Result<Self> {
        Self::read(options, given_pools(options)?.is_some())
    }

    fn read(options: &Options, has_pools: bool) -> Result<Self> {
        let flags: Flags = options.own()?;
        let machines = machines(&flags.hosts_machines.unwrap_or_default())
            .map_err(|error| anyhow::anyhow!("--hosts-machines: {error}"))?;
        let [plain, named] =
            [flags.hosts_pools, flags.hosts_address_pools].map(Option::unwrap_or_default);
        let pools = match has_pools {
            true => pools::of_flags(&plain, &named, &machines)?,
            false => Pools::default(),
        };
        let interface = interface_name(flags.hosts_interface)
            .map_err(|error| anyhow::anyhow!("--hosts-interface: {error}"))?;
        let mut settings = Self {
            machines,
            pools,
            probes: flags.hosts_probe,
            reservation_period: options.address_reservation,
            network: Network {
                interface,
                router_id: flags.hosts_router_id,
            },
            forgotten_hosts: BTreeSet::new(),
            forgotten_clusters: BTreeSet::new(),
        };
        for item in items(&flags.hosts_forget.unwrap_or_default()) {
            settings.forget(item)?;
        }
        Ok(settings)
    }

    /// Reads one item of `--hosts-forget`. A host may be written as it was in `--hosts-machines`.
    fn forget(&mut self, item: &str) -> Result<()> {
        let is_uid =
            item.len() == 36 && item.bytes().all(|it| it.is_ascii_hexdigit() || it == b'-');
        if is_uid {
            self.forgotten_clusters.insert(item.to_ascii_lowercase());
            return Ok(());
        }
        let Machine { address, .. } = machine(item).ok().with_context(|| {
            format!(
                "--hosts-forget: {} is neither a host's IP address nor a cluster's ID",
                quoted(item)
            )
        })?;
        ensure!(
            !self.lists(address),
            "{address} is in both --hosts-machines and --hosts-forget: remove it from one"
        );
        self.forgotten_hosts.insert(address);
        Ok(())
    }

    /// The names of the flags that set the pools, for messages.
    pub fn pool_flags(&self) -> &'static str {
        match &self.pools.0[..] {
            [only] if only.name == DEFAULT_POOL => "--hosts-pools",
            _ if self.pools.named(DEFAULT_POOL).is_none() => "--hosts-address-pools",
            _ => "--hosts-pools or --hosts-address-pools",
        }
    }

    /// Where a new address of the pools would go on this host.
    pub fn interface_for(&self, address: IpAddr, report: &Report) -> Option<String> {
        let placement = (self.pools.of(address).map(Placement::of)).unwrap_or_default();
        let (spans, configured) = (
            Span::of_pools(&self.pools),
            self.network.interface.as_deref(),
        );
        let links = Links::default().updated(report, &spans, configured);
        let interface = links.interface(address, &placement, configured);
        (!interface.is_empty()).then(|| interface.into())
    }

    pub fn lists(&self, address: IpAddr) -> bool {
        self.machines.iter().any(|it| it.address == address)
    }
}

/// For `mooring check`, which needs no machines.
pub fn given_pools(options: &Options) -> Result<Option<Pools>> {
    let flags: Flags = options.own()?;
    let [plain, named] =
        [flags.hosts_pools, flags.hosts_address_pools].map(Option::unwrap_or_default);
    let is_given = !plain.is_empty() || !named.is_empty();
    is_given
        .then(|| pools::of_flags(&plain, &named, &[]))
        .transpose()
}

/// `None` if it is blank.
pub fn interface_name(text: Option<String>) -> Result<Option<String>> {
    let name = text.as_deref().unwrap_or_default().trim();
    ensure!(
        name.is_empty() || is_interface_name(name),
        "{} is not the name of an interface, such as eth1",
        quoted(name)
    );
    Ok((!name.is_empty()).then(|| name.into()))
}

/// Whether this is a valid interface name, and so safe in a configuration file.
pub fn is_interface_name(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    (1..=15).contains(&name.len()) && name.chars().all(plain)
}

pub fn items(list: &str) -> impl Iterator<Item = &str> {
    let items = list.split(|c: char| c == ',' || c == ';' || c.is_whitespace());
    items.filter(|item| !item.is_empty())
}

pub fn machines(list: &str) -> Result<Vec<Machine>> {
    let mut machines: Vec<_> = items(list).map(machine).collect::<Result<_>>()?;
    ensure!(
        !machines.is_empty(),
        "list the machines, such as 192.0.2.2,192.0.2.3"
    );
    machines.sort_by_key(|it| it.address);
    for pair in machines.windows(2) {
        let (one, other) = (pair[0].address, pair[1].address);
        ensure!(one != other, "{one} is listed twice");
        ensure!(
            one.is_ipv4() == other.is_ipv4(),
            "{one} and {other} are of different IP families: all the machines must use the same one"
        );
    }
    Ok(machines)
}

fn machine(text: &str) -> Result<Machine> {
    let (user, place) = text.rsplit_once('@').unwrap_or(("root", text));
    let bare = place.trim_start_matches('[').trim_end_matches(']');
    let socket = (place.parse::<SocketAddr>().ok())
        .or_else(|| Some(SocketAddr::new(bare.parse().ok()?, ssh::PORT)))
        .filter(|it| !user.is_empty() && it.port() != 0 && !it.ip().is_unspecified());
    let socket = socket.with_context(|| {
        format!(
            "{} is not [USER@]ADDRESS[:PORT], with the IP address that the machine has on the network that they share",
            quoted(text)
        )
    })?;
    Ok(Machine {
        address: socket.ip(),
        port: socket.port(),
        user: user.into(),
    })
}
