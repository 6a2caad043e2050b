//! `mooring plan`, with the controllers stopped so that what it foresees stays undone.

use mooring_e2e::control_plane::{ControlPlane, condition, fixtures};
use mooring_e2e::repository_path;
use mooring_e2e::serverscom::{Fault, OldCcmPort, Server, When, old_ccm_default_name};
use serde_json::{Value, json};

use super::health::verdicts;
use super::support::*;

/// With Mooring stopped. Returns the balancers of the Services `old` and `new`, and of `edge`.
async fn stopped() -> (Bed<Server>, [Serving; 3]) {
    let mut bed = serverscom().behind_proxy().start().await;
    for name in ["old", "new"] {
        bed.apply(&service(name, &[])).await;
    }
    let edge = bed.provision(&fronting("edge", "new", json!({}))).await;
    let (old, new) = (bed.serving("old").await, bed.serving("new").await);
    settle(&bed).await;
    bed.mooring.stop().await;
    bed.proxy().clear_writes();
    bed.cloud.take_requests();
    (bed, [old, new, edge])
}

#[track_caller]
fn assert_nothing_was_written(bed: &Bed<Server>) {
    assert_eq!(
        (bed.proxy().writes().len(), bed.cloud.writes().len()),
        (0, 0)
    );
}

async fn assert_plans(bed: &Bed<Server>, manifests: &str, status: i32, key: &str, wanted: &[&str]) {
    let (code, planned) = plan(&bed.mooring, manifests).await;
    assert_eq!(
        (code, &outline(&planned, key)[..]),
        (status, wanted),
        "{planned:#}"
    );
}

#[tokio::test]
async fn a_plan_foresees_what_the_controllers_do_and_writes_nothing() {
    let (mut bed, [old, new, edge]) = stopped().await;
    bed.apply(&fronting("edge", "new", json!({"connectionLimit": 500})))
        .await;
    bed.apply(&fronting("second", "new", json!({}))).await;
    bed.admin.delete("svc", "old").await;
    bed.cloud.rename_balancer(&new.id, "by-hand");
    let output = bed.mooring.run(&["plan"]).await;
    assert_eq!(output.code, Some(2), "{output:?}");
    for line in [
        format!("default/old\n  delete balancer {} [", old.id),
        format!("default/new\n  repair balancer {} [", new.id),
        format!(
            "change balancer {} [{}]\n      connectionLimit: 63000 -> 500\n",
            edge.id, edge.address
        ),
        "Plan: 1 to create, 2 to change, 1 to delete. 0 up to date.".into(),
    ] {
        assert!(
            output.stdout.contains(&line),
            "no {line} in {}",
            output.stdout
        );
    }
    assert_nothing_was_written(&bed);

    bed.mooring.start().await;
    settle(&bed).await;
    let writes = bed.cloud.writes().into_iter().filter(|write| write.acted);
    let mut methods: Vec<_> = writes.map(|write| write.method.to_string()).collect();
    methods.sort();
    assert_eq!(methods, ["DELETE", "POST", "PUT", "PUT"]);
}

#[tokio::test]
async fn a_plan_before_the_installation_foresees_what_follows_it() {
    let mut bed = serverscom().bare_plane().build().await;
    let migrated = bed.apply(&service("migrated", &[])).await;
    let name = old_ccm_default_name("kubernetes", text(&migrated["metadata"]["uid"]));
    let port = OldCcmPort::tcp(
        PORT,
        serde_json::from_value(node_port(&migrated).clone()).unwrap(),
    );
    let id = bed
        .cloud
        .insert_old_ccm_balancer(&name, &[port], &[&bed.node(NODE).to_string()]);
    let new = bed.apply(&service("new", &[])).await;

    let mooring = bed
        .mooring
        .replica()
        .kubeconfig(bed.plane.admin_kubeconfig());
    let (code, planned) = plan(&mooring, &fronting("edge", "new", json!({})).to_string()).await;
    assert_eq!((code, &planned["crdInstalled"]), (2, &json!(false)));
    let cluster = bed.admin.get("ns", "kube-system").await;
    assert_eq!(planned["clusterID"], cluster["metadata"]["uid"]);
    assert_eq!(outline(&planned, "default/migrated"), ["adopt"]);
    assert_eq!(
        entry(&planned["objects"], "default/migrated")["steps"][0]["id"],
        id
    );
    let backend = format!("{}:{}", bed.node(NODE), node_port(&new));
    for key in ["default/new", "default/edge"] {
        assert_eq!(outline(&planned, key), ["create"]);
        assert!(
            entry(&planned["objects"], key)
                .to_string()
                .contains(&backend)
        );
    }
    let requests = bed.cloud.take_requests();
    assert!(requests.iter().all(|request| !request.is_write()));
    let lists = requests.iter().filter(|it| it.path == "/load_balancers");
    assert_eq!(lists.count(), 1);
    assert_eq!(bed.admin.get("svc", "new").await, new);

    tokio::join!(bed.plane.install_crd(), bed.plane.install_rbac(&[]));
    bed.mooring.start().await;
    assert_eq!(bed.serving("migrated").await.id, id);
    bed.serving("new").await;
    bed.provision(&fronting("edge", "new", json!({}))).await;
    let settled = settle(&bed).await;
    assert_eq!(
        (&settled["upToDate"], &settled["objects"]),
        (&json!(3), &json!([]))
    );
    assert_eq!(bed.cloud.balancers().len(), 3);
}

#[tokio::test]
async fn the_crd_reads_back_as_it_was_applied() {
    let name = "l4balancers.mooring.dev";
    let file = std::fs::read_to_string(repository_path(&format!("crds/{name}.yaml"))).unwrap();
    let shipped: Value = serde_saphyr::from_str(&file).unwrap();
    let plane = ControlPlane::start().await;
    plane.install_crd().await;
    let live = plane.admin().await.get("crd", name).await;
    assert_eq!(live["metadata"]["generation"], 1);
    assert_eq!(live["spec"]["versions"], shipped["spec"]["versions"]);
    for (field, value) in shipped["spec"]["names"].as_object().unwrap() {
        assert_eq!(live["spec"]["names"][field], *value);
    }
}

#[tokio::test]
async fn a_manifest_of_what_is_live_plans_no_change() {
    let (bed, _) = stopped().await;
    // The manifest has no UID and no node port. The live Service has both.
    assert_eq!(
        plan(&bed.mooring, &service("new", &[]).to_string()).await.0,
        0
    );
    assert_nothing_was_written(&bed);
}

#[tokio::test]
async fn manifests_are_planned_as_if_applied() {
    let (bed, _) = stopped().await;
    let mut fresh = service("fresh", &[]);
    fresh["spec"]["loadBalancerSourceRanges"] = json!(["203.0.113.0/24"]);
    let manifests = format!("{fresh}\n---\n{}", fixtures::service("new", &[PORT, 9090]));
    let output = bed
        .mooring
        .run_with_input(&["plan", "-f", "-"], manifests.as_bytes())
        .await;
    let backend = format!("{}:(new node port)", bed.node(NODE));
    for line in [
        "create balancer (named after the new UID)\n".into(),
        format!("listeners[8080/TCP].backends: parked -> {backend}\n"),
        format!("listeners[9090/TCP]: none -> {backend}\n"),
    ] {
        assert!(output.stdout.contains(&line), "no {line} in {output:?}");
    }
    assert_nothing_was_written(&bed);
}

#[tokio::test]
async fn a_manifest_does_not_undo_a_pause_that_was_set_by_hand() {
    let (bed, _) = stopped().await;
    bed.plane
        .kubectl(&["annotate", "svc/new", "mooring.dev/paused=true"])
        .await
        .success();
    let manifest = fixtures::service("new", &[PORT, 9090]).to_string();
    let (_, planned) = plan(&bed.mooring, &manifest).await;
    assert_eq!(outline(&planned, "default/new"), ["Paused"]);
    assert_nothing_was_written(&bed);
}

#[tokio::test]
async fn a_manifest_with_an_unknown_field_is_an_error() {
    let (bed, _) = stopped().await;
    let refused = fronting("edge", "new", json!({"algoritm": "RoundRobin"})).to_string();
    let output = bed
        .mooring
        .run_with_input(&["plan", "-f", "-"], refused.as_bytes())
        .await;
    assert_eq!(output.code, Some(1));
    assert!(
        output.stderr.contains("spec.algoritm is unknown"),
        "{output:?}"
    );
    assert_nothing_was_written(&bed);
}

#[tokio::test]
async fn an_invalid_setting_is_an_obstacle() {
    let (bed, _) = stopped().await;
    let invalid = service("new", &[("algorithm", "fastest")]).to_string();
    assert_plans(&bed, &invalid, 2, "default/new", &["InvalidSetting"]).await;
    assert_nothing_was_written(&bed);
}

#[tokio::test]
async fn two_manifests_with_one_cloud_name_are_an_obstacle() {
    let (bed, _) = stopped().await;
    let twins = ["a", "b"].map(|name| service(name, &[("cloud-name", "same")]).to_string());
    assert_plans(&bed, &twins.join("\n---\n"), 2, "default/b", &["Conflict"]).await;
    assert_nothing_was_written(&bed);
}

#[tokio::test]
async fn a_busy_balancer_is_an_obstacle() {
    let (bed, [_, new, _]) = stopped().await;
    bed.cloud.force_status(&new.id, Some("pending"));
    assert_plans(&bed, "", 2, "default/new", &["Updating"]).await;
    assert_nothing_was_written(&bed);
}

#[tokio::test]
async fn a_balancer_that_cannot_be_read_is_an_error() {
    let (bed, [_, new, _]) = stopped().await;
    let read = When::get(&format!("/load_balancers/l4/{}", new.id));
    bed.cloud.inject(read, Fault::Status(500));
    assert_plans(&bed, "", 1, "default/new", &["CloudError"]).await;
    assert_nothing_was_written(&bed);
}

#[tokio::test]
async fn a_list_that_cannot_be_read_gives_no_plan() {
    let (bed, _) = stopped().await;
    bed.cloud
        .inject(When::get("/load_balancers"), Fault::Status(500));
    let output = bed.mooring.run(&["plan"]).await;
    assert_eq!((output.code, output.stdout.as_str()), (Some(1), ""));
    assert_nothing_was_written(&bed);
}

#[tokio::test]
async fn a_missing_balancer_is_an_obstacle_to_its_replacement() {
    let (bed, _) = stopped().await;
    bed.apply(&fronting("lost", "new", json!({}))).await;
    let status = json!({"id": "deleted", "addresses": ["198.51.100.7"]});
    bed.admin.patch_status("l4b", "lost", &status).await;
    assert_plans(&bed, "", 2, "default/lost", &["create", "Missing"]).await;
    assert_nothing_was_written(&bed);
}

#[tokio::test]
async fn a_spec_that_mooring_has_not_seen_is_in_progress_to_gitops_tools() {
    let (bed, _) = stopped().await;
    assert_eq!(
        verdicts(&bed.admin.get("l4b", "edge").await).await,
        "Current Healthy"
    );
    let edited = bed
        .apply(&fronting("edge", "new", json!({"connectionLimit": 500})))
        .await;
    let created = bed.apply(&fronting("second", "new", json!({}))).await;
    assert_eq!(created["status"]["observedGeneration"], -1);
    let generation = edited["metadata"]["generation"].as_i64().unwrap();
    assert_eq!(
        condition(&edited, "Ready")["observedGeneration"],
        generation - 1
    );
    for unseen in [edited, created] {
        assert_eq!(verdicts(&unseen).await, "InProgress Progressing");
    }
}
