//! What is changed of Mooring's on a host comes back.

use mooring_e2e::hosts::traffic::{Client, ask_udp};

use super::machine::*;
use super::support::*;

#[tokio::test]
async fn rules_addresses_runtime_files_and_units_come_back_and_no_connection_ends() {
    let (mut bed, web, active) = without_mooring(pair().await).await;
    let (hosts, host) = (&bed.cloud, bed.cloud.machine(active));
    let takeovers = hosts.takeovers().await;
    let mut open = connection(web.address()).await;
    let list = "nft --stateless list table inet mooring";
    host.sh(&format!("{list} >/root/table")).await;
    let is_intact = format!("{list} | cmp - /root/table");

    for damage in [
        "nft flush table inet mooring",
        "nft flush ruleset",
        "nft flush set inet mooring floating_ip",
        "nft insert rule inet mooring input accept",
        "nft 'add table inet mooring { flags dormant; }'",
        "nft flush chain inet mooring others; systemctl restart mooring-watch",
    ] {
        host.sh(damage).await;
        until(hosts, active, &is_intact).await;
        web.answers().await;
    }
    // A change of another table loads nothing, so the table keeps its handle.
    let is_left_alone = "nft --handle list table inet mooring >/root/handles &&
        noted=$(cat /run/mooring/generation) && nft 'add table inet theirs; delete table inet theirs' &&
        while grep -qx $noted /run/mooring/generation; do sleep 0.1; done &&
        nft --handle list table inet mooring | cmp - /root/handles";
    until(hosts, active, is_left_alone).await;
    assert!(ask_udp(web.address(), PORT + 1).await.is_err());
    assert!(Client::tcp(web.address(), 22).await.is_err());

    for address in &web.addresses {
        let (bits, options) = if address.is_ipv4() {
            (32, "")
        } else {
            (128, "nodad")
        };
        let address_on = format!("{address}/{bits} dev eth0");
        host.host().ip(&format!("address del {address_on}"));
        let standby = hosts.machine(1 - active).host();
        standby.ip(&format!("address add {address_on} {options}"));
        moves_to(hosts, active, *address).await;
    }

    host.sh("rm /run/mooring/haproxy/*.sock").await;
    until(hosts, active, "ls /run/mooring/haproxy/*.sock").await;
    // It fails if a file is back before the folder is gone.
    until(hosts, active, "rm -r /run/mooring").await;
    let is_back = "cd /run/mooring; ls keepalived.conf rules.nft announced haproxy/*.loaded";
    until(hosts, active, is_back).await;
    until(hosts, active, &is_intact).await;
    web.answers().await;
    open.ask().await.unwrap();

    bed.mooring.start().await;
    let id = bed.serving("web").await.id;
    let (hosts, host) = (&bed.cloud, bed.cloud.machine(active));
    let damage = format!(
        "cd /etc/systemd/system
        rm mooring-keepalived.service mooring-fitness.service mooring-haproxy@.service
        rm -r /etc/needrestart
        systemctl mask mooring-keepalived mooring-haproxy@{id}"
    );
    host.sh(&format!("flock /var/lib/mooring sh -euc '{damage}'"))
        .await;
    let are_back = "flock /var/lib/mooring systemctl is-enabled mooring-keepalived &&
        systemctl is-enabled mooring-fitness && ls /etc/needrestart/conf.d/mooring.conf";
    until(hosts, active, are_back).await;
    bed.set("web", "algorithm", "leastconn").await;
    until(
        hosts,
        active,
        "grep leastconn /run/mooring/haproxy/*.loaded",
    )
    .await;
    open.ask().await.unwrap();
    assert_eq!(hosts.takeovers().await, takeovers);

    // keepalived follows the files of the new folder, and its state is known.
    host.sh("echo 1 >/run/mooring/standby").await;
    moves_to(hosts, 1 - active, web.address()).await;
    until(hosts, active, "grep FAULT /run/mooring/vrrp-state").await;
}
