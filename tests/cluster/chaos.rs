//! Two replicas under churn, while their processes, their watches and the API server fail.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Context, ensure};
use mooring_e2e::control_plane::FaultProxy;
use mooring_e2e::mooring::Mooring;
use mooring_e2e::process::Signal;
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use crate::serverscom::support::{Bed, MOORING, NODE_IP, ingress, service, text};

struct Replica {
    mooring: Mooring,
    proxy: FaultProxy,
}

async fn replica(bed: &Bed) -> Replica {
    let proxy = bed.plane.fault_proxy().await;
    let mooring = bed
        .mooring
        .replica()
        .kubeconfig(proxy.kubeconfig())
        .flag("leader-elect", "true")
        .flag("leader-elect-lease-duration", "7s")
        .flag("leader-elect-renew-deadline", "6s")
        .flag("leader-elect-retry-period", "300ms");
    let mooring = mooring.started().await;
    Replica { mooring, proxy }
}

/// Starts again what has ended, as a kubelet does.
fn supervise(replicas: &mut [Replica]) {
    for Replica { mooring, .. } in replicas {
        if mooring.process().exit_status().is_some() {
            mooring.spawn();
        }
    }
}

async fn leader(replicas: &mut [Replica]) -> usize {
    eventually("a leader that has read the cluster", async || {
        supervise(replicas);
        for (index, Replica { mooring, .. }) in replicas.iter().enumerate() {
            let metrics = mooring.get("/metrics").await?.1;
            if metrics.contains("\nmooring_leader 1\n") && mooring.get("/readyz").await?.0 == 200 {
                return Ok(index);
            }
        }
        anyhow::bail!("both stand by")
    })
    .await
}

/// Each turn adds a Service and a node, edits the anchor, and removes the oldest beyond a few.
#[derive(Default)]
struct Churn {
    turns: u8,
    services: VecDeque<String>,
    node: Option<String>,
    first_addresses: BTreeMap<String, Value>,
}

impl Churn {
    async fn turn(&mut self, bed: &Bed) {
        self.check_addresses(bed).await;
        self.turns += 1;
        let name = format!("web-{}", self.turns);
        bed.admin.apply(&service(&name, json!({}))).await;
        let new_name = format!("anchor-{}", self.turns);
        bed.admin
            .annotate("svc", "anchor", "mooring.dev/cloud-name", Some(&new_name))
            .await;
        self.services.push_back(name);
        if self.services.len() > 3 {
            bed.admin
                .delete("svc", &self.services.pop_front().unwrap())
                .await;
        }
        let ip = format!("10.0.1.{}", self.turns);
        bed.add_node(&ip, &ip, json!({})).await;
        if let Some(old) = self.node.replace(ip) {
            bed.admin.delete("node", &old).await;
        }
    }

    /// Returns as soon as the newest Service has a balancer, so the next fault meets work half done.
    async fn await_create(&self, bed: &Bed, replicas: &mut [Replica]) {
        let name = self.services.back().unwrap();
        eventually(&format!("a balancer for {name}"), async || {
            supervise(replicas);
            bed.balancers_of(name).pop().context("there is none")
        })
        .await;
    }

    async fn check_addresses(&mut self, bed: &Bed) {
        for service in bed.admin.list("svc", "default").await {
            let (name, address) = (
                text(&service["metadata"]["name"]),
                &ingress(&service)[0]["ip"],
            );
            if service["metadata"]["deletionTimestamp"].is_string() {
                continue;
            }
            match self.first_addresses.get(name) {
                Some(first) => assert_eq!(address, first, "the address of {name}"),
                None if address.is_null() => {}
                None => drop(self.first_addresses.insert(name.into(), address.clone())),
            }
        }
    }
}

#[tokio::test]
async fn no_address_changes_and_no_balancer_leaks_whatever_fails() {
    let mut bed = Bed::serverscom(MOORING).controller_manager().build().await;
    let replicas = &mut [replica(&bed).await, replica(&bed).await];
    let mut churn = Churn::default();
    bed.admin.apply(&service("anchor", json!({}))).await;
    // A first address waits for the balancer to be in step, which the churn could put off to the end.
    bed.admin.wait_for_address("anchor").await;
    churn.turn(&bed).await;
    churn.await_create(&bed, replicas).await;

    let killed = leader(replicas).await;
    replicas[killed].mooring.kill();
    churn.turn(&bed).await;
    churn.await_create(&bed, replicas).await;

    // It wakes with work in hand, after its successor has done more.
    let frozen = leader(replicas).await;
    replicas[frozen].mooring.signal(Signal::STOP);
    churn.turn(&bed).await;
    churn.await_create(&bed, replicas).await;
    replicas[frozen].mooring.signal(Signal::CONT);
    assert_eq!(
        replicas[frozen].mooring.process().wait().await.code(),
        Some(1)
    );

    let cut_off = leader(replicas).await;
    replicas[cut_off].proxy.stall_requests(true);
    churn.turn(&bed).await;
    assert_eq!(
        replicas[cut_off].mooring.process().wait().await.code(),
        Some(1)
    );
    replicas[cut_off].proxy.stall_requests(false);
    churn.await_create(&bed, replicas).await;

    // What a stalled watch held back is lost when it expires, so only a new list can show it.
    let watcher = leader(replicas).await;
    replicas.iter().for_each(|it| it.proxy.stall_watches(true));
    churn.turn(&bed).await;
    replicas.iter().for_each(|it| it.proxy.expire_watches(true));
    // Nothing is started again here: the leader must catch up by itself.
    churn.await_create(&bed, &mut []).await;
    replicas[watcher].mooring.process().assert_running();
    for Replica { proxy, .. } in replicas.iter() {
        proxy.stall_watches(false);
        proxy.expire_watches(false);
    }

    replicas
        .iter_mut()
        .for_each(|it| it.proxy.refuse_connections(true));
    churn.turn(&bed).await;
    replicas
        .iter_mut()
        .for_each(|it| it.proxy.refuse_connections(false));
    churn.await_create(&bed, replicas).await;

    bed.plane.alter().restart_api_server().await;
    bed.admin = bed.plane.admin().await;
    churn.turn(&bed).await;

    tokio::select! {
        () = assert_converges(&bed, &mut churn) => {}
        () = keep_running(replicas) => {}
    }
}

async fn keep_running(replicas: &mut [Replica]) {
    loop {
        supervise(replicas);
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    }
}

async fn assert_converges(bed: &Bed, churn: &mut Churn) {
    let mut living: Vec<_> = churn.services.iter().map(String::as_str).collect();
    living.insert(0, "anchor");
    for name in &living {
        bed.has_backends(name, &[NODE_IP, churn.node.as_ref().unwrap()])
            .await;
        let balancer = bed.settled(name).await;
        assert_eq!(
            bed.admin.wait_for_address(name).await,
            balancer["external_addresses"][0]
        );
    }
    let last_name = format!("anchor-{}", churn.turns);
    bed.cloud_shows("anchor", "its last edit", |it| it["name"] == last_name)
        .await;
    eventually("the deleted Services to leave nothing", async || {
        for kind in ["svc", "l4b"] {
            let objects = bed.admin.list(kind, "default").await;
            let names = objects.iter().map(|it| text(&it["metadata"]["name"]));
            let names: Vec<_> = names.filter(|name| *name != "kubernetes").collect();
            ensure!(names == living, "{kind}: {names:?}");
        }
        Ok(())
    })
    .await;
    assert_eq!(bed.cloud.balancers().len(), living.len());
    let created = bed
        .cloud
        .writes()
        .into_iter()
        .filter_map(|write| write.created);
    assert_eq!(created.count(), usize::from(churn.turns) + 1);
    assert!(churn.first_addresses.contains_key("anchor"));
    churn.check_addresses(bed).await;
}
