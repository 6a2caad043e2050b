//! Hosts with an internal pool beside the nodes, a public one, and a third that nobody uses.

use std::net::IpAddr;

use anyhow::ensure;
use futures::future::join_all;
use mooring_e2e::control_plane::fixtures;
use mooring_e2e::hosts::Hosts;
use mooring_e2e::network::{Host, Network};
use mooring_e2e::process;
use mooring_e2e::wait::eventually;
use serde_json::json;

use super::machine::*;
use super::support::*;
use super::two_networks::CUT;
use super::upgrade::{Build, run, switch_to};

/// Each host's name for its public interface.
const PUBLIC: [&str; 2] = ["eth1", "wan0"];
/// Its arguments are the protocol, the address, the port, and perhaps its own address and port.
const CLIENT: &str = r#"use IO::Socket::IP; alarm 2;
    my %peer = (Proto => shift, PeerHost => shift, PeerPort => shift, LocalHost => shift, LocalPort => shift);
    my $socket = IO::Socket::IP->new(%peer) or die $@;
    print $socket "?\n"; sysread $socket, $_, 99; print"#;

async fn is_answered(client: &Host, protocol: &str, address: IpAddr, own: &[&str]) -> bool {
    let mut perl = client.command("perl");
    perl.args([
        "-e",
        CLIENT,
        protocol,
        &address.to_string(),
        &PORT.to_string(),
    ]);
    perl.args(own);
    process::run(perl, b"").await.stdout.contains('@')
}

/// For each address, over TCP and over UDP.
async fn answers(client: &Host, app: &App) -> Vec<bool> {
    let ask = |address: &IpAddr| ["tcp", "udp"].map(|it| is_answered(client, it, *address, &[]));
    join_all(app.addresses.iter().flat_map(ask)).await
}

async fn reaches(client: &Host, app: &App) {
    eventually(
        &format!("{} to answer {}", app.name, client.address()),
        async || {
            let answers = answers(client, app).await;
            ensure!(!answers.contains(&false), "{answers:?}");
            Ok(())
        },
    )
    .await;
}

/// Has a client on this network send the app's packets straight to a host, and not by the router.
fn route_by(client: &Host, app: &App, network: &Network, host: &Host) {
    let number = host.address().octets()[3];
    for address in &app.addresses {
        let gateway: IpAddr = match address {
            IpAddr::V4(_) => network.address(number).into(),
            IpAddr::V6(_) => network.address_v6(number).into(),
        };
        client.ip(&format!("route replace {address} via {gateway}"));
    }
}

/// Waits until only this host has the app's addresses, and only on this interface.
async fn is_on(hosts: &Hosts, index: usize, interface: &str, app: &App) {
    for address in &app.addresses {
        eventually(&format!("{address} on {interface}"), async || {
            let show = format!("-oneline address show to {address}");
            let held = hosts.machine(index).host().ip(&show);
            let names: Vec<_> = held
                .lines()
                .flat_map(|it| it.split_whitespace().nth(1))
                .collect();
            ensure!(
                names == [interface] && hosts.holders(*address) == [index],
                "{held}"
            );
            Ok(())
        })
        .await;
    }
}

fn join(network: &Network, host: &Host, interface: &str) {
    let number = host.address().octets()[3];
    let (v4, v6) = (network.address(number), network.address_v6(number));
    network.plug(host, interface);
    host.ip(&format!("address add {v4}/24 dev {interface}"));
    host.ip(&format!("address add {v6}/64 dev {interface} nodad"));
}

fn pool(network: &Network) -> [String; 2] {
    [
        format!("{}-{}", network.address(100), network.address(199)),
        format!("{}-{}", network.address_v6(100), network.address_v6(199)),
    ]
}

#[tokio::test]
async fn a_public_and_an_internal_pool_stay_apart_through_an_upgrade_and_a_fail_over() {
    let hosts = installed(2).await;
    let [public, third, internet] = [(); 3].map(|()| Network::create());
    for (index, name) in PUBLIC.into_iter().enumerate() {
        let machine = hosts.machine(index);
        join(&public, machine.host(), name);
        join(&third, machine.host(), "eth2");
        // The default routes by eth0 come first.
        for gateway in [
            public.gateway().to_string(),
            public.gateway_v6().to_string(),
        ] {
            (machine.host()).ip(&format!("route add default via {gateway} metric 2000"));
        }
    }
    let pools = json!([
        {"name": "public", "addresses": pool(&public), "namespaces": ["edge"], "autoAssign": false},
        {"name": "internal", "addresses": pool(&hosts.network)},
        {"name": "third", "addresses": pool(&third), "autoAssign": false},
    ]);
    // The release knows no such variable.
    let builder = on(hosts).env("MOORING_HOSTS_ADDRESS_POOLS", pools.to_string());
    let builder = builder.flag("hosts-pools", public.address(99).to_string());
    let mut bed = builder.fresh_plane().build().await;
    bed.make_dual_stack(&NODES).await;

    run(&mut bed, Build::Released).await;
    let old = App::serve(&bed, &service("old")).await;
    runs(&bed.cloud, 0, &["old"]).await;
    runs(&bed.cloud, 1, &["old"]).await;
    let active = bed.cloud.holder(old.address()).await;
    is_on(&bed.cloud, active, "eth0", &old).await;
    let (mut open, takeovers) = (connection(old.address()).await, bed.cloud.takeovers().await);
    switch_to(&mut bed, Build::Current).await;
    is_on(&bed.cloud, active, PUBLIC[active], &old).await;
    open.ask().await.unwrap();

    let asking = |key| annotated(dual_stack(key), "address-pool", "public");
    let web = App::serve(&bed, &asking("edge/web")).await;
    let db = App::serve(&bed, &dual_stack("team/db")).await;
    bed.apply(&asking("team/shop")).await;
    bed.says("team/shop", "Ready", "public").await;
    assert_eq!(web.address(), public.address(100));
    assert_eq!(db.address(), bed.cloud.pool_address(0));
    let hosts = &bed.cloud;
    assert_eq!(at_rest(hosts, &web).await, active);
    assert_eq!(hosts.takeovers().await, takeovers);

    let (insider, outsider) = (hosts.network.add_host(), public.add_host());
    let (node, afar) = (public.add_host(), internet.add_host());
    let mut object = fixtures::node("excluded", hosts.network.address(90));
    object["metadata"]["labels"]["node.kubernetes.io/exclude-from-external-load-balancers"] =
        "".into();
    bed.apply(&object).await;
    let addresses = [node.address().to_string(), node.address_v6().to_string()];
    let addresses = addresses.map(|it| json!({"type": "ExternalIP", "address": it}));
    (bed.admin
        .patch_status("node", "excluded", &json!({"addresses": addresses})))
    .await;
    // As a firewall would, which has not seen the request.
    let (v4, v6) = (afar.address(), afar.address_v6());
    let firewall = format!(
        "nft 'table inet firewall {{ chain out {{ type filter hook postrouting priority 0; oif eth0 ip daddr {v4} drop; oif eth0 ip6 daddr {v6} drop; }}; }}'"
    );
    for index in 0..2 {
        hosts.machine(index).sh(&firewall).await;
        let has_node = format!(
            "flock --shared /var/lib/mooring grep -w {} /run/mooring/rules.nft",
            node.address()
        );
        until(hosts, index, &has_node).await;
    }
    bed.mooring.stop().await;

    let hosts = &bed.cloud;
    let are_apart = async |index: usize| {
        let host = hosts.machine(index).host();
        is_on(hosts, index, PUBLIC[index], &web).await;
        is_on(hosts, index, "eth0", &db).await;
        route_by(&insider, &web, &hosts.network, host);
        route_by(&outsider, &db, &public, host);
        route_by(&node, &db, &public, host);
        for (client, app) in [
            (&afar, &web),
            (&outsider, &web),
            (&insider, &db),
            (&node, &db),
        ] {
            reaches(client, app).await;
        }
        let crossed = tokio::join!(answers(&outsider, &db), answers(&insider, &web));
        assert_eq!(crossed, (vec![false; 4], vec![false; 4]));
    };
    are_apart(active).await;
    let machine = hosts.machine(active);
    assert!(is_answered(machine.host(), "tcp", db.address(), &[]).await);

    // Only a node is told who has the address.
    let knows = async |client: &Host| {
        client.ip(&format!("route replace {} dev eth0", db.address()));
        is_answered(client, "udp", db.address(), &[]).await;
        (client.ip(&format!("neighbour show {}", db.address()))).contains("lladdr")
    };
    assert_eq!(tokio::join!(knows(&node), knows(&outsider)), (true, false));
    // A datagram in the name of a node that is elsewhere begins no flow.
    let (forged, own) = (bed.node("a").to_string(), node.address().to_string());
    node.ip(&format!("address add {forged}/32 dev lo"));
    route_by(&node, &db, &public, machine.host());
    for source in [&forged, &own] {
        is_answered(&node, "udp", db.address(), &[source, "4321"]).await;
    }
    let flows = machine.sh("conntrack -L -p udp --sport 4321").await;
    assert!(
        flows.lines().count() == 1 && flows.contains(&own),
        "{flows}"
    );

    // The clients have the first host's hardware addresses, and must be told of the other's.
    hosts.network.set_port(machine.host(), CUT);
    are_apart(1 - active).await;
    hosts.reconnect(active);
    assert_eq!(at_rest(hosts, &web).await, 1 - active);

    public.set_port(hosts.machine(1 - active).host(), "down");
    is_on(hosts, active, PUBLIC[active], &web).await;
    reaches(&afar, &web).await;
    // The public switch has failed for both, and the internal pool serves on.
    let mut open = connection(db.address()).await;
    public.set_port(machine.host(), "down");
    for (index, name) in PUBLIC.into_iter().enumerate() {
        tells(hosts, index, &format!("impaired has no link on {name}")).await;
        until(hosts, index, "[ $(cat /run/mooring.priority) -lt -33 ]").await;
    }
    open.ask().await.unwrap();
    assert_eq!(hosts.takeovers().await, takeovers + 2);
}
