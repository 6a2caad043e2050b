//! A machine's life: made, outgrown, retained, taken over, switched off, deleted.

use http::Method;
use mooring_e2e::clouddk::{PACKAGES, Server, SshKey};
use mooring_e2e::control_plane::condition;
use serde_json::{Value, json};

use super::support::*;

/// A column of `show stat`, in the row of this type: 1 for a backend, 2 for a server.
async fn stat(server: &Server, kind: u8, column: &str) -> String {
    let command = format!("show stat -1 {} -1", 1 << kind);
    let table = server.machine().ask_haproxy(&command).await;
    let mut rows = table.lines().map(|row| row.split(','));
    let mut cells = rows.next().unwrap().zip(rows.next().unwrap());
    cells
        .find(|(title, _)| *title == column)
        .unwrap()
        .1
        .to_owned()
}

#[tokio::test]
async fn the_nine_annotations_reach_a_running_haproxy_that_goes_with_its_service() {
    let mut bed = cluster().await.build().await;
    bed.cloud.configure(|config| config.loose_types = true);
    bed.mooring.start().await;
    let annotations = [
        ("algorithm", "leastconn"),
        ("client-timeout", "9030"),
        ("server-timeout", "12630"),
        ("connection-limit", "2000"),
        ("enable-proxy-protocol", "true"),
        ("health-check-interval", "4"),
        ("health-check-timeout", "7"),
        ("health-check-threshold-healthy", "6"),
        ("health-check-threshold-unhealthy", "2"),
    ];
    let annotations =
        annotations.map(|(key, value)| (format!("kubernetes.cloud.dk/load-balancer-{key}"), value));
    add_service(&bed, "web", Value::from_iter(annotations)).await;

    let server = serving(&bed, "web").await;
    let machine = server.machine();
    let parts = [&server.location, &server.template, &server.package];
    assert_eq!(parts, ["dk1", "debian-12-x64", PACKAGES[1].0]);
    assert_eq!(login_methods(&server).await, "publickey");

    let mut client = Client::connect(&server).await.unwrap();
    assert!(client.ask().await.unwrap().starts_with("PROXY TCP4 "));
    let sessions = machine.ask_haproxy("show sess all").await;
    for idle_time_left in [["2h30m", "2h29m"], ["3h30m", "3h29m"]] {
        let shown = |left| sessions.contains(&format!("rex={left}"));
        assert!(idle_time_left.into_iter().any(shown), "{sessions}");
    }
    assert_eq!(info(&server, "Maxconn").await, "2000");
    assert_eq!(stat(&server, 1, "algo").await, "leastconn");
    assert_eq!(stat(&server, 2, "check_rise").await, "6");
    assert_eq!(stat(&server, 2, "check_fall").await, "2");
    // HAProxy has no query for these two, but it names the file that it runs.
    let file = machine.sh("cat /etc/haproxy/haproxy.cfg").await;
    for line in [
        &info(&server, "description").await,
        "inter 4s",
        "timeout check 7s",
    ] {
        assert!(file.contains(line), "no {line} in {file}");
    }

    let said = json!([
        bed.admin.get("l4b", "web").await,
        bed.admin.list("events", "").await,
        bed.mooring.logs()
    ]);
    assert!(!said.to_string().contains(server.password.as_ref().unwrap()));

    bed.admin.delete("svc", "web").await;
    bed.admin.wait_until_gone("svc", "web").await;
    assert!(bed.cloud.ordered().is_empty());
    assert_eq!(bed.cloud.count(Method::POST), 1);
}

#[tokio::test]
async fn a_limit_that_outgrows_the_machine_is_capped_and_reported() {
    let key = "kubernetes.cloud.dk/load-balancer-connection-limit";
    let patient = json!({key: "2000", "mooring.dev/client-timeout": "1h", "mooring.dev/server-timeout": "1h"});
    let (bed, server) = serve_web(patient).await;
    let mut client = Client::connect(&server).await.unwrap();
    client.ask().await.unwrap();

    bed.admin.annotate("svc", "web", key, Some("20000")).await;
    let outgrown = bed.says("web", "Degraded", "connectionLimit").await;
    assert_eq!(condition(&outgrown, "Degraded")["status"], "True");
    assert_eq!(condition(&outgrown, "Ready")["status"], "True");
    // The package's 10,000, or a little less where this machine allows only 20,000 open files.
    let limit: u32 = info(&server, "Maxconn").await.parse().unwrap();
    assert!((9000..=10_000).contains(&limit), "{limit}");
    assert_eq!(outgrown["status"]["settings"]["connectionLimit"], limit);
    client.ask().await.unwrap();

    let said = json!([
        outgrown,
        bed.admin.list("events", "").await,
        bed.mooring.logs()
    ]);
    assert!(!said.to_string().contains(server.password.as_ref().unwrap()));
    assert_eq!(bed.cloud.count(Method::POST), 1);
}

#[tokio::test]
async fn a_machine_of_the_former_ccm_is_taken_over_without_dropping_a_connection() {
    let key = SshKey::generate(&["-t", "rsa", "-b", "2048"]).await;
    let mut bed = cluster_with_key(key).build().await;
    let backend = add_service(&bed, "web", json!({})).await;
    let service = bed.admin.get("svc", "web").await;
    assert_eq!(service["metadata"]["finalizers"], Value::Null);
    let uid = service["metadata"]["uid"].as_str().unwrap();
    let former = bed
        .cloud
        .add_former_balancer(uid, &bed.cloud.key, PORT, backend)
        .await;
    let published = json!({"loadBalancer": {"ingress": [{"ip": former.addresses[0]}]}});
    bed.admin.patch_status("svc", "web", &published).await;
    let mut client = Client::connect(&former).await.unwrap();
    client.ask().await.unwrap();

    bed.mooring.start().await;
    let server = serving(&bed, "web").await;
    bed.admin
        .wait_for_condition("l4b", "web", "Synced", true)
        .await;
    assert_eq!(server.id, former.id);
    assert!(server.label.starts_with("mooring_v1_"));
    assert_eq!(
        server.hostname, former.hostname,
        "the old CCM must still find it"
    );
    assert!(info(&server, "description").await.starts_with("mooring-"));
    client.ask().await.unwrap();
    server
        .machine()
        .sh("test ! -e /var/log/mooring-install.log; systemctl is-active mooring-updates.timer")
        .await;
    assert_eq!(bed.cloud.count(Method::POST), 0);

    bed.admin.delete("svc", "web").await;
    bed.admin.wait_until_gone("svc", "web").await;
    assert!(bed.cloud.ordered().is_empty());
}

#[tokio::test]
async fn a_paused_machine_takes_changes_only_when_resumed() {
    let (bed, server) = serve_web(json!({})).await;
    bed.set("web", "paused", "true").await;
    bed.set("web", "connection-limit", "500").await;
    bed.says("web", "Synced", "connectionLimit").await;
    assert_eq!(info(&server, "Maxconn").await, "1000");
    bed.set("web", "paused", "false").await;
    wait_for_limit(&bed, "web", &server, 500).await;
}

#[tokio::test]
async fn a_retained_machine_is_parked_and_regained() {
    let (bed, server) = serve_web(json!({"mooring.dev/deletion-policy": "Retain"})).await;
    bed.admin.delete("svc", "web").await;
    bed.admin.wait_until_gone("svc", "web").await;
    bed.admin.wait_until_gone("l4b", "web").await;
    assert!(only_server(&bed).await.label.contains("_retained_"));
    // Its node port may go to anybody now.
    // The reset can come before the connection is reported as made, or after.
    let answer = async { Client::connect(&server).await?.ask().await };
    assert!(answer.await.is_err());

    add_service(&bed, "web", json!({})).await;
    let regained = serving(&bed, "web").await;
    assert_eq!((&regained.id, &regained.label), (&server.id, &server.label));
    assert_eq!(ask(&server).await, "direct");
    assert_eq!(bed.cloud.count(Method::POST), 1);
}

#[tokio::test]
async fn a_machine_that_is_switched_off_is_reported_and_can_be_deleted() {
    let bed = cluster().await.start().await;
    bed.cloud.configure(|config| config.booted_lags = true);
    add_service(&bed, "web", json!({})).await;
    let server = serving(&bed, "web").await;

    server.machine().power_off();
    bed.says("web", "Ready", "switched off").await;
    assert_eq!(
        bed.admin.wait_for_address("web").await,
        server.addresses[0].to_string()
    );
    assert_eq!(bed.cloud.count(Method::POST), 1);

    // Its node port is released, and nothing can be parked on a machine that is off.
    let internal = json!({"spec": {"type": "ClusterIP"}});
    bed.admin.patch("svc", "web", &internal).await;
    bed.admin.wait_until_gone("l4b", "web").await;
    assert!(bed.cloud.ordered().is_empty());
}
