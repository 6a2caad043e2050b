//! A CRD that is missing, too old, too loose, or deleted.

use mooring_e2e::control_plane::fixtures;
use mooring_e2e::repository_path;
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use super::support::*;

const CRD: &str = "l4balancers.mooring.dev";
const FIELDS: &str = "/spec/versions/0/schema/openAPIV3Schema/properties";

fn shipped() -> Value {
    let text = std::fs::read_to_string(repository_path(&format!("crds/{CRD}.yaml")));
    serde_saphyr::from_str(&text.unwrap()).unwrap()
}

async fn install_edited(bed: &Bed, edit: impl FnOnce(&mut Value)) {
    let mut crd = shipped();
    edit(crd.pointer_mut(FIELDS).unwrap());
    bed.admin.apply(&crd).await;
}

async fn assert_no_start(bed: &Bed, says: &str) {
    let output = bed
        .mooring
        .replica()
        .flag("listen", "127.0.0.1:0")
        .run(&[])
        .await;
    let last = output.stderr.lines().last().unwrap_or_default();
    assert!(
        output.code == Some(1)
            && last.contains(says)
            && last.contains("mooring crd | kubectl apply"),
        "{output:?}"
    );
    assert!(bed.cloud.writes().is_empty() && bed.proxy().writes().is_empty());
}

fn declared(name: &str) -> Value {
    let listener = json!({"port": 80, "service": {"name": "web", "port": 80}});
    fixtures::l4balancer(name, json!({"listeners": [listener]}))
}

#[tokio::test]
async fn a_missing_crd_stops_the_start_until_the_printed_one_is_applied() {
    let mut bed = Bed::serverscom(MOORING)
        .fresh_plane()
        .behind_proxy()
        .build()
        .await;
    bed.admin.delete("crd", CRD).await;
    bed.admin.wait_until_gone("crd", CRD).await;
    bed.admin.apply(&service("web", json!({}))).await;
    assert_no_start(&bed, "is not installed").await;

    let printed = bed.mooring.run(&["crd"]).await.success();
    assert_eq!(
        serde_saphyr::from_str::<Value>(&printed).unwrap(),
        shipped()
    );
    for (arguments, input) in [
        (["apply", "--server-side", "--filename=-"], &*printed),
        (
            ["wait", "--for=condition=Established", &format!("crd/{CRD}")],
            "",
        ),
    ] {
        bed.plane
            .kubectl_with_input(&arguments, input)
            .await
            .success();
    }
    bed.mooring.start().await;
    bed.admin.wait_for_address("web").await;
}

#[tokio::test]
async fn a_crd_that_lacks_a_field_stops_the_start() {
    let bed = Bed::serverscom(MOORING)
        .fresh_plane()
        .behind_proxy()
        .build()
        .await;
    bed.admin.apply(&service("web", json!({}))).await;
    install_edited(&bed, |fields| {
        for (parent, field) in [("spec", "sourceRanges"), ("status", "id")] {
            fields[parent]["properties"]
                .as_object_mut()
                .unwrap()
                .remove(field);
        }
    })
    .await;
    assert_no_start(&bed, "lacks spec.sourceRanges, status.id").await;
}

#[tokio::test]
async fn an_object_that_cannot_be_decoded_keeps_its_balancer_and_stops_no_other() {
    let mut bed = Bed::serverscom(MOORING).fresh_plane().build().await;
    install_edited(&bed, |fields| {
        let spec = &mut fields["spec"]["properties"];
        spec["algorithm"] = json!({"type": "string"});
        spec["listeners"]["items"]["properties"]["port"] = json!({"type": "integer"});
    })
    .await;
    bed.mooring.start().await;
    let mut web = service("web", json!({}));
    web["spec"]["type"] = json!("NodePort");
    bed.apply(&web).await;
    let before = bed.serve(&declared("odd")).await;
    bed.mooring.stop().await;
    let mut odd = declared("odd");
    odd["spec"]["algorithm"] = json!("Fastest");
    odd["spec"]["listeners"][0]["port"] = json!(70_000);
    eventually("the looser CRD to count", async || {
        Ok(bed.admin.try_apply(&odd).await?)
    })
    .await;

    bed.mooring.start().await;
    bed.serve(&declared("valid")).await;
    bed.says("odd", "Accepted", "InvalidSetting").await;
    assert_same(&before, &bed.balancers_of("odd")[0]);
    assert!(bed.writes_to(&before).is_empty());
    bed.remove_with_balancer("l4b", "odd").await;
}

#[tokio::test]
async fn deleting_the_crd_deletes_no_balancer_whether_mooring_runs_or_not() {
    let mut bed = Bed::serverscom(MOORING).start().await;
    let (web, edge) = (service("web", json!({})), declared("edge"));
    bed.admin.apply(&web).await;
    let before = tokio::join!(bed.settled("web"), bed.serve(&edge));
    let address = bed.admin.wait_for_address("web").await;

    for stopped in [false, true] {
        if stopped {
            bed.mooring.stop().await;
        }
        bed.admin.delete("crd", CRD).await;
        if stopped {
            let is_going = |object: &Value| object["metadata"]["deletionTimestamp"].is_string();
            bed.admin
                .wait_for("l4b", "edge", "to be deleted", is_going)
                .await;
            let plan = bed.mooring.run(&["plan"]).await;
            assert!(
                plan.code != Some(1) && !plan.stdout.contains("delete"),
                "{plan:?}"
            );
            bed.mooring.start().await;
        }
        bed.admin.wait_until_gone("crd", CRD).await;
        assert_eq!(
            ingress(&bed.admin.get("svc", "web").await)[0]["ip"],
            address
        );
        bed.plane.install_crd().await;
        assert_same(&before.0, &bed.settled("web").await);
        assert_same(&before.1, &bed.serve(&edge).await);
    }
    let methods: Vec<_> = bed.cloud.writes().into_iter().map(|it| it.method).collect();
    assert_eq!(methods, ["POST", "POST"]);
}

#[tokio::test]
async fn the_crd_reads_back_as_shipped_and_a_second_apply_changes_nothing() {
    let bed = Bed::serverscom(MOORING).nodes(&[]).build().await;
    let installed = bed.admin.get("crd", CRD).await;
    for field in ["group", "scope", "versions"] {
        assert_eq!(installed["spec"][field], shipped()["spec"][field]);
    }
    for (field, name) in shipped()["spec"]["names"].as_object().unwrap() {
        assert_eq!(installed["spec"]["names"][field], *name);
    }
    bed.plane.install_crd().await;
    let again = bed.admin.get("crd", CRD).await;
    assert_eq!(
        again["metadata"]["generation"],
        installed["metadata"]["generation"]
    );
}
