//! Health checks, shown by where real connections go.

use std::net::SocketAddr;

use mooring_e2e::bed::{Bed, Local};
use mooring_e2e::control_plane::condition;
use mooring_e2e::wait::DEADLINE;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::connections::{Backend, listen, spread};
use super::served::{NODES, Served, number, serve};

/// Stands in for kube-proxy's health check port, and answers a check only when the test does.
struct Checks(TcpListener);

impl Checks {
    async fn next(&self) -> Check {
        let (stream, _) = timeout(DEADLINE, self.0.accept()).await.unwrap().unwrap();
        let mut lines = BufReader::new(stream).lines();
        let request = lines.next_line().await.unwrap().unwrap();
        assert!(request.starts_with("GET /healthz HTTP/1."), "{request}");
        Check(lines.into_inner().into_inner())
    }
}

struct Check(TcpStream);

impl Check {
    async fn answer(mut self, status: u16) {
        let reply = format!("HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n");
        self.0.write_all(reply.as_bytes()).await.unwrap();
    }
}

/// Switches to `externalTrafficPolicy: Local`, where only node `a` has a pod and a health check port.
async fn check_over_http(bed: &Bed<Local>, served: &Served) -> Checks {
    served.run_pods_on(&["a"]).await;
    let local = json!({"spec": {"externalTrafficPolicy": "Local"}});
    let service = served.admin.patch("svc", &served.name, &local).await;
    let port = number(&service["spec"]["healthCheckNodePort"]);
    Checks(listen((bed.node("a"), port).into()))
}

async fn reaches_a(address: SocketAddr) -> bool {
    spread(address, 3)
        .await
        .is_ok_and(|counts| counts.contains_key("a"))
}

#[tokio::test]
async fn a_backend_leaves_and_returns_at_exactly_its_thresholds() {
    let settings = [
        ("health-check-threshold-unhealthy", "2"),
        ("health-check-threshold-healthy", "4"),
        ("health-check-timeout", "10m"),
    ];
    let (bed, served) = serve("thresholds", &settings).await;
    let checks = check_over_http(&bed, &served).await;
    let mut check = checks.next().await;
    let script = [
        (200, true),
        (503, true),
        (503, false),
        (200, false),
        (200, false),
        (200, false),
        (200, true),
    ];
    for (step, (status, in_use)) in script.into_iter().enumerate() {
        check.answer(status).await;
        // Once the next check has begun, the last has been counted.
        check = checks.next().await;
        assert_eq!(reaches_a(served.address).await, in_use, "step {step}");
    }
}

#[tokio::test]
async fn a_backend_that_is_down_stays_down_through_a_reload() {
    let (bed, served) = serve("stays-down", &[("health-check-timeout", "10m")]).await;
    let checks = check_over_http(&bed, &served).await;
    for _ in 0..3 {
        checks.next().await.answer(503).await;
    }
    let _unanswered = checks.next().await;
    assert!(!reaches_a(served.address).await);
    // The new process's check is not answered either, so it has only the old one's word.
    served.reload(900).await;
    assert!(!reaches_a(served.address).await);
}

#[tokio::test]
async fn local_policy_checks_over_http_without_a_proxy_header_until_it_is_switched_back() {
    let settings = [
        ("proxy-protocol", "true"),
        ("health-check-timeout", "1s"),
        ("health-check-threshold-unhealthy", "1"),
    ];
    let (bed, served) = serve("policy", &settings).await;
    let checks = check_over_http(&bed, &served).await;
    let answer = async {
        loop {
            checks.next().await.answer(200).await;
        }
    };
    tokio::select! { () = served.wait_for_traffic_to(&["a"]) => {}, () = answer => {} }
    // The port is still open, so only the check's timeout can tell.
    served
        .wait_for("no healthy backend", |status| {
            status["backends"]["healthy"] == 0
        })
        .await;
    assert!(!reaches_a(served.address).await);

    let back = json!({"spec": {"externalTrafficPolicy": "Cluster"}});
    served.admin.patch("svc", "policy", &back).await;
    served.wait_for_traffic_to(&NODES).await;
}

#[tokio::test]
async fn a_dead_backend_shows_in_the_status_until_it_returns() {
    let (bed, mut served) = serve("dead", &[]).await;
    served.backends.remove(0);
    served.wait_for_traffic_to(&["b", "c"]).await;
    served
        .wait_for("two healthy", |status| status["backends"]["healthy"] == 2)
        .await;
    let balancer = served
        .admin
        .wait_for_condition("l4b", "dead", "Degraded", true)
        .await;
    assert_eq!(condition(&balancer, "Ready")["status"], "True");

    let _back = Backend::start("a", (bed.node("a"), served.node_port).into());
    served.wait_for_traffic_to(&NODES).await;
    served
        .wait_for("all healthy", |status| status["backends"]["healthy"] == 3)
        .await;
}
