//! From the vendor's CCM to Mooring, with balancers and Services as that CCM leaves them.

use jiff::{SignedDuration, Timestamp};
use mooring_e2e::cases;
use mooring_e2e::serverscom::{OldCcmPort, ReplyOnlyFields, old_ccm_default_name};
use serde_json::{Value, json};

use super::support::*;

pub const NAME: &str = "servers.com/load-balancer-name";
pub const PROXY: &str = "servers.com/proxy-protocol";
const RANGES: [&str; 1] = ["203.0.113.0/24"];

/// A Service and its balancer, before the address is published. The balancer is the younger.
pub async fn left_behind(bed: &Bed, mut service: Value) -> Value {
    service["metadata"]["finalizers"] = json!([UPSTREAM_FINALIZER]);
    let service = bed.admin.apply(&service).await;
    let metadata = &service["metadata"];
    let derived = old_ccm_default_name("prod", text(&metadata["uid"]));
    let name = metadata["annotations"][NAME].as_str().unwrap_or(&derived);
    let port = OldCcmPort {
        proxy_protocol: metadata["annotations"][PROXY] == "true",
        ..OldCcmPort::tcp(
            80,
            serde_json::from_value(service["spec"]["ports"][0]["nodePort"].clone()).unwrap(),
        )
    };
    let id = bed.cloud.insert_old_ccm_balancer(name, &[port], &[NODE_IP]);
    bed.cloud
        .edit_balancer(&id, |it| it["labels"] = json!({"team": "shop"}));
    shift_creation(bed, &id, 1);
    bed.cloud.balancer(&id).unwrap()
}

fn shift_creation(bed: &Bed, id: &str, minutes: i64) {
    bed.cloud
        .set_created_at(id, Timestamp::now() + SignedDuration::from_mins(minutes));
}

async fn named(bed: &Bed, name: &str) -> Value {
    left_behind(bed, service(name, json!({NAME: name}))).await
}

pub async fn publish(bed: &Bed, name: &str, balancer: &Value) {
    let ingress = json!([{"ip": balancer["external_addresses"][0]}]);
    bed.admin
        .patch_status("svc", name, &json!({"loadBalancer": {"ingress": ingress}}))
        .await;
}

/// With the vendor's arguments, and not yet started.
pub async fn prod() -> Bed {
    Bed::serverscom(MOORING)
        .flag("cluster-name", "prod")
        .mooring(|it| it.args(&["--allow-untagged-cloud"]))
        .build()
        .await
}

#[tokio::test]
async fn a_name_made_from_the_services_uid_is_proof() {
    let mut bed = prod().await;
    let before = left_behind(&bed, service("storefront", json!({PROXY: "true"}))).await;
    shift_creation(&bed, text(&before["id"]), -60);
    assert_adopted_in_place(&mut bed, "storefront", &before).await;
}

#[tokio::test]
async fn a_published_address_is_proof() {
    let mut bed = prod().await;
    let before = named(&bed, "storefront").await;
    publish(&bed, "storefront", &before).await;
    shift_creation(&bed, text(&before["id"]), -60);
    assert_adopted_in_place(&mut bed, "storefront", &before).await;
}

#[tokio::test]
async fn a_younger_balancer_with_the_services_ports_and_nodes_is_proof() {
    let mut bed = prod().await;
    let before = named(&bed, "storefront").await;
    assert_adopted_in_place(&mut bed, "storefront", &before).await;
}

#[tokio::test]
async fn a_namesake_that_is_older_than_the_service_is_left_alone() {
    let mut bed = prod().await;
    let balancer = named(&bed, "storefront").await;
    shift_creation(&bed, text(&balancer["id"]), -60);
    assert_left_alone(&mut bed, "storefront", &balancer).await;
}

#[tokio::test]
async fn a_namesake_with_another_node_port_is_left_alone() {
    let mut bed = prod().await;
    let balancer = named(&bed, "storefront").await;
    bed.cloud.edit_balancer(text(&balancer["id"]), |it| {
        it["upstream_zones"][0]["upstreams"][0]["port"] = json!(8080);
    });
    assert_left_alone(&mut bed, "storefront", &balancer).await;
}

#[tokio::test]
async fn a_namesake_with_other_nodes_is_left_alone() {
    let mut bed = prod().await;
    let balancer = named(&bed, "storefront").await;
    bed.cloud.edit_balancer(text(&balancer["id"]), |it| {
        it["upstream_zones"][0]["upstreams"][0]["ip"] = json!("10.7.0.1");
    });
    assert_left_alone(&mut bed, "storefront", &balancer).await;
}

#[tokio::test]
async fn another_clusters_mark_beats_every_proof() {
    let mut bed = prod().await;
    let balancer = named(&bed, "storefront").await;
    publish(&bed, "storefront", &balancer).await;
    bed.cloud.edit_balancer(text(&balancer["id"]), |it| {
it["labels"] = json!({"mooring.dev/cluster": "other", "mooring.dev/namespace": "a", "mooring.dev/name": "b"});
});
    assert_left_alone(&mut bed, "storefront", &balancer).await;
}

cases!(a_service_deleted_before_the_take_over_takes_its_balancer_along:
    known_by_its_uid(false),
    known_by_its_address(true),
);

async fn a_service_deleted_before_the_take_over_takes_its_balancer_along(is_named: bool) {
    let mut bed = prod().await;
    let balancer = if is_named {
        let balancer = named(&bed, "storefront").await;
        publish(&bed, "storefront", &balancer).await;
        balancer
    } else {
        left_behind(&bed, service("storefront", json!({}))).await
    };
    bed.admin.delete("svc", "storefront").await;
    bed.mooring.start().await;
    bed.admin.wait_until_gone("svc", "storefront").await;
    assert_eq!(bed.cloud.balancer(text(&balancer["id"])), None);
    assert_nothing_was_created(&bed);
}

#[tokio::test]
async fn a_proxy_setting_that_the_vendors_ccm_ignored_stays_off_until_it_is_edited() {
    let is_proxied = |balancer: &Value| balancer["vhost_zones"][0]["proxy_protocol"] == true;
    let (mut bed, name) = (prod().await, "storefront");
    let before = left_behind(&bed, service(name, json!({PROXY: "TRUE"}))).await;
    assert_adopted_in_place(&mut bed, name, &before).await;

    bed.mooring.restart().await;
    bed.set(name, "algorithm", "roundrobin").await;
    bed.add_node("node-2", "10.0.0.2", json!({})).await;
    let balancer = bed.has_backends(name, &[NODE_IP, "10.0.0.2"]).await;
    assert_eq!(balancer["upstream_zones"][0]["method"], "round-robin");
    assert!(!is_proxied(&balancer), "{balancer:#}");
    let object = bed.reports(name, "Degraded", "NotApplied", "PROXY").await;
    assert!(is(&object, "Ready"));
    assert_eq!(
        ingress(&bed.admin.get("svc", name).await)[0]["ipMode"],
        "VIP"
    );

    bed.admin.annotate("svc", name, PROXY, Some("true")).await;
    let balancer = bed.cloud_shows(name, "the header", is_proxied).await;
    assert_eq!(balancer["labels"]["team"], "shop");
    bed.reports(name, "Degraded", "AsRequested", "").await;
    assert_nothing_was_created(&bed);
}

cases!(a_take_over_sends_the_source_ranges_and_never_closes_the_listener:
    which_the_cloud_applies(ReplyOnlyFields::Honoured, "Serving"),
    which_the_cloud_ignores(ReplyOnlyFields::Dropped, "SourceRangesNotEnforced"),
    which_the_cloud_rejects(ReplyOnlyFields::Refused, "SourceRangesNotEnforced"),
);

async fn a_take_over_sends_the_source_ranges_and_never_closes_the_listener(
    fields: ReplyOnlyFields,
    reason: &str,
) {
    let (mut bed, name) = (prod().await, "storefront");
    bed.cloud
        .configure(|it| it.unknowns.reply_only_fields = fields);
    let ranged = service_with(name, json!({"loadBalancerSourceRanges": RANGES}));
    let before = left_behind(&bed, ranged).await;
    publish(&bed, name, &before).await;
    let plan = bed.mooring.run(&["plan"]).await.stdout;
    assert!(plan.contains(RANGES[0]), "{plan}");

    bed.mooring.start().await;
    bed.reports(name, "Ready", reason, "").await;
    bed.add_node("node-2", "10.0.0.2", json!({})).await;
    let balancer = bed.has_backends(name, &[NODE_IP, "10.0.0.2"]).await;
    let ranges = &balancer["vhost_zones"][0]["acl_list"];
    assert_eq!(
        *ranges == json!(RANGES),
        reason == "Serving",
        "{balancer:#}"
    );
    assert_eq!(
        bed.admin.wait_for_address(name).await,
        before["external_addresses"][0]
    );
    let port = |it: &Value| it["upstream_zones"][0]["upstreams"][0]["port"].clone();
    for write in &bed.writes_to(&before)[1..] {
        assert_eq!(port(&write.json()), port(&before));
    }
}

#[track_caller]
pub fn assert_nothing_was_created(bed: &Bed) {
    assert!(
        bed.cloud
            .writes()
            .iter()
            .all(|write| write.method != "POST")
    );
}

/// Starts Mooring.
async fn assert_left_alone(bed: &mut Bed, name: &str, balancer: &Value) {
    bed.mooring.start().await;
    bed.reports(name, "Accepted", "Conflict", name).await;
    bed.remove_with_balancer("svc", name).await;
    assert!(bed.writes_to(balancer).is_empty());
    assert_nothing_was_created(bed);
}

/// Starts Mooring.
async fn assert_adopted_in_place(bed: &mut Bed, name: &str, before: &Value) {
    bed.mooring.start().await;
    let after = bed.settled(name).await;
    for field in [
        "id",
        "external_addresses",
        "name",
        "vhost_zones",
        "upstream_zones",
    ] {
        assert_eq!(after[field], before[field], "{name}: {field}");
    }
    assert_eq!(after["labels"]["team"], "shop");
    assert_eq!(
        bed.admin.wait_for_address(name).await,
        before["external_addresses"][0]
    );
    let [write] = &bed.writes_to(before)[..] else {
        panic!("{name}: {:#?}", bed.writes_to(before));
    };
    assert_eq!(write.json(), json!({"labels": after["labels"]}));
    assert_nothing_was_created(bed);
}
