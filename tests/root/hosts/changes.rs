//! What changes of nodes and of other balancers do to a balancer's connections.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::ensure;
use mooring_e2e::bed::Bed;
use mooring_e2e::control_plane::fixtures;
use mooring_e2e::hosts::Hosts;
use mooring_e2e::hosts::traffic::{Client, ask_tcp, ask_udp};
use mooring_e2e::wait::eventually;
use serde_json::json;

use super::support::*;

/// Waits until new connections and new flows reach exactly these.
async fn reaches(address: IpAddr, expected: &[&str]) {
    eventually(&format!("traffic to reach {expected:?}"), async || {
        let (mut tcp, mut udp) = (BTreeSet::new(), BTreeSet::new());
        for _ in 0..10 {
            tcp.insert(ask_tcp(address, PORT).await?);
            udp.insert(ask_udp(address, PORT).await?);
        }
        ensure!(tcp.iter().eq(expected), "TCP reaches {tcp:?}");
        ensure!(udp.iter().eq(expected), "UDP reaches {udp:?}");
        Ok(())
    })
    .await;
}

async fn client_of(backend: &str, connect: impl AsyncFn() -> anyhow::Result<Client>) -> Client {
    eventually(backend, async || {
        let mut client = connect().await?;
        ensure!(client.ask().await? == backend);
        Ok(client)
    })
    .await
}

async fn cordon(bed: &Bed<Hosts>, node: &str, is_cordoned: bool) {
    let patch = json!({"spec": {"unschedulable": is_cordoned}});
    bed.admin.patch("node", node, &patch).await;
}

/// The host hears nothing more from this node.
async fn silence(bed: &Bed<Hosts>, node: &str) {
    let address = bed.node(node);
    let rules = format!(
        "nft 'table ip dark {{ chain input {{ type filter hook prerouting priority -300; ip saddr {address} drop; }}; }}'"
    );
    bed.cloud.machine(0).sh(&rules).await;
}

async fn set_limit(bed: &Bed<Hosts>, name: &str, limit: u32) {
    bed.set(name, "connection-limit", &limit.to_string()).await;
    let is_applied = |it: &serde_json::Value| it["status"]["settings"]["connectionLimit"] == limit;
    (bed.admin.wait_for("l4b", name, "the limit", is_applied)).await;
}

#[tokio::test]
async fn changes_of_nodes_and_of_other_balancers_leave_no_process_and_end_no_connection() {
    let bed = single().await;
    let hashed = annotated(service("web"), "algorithm", "source");
    let mut web = App::serve(&bed, &hashed).await;
    let before = haproxy_pids(&bed.cloud, 0).await;
    let third = bed.cloud.network.add_local_address();
    let ports = bed.admin.get("svc", "web").await;
    web.backends.serve(&ports, &[third.into()], "web@c").await;

    let mut clients = Vec::new();
    for round in 0..3 {
        clients.push(connection(web.address()).await);
        bed.apply(&fixtures::node("c", third)).await;
        has_server(&bed, "web", third.into(), Some(1)).await;
        clients.push(connection(web.address()).await);
        let _other = App::serve(&bed, &service("other")).await;
        set_limit(&bed, "other", 100 + round).await;
        clients.push(connection(web.address()).await);
        bed.remove("svc", "other").await;
        bed.remove("node", "c").await;
        has_server(&bed, "web", third.into(), None).await;
    }
    for client in &mut clients {
        client.ask().await.unwrap();
    }
    assert_eq!(haproxy_pids(&bed.cloud, 0).await, before);
}

/// Deleting it at once could crash HAProxy, if a connection were about to retry it.
#[tokio::test]
async fn a_node_that_left_is_disabled_at_once_and_deleted_by_a_later_change() {
    let bed = single().await;
    let _web = App::serve(&bed, &service("web")).await;
    let (id, b) = (bed.serving("web").await.id, bed.node("b"));
    let seconds_unchanged = format!(
        "perl /var/lib/mooring/current/proxies.pl ask {id} 'show servers state tcp-{PORT}' |
            awk '$5 == \"{b}\" {{ print $10 }}'"
    );
    let host = bed.cloud.machine(0);
    bed.remove("node", "b").await;
    has_server(&bed, "web", b.into(), None).await;
    eventually("the server to have been disabled for 30 s", async || {
        ensure!(host.sh(&seconds_unchanged).await.parse::<u32>()? >= 30);
        Ok(())
    })
    .await;
    cordon(&bed, "a", true).await;
    has_server(&bed, "web", bed.node("a").into(), Some(0)).await;
    eventually("the server to be deleted", async || {
        ensure!(host.sh(&seconds_unchanged).await.is_empty());
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_node_that_joins_is_checked_as_the_others_are() {
    let bed = single().await;
    let proxied = annotated(service("web"), "proxy-protocol-ports", "53/TCP");
    let mut web = App::serve(&bed, &proxied).await;
    let before = haproxy_pids(&bed.cloud, 0).await;
    let third = bed.cloud.network.add_local_address();
    bed.apply(&fixtures::node("c", third)).await;
    bed.says("web", "Degraded", "backends are down: c").await;
    let ports = bed.admin.get("svc", "web").await;
    web.backends.serve(&ports, &[third.into()], "web@c").await;
    let answered = async || {
        let answer = ask_tcp(web.address(), PORT).await?;
        ensure!(answer.starts_with("web@c PROXY "), "{answer}");
        Ok(())
    };
    eventually("the new node", answered).await;
    assert_eq!(haproxy_pids(&bed.cloud, 0).await, before);
}

#[tokio::test]
async fn a_change_of_the_traffic_policy_leaves_the_port_served_until_the_reload() {
    let bed = single().await;
    let web = App::serve(&bed, &service("web")).await;
    let no_reload = "mkdir /etc/systemd/system/mooring-haproxy@.service.d
        printf '[Service]\\nExecReload=\\nExecReload=/bin/false\\n' >/etc/systemd/system/mooring-haproxy@.service.d/test.conf
        systemctl daemon-reload";
    bed.cloud.machine(0).sh(no_reload).await;
    let local = json!({"spec": {"externalTrafficPolicy": "Local"}});
    bed.admin.patch("svc", "web", &local).await;
    bed.says("web", "Degraded", "keeps its previous settings")
        .await;
    ask_tcp(web.address(), PORT).await.unwrap();
}

#[tokio::test]
async fn a_balancers_own_edits_leave_at_most_fifty_old_processes() {
    let bed = single().await;
    let web = App::serve(&bed, &service("web")).await;
    let mut clients = Vec::new();
    for edit in 0..52 {
        clients.push(connection(web.address()).await);
        set_limit(&bed, "web", 100 + edit).await;
    }
    assert_eq!(haproxy_pids(&bed.cloud, 0).await.len(), 51);
    for (index, client) in clients.iter_mut().enumerate() {
        assert_eq!(client.ask().await.is_ok(), index >= 2, "connection {index}");
    }
}

#[tokio::test]
async fn cordoned_nodes_get_nothing_new_unless_they_are_most_of_the_healthy_ones() {
    let mut bed = single().await;
    let web = App::serve(&bed, &service("web")).await;
    let (address, before) = (web.address(), haproxy_pids(&bed.cloud, 0).await);
    let mut open = [
        client_of("web@b", async || Client::tcp(address, PORT).await).await,
        client_of("web@b", async || Client::udp(address, PORT).await).await,
    ];
    cordon(&bed, "b", true).await;
    reaches(address, &["web@a"]).await;
    for client in &mut open {
        assert_eq!(client.ask().await.unwrap(), "web@b");
    }
    cordon(&bed, "a", true).await;
    reaches(address, &["web@a", "web@b"]).await;
    cordon(&bed, "a", false).await;
    reaches(address, &["web@a"]).await;

    bed.mooring.stop().await;
    silence(&bed, "a").await;
    reaches(address, &["web@b"]).await;
    assert_eq!(open[0].ask().await.unwrap(), "web@b");
    assert_eq!(haproxy_pids(&bed.cloud, 0).await, before);
}

#[tokio::test]
async fn a_connection_to_a_node_that_has_just_died_is_retried_on_another() {
    let bed = single().await;
    // So that no check finds the node dead during the test.
    let web = annotated(service("web"), "health-check-threshold-unhealthy", "100");
    let web = App::serve(&bed, &web).await;
    let ask = format!(
        "perl /var/lib/mooring/current/proxies.pl ask {} 'show stat -1 4 -1' | grep '^tcp-'",
        bed.serving("web").await.id
    );
    let are_checked = async || {
        let servers = bed.cloud.machine(0).sh(&ask).await;
        ensure!(servers.matches("L4OK").count() == 2, "{servers}");
        Ok(())
    };
    eventually("the first checks", are_checked).await;
    silence(&bed, "b").await;
    for _ in 0..6 {
        assert_eq!(ask_tcp(web.address(), PORT).await.unwrap(), "web@a");
    }
    let servers = bed.cloud.machine(0).sh(&ask).await;
    assert_eq!(servers.matches(",UP").count(), 2, "{servers}");
}

#[tokio::test]
async fn connections_to_a_node_that_has_left_are_counted_in_old_processes_too() {
    let bed = single().await;
    let web = App::serve(&bed, &service("web")).await;
    let connect = async || Client::tcp(web.address(), PORT).await;
    let in_old_process = client_of("web@b", connect).await;
    set_limit(&bed, "web", 100).await;
    let in_new_process = client_of("web@b", connect).await;
    let _elsewhere = client_of("web@a", connect).await;
    let b = bed.node("b");
    bed.remove("node", "b").await;

    let counts = async |expected: &str| {
        let read = "perl /var/lib/mooring/current/health.pl | grep ^draining | cut -d ' ' -f 3-";
        eventually(&format!("the count {expected:?}"), async || {
            let seen = bed.cloud.machine(0).sh(read).await;
            ensure!(seen == expected, "{seen:?}");
            Ok(())
        })
        .await;
    };
    counts(&format!("{b} 2")).await;
    drop(in_new_process);
    counts(&format!("{b} 1")).await;
    drop(in_old_process);
    counts("").await;
}
