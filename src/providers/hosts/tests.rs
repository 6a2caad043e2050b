//! The decisions, with no machine.

use std::{collections::BTreeSet, net::IpAddr};

use fastrand::Rng;
use jiff::Timestamp;

use super::{
    change::{Action, Change, Context},
    health,
    ledger::Ledger,
    pools::Pools,
    report::Report,
    settings::Settings,
    shares::{self, Capacity},
};
use crate::{
    model::{
        Backend, Config, Family, Identity, Listener, Mark, Order, Owner, Protocol, Role, Seconds,
    },
    providers::{Error, Options, Result, ssh::Shell},
};

fn parse(flags: &[&str]) -> anyhow::Result<Settings> {
    Settings::new(Options::parse(flags).own()?)
}

pub fn settings(pools: &str) -> Settings {
    let pools = format!("--hosts-pools={pools}");
    parse(&["--hosts-machines=192.0.2.2,192.0.2.3", &pools]).unwrap()
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn order(families: &[Family], chosen: &[&str]) -> Order {
    let [cluster, namespace, name] = ["ours", "shop", "web"].map(String::from);
    let mut order = Order {
        mark: Mark {
            identity: Identity {
                cluster,
                namespace,
                name,
            },
            retained: false,
            hold: None,
            heir: None,
        },
        config: Config {
            families: families.into(),
            ..Config::default()
        },
        location: None,
        node_region: None,
        parking_address: None,
        addresses: Default::default(),
    };
    order.addresses = chosen.iter().copied().map(ip).collect();
    order
}

/// One process, and the ledger as it knows it.
#[derive(Clone)]
struct Writer {
    ledger: Ledger,
    settings: Settings,
    capacity: Capacity,
    now: Timestamp,
}

impl Writer {
    fn new(pools: &str) -> Self {
        Self {
            ledger: Ledger::default(),
            settings: settings(pools),
            capacity: Capacity::UNLIMITED,
            now: Timestamp::UNIX_EPOCH,
        }
    }

    /// Gives the balancer's addresses afterwards.
    fn apply(&mut self, number: u32, action: Action) -> Result<Vec<IpAddr>> {
        let context = Context {
            pools: &self.settings.pools,
            capacity: self.capacity,
            now: self.now,
        };
        let id = format!("{number:012x}");
        let change = Change { id, action };
        change.apply(&mut self.ledger, &context)?;
        context.complete(&mut self.ledger, |_, _| true);
        Ok(self.addresses(number))
    }

    fn addresses(&self, number: u32) -> Vec<IpAddr> {
        let record = self.ledger.record(&format!("{number:012x}"));
        record.map(|it| it.addresses.clone()).unwrap_or_default()
    }

    fn create(&mut self, number: u32, families: &[Family], chosen: &[&str]) -> String {
        match self.apply(number, Action::Create(order(families, chosen))) {
            Ok(addresses) => format!("{addresses:?}"),
            Err(error) => error.to_string(),
        }
    }

    fn delete(&mut self, number: u32) -> Result<Vec<IpAddr>> {
        self.apply(number, Action::Delete(owner()))
    }

    /// As when the other host runs `other`.
    fn compare_with(&mut self, other: &Ledger) {
        let own = self.ledger.clone();
        self.ledger.note_dropped(&[&own, other]);
    }
}

fn owner() -> Owner {
    Owner::Marked(order(&[], &[]).mark)
}

#[test]
fn pools_are_read_as_people_write_them() {
    let all = |text: &str| {
        let pools = Pools::parse(text).unwrap();
        let of = |family| pools.addresses(family).take(4);
        format!(
            "{:?}",
            of(Family::V4).chain(of(Family::V6)).collect::<Vec<_>>()
        )
    };
    for (text, addresses) in [
        ("10.0.0.4/30", "[10.0.0.5, 10.0.0.6]"),
        ("10.0.0.4/31,10.0.0.9/32", "[10.0.0.4, 10.0.0.5, 10.0.0.9]"),
        (
            " 10.0.0.255 - 10.0.1.0 ;\r\n10.0.0.1, ",
            "[10.0.0.255, 10.0.1.0, 10.0.0.1]",
        ),
        (
            "FD00::/126 10.0.0.1–10.0.0.2",
            "[10.0.0.1, 10.0.0.2, fd00::1, fd00::2, fd00::3]",
        ),
        ("fd00::/16", "[fd00::1, fd00::2, fd00::3, fd00::4]"),
    ] {
        assert_eq!(all(text), addresses, "{text}");
    }
}

#[test]
fn a_bad_flag_is_refused_with_its_cause() {
    for (flag, words) in [
        ("--hosts-pools=", "--hosts-pools: list the addresses"),
        ("--hosts-pools=10.0.0.5/24", "write 10.0.0.0/24"),
        ("--hosts-pools=10.0.0.5-9", "two whole addresses"),
        ("--hosts-pools=10.0.0.9-10.0.0.5", "from a lower address"),
        ("--hosts-pools=10.0.0.9-fd00::1", "the same family"),
        ("--hosts-pools=010.0.0.0/24", "is not a CIDR"),
        ("--hosts-pools=0.0.0.0/0", "cannot have"),
        ("--hosts-pools=192.0.2.0/24", "holds 192.0.2.2"),
        ("--hosts-machines=", "--hosts-machines: list the machines"),
        ("--hosts-machines=lb1.example.com", "with the IP address"),
        (
            "--hosts-machines=192.0.2.2,me@192.0.2.2:2222",
            "listed twice",
        ),
        (
            "--hosts-machines=192.0.2.2,fd00::2",
            "different IP families",
        ),
        (
            "--hosts-forget=prod",
            "neither a host's IP address nor a cluster's ID",
        ),
        ("--hosts-forget=root@192.0.2.2", "in both"),
        ("--hosts-interface=eth0 }", "not the name of an interface"),
    ] {
        let mut flags = vec!["--hosts-machines=192.0.2.2", "--hosts-pools=10.0.0.0/24"];
        flags.retain(|it| it.split('=').next() != flag.split('=').next());
        flags.push(flag);
        let error = parse(&flags).unwrap_err().to_string();
        assert!(error.contains(words), "{flag}: {error}");
    }
}

#[test]
fn a_machine_may_name_its_user_and_its_port() {
    let list = "--hosts-machines=[fd00::3]:2222, admin@fd00::2 [fd00::4]";
    let machines = parse(&[list, "--hosts-pools=10.0.0.1"]).unwrap().machines;
    let shown = machines
        .iter()
        .map(|it| format!("{} {} {}", it.user, it.address, it.port));
    let expected = ["admin fd00::2 22", "root fd00::3 2222", "root fd00::4 22"];
    assert_eq!(shown.collect::<Vec<_>>(), expected);
}

#[test]
fn the_port_of_sshd_is_free_only_while_sshd_is_seen_on_the_machines_own_address() {
    let machine = &settings("10.0.0.1").machines[0];
    let held = |output| Vec::from_iter(Report::parse(output, machine.address).0.held_ports([22]));
    assert_eq!(held("listens 10.0.0.1:22"), [22]);
    assert_eq!(held("listens 192.0.2.2:22\nlistens [::]:22"), [22]);
    let others =
        "listens 192.0.2.2:22\nlistens *:80\nlistens 0.0.0.0%eth0:67\nlistens 127.0.0.1:25";
    assert_eq!(held(others), [67, 80]);
}

#[test]
fn a_balancer_gets_an_address_of_each_family_or_the_reason_for_none() {
    use Family::{V4, V6};
    let mut writer = Writer::new("10.0.0.1-10.0.0.3,fd00::1-fd00::2");
    assert_eq!(writer.create(1, &[], &[]), "[10.0.0.1]");
    assert_eq!(writer.create(2, &[V6], &[]), "[fd00::1]");
    assert_eq!(
        writer.create(3, &[V4, V6], &["10.0.0.3"]),
        "[10.0.0.3, fd00::2]"
    );
    assert!(
        writer
            .create(4, &[V4], &["10.0.0.3"])
            .contains("10.0.0.3 belongs to another")
    );
    assert!(
        writer
            .create(4, &[V4], &["10.0.0.4"])
            .contains("10.0.0.4 is outside")
    );
    assert!(
        writer
            .create(4, &[V4, V6], &[])
            .contains("the IPv6 pool is full")
    );
    assert_eq!(writer.create(4, &[V4], &[]), "[10.0.0.2]");
}

#[test]
fn a_family_with_no_pool_is_added_once_it_has_one() {
    let mut writer = Writer::new("10.0.0.0/24");
    assert!(
        writer
            .create(1, &[Family::V6], &[])
            .contains("has no IPv6 addresses")
    );
    assert_eq!(
        writer.create(1, &[Family::V4, Family::V6], &[]),
        "[10.0.0.1]"
    );
    writer.settings = settings("10.0.0.0/24,fd00::/64");
    writer.create(2, &[], &[]);
    assert_eq!(writer.addresses(1), [ip("10.0.0.1"), ip("fd00::1")]);
}

#[test]
fn a_live_balancer_keeps_its_addresses_whatever_is_asked() {
    let mut writer = Writer::new("10.0.0.0/24,fd00::/64");
    writer.create(1, &[Family::V4, Family::V6], &[]);
    writer.settings = settings("10.0.9.0/24");
    let change = Action::Configure(owner(), order(&[Family::V4], &["10.0.9.9"]));
    assert_eq!(
        writer.apply(1, change).unwrap(),
        [ip("10.0.0.1"), ip("fd00::1")]
    );
}

#[test]
fn a_freed_address_comes_last_and_only_once_every_host_has_dropped_it() {
    let mut writer = Writer::new("10.0.0.1-10.0.0.3");
    writer.create(1, &[], &[]);
    writer.create(2, &[], &[]);
    let behind = writer.ledger.clone();
    writer.delete(1).unwrap();
    writer.compare_with(&behind);
    assert!(
        writer
            .create(3, &[], &["10.0.0.1"])
            .contains("once every host has dropped")
    );
    let mut full = writer.clone();
    full.create(3, &[], &[]);
    assert!(
        full.create(4, &[], &[])
            .contains("full until every host has dropped")
    );
    writer.compare_with(&writer.ledger.clone());
    assert_eq!(writer.create(3, &[], &[]), "[10.0.0.3]");
    assert_eq!(writer.create(4, &[], &[]), "[10.0.0.1]");
}

#[test]
fn copies_that_were_written_apart_merge_in_any_order_with_no_double_and_no_balancer_lost() {
    let mut doubles = 0;
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let mut writers = vec![Writer::new("10.0.0.0/29"); 3];
        let (mut created, mut deleted) = (BTreeSet::new(), BTreeSet::new());
        for step in 0..60 {
            let other = writers[rng.usize(..3)].ledger.clone();
            let writer = &mut writers[rng.usize(..3)];
            writer.now = Timestamp::from_second(rng.i64(0..100)).unwrap();
            let known = rng.choice(&created).copied().unwrap_or(step);
            match rng.u8(..4) {
                0 | 1 => writer.ledger = Ledger::merged([&writer.ledger, &other]),
                2 => created.extend(
                    writer
                        .apply(step, Action::Create(order(&[], &[])))
                        .map(|_| step),
                ),
                _ => deleted.extend(writer.delete(known).map(|_| known)),
            }
        }
        let [a, b, c] = [0, 1, 2].map(|index| &writers[index].ledger);
        let merged = Ledger::merged([a, b, c]);
        assert_eq!(merged, Ledger::merged([c, a, b]), "seed {seed}");
        assert_eq!(merged, Ledger::merged([&merged, a, b, c]), "seed {seed}");
        let held: Vec<_> = merged.live().flat_map(|(_, it)| &it.addresses).collect();
        assert_eq!(held.len(), BTreeSet::from_iter(&held).len(), "seed {seed}");
        for number in created.difference(&deleted) {
            let record = merged.record(&format!("{number:012x}"));
            doubles += usize::from(record.expect("a balancer").addresses.is_empty());
        }
    }
    assert!(doubles > 0, "no address was ever given twice");
}

#[test]
fn the_largest_ledger_that_is_admitted_can_be_read_back() {
    let longest = "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff";
    let mut plain = order(&[Family::V4, Family::V6], &[]);
    let identity = &mut plain.mark.identity;
    [identity.cluster, identity.namespace, identity.name] = [(); 3].map(|()| "n".repeat(63));
    plain.config.name = "ø".repeat(255);
    plain.config.tuning = crate::haproxy::MAXIMUMS;
    let mut listener = wide("shop", 1).config.listeners.remove(0);
    (listener.port, listener.health_check_port) = (u16::MAX, Some(u16::MAX));
    listener.backends[0].address = ip(longest);
    listener.backends[0].role = Role::WithoutPod;
    let mut orders = [(); 4].map(|()| plain.clone());
    orders[1].config.source_ranges = vec![format!("{longest}/128").parse().unwrap(); 256];
    orders[2].config.listeners = vec![
        Listener {
            backends: Vec::new(),
            ..listener.clone()
        };
        250
    ];
    listener.backends = vec![listener.backends[0].clone(); 1000];
    orders[3].config.listeners = vec![listener];
    for order in orders {
        let mut writer = Writer::new(&format!("10.0.0.1,{longest}").replace("ffff:", "2fff:"));
        let count = shares::LEDGER_ITEMS / shares::ledger_items(&order.config);
        writer.apply(1, Action::Create(order)).unwrap();
        let bytes = serde_json::to_vec(&writer.ledger).unwrap().len() as u64;
        // Each balancer may have a repair beside it.
        assert!(
            2 * count * bytes < Shell::MAX_OUTPUT_BYTES as u64,
            "{count} of {bytes} bytes"
        );
    }
}

#[test]
fn source_ranges_count_towards_the_size_of_the_ledger() {
    let mut writer = Writer::new("10.0.0.0/20");
    let mut order = order(&[Family::V4], &[]);
    order.config.source_ranges = vec!["192.0.2.0/24".parse().unwrap(); 256];
    let refusal = (0..1500).find_map(|it| writer.apply(it, Action::Create(order.clone())).err());
    assert!(refusal.unwrap().to_string().contains("source ranges"));
}

/// A balancer of this namespace, with so many backends.
fn wide(namespace: &str, backends: usize) -> Order {
    let mut order = order(&[Family::V4], &[]);
    order.mark.identity.namespace = namespace.into();
    order.config.tuning.check_interval = Some(Seconds(3));
    let backend = Backend {
        address: ip("10.0.0.1"),
        port: 30_000,
        weight: 1,
        role: Role::Serving,
    };
    order.config.listeners.push(Listener {
        port: 80,
        protocol: Protocol::Tcp,
        proxy_protocol: false,
        health_check_port: None,
        backends: vec![backend; backends],
    });
    order
}

#[test]
fn a_namespace_gets_three_quarters_of_what_the_others_leave() {
    let memory_kib = 4 * shares::memory_kib(&wide("", 6000).config);
    let limited = |memory_kib, cores| Capacity { memory_kib, cores };
    for (capacity, backends, words) in [
        (Capacity::UNLIMITED, 35_000, "backends"),
        (limited(u64::MAX, 2), 6000, "health checks"),
        (limited(memory_kib, u64::MAX), 6000, "memory"),
    ] {
        let mut writer = Writer::new("192.0.2.16/28");
        writer.capacity = capacity;
        for number in 1..=3 {
            let order = wide("shop", backends);
            writer.apply(number, Action::Create(order)).unwrap();
        }
        let refusal = writer.apply(4, Action::Create(wide("shop", backends)));
        let refusal = refusal.unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
        let newcomer = wide("blog", backends / 2);
        writer.apply(5, Action::Create(newcomer)).unwrap();
    }
}

#[test]
fn a_namespace_past_its_share_can_still_change_and_shrink() {
    let mut writer = Writer::new("192.0.2.16/28");
    writer.apply(1, Action::Create(wide("shop", 10))).unwrap();
    writer.capacity = Capacity {
        memory_kib: 0,
        cores: 0,
    };
    let mut resize = |backends| writer.apply(1, Action::Configure(owner(), wide("shop", backends)));
    resize(11).unwrap_err();
    resize(10).unwrap();
    resize(9).unwrap();
    writer.delete(1).unwrap();
}

#[test]
fn health_has_the_limit_and_the_connections_of_nodes_that_have_left() {
    let health = health::parse(
        "# pxname,svname,status,check_status\n\
         connections a 9 10\n\
         a-tcp-80,10.0.0.1:80,UP,L4OK\n\
         a-tcp-80-all,10.0.0.1:80,DOWN,L4CON\n\
         a-tcp-80,10.0.0.2:80,MAINT,L4OK\n\
         connections b 10 10\n\
         draining a 10.0.0.2 7\n",
    );
    let backends = [("10.0.0.1:80".parse().unwrap(), true)];
    assert_eq!(health["a"].backends, backends.into());
    let [a, b] = ["a", "b"].map(|id| health[id].connections.clone().unwrap());
    assert_eq!((a.at_limit, b.at_limit), (false, true));
    assert_eq!(a.draining, [(ip("10.0.0.2"), 7)].into());
}

#[test]
fn a_balancer_with_no_room_for_a_new_node_still_follows_its_pod() {
    let with_pod_on = |node: u8, nodes: u8| {
        let mut order = wide("shop", nodes.into());
        for (backend, number) in order.config.listeners[0].backends.iter_mut().zip(1..) {
            backend.address = [10, 0, 0, number].into();
            backend.role = if number == node {
                Role::Serving
            } else {
                Role::WithoutPod
            };
        }
        order
    };
    let mut writer = Writer::new("192.0.2.16/28");
    writer.apply(1, Action::Create(with_pod_on(1, 2))).unwrap();
    writer.capacity.memory_kib = 0;
    for (node, is_written, expected) in [
        (1, false, "10.0.0.1 Serving, 10.0.0.2 WithoutPod"),
        (2, true, "10.0.0.1 WithoutPod, 10.0.0.2 Serving"),
        (3, true, "10.0.0.1 WithoutPod, 10.0.0.3 Serving"),
    ] {
        let error =
            (writer.apply(1, Action::Configure(owner(), with_pod_on(node, 3)))).unwrap_err();
        assert!(
            error.to_string().contains("share of the hosts' memory"),
            "{error}"
        );
        assert_eq!(matches!(error, Error::Unknown(_)), is_written);
        let (_, record) = writer.ledger.live().next().unwrap();
        let backends = record.config.listeners[0].backends.iter();
        let pool: Vec<_> = backends
            .map(|it| format!("{} {:?}", it.address, it.role))
            .collect();
        assert_eq!(pool.join(", "), expected);
    }
}
