//! `mooring plan` as a pipeline runs it on a change that is not merged yet.

use mooring_e2e::process::Output;
use mooring_e2e::serverscom::Server;
use serde_json::{Value, json};

use super::support::*;

/// Serves `shop/web`, `shop/api` and `blog/web`.
async fn live() -> (Bed<Server>, [Serving; 3]) {
    let bed = serverscom().start().await;
    let mut api = service("shop/api", &[]);
    api["metadata"]["labels"] = json!({"team": "api"});
    let balancers = [
        bed.provision(&service("shop/web", &[])).await,
        bed.provision(&api).await,
        bed.provision(&service("blog/web", &[])).await,
    ];
    settle(&bed).await;
    (bed, balancers)
}

async fn run(bed: &Bed<Server>, args: &str, manifests: &[Value]) -> Output {
    let args: Vec<_> = ["plan", "-f", "-"]
        .into_iter()
        .chain(args.split_whitespace())
        .collect();
    let input: String = manifests.iter().map(|it| format!("{it}\n")).collect();
    bed.mooring.run_with_input(&args, input.as_bytes()).await
}

async fn planned(bed: &Bed<Server>, args: &str, manifests: &[Value]) -> Value {
    let output = run(bed, &format!("-o json {args}"), manifests).await;
    serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

fn lost(plan: &Value) -> Vec<&str> {
    let lost = plan["lost"].as_array().unwrap().iter();
    lost.map(|it| text(&it["addresses"][0])).collect()
}

#[tokio::test]
async fn a_prune_names_each_address_that_would_be_lost() {
    let (bed, [_, api, _]) = live().await;
    let mut web = service("web", &[]);
    web["metadata"]["namespace"].take();
    let manifests = &[web];
    assert_eq!(run(&bed, "-n shop --strict", manifests).await.code, Some(0));
    let output = run(&bed, "-n shop --prune", manifests).await;
    let loss = format!(
        "lost permanently:\n  shop/api: balancer {} [{}]\n\n",
        api.id, api.address
    );
    assert!(
        output.code == Some(2) && output.stdout.contains(&loss),
        "{output:?}"
    );
    assert_eq!(
        run(&bed, "-n shop --prune --strict", manifests).await.code,
        Some(1)
    );
    assert_eq!(bed.cloud.balancers().len(), 3);
}

#[tokio::test]
async fn a_prune_keeps_to_its_selector_and_needs_a_scope() {
    let (bed, [_, api, _]) = live().await;
    let manifests = &[node_port_service("shop/other")];
    assert_eq!(
        lost(&planned(&bed, "--prune -l team=api", manifests).await),
        [api.address]
    );
    assert_eq!(
        lost(&planned(&bed, "--prune -l team=api -n blog", manifests).await),
        [""; 0]
    );
    let output = run(&bed, "--prune", manifests).await;
    assert!(
        output.code == Some(1) && output.stderr.contains("--namespace"),
        "{output:?}"
    );
}

#[tokio::test]
async fn a_prune_of_a_fronted_service_parks_its_listener_and_of_the_balancer_deletes_it() {
    let bed = serverscom().start().await;
    let (backend, edge) = (
        node_port_service("shop/backend"),
        fronting("shop/edge", "backend", json!({})),
    );
    bed.apply(&backend).await;
    let serving = bed.provision(&edge).await;
    settle(&bed).await;
    let without_service = planned(&bed, "-n shop --prune", &[edge]).await;
    assert_eq!(
        (
            outline(&without_service, "shop/edge"),
            lost(&without_service)
        ),
        (vec!["change"], vec![])
    );
    assert_eq!(
        lost(&planned(&bed, "-n shop --prune", &[backend]).await),
        [serving.address]
    );
}

#[tokio::test]
async fn a_rename_in_one_commit_is_safe_only_with_the_givers_consent() {
    let (bed, [web, ..]) = live().await;
    let renamed = &[
        service("shop/api", &[]),
        service("shop/www", &[("adopt-id", &web.id)]),
    ];
    let plan = planned(&bed, "-n shop --prune", renamed).await;
    assert_eq!(outline(&plan, "shop/www"), ["adopt", "change"], "{plan:#}");
    assert_eq!(lost(&plan), [""; 0]);
    let warning = &entry(&plan["objects"], "shop/web")["warnings"][0];
    assert!(text(warning).contains("set handOverTo first"), "{plan:#}");

    bed.set("shop/web", "hand-over-to", "www").await;
    let output = run(&bed, "-n shop --prune --strict", renamed).await;
    assert_eq!(output.code, Some(2), "{output:?}");
}

#[tokio::test]
async fn a_merge_shows_the_address_and_the_mode_that_clients_get() {
    let (bed, [web, api, _]) = live().await;
    let mut front = fronting("shop/front", "web", json!({"adoptID": web.id}));
    let listener = json!({"port": 9090, "service": {"name": "api", "port": PORT}});
    front["spec"]["listeners"]
        .as_array_mut()
        .unwrap()
        .push(listener);
    let sharing = |key| service(key, &[("balancer", "front")]);
    let plan = planned(&bed, "", &[sharing("shop/web"), sharing("shop/api"), front]).await;
    let mode = json!({"field": "ipMode", "old": "VIP", "new": "Proxy"});
    let address = json!({"field": "address", "old": api.address, "new": web.address});
    let shown = |key| &entry(&plan["objects"], key)["service"];
    assert_eq!(
        (shown("shop/web"), shown("shop/api")),
        (&json!([mode]), &json!([address, mode])),
        "{plan:#}"
    );
    assert_eq!(outline(&plan, "shop/front"), ["adopt", "change"]);
    assert_eq!(
        (outline(&plan, "shop/api"), lost(&plan)),
        (vec!["delete"], vec![&*api.address])
    );
}

#[tokio::test]
async fn a_warning_fails_only_a_strict_plan() {
    let (bed, _) = live().await;
    let manifests = &[service("shop/web", &[("algoritm", "RoundRobin")])];
    assert_eq!(run(&bed, "", manifests).await.code, Some(0));
    let output = run(&bed, "--strict", manifests).await;
    assert!(
        output.code == Some(1) && output.stdout.contains("algoritm"),
        "{output:?}"
    );
}
