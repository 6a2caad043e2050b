//! All that a release offered its users is still there. Each list has one thing to a line.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::ensure;
use mooring_e2e::clouddk::SshKey;
use mooring_e2e::control_plane::fields::{items, text};
use mooring_e2e::control_plane::fixtures;
use mooring_e2e::mooring::Mooring;
use mooring_e2e::scratch::Scratch;
use mooring_e2e::wait::eventually;
use mooring_e2e::{process, repository_path};
use serde_json::{Value, json};

use super::releases;
use super::upgrade_serverscom::upgrade;
use crate::MOORING;

const NOWHERE: &str = "http://127.0.0.1:1";

fn mooring() -> Mooring {
    Mooring::new(MOORING)
}

fn listed(name: &str) -> BTreeSet<String> {
    let read = |it: &Path| fs::read_to_string(it.join(format!("interface/{name}.txt"))).unwrap();
    let lists: Vec<_> = releases().iter().map(|it| read(it)).collect();
    let lines = lists.iter().flat_map(|list| list.lines());
    let lines: BTreeSet<_> = lines
        .filter(|line| !line.starts_with('#'))
        .map(String::from)
        .collect();
    assert!(!lines.is_empty());
    lines
}

/// `made_up` is a line that no release had, and shows that `exists` can tell.
async fn assert_none_is_gone(name: &str, made_up: &str, exists: impl AsyncFn(&str) -> bool) {
    assert!(!exists(made_up).await, "{made_up} passes too");
    let mut gone = Vec::new();
    for line in listed(name) {
        if !exists(&line).await {
            gone.push(line);
        }
    }
    assert!(gone.is_empty(), "gone from {name}.txt: {gone:#?}");
}

/// A file that `mooring generate` writes, fresh from this build.
async fn generated(path: &str) -> String {
    let folder = Scratch::new("generated");
    let mut generate = mooring().command(&["generate"]);
    generate.current_dir(folder.path());
    process::run(generate, b"").await.success();
    fs::read_to_string(folder.join(path)).unwrap()
}

/// Whether one row of a page's table has each word as a cell, or as code.
fn has_row(page: &str, words: &str) -> bool {
    page.lines().any(|row| {
        let parts: Vec<_> = row.split(['|', '`']).map(str::trim).collect();
        row.starts_with('|') && words.split(' ').all(|word| parts.contains(&word))
    })
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    items(list).iter()
}

/// `PATH TYPE` for each type that a field takes, and `PATH=VALUE` for each of its choices.
fn fields(schema: &Value, path: &str, lines: &mut BTreeSet<String>) {
    let types = match &schema["type"] {
        _ if schema["x-kubernetes-int-or-string"] == true => json!(["integer", "string"]),
        Value::String(one) => json!([one]),
        several => several.clone(),
    };
    lines.extend(each(&types).map(|it| format!("{path} {}", text(it))));
    lines.extend(each(&schema["enum"]).map(|it| format!("{path}={}", text(it))));
    if schema["items"].is_object() {
        fields(&schema["items"], &format!("{path}[]"), lines);
    }
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        fields(
            field,
            format!("{path}.{name}").trim_start_matches('.'),
            lines,
        );
    }
}

#[tokio::test]
async fn no_command_or_flag_is_gone() {
    assert_none_is_gone("flags", "--made-up=true", async |line| {
        let arguments: Vec<_> = line.split(' ').chain(["--help"]).collect();
        mooring().run(&arguments).await.code == Some(0)
    })
    .await;
}

#[tokio::test]
async fn no_variable_of_a_flag_is_gone() {
    let page = generated("docs/reference/flags.md").await;
    assert_none_is_gone("flag-variables", "MOORING_MADE_UP", async |it| {
        has_row(&page, it)
    })
    .await;
}

/// A variable is read if the start fails for it. Else it fails for the kubeconfig, and sends nothing.
#[tokio::test]
async fn no_other_variable_is_gone() {
    let key = SshKey::generate(&["-t", "ed25519"]).await.private();
    assert_none_is_gone("variables", "clouddk CLOUDDK_MADE_UP", async |line| {
        let (provider, name) = line.split_once(' ').unwrap();
        let plain = name.trim_end_matches("_FILE");
        let mooring = (mooring().flag("cloud-provider", provider))
            .kubeconfig("/nonexistent")
            .env("SERVERSCOM_BASE_URL", NOWHERE)
            .env("SERVERSCOM_TOKEN", "token")
            .env("CLOUDDK_API_ENDPOINT", NOWHERE)
            .env("CLOUDDK_API_KEY", "key")
            .env("CLOUDDK_SSH_PRIVATE_KEY", &key)
            .env("MOORING_HOSTS_MACHINES", "127.0.0.1:1")
            .env("MOORING_HOSTS_POOLS", "192.0.2.16/28")
            .env("HOSTS_SSH_PRIVATE_KEY", &key)
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", NOWHERE)
            // No value is good for a setting that is also given as a file.
            .env(plain, "bad")
            .env(&format!("{plain}_FILE"), "bad");
        mooring.run(&[]).await.stderr.contains(name)
    })
    .await;
}

/// An annotation is read if `mooring check` finds fault with its value, on some provider.
#[tokio::test]
async fn no_annotation_is_gone() {
    assert_none_is_gone("annotations", "mooring.dev/made-up", async |key| {
        let bad = "a\u{1}b";
        let mut service = fixtures::service("web", &[80]);
        service["metadata"]["annotations"] = json!({key: bad});
        // For the annotation that names a balancer, the fault is that it has no listener.
        let named = fixtures::l4balancer(bad, json!({"listeners": []}));
        let input = format!("{service}\n---\n{named}");
        for provider in ["serverscom", "clouddk"] {
            let check = ["check", "-", "--cloud-provider", provider];
            let output = mooring().run_with_input(&check, input.as_bytes()).await;
            if output.stdout.contains(&format!("annotation {key}: ")) {
                return true;
            }
        }
        false
    })
    .await;
}

#[tokio::test]
async fn no_name_column_or_field_of_the_crd_is_gone() {
    let crd = generated("crds/l4balancers.mooring.dev.yaml").await;
    let crd: Value = serde_saphyr::from_str(&crd).unwrap();
    let mut lines = BTreeSet::new();
    let names = &crd["spec"]["names"];
    let names = each(&names["shortNames"]).chain([&names["kind"]]);
    lines.extend(names.map(|it| format!("name {}", text(it))));
    let mut served = each(&crd["spec"]["versions"]).filter(|it| it["served"] == true);
    let version = served.find(|it| it["name"] == "v1alpha1").unwrap();
    let columns = each(&version["additionalPrinterColumns"]);
    lines.extend(columns.map(|it| format!("column {}", text(&it["name"]))));
    fields(&version["schema"]["openAPIV3Schema"], "", &mut lines);
    assert_none_is_gone("crd", "spec.madeUp string", async |it| lines.contains(it)).await;
}

#[tokio::test]
async fn no_reason_is_gone() {
    let page = generated("docs/reference/reasons.md").await;
    assert_none_is_gone("reasons", "MadeUp", async |it| has_row(&page, it)).await;
}

#[tokio::test]
async fn no_event_is_gone() {
    let page = generated("docs/reference/events.md").await;
    assert_none_is_gone("events", "MadeUp Normal", async |it| has_row(&page, it)).await;
}

#[tokio::test]
async fn no_metric_or_label_of_one_is_gone() {
    let bed = upgrade(&releases()[0]).await.bed;
    let has = |page: &str, line: &str| {
        let mut words = line.split(' ');
        let (name, labels) = (words.next(), words.collect::<Vec<_>>());
        page.lines().any(|sample| {
            let parts: Vec<_> = sample.split(['{', ',', '=', ' ']).collect();
            parts.first().copied() == name && labels.iter().all(|it| parts.contains(it))
        })
    };
    eventually("a sample of each metric", async || {
        let (_, page) = bed.mooring.get("/metrics").await?;
        assert!(!has(&page, "mooring_leader made_up"));
        let mut gone = listed("metrics");
        gone.retain(|line| !has(&page, line));
        ensure!(gone.is_empty(), "gone from metrics.txt: {gone:#?}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn no_value_of_the_chart_is_gone() {
    let schema = fs::read(repository_path("charts/mooring/values.schema.json")).unwrap();
    let mut lines = BTreeSet::new();
    fields(&serde_json::from_slice(&schema).unwrap(), "", &mut lines);
    assert_none_is_gone("chart", "madeUp string", async |it| lines.contains(it)).await;
}
