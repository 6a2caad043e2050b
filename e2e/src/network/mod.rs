//! Networks and hosts made of network namespaces. They need root.
//!
//! The test process itself runs in a namespace with no way out (`scripts/isolated.sh`), and the
//! bridges are there. So the test, the other beds and Mooring reach every host directly, and
//! hosts reach whatever listens on their network's gateway address.

mod host;

use std::net::{Ipv4Addr, Ipv6Addr};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, Ordering};

pub use host::Host;

/// A bridge with `198.18.N.0/24` and `fd18:N::/64`. This process is the gateway, and forwards
/// between networks.
pub struct Network {
    number: u8,
    last_host: AtomicU8,
}

impl Network {
    pub fn create() -> Self {
        static NEXT: LazyLock<AtomicU8> = LazyLock::new(|| {
            become_router();
            AtomicU8::new(1)
        });
        let network = Self {
            number: NEXT.fetch_add(1, Ordering::Relaxed),
            last_host: AtomicU8::new(1),
        };
        let (bridge, number) = (network.bridge(), network.number);
        // Left to itself, a bridge changes its MAC address as hosts come and go.
        ip(&format!(
            "link add {bridge} up address 02:00:00:00:{number:02x}:01 type bridge"
        ));
        ip(&format!("addr add {}/24 dev {bridge}", network.gateway()));
        ip(&format!(
            "addr add {}/64 dev {bridge}",
            network.gateway_v6()
        ));
        network
    }

    /// This process's address on the network.
    pub fn gateway(&self) -> Ipv4Addr {
        self.address(1)
    }

    pub fn gateway_v6(&self) -> Ipv6Addr {
        self.address_v6(1)
    }

    pub fn cidr(&self) -> String {
        format!("{}/24", self.address(0))
    }

    /// One more address on which this process can listen.
    pub fn add_local_address(&self) -> Ipv4Addr {
        let address = self.address(self.next_host());
        ip(&format!("addr add {address}/24 dev {}", self.bridge()));
        address
    }

    /// A host with `eth0` on this network, and default routes through the gateway.
    pub fn add_host(&self) -> Host {
        self.host(self.next_host())
    }

    /// A new host in the place of this one, which loses its link.
    pub fn replace_host(&self, old: &Host) -> Host {
        let number = old.address().octets()[3];
        ip(&format!("link delete {}", self.link(number)));
        self.host(number)
    }

    /// Sets the switch's end of a host's link: `down` and `up`, or `nomaster` to cut it off unawares.
    pub fn set_port(&self, host: &Host, state: &str) {
        ip(&format!(
            "link set {} {state}",
            self.link(host.address().octets()[3])
        ));
    }

    /// Gives a host an interface on this network, with only a link-local address.
    pub fn plug(&self, host: &Host, interface: &str) {
        let number = host.address().octets()[3];
        self.last_host.fetch_max(number, Ordering::Relaxed);
        let hardware = format!("02:00:00:00:{:02x}:{number:02x}", self.number);
        ip(&format!(
            "link add {} up master {} type veth peer name {interface} address {hardware} netns {}",
            self.link(number),
            self.bridge(),
            host.holder_id(),
        ));
        host.ip(&format!("link set {interface} up"));
    }

    /// Undoes any [`set_port`](Self::set_port).
    pub fn reconnect(&self, host: &Host) {
        self.set_port(host, &format!("up arp on master {}", self.bridge()));
    }

    fn link(&self, host: u8) -> String {
        format!("host{}-{host}", self.number)
    }

    fn host(&self, number: u8) -> Host {
        let host = Host::create(self.address(number), self.address_v6(number));
        host.ip("link set lo up");
        self.plug(&host, "eth0");
        host.ip(&format!("addr add {}/24 dev eth0", host.address()));
        host.ip(&format!("addr add {}/64 dev eth0 nodad", host.address_v6()));
        host.ip(&format!("route add default via {}", self.gateway()));
        host.ip(&format!("route add default via {}", self.gateway_v6()));
        host
    }

    pub fn bridge(&self) -> String {
        format!("bridge{}", self.number)
    }

    fn next_host(&self) -> u8 {
        self.last_host.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn address(&self, host: u8) -> Ipv4Addr {
        Ipv4Addr::new(198, 18, self.number, host)
    }

    pub fn address_v6(&self, host: u8) -> Ipv6Addr {
        Ipv6Addr::new(0xfd18, self.number.into(), 0, 0, 0, 0, 0, host.into())
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        let _ = Command::new("ip")
            .args(["link", "delete", &self.bridge()])
            .output();
    }
}

/// Runs `ip` in this process's namespace, and returns what it printed.
pub fn ip(arguments: &str) -> String {
    run_ip(Command::new("ip"), arguments)
}

fn run_ip(mut ip: Command, arguments: &str) -> String {
    let output = ip.args(arguments.split_whitespace()).output();
    let output = output.expect("run ip");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "ip {arguments}: {errors}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn become_router() {
    let links = ip("-brief link show up");
    assert!(
        links.lines().count() == 1 && links.starts_with("lo "),
        "this would change the machine's own network: run it through `make e2e`"
    );
    for (setting, value) in [
        ("ipv4/ip_forward", "1"),
        ("ipv6/conf/all/forwarding", "1"),
        ("ipv6/conf/default/accept_dad", "0"),
    ] {
        std::fs::write(format!("/proc/sys/net/{setting}"), value)
            .unwrap_or_else(|error| panic!("set {setting} in this namespace: {error}"));
    }
}
