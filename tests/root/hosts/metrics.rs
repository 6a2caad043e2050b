//! The figures of traffic and of the hosts, the alerts, the panels and the connection log.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::ensure;
use mooring_e2e::bed::Bed;
use mooring_e2e::hosts::Hosts;
use mooring_e2e::hosts::traffic::{Client, ask_tcp, ask_udp};
use mooring_e2e::monitoring::{Scrape, filled, queries};
use mooring_e2e::prometheus::Prometheus;
use mooring_e2e::repository_path;
use mooring_e2e::wait::eventually;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use super::machine::*;
use super::support::*;

const ANSWER: usize = "web@a".len();

/// Serves `web`, with no traffic but the test's own.
async fn untouched(bed: &Bed<Hosts>) -> App {
    let mut web = App::apply(bed, &dual_stack("web")).await;
    bed.serving("web").await;
    whole(bed, "web").await;
    bed.admin.wait_for_address("web").await;
    web.addresses = published(&bed.admin.get("svc", "web").await);
    bed.mooring
        .shows("listener_connections_total", &["web"], 0)
        .await;
    web
}

/// Three connections and three flows to each address.
async fn visit(addresses: &[IpAddr]) {
    for address in addresses.repeat(3) {
        ask_tcp(address, PORT).await.unwrap();
        ask_udp(address, PORT).await.unwrap();
    }
}

/// Each is the number of connections, and of the requests on them.
async fn has_counted(bed: &Bed<Hosts>, tcp: [usize; 2], udp: [usize; 2]) {
    for (protocol, [connections, requests], line_end) in [("TCP", tcp, 1), ("UDP", udp, 0)] {
        for (name, expected) in [
            ("connections", connections),
            ("received_bytes", requests * (1 + line_end)),
            ("sent_bytes", requests * (ANSWER + line_end)),
        ] {
            let name = format!("listener_{name}_total");
            bed.mooring.shows(&name, &["web", protocol], expected).await;
        }
    }
}

#[tokio::test]
async fn traffic_is_counted_across_a_change_and_from_zero_after_each_fail_over() {
    let mut bed = pair().await;
    let web = untouched(&bed).await;
    let prometheus = Prometheus::start(&bed.mooring.address(), &json!({"groups": []})).await;
    let mut open = connection(web.address()).await;
    visit(&web.addresses).await;
    has_counted(&bed, [7, 7], [6, 6]).await;

    // This reloads HAProxy, and the other Service the rules.
    bed.set("web", "connection-limit", "77").await;
    bed.provision(&service("other")).await;
    bed.mooring
        .shows("balancer_connection_limit", &["web"], 77)
        .await;
    visit(&web.addresses).await;
    bed.mooring
        .shows("listener_connections_total", &["web", "TCP"], 13)
        .await;
    bed.mooring.shows("listener_connections", &["web"], 1).await;
    open.ask().await.unwrap();
    drop(open);
    has_counted(&bed, [13, 14], [12, 12]).await;
    bed.mooring.shows("listener_connections", &["web"], 0).await;
    let first = at_rest(&bed.cloud, &web).await;
    until(
        &bed.cloud,
        first,
        "[ $(grep -lsz '^/run/mooring/haproxy/.*[.]cfg' /proc/[0-9]*/cmdline | wc -l) = 2 ]",
    )
    .await;
    bed.mooring
        .shows("pool_addresses", &["default", "IPv4", "used"], 2)
        .await;

    let hosts = [first, 1 - first].map(|it| bed.cloud.machine(it).address().to_string());
    let before = Scrape::of(&bed.mooring).await.unwrap();
    bed.cloud
        .machine(first)
        .sh("echo 1 >/run/mooring/standby")
        .await;
    bed.mooring.shows("host_active", &[&hosts[1]], 1).await;
    bed.mooring
        .shows("host_can_take_over", &[&hosts[0]], 0)
        .await;
    let words = format!("from host {}, which is held on standby", hosts[0]);
    bed.admin
        .wait_for_event("svc", "web", "FailedOver", &words)
        .await;
    assert!(bed.mooring.logs().contains(&words));
    let table = bed
        .plane
        .kubectl(&["get", "l4b", "web", "-o=wide"])
        .await
        .success();
    assert!(table.contains(&format!(" {} ", hosts[1])), "{table}");
    visit(&web.addresses).await;
    has_counted(&bed, [6, 6], [6, 6]).await;

    bed.cloud
        .machine(first)
        .sh("echo 0 >/run/mooring/standby")
        .await;
    bed.cloud.is_fit(first).await;
    bed.cloud.power_off(1 - first);
    let words = format!("from host {}, which does not answer", hosts[1]);
    bed.admin
        .wait_for_event("l4b", "web", "FailedOver", &words)
        .await;
    has_counted(&bed, [0, 0], [0, 0]).await;
    for name in ["host_reachable", "host_current", "host_active"] {
        bed.mooring.shows(name, &[&hosts[1]], 0).await;
        bed.mooring.shows(name, &[&hosts[0]], 1).await;
    }
    bed.mooring.shows("host_failovers_total", &[], 2).await;
    let alerts = ["MooringNoStandbyHost", "MooringRepeatedFailovers"];
    bed.mooring.alerts_since(&before, &alerts).await;
    let file = std::fs::read_to_string(repository_path("charts/mooring/dashboard.json"));
    for target in queries(&filled(&file.unwrap(), "default", "web")).0 {
        prometheus.finds_data(target).await;
    }
    bed.cloud.power_off(first);
    bed.mooring.alerts(&["MooringHostsUnreachable"]).await;
}

#[tokio::test]
async fn earlier_traffic_is_not_counted_again_after_a_restart_or_at_a_reused_address() {
    let bed = single().await;
    let web = untouched(&bed).await;
    bed.provision(&service("other")).await;
    visit(&web.addresses).await;
    has_counted(&bed, [6, 6], [6, 6]).await;
    let restart = "systemctl restart mooring-watch";
    bed.cloud.machine(0).sh(restart).await;
    until(
        &bed.cloud,
        0,
        "grep -c ' UDP [0-9]* 0 0 0 0' /run/mooring/traffic | grep -x 2",
    )
    .await;
    visit(&web.addresses).await;
    has_counted(&bed, [12, 12], [12, 12]).await;

    let addresses = web.addresses.clone();
    drop(web);
    bed.remove("svc", "web").await;
    // A balancer that returns before Mooring has measured again goes on from its last counts.
    let used = ["default", "IPv4", "used"];
    bed.mooring.shows("pool_addresses", &used, 1).await;
    until(
        &bed.cloud,
        0,
        "grep -c UDP /run/mooring/traffic | grep -x 1",
    )
    .await;
    let web = untouched(&bed).await;
    assert_eq!(web.addresses, addresses);
    visit(&addresses).await;
    has_counted(&bed, [6, 6], [6, 6]).await;
}

#[tokio::test]
async fn failures_are_counted_by_cause_and_every_other_alert_fires() {
    let hosts = installed(1).await;
    let pools = format!(
        "{},{}",
        hosts.pool_address(0),
        hosts.ipv6_of(hosts.pool_address(0))
    );
    let mut bed = start(on(hosts).flag("hosts-pools", pools)).await;
    let mut web = untouched(&bed).await;
    let address = web.address();
    let failed = async |cause, count| {
        let name = "listener_failed_connections_total";
        bed.mooring.shows(name, &["web", cause], count).await;
    };
    let service = bed.admin.get("svc", "web").await;
    let port = serde_json::from_value(service["spec"]["ports"][0]["nodePort"].clone()).unwrap();
    web.backends.stop().await;
    assert!(ask_tcp(address, PORT).await.is_err());
    failed("no_backend", 1).await;

    let listener = TcpListener::bind((bed.node("a"), port)).await.unwrap();
    let server = tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            // Health checks send nothing.
            if stream.peek(&mut [0]).await.is_ok_and(|it| it > 0) {
                stream.write_all(b"half").await.unwrap();
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    });
    eventually("a reset", async || {
        let _ = ask_tcp(address, PORT).await;
        let scrape = Scrape::of(&bed.mooring).await?;
        ensure!(scrape.sum("listener_failed_connections_total", &["backend_reset"]) > Some(0.0));
        Ok(())
    })
    .await;
    server.abort();
    let _ = server.await;
    (web.backends
        .serve(&service, &bed.addresses_of("a"), "web@a"))
    .await;
    web.answers().await;

    let is_set = |it: &serde_json::Value| it["status"]["settings"]["sourceRanges"].is_array();
    let ranges = |ranges| json!({"spec": {"loadBalancerSourceRanges": ranges}});
    bed.admin
        .patch("svc", "web", &ranges(json!(["192.0.2.0/24"])))
        .await;
    bed.admin.wait_for("l4b", "web", "the ranges", is_set).await;
    assert!(ask_tcp(address, PORT).await.is_err());
    failed("source_ranges", 1).await;
    bed.admin.patch("svc", "web", &ranges(json!(null))).await;
    bed.set("web", "connection-limit", "1").await;
    bed.mooring
        .shows("balancer_connection_limit", &["web"], 1)
        .await;
    let open = TcpStream::connect((address, PORT)).await.unwrap();
    bed.mooring
        .alerts(&["MooringConnectionLimitNear", "MooringPoolNearlyFull"])
        .await;
    drop(open);
    bed.provoke_alerts_about_balancers("web").await;
    bed.cloud
        .machine(0)
        .sh("echo 1 >/run/mooring/standby")
        .await;
    bed.mooring.alerts(&["MooringNoActiveHost"]).await;
}

#[tokio::test]
async fn connections_are_logged_on_request_and_a_flood_only_in_part() {
    const FLOOD: usize = 4000;
    let bed = single().await;
    let quiet = App::serve(&bed, &service("quiet")).await;
    let web = App::serve(
        &bed,
        &annotated(service("shop/web"), "connection-logs", "true"),
    )
    .await;
    let Client::Tcp(stream) = connection(web.address()).await else {
        unreachable!();
    };
    let client = stream.get_ref().local_addr().unwrap();
    drop(stream);
    let line = format!(
        "^client={client} listener={}:{PORT} node=[0-9.]+:[0-9]+ bytes_in=2 bytes_out=6 duration_ms=[0-9]+ end=--$",
        web.address()
    );
    let journal = "journalctl --output=cat --identifier=shop/web";
    until(&bed.cloud, 0, &format!("{journal} | grep -E '{line}'")).await;

    // The journal's own limit is lifted, so that it shows what a syslog daemon would get.
    let host = bed.cloud.machine(0);
    host.sh("rm /run/systemd/units/log-rate-limit-*mooring-haproxy*; systemctl restart systemd-journald").await;
    let client = async |_| {
        for _ in 0..FLOOD / 16 {
            ask_tcp(web.address(), PORT).await.unwrap();
        }
    };
    futures::future::join_all((0..16).map(client)).await;
    let lines = host
        .sh(&format!("journalctl --sync; {journal} | wc -l"))
        .await;
    assert!(
        (500..FLOOD * 9 / 10).contains(&lines.parse().unwrap()),
        "{lines}"
    );
    let others = format!(
        "journalctl --output=cat | grep -c 'listener={}:' || true",
        quiet.address()
    );
    assert_eq!(host.sh(&others).await, "0");
}
