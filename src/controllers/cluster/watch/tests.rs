use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use bytes::Bytes;
use futures::FutureExt;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::*;
use crate::{
    api::{objects::Node, spec::DeletionPolicy},
    controllers::cluster::Triggers,
    plan::world::Policy,
    providers::{self, DRIVERS},
    runtime::queue::Queue,
};

fn cache() -> Cache {
    let policy = Policy {
        capabilities: DRIVERS[0].capabilities,
        annotations: providers::annotations(),
        cluster: "one".into(),
        cluster_name: "kubernetes".into(),
        inherit_from: None,
        class: None,
        trusted_namespaces: Vec::new(),
        deletion_policy: DeletionPolicy::Delete,
        deletion_grace: std::time::Duration::ZERO,
        max_retained: None,
        tuning: Default::default(),
    };
    let trigger = || Queue::new("test").trigger();
    let triggers = Triggers {
        services: trigger(),
        balancers: trigger(),
        nodes: trigger(),
        lifecycle: trigger(),
        routes: Queue::new("test").trigger(),
    };
    Cache::new(policy, triggers)
}

/// An API server that lists no node. Its first watches stay open and silent, and the next reports a
/// node.
fn server(silent_watches: u32) -> Client {
    let watches = Arc::new(AtomicU32::new(0));
    let reply = move |request: Request<kube::client::Body>| {
        let node = json!({"metadata": {"name": "late", "resourceVersion": "2"}});
        let text = if !request.uri().to_string().contains("watch=true") {
            let has_told = watches.load(Ordering::Relaxed) > silent_watches;
            Some(
                json!({"metadata": {"resourceVersion": if has_told { "2" } else { "1" }}, "items": []}),
            )
        } else {
            (watches.fetch_add(1, Ordering::Relaxed) == silent_watches)
                .then(|| json!({"type": "ADDED", "object": node}))
        };
        let body = match text {
            Some(text) => Full::new(Bytes::from(format!("{text}\n"))).boxed(),
            None => BodyExt::boxed(StreamBody::new(stream::pending())),
        };
        std::future::ready(Ok::<_, Infallible>(Response::new(body)))
    };
    Client::new(tower::service_fn(reply), "default")
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_stalls_in_silence_is_replaced_and_catches_up() {
    let (cache, health) = (cache(), Health::default());
    let mut watch = pin!(follow::<Node>(&server(1), &cache, &health).count());
    for (seconds, nodes) in [(40, 0), (35, 1)] {
        let _ = timeout(Duration::from_secs(seconds), &mut watch).await;
        assert_eq!(cache.world().nodes.len(), nodes);
    }
    assert_eq!(health.liveness(), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn minutes_of_refused_connections_fail_the_liveness_probe_until_the_watch_catches_up() {
    let (cache, health) = (cache(), Health::default());
    let (server, back) = (server(0), Instant::now() + Duration::from_secs(600));
    let refusing = move |request| {
        let server = server.clone();
        async move {
            if Instant::now() < back {
                return Err(tower::BoxError::from("connection refused"));
            }
            Ok(server.send(request).await?)
        }
    };
    let client = Client::new(tower::service_fn(refusing), "default");
    let mut watch = pin!(follow::<Node>(&client, &cache, &health).count());
    for (seconds, alive, nodes) in [(599, false, 0), (65, true, 1)] {
        let _ = timeout(Duration::from_secs(seconds), &mut watch).await;
        assert_eq!(
            (health.liveness().is_ok(), cache.world().nodes.len()),
            (alive, nodes)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn watches_that_all_stall_fail_the_liveness_probe() {
    let (cache, health) = (cache(), Health::default());
    let watch = follow::<Node>(&server(u32::MAX), &cache, &health).count();
    let _ = timeout(Duration::from_secs(360), watch).await;
    let fault = health.liveness().unwrap_err();
    assert!(
        fault.contains("the watch on nodes has been silent"),
        "{fault}"
    );
}

#[tokio::test(start_paused = true)]
async fn versions_that_go_back_under_a_silent_watch_bring_a_new_list() {
    let (cache, version) = (cache(), Arc::new(AtomicU32::new(9)));
    let current = version.clone();
    let reply = move |request: Request<kube::client::Body>| {
        let metadata =
            json!({"name": "a", "resourceVersion": current.load(Ordering::Relaxed).to_string()});
        let list = json!({"metadata": metadata, "items": [{"metadata": metadata}]});
        let body = match request.uri().to_string().contains("watch=true") {
            true => BodyExt::boxed(StreamBody::new(stream::pending())),
            false => Full::new(Bytes::from(list.to_string())).boxed(),
        };
        std::future::ready(Ok::<_, Infallible>(Response::new(body)))
    };
    let client = Client::new(tower::service_fn(reply), "default");
    let mut lists = pin!(follow::<Node>(&client, &cache, &Health::default()));
    lists.next().await;
    assert!(
        timeout(Duration::from_secs(300), lists.next())
            .await
            .is_err()
    );
    version.store(5, Ordering::Relaxed);
    timeout(Duration::from_secs(31), lists.next())
        .await
        .unwrap();
    let world = cache.world();
    assert_eq!(
        world.nodes.values().next().unwrap().metadata.version(),
        Some(5)
    );
}

#[test]
fn the_watched_version_waits_for_a_whole_list_and_goes_back_with_one() {
    let (cache, mut progress) = (cache(), Progress::default());
    let node = |version: u64| -> Watched<Node> {
        let metadata = json!({"name": "a", "resourceVersion": version.to_string()});
        serde_json::from_value(json!({"metadata": metadata})).unwrap()
    };
    for (event, watched) in [
        (Event::Init, 0),
        (Event::InitApply(node(7)), 0),
        (Event::InitApply(node(3)), 0),
        (Event::InitDone, 7),
        (Event::Apply(node(8)), 8),
        (Event::Delete(node(9)), 9),
        (Event::Init, 0),
        (Event::InitApply(node(5)), 0),
        (Event::InitDone, 5),
    ] {
        store(&cache, &mut progress, event);
        let reaches = |it| cache.watch_reaches(Node::KIND, it).now_or_never().is_some();
        assert_eq!([watched, watched + 1].map(reaches), [true, false]);
    }
}
