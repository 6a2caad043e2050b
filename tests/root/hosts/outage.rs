//! Work while a host is away, and its return.

use mooring_e2e::hosts::traffic::ask_tcp;
use mooring_e2e::scratch::Scratch;
use mooring_e2e::wait::eventually;

use super::support::*;

#[tokio::test]
async fn work_goes_on_with_a_host_down_and_its_return_revives_nothing() {
    let mut bed = pair().await;
    let kept = App::serve(&bed, &service("kept")).await;
    let gone = App::serve(&bed, &service("gone")).await;
    runs(&bed.cloud, 0, &["gone", "kept"]).await;
    bed.cloud.power_off(0);
    let words = format!("host {} is unreliable", bed.cloud.machine(0).address());

    bed.remove("svc", "gone").await;
    bed.set("kept", "proxy-protocol-ports", "53/TCP").await;
    let new = App::serve(&bed, &service("new")).await;
    bed.says("new", "Degraded", &words).await;
    let next = annotated(service("next"), "addresses", &gone.address().to_string());
    let mut next = App::apply(&bed, &next).await;
    bed.says("next", "Ready", "once every host has dropped")
        .await;

    // A new process has only the hosts to go by.
    bed.mooring.stop().await;
    bed.cloud.power_on(0).await;
    bed.mooring.start().await;
    next.wait_until_served(&bed).await;
    assert_eq!(next.addresses, gone.addresses);
    runs(&bed.cloud, 0, &["kept", "new", "next"]).await;
    whole(&bed, "new").await;
    bed.cloud.power_off(1);
    new.answers().await;
    next.answers().await;
    assert!(
        ask_tcp(kept.address(), PORT)
            .await
            .unwrap()
            .contains("PROXY")
    );
}

#[tokio::test]
async fn an_empty_machine_in_a_hosts_place_is_filled_once_its_key_is_accepted() {
    let keys = Scratch::new("keys");
    let file = keys.write("known_hosts", "");
    let mut bed = start(on(installed(2).await).env("HOSTS_KNOWN_HOSTS_FILE", file)).await;
    let web = App::serve(&bed, &service("web")).await;
    runs(&bed.cloud, 1, &["web"]).await;
    bed.mooring.stop().await;
    bed.cloud.replace(0).await;
    bed.mooring.start().await;

    let status = bed.says("web", "Degraded", "not the pinned one").await;
    bed.cloud.machine(0).sh("test ! -e /var/lib/mooring").await;
    let advice = status["status"]["message"].as_str().unwrap();
    keys.write("known_hosts", advice.split('"').nth(1).unwrap());
    runs(&bed.cloud, 0, &["web"]).await;
    bed.cloud.power_off(1);
    web.answers().await;
}

#[tokio::test]
async fn hosts_that_do_not_hear_each_other_are_reported() {
    let hosts = installed(2).await;
    let deaf = "nft 'add table inet firewall; add chain inet firewall input { type filter hook input priority 0; }; add rule inet firewall input meta l4proto 112 drop'";
    for index in 0..2 {
        hosts.machine(index).sh(deaf).await;
    }
    let bed = start(on(hosts)).await;
    let _web = App::apply(&bed, &service("web")).await;
    bed.says("web", "Degraded", "let IP protocol 112 (VRRP) pass")
        .await;
    for index in 0..2 {
        bed.cloud
            .machine(index)
            .sh("nft delete table inet firewall")
            .await;
    }
    let address = bed.cloud.pool_address(0).into();
    bed.cloud.holder(address).await;
    eventually("traffic", async || ask_tcp(address, PORT).await).await;
}
