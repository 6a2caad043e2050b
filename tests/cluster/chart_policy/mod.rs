//! The chart's admission policy on a real API server, against what `mooring check` says.

mod values;

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::ensure;
use mooring_e2e::control_plane::{ControlPlane, Objects, fixtures};
use mooring_e2e::mooring::Mooring;
use mooring_e2e::process::run;
use mooring_e2e::repository_path;
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use crate::MOORING;

const RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const CLASS: &str = "mooring.dev/l4";

struct Installed {
    admin: Objects,
    plane: ControlPlane,
    provider: &'static str,
}

impl Installed {
    async fn start() -> Self {
        Self::with("serverscom", None).await
    }

    async fn with(provider: &'static str, class: Option<&str>) -> Self {
        let plane = ControlPlane::start_bare().await;
        let installed = Self {
            admin: plane.admin().await,
            plane,
            provider,
        };
        let values = format!(
            "--set=provider={provider},existingSecret=keys,crd.install=false,loadBalancerClass={}",
            class.unwrap_or_default()
        );
        installed.helm(&["install", &values]).await;
        let mut bad = service(json!({"mooring.dev/paused": "maybe"}));
        bad["spec"]["loadBalancerClass"] = json!(class);
        eventually("the policy to take effect", async || {
            ensure!(!installed.warnings(&bad).await.is_empty(), "no warning");
            Ok(())
        })
        .await;
        installed
    }

    async fn helm(&self, arguments: &[&str]) {
        let mut helm = Command::new("helm");
        helm.args(arguments)
            .args(["--namespace=kube-system", "mooring"])
            .arg(repository_path("charts/mooring"))
            .env("KUBECONFIG", self.plane.admin_kubeconfig());
        run(helm, b"").await.success();
    }

    /// The policy's, in a dry run that must succeed.
    async fn warnings(&self, service: &Value) -> Vec<String> {
        let request = http::Request::post("/api/v1/namespaces/default/services?dryRun=All")
            .header("content-type", "application/json")
            .body(service.to_string().into_bytes().into());
        let reply = self.admin.client().send(request.unwrap()).await.unwrap();
        assert_eq!(reply.status(), 201, "{service}");
        let headers = reply.headers().get_all("warning").iter();
        let texts = headers.map(|header| {
            let quoted = header.as_bytes().strip_prefix(b"299 - ").unwrap();
            serde_json::from_slice::<String>(quoted).unwrap()
        });
        texts
            .filter_map(|text| Some(text.split_once("with binding 'mooring': ")?.1.to_owned()))
            .collect()
    }

    /// What Mooring says of each Service's annotations, at the level `error` or `warning`.
    async fn findings(&self, level: &str, services: &[Value]) -> Vec<Vec<String>> {
        let numbered = services.iter().enumerate().map(|(number, service)| {
            let mut service = service.clone();
            service["metadata"]["name"] = format!("case-{number}").into();
            format!("{service}\n---\n")
        });
        let input: String = numbered.collect();
        let check = ["check", "-", "--cloud-provider", self.provider];
        let mooring = Mooring::new(MOORING);
        let report = mooring.run_with_input(&check, input.as_bytes()).await;
        assert!(report.stdout.contains(" checked, 0 of other"), "{report:?}");
        let mut findings = vec![Vec::new(); services.len()];
        for line in report.stdout.lines().filter(|it| it.starts_with(level)) {
            let (_, rest) = line.split_once("case-").expect(line);
            let (number, finding) = rest.split_once(": ").expect(line);
            findings[number.parse::<usize>().unwrap()].push(finding.to_owned());
        }
        findings
    }

    /// Both say the same of each set of annotations. Returns how many were faulted.
    async fn assert_same_words(&self, level: &str, cases: Vec<Value>) -> usize {
        let services: Vec<_> = cases.into_iter().map(service).collect();
        let findings = self.findings(level, &services).await;
        for (service, expected) in services.iter().zip(&findings) {
            assert_eq!(self.warnings(service).await, *expected, "{service}");
        }
        findings.iter().filter(|it| !it.is_empty()).count()
    }
}

fn service(annotations: Value) -> Value {
    let mut service = fixtures::service("web", &[80]);
    service["metadata"]["annotations"] = annotations;
    service
}

/// In the order of the reference page, where a key's aliases follow it.
fn documented_keys() -> Vec<String> {
    let page = std::fs::read_to_string(repository_path("docs/reference/annotations.md")).unwrap();
    let rows = page.lines().filter(|line| line.starts_with("| `"));
    let cells = rows.filter_map(|row| row.split('|').nth(1));
    let keys = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    // Those of MetalLB and kube-vip may be meant for them.
    let ours = keys.filter(|key| !key.starts_with("metallb.") && !key.starts_with("kube-vip."));
    ours.map(String::from).collect()
}

fn keys_in(findings: &[String]) -> BTreeSet<&str> {
    let keys = findings.iter().map(|it| {
        let rest = it.strip_prefix("annotation ").expect(it);
        rest.split_once(": ").expect(it).0
    });
    keys.collect()
}

#[tokio::test]
async fn under_every_key_it_warns_of_the_values_that_mooring_refuses_and_of_no_other() {
    // Several keys to a request, but no two of one setting: Mooring names only the first.
    const GROUPS: usize = 4;
    let installed = Installed::start().await;
    let mut keys = documented_keys();
    keys.retain(|key| key != RANGES);
    // The ports go next to the other keys of the PROXY protocol, and so into a group without those.
    let position = |key: &str| keys.iter().position(|it| it == key).unwrap();
    let (version, ports) = (
        "mooring.dev/proxy-protocol-version",
        "mooring.dev/proxy-protocol-ports",
    );
    let (version, ports) = (position(version), position(ports));
    keys.swap(version, ports);
    let mut cases = Vec::new();
    for value in values::all() {
        for group in 0..GROUPS {
            let keys = keys.iter().skip(group).step_by(GROUPS);
            let annotations = keys.map(|key| (key.clone(), json!(value))).collect();
            cases.push((value.clone(), service(Value::Object(annotations))));
        }
    }
    let ranges = values::source_ranges().into_iter();
    cases.extend(ranges.map(|value| (value.clone(), service(json!({RANGES: value})))));
    let (values, services): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let errors = installed.findings("error", &services).await;

    let (mut differences, mut ever_warned) = (Vec::new(), BTreeSet::new());
    for ((value, service), errors) in values.iter().zip(&services).zip(&errors) {
        let warnings = installed.warnings(service).await;
        let (warned, refused) = (keys_in(&warnings), keys_in(errors));
        let needless = warned.difference(&refused);
        differences.extend(needless.map(|key| format!("a false warning: {key}: {value:?}")));
        if !values::BEYOND_CEL.contains(&value.as_str()) {
            let missed = refused.difference(&warned);
            differences.extend(missed.map(|key| format!("no warning: {key}: {value:?}")));
        }
        ever_warned.extend(warned.into_iter().map(String::from));
    }
    assert!(differences.is_empty(), "{differences:#?}");
    keys.retain(|key| !ever_warned.contains(key));
    assert_eq!(keys, [""; 0]);
    for key in [
        RANGES,
        "mooring.dev/hand-over-to",
        "mooring.dev/wait-for-backends",
    ] {
        assert!(ever_warned.contains(key), "{key}");
    }
}

#[tokio::test]
async fn an_unknown_key_gets_the_suggestion_that_mooring_gives() {
    let typos = [
        "mooring.dev/algoritm",
        "mooring.dev/proxyProtocol",
        "mooring.dev/proxy-protocol-port",
        "mooring.dev/healthcheck-interval",
        "mooring.dev/max_nodes",
        "mooring.dev/balancers",
        "mooring.dev/handover-to",
        "mooring.dev/wait-for-backend",
        "mooring.io/hand-over-to",
        "servers.com/load-balancer-nmae",
        "kubernetes.cloud.dk/load-balancer-client-timout",
        "mooring.io/paused",
        "moring.dev/deletion-policy",
        "Mooring.dev/adopt-id",
    ];
    let others = [
        "mooring.dev/copied",
        "example.com/paused",
        "external-dns.alpha.kubernetes.io/hostname",
        "notmooring.dev/algorithm",
    ];
    let cases = typos.iter().chain(&others).map(|key| json!({*key: "x"}));
    let installed = Installed::start().await;
    let faulted = installed.assert_same_words("warning", cases.collect());
    assert_eq!(faulted.await, typos.len());
}

#[tokio::test]
async fn annotations_disagree_by_their_meaning_and_not_by_their_spelling() {
    let old = |name| format!("kubernetes.cloud.dk/load-balancer-{name}");
    let vendor = |name| format!("servers.com/{name}");
    #[rustfmt::skip]
    let pairs = [
        ("algorithm", "least-conn", old("algorithm"), "LeastConnections", "source"),
        ("connection-limit", "+0100", old("connection-limit"), "100", "101"),
        ("client-timeout", "1.5m", old("client-timeout"), "90", "1m"),
        ("server-timeout", "60", old("server-timeout"), "1 minute", "61s"),
        ("proxy-protocol", "on", vendor("proxy-protocol"), "True", "0"),
        ("proxy-protocol-ports", "80", vendor("proxy-protocol"), "true", "false"),
        ("hostname", "A.example.", vendor("load-balancer-hostname"), "a.example", "b.example"),
        ("cloud-name", "web", vendor("load-balancer-name"), " web ", "Web"),
        ("location", "AMS1", vendor("load-balancer-location-id"), "ams1", "2"),
    ];
    let cases = pairs.iter().flat_map(|(name, value, alias, same, other)| {
        [same, other].map(|it| json!({format!("mooring.dev/{name}"): value, alias: it}))
    });
    let installed = Installed::start().await;
    let faulted = installed.assert_same_words("error", cases.collect());
    assert_eq!(faulted.await, pairs.len());
}

#[tokio::test]
async fn it_is_silent_about_what_this_mooring_does_not_read() {
    let installed = Installed::with("clouddk", Some(CLASS)).await;
    let bad = json!({"mooring.dev/max-nodes": "many"});
    let ours = json!({"loadBalancerClass": CLASS});
    let overridden =
        json!({"loadBalancerClass": CLASS, "loadBalancerSourceRanges": ["10.0.0.0/8"]});
    for (annotations, spec, count) in [
        (&bad, &ours, 1),
        (&bad, &json!({}), 0),
        (&bad, &json!({"loadBalancerClass": "example.com/other"}), 0),
        (&bad, &json!({"type": "NodePort"}), 0),
        (&Value::Null, &ours, 0),
        (&json!({"servers.com/cluster-id": "not an ID"}), &ours, 0),
        (&json!({RANGES: "010.0.0.0/8"}), &ours, 1),
        (&json!({RANGES: "010.0.0.0/8"}), &overridden, 0),
    ] {
        let mut service = service(annotations.clone());
        for (field, value) in spec.as_object().unwrap() {
            service["spec"][field] = value.clone();
        }
        assert_eq!(installed.warnings(&service).await.len(), count, "{service}");
    }
}

#[tokio::test]
async fn kubectl_shows_the_warning_of_an_edit_and_the_edit_is_stored() {
    let Installed { admin, plane, .. } = Installed::start().await;
    admin.apply(&service(json!({}))).await;
    let annotate = ["annotate", "svc/web", "mooring.dev/max-nodes=many"];
    let output = plane.kubectl(&annotate).await;
    let words = r#"annotation mooring.dev/max-nodes: "many" is not a whole number from 1 to"#;
    assert!(output.stderr.contains(words), "{output:?}");
    output.success();
    let stored = &admin.get("svc", "web").await["metadata"]["annotations"];
    assert_eq!(stored["mooring.dev/max-nodes"], "many");
}

#[tokio::test]
async fn the_annotations_of_metallb_and_kube_vip_are_left_to_them() {
    let theirs = json!({
        "metallb.io/loadBalancerIPs": "192.0.2.7",
        "metallb.io/allow-shared-ip": "dns",
        "kube-vip.io/loadbalancerIPs": "edge.example.com",
    });
    let warnings = Installed::start().await.warnings(&service(theirs)).await;
    assert_eq!(warnings, [""; 0]);
}

#[tokio::test]
async fn a_service_that_is_too_costly_to_check_is_not_refused() {
    let installed = Installed::start().await;
    let unknown = (0..3000).map(|number| (format!("mooring.dev/key-{number}"), json!("")));
    let mut annotations = Value::Object(unknown.collect());
    annotations["mooring.dev/node-selector"] = "a=b,".repeat(40_000).into();
    let warnings = installed.warnings(&service(annotations)).await;
    let is_true = |warning: &String| warning.contains("unknown");
    assert!(warnings.iter().all(is_true), "{warnings:?}");
}

#[tokio::test]
async fn an_upgrade_can_turn_it_off() {
    let installed = Installed::start().await;
    let kinds = "validatingadmissionpolicies,validatingadmissionpolicybindings";
    let get = ["get", kinds, "mooring", "--ignore-not-found", "-oname"];
    let before = installed.plane.kubectl(&get).await.success();
    assert_eq!(before.lines().count(), 2);
    let off = "--set=admissionPolicy.enabled=false";
    let upgrade = ["upgrade", "--reset-then-reuse-values", off];
    installed.helm(&upgrade).await;
    assert_eq!(installed.plane.kubectl(&get).await.success(), "");
}

#[tokio::test]
async fn it_is_left_out_where_the_api_server_does_not_serve_it() {
    let rendered = async |version: &str| {
        let mut helm = Command::new("helm");
        helm.args(["template", "--set=provider=serverscom,existingSecret=keys"])
            .arg(format!(
                "--api-versions=admissionregistration.k8s.io/{version}/ValidatingAdmissionPolicy"
            ))
            .arg(repository_path("charts/mooring"));
        run(helm, b"").await.success()
    };
    assert!(rendered("v1").await.contains("ValidatingAdmissionPolicy"));
    assert!(!rendered("v1beta1").await.contains("ValidatingAdmission"));
}
