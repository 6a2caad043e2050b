//! Where an address costs nothing, it is kept for its owner.

use mooring_e2e::control_plane::fixtures;
use mooring_e2e::net::LoopbackNet;
use serde_json::json;

use super::support::*;

#[tokio::test]
async fn a_service_that_is_applied_again_renamed_or_reverted_has_its_address() {
    let bed = local().nodes(&[NODE]).deletion_grace().start().await;
    let first = bed.provision(&service("web", &[])).await;
    let is_the_same = async |key| {
        let serving = bed.serving(key).await;
        assert_eq!(
            (&serving.id, &serving.address),
            (&first.id, &first.address),
            "{key}"
        );
    };
    bed.remove("svc", "web").await;
    assert_eq!(running(&bed, &first.id), None);
    assert_ne!(
        bed.provision(&service("other", &[])).await.address,
        first.address
    );
    let (_, forecast) = plan(&bed.mooring, &service("web", &[]).to_string()).await;
    assert_eq!(entry(&forecast["reserved"], "default/web")["id"], first.id);
    let create = &entry(&forecast["objects"], "default/web")["steps"][0];
    assert_eq!(create["addresses"], json!([first.address]));
    bed.apply(&service("web", &[])).await;
    is_the_same("web").await;

    let (web, www) = (
        service("web", &[]),
        service("www", &[("adopt-id", &first.id)]),
    );
    for prunes_first in [true, false] {
        for (old, new, manifest) in [("web", "www", &www), ("www", "web", &web)] {
            if !prunes_first {
                bed.apply(manifest).await;
                bed.says(new, "Ready", &first.id).await;
            }
            bed.remove("svc", old).await;
            bed.apply(manifest).await;
            is_the_same(new).await;
        }
    }
}

#[tokio::test]
async fn a_pinned_address_goes_to_another_namespace_only_once_it_is_pruned() {
    let pool = LoopbackNet::unused();
    let address = pool.address(7).to_string();
    let bed = local()
        .nodes(&[NODE])
        .flag("local-address-pool", pool.cidr())
        .start()
        .await;
    bed.admin.apply(&fixtures::namespace("blog")).await;
    let pinned = |key| service(key, &[("addresses", &address)]);
    bed.provision(&pinned("web")).await;
    bed.remove("svc", "web").await;
    bed.apply(&pinned("blog/web")).await;
    bed.reports("blog/web", "Accepted", "Conflict", "is reserved until")
        .await;
    let output = bed.mooring.run(&["prune", "default/web", "--yes"]).await;
    assert!(output.success().contains(&address));
    assert_eq!(bed.serving("blog/web").await.address, address);
}

#[tokio::test]
async fn a_renamed_service_is_told_which_retained_balancer_has_its_address() {
    let pool = LoopbackNet::unused();
    let address = pool.address(7).to_string();
    let bed = local()
        .nodes(&[NODE])
        .flag("local-address-pool", pool.cidr())
        .start()
        .await;
    let pinned = |key| {
        service(
            key,
            &[("addresses", &address), ("deletion-policy", "Retain")],
        )
    };
    let id = bed.provision(&pinned("web")).await.id;
    bed.remove("svc", "web").await;
    bed.apply(&pinned("www")).await;
    let words =
        format!("retained from default/web: to use it, set adoptID (mooring.dev/adopt-id) to {id}");
    bed.reports("www", "Accepted", "Conflict", &words).await;
    bed.set("www", "adopt-id", &id).await;
    assert_eq!(bed.serving("www").await.address, address);
}

#[tokio::test]
async fn services_keep_what_another_controller_gave_them_and_a_plan_foresees_it() {
    let pool = LoopbackNet::unused();
    let builder = local()
        .nodes(&[NODE])
        .flag("local-address-pool", pool.cidr());
    let mut bed = builder.build().await;
    let given = [
        ("b", 4),
        ("c", 3),
        ("d", 1),
        ("e", 2),
        ("tcp", 9),
        ("udp", 9),
    ];
    let given = given.map(|(name, last)| (name, pool.address(last).to_string()));
    bed.apply(&service("a", &[])).await;
    for (name, address) in &given {
        bed.apply(&service(name, &[])).await;
        let status = json!({"loadBalancer": {"ingress": [{"ip": address}]}});
        bed.admin.patch_status("svc", name, &status).await;
    }
    let (_, forecast) = plan(&bed.mooring, "").await;
    for (name, address) in &given[..5] {
        let object = entry(&forecast["objects"], &format!("default/{name}"));
        assert_eq!(
            object["steps"][0]["addresses"],
            json!([address]),
            "{object:#}"
        );
        assert_eq!(object["warnings"], json!([]));
    }
    assert_eq!(outline(&forecast, "default/udp"), ["Conflict"]);
    let both = "default/udp and default/tcp want one address: to share it";
    assert!(forecast.to_string().contains(both), "{forecast:#}");

    bed.admin.delete("svc", "udp").await;
    bed.mooring.start().await;
    for (name, address) in &given[..5] {
        assert_eq!(bed.serving(name).await.address, *address);
    }
    assert_eq!(bed.serving("a").await.address, pool.address(5).to_string());
}

#[tokio::test]
async fn verify_leaves_no_reservation() {
    let bed = local().nodes(&[NODE]).build().await;
    bed.mooring.run(&["verify", "--yes"]).await.success();
    assert!(bed.mooring.state_dir().join("balancers").exists());
    assert!(!bed.mooring.state_dir().join("reservations").exists());
}

#[tokio::test]
async fn a_service_keeps_showing_another_controllers_address_until_its_shared_balancer_comes() {
    let pool = LoopbackNet::unused();
    let address = pool.address(7).to_string();
    let builder = local().nodes(&[NODE]);
    let mut bed = builder
        .flag("local-address-pool", pool.cidr())
        .build()
        .await;
    bed.apply(&service("web", &[("balancer", "front")])).await;
    let status = json!({"loadBalancer": {"ingress": [{"ip": address}]}});
    bed.admin.patch_status("svc", "web", &status).await;
    bed.mooring.start().await;
    (bed.admin.wait_for_condition("svc", "web", "Ready", false)).await;
    let port = bed.admin.get("svc", "web").await["spec"]["ports"][0]["port"].take();
    let listeners = json!([{"port": port, "service": {"name": "web", "port": port}}]);
    let front = fixtures::l4balancer("front", json!({"listeners": listeners}));
    assert_eq!(bed.provision(&front).await.address, address);
}
