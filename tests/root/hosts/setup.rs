//! From empty machines to hosts, and what is left alone there.

use mooring_e2e::hosts::traffic::Client;
use mooring_e2e::hosts::{Hosts, Image};
use mooring_e2e::scratch::Scratch;
use serde_json::json;

use super::machine::*;
use super::support::*;

const SUDO_USER: &str = "
    useradd --create-home admin
    cp -r /root/.ssh /home/admin && chown -R admin /home/admin/.ssh && rm -r /root/.ssh
    echo 'admin ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/admin
    nft add table inet theirs";

#[tokio::test]
async fn machines_are_set_up_as_root_or_through_sudo_and_the_rest_is_left_alone() {
    let hosts = Hosts::boot(&[Image::Empty, Image::Installed]).await;
    let (empty, other) = (hosts.machine(0), hosts.machine(1));
    empty.sh("! command -v haproxy").await;
    other.sh(SUDO_USER).await;
    let machines = format!("{}, admin@{}:22", empty.address(), other.address());
    let bed = start(on(hosts).flag("hosts-machines", machines)).await;
    let web = App::serve(&bed, &service("web")).await;
    for index in 0..2 {
        runs(&bed.cloud, index, &["web"]).await;
        let edited =
            "dpkg --verify haproxy keepalived nftables openssh-server | grep ' /etc/' || true";
        assert_eq!(bed.cloud.machine(index).sh(edited).await, "");
    }
    bed.cloud.machine(1).sh("nft list table inet theirs").await;
    let sshd = Client::tcp(web.address(), 22).await;
    assert!(sshd.is_err(), "sshd answers on a balancer's address");
    let active = bed.cloud.holder(web.address()).await;
    bed.cloud
        .machine(active)
        .sh("echo 1 >/run/mooring/standby")
        .await;
    moves_to(&bed.cloud, 1 - active, web.address()).await;
    web.answers().await;
}

#[tokio::test]
async fn a_host_whose_key_is_not_the_given_one_gets_nothing_until_it_is() {
    let hosts = installed(2).await;
    let (keys, other) = (Scratch::new("keys"), hosts.machine(1).address().to_string());
    let first = hosts.host_key(0).await;
    let wrong = first.replace(&hosts.machine(0).address().to_string(), &other);
    let file = keys.write("known_hosts", first.clone() + &wrong);
    let bed = start(on(hosts).env("HOSTS_KNOWN_HOSTS_FILE", file)).await;
    let _web = App::apply(&bed, &service("web")).await;
    let words = format!("host {other}, which may know of later changes (it presents a host key");
    bed.says("web", "Ready", &words).await;
    bed.cloud.machine(1).sh("test ! -e /var/lib/mooring").await;
    keys.write("known_hosts", first + &bed.cloud.host_key(1).await);
    runs(&bed.cloud, 1, &["web"]).await;
}

#[tokio::test]
async fn edits_and_stopped_units_are_undone() {
    let bed = single().await;
    let web = App::serve(&bed, &service("web")).await;
    let damage = "
        cd /var/lib/mooring/current
        sed -i 's/bind .*/bind 127.0.0.1:9/' balancers /run/mooring/haproxy/*.cfg
        sed -i 's/Table::remember()/exec(qw(sleep infinity))/' watch.pl
        systemctl restart 'mooring-haproxy@*' mooring-watch
        systemctl disable --now mooring-keepalived";
    bed.cloud
        .machine(0)
        .sh(&format!("flock /var/lib/mooring sh -euc \"{damage}\""))
        .await;
    web.answers().await;
    bed.cloud
        .machine(0)
        .sh("systemctl is-enabled mooring-keepalived; flock /var/lib/mooring nft flush ruleset")
        .await;
    web.answers().await;
}

#[tokio::test]
async fn a_port_that_sshd_holds_is_named_and_is_served_once_sshd_frees_it() {
    let bed = single().await;
    let mut git = service("git");
    let ports = git["spec"]["ports"].as_array_mut().unwrap();
    ports.push(json!({"name": "ssh", "port": 22, "protocol": "TCP"}));
    let git = App::serve(&bed, &git).await;
    bed.says("git", "Degraded", "port 22/TCP is not served on host")
        .await;
    let host = bed.cloud.machine(0);
    let address = host.address();
    host.sh(&format!(
        "echo 'ListenAddress {address}' >>/etc/ssh/sshd_config; systemctl restart ssh"
    ))
    .await;
    mooring_e2e::wait::eventually("port 22", async || {
        let answer = Client::tcp(git.address(), 22).await?.ask().await?;
        anyhow::ensure!(answer.starts_with("git@"), "{answer}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_change_that_fails_halfway_is_undone() {
    let bed = single().await;
    let web = App::serve(&bed, &service("web")).await;
    let host = bed.cloud.machine(0);
    host.sh("mv /usr/sbin/nft /root; ln -s /bin/false /usr/sbin/nft")
        .await;
    let mut next = App::apply(&bed, &service("next")).await;
    bed.says("next", "Synced", "nft refuses the rules").await;
    web.answers().await;
    runs(&bed.cloud, 0, &["web"]).await;
    host.sh("mv /root/nft /usr/sbin").await;
    next.wait_until_served(&bed).await;
}

#[tokio::test]
async fn a_host_that_is_uninstalled_hands_over_and_keeps_nothing() {
    const UNINSTALL: &str = include_str!("../../../src/providers/hosts/scripts/uninstall.sh");
    const TRACES: &str = "
        find /etc /run /var/lib -iname '*mooring*' ! -path '/var/lib/systemd/*'
        systemctl list-units --all --quiet --state=active,failed 'mooring*'
        nft list tables
        ip -oneline address show | awk '!/tentative|fe80::ff/ { print $4 }'
        cat /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding";
    let hosts = installed(2).await;
    let mut before = Vec::new();
    for index in 0..2 {
        let machine = hosts.machine(index);
        machine.sh("nft add table inet theirs").await;
        before.push(machine.sh(TRACES).await);
    }
    let (bed, web, active) = without_mooring(start(on(hosts)).await).await;
    let _open = connection(web.address()).await;
    let host = bed.cloud.machine(active);
    assert_ne!(host.sh(TRACES).await, before[active]);
    for _ in 0..2 {
        host.sh(&format!("sh <<'END'\n{UNINSTALL}END")).await;
        assert_eq!(host.sh(TRACES).await, before[active]);
    }
    moves_to(&bed.cloud, 1 - active, web.address()).await;
    web.answers().await;

    // The survey of a machine that is not set up has the versions, which tell if it is too old.
    let lines = survey(&bed.cloud, active).await;
    for start in [
        "keepalived Keepalived v2.",
        "HAProxy HAProxy version ",
        "nftables nftables v",
        "systemd systemd 2",
    ] {
        let start = format!("version {start}");
        assert!(lines.iter().any(|it| it.starts_with(&start)), "{lines:?}");
    }
}
