mod contract;
mod golden;

use std::{
    fs,
    io::{ErrorKind, Read},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    path::PathBuf,
    process::Command,
};

use mooring_e2e::{
    net::{LoopbackNet, free_port},
    process::Process,
    scratch::Scratch,
};

use super::{balancers::*, store::Store, *};
use crate::{
    model::*,
    providers::{Balancers, Error, Priority::Change},
    runtime::fence::Fence,
};

const END_BALANCERS: &str = r#"
find "$1" -name haproxy.pid -exec cat {} + | while read -r pid; do
    grep -qx haproxy "/proc/$pid/comm" && kill "$pid"
done"#;

struct StateDir {
    cloud: LocalBalancers,
    root: PathBuf,
    scratch: Scratch,
}

impl StateDir {
    /// Its state directory is too deep for a socket's path, and its pool has six addresses.
    fn new() -> Self {
        let scratch = Scratch::with_cleanup("local", END_BALANCERS);
        let root = scratch.join(&"a deep #folder/".repeat(12));
        let pool = ipnet::Ipv4Net::new(LoopbackNet::unused().address(0), 29).unwrap();
        let cloud = LocalBalancers {
            store: Store::new(root.clone(), pool, std::time::Duration::from_secs(3600)),
            program: super::instance::Program::at(find_haproxy().unwrap()).unwrap(),
            fence: Fence::open(),
            meters: Default::default(),
            leader: Default::default(),
        };
        Self {
            cloud,
            root,
            scratch,
        }
    }

    async fn create(&self) -> Balancer {
        self.cloud.create(&order(&[80])).await.unwrap().balancer
    }

    fn file(&self, balancer: &Balancer, name: &str) -> PathBuf {
        self.root.join("balancers").join(&balancer.id).join(name)
    }
}

pub fn order(ports: &[u16]) -> Order {
    let listener = |port: &u16| Listener {
        port: *port,
        protocol: Protocol::Tcp,
        proxy_protocol: false,
        direct: false,
        health_check_port: None,
        backends: Vec::new(),
    };
    let identity = Identity {
        cluster: "one".into(),
        namespace: "shop".into(),
        name: "edge".into(),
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
            name: "edge".into(),
            listeners: ports.iter().map(listener).collect(),
            tuning: crate::providers::steps::plain_tuning(DRIVER.capabilities),
            ..Config::default()
        },
        location: None,
        node_region: None,
        parking_address: None,
        addresses: Default::default(),
    }
}

#[tokio::test]
async fn reads_and_a_deposed_leader_write_nothing() {
    let state = StateDir::new();
    usable(&state.root).unwrap();
    assert!(state.cloud.list(Change).await.unwrap().items.is_empty());
    assert_eq!(state.cloud.get("../..", Change).await.unwrap(), None);
    state.cloud.fence.close();
    assert_eq!(
        state.cloud.create(&order(&[80])).await,
        Err(crate::runtime::fence::NotLeader.into())
    );
    assert_eq!(fs::read_dir(state.scratch.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn no_balancer_is_called_gone_by_a_state_directory_that_never_held_one() {
    let (right, wrong) = (StateDir::new(), StateDir::new());
    let id = right.create().await.id;
    let error = wrong.cloud.get(&id, Change).await.unwrap_err();
    assert!(error.to_string().contains("--local-state-dir"), "{error}");
}

#[test]
fn a_state_directory_under_a_file_is_refused() {
    let scratch = Scratch::new("local");
    let error = usable(&scratch.write("file", "").join("state")).unwrap_err();
    assert!(error.to_string().contains("is not a directory"), "{error}");
}

#[tokio::test]
async fn each_address_is_given_once_and_a_released_one_last() {
    let state = StateDir::new();
    let first = state.create().await;
    state.cloud.delete(&first).await.unwrap();
    let others = futures::future::join_all((0..5).map(|_| state.create())).await;
    let mut addresses: std::collections::BTreeSet<_> =
        others.iter().map(|b| b.addresses[0]).collect();
    addresses.insert(first.addresses[0]);
    assert_eq!(addresses.len(), 6);
    assert_eq!(state.create().await.addresses, first.addresses);
    let error = state.cloud.create(&order(&[80])).await.unwrap_err();
    assert!(
        error.to_string().contains("--local-address-pool"),
        "{error}"
    );
}

#[tokio::test]
async fn an_unreadable_record_is_listed_as_such_and_left_alone() {
    let state = StateDir::new();
    let (broken, sound) = (state.create().await, state.create().await);
    let path = state.file(&broken, "balancer.json");
    let newer = fs::read_to_string(&path)
        .unwrap()
        .replace("\"version\": 1", "\"version\": 2");
    for text in ["{", &newer] {
        fs::write(&path, text).unwrap();
        let listed = state.cloud.list(Change).await.unwrap().items;
        assert_eq!(listed[0].owner, Owner::Unreadable);
        assert_eq!(listed[0].addresses, broken.addresses);
        assert_eq!(listed[1], sound);
        state.cloud.delete(&broken).await.unwrap_err();
    }
}

#[tokio::test]
async fn a_mark_is_replaced_only_by_one_who_saw_it() {
    let state = StateDir::new();
    let balancer = state.create().await;
    let mark = Mark {
        retained: true,
        hold: Some("x".into()),
        ..order(&[80]).mark
    };
    state.cloud.mark(&balancer, &mark).await.unwrap();
    let stale = state.cloud.mark(&balancer, &order(&[80]).mark).await;
    assert!(matches!(stale, Err(Error::Busy(_))));
    let read = state
        .cloud
        .get(&balancer.id, Change)
        .await
        .unwrap()
        .unwrap();
    assert_eq!(read.mark(), Some(&mark));
}

#[tokio::test]
async fn a_port_that_cannot_be_bound_is_named_and_changes_nothing() {
    let state = StateDir::new();
    let balancer = state.create().await;
    let (good, taken) = (order(&[free_port()]), free_port());
    state
        .cloud
        .configure(&balancer, &ProviderData::default(), &good)
        .await
        .unwrap();
    let address = SocketAddr::new(balancer.addresses[0], taken);
    let _other_program = TcpListener::bind(address).unwrap();
    let error = state
        .cloud
        .configure(&balancer, &ProviderData::default(), &order(&[taken]))
        .await
        .unwrap_err();
    assert_eq!(error, unbindable(address, &ErrorKind::AddrInUse.into()));
    let inspection = state
        .cloud
        .inspect(&balancer, &ProviderData::default(), Change)
        .await
        .unwrap();
    assert_eq!(
        (inspection.config, inspection.unmanaged),
        (Some(good.config), vec![])
    );
}

#[tokio::test]
async fn a_limit_beyond_the_open_files_is_lowered_to_one_that_starts() {
    let state = StateDir::new();
    let balancer = state.create().await;
    let mut order = order(&[free_port()]);
    order.config.tuning.connection_limit = haproxy::MAXIMUMS.connection_limit;
    let lowered = haproxy::within_file_limit(&order.config, Some(4096));
    assert_eq!(lowered.tuning.connection_limit, Some(1700));
    let inspection = state
        .cloud
        .configure(&balancer, &ProviderData::default(), &order)
        .await
        .unwrap();
    assert!(inspection.config.is_some());
}

#[tokio::test]
async fn deleting_ends_draining_processes_and_spares_a_stranger_in_the_pid_file() {
    let state = StateDir::new();
    let balancer = state.create().await;
    let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = SocketAddr::new(balancer.addresses[0], free_port());
    let mut order = order(&[address.port()]);
    order.config.tuning.client_timeout = Some(Seconds(3600));
    order.config.tuning.server_timeout = Some(Seconds(3600));
    order.config.listeners[0].backends = vec![Backend {
        address: Ipv4Addr::LOCALHOST.into(),
        port: server.local_addr().unwrap().port(),
        weight: 1,
        role: Role::Serving,
    }];
    state
        .cloud
        .configure(&balancer, &ProviderData::default(), &order)
        .await
        .unwrap();
    let mut client = TcpStream::connect(address).unwrap();
    client
        .set_read_timeout(Some(mooring_e2e::wait::DEADLINE))
        .unwrap();
    std::io::Write::write_all(&mut client, b"x").unwrap();
    // Health checks come first, and send nothing.
    let mut connections = server.incoming().map(|connection| connection.unwrap());
    let _held = connections
        .find(|mut connection: &TcpStream| connection.read(&mut [0]).is_ok_and(|n| n == 1));

    let log = state.scratch.join("stranger.log");
    let mut stranger = Process::spawn(Command::new("sleep").arg("600"), &log);
    let pid_file = state.file(&balancer, "haproxy.pid");
    fs::write(&pid_file, stranger.id().to_string()).unwrap();
    order.config.name = "renamed".into();
    let inspection = state
        .cloud
        .configure(&balancer, &ProviderData::default(), &order)
        .await
        .unwrap();
    assert_eq!(inspection.balancer.name, "renamed");
    let config_file = state.file(&balancer, "haproxy.cfg").canonicalize().unwrap();
    assert_eq!(processes::find(&config_file).await.unwrap().len(), 2);

    fs::write(&pid_file, stranger.id().to_string()).unwrap();
    state.cloud.delete(&balancer).await.unwrap();
    assert_eq!(client.read(&mut [0]).unwrap(), 0);
    stranger.assert_running();
    assert_eq!(state.cloud.get(&balancer.id, Change).await.unwrap(), None);
}

#[test]
fn a_route_is_ours_only_with_both_marks() {
    for (destination, gateway) in [("10.244.1.0/24", "10.0.0.1"), ("fd00:1::/64", "fd00::1")] {
        let route = Route {
            destination: destination.parse().unwrap(),
            gateway: gateway.parse().unwrap(),
        };
        let mut message = routes::message("one", &route).unwrap();
        assert_eq!(routes::marked_route("one", &message), Some(route));
        assert_eq!(routes::marked_route("another", &message), None);
        message.header.protocol = rtnetlink::packet_route::route::RouteProtocol::Static;
        assert_eq!(routes::marked_route("one", &message), None);
    }
}
