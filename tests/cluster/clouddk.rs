//! Cloud.dk without machines: nodes, credentials, orders and the API's quirks.

use std::net::Ipv4Addr;

use anyhow::ensure;
use base64::{Engine, prelude::BASE64_STANDARD};
use http::Method;
use mooring_e2e::bed::{Bed, Builder, CloudDk};
use mooring_e2e::cases;
use mooring_e2e::clouddk::{API_KEY, Cloud, Fault, PACKAGES, Paging, SshKey};
use mooring_e2e::control_plane::fields::{has_taint, text};
use mooring_e2e::control_plane::{Objects, Plane, fixtures};
use mooring_e2e::mooring::Mooring;
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use crate::MOORING;

const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";

async fn cluster(nodes: &[&str]) -> Builder<CloudDk> {
    Bed::clouddk(MOORING, Cloud::start(), SshKey::ed25519().await)
        .nodes(nodes)
        .flag("node-monitor-period", "200ms")
}

async fn server_id(bed: &Bed<CloudDk>, node: &str) -> String {
    let node = bed.admin.get("node", node).await;
    text(&node["spec"]["providerID"]).replace("clouddk://", "")
}

fn service_in(name: &str, location: &str) -> Value {
    let mut service = fixtures::service(name, &[80]);
    service["metadata"]["annotations"] = json!({"mooring.dev/location": location});
    service
}

fn address(host: u8) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, host)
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
async fn the_former_secret_and_arguments_start_it() {
    let (plane, cloud) = (Plane::take().await, Cloud::start());
    let key = SshKey::generate(&["-t", "rsa", "-b", "2048", "-m", "PEM"]).await;
    let mooring = Mooring::new(MOORING)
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
    let _mooring = mooring.started().await;
    let id = cloud.add_server("worker", address(1));
    let node = initialised(&plane.admin().await, "worker").await;
    assert_eq!(node["spec"]["providerID"], format!("clouddk://{id}"));
}

cases!(a_node_is_initialised_however_lists_are_paged:
    with_headers(Paging::Headers, false),
    with_the_last_page_repeated(Paging::RepeatsLastPage, true),
    with_an_empty_page_at_the_end(Paging::EmptyPastEnd, false),
    with_no_pages(Paging::Ignored, true),
);

async fn a_node_is_initialised_however_lists_are_paged(paging: Paging, loose_types: bool) {
    let mut bed = cluster(&[]).await.build().await;
    bed.cloud.configure(|config| {
        (config.paging, config.max_page_size, config.loose_types) = (paging, 2, loose_types);
    });
    for host in 1..=5 {
        bed.cloud
            .add_server(&format!("node-0-{host}"), address(host));
    }
    bed.mooring.start().await;
    let (name, primary, second) = ("node-0", address(100), address(50));
    let id = bed.cloud.add_server(name, primary);
    bed.cloud
        .edit(&id, |server| server.addresses.push(second.into()));

    let node = initialised(&bed.admin, name).await;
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

#[tokio::test]
async fn a_bare_provider_id_finds_the_server_and_the_kubelets_address_comes_first() {
    let bed = cluster(&[]).await.start().await;
    let id = bed.cloud.add_server("two-homes", address(200));
    bed.cloud
        .edit(&id, |server| server.addresses.push(address(201).into()));
    let mut node = fixtures::uninitialized_node("two-homes");
    node["metadata"]["annotations"] = json!({"alpha.kubernetes.io/provided-node-ip": address(201)});
    node["spec"]["providerID"] = json!(id);
    bed.admin.apply(&node).await;
    let done = |node: &Value| !has_taint(node, fixtures::UNINITIALIZED_TAINT);
    let node = bed
        .admin
        .wait_for("node", "two-homes", "no taint", done)
        .await;
    assert_eq!(
        node["status"]["addresses"][0]["address"],
        json!(address(201))
    );
}

#[tokio::test]
async fn a_node_is_tainted_while_its_server_is_off_and_has_no_job() {
    let bed = cluster(&["steady", "worker"]).await.start().await;
    bed.cloud
        .configure(|config| (config.max_page_size, config.loose_types) = (1, true));
    let id = server_id(&bed, "worker").await;
    bed.cloud.edit(&id, |server| {
        (server.booted, server.job) = (false, "running")
    });
    set_ready(&bed.admin, "worker", "Unknown").await;
    more_requests(&bed.cloud, &format!("/cloudservers/{id}/logs"), 3).await;
    assert!(!has_taint(
        &bed.admin.get("node", "worker").await,
        SHUTDOWN_TAINT
    ));
    bed.cloud.edit(&id, |server| server.job = "completed");
    bed.admin
        .wait_for("node", "worker", "the taint", |node| {
            has_taint(node, SHUTDOWN_TAINT)
        })
        .await;
    bed.cloud.edit(&id, |server| server.booted = true);
    set_ready(&bed.admin, "worker", "True").await;
    bed.admin
        .wait_for("node", "worker", "no taint", |node| {
            !has_taint(node, SHUTDOWN_TAINT)
        })
        .await;
}

#[tokio::test]
async fn a_node_is_deleted_only_once_a_sound_list_lacks_its_server() {
    let bed = cluster(&["steady", "worker"]).await.start().await;
    bed.cloud
        .configure(|config| (config.max_page_size, config.loose_types) = (1, true));
    let id = server_id(&bed, "worker").await;
    // Even with the server's own address saying 404, a faulty list proves nothing.
    bed.cloud
        .inject(Fault::SkipEntry, |request| request.page == 2);
    let own_path = format!("/cloudservers/{id}");
    bed.cloud
        .inject(Fault::Status(404), move |request| request.path == own_path);
    set_ready(&bed.admin, "worker", "False").await;
    more_requests(&bed.cloud, "/cloudservers", 3).await;
    for fault in [Fault::Status(404), Fault::Html(502)] {
        bed.cloud.inject(fault, |request| request.page == 2);
        more_requests(&bed.cloud, "/cloudservers", 3).await;
    }
    bed.admin.get("node", "worker").await;

    bed.cloud.remove_server(&id);
    bed.cloud.clear_faults();
    bed.admin.wait_until_gone("node", "worker").await;
    bed.admin.get("node", "steady").await;
}

#[tokio::test]
async fn a_cluster_cidr_gets_one_note_that_there_are_no_routes() {
    let bed = cluster(&[])
        .await
        .flag("cluster-cidr", "10.32.0.0/12")
        .start()
        .await;
    bed.cloud.add_server("worker", address(1));
    initialised(&bed.admin, "worker").await;
    let logs = bed.mooring.logs();
    assert_eq!(logs.matches("no routes").count(), 1, "{logs}");
}

/// A machine stays in the making until a test ends its job.
async fn slow_to_build() -> Builder<CloudDk> {
    // The location comes from a label that Mooring gives the node.
    cluster(&["worker"])
        .await
        .uninitialized()
        .cloud(|cloud| cloud.configure(|config| config.slow_builds = true))
}

#[tokio::test]
async fn an_order_follows_the_settings() {
    let bed = slow_to_build()
        .await
        .env("CLOUDDK_DEFAULT_LOCATION", " DK2 ")
        .env("CLOUDDK_TEMPLATE", "ubuntu-18.04-x64")
        .env("CLOUDDK_PACKAGE", PACKAGES[2].0)
        .start()
        .await;
    bed.admin.apply(&service_in("web", "")).await;
    bed.says("web", "Synced", "being built").await;
    let ordered = bed.cloud.ordered();
    let [server] = ordered.as_slice() else {
        panic!("{} servers", ordered.len());
    };
    let parts = [&server.location, &server.template, &server.package];
    assert_eq!(parts, ["dk2", "ubuntu-18.04-x64", PACKAGES[2].0]);
}

#[tokio::test]
async fn a_refused_order_is_quoted_without_its_password_and_made_later() {
    let bed = slow_to_build().await.start().await;
    bed.cloud
        .inject(Fault::Status(400), |request| request.method == Method::POST);
    bed.admin.apply(&service_in("web", "")).await;
    let refused = bed.says("web", "Synced", "Cannot process").await;
    let said = json!([
        refused,
        bed.admin.list("events", "").await,
        bed.mooring.logs()
    ])
    .to_string();
    for request in bed.cloud.requests() {
        let password = request.body["initialRootPassword"].as_str();
        assert!(!password.is_some_and(|password| said.contains(password)));
    }
    bed.cloud.clear_faults();
    bed.set("web", "algorithm", "source").await;
    bed.says("web", "Synced", "being built").await;
    assert_eq!(bed.cloud.ordered().len(), 1);
}

#[tokio::test]
async fn an_unknown_location_is_refused_with_the_known_ones() {
    let bed = slow_to_build().await.start().await;
    bed.admin.apply(&service_in("lost", "Atlantis")).await;
    bed.says("lost", "Synced", "dk2").await;
    assert!(bed.cloud.ordered().is_empty());
}

#[tokio::test]
async fn a_deletion_waits_for_the_build_to_end() {
    let bed = slow_to_build().await.start().await;
    bed.admin.apply(&service_in("web", "")).await;
    bed.says("web", "Synced", "being built").await;
    let server = bed.cloud.ordered().remove(0);
    bed.admin.delete("svc", "web").await;
    more_requests(&bed.cloud, &format!("/cloudservers/{}", server.id), 2).await;
    bed.admin.get("svc", "web").await;
    bed.cloud
        .edit(&server.id, |server| server.job = "completed");
    bed.admin.wait_until_gone("svc", "web").await;
    assert!(bed.cloud.ordered().is_empty());
}

#[tokio::test]
async fn a_label_that_is_cut_short_is_reported_and_causes_no_second_order() {
    let bed = slow_to_build().await.start().await;
    bed.cloud.configure(|config| config.max_label_length = 40);
    bed.admin.apply(&service_in("cut", "")).await;
    bed.admin.wait_for_warning("l4b", "cut", "cut short").await;
    let setting = "mooring.dev/algorithm";
    bed.admin
        .annotate("svc", "cut", setting, Some("source"))
        .await;
    bed.says("cut", "Synced", "Conflict").await;
    assert_eq!(bed.cloud.ordered().len(), 1);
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
            .connect(Mooring::new(MOORING), &key)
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
async fn no_refusal_of_the_list_deletes_a_node() {
    let mut bed = cluster(&["steady", "worker"]).await.build().await;
    bed.set_ready("worker", false).await;
    for (fault, says) in [
        (Fault::Status(401), "401"),
        (Fault::Status(403), "403"),
        (Fault::Status(429), "request limit"),
        (Fault::Status(500), "500"),
        (Fault::Status(404), "404"),
        (Fault::EndlessBody, "larger than 16 MiB"),
    ] {
        bed.cloud.inject(fault, |_| true);
        bed.mooring.start().await;
        bed.admin.wait_for_warning("node", "worker", says).await;
        bed.mooring.stop().await;
    }
    bed.admin.get("node", "worker").await;
}

#[tokio::test]
async fn no_refusal_of_the_read_by_id_deletes_a_node() {
    let mut bed = cluster(&["steady", "worker"]).await.build().await;
    bed.set_ready("worker", false).await;
    let id = server_id(&bed, "worker").await;
    // The list lacks it now, so only the answer for its ID stands between the Node and its deletion.
    bed.cloud.remove_server(&id);
    let own_path = format!("/cloudservers/{id}");
    for fault in [Fault::Status(403), Fault::Status(500), Fault::Html(404)] {
        bed.cloud.clear_faults();
        let path = own_path.clone();
        bed.cloud.inject(fault, move |request| request.path == path);
        bed.mooring.start().await;
        more_requests(&bed.cloud, &own_path, 2).await;
        bed.mooring.stop().await;
    }
    bed.admin.get("node", "worker").await;
}

#[tokio::test]
async fn another_account_deletes_no_node() {
    let bed = cluster(&["steady", "worker"]).await.build().await;
    bed.set_ready("worker", false).await;
    let empty_account = Cloud::start();
    let mooring = empty_account.connect(bed.mooring.replica(), &bed.cloud.key);
    let _mooring = mooring.started().await;
    bed.admin
        .wait_for_warning("node", "worker", "AccountUnproven")
        .await;
    bed.admin.get("node", "worker").await;
}

#[tokio::test]
async fn a_machine_that_lists_hide_is_not_ordered_twice() {
    let bed = slow_to_build().await.start().await;
    bed.cloud.configure(|config| config.hides_ordered = true);
    bed.cloud.inject(Fault::DropAfterActing, |request| {
        request.method == Method::POST
    });
    bed.admin.apply(&fixtures::service("web", &[80])).await;
    bed.says("web", "Synced", "the result of a create request is unknown")
        .await;
    more_requests(&bed.cloud, "/cloudservers", 5).await;
    bed.cloud.configure(|config| config.hides_ordered = false);
    let id = bed.cloud.ordered()[0].id.clone();
    assert_eq!(
        bed.says("web", "Synced", "being built").await["status"]["id"],
        id
    );
    assert_eq!(bed.cloud.count(Method::POST), 1);
}

#[tokio::test]
async fn a_broken_list_creates_no_machine_and_abandons_none() {
    let mut bed = slow_to_build().await.start().await;
    bed.admin.apply(&service_in("web", "")).await;
    bed.says("web", "Synced", "being built").await;
    let id = bed.cloud.ordered()[0].id.clone();
    bed.mooring.stop().await;
    bed.cloud.edit(&id, |server| server.job = "completed");
    bed.cloud.configure(|config| config.max_page_size = 1);
    bed.cloud
        .inject(Fault::Status(500), |request| request.page == 2);
    bed.admin.delete("svc", "web").await;
    bed.admin.apply(&fixtures::service("api", &[80])).await;
    bed.mooring.start().await;
    for name in ["web", "api"] {
        bed.says(name, "Synced", "CloudError").await;
    }
    more_requests(&bed.cloud, "/cloudservers", 4).await;
    assert_eq!(
        [Method::POST, Method::DELETE].map(|it| bed.cloud.count(it)),
        [1, 0]
    );
    bed.admin.get("svc", "web").await;

    bed.cloud.clear_faults();
    bed.admin.wait_until_gone("svc", "web").await;
    assert!(bed.cloud.server(&id).is_none());
}
