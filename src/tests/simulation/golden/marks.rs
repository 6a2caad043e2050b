//! The stored marks of ownership on a balancer, a mirror and a Service, and the hold after a
//! take-over.

use mooring_e2e::serverscom::{OldCcmPort, old_ccm_default_name};

use super::*;
use crate::tests::simulation::kube::condition;

/// The hold after a take-over of the vendor's balancer for a Service with these annotations.
fn hold(annotations: Value) -> String {
    in_virtual_time(1, async {
        let cluster = Cluster::start().await;
        let name = old_ccm_default_name("kubernetes", SERVICE_UID);
        let ports = [OldCcmPort::tcp(80, 30080)];
        (cluster.cloud).insert_old_ccm_balancer(&name, &ports, &["10.1.0.1"]);
        cluster.add(&[web(annotations)]).await;
        text(&cluster.balancer()["labels"]["mooring.dev/hold"]).to_owned()
    })
}

#[test]
fn the_labels_of_a_balancer() {
    in_virtual_time(1, async {
        let cluster = Cluster::with(&[web(json!({}))]).await;
        let labels = json!({
            "mooring.dev/cluster": CLUSTER,
            "mooring.dev/namespace": "shop",
            "mooring.dev/name": "web",
        });
        assert_eq!(cluster.balancer()["labels"], labels);
    });
}

#[test]
fn the_labels_of_a_retained_balancer() {
    in_virtual_time(1, async {
        let edge = edge(json!({"deletionPolicy": "Retain"}));
        let cluster = Cluster::with(&[backend(), edge.clone()]).await;
        (cluster.site.kube()).delete(Kind::L4Balancer, &key_of(&edge));
        cluster.settle().await;
        let labels = json!({
            "mooring.dev/cluster": CLUSTER,
            "mooring.dev/namespace": "shop",
            "mooring.dev/name": "edge",
            "mooring.dev/retained": "true",
        });
        assert_eq!(cluster.balancer()["labels"], labels);
    });
}

#[test]
fn the_zones_of_a_parked_listener() {
    in_virtual_time(1, async {
        let balancer = Cluster::with(&[edge(json!({}))]).await.balancer();
        let (listener, pool) = (&balancer["vhost_zones"][0], &balancer["upstream_zones"][0]);
        assert_eq!(listener["description"], "parked by Mooring");
        assert_eq!([&listener["id"], &pool["id"]], ["k8s-nodes-80-tcp"; 2]);
        let ports: Vec<_> = items(&pool["upstreams"]).map(|it| &it["port"]).collect();
        assert_eq!(ports, [1]);
    });
}

#[test]
fn a_hold_on_the_proxy_protocol() {
    assert_eq!(
        hold(json!({"servers.com/proxy-protocol": "true"})),
        "6ce9e56d"
    );
    assert_eq!(hold(every_annotation()), "2e238dbf");
}

#[test]
fn the_label_finalizer_and_owner_of_a_mirror() {
    in_virtual_time(1, async {
        let mirror = Cluster::with(&[web(json!({}))]).await.object();
        let metadata = &mirror["metadata"];
        assert_eq!(key_of(&mirror), Key::new("shop", "web"));
        assert_eq!(metadata["labels"], json!({"mooring.dev/service": "web"}));
        assert_eq!(metadata["finalizers"], json!(["mooring.dev/cleanup"]));
        let owner = json!({"apiVersion": "v1", "kind": "Service", "name": "web", "uid": SERVICE_UID, "controller": true});
        assert_eq!(metadata["ownerReferences"], json!([owner]));
    });
}

#[test]
fn the_finalizer_of_a_service_without_a_class() {
    in_virtual_time(1, async {
        let cluster = Cluster::with(&[web(json!({}))]).await;
        let service = cluster.get(Kind::Service, &Key::new("shop", "web"));
        let finalizers = json!(["service.kubernetes.io/load-balancer-cleanup"]);
        assert_eq!(service["metadata"]["finalizers"], finalizers);
    });
}

#[test]
fn the_finalizer_of_a_declared_balancer() {
    in_virtual_time(1, async {
        let edge = Cluster::with(&[backend(), edge(json!({}))]).await.object();
        assert_eq!(
            edge["metadata"]["finalizers"],
            json!(["mooring.dev/cleanup"])
        );
    });
}

#[test]
fn the_types_of_the_conditions() {
    in_virtual_time(1, async {
        let refused = web(json!({"mooring.dev/algorithm": "fastest"}));
        let mirror = Cluster::with(&[refused]).await.object();
        for kind in ["Accepted", "Ready", "Synced", "Degraded", "Stalled"] {
            assert!(condition(&mirror, kind).is_object(), "{kind}: {mirror}");
        }
    });
}
