//! Addresses that other machines have.

use std::net::IpAddr;

use mooring_e2e::control_plane::fixtures;
use serde_json::json;

use super::support::*;

#[tokio::test]
async fn an_address_in_use_is_skipped_and_a_service_that_shows_one_gets_it_when_it_is_let_go() {
    let hosts = installed(2).await;
    let [node, gateway, server, free, shown] = [0, 1, 2, 3, 4].map(|it| hosts.pool_address(it));
    let shown: [IpAddr; 2] = [shown.into(), hosts.ipv6_of(shown).into()];
    let stranger = hosts.network.add_host();
    for address in shown.into_iter().chain([server.into()]) {
        let options = if address.is_ipv4() { "" } else { " nodad" };
        stranger.ip(&format!("address add {address} dev eth0{options}"));
    }
    (hosts
        .machine(1)
        .sh(&format!("ip route add 198.18.0.0/24 via {gateway}")))
    .await;
    let mut bed = on(hosts).build().await;
    bed.make_dual_stack(&NODES).await;
    bed.admin.apply(&fixtures::node("off", node)).await;
    bed.set_ready("off", false).await;
    let mut old = App::apply(&bed, &dual_stack("old")).await;
    let ingress = json!({"loadBalancer": {"ingress": shown.map(|it| json!({"ip": it}))}});
    bed.admin.patch_status("svc", "old", &ingress).await;

    let plan = bed.mooring.run(&["plan"]).await.stdout;
    assert!(
        plan.contains(&format!("[{}] [{}]", shown[0], shown[1])),
        "{plan}"
    );
    assert!(plan.contains("waiting (AddressInUse)"), "{plan}");

    bed.mooring.start().await;
    assert_eq!(App::serve(&bed, &service("new")).await.address(), free);
    let skipped = format!(
        "{node} belongs to node off; {gateway} belongs to a gateway of the hosts; {server} is in use by another machine"
    );
    bed.admin.wait_for_warning("svc", "new", &skipped).await;
    bed.apply(&annotated(
        service("asks"),
        "addresses",
        &server.to_string(),
    ))
    .await;
    bed.reports("asks", "Ready", "AddressInUse", "after an hour")
        .await;
    stranger.ip(&format!("address delete {server}/32 dev eth0"));

    for address in shown {
        bed.reports(
            "old",
            "Ready",
            "AddressInUse",
            &format!("{address} is in use"),
        )
        .await;
        assert_eq!(published(&bed.admin.get("svc", "old").await), shown);
        stranger.ip(&format!("address flush to {address} dev eth0"));
    }
    old.wait_until_served(&bed).await;
    assert_eq!(old.addresses, shown);
    assert_eq!(bed.cloud.holders(server.into()), [0; 0]);

    bed.remove("svc", "old").await;
    old.backends.stop().await;
    runs(&bed.cloud, 0, &["new"]).await;
    runs(&bed.cloud, 1, &["new"]).await;
    assert_eq!(bed.cloud.holders(shown[0]), [0; 0]);
    assert_eq!(App::serve(&bed, &dual_stack("old")).await.addresses, shown);
}

#[tokio::test]
async fn with_the_probe_off_an_address_that_answers_is_given_out() {
    let hosts = installed(1).await;
    let (router, first) = (hosts.network.add_host(), hosts.pool_address(0));
    router.ip(&format!("address add {first} dev eth0"));
    let bed = start(on(hosts).flag("hosts-probe", "false")).await;
    let serving = bed.provision(&service("web")).await;
    assert_eq!(serving.address, first.to_string());
}
