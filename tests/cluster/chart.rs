//! The Helm chart, as Helm renders it and the API server judges it.

use std::process::Command;

use anyhow::ensure;
use mooring_e2e::control_plane::{ControlPlane, MOORING_USER};
use mooring_e2e::mooring::Mooring;
use mooring_e2e::process::{Output, Process, run};
use mooring_e2e::repository_path;
use mooring_e2e::scratch::Scratch;
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

const CLASS: &str = "Example_1";

async fn helm_template(values: &str) -> Output {
    let mut helm = Command::new("helm");
    helm.args(["template", "mooring", "--namespace=kube-system"])
        .arg(repository_path("charts/mooring"))
        .args([
            "--set=provider=serverscom,existingSecret=keys",
            "--set",
            values,
        ]);
    run(helm, b"").await
}

pub async fn render(values: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(&helm_template(values).await.success()).unwrap()
}

pub fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    let found = objects.iter().find(|object| object["kind"] == kind);
    found.unwrap_or_else(|| panic!("no {kind}"))
}

fn container<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    &of_kind(objects, kind)["spec"]["template"]["spec"]["containers"][0]
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn arguments(container: &Value) -> Vec<&str> {
    items(&container["args"])
        .iter()
        .flat_map(Value::as_str)
        .collect()
}

#[tokio::test]
async fn bad_values_are_refused_by_name() {
    for (values, cause) in [
        ("provider=", "provider"),
        ("provider=local", "provider"),
        ("existingSecret=", "existingSecret"),
        ("trustedNamespace={a}", "trustedNamespace"),
        ("trustedNamespaces={a b}", "trustedNamespaces"),
        ("defaultDeletionPolicy=Keep", "defaultDeletionPolicy"),
        ("leaderElection.leaseDuration=15", "leaseDuration"),
        ("hosts.addressPools[0].name=a", "addresses"),
        ("hosts.addressPools[0].avoidBuggyIPs=true", "avoidBuggyIPs"),
        (r"podLabels.app\.kubernetes\.io/name=ccm", "podLabels"),
        ("loadBalancerClass=a/b/c", "loadBalancerClass"),
        (
            "loadBalancerClass=a,controllers={cloud-node}",
            "controllers",
        ),
        (
            "podMonitor.enabled=true,listen.address=127.0.0.1",
            "listen.address",
        ),
    ] {
        let output = helm_template(values).await;
        assert!(
            output.code != Some(0) && output.stderr.contains(cause),
            "{values}: {output:?}"
        );
    }
}

#[tokio::test]
async fn the_program_accepts_every_argument_that_the_chart_can_give() {
    let values = "clusterName=a: #b,inheritFrom=0f5c-77,trustedNamespaces={*,a},controllers={*,-route},\
        defaultDeletionPolicy=retain,maxNodeDeletions=1000000,maxRetained=0,listen.address=::,logging.format=json,\
        provider=clouddk,maxConnectionLimit=1000000,balancerDefaults.connectionLimit=20000,balancerDefaults.timeouts.client=1h30m,\
        balancerDefaults.healthCheck.interval=2";
    let objects = render(values).await;
    let arguments = arguments(container(&objects, "DaemonSet"));
    assert!(arguments.contains(&"--cluster-name=a: #b"), "{arguments:?}");
    assert!(arguments.contains(&"--max-retained=0"), "{arguments:?}");
    for expected in [
        "--balancer-defaults=connectionLimit=20000,healthCheck.interval=2,timeouts.client=1h30m",
        "--max-connection-limit=1000000",
    ] {
        assert!(arguments.contains(&expected), "{arguments:?}");
    }
    let mooring = Mooring::new(env!("CARGO_BIN_EXE_mooring")).args(&arguments);
    let example = repository_path("examples/hello-world.yaml");
    let output = mooring.run(&["check", example.to_str().unwrap()]).await;
    assert!(!output.stderr.contains("is ignored"), "{output:?}");
    output.success();

    let chart = std::fs::read_to_string(repository_path("charts/mooring/Chart.yaml")).unwrap();
    assert!(chart.contains(concat!("appVersion: ", env!("CARGO_PKG_VERSION"), "\n")));
}

#[tokio::test]
async fn the_program_reads_the_pools_that_the_chart_gives() {
    let pool = |index: u8, keys: &[&str]| {
        let keys = keys.iter();
        String::from_iter(keys.map(|it| format!(",hosts.addressPools[{index}].{it}")))
    };
    let first = ["name=20270101", "addresses=10.0.0.0/28", "namespaces=7"];
    let second = [
        "name=public",
        "addresses={10.0.1.1 - 10.0.1.9,10.0.0.14}",
        "namespaces={a,42}",
        "interface=eth1.100",
        "autoAssign=false",
    ];
    let values = "provider=hosts,hosts.machines={127.0.0.1:1}".to_owned();
    let objects = render(&(values + &pool(0, &first) + &pool(1, &second))).await;
    let mut mooring = Mooring::new(env!("CARGO_BIN_EXE_mooring"))
        .flag("cloud-provider", "hosts")
        .kubeconfig("/nonexistent");
    for variable in items(&container(&objects, "DaemonSet")["env"]) {
        let [name, value] = ["name", "value"].map(|key| variable[key].as_str().unwrap());
        mooring = mooring.env(name, value);
    }
    // It can tell this only once it has read both whole.
    let overlap = r#"pool "public" overlaps pool "20270101", from 10.0.0.14"#;
    let output = mooring.run(&[]).await;
    assert!(output.stderr.contains(overlap), "{output:?}");
}

#[tokio::test]
async fn the_old_secrets_are_read_as_files_unless_a_value_overrides_them() {
    let variable = |name, value: &str| json!({"name": name, "value": value});
    let objects = render("provider=serverscom").await;
    let token = variable("SERVERSCOM_TOKEN_FILE", "/etc/mooring/secret/token");
    assert_eq!(container(&objects, "DaemonSet")["env"], json!([token]));

    let objects = render("provider=clouddk,clouddk.defaultLocation=dk2").await;
    let variables = items(&container(&objects, "DaemonSet")["env"]);
    let is_set = |name: &str| variables.iter().any(|it| it["name"] == name);
    assert!(variables.contains(&variable("CLOUDDK_DEFAULT_LOCATION", "dk2")));
    assert!(!is_set("CLOUDDK_DEFAULT_LOCATION_FILE"));
    for key in [
        "API_ENDPOINT",
        "API_KEY",
        "SSH_PRIVATE_KEY",
        "SSH_PUBLIC_KEY",
    ] {
        let file = format!("/etc/mooring/secret/CLOUDDK_{key}");
        let expected = json!({"name": format!("CLOUDDK_{key}_FILE"), "value": file});
        assert!(variables.contains(&expected), "{key}");
    }
}

#[tokio::test]
async fn each_provider_gets_its_own_variables_from_its_own_file() {
    let read = |path: &str| std::fs::read_to_string(repository_path(path)).unwrap();
    let schema: Value = serde_json::from_str(&read("charts/mooring/values.schema.json")).unwrap();
    let providers = items(&schema["properties"]["provider"]["enum"]);
    assert!(providers.len() > 1);
    let names = providers.iter().flat_map(Value::as_str);
    for provider in names.filter(|name| !name.is_empty()) {
        let file = read(&format!(
            "charts/mooring/templates/providers/_{provider}.tpl"
        ));
        let objects = render(&format!("provider={provider}")).await;
        let variables = items(&container(&objects, "DaemonSet")["env"]);
        assert!(!variables.is_empty(), "{provider}");
        for name in variables.iter().flat_map(|it| it["name"].as_str()) {
            assert!(
                file.contains(name.trim_end_matches("_FILE")),
                "{provider}: {name}"
            );
        }
    }
}

/// What a parent chart with these values renders, given the rest of its entry for the dependency.
async fn render_in_parent(entry: &str, values: &Value) -> Vec<Value> {
    let parent = Scratch::new("parent");
    let dependency = format!(
        "{{name: mooring, version: '*', repository: 'file://{}', {entry}}}",
        repository_path("charts/mooring").display()
    );
    let chart =
        format!("{{apiVersion: v2, name: site, version: 1.0.0, dependencies: [{dependency}]}}");
    parent.write("Chart.yaml", chart);
    parent.write("values.yaml", values.to_string());
    let helm = async |arguments: &[&str]| {
        let mut helm = Command::new("helm");
        helm.args(arguments)
            .current_dir(parent.path())
            .env("HOME", parent.path());
        run(helm, b"").await.success()
    };
    helm(&["dependency", "update"]).await;
    let policies = "--api-versions=admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy";
    serde_saphyr::from_multiple(&helm(&["template", "site", ".", policies]).await).unwrap()
}

#[tokio::test]
async fn a_parent_chart_can_switch_it_off_and_then_needs_no_other_value() {
    let values = json!({"mooring": {"enabled": false, "podMonitor": {"enabled": true}}});
    for entry in ["condition: mooring.enabled", ""] {
        assert_eq!(render_in_parent(entry, &values).await, [Value::Null; 0]);
    }
}

#[tokio::test]
async fn a_parent_chart_gives_it_a_registry_and_pull_secrets() {
    let mut values = json!({
        "global": {"imageRegistry": "mirror.example", "imagePullSecrets": ["a", {"name": "b"}], "team": "x"},
        "ccm": {"enabled": true, "provider": "serverscom", "existingSecret": "keys", "imagePullSecrets": [{"name": "a"}]},
    });
    let entry = "alias: ccm, condition: ccm.enabled";
    let objects = render_in_parent(entry, &values).await;
    of_kind(&objects, "CustomResourceDefinition");
    let pod = &of_kind(&objects, "DaemonSet")["spec"]["template"]["spec"];
    assert_eq!(
        pod["imagePullSecrets"],
        json!([{"name": "a"}, {"name": "b"}])
    );
    let mirrored = concat!("mirror.example/mooring:", env!("CARGO_PKG_VERSION"));
    assert_eq!(pod["containers"][0]["image"], mirrored);

    values["ccm"]["image"] = json!({"repository": "own.example/ccm", "tag": 7});
    let objects = render_in_parent(entry, &values).await;
    assert_eq!(
        container(&objects, "DaemonSet")["image"],
        "own.example/ccm:7"
    );
}

#[tokio::test]
async fn the_roles_have_no_wildcard_and_no_secrets() {
    let objects = render("provider=serverscom").await;
    let rules: Vec<_> = objects.iter().flat_map(|it| items(&it["rules"])).collect();
    assert!(rules.len() > 5);
    for rule in rules.iter().map(ToString::to_string) {
        assert!(!rule.contains('*') && !rule.contains("secrets"), "{rule}");
    }
}

#[tokio::test]
async fn the_alerts_fire_as_their_tests_say() {
    let objects = render("prometheusRule.enabled=true").await;
    let scratch = Scratch::new("alerts");
    scratch.write(
        "alerts.yaml",
        of_kind(&objects, "PrometheusRule")["spec"].to_string(),
    );
    let tests = scratch.write("tests.yaml", include_str!("chart_alerts.yaml"));
    let mut promtool = Command::new("promtool");
    promtool.args(["test", "rules"]).arg(tests);
    run(promtool, b"").await.success();

    let read = |path| std::fs::read_to_string(repository_path(path)).unwrap();
    let (alerts, metrics) = (
        read("charts/mooring/alerts.yaml"),
        read("docs/reference/metrics.md"),
    );
    let words = alerts.split(|c: char| !c.is_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("mooring_")) {
        assert!(
            metrics.contains(&format!("`{name}`")),
            "an alert uses {name}"
        );
    }
}

#[tokio::test]
async fn the_dashboard_goes_where_the_sidecar_of_grafana_looks() {
    let plane = ControlPlane::start_bare().await;
    let values = "grafanaDashboard.enabled=true,grafanaDashboard.namespace=default,\
        grafanaDashboard.labels.team=edge,grafanaDashboard.annotations.folder=Network";
    let map = of_kind(&render(values).await, "ConfigMap").clone();
    let stored = plane.admin().await.apply(&map).await;
    let meta = &stored["metadata"];
    assert_eq!(meta["namespace"], "default");
    assert_eq!(meta["labels"]["grafana_dashboard"], "1");
    assert_eq!(meta["labels"]["team"], "edge");
    assert_eq!(meta["annotations"]["folder"], "Network");
    let file = std::fs::read_to_string(repository_path("charts/mooring/dashboard.json"));
    assert_eq!(stored["data"]["mooring.json"], file.unwrap());
}

#[tokio::test]
async fn with_a_class_it_fits_a_restricted_namespace_and_has_few_rights() {
    let plane = ControlPlane::start_bare().await;
    let restrict = "label ns kube-system pod-security.kubernetes.io/warn=restricted";
    plane
        .kubectl(&restrict.split(' ').collect::<Vec<_>>())
        .await
        .success();
    let manifests = helm_template(&format!("loadBalancerClass={CLASS}"))
        .await
        .success();
    let apply = ["apply", "--server-side", "--warnings-as-errors", "-f", "-"];
    plane.kubectl_with_input(&apply, &manifests).await.success();

    let scratch = Scratch::new("aggregation");
    let mut manager = Command::new("kube-controller-manager");
    manager
        .args([
            "--controllers=clusterrole-aggregation",
            "--leader-elect=false",
            "--secure-port=0",
        ])
        .arg("--kubeconfig")
        .arg(plane.admin_kubeconfig());
    let _manager = Process::spawn(&mut manager, &scratch.join("log"));
    for role in ["view", "admin"] {
        let bind = format!("create clusterrolebinding {role} --clusterrole={role} --user={role}");
        plane
            .kubectl(&bind.split(' ').collect::<Vec<_>>())
            .await
            .success();
    }
    let can = async |user: &str, action: &str| {
        let question = format!("auth can-i --as={user} {action}");
        let answer = plane
            .kubectl(&question.split(' ').collect::<Vec<_>>())
            .await;
        assert!(["yes", "no"].contains(&answer.stdout.trim()), "{answer:?}");
        answer.code == Some(0)
    };
    for role in ["view", "admin"] {
        eventually("the roles to be aggregated", async || {
            ensure!(
                can(role, "list l4balancers.mooring.dev").await,
                "not into {role}"
            );
            Ok(())
        })
        .await;
    }
    for (user, action) in [
        ("admin", "create l4balancers.mooring.dev"),
        ("admin", "patch l4balancers.mooring.dev"),
        (MOORING_USER, "patch nodes"),
        (MOORING_USER, "delete nodes"),
        (MOORING_USER, "patch services"),
        (
            MOORING_USER,
            "-nkube-system update leases/cloud-controller-manager",
        ),
    ] {
        assert!(!can(user, action).await, "{user} can {action}");
    }

    // Given no name, the program picks the Lease that the chart's role allows.
    let _mooring = Mooring::new(env!("CARGO_BIN_EXE_mooring"))
        .local()
        .kubeconfig(plane.mooring_kubeconfig())
        .flag("load-balancer-class", CLASS)
        .started()
        .await;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&manifests).unwrap();
    let lease = of_kind(&objects, "Role")["rules"][0]["resourceNames"][0].as_str();
    let lease = format!("kube-system/{}", lease.unwrap());
    let renewed = |it: &Value| it["spec"]["renewTime"] != it["spec"]["acquireTime"];
    plane
        .admin()
        .await
        .wait_for("lease", &lease, "a renewal", renewed)
        .await;
}

#[tokio::test]
async fn a_crd_that_was_applied_by_hand_is_left_alone_or_taken_over() {
    let plane = ControlPlane::start_bare().await;
    plane.install_crd().await;
    let helm = async |option: &str| {
        let mut helm = Command::new("helm");
        helm.args(["upgrade", "--install", "mooring", "--namespace=kube-system"])
            .arg(repository_path("charts/mooring"))
            .args(["--set=provider=serverscom,existingSecret=keys", option])
            .env("KUBECONFIG", plane.admin_kubeconfig());
        run(helm, b"").await
    };
    let owner = async || {
        let crd = ["get", "crd", "l4balancers.mooring.dev", "-o"];
        let release = r"jsonpath={.metadata.annotations.meta\.helm\.sh/release-name}";
        plane
            .kubectl(&[&crd[..], &[release]].concat())
            .await
            .success()
    };

    let refused = helm("--set=crd.install=true").await;
    assert!(refused.stderr.contains("ownership"), "{refused:?}");
    helm("--set=crd.install=false").await.success();
    assert_eq!(owner().await, "");
    helm("--take-ownership").await.success();
    assert_eq!(owner().await, "mooring");
}

#[tokio::test]
async fn a_variable_in_extra_env_replaces_what_the_chart_sets() {
    let own = [
        ("SERVERSCOM_BASE_URL", "http://127.0.0.1:2"),
        ("SERVERSCOM_TOKEN", "secret"),
        ("MOORING_CLUSTER_NAME", "own"),
    ];
    let mut values = "serverscom.baseURL=http://127.0.0.1:1".to_owned();
    for (at, (name, value)) in own.iter().enumerate() {
        values += &format!(",extraEnv[{at}].name={name},extraEnv[{at}].value={value}");
    }
    let objects = render(&values).await;
    let container = container(&objects, "DaemonSet");
    let wanted = own.map(|(name, value)| json!({"name": name, "value": value}));
    assert_eq!(container["env"], json!(wanted));
    let flags = arguments(container).join(" ");
    assert!(
        flags.contains("--cloud-provider=") && !flags.contains("--cluster-name"),
        "{flags}"
    );
}

#[tokio::test]
async fn the_users_labels_win_over_the_charts() {
    let maps = [
        "podLabels",
        "podMonitor.labels",
        "prometheusRule.labels",
        "grafanaDashboard.labels",
    ];
    let labels = maps.map(|map| format!(r"{map}.app\.kubernetes\.io/version=own"));
    let enabled =
        "podMonitor.enabled=true,prometheusRule.enabled=true,grafanaDashboard.enabled=true";
    let objects = render(&format!("{enabled},{}", labels.join(","))).await;
    let pod = &of_kind(&objects, "DaemonSet")["spec"]["template"];
    let others = ["PodMonitor", "PrometheusRule", "ConfigMap"].map(|kind| of_kind(&objects, kind));
    for object in others.into_iter().chain([pod]) {
        let labels = &object["metadata"]["labels"];
        assert_eq!(labels["app.kubernetes.io/version"], "own", "{object}");
        assert_eq!(labels["app.kubernetes.io/name"], "mooring", "{object}");
    }
}

#[tokio::test]
async fn the_kept_crd_passes_to_an_install_in_another_namespace() {
    let plane = ControlPlane::start_bare().await;
    let helm = async |line: &str| {
        let mut helm = Command::new("helm");
        helm.args(line.split(' '))
            .current_dir(repository_path(""))
            .env("KUBECONFIG", plane.admin_kubeconfig());
        run(helm, b"").await
    };
    let install = "install mooring charts/mooring --set=provider=serverscom,existingSecret=keys";
    helm(&format!("{install} -nkube-system")).await.success();
    helm("uninstall mooring -nkube-system").await.success();
    let refused = helm(&format!("{install} -ndefault")).await;
    assert!(
        refused.stderr.contains("invalid ownership metadata"),
        "{refused:?}"
    );
    helm(&format!("{install} -ndefault --take-ownership"))
        .await
        .success();
    helm("upgrade mooring charts/mooring -ndefault --reuse-values")
        .await
        .success();
}
