//! The marks live on the hosts, so all that rests on marks works.

use mooring_e2e::control_plane::{Plane, fixtures};
use serde_json::json;

use super::support::*;

#[tokio::test]
async fn a_balancer_is_retained_adopted_handed_over_inherited_and_pruned_with_one_address() {
    let mut bed = pair().await;
    let retained = |name| annotated(service(name), "deletion-policy", "Retain");
    let mut first = App::serve(&bed, &retained("first")).await;
    let id = bed.serving("first").await.id;
    bed.remove("svc", "first").await;
    first.backends.stop().await;

    let adopting = |key| annotated(retained(key), "adopt-id", &id);
    let mut second = App::serve(&bed, &adopting("second")).await;
    bed.set("second", "hand-over-to", "third").await;
    assert_eq!(second.addresses, first.addresses);
    let mut third = App::serve(&bed, &adopting("third")).await;
    assert_eq!(third.addresses, first.addresses);
    bed.mooring.stop().await;
    second.backends.stop().await;
    third.backends.stop().await;

    let former = bed.admin.get("ns", "kube-system").await["metadata"]["uid"].clone();
    bed.plane = Plane::take().await;
    bed.admin = bed.plane.admin().await;
    for node in NODES {
        bed.admin.apply(&fixtures::node(node, bed.node(node))).await;
    }
    let mut heir = App::apply(&bed, &retained("third")).await;
    bed.mooring = (bed.mooring.replica())
        .kubeconfig(bed.plane.mooring_kubeconfig())
        .flag("inherit-from", former.as_str().unwrap());
    let plan = bed.mooring.run(&["plan"]).await;
    assert!(
        plan.code == Some(2) && plan.stdout.contains("1 to adopt"),
        "{plan:?}"
    );
    bed.mooring.start().await;
    heir.wait_until_served(&bed).await;
    assert_eq!(heir.addresses, first.addresses);

    bed.remove("svc", "third").await;
    bed.mooring
        .run(&["prune", "default/third", "--yes"])
        .await
        .success();
    for index in 0..2 {
        runs(&bed.cloud, index, &[]).await;
    }
    assert_eq!(bed.cloud.holders(first.address()), [0; 0]);
}

#[tokio::test]
async fn verify_only_reads_until_it_is_told_to_try_and_then_leaves_no_balancer() {
    let bed = on(installed(2).await).build().await;
    bed.mooring.run(&["verify"]).await.success();
    bed.cloud.machine(0).sh("test ! -e /var/lib/mooring").await;
    let report = bed.mooring.run(&["verify", "--yes"]).await.success();
    for id in ["every-host", "settings", "adverts", "delete"] {
        let confirmed = |line: &str| line.contains(id) && line.to_lowercase().contains("confirmed");
        assert!(report.lines().any(confirmed), "{id}\n{report}");
    }
    runs(&bed.cloud, 1, &[]).await;
    let ledger = bed
        .cloud
        .machine(1)
        .sh("cat /var/lib/mooring/current/ledger.json")
        .await;
    assert!(!ledger.contains("reservation"), "{ledger}");
}

#[tokio::test]
async fn two_clusters_that_create_at_once_share_no_address() {
    let bed = pair().await;
    let plane = Plane::take().await;
    let other = plane.admin().await;
    other.apply(&fixtures::node("a", bed.node("a"))).await;
    let _mooring = (bed.mooring.replica().kubeconfig(plane.mooring_kubeconfig()))
        .started()
        .await;
    let names = ["one", "two", "three", "four"];
    for name in names {
        let service = fixtures::service(name, &[80]);
        tokio::join!(bed.admin.apply(&service), other.apply(&service));
    }
    let mut addresses = std::collections::BTreeSet::new();
    for (admin, name) in names
        .iter()
        .flat_map(|name| [(&bed.admin, name), (&other, name)])
    {
        addresses.insert(admin.wait_for_address(name).await);
    }
    assert_eq!(addresses.len(), 8, "{}", json!(addresses));
}
