//! Addresses that users choose.

use mooring_e2e::bed::{Bed, Local};
use mooring_e2e::net::LoopbackNet;

use super::served::{Served, service, three_nodes};

async fn with_pool() -> (Bed<Local>, LoopbackNet) {
    let pool = LoopbackNet::unused();
    let bed = three_nodes().flag("local-address-pool", pool.cidr());
    (bed.start().await, pool)
}

#[tokio::test]
async fn a_chosen_address_is_given_to_one_balancer_and_waits_for_the_next() {
    let (bed, pool) = with_pool().await;
    let address = pool.address(77).to_string();
    let mut first = service("first", &[]);
    first["spec"]["loadBalancerIP"] = address.clone().into();
    assert_eq!(
        Served::apply(&bed, &first).await.address.ip().to_string(),
        address
    );

    let mut second = service("second", &[]);
    second["metadata"]["annotations"]["mooring.dev/addresses"] = address.clone().into();
    bed.apply(&second).await;
    bed.reports("second", "Accepted", "Conflict", &address)
        .await;
    bed.remove("svc", "first").await;
    assert_eq!(bed.serving("second").await.address, address);
}

#[tokio::test]
async fn a_service_from_metallb_gets_its_address_and_advice_on_sharing() {
    let (bed, pool) = with_pool().await;
    let address = pool.address(77).to_string();
    let mut web = service("web", &[]);
    web["metadata"]["annotations"]["metallb.io/loadBalancerIPs"] = address.clone().into();
    web["metadata"]["annotations"]["metallb.io/allow-shared-ip"] = "web".into();
    let served = Served::apply(&bed, &web).await;
    assert_eq!(served.address.ip().to_string(), address);
    bed.admin
        .wait_for_warning("svc", "web", "mooring.dev/balancer")
        .await;
}

#[tokio::test]
async fn an_address_outside_the_pool_is_refused_by_name() {
    let (bed, _) = with_pool().await;
    let mut web = service("web", &[]);
    web["spec"]["loadBalancerIP"] = "127.1.2.3".into();
    bed.apply(&web).await;
    let words = "127.1.2.3 is outside --local-address-pool";
    bed.reports("web", "Stalled", "CloudRejected", words).await;
}
