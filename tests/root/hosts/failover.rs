//! What the hosts do by themselves. Mooring is stopped before each failure.

use super::machine::without_mooring;
use super::support::*;

#[tokio::test]
async fn the_addresses_leave_a_dead_host_and_a_rebooted_one_serves_alone() {
    let (mut bed, web, active) = without_mooring(pair().await).await;
    bed.cloud.power_off(active);
    web.answers().await;
    bed.cloud.power_off(1 - active);
    bed.cloud.power_on(active).await;
    web.answers().await;
}

#[tokio::test]
async fn the_addresses_leave_a_host_whose_keepalived_is_killed_or_that_can_run_no_haproxy() {
    let (bed, web, mut active) = without_mooring(pair().await).await;
    for damage in [
        "systemctl kill --signal=KILL mooring-keepalived",
        "rm /usr/sbin/haproxy; systemctl kill --signal=KILL 'mooring-haproxy@*'",
    ] {
        let ready = "until systemctl is-active mooring-keepalived && grep -x 0 /run/mooring/haproxy-down; do sleep 0.1; done";
        bed.cloud.machine(1 - active).sh(ready).await;
        bed.cloud.machine(active).run(damage).await;
        active = 1 - active;
        moves_to(&bed.cloud, active, web.address()).await;
        web.answers().await;
    }
}

#[tokio::test]
async fn an_haproxy_that_dies_or_hangs_is_restarted_in_place_and_alone() {
    let mut bed = pair().await;
    let other = App::serve(&bed, &service("other")).await;
    let web = App::serve(&bed, &service("web")).await;
    let id = bed.serving("web").await.id;
    runs(&bed.cloud, 0, &["other", "web"]).await;
    runs(&bed.cloud, 1, &["other", "web"]).await;
    bed.mooring.stop().await;
    let active = bed.cloud.holder(web.address()).await;
    let mut neighbour = connection(other.address()).await;
    for damage in ["kill --signal=KILL", "kill --signal=STOP", "stop"] {
        let mut doomed = connection(web.address()).await;
        let command = format!("systemctl {damage} mooring-haproxy@{id}");
        bed.cloud.machine(active).run(&command).await;
        assert!(doomed.ask().await.is_err(), "{damage}");
        web.answers().await;
        assert_eq!(bed.cloud.holders(web.address()), [active], "{damage}");
        neighbour.ask().await.unwrap();
    }
}

#[tokio::test]
async fn hosts_that_are_listed_by_ipv6_addresses_fail_over_too() {
    let hosts = installed(2).await;
    let machines = [0, 1].map(|index| hosts.machine(index).host().address_v6().to_string());
    let bed = start(on(hosts).flag("hosts-machines", machines.join(","))).await;
    let (bed, web, active) = without_mooring(bed).await;
    bed.cloud.set_port(active, "down");
    moves_to(&bed.cloud, 1 - active, web.address()).await;
    web.answers().await;
}

#[tokio::test]
async fn a_rebooted_host_serves_what_it_has_and_yields_to_a_peer_with_newer_state() {
    let mut bed = pair().await;
    let old = App::serve(&bed, &service("old")).await;
    runs(&bed.cloud, 1, &["old"]).await;
    // Of two equals, the one with the higher address would win.
    bed.cloud.power_off(1);
    let new = App::serve(&bed, &service("new")).await;
    bed.mooring.stop().await;
    bed.cloud.power_off(0);

    bed.cloud.power_on(1).await;
    old.answers().await;
    assert_eq!(bed.cloud.holders(new.address()), [0; 0]);
    bed.cloud.power_on(0).await;
    moves_to(&bed.cloud, 0, old.address()).await;
    new.answers().await;
}
