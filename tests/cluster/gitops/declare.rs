//! Declared balancers, and the shipped examples.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use mooring_e2e::cases;
use mooring_e2e::control_plane::fixtures;
use mooring_e2e::scratch::Scratch;
use mooring_e2e::{process, repository_path};
use serde_json::{Value, json};

use super::health::verdicts;
use super::support::*;

cases!(a_repository_is_applied_changed_and_pruned:
    on_serverscom(serverscom()),
    on_local(local()),
);

async fn a_repository_is_applied_changed_and_pruned(builder: Builder<impl Inspect>) {
    let bed = builder.start().await;
    let checkout = Scratch::new("repository");
    for file in fs::read_dir(repository_path("examples/shop")).unwrap() {
        let file = file.unwrap();
        fs::copy(file.path(), checkout.path().join(file.file_name())).unwrap();
    }
    let edit = |file: &str, old: &str, new: &str| {
        let before = fs::read_to_string(checkout.join(file)).unwrap();
        assert!(before.contains(old), "{file} has no {old}");
        checkout.write(file, before.replace(old, new));
    };

    let first = build(checkout.path()).await;
    let (_, planned) = plan(&bed.mooring, &first).await;
    assert_eq!(outline(&planned, "shop/edge"), ["create"]);
    assert_eq!(outline(&planned, "shop/reports"), ["create"]);
    assert_eq!(outline(&planned, "shop/storefront"), [""; 0]);
    sync(&bed, "", &first).await;
    let edge = bed.serving("shop/edge").await;
    let reports = bed.serving("shop/reports").await;
    assert_eq!(
        bed.admin.wait_for_address("shop/storefront").await,
        edge.address
    );
    assert_eq!(bed.admin.find("l4b", "shop/storefront").await, None);

    edit("edge.yaml", "LeastConnections", "RoundRobin");
    let second = build(checkout.path()).await;
    let (_, planned) = plan(&bed.mooring, &second).await;
    assert_eq!(
        entry(&planned["objects"], "shop/edge")["steps"][0]["changes"],
        json!([{"field": "algorithm", "old": "LeastConnections", "new": "RoundRobin"}])
    );
    assert_eq!(outline(&planned, "shop/reports"), [""; 0]);
    sync(&bed, &first, &second).await;
    let changed = bed.admin.get("l4b", "shop/edge").await;
    assert_eq!(changed["status"]["settings"]["algorithm"], "RoundRobin");
    assert_eq!(changed["metadata"]["generation"], 2);
    assert_eq!(bed.serving("shop/edge").await, edge);

    for file in ["edge", "services", "reports"] {
        edit("kustomization.yaml", &format!("  - {file}.yaml\n"), "");
    }
    sync(&bed, &second, &build(checkout.path()).await).await;
    assert_eq!(running(&bed, &reports.id), None);
    let (_, planned) = plan(&bed.mooring, "").await;
    assert_eq!(entry(&planned["retained"], "shop/edge")["id"], edge.id);
    bed.mooring
        .run(&["prune", "shop/edge", "--yes"])
        .await
        .success();
    assert_eq!(running(&bed, &edge.id), None);
    settle(&bed).await;
}

async fn build(folder: &Path) -> String {
    let mut command = Command::new("kustomize");
    command.arg("build").arg(folder);
    process::run(command, b"").await.success()
}

/// As a GitOps tool does it: apply on the server, delete what has left the repository, and wait.
async fn sync<P>(bed: &Bed<P>, before: &str, now: &str) {
    let parse = |text| serde_saphyr::from_multiple::<Value>(text).unwrap();
    let name = |object: &Value| {
        let key = format!("shop/{}", text(&object["metadata"]["name"]));
        (text(&object["kind"]).to_owned(), key)
    };
    let apply = async || {
        let args = [
            "apply",
            "--server-side",
            "--field-manager=gitops",
            "-f",
            "-",
        ];
        bed.plane.kubectl_with_input(&args, now).await.success()
    };
    apply().await;
    let objects = parse(now);
    for (kind, key) in parse(before).iter().map(name) {
        if !objects
            .iter()
            .map(name)
            .any(|it| it == (kind.clone(), key.clone()))
        {
            bed.remove(&kind, &key).await;
        }
    }
    for object in objects.iter().filter(|it| it["kind"] == "L4Balancer") {
        let (_, key) = name(object);
        bed.admin
            .wait_for_condition("l4b", &key, "Ready", true)
            .await;
        let live = bed.says(&key, "Synced", "UpToDate").await;
        assert_eq!(verdicts(&live).await, "Current Healthy");
        assert_eq!(live["spec"], object["spec"]);
        apply().await;
        let again = bed.admin.get("l4b", &key).await;
        assert_eq!(
            again["metadata"]["generation"],
            live["metadata"]["generation"]
        );
    }
}

fn every_kind(target: Ipv4Addr) -> Value {
    let listeners = json!([
        {"port": 8080, "service": {"name": "web", "port": PORT}},
        {"port": 8081, "service": {"name": "late", "port": "tcp-8080"}},
        {"port": 8082, "service": {"name": "inner", "port": PORT}},
        {"port": 8083, "nodePort": 29001},
        {"port": 8084, "targets": [{"address": target, "port": 29002}]},
    ]);
    json!({"listeners": listeners})
}

cases!(listeners_follow_their_services:
    on_serverscom(serverscom()),
    on_local(local()),
);

async fn listeners_follow_their_services(builder: Builder<impl Inspect>) {
    let bed = builder.start().await;
    let key = "sharing/edge";
    let web = bed
        .apply(&service("sharing/web", &[("balancer", "edge")]))
        .await;
    let mut inner = service("sharing/inner", &[]);
    inner["spec"]["type"] = json!("ClusterIP");
    bed.apply(&inner).await;
    let edge = bed
        .provision(&fixtures::l4balancer(key, every_kind(bed.node(NODE))))
        .await;
    assert_eq!(
        bed.admin.wait_for_address("sharing/web").await,
        edge.address
    );
    bed.says(key, "Degraded", "port 8081/TCP is parked").await;
    bed.says(key, "Degraded", "port 8082/TCP is parked").await;

    let late = bed.apply(&node_port_service("sharing/late")).await;
    let is_served = |balancer: &Value| balancer["status"]["listeners"][1]["error"].is_null();
    bed.admin
        .wait_for("l4b", key, "the late Service", is_served)
        .await;
    assert!(points_at(&bed, &edge.id, node_port(&late)));
    assert!(points_at(&bed, &edge.id, node_port(&web)));

    bed.remove("svc", "sharing/web").await;
    wait_until_parked(&bed, &edge.id, node_port(&web)).await;
    bed.says(key, "Degraded", "port 8080/TCP is parked").await;
    bed.serving(key).await;
    for port in [node_port(&late), &json!(29001), &json!(29002)] {
        assert!(points_at(&bed, &edge.id, port), "{port}");
    }
    settle(&bed).await;
}

cases!(an_untrusted_listener_is_a_failure_to_gitops_tools:
    on_serverscom(serverscom()),
    on_local(local()),
);

async fn an_untrusted_listener_is_a_failure_to_gitops_tools(builder: Builder<impl Inspect>) {
    let bed = builder.start().await;
    let key = "untrusted/edge";
    bed.apply(&fixtures::l4balancer(key, every_kind(bed.node(NODE))))
        .await;
    let refused = bed.says(key, "Stalled", "UntrustedNamespace").await;
    assert_eq!(refused["status"]["id"], Value::Null);
    assert_eq!(verdicts(&refused).await, "Failed Degraded");
    bed.remove("l4b", key).await;
    settle(&bed).await;
}

cases!(a_mirror_leaves_a_declared_namesake_alone:
    on_serverscom(serverscom()),
    on_local(local()),
);

async fn a_mirror_leaves_a_declared_namesake_alone(builder: Builder<impl Inspect>) {
    let bed = builder.start().await;
    let key = "namesake/web";
    let backend = bed.apply(&node_port_service("namesake/backend")).await;
    let declared = bed.provision(&fronting(key, "backend", json!({}))).await;
    let before = bed.admin.get("l4b", key).await;
    bed.apply(&service(key, &[("algorithm", "RoundRobin")]))
        .await;
    bed.admin.wait_for_warning("svc", key, "NameTaken").await;
    assert_eq!(outline(&plan(&bed.mooring, "").await.1, key), ["NameTaken"]);
    bed.remove("svc", key).await;
    assert_eq!(outline(&plan(&bed.mooring, "").await.1, key), [""; 0]);
    let after = bed.admin.get("l4b", key).await;
    for field in [
        "/spec",
        "/metadata/uid",
        "/metadata/annotations",
        "/metadata/deletionTimestamp",
    ] {
        assert_eq!(after.pointer(field), before.pointer(field));
    }
    assert!(points_at(&bed, &declared.id, node_port(&backend)));
    settle(&bed).await;
}

#[tokio::test]
async fn a_quota_caps_a_namespace() {
    let bed = serverscom().start().await;
    let example = fs::read_to_string(repository_path("examples/quota.yaml")).unwrap();
    let mut quota: Value = serde_saphyr::from_str(&example).unwrap();
    quota["metadata"]["namespace"] = json!("capped");
    bed.apply(&quota).await;
    // The quota controller's part. From here on, the API server does the counting.
    let status =
        json!({"hard": quota["spec"]["hard"], "used": {"count/l4balancers.mooring.dev": "0"}});
    bed.admin
        .patch_status("quota", "capped/balancers", &status)
        .await;
    bed.provision(&service("capped/first", &[])).await;
    bed.provision(&fronting("capped/second", "first", json!({})))
        .await;

    let declared = fronting("capped/third", "first", json!({}));
    let refusal = bed.admin.try_apply(&declared).await.unwrap_err();
    assert!(refusal.to_string().contains("exceeded quota"), "{refusal}");
    bed.apply(&service("capped/third", &[])).await;
    bed.admin
        .wait_for_warning("svc", "capped/third", "exceeded quota")
        .await;
    bed.remove("svc", "capped/third").await;
    let balancers = bed.cloud.balancers().into_iter();
    let capped = balancers.filter(|it| it["labels"]["mooring.dev/namespace"] == "capped");
    assert_eq!(capped.count(), 2);
    settle(&bed).await;
}
