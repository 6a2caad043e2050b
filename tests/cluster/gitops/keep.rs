//! Ways in which a balancer and its address outlast an object, a cluster, or a mistake.

use anyhow::ensure;
use mooring_e2e::cases;
use mooring_e2e::control_plane::{Plane, fixtures};
use mooring_e2e::serverscom::{OldCcmPort, Server};
use mooring_e2e::wait::{DEADLINE, eventually, eventually_within};
use serde_json::{Value, json};

use super::health::verdicts;
use super::support::*;

const RETAIN: (&str, &str) = ("deletion-policy", "Retain");

cases!(a_retained_balancer_is_parked_and_regained:
    on_serverscom(serverscom()),
    on_local(local()),
);

async fn a_retained_balancer_is_parked_and_regained(builder: Builder<impl Inspect>) {
    let bed = builder.start().await;
    let key = "retaining/web";
    let first = bed.provision(&service(key, &[RETAIN])).await;
    let released = bed.admin.get("svc", key).await;
    bed.remove("svc", key).await;
    assert!(!points_at(&bed, &first.id, node_port(&released)));
    bed.admin.wait_until_gone("l4b", key).await;

    let backend = bed.apply(&node_port_service("retaining/backend")).await;
    let declared = fronting(key, "backend", json!({}));
    let (_, planned) = plan(&bed.mooring, &declared.to_string()).await;
    assert_eq!(outline(&planned, key), ["adopt", "change"]);
    assert_eq!(bed.provision(&declared).await, first);
    assert!(points_at(&bed, &first.id, node_port(&backend)));
    bed.remove("l4b", key).await;
    assert_eq!(running(&bed, &first.id), None);
    settle(&bed).await;
}

cases!(a_balancer_is_not_adopted_while_its_object_exists:
    on_serverscom(serverscom()),
    on_local(local()),
);

async fn a_balancer_is_not_adopted_while_its_object_exists(builder: Builder<impl Inspect>) {
    let bed = builder.start().await;
    let old = bed.provision(&service("renaming/old", &[RETAIN])).await;
    bed.apply(&fronting("renaming/new", "old", json!({"adoptID": old.id})))
        .await;
    bed.says("renaming/new", "Accepted", "it has an owner")
        .await;
    bed.remove("l4b", "renaming/new").await;
    settle(&bed).await;
}

cases!(trust_does_not_reach_what_another_namespace_retained:
    on_serverscom(serverscom()),
    on_local(local()),
);

async fn trust_does_not_reach_what_another_namespace_retained(builder: Builder<impl Inspect>) {
    let bed = builder.start().await;
    let old = bed.provision(&service("renaming/old", &[RETAIN])).await;
    bed.remove("svc", "renaming/old").await;
    bed.apply(&fronting(
        "importing/thief",
        "old",
        json!({"adoptID": old.id}),
    ))
    .await;
    bed.says("importing/thief", "Accepted", "it has an owner")
        .await;
    bed.remove("l4b", "importing/thief").await;
    assert!(running(&bed, &old.id).is_some());
    settle(&bed).await;
}

cases!(a_namespace_adopts_what_it_retained:
    on_serverscom(serverscom()),
    on_local(local()),
);

async fn a_namespace_adopts_what_it_retained(builder: Builder<impl Inspect>) {
    let bed = builder.start().await;
    let old = bed.provision(&service("renaming/old", &[RETAIN])).await;
    bed.remove("svc", "renaming/old").await;
    let renamed = service("renaming/web", &[("adopt-id", &old.id)]);
    assert_eq!(bed.provision(&renamed).await, old);
    settle(&bed).await;
}

cases!(one_commit_moves_a_balancer_from_a_service_to_a_declared_one:
    on_serverscom(serverscom()),
    on_local(local()),
);

async fn one_commit_moves_a_balancer_from_a_service_to_a_declared_one(
    builder: Builder<impl Inspect>,
) {
    let bed = builder.start().await;
    let old = bed.provision(&service("renaming/web", &[])).await;
    let shared = service("renaming/web", &[("balancer", "edge")]);
    let edge = fronting("renaming/edge", "web", json!({"adoptID": old.id}));
    let (_, planned) = plan(&bed.mooring, &format!("{shared}\n---\n{edge}")).await;
    assert_eq!(outline(&planned, "renaming/web"), [""; 0], "{planned:#}");
    assert_eq!(outline(&planned, "renaming/edge")[0], "adopt");
    bed.apply(&edge).await;
    bed.apply(&shared).await;
    assert_eq!(bed.serving("renaming/edge").await, old);
    assert_eq!(
        bed.admin.wait_for_address("renaming/web").await,
        old.address
    );
    settle(&bed).await;
}

fn make_by_hand(bed: &Bed<Server>) -> String {
    let node = bed.node(NODE).to_string();
    bed.cloud
        .insert_old_ccm_balancer("made-by-hand", &[OldCcmPort::tcp(80, 80)], &[&node])
}

async fn assert_not_imported(bed: &Bed<Server>, key: &str, id: &str, words: &str) {
    let before = bed.cloud.balancers();
    bed.apply(&service(key, &[("adopt-id", id)])).await;
    bed.says(key, "Accepted", words).await;
    bed.remove("svc", key).await;
    assert_eq!(bed.cloud.balancers(), before);
}

#[tokio::test]
async fn a_trusted_namespace_imports_a_balancer_that_nobody_owns() {
    let bed = serverscom().start().await;
    let id = make_by_hand(&bed);
    let before = bed.cloud.balancer(&id).unwrap();
    let imported = bed
        .provision(&service("importing/web", &[("adopt-id", &id)]))
        .await;
    assert_eq!(imported.id, id);
    assert_eq!(imported.address, before["external_addresses"][0]);
    settle(&bed).await;
}

#[tokio::test]
async fn another_namespace_imports_nothing() {
    let bed = serverscom().start().await;
    let id = make_by_hand(&bed);
    assert_not_imported(&bed, "guests/web", &id, "UntrustedNamespace").await;
    settle(&bed).await;
}

#[tokio::test]
async fn what_another_cluster_retained_is_not_imported() {
    let bed = serverscom().start().await;
    let id = make_by_hand(&bed);
    bed.cloud.edit_balancer(&id, |balancer| {
        balancer["labels"] = json!({"mooring.dev/cluster": "another", "mooring.dev/namespace": "importing", "mooring.dev/name": "old", "mooring.dev/retained": "true"});
    });
    assert_not_imported(&bed, "importing/foreign", &id, "it has an owner").await;
    settle(&bed).await;
}

#[tokio::test]
async fn a_mistyped_id_imports_and_creates_nothing() {
    let bed = serverscom().start().await;
    make_by_hand(&bed);
    assert_not_imported(&bed, "importing/typo", "absent", "no such balancer").await;
    settle(&bed).await;
}

cases!(a_restored_cluster_inherits_only_when_told:
    on_serverscom(serverscom()),
    on_local(local()),
);

async fn a_restored_cluster_inherits_only_when_told(builder: Builder<impl Inspect>) {
    let bed = builder.start().await;
    let (web, edge) = ("restoring/web", "restoring/edge");
    let named = service(web, &[("cloud-name", "restored-web")]);
    let originals = [
        bed.provision(&named).await,
        bed.provision(&fronting(
            edge,
            "web",
            json!({"cloudName": "restored-edge"}),
        ))
        .await,
    ];
    let old_service = bed.admin.get("svc", web).await;
    let backup = |live: Value| {
        let mut object =
            json!({"apiVersion": live["apiVersion"], "kind": live["kind"], "spec": live["spec"]});
        for field in ["name", "namespace", "labels", "annotations", "finalizers"] {
            object["metadata"][field] = live["metadata"][field].clone();
        }
        object
    };
    let former = bed.admin.get("ns", "kube-system").await;
    let former = text(&former["metadata"]["uid"]);

    let plane = Plane::take().await;
    let admin = plane.admin().await;
    admin.apply(&fixtures::node(NODE, bed.node(NODE))).await;
    admin.apply(&fixtures::namespace("restoring")).await;
    let restored = bed.mooring.replica().kubeconfig(plane.mooring_kubeconfig());
    let mut stranger = restored.replica().started().await;
    // The mirror and the declared balancer come before their Service.
    for key in [web, edge] {
        admin.apply(&backup(bed.admin.get("l4b", key).await)).await;
    }
    admin
        .wait_for_words("l4b", web, "Synced", "WaitingForService")
        .await;
    let mut new_service = named.clone();
    new_service["spec"]["ports"][0]["nodePort"] = json!(if node_port(&old_service) == 30001 {
        30002
    } else {
        30001
    });
    admin.apply(&new_service).await;
    for key in [web, edge] {
        admin
            .wait_for_words("l4b", key, "Accepted", "Conflict")
            .await;
    }
    let (_, planned) = plan(&stranger, "").await;
    assert!(
        planned["otherClusters"][former].as_u64() >= Some(2),
        "{planned:#}"
    );
    for (key, original) in [web, edge].iter().zip(&originals) {
        assert!(points_at(&bed, &original.id, node_port(&old_service)));
        assert_eq!(bed.serving(key).await, *original);
    }
    stranger.stop().await;

    let mut heir = restored.flag("inherit-from", former);
    let (_, planned) = plan(&heir, "").await;
    heir.start().await;
    for (key, original) in [web, edge].iter().zip(&originals) {
        assert_eq!(outline(&planned, key), ["adopt", "change"]);
        assert_eq!(Serving::wait_for(&admin, key).await, *original);
        bed.says(key, "Accepted", "OwnedElsewhere").await;
    }
    assert_eq!(admin.wait_for_address(web).await, originals[0].address);
    bed.remove("svc", web).await;
    bed.remove("l4b", edge).await;
    for original in &originals {
        assert!(points_at(&bed, &original.id, node_port(&new_service)));
    }
    let (code, planned) = plan(&heir, "").await;
    assert_eq!(code, 0, "{planned:#}");
    settle(&bed).await;
}

#[tokio::test]
async fn a_pause_stops_all_but_parking() {
    let bed = serverscom().start().await;
    let key = "pausing/edge";
    let backend = bed.apply(&node_port_service("pausing/backend")).await;
    let edge = bed.provision(&fronting(key, "backend", json!({}))).await;
    let writes = || {
        let writes = bed.cloud.writes().into_iter();
        writes
            .filter(|write| write.path.ends_with(&edge.id))
            .count()
    };
    let before = writes();
    let paused = json!({"paused": true, "algorithm": "RoundRobin"});
    bed.apply(&fronting(key, "backend", paused)).await;
    let change = "algorithm: RandomLeastConnections -> RoundRobin";
    let waiting = bed.says(key, "Synced", change).await;
    assert_eq!(verdicts(&waiting).await, "InProgress Suspended");
    let (code, planned) = plan(&bed.mooring, "").await;
    assert_eq!(
        (code, outline(&planned, key)),
        (2, vec!["Paused"]),
        "{planned:#}"
    );
    assert_eq!(writes(), before);

    bed.remove("svc", "pausing/backend").await;
    wait_until_parked(&bed, &edge.id, node_port(&backend)).await;
    let zone = &bed.cloud.balancer(&edge.id).unwrap()["upstream_zones"][0];
    assert_eq!(zone["method"], "random.least_conn");
    bed.admin.delete("l4b", key).await;
    bed.says(key, "Synced", "DeletionHeld").await;
    assert_eq!(writes(), before + 1);

    bed.admin
        .patch("l4b", key, &json!({"spec": {"paused": false}}))
        .await;
    bed.admin.wait_until_gone("l4b", key).await;
    assert_eq!(running(&bed, &edge.id), None);
    settle(&bed).await;
}

#[tokio::test]
async fn an_edit_in_the_console_is_put_back() {
    let bed = serverscom().start().await;
    let key = "drifting/web";
    let web = bed
        .provision(&service(key, &[("algorithm", "RoundRobin")]))
        .await;
    bed.cloud.edit_balancer(&web.id, |balancer| {
        balancer["upstream_zones"][0]["method"] = json!("least_conn");
        balancer["labels"]["team"] = json!("shop");
    });
    let change = "algorithm: LeastConnections -> RoundRobin";
    let event = bed.admin.wait_for_warning("svc", key, change).await;
    assert_eq!(event["reason"], "Drifted");
    let repaired = bed.cloud.balancer(&web.id).unwrap();
    assert_eq!(repaired["upstream_zones"][0]["method"], "round-robin");
    assert_eq!(repaired["labels"]["team"], "shop");
    settle(&bed).await;
}

#[tokio::test]
async fn a_balancer_deleted_in_the_console_is_made_again() {
    let bed = serverscom().start().await;
    let key = "vanishing/web";
    let lost = bed.provision(&service(key, &[])).await;
    bed.cloud.delete_balancer(&lost.id);
    bed.says(key, "Synced", "Missing").await;
    assert_eq!(bed.admin.wait_for_address(key).await, lost.address);
    let new = eventually_within(DEADLINE * 2, "another balancer", async || {
        let status = &bed.admin.get("l4b", key).await["status"];
        let address = status["addresses"][0].as_str().unwrap_or(&lost.address);
        ensure!(address != lost.address, "{status}");
        Ok(address.to_owned())
    })
    .await;
    let event = bed
        .admin
        .wait_for_warning("svc", key, "AddressChanged")
        .await;
    assert!(text(&event["message"]).contains(&lost.address), "{event}");
    eventually("the Service to show the new address", async || {
        ensure!(
            bed.admin.wait_for_address(key).await == new,
            "it has the old one"
        );
        Ok(())
    })
    .await;
    settle(&bed).await;
}

#[tokio::test]
async fn a_rename_keeps_the_balancer_while_the_watches_stall_past_the_grace() {
    let builder = serverscom().behind_proxy();
    let bed = builder.env("MOORING_DELETION_GRACE", "5s").start().await;
    let first = bed.provision(&service("web", &[])).await;
    // These put the new Service on the second page of the namespace's list.
    for number in 0..250 {
        let mut headless = fixtures::service(&format!("other-{number}"), &[80]);
        headless["spec"]["type"] = "ClusterIP".into();
        headless["spec"]["clusterIP"] = "None".into();
        bed.admin.apply(&headless).await;
    }
    bed.admin.delete("svc", "web").await;
    bed.reports("web", "Synced", "Deleting", "").await;
    bed.proxy().stall_watches(true);
    bed.apply(&service("www", &[("adopt-id", &first.id)])).await;
    eventually("the grace is extended", async || {
        let logs = bed.mooring.logs();
        ensure!(logs.contains("the watch on services is behind"), "{logs}");
        Ok(())
    })
    .await;
    bed.proxy().stall_watches(false);
    assert_eq!(bed.serving("www").await, first);
    bed.admin.wait_until_gone("l4b", "web").await;
}
