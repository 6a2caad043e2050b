//! `mooring plan`, with the controllers stopped so that what it foresees stays undone.

use mooring_e2e::control_plane::fixtures;
use mooring_e2e::repository_path;
use mooring_e2e::serverscom::{Fault, OldCcmPort, When, old_ccm_default_name};
use serde_json::{Value, json};

use super::bed::*;
use super::health::verdicts;

#[tokio::test]
async fn a_plan_foresees_what_the_controllers_do_and_writes_nothing() {
    let mut bed = Bed::serverscom().await;
    before_mooring_is_installed(&bed).await;
    the_crd_reads_back_as_it_was_applied(&bed).await;
    bed.mooring.start().await;
    let mut ids = Vec::new();
    for key in ["default/migrated", "default/new"] {
        ids.push(serving(&bed.admin, key).await.id);
    }
    let edge = bed.serve(&fronting("edge", "new", json!({}))).await;
    let settled = bed.settle().await;
    assert_eq!(
        (&settled["upToDate"], &settled["objects"]),
        (&json!(3), &json!([]))
    );
    assert_eq!(bed.cloud().balancers().len(), 3);
    bed.mooring.stop().await;

    let proxy = bed.plane.fault_proxy().await;
    bed.mooring = bed.mooring.replica().kubeconfig(proxy.kubeconfig());
    bed.cloud().take_requests();
    manifests_are_planned_as_if_applied(&bed).await;
    obstacles_are_never_called_no_change(&bed, &ids[1]).await;
    unseen_specs_are_in_progress(&bed).await;
    bed.admin.delete("svc", "migrated").await;
    bed.cloud().rename_balancer(&ids[1], "by-hand");
    let output = bed.mooring.run(&["plan"]).await;
    assert_eq!(output.code, Some(2), "{output:?}");
    for line in [
        format!("default/migrated\n  delete balancer {} [", ids[0]),
        format!("default/new\n  repair balancer {} [", ids[1]),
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
    assert_eq!((proxy.writes().len(), bed.cloud().writes().len()), (0, 0));

    bed.mooring.start().await;
    bed.settle().await;
    let writes = bed.cloud().writes().into_iter().filter(|write| write.acted);
    let mut methods: Vec<_> = writes.map(|write| write.method.to_string()).collect();
    methods.sort();
    assert_eq!(methods, ["DELETE", "POST", "PUT", "PUT"]);
}

async fn before_mooring_is_installed(bed: &Bed) {
    let migrated = bed.apply(&service("migrated", &[])).await;
    let name = old_ccm_default_name("kubernetes", text(&migrated["metadata"]["uid"]));
    let port = OldCcmPort::tcp(
        PORT,
        serde_json::from_value(node_port(&migrated).clone()).unwrap(),
    );
    let id = bed
        .cloud()
        .insert_old_ccm_balancer(&name, &[port], &[&bed.node.to_string()]);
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
    let backend = format!("{}:{}", bed.node, node_port(&new));
    for key in ["default/new", "default/edge"] {
        assert_eq!(outline(&planned, key), ["create"]);
        assert!(
            entry(&planned["objects"], key)
                .to_string()
                .contains(&backend)
        );
    }
    let requests = bed.cloud().take_requests();
    assert!(requests.iter().all(|request| !request.is_write()));
    let lists = requests.iter().filter(|it| it.path == "/load_balancers");
    assert_eq!(lists.count(), 1);
    assert_eq!(bed.admin.get("svc", "new").await, new);
}

async fn the_crd_reads_back_as_it_was_applied(bed: &Bed) {
    let name = "l4balancers.mooring.dev";
    let file = std::fs::read_to_string(repository_path(&format!("crds/{name}.yaml"))).unwrap();
    let shipped: Value = serde_saphyr::from_str(&file).unwrap();
    bed.install().await;
    bed.plane.install_crd().await;
    let live = bed.admin.get("crd", name).await;
    assert_eq!(live["metadata"]["generation"], 1);
    assert_eq!(live["spec"]["versions"], shipped["spec"]["versions"]);
    for (field, value) in shipped["spec"]["names"].as_object().unwrap() {
        assert_eq!(live["spec"]["names"][field], *value);
    }
}

async fn manifests_are_planned_as_if_applied(bed: &Bed) {
    // The manifest has no UID and no node port. The live Service has both.
    assert_eq!(
        plan(&bed.mooring, &service("new", &[]).to_string()).await.0,
        0
    );

    let mut fresh = service("fresh", &[]);
    fresh["spec"]["loadBalancerSourceRanges"] = json!(["203.0.113.0/24"]);
    let manifests = format!("{fresh}\n---\n{}", fixtures::service("new", &[PORT, 9090]));
    let output = bed
        .mooring
        .run_with_input(&["plan", "-f", "-"], manifests.as_bytes())
        .await;
    let backend = format!("{}:(new node port)", bed.node);
    for line in [
        "create balancer (named after the new UID)\n".into(),
        format!("listeners[8080/TCP].backends: parked -> {backend}\n"),
        format!("listeners[9090/TCP]: none -> {backend}\n"),
    ] {
        assert!(output.stdout.contains(&line), "no {line} in {output:?}");
    }

    // An apply does not undo a pause that was set by hand.
    let annotate = async |change| {
        bed.plane
            .kubectl(&["annotate", "svc/new", change])
            .await
            .success()
    };
    annotate("mooring.dev/paused=true").await;
    let (_, planned) = plan(&bed.mooring, &manifests).await;
    assert_eq!(outline(&planned, "default/new"), ["Paused"]);
    annotate("mooring.dev/paused-").await;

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
}

async fn obstacles_are_never_called_no_change(bed: &Bed, id: &str) {
    let expect = async |manifests: &str, status, key, wanted: &[&str]| {
        let (code, planned) = plan(&bed.mooring, manifests).await;
        assert_eq!(
            (code, &outline(&planned, key)[..]),
            (status, wanted),
            "{planned:#}"
        );
    };
    let invalid = service("new", &[("algorithm", "fastest")]).to_string();
    expect(&invalid, 2, "default/new", &["InvalidSetting"]).await;
    let twins = ["a", "b"].map(|name| service(name, &[("cloud-name", "same")]).to_string());
    expect(&twins.join("\n---\n"), 2, "default/b", &["Conflict"]).await;

    let cloud = bed.cloud();
    cloud.force_status(id, Some("pending"));
    expect("", 2, "default/new", &["Updating"]).await;
    cloud.force_status(id, None);

    cloud.inject(
        When::get(&format!("/load_balancers/l4/{id}")),
        Fault::Status(500),
    );
    expect("", 1, "default/new", &["CloudError"]).await;
    cloud.inject(When::get("/load_balancers"), Fault::Status(500));
    let output = bed.mooring.run(&["plan"]).await;
    assert_eq!((output.code, output.stdout.as_str()), (Some(1), ""));
    cloud.clear_faults();

    bed.apply(&fronting("lost", "new", json!({}))).await;
    let status = json!({"id": "deleted", "addresses": ["198.51.100.7"]});
    bed.admin.patch_status("l4b", "lost", &status).await;
    expect("", 2, "default/lost", &["create", "Missing"]).await;
    bed.remove("l4b", "lost").await;
}

async fn unseen_specs_are_in_progress(bed: &Bed) {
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
        mooring_e2e::control_plane::condition(&edited, "Ready")["observedGeneration"],
        generation - 1
    );
    for unseen in [edited, created] {
        assert_eq!(verdicts(&unseen).await, "InProgress Progressing");
    }
}
