//! The rows in which something happens to the cluster.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Service};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use mooring_e2e::serverscom::LoggedRequest;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout_at};

use crate::objects;
use crate::report::{Figure, Row, load};
use crate::workload::{
    BALANCERS, DEADLINE, MAX_NODES, NODES, PROVISIONING, SERVICE_PATH, Workload, breakdown,
};

/// The most entries that a page of a list holds.
const PAGE: usize = 100;

pub async fn register(binary: &str) -> Row {
    let mut bed = Workload::empty(binary).await;
    bed.bring_up(0).await;
    let untainted = |node: &Node| {
        let spec = node.spec.as_ref();
        spec.is_some_and(|spec| spec.provider_id.is_some() && spec.taints.is_none())
    };
    let (done, sent) = tokio::join!(
        first_passes(&bed, NODES, untainted),
        bed.register(0..NODES, Duration::from_secs(2))
    );
    let load = load();
    let requests = bed.settle(0).await;
    let wait = longest(done.iter().map(|(name, at)| *at - sent[name]));
    let first = sent.values().min().expect("a node");
    let spread = longest(sent.values().map(|at| *at - *first));
    Row {
        work: "200 dedicated servers register within 2 s, with no balancers",
        figures: vec![
            // The hosts, and the instances, since one of those could have the same name.
            count(&requests, 12).least(NODES / PAGE + 1),
            Figure::amount("longest time tainted, s", wait, 5.0),
        ],
        note: format!("{}; sent in {spread:.1} s; {load}", breakdown(&requests)),
    }
}

pub async fn create(binary: &str) -> Row {
    let mut bed = Workload::empty(binary).await;
    bed.add_working_nodes(NODES).await;
    bed.bring_up(0).await;
    let has_address = |service: &Service| {
        let status = service.status.as_ref();
        let ingress = status.and_then(|it| it.load_balancer.as_ref()?.ingress.as_ref()?.first());
        ingress.is_some_and(|ingress| ingress.ip.is_some())
    };
    let services = (0..BALANCERS).map(|index| objects::balanced_service(index, None));
    let (published, ()) = tokio::join!(
        first_passes(&bed, BALANCERS, has_address),
        bed.create_all(SERVICE_PATH, services)
    );
    let load = load();
    let requests = bed.settle(BALANCERS).await;
    bed.assert_serving(BALANCERS, NODES);
    let creates = requests.iter().filter(|request| request.created.is_some());
    let wait = longest(creates.map(|create| {
        let body = create.json();
        let name = body["labels"]["mooring.dev/name"].as_str();
        published[name.expect("a marked balancer")] - (create.at + PROVISIONING)
    }));
    Row {
        work: "100 Services created, each active after 60 s",
        figures: vec![
            count(&requests, 160).least(BALANCERS + 1),
            Figure::amount("longest from active to address, s", wait, 5.0),
        ],
        note: format!("{}; {load}", breakdown(&requests)),
    }
}

pub async fn join_fifty(binary: &str) -> Row {
    let bed = Workload::at_rest(binary, NODES, None).await;
    let nodes = NODES + 50;
    bed.register(NODES..nodes, Duration::from_secs(10)).await;
    let requests = bed.settle(BALANCERS).await;
    bed.assert_serving(BALANCERS, nodes);
    let least = BALANCERS + nodes.div_ceil(PAGE) + 1;
    Row {
        work: "50 nodes join within 10 s",
        figures: vec![count(&requests, 130).least(least)],
        note: breakdown(&requests),
    }
}

pub async fn join_one(binary: &str) -> Row {
    let bed = Workload::at_rest(binary, NODES, Some(MAX_NODES)).await;
    bed.register(NODES..NODES + 1, Duration::ZERO).await;
    let requests = bed.settle(BALANCERS).await;
    bed.assert_serving(BALANCERS, MAX_NODES);
    let (pools, address) = (bed.pools(), objects::node_ip(NODES).to_string());
    let touched = pools.iter().filter(|pool| pool.contains(&address)).count() / 2;
    assert!(touched > 0, "no balancer took the new node");
    Row {
        work: "one node joins, with maxNodes 16",
        // A search of the hosts, and one of the instances.
        figures: vec![count(&requests, 25).least(touched + 2)],
        note: breakdown(&requests),
    }
}

pub async fn restart(binary: &str) -> Row {
    let mut bed = Workload::at_rest(binary, NODES, None).await;
    bed.mooring.stop().await;
    bed.forget_requests();
    bed.mooring.start().await;
    sleep(Duration::from_secs(30)).await;
    let requests = bed.cloud.take_requests();
    bed.mooring.process().assert_running();
    bed.assert_serving(BALANCERS, NODES);
    let writes = requests.iter().filter(|it| it.is_write()).count();
    Row {
        work: "a restart, until 30 s after it is ready",
        figures: vec![
            count(&requests, 10).least(BALANCERS / PAGE),
            Figure::count("writes", writes, 0).least(0),
        ],
        note: breakdown(&requests),
    }
}

pub async fn delete(binary: &str) -> Row {
    let bed = Workload::at_rest(binary, NODES, None).await;
    bed.delete_services(BALANCERS).await;
    let requests = bed.settle(0).await;
    assert_eq!(bed.cloud.balancers().len(), 0, "balancers are left");
    let services = bed.admin.list("svc", "").await;
    let is_held = |service: &serde_json::Value| service["spec"]["type"] == "LoadBalancer";
    assert!(!services.iter().any(is_held), "Services are left");
    Row {
        work: "100 Services deleted",
        // Each is parked for the grace period, and then deleted.
        figures: vec![count(&requests, 230).least(2 * BALANCERS + 1)],
        note: breakdown(&requests),
    }
}

fn count(requests: &[LoggedRequest], at_most: usize) -> Figure {
    Figure::count("requests", requests.len(), at_most)
}

fn longest(waits: impl Iterator<Item = Duration>) -> f64 {
    waits.max().expect("a wait").as_secs_f64()
}

/// Watches until this many objects have passed the test, and says when each first did.
async fn first_passes<T>(
    bed: &Workload,
    count: usize,
    test: fn(&T) -> bool,
) -> BTreeMap<String, Instant>
where
    T: kube::Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let events = watcher(Api::<T>::all(bed.admin.client()), Default::default());
    let mut objects = std::pin::pin!(events.default_backoff().applied_objects());
    let mut passed = BTreeMap::new();
    let deadline = Instant::now() + DEADLINE;
    while passed.len() < count {
        let Ok(Some(object)) = timeout_at(deadline, objects.next()).await else {
            panic!("only {} of {count} were done in time", passed.len());
        };
        if let Some(object) = object.ok().filter(test) {
            passed.entry(object.name_any()).or_insert_with(Instant::now);
        }
    }
    passed
}
