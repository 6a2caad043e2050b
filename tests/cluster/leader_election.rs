//! Replicas take turns, with each other and with a CCM built on client-go.

use std::time::Duration;

use anyhow::ensure;
use mooring_e2e::bed::{Bed, Builder};
use mooring_e2e::control_plane::{FaultProxy, fixtures};
use mooring_e2e::mooring::Mooring;
use mooring_e2e::process::Signal;
use mooring_e2e::serverscom::{Fault, Server, Simulator, TOKEN, When};
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use crate::MOORING;

const LEASE: &str = "kube-system/cloud-controller-manager";
const FIRST_TOKEN: &str = "token-of-the-first-leader";

/// Its own Mooring is only the pattern for replicas.
async fn bed() -> Bed<Server> {
    let cloud = Simulator::default().serve();
    cloud.configure(|config| config.tokens = vec![TOKEN.into(), FIRST_TOKEN.into()]);
    Builder::new(MOORING, cloud)
        .leader_election()
        .flag("leader-elect-lease-duration", "8s")
        .flag("leader-elect-renew-deadline", "6s")
        .flag("leader-elect-retry-period", "300ms")
        .build()
        .await
}

/// A leader whose requests can be told from its standby's, to the cloud and to Kubernetes.
async fn leader_and_standby(bed: &Bed<Server>, proxy: &FaultProxy) -> (Mooring, Mooring) {
    let leader = bed.mooring.replica().kubeconfig(proxy.kubeconfig());
    let leader = leader.env("SERVERSCOM_TOKEN", FIRST_TOKEN).started().await;
    wait_until_leading(&leader).await;
    (leader, bed.mooring.replica().started().await)
}

fn cloud_writes_of_the_first_leader(bed: &Bed<Server>) -> usize {
    let writes = bed.cloud.writes();
    writes.iter().filter(|it| it.token == FIRST_TOKEN).count()
}

async fn record(bed: &Bed<Server>) -> Value {
    bed.admin.get("lease", LEASE).await["spec"].take()
}

async fn leads(replica: &Mooring) -> bool {
    let (_, metrics) = replica.get("/metrics").await.unwrap();
    metrics.contains("\nmooring_leader 1\n")
}

async fn wait_until_leading(replica: &Mooring) {
    eventually("the replica to lead", async || {
        ensure!(leads(replica).await, "it stands by");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn the_lease_passes_from_a_go_ccm_only_once_it_falls_silent() {
    let bed = bed().await;
    // Its clock is years behind, which must not matter. It renews for longer than its Lease lasts,
    // and than Mooring's own would.
    let go_ccm = |renewal: u32| {
        json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"namespace": "kube-system", "name": "cloud-controller-manager"},
            "spec": {
                "holderIdentity": "go-ccm",
                "leaseDurationSeconds": 6,
                "leaseTransitions": 4,
                "renewTime": format!("2001-01-01T00:00:{renewal:02}.000000Z"),
            },
        })
    };
    bed.admin.apply(&fixtures::service("web", &[80])).await;
    bed.admin.apply(&go_ccm(0)).await;
    let patient = bed
        .mooring
        .replica()
        .flag("leader-elect-lease-duration", "1h");
    let first = patient.started().await;
    for renewal in 1..=16 {
        assert_eq!(record(&bed).await["holderIdentity"], "go-ccm");
        bed.admin.apply(&go_ccm(renewal)).await;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    assert_eq!(first.get("/healthz").await.unwrap().0, 200);
    assert!(bed.cloud.writes().is_empty() && bed.admin.find("l4b", "web").await.is_none());

    // The Go CCM falls silent.
    bed.admin.wait_for_address("web").await;
    let taken = record(&bed).await;
    assert_eq!(taken["leaseTransitions"], 5);
    assert_eq!(taken["leaseDurationSeconds"], 3600);
    let events = bed.admin.events("lease", LEASE).await;
    assert_eq!(events[0]["reason"], "LeaderElection");
    let renewed = |lease: &Value| lease["spec"]["renewTime"] != taken["renewTime"];
    let lease = bed
        .admin
        .wait_for("lease", LEASE, "a renewal", renewed)
        .await;
    assert_eq!(lease["spec"]["acquireTime"], taken["acquireTime"]);
}

#[tokio::test]
async fn a_leader_that_stops_releases_the_lease() {
    let bed = bed().await;
    // The Lease would last an hour, so only a release lets the second in.
    let patient = bed
        .mooring
        .replica()
        .flag("leader-elect-lease-duration", "1h");
    let mut first = patient.started().await;
    wait_until_leading(&first).await;
    let second = bed.mooring.replica().started().await;
    assert!(leads(&first).await && !leads(&second).await);
    assert!(first.stop().await.success());
    wait_until_leading(&second).await;
    assert_eq!(record(&bed).await["leaseTransitions"], 1);
}

#[tokio::test]
async fn a_standby_that_stops_leaves_the_lease_alone() {
    let bed = bed().await;
    let first = bed.mooring.replica().started().await;
    wait_until_leading(&first).await;
    let before = record(&bed).await;
    assert!(bed.mooring.replica().started().await.stop().await.success());
    let after = record(&bed).await;
    for field in ["holderIdentity", "leaseTransitions"] {
        assert_eq!(after[field], before[field]);
    }
}

#[tokio::test]
async fn a_standby_carries_on_when_the_leader_is_killed() {
    let bed = bed().await;
    let mut first = bed.mooring.replica().started().await;
    wait_until_leading(&first).await;
    bed.provision(&fixtures::service("web", &[80])).await;
    let second = bed.mooring.replica().started().await;
    first.kill();
    wait_until_leading(&second).await;
    assert_eq!(record(&bed).await["leaseTransitions"], 1);
    bed.admin.apply(&fixtures::service("api", &[80])).await;
    bed.admin.wait_for_address("api").await;
    assert_eq!(bed.cloud.balancers().len(), 2);
}

#[tokio::test]
async fn a_leader_that_is_frozen_and_wakes_up_deposed_writes_nothing() {
    let bed = bed().await;
    let proxy = bed.plane.fault_proxy().await;
    let (mut leader, standby) = leader_and_standby(&bed, &proxy).await;
    bed.admin.apply(&fixtures::service("web", &[80])).await;
    bed.admin
        .wait_for_condition("l4b", "web", "Ready", true)
        .await;

    leader.signal(Signal::STOP);
    wait_until_leading(&standby).await;
    // With its successor frozen too, all of this work is there for the taking when it wakes.
    let mut standby = standby;
    standby.signal(Signal::STOP);
    bed.admin.apply(&fixtures::node("node-2", "10.0.0.2")).await;
    bed.admin.apply(&fixtures::service("api", &[80])).await;
    proxy.clear_writes();
    let cloud_writes = cloud_writes_of_the_first_leader(&bed);

    leader.signal(Signal::CONT);
    assert_eq!(leader.process().wait().await.code(), Some(1));
    let paths: Vec<_> = proxy.writes().into_iter().map(|it| it.path).collect();
    assert_eq!(paths, [""; 0]);
    assert_eq!(cloud_writes_of_the_first_leader(&bed), cloud_writes);
}

#[tokio::test]
async fn a_leader_cut_off_during_a_slow_create_leaves_one_balancer() {
    let bed = bed().await;
    let proxy = bed.plane.fault_proxy().await;
    let (mut leader, standby) = leader_and_standby(&bed, &proxy).await;
    // The successor will not find the balancer at its first look.
    bed.cloud
        .configure(|config| config.unknowns.list_lag = Duration::from_secs(12));
    bed.cloud
        .inject(When::create().once(), Fault::HangAfterActing);
    bed.admin.apply(&fixtures::service("web", &[80])).await;
    eventually("the create", async || {
        ensure!(!bed.cloud.writes().is_empty(), "no write");
        Ok(())
    })
    .await;

    proxy.stall_requests(true);
    wait_until_leading(&standby).await;
    let ended = leader
        .process()
        .exit_status()
        .expect("it ends before its Lease does");
    assert_eq!(ended.code(), Some(1));
    let address = bed.admin.wait_for_address("web").await;
    let balancers = bed.cloud.balancers();
    assert_eq!(balancers.len(), 1);
    assert_eq!(balancers[0]["external_addresses"][0], address);
    let creates = bed
        .cloud
        .writes()
        .into_iter()
        .filter(|it| it.method == "POST");
    assert_eq!(
        (creates.count(), cloud_writes_of_the_first_leader(&bed)),
        (1, 1)
    );
}

#[tokio::test]
async fn a_leader_that_is_told_to_stop_keeps_the_lease_while_a_write_may_land() {
    let bed = bed().await;
    let proxy = bed.plane.fault_proxy().await;
    let (mut leader, mut standby) = leader_and_standby(&bed, &proxy).await;
    standby.kill();
    let holder = record(&bed).await["holderIdentity"].clone();
    bed.cloud.inject(When::create(), Fault::HangBeforeActing);
    bed.admin.apply(&fixtures::service("web", &[80])).await;
    eventually("the create", async || {
        ensure!(!bed.cloud.writes().is_empty(), "no write");
        Ok(())
    })
    .await;
    assert!(leader.stop().await.success());
    assert_eq!(record(&bed).await["holderIdentity"], holder);
}
