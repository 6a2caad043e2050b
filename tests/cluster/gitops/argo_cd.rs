//! `examples/shop` under a real Argo CD, with the health script of `examples/argocd-cm.yaml`.

use std::fs;

use mooring_e2e::argo_cd::ArgoCd;
use mooring_e2e::repository_path;

use super::support::*;

fn edit(argo_cd: &ArgoCd, file: &str, old: &str, new: &str) {
    let text = fs::read_to_string(argo_cd.file(file)).unwrap();
    assert!(text.contains(old), "{file} lacks {old}");
    fs::write(argo_cd.file(file), text.replace(old, new)).unwrap();
}

#[tokio::test]
async fn argo_cd_syncs_the_shop_renames_its_balancers_reverts_and_prunes() {
    // Argo CD deletes in the foreground, which the garbage collector must end.
    let bed = serverscom()
        .fresh_plane()
        .controller_manager()
        .deletion_grace()
        .start()
        .await;
    let argo_cd = ArgoCd::start(&bed.plane, &repository_path("examples/shop")).await;
    bed.cloud.hold_new_balancers();
    argo_cd.commit().await;
    argo_cd.wait_for_balancer("edge", "Progressing").await;
    bed.cloud.release_balancers();
    argo_cd.wait_for_health("Healthy").await;
    let edge = bed.serving("shop/edge").await;
    let reports = bed.serving("shop/reports").await;

    // One commit names both sides, and the giver's health must not hold the sync up.
    let declared = fs::read_to_string(argo_cd.file("edge.yaml")).unwrap();
    let taker =
        declared.replace("name: edge", "name: front") + &format!("  adoptID: {:?}\n", edge.id);
    fs::write(argo_cd.file("front.yaml"), taker).unwrap();
    fs::write(
        argo_cd.file("edge.yaml"),
        declared + "  handOverTo: front\n",
    )
    .unwrap();
    edit(
        &argo_cd,
        "services.yaml",
        "balancer: edge",
        "balancer: front",
    );
    edit(
        &argo_cd,
        "kustomization.yaml",
        "- edge.yaml",
        "- edge.yaml\n  - front.yaml",
    );
    argo_cd.commit().await;
    let giver = bed
        .says("shop/edge", "Synced", "handed over to shop/front")
        .await;
    assert_eq!(super::health::verdicts(&giver).await, "Current Healthy");
    for name in ["front", "edge"] {
        argo_cd.wait_for_balancer(name, "Healthy").await;
    }
    assert_eq!(bed.serving("shop/front").await, edge);

    // One commit replaces a Service, which Argo CD prunes before it makes the new one.
    let before = fs::read_to_string(argo_cd.file("reports.yaml")).unwrap();
    let adopting = format!("annotations:\n    mooring.dev/adopt-id: {:?}", reports.id);
    edit(&argo_cd, "reports.yaml", "annotations:", &adopting);
    edit(&argo_cd, "reports.yaml", "name: reports", "name: charts");
    edit(&argo_cd, "kustomization.yaml", "  - edge.yaml\n", "");
    argo_cd.commit().await;
    assert_eq!(bed.serving("shop/charts").await, reports);
    bed.admin.wait_until_gone("l4b", "shop/edge").await;
    bed.admin.wait_until_gone("svc", "shop/reports").await;

    fs::write(argo_cd.file("reports.yaml"), before).unwrap();
    argo_cd.commit().await;
    assert_eq!(bed.serving("shop/reports").await, reports);
    bed.admin.wait_until_gone("l4b", "shop/charts").await;

    edit(&argo_cd, "kustomization.yaml", "  - reports.yaml\n", "");
    argo_cd.commit().await;
    bed.admin.wait_until_gone("l4b", "shop/reports").await;
    argo_cd.wait_for_health("Healthy").await;
    assert_eq!(
        bed.admin.wait_for_address("shop/storefront").await,
        edge.address
    );
    let left = bed.cloud.balancers();
    assert!(left.len() == 1 && left[0]["id"] == edge.id, "{left:#?}");
}
