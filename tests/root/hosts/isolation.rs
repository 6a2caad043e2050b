//! What one namespace can do to the balancers of another.

use anyhow::ensure;
use mooring_e2e::bed::Bed;
use mooring_e2e::control_plane::fixtures;
use mooring_e2e::hosts::Hosts;
use mooring_e2e::hosts::traffic::{Client, ask_tcp, ask_udp};
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use super::support::*;

const HOG: &str = "greedy/hog";
const CONNTRACK_MAX: &str = "/proc/sys/net/netfilter/nf_conntrack_max";

/// With a neighbour in the default namespace. `prepare` runs on the host first.
async fn with_neighbour(prepare: &str) -> (Bed<Hosts>, App) {
    let hosts = installed(1).await;
    hosts.machine(0).sh(prepare).await;
    let bed = start(on(hosts).flag("trusted-namespaces", "greedy")).await;
    bed.apply(&fixtures::namespace("greedy")).await;
    let web = App::serve(&bed, &service("web")).await;
    (bed, web)
}

fn with_ports(key: &str, protocol: &str, count: u16) -> Value {
    let mut service = service(key);
    let port = |it| json!({"name": format!("p{it}"), "port": 1000 + it, "protocol": protocol});
    service["spec"]["ports"] = (0..count).map(port).collect();
    service
}

/// Makes the host read `text` from a file of the kernel's.
fn fake(path: &str, text: &str) -> String {
    format!("echo '{text}' >/run/fake; mount --bind /run/fake {path}")
}

/// The neighbour's edit takes effect, and its status has no word of the other's trouble.
async fn is_unharmed(bed: &Bed<Hosts>, web: &App) {
    bed.set("web", "connection-limit", "77").await;
    let is_applied = |it: &Value| it["status"]["settings"]["connectionLimit"] == 77;
    (bed.admin.wait_for("l4b", "web", "the edit", is_applied)).await;
    whole(bed, "web").await;
    for _ in 0..14 {
        ask_tcp(web.address(), PORT).await.unwrap();
        ask_udp(web.address(), PORT).await.unwrap();
    }
}

#[tokio::test]
async fn a_balancer_that_takes_every_connection_that_it_can_starves_only_itself() {
    let (bed, web) = with_neighbour("prlimit --pid 1 --nofile=2048:2048").await;
    let hog = App::serve(
        &bed,
        &annotated(service(HOG), "connection-limit", "1000000"),
    )
    .await;
    let status = bed.says(HOG, "Degraded", "limit").await["status"].clone();
    assert_eq!(status["settings"]["connectionLimit"], 700);
    // A default that is lowered is shown, and is nobody's fault.
    whole(&bed, "web").await;
    let status = bed.admin.get("l4b", "web").await["status"].clone();
    assert_eq!(status["settings"]["connectionLimit"], 700);

    let mut clients = Vec::new();
    for _ in 0..700 {
        clients.push(connection(hog.address()).await);
    }
    assert!(ask_tcp(hog.address(), PORT).await.is_err());
    is_unharmed(&bed, &web).await;
}

#[tokio::test]
async fn balancers_with_more_backends_than_the_hosts_can_check_are_refused_alone() {
    let (bed, web) =
        with_neighbour("printf '#!/bin/sh\\necho 2\\n' >/usr/sbin/nproc; chmod +x /usr/sbin/nproc")
            .await;
    bed.set("web", "node-selector", "kubernetes.io/hostname in (a,b)")
        .await;
    for name in NODES {
        bed.set_ready(name, true).await;
    }
    // These do not exist, and the hosts judge their own reach by nodes that are ready.
    for number in 1..=88 {
        let name = format!("node-{number}");
        (bed.apply(&fixtures::node(&name, format!("192.0.2.{number}")))).await;
        bed.set_ready(&name, false).await;
    }
    let listeners = (1..=250).map(|port| json!({"port": port, "nodePort": 20_000 + port}));
    let spec = json!({"listeners": listeners.collect::<Vec<_>>()});
    for key in ["greedy/one", "greedy/two"] {
        bed.apply(&fixtures::l4balancer(key, spec.clone())).await;
        bed.says(key, "Synced", "share of the hosts' health checks")
            .await;
    }
    is_unharmed(&bed, &web).await;
}

#[tokio::test]
async fn a_balancer_whose_socket_another_program_has_fails_alone_until_it_is_free() {
    let (bed, web) = with_neighbour("echo 1 >/proc/sys/net/ipv4/ip_nonlocal_bind").await;
    let socket = format!("{}:{PORT}", bed.cloud.pool_address(1));
    let host = bed.cloud.machine(0);
    host.sh(&format!(
        r#"systemd-run --unit=squatter perl -MIO::Socket::INET -e \
            'my @kept = IO::Socket::INET->new(LocalAddr => "{socket}", Listen => 1); sleep'
        until ss -ltn | grep -F {socket}; do sleep 0.1; done"#
    ))
    .await;
    let mut hog = App::apply(&bed, &service(HOG)).await;
    let words = format!("another program listens on {socket}");
    bed.says(HOG, "Ready", &words).await;
    is_unharmed(&bed, &web).await;
    host.sh("systemctl stop squatter").await;
    hog.wait_until_served(&bed).await;
}

#[tokio::test]
async fn a_balancer_that_haproxy_cannot_start_fails_alone_with_the_cause() {
    let few_files = "prlimit --pid 1 --nofile=1024:1024
        mkdir /etc/systemd/system/mooring-haproxy@.service.d
        printf '[Service]\\nCapabilityBoundingSet=~CAP_SYS_RESOURCE\\n' >/etc/systemd/system/mooring-haproxy@.service.d/test.conf";
    let (bed, web) = with_neighbour(few_files).await;
    let targets: Vec<_> = (1..=30)
        .map(|it| json!({"address": bed.cloud.network.address(it), "port": 9}))
        .collect();
    let listeners = (1..=40).map(|port| json!({"port": port, "targets": targets}));
    let spec = json!({"listeners": listeners.collect::<Vec<_>>()});
    bed.apply(&fixtures::l4balancer(HOG, spec)).await;
    bed.says(HOG, "Ready", "Cannot raise FD limit").await;
    is_unharmed(&bed, &web).await;
    bed.remove("l4b", HOG).await;
}

#[tokio::test]
async fn a_host_that_lacks_the_memory_refuses_a_new_balancer_and_keeps_serving() {
    let (bed, web) = with_neighbour("").await;
    let host = bed.cloud.machine(0);
    host.sh(&fake("/proc/meminfo", "MemAvailable: 132000 kB"))
        .await;
    bed.apply(&service(HOG)).await;
    bed.says(HOG, "Synced", "share of the hosts' memory").await;
    is_unharmed(&bed, &web).await;

    let third = bed.cloud.network.add_local_address();
    bed.apply(&fixtures::node("c", third)).await;
    bed.says("web", "Synced", "share of the hosts' memory")
        .await;
    bed.remove("node", "b").await;
    has_server(&bed, "web", third.into(), Some(1)).await;
    bed.apply(&fixtures::node("b", bed.node("b"))).await;
    bed.says("web", "Synced", "share of the hosts' memory")
        .await;
    let cordon = json!({"spec": {"unschedulable": true}});
    bed.admin.patch("node", "c", &cordon).await;
    has_server(&bed, "web", bed.node("b").into(), Some(1)).await;
    bed.serving("web").await;
}

#[tokio::test]
async fn each_namespace_runs_in_a_slice_with_a_share_of_processor_and_memory() {
    let (bed, _web) = with_neighbour("").await;
    let _others = [
        App::serve(&bed, &service("blog")).await,
        App::serve(&bed, &service(HOG)).await,
    ];
    let host = bed.cloud.machine(0);
    let mut slices = Vec::new();
    for key in ["web", "blog", HOG] {
        let id = bed.serving(key).await.id;
        let show = format!("systemctl show --value -p Slice mooring-haproxy@{id}");
        slices.push(host.sh(&show).await);
    }
    assert!(
        slices[0] == slices[1] && slices[0] != slices[2],
        "{slices:?}"
    );
    let show = format!("systemctl show -p CPUWeight -p MemoryMax {}", slices[2]);
    let shares = host.sh(&show).await;
    assert!(
        shares.contains("CPUWeight=100") && !shares.contains("infinity"),
        "{shares}"
    );
}

#[tokio::test]
async fn a_namespace_that_fills_its_share_of_tracked_connections_gets_no_new_ones() {
    let (bed, web) = with_neighbour("").await;
    let hog = App::serve(&bed, &service(HOG)).await;
    let mut clients = Vec::new();
    for _ in 0..200 {
        clients.push(connection(hog.address()).await);
    }
    let small_table = format!("echo 500 >/run/fake; mount --bind -o ro /run/fake {CONNTRACK_MAX}");
    bed.cloud.machine(0).sh(&small_table).await;
    bed.says(HOG, "Degraded", "connections that the host can track")
        .await;
    eventually("new flows to be dropped", async || {
        ensure!(ask_udp(hog.address(), PORT).await.is_err());
        Ok(())
    })
    .await;
    clients[0].ask().await.unwrap();
    is_unharmed(&bed, &web).await;
    drop(clients);
    hog.answers().await;
}

#[tokio::test]
async fn a_small_host_gets_room_to_track_a_balancer_at_its_default_limit() {
    let (bed, _web) = with_neighbour("").await;
    let host = bed.cloud.machine(0);
    host.sh(&fake(CONNTRACK_MAX, "8192")).await;
    for (before, after) in [("8192", "65536"), ("100000", "100000")] {
        let tune = format!("echo {before} >/run/fake; perl /var/lib/mooring/current/watch.pl once");
        host.sh(&tune).await;
        assert_eq!(host.sh(&format!("cat {CONNTRACK_MAX}")).await, after);
    }
}

#[tokio::test]
async fn the_flows_of_a_deleted_balancer_end_in_one_pass_over_the_table() {
    let logged = r#"mv /usr/sbin/conntrack /root
        printf '#!/bin/sh\necho >>/run/conntrack-runs\nexec /root/conntrack "$@"\n' >/usr/sbin/conntrack
        chmod +x /usr/sbin/conntrack"#;
    let (bed, web) = with_neighbour(logged).await;
    let _hog = App::apply(&bed, &with_ports(HOG, "UDP", 250)).await;
    let address = bed.admin.wait_for_address(HOG).await.parse().unwrap();
    for port in 1000..1250 {
        eventually("a flow", async || ask_udp(address, port).await).await;
    }
    let mut flow = Client::udp(web.address(), PORT).await.unwrap();
    flow.ask().await.unwrap();

    let host = bed.cloud.machine(0);
    host.sh(": >/run/conntrack-runs").await;
    bed.remove("svc", HOG).await;
    let runs: u32 = host.sh("wc -l </run/conntrack-runs").await.parse().unwrap();
    assert!((1..=4).contains(&runs), "conntrack ran {runs} times");
    let left = host.sh("/root/conntrack -L -p udp").await;
    assert!(!left.contains(&format!("dst={address} ")), "{left}");
    assert!(left.contains(&format!("dst={} ", web.address())), "{left}");
}
