//! Cloud.dk without machines: nodes, credentials, orders and the API's quirks.

use std::net::Ipv4Addr;

use anyhow::ensure;
use base64::{Engine, prelude::BASE64_STANDARD};
use http::Method;
use mooring_e2e::clouddk::{API_KEY, Cloud, Fault, PACKAGES, Paging, SshKey};
use mooring_e2e::control_plane::{ControlPlane, Objects, condition, fixtures};
use mooring_e2e::mooring::Mooring;
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";

fn mooring() -> Mooring {
    Mooring::new(env!("CARGO_BIN_EXE_mooring")).flag("node-monitor-period", "200ms")
}

async fn surroundings() -> (ControlPlane, Objects, Cloud, SshKey) {
    let plane = ControlPlane::start().await;
    let admin = plane.admin().await;
    (plane, admin, Cloud::start(), SshKey::ed25519().await)
}

async fn says(admin: &Objects, name: &str, text: &str) -> Value {
    let said = |balancer: &Value| condition(balancer, "Synced").to_string().contains(text);
    admin.wait_for("l4b", name, text, said).await
}

fn address(host: u8) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, host)
}

fn has_taint(node: &Value, key: &str) -> bool {
    let mut taints = node["spec"]["taints"].as_array().into_iter().flatten();
    taints.any(|taint| taint["key"] == key)
}

async fn initialised(admin: &Objects, name: &str) -> Value {
    admin.apply(&fixtures::uninitialized_node(name)).await;
    let done = |node: &Value| {
        !has_taint(node, fixtures::UNINITIALIZED_TAINT)
            && node["status"]["addresses"][1].is_object()
    };
    admin.wait_for("node", name, "initialisation", done).await
}

async fn set_ready(admin: &Objects, name: &str, status: &str) {
    let conditions = json!({"conditions": [{"type": "Ready", "status": status}]});
    admin.patch_status("node", name, &conditions).await;
}

/// Waits until the cloud has had this many more requests for a path.
async fn more_requests(cloud: &Cloud, path: &str, count: usize) {
    let seen = || {
        cloud
            .requests()
            .iter()
            .filter(|request| request.path == path)
            .count()
    };
    let before = seen();
    eventually(&format!("requests for {path}"), async || {
        ensure!(seen() >= before + count);
        Ok(())
    })
    .await;
}

/// As `base64` prints it: in lines, with a line break at the end.
fn wrapped_base64(text: &str) -> String {
    let lines = text.as_bytes().chunks(57);
    lines
        .map(|line| BASE64_STANDARD.encode(line) + "\n")
        .collect()
}

#[tokio::test]
async fn the_former_secret_and_arguments_start_it_and_nodes_are_found_however_lists_are_paged() {
    let (plane, cloud) = (ControlPlane::start().await, Cloud::start());
    let admin = plane.admin().await;
    let key = SshKey::generate(&["-t", "rsa", "-b", "2048", "-m", "PEM"]).await;
    let mooring = mooring()
        .kubeconfig(plane.mooring_kubeconfig())
        .args(&[
            "--allocate-node-cidrs=true",
            "--cloud-provider=clouddk",
            "--cluster-cidr=10.32.0.0/12",
        ])
        .args(&[
            "--configure-cloud-routes=false",
            "--leader-elect=true",
            "--use-service-account-credentials",
        ])
        .env("CLOUDDK_API_ENDPOINT", cloud.endpoint() + "\n")
        .env("CLOUDDK_API_KEY", format!("{API_KEY}\n"))
        .env("CLOUDDK_SSH_PRIVATE_KEY", wrapped_base64(&key.private()))
        .env("CLOUDDK_SSH_PUBLIC_KEY", wrapped_base64(&key.public()));
    for host in 1..=5 {
        cloud.add_server(&format!("node-0-{host}"), address(host));
    }
    let _mooring = mooring.started().await;

    let styles = [
        Paging::Headers,
        Paging::RepeatsLastPage,
        Paging::EmptyPastEnd,
        Paging::Ignored,
    ];
    for (index, paging) in (0..).zip(styles) {
        cloud.configure(|config| {
            (config.paging, config.max_page_size, config.loose_types) = (paging, 2, index % 2 == 1);
        });
        let (name, primary, second) = (
            format!("node-{index}"),
            address(100 + index),
            address(50 + index),
        );
        let id = cloud.add_server(&name, primary);
        cloud.edit(&id, |server| server.addresses.push(second.into()));

        let node = initialised(&admin, &name).await;
        assert_eq!(node["spec"]["providerID"], format!("clouddk://{id}"));
        let labels = &node["metadata"]["labels"];
        assert_eq!(labels["node.kubernetes.io/instance-type"], PACKAGES[0].0);
        assert_eq!(labels["topology.kubernetes.io/region"], "dk1");
        assert_eq!(labels["topology.kubernetes.io/zone"], "dk1");
        for kind in ["InternalIP", "ExternalIP"] {
            let all = node["status"]["addresses"].as_array().unwrap().iter();
            let found = all
                .filter(|entry| entry["type"] == kind)
                .map(|entry| entry["address"].clone());
            assert_eq!(found.collect::<Value>(), json!([primary, second]));
        }
    }

    let id = cloud.add_server("two-homes", address(200));
    cloud.edit(&id, |server| server.addresses.push(address(201).into()));
    let mut node = fixtures::uninitialized_node("two-homes");
    node["metadata"]["annotations"] = json!({"alpha.kubernetes.io/provided-node-ip": address(201)});
    node["spec"]["providerID"] = json!(id);
    admin.apply(&node).await;
    let done = |node: &Value| !has_taint(node, fixtures::UNINITIALIZED_TAINT);
    let node = admin.wait_for("node", "two-homes", "no taint", done).await;
    assert_eq!(
        node["status"]["addresses"][0]["address"],
        json!(address(201))
    );
}

#[tokio::test]
async fn a_node_is_tainted_while_its_server_is_off_and_deleted_only_once_it_is_gone() {
    let (plane, admin, cloud, key) = surroundings().await;
    let mooring = mooring()
        .kubeconfig(plane.mooring_kubeconfig())
        .flag("cluster-cidr", "10.32.0.0/12");
    let mooring = cloud.connect(mooring, &key).started().await;
    cloud.configure(|config| (config.max_page_size, config.loose_types) = (1, true));
    cloud.add_server("steady", address(1));
    let id = cloud.add_server("worker", address(2));
    initialised(&admin, "steady").await;
    initialised(&admin, "worker").await;

    cloud.edit(&id, |server| {
        (server.booted, server.job) = (false, "running")
    });
    set_ready(&admin, "worker", "Unknown").await;
    more_requests(&cloud, &format!("/cloudservers/{id}/logs"), 3).await;
    assert!(!has_taint(
        &admin.get("node", "worker").await,
        SHUTDOWN_TAINT
    ));
    cloud.edit(&id, |server| server.job = "completed");
    admin
        .wait_for("node", "worker", "the taint", |node| {
            has_taint(node, SHUTDOWN_TAINT)
        })
        .await;
    cloud.edit(&id, |server| server.booted = true);
    set_ready(&admin, "worker", "True").await;
    admin
        .wait_for("node", "worker", "no taint", |node| {
            !has_taint(node, SHUTDOWN_TAINT)
        })
        .await;

    // Even with the server's own address saying 404, a faulty list proves nothing.
    cloud.inject(Fault::SkipEntry, |request| request.page == 2);
    let own_path = format!("/cloudservers/{id}");
    cloud.inject(Fault::Status(404), move |request| request.path == own_path);
    set_ready(&admin, "worker", "False").await;
    more_requests(&cloud, "/cloudservers", 3).await;
    for fault in [Fault::Status(404), Fault::Html(502)] {
        cloud.inject(fault, |request| request.page == 2);
        more_requests(&cloud, "/cloudservers", 3).await;
    }
    admin.get("node", "worker").await;

    cloud.remove_server(&id);
    cloud.clear_faults();
    admin.wait_until_gone("node", "worker").await;
    admin.get("node", "steady").await;
    let logs = mooring.logs();
    assert_eq!(logs.matches("no routes").count(), 1, "{logs}");
}

#[tokio::test]
async fn orders_follow_the_settings_and_refusals_name_their_cause() {
    let (plane, admin, cloud, key) = surroundings().await;
    let mooring = mooring()
        .kubeconfig(plane.mooring_kubeconfig())
        .env("CLOUDDK_DEFAULT_LOCATION", " DK2 ")
        .env("CLOUDDK_TEMPLATE", "ubuntu-18.04-x64")
        .env("CLOUDDK_PACKAGE", PACKAGES[2].0);
    let mooring = cloud.connect(mooring, &key).started().await;
    cloud.add_server("worker", address(1));
    initialised(&admin, "worker").await;
    let service = |name: &str, location: &str| {
        let mut service = fixtures::service(name, &[80]);
        service["metadata"]["annotations"] = json!({"mooring.dev/location": location});
        service
    };

    cloud.configure(|config| config.slow_builds = true);
    cloud.inject(Fault::Status(400), |request| request.method == Method::POST);
    admin.apply(&service("web", "")).await;
    let refused = says(&admin, "web", "Cannot process").await;
    let said = json!([refused, admin.list("events", "").await, mooring.logs()]).to_string();
    for request in cloud.requests() {
        let password = request.body["initialRootPassword"].as_str();
        assert!(!password.is_some_and(|password| said.contains(password)));
    }
    cloud.clear_faults();
    admin.apply(&service("lost", "Atlantis")).await;
    says(&admin, "lost", "dk2").await;
    admin
        .annotate("svc", "web", "mooring.dev/algorithm", Some("source"))
        .await;
    says(&admin, "web", "being built").await;
    let ordered = cloud.ordered();
    let [server] = ordered.as_slice() else {
        panic!("{} servers", ordered.len());
    };
    let parts = [&server.location, &server.template, &server.package];
    assert_eq!(parts, ["dk2", "ubuntu-18.04-x64", PACKAGES[2].0]);

    admin.delete("svc", "web").await;
    more_requests(&cloud, &format!("/cloudservers/{}", server.id), 2).await;
    admin.get("svc", "web").await;
    cloud.edit(&server.id, |server| server.job = "completed");
    admin.wait_until_gone("svc", "web").await;
    assert!(cloud.ordered().is_empty());

    cloud.configure(|config| config.max_label_length = 40);
    admin.apply(&service("cut", "")).await;
    admin.wait_for_warning("l4b", "cut", "cut short").await;
    let setting = "mooring.dev/algorithm";
    admin.annotate("svc", "cut", setting, Some("source")).await;
    says(&admin, "cut", "Conflict").await;
    assert_eq!(cloud.ordered().len(), 1);
}

#[tokio::test]
async fn a_malformed_credential_stops_the_start_with_one_line_that_names_it() {
    let (cloud, key, other) = (
        Cloud::start(),
        SshKey::ed25519().await,
        SshKey::ed25519().await,
    );
    let locked = SshKey::generate(&["-t", "ed25519", "-N", "passphrase"]).await;
    for (name, value) in [
        ("CLOUDDK_API_KEY", String::new()),
        ("CLOUDDK_API_KEY", "two\nlines".into()),
        ("CLOUDDK_API_ENDPOINT", "127.0.0.1/v1".into()),
        ("CLOUDDK_SSH_PRIVATE_KEY", String::new()),
        ("CLOUDDK_SSH_PRIVATE_KEY", key.public()),
        ("CLOUDDK_SSH_PRIVATE_KEY", key.private()[..200].into()),
        ("CLOUDDK_SSH_PRIVATE_KEY", locked.private()),
        ("CLOUDDK_SSH_PREVIOUS_PRIVATE_KEY", "not-a-key".into()),
        ("CLOUDDK_SSH_PUBLIC_KEY", key.private()),
        ("CLOUDDK_SSH_PUBLIC_KEY", other.public()),
    ] {
        let mooring = cloud
            .connect(mooring(), &key)
            .without_env(&format!("{name}_FILE"));
        let output = mooring.env(name, &value).run(&[]).await;
        assert_eq!(output.code, Some(1), "{output:?}");
        assert_eq!(output.stderr.lines().count(), 1, "{output:?}");
        assert!(output.stderr.contains(name), "{output:?}");
        assert!(
            !value.lines().any(|line| output.stderr.contains(line)),
            "{output:?}"
        );
    }
    assert!(cloud.requests().is_empty());
}

#[tokio::test]
async fn no_refusal_and_no_other_account_deletes_a_node() {
    let (plane, admin, cloud, key) = surroundings().await;
    let connected = |cloud: &Cloud| {
        cloud.connect(
            mooring()
                .kubeconfig(plane.mooring_kubeconfig())
                .flag("leader-elect", "false"),
            &key,
        )
    };
    cloud.add_server("steady", address(1));
    let id = cloud.add_server("worker", address(2));
    let mut mooring = connected(&cloud).started().await;
    for name in ["steady", "worker"] {
        initialised(&admin, name).await;
    }
    set_ready(&admin, "worker", "False").await;
    for (fault, says) in [
        (Fault::Status(401), "401"),
        (Fault::Status(403), "403"),
        (Fault::Status(429), "request limit"),
        (Fault::Status(500), "500"),
        (Fault::Status(404), "404"),
        (Fault::EndlessBody, "larger than 16 MiB"),
    ] {
        mooring.stop().await;
        cloud.inject(fault, |_| true);
        mooring.start().await;
        admin.wait_for_warning("node", "worker", says).await;
    }

    // The list lacks it now, so only the answer for its ID stands between the Node and its deletion.
    mooring.stop().await;
    cloud.remove_server(&id);
    let own_path = format!("/cloudservers/{id}");
    for fault in [Fault::Status(403), Fault::Status(500), Fault::Html(404)] {
        cloud.clear_faults();
        let path = own_path.clone();
        cloud.inject(fault, move |request| request.path == path);
        mooring.start().await;
        more_requests(&cloud, &own_path, 2).await;
        mooring.stop().await;
    }
    let empty_account = Cloud::start();
    let _mooring = connected(&empty_account).started().await;
    admin
        .wait_for_warning("node", "worker", "AccountUnproven")
        .await;
    admin.get("node", "worker").await;
}

#[tokio::test]
async fn a_machine_that_lists_hide_is_neither_ordered_twice_nor_let_go() {
    let (plane, admin, cloud, key) = surroundings().await;
    let mooring = mooring()
        .kubeconfig(plane.mooring_kubeconfig())
        .flag("leader-elect", "false");
    let mut mooring = cloud.connect(mooring, &key).started().await;
    cloud.add_server("worker", address(1));
    initialised(&admin, "worker").await;

    cloud.configure(|config| (config.slow_builds, config.hides_ordered) = (true, true));
    cloud.inject(Fault::DropAfterActing, |request| {
        request.method == Method::POST
    });
    admin.apply(&fixtures::service("web", &[80])).await;
    says(&admin, "web", "no clear answer").await;
    more_requests(&cloud, "/cloudservers", 5).await;
    cloud.configure(|config| config.hides_ordered = false);
    let id = cloud.ordered()[0].id.clone();
    assert_eq!(says(&admin, "web", "being built").await["status"]["id"], id);

    mooring.stop().await;
    cloud.edit(&id, |server| server.job = "completed");
    cloud.configure(|config| config.max_page_size = 1);
    cloud.inject(Fault::Status(500), |request| request.page == 2);
    admin.delete("svc", "web").await;
    admin.apply(&fixtures::service("api", &[80])).await;
    mooring.start().await;
    for name in ["web", "api"] {
        says(&admin, name, "CloudError").await;
    }
    more_requests(&cloud, "/cloudservers", 4).await;
    assert_eq!(
        [Method::POST, Method::DELETE].map(|it| cloud.count(it)),
        [1, 0]
    );
    admin.get("svc", "web").await;

    cloud.clear_faults();
    admin.wait_until_gone("svc", "web").await;
    assert!(cloud.server(&id).is_none());
}
