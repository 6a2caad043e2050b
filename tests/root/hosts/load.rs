//! Many connections, quiet ones, and a steady rate of new ones, on default settings.

use std::time::Duration;

use anyhow::ensure;
use mooring_e2e::hosts::traffic::{Client, ask_tcp};
use mooring_e2e::wait::eventually;
use tokio::net::UdpSocket;

use super::support::*;

#[tokio::test]
async fn three_thousand_clients_are_served_at_once() {
    let bed = single().await;
    let web = App::serve(&bed, &service("web")).await;
    let mut clients = Vec::new();
    for _ in 0..3000 {
        clients.push(connection(web.address()).await);
    }
    for client in &mut clients {
        client.ask().await.unwrap();
    }
}

#[tokio::test]
async fn a_limit_that_is_reached_shows_until_it_is_not() {
    let bed = single().await;
    let web = App::serve(&bed, &annotated(service("web"), "connection-limit", "2")).await;
    let clients = [
        connection(web.address()).await,
        connection(web.address()).await,
    ];
    bed.says("web", "Degraded", "limit").await;
    drop(clients);
    whole(&bed, "web").await;
}

#[tokio::test]
async fn a_quiet_connection_is_probed_each_minute_on_both_sides() {
    let bed = single().await;
    let web = App::serve(&bed, &service("web")).await;
    let _client = connection(web.address()).await;
    let list = "ss --no-header --tcp --numeric --options --processes | grep haproxy";
    eventually("two keepalive timers", async || {
        let sockets = bed.cloud.machine(0).sh(list).await;
        let timers = sockets.split("timer:(keepalive,").skip(1);
        let soon = timers.filter(|it| it.split(',').next().is_some_and(|it| !it.contains("min")));
        ensure!(soon.count() == 2, "{sockets}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn source_ports_of_connections_that_the_client_closed_are_soon_used_again() {
    let bed = single().await;
    let web = App::serve(&bed, &annotated(service("web"), "algorithm", "source")).await;
    let few_ports = "echo 40000 40299 >/proc/sys/net/ipv4/ip_local_port_range";
    bed.cloud.machine(0).sh(few_ports).await;
    // A port is free again after a second, so this rate needs fewer than there are.
    let mut pace = tokio::time::interval(Duration::from_millis(10));
    pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let first = ask_tcp(web.address(), PORT).await.unwrap();
    for number in 0..700 {
        pace.tick().await;
        let answer = ask_tcp(web.address(), PORT).await;
        assert_eq!(answer.unwrap(), first, "connection {number}");
    }
    let longest =
        "conntrack -L -p tcp --state TIME_WAIT | awk '$3 > most { most = $3 } END { print most }'";
    let seconds: u32 = bed.cloud.machine(0).sh(longest).await.parse().unwrap();
    assert!(
        seconds <= 5,
        "an ended connection is tracked for {seconds} s"
    );
}

#[tokio::test]
async fn a_burst_of_udp_flows_holds_few_source_ports_for_long() {
    let bed = single().await;
    let dns = App::serve(&bed, &service("dns")).await;
    let mut early = Client::udp(dns.address(), PORT).await.unwrap();
    let backend = early.ask().await.unwrap();
    let mut sockets = Vec::new();
    for _ in 0..5000 {
        sockets.push(UdpSocket::bind("0.0.0.0:0").await.unwrap());
    }
    for socket in &sockets {
        socket.send_to(b"?", (dns.address(), PORT)).await.unwrap();
    }
    // By the time that they have left, so that this does not depend on when it looks.
    let count = "conntrack -L -p udp | awk '$3 > 3 { count++ } END { print count + 0 }'";
    let lasting: u32 = bed.cloud.machine(0).sh(count).await.parse().unwrap();
    assert!((1000..4000).contains(&lasting), "{lasting} flows last");
    assert_eq!(early.ask().await.unwrap(), backend);
}
