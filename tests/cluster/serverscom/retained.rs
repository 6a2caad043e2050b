//! `--max-retained`.

use serde_json::json;

use super::support::*;

#[tokio::test]
async fn a_namespace_over_the_cap_gets_a_new_balancer_only_once_it_has_taken_one_back() {
    let bed = Bed::serverscom(MOORING)
        .flag("max-retained", "1")
        .start()
        .await;
    let kept = |name| service(name, json!({"mooring.dev/deletion-policy": "Retain"}));
    for name in ["first", "second"] {
        bed.serve(&kept(name)).await;
        bed.remove("svc", name).await;
        bed.admin.wait_until_gone("l4b", name).await;
    }
    bed.apply(&kept("third")).await;
    bed.reports("third", "Stalled", "TooManyRetained", "has 2 retained")
        .await;
    bed.serve(&kept("elsewhere/web")).await;
    assert_eq!(bed.cloud.balancers().len(), 3);

    bed.serve(&kept("first")).await;
    bed.set("third", "algorithm", "RoundRobin").await;
    bed.settled("third").await;
    assert_eq!(bed.cloud.balancers().len(), 4);
}
