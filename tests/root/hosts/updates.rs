//! Package updates take effect, and end no connection.

use mooring_e2e::hosts::Hosts;

use super::machine::*;
use super::support::*;

/// As dpkg replaces a file. HAProxy, keepalived and Perl all use this one.
const UPDATE: &str =
    "libc=$(ldd /bin/sh | grep -o '/[^ ]*libc.so.6'); cp -p $libc $libc.new; mv $libc.new $libc";

/// Waits until the main process of each of these units runs with the new library.
async fn are_updated(hosts: &Hosts, index: usize, units: &[&str]) {
    for unit in units {
        let pid = format!("$(systemctl show --value --property=MainPID mooring-{unit})");
        let script = format!("grep 'libc.so.6$' /proc/{pid}/maps");
        until(hosts, index, &script).await;
    }
}

#[tokio::test]
async fn an_update_reloads_haproxy_and_restarts_keepalived_only_on_a_standby() {
    let (bed, web, active) = without_mooring(pair().await).await;
    let (hosts, host) = (&bed.cloud, bed.cloud.machine(active));
    let haproxy = format!("haproxy@{}", bed.serving("web").await.id);
    let takeovers = hosts.takeovers().await;
    let mut open = connection(web.address()).await;
    let is_pending = |line: &String| line.starts_with("pending");
    assert!(!survey(hosts, active).await.iter().any(is_pending));

    for index in 0..2 {
        hosts.machine(index).sh(UPDATE).await;
    }
    for index in 0..2 {
        are_updated(hosts, index, &[&haproxy, "fitness", "proxies", "watch"]).await;
    }
    are_updated(hosts, 1 - active, &["keepalived"]).await;
    tells(hosts, active, "pending fail-over").await;
    at_rest(hosts, &web).await;
    web.answers().await;
    open.ask().await.unwrap();
    assert_eq!(hosts.takeovers().await, takeovers);

    // As needrestart reads its settings, and decides on a unit.
    let decide = r#"perl -e 'eval `cat /etc/needrestart/conf.d/mooring.conf`; $rules = $nrconf{override_rc};
        print map { $rules->{$_} } grep { "mooring-keepalived.service" =~ /$_/ } keys %$rules'"#;
    assert_eq!(host.sh(decide).await, "0");

    host.sh("echo 1 >/run/mooring/standby").await;
    are_updated(hosts, active, &["keepalived"]).await;
    let install_kernel = |major| {
        format!("mkdir -p /boot; touch /boot/vmlinuz-$(uname -r | sed 's/^[0-9]*/{major}/')")
    };
    host.sh(&install_kernel(1)).await;
    until(hosts, active, "! grep pending /run/mooring/fitness").await;
    host.sh(&install_kernel(100)).await;
    let other = hosts.machine(1 - active);
    other.sh("touch /run/reboot-required").await;
    for index in 0..2 {
        tells(hosts, index, "pending reboot").await;
    }
}
