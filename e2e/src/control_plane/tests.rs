//! Tests of Mooring lean on these faults, so each is shown to take effect.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, WatchEvent, WatchParams};

use super::*;

#[tokio::test]
async fn the_proxy_relays_records_and_fails_on_demand() {
    let mut plane = ControlPlane::start_bare().await;
    let admin = plane.admin().await;
    let user = Objects::connect(&plane.mooring_kubeconfig()).await;
    let refusal = user.try_list("nodes", "").await.unwrap_err();
    assert!(refusal.to_string().contains(MOORING_USER), "{refusal}");
    plane.install_rbac(&[]).await;
    eventually("the chart's roles to apply", async || {
        Ok(user.try_list("nodes", "").await?)
    })
    .await;
    assert!(user.try_list("secrets", "").await.is_err());

    let mut proxy = FaultProxy::start(&plane.admin_kubeconfig()).await;
    let proxied = Objects::connect(&proxy.kubeconfig()).await;
    let node = proxied.apply(&fixtures::node("a", "127.0.0.2")).await;
    assert_eq!(condition(&node, "Ready")["status"], "True");
    let paths: Vec<_> = proxy.writes().into_iter().map(|write| write.path).collect();
    assert_eq!(paths, ["/api/v1/nodes/a"]);

    let nodes = Api::<Node>::all(proxied.client());
    let watch = async || {
        nodes
            .watch(&WatchParams::default(), "0")
            .await
            .unwrap()
            .boxed()
    };
    let mut events = watch().await;
    let event = events.try_next().await;
    assert!(matches!(event, Ok(Some(WatchEvent::Added(_)))), "{event:?}");
    proxy.stall_watches(true);
    admin.delete("node", "a").await;
    let pause = Duration::from_millis(300);
    assert!(tokio::time::timeout(pause, events.next()).await.is_err());
    proxy.stall_watches(false);
    let event = events.try_next().await;
    assert!(
        matches!(event, Ok(Some(WatchEvent::Deleted(_)))),
        "{event:?}"
    );

    proxy.expire_watches(true);
    assert!(events.next().await.is_none());
    let event = watch().await.try_next().await;
    assert!(matches!(event, Ok(Some(WatchEvent::Error(status))) if status.code == 410));

    proxy.delay_lists("nodes", pause);
    let began = Instant::now();
    proxied.list("nodes", "").await;
    assert!(began.elapsed() >= pause);

    proxy.refuse_connections(true);
    assert!(proxied.try_list("services", "").await.is_err());
    proxy.refuse_connections(false);
    admin.apply(&fixtures::service("web", &[80])).await;
    plane.restart_api_server().await;
    proxied
        .wait_for("svc", "web", "to outlive the restart", |_| true)
        .await;

    plane.start_controller_manager();
    admin.apply(&fixtures::namespace("shop")).await;
    admin.apply(&fixtures::service("shop/web", &[80])).await;
    plane
        .kubectl(&["delete", "namespace", "shop", "--wait=false"])
        .await
        .success();
    admin.wait_until_gone("svc", "shop/web").await;
}

#[tokio::test]
async fn a_plane_passes_on_without_the_last_tests_objects() {
    let plane = Plane::take().await;
    let (admin, kubeconfig) = (plane.admin().await, plane.admin_kubeconfig());
    let mut service = fixtures::service("shop/web", &[80]);
    service["metadata"]["finalizers"] = serde_json::json!(["example.com/held"]);
    admin.apply(&fixtures::namespace("shop")).await;
    admin.apply(&service).await;
    admin.apply(&fixtures::node("node-1", "10.0.0.1")).await;
    drop(plane);

    let plane = Plane::take().await;
    assert_eq!(plane.admin_kubeconfig(), kubeconfig);
    for (kind, key) in [("svc", "shop/web"), ("ns", "shop"), ("node", "node-1")] {
        assert_eq!(admin.find(kind, key).await, None);
    }
}
