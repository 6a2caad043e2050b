//! Which addresses balancers get, and who is admitted on them.

use std::net::IpAddr;

use anyhow::ensure;
use mooring_e2e::hosts::traffic::{Client, ask_tcp, ask_udp, wait_for_answers};
use mooring_e2e::wait::eventually;
use serde_json::json;

use super::support::*;

#[tokio::test]
async fn each_service_gets_the_families_that_it_has_and_a_second_one_later() {
    let bed = single().await;
    let families = |app: &App| {
        app.addresses
            .iter()
            .map(IpAddr::is_ipv6)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        families(&App::serve(&bed, &dual_stack("both")).await),
        [false, true]
    );
    let mut six = service("six");
    six["spec"]["ipFamilies"] = json!(["IPv6"]);
    assert_eq!(families(&App::serve(&bed, &six).await), [true]);

    let mut four = App::serve(&bed, &service("four")).await;
    let first = four.address();
    bed.apply(&dual_stack("four")).await;
    bed.admin
        .wait_for("svc", "four", "two addresses", |it| {
            published(it).len() == 2
        })
        .await;
    four.wait_until_served(&bed).await;
    assert_eq!(four.address(), first);
}

#[tokio::test]
async fn chosen_addresses_are_given_once_and_kept_and_others_are_refused_by_name() {
    let bed = single().await;
    let four = bed.cloud.pool_address(42);
    let chosen: [IpAddr; 2] = [four.into(), bed.cloud.ipv6_of(four).into()];
    let mut web = annotated(dual_stack("web"), "addresses", &chosen[1].to_string());
    web["spec"]["loadBalancerIP"] = json!(four);
    let app = App::serve(&bed, &web).await;
    assert_eq!(app.addresses, chosen);

    bed.apply(&annotated(service("taken"), "addresses", &four.to_string()))
        .await;
    bed.reports(
        "taken",
        "Accepted",
        "Conflict",
        &format!("{four} belongs to another"),
    )
    .await;
    bed.apply(&annotated(service("outside"), "addresses", "198.18.0.7"))
        .await;
    bed.reports(
        "outside",
        "Stalled",
        "CloudRejected",
        "198.18.0.7 is outside",
    )
    .await;

    web["spec"]["loadBalancerIP"] = json!(bed.cloud.pool_address(43));
    bed.apply(&web).await;
    bed.says("web", "Degraded", &format!("keeps {four}")).await;
    app.answers().await;
}

#[tokio::test]
async fn a_full_pool_says_so_and_the_waiting_service_gets_the_next_free_address() {
    let hosts = installed(1).await;
    let only = hosts.pool_address(0).to_string();
    let bed = start(on(hosts).flag("hosts-pools", only)).await;
    let first = App::serve(&bed, &service("first")).await;
    let mut second = App::apply(&bed, &service("second")).await;
    bed.admin
        .wait_for_warning("svc", "second", "the IPv4 pool is full")
        .await;
    bed.remove("svc", "first").await;
    second.wait_until_served(&bed).await;
    assert_eq!(second.addresses, first.addresses);
}

#[tokio::test]
async fn a_source_range_of_one_family_opens_nothing_of_the_other() {
    let bed = single().await;
    let web = App::serve(&bed, &dual_stack("web")).await;
    let (four, six) = (web.addresses[0], web.addresses[1]);
    let client = format!("{}/32", bed.cloud.network.gateway());
    for (ranges, open, closed) in [
        (json!(["0.0.0.0/0"]), four, six),
        (json!(["::/0", "192.0.2.0/24"]), six, four),
        (json!([client, "2001:db8::/32"]), four, six),
    ] {
        let mut flow = Client::udp(closed, PORT).await.unwrap();
        flow.ask().await.unwrap();
        let change = json!({"spec": {"loadBalancerSourceRanges": ranges}});
        bed.admin.patch("svc", "web", &change).await;
        eventually(&format!("{ranges} to close {closed}"), async || {
            let answers = tokio::join!(ask_tcp(closed, PORT), ask_udp(closed, PORT), flow.ask());
            ensure!(matches!(answers, (Err(_), Err(_), Err(_))), "{answers:?}");
            Ok(())
        })
        .await;
        wait_for_answers(open, PORT, "web@").await;
    }
}
