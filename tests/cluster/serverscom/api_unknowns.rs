//! The API's description leaves questions open. The other tests get the forgiving answers, and
//! these the harsh ones.

use std::time::Duration;

use anyhow::ensure;
use mooring_e2e::cases;
use mooring_e2e::serverscom::ReplyOnlyFields::{self, Dropped, Refused};
use mooring_e2e::serverscom::Unknowns;
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use super::support::*;

const LIMIT: usize = 36_000;

/// With Mooring not yet started.
async fn harsh(reply_only_fields: ReplyOnlyFields) -> Bed {
    let bed = Bed::serverscom(MOORING).build().await;
    bed.cloud.configure(|config| {
        config.rate_limit = LIMIT;
        config.rate_window = Duration::from_secs(4);
        config.unknowns = Unknowns {
            reply_only_fields,
            refuse_while_busy: true,
            refuse_empty_upstreams: true,
            refuse_foreign_upstreams: true,
            list_lag: Duration::from_secs(2),
            updated_at_ignores_zones: true,
            shuffle_zones: true,
            active_while_deleting: true,
            omit_retry_after: true,
            refused_requests_count: true,
            reset_in_milliseconds: true,
        };
    });
    bed
}

#[tokio::test]
async fn a_throttled_create_is_reported_and_made_later() {
    let mut bed = harsh(Dropped).await;
    bed.admin.apply(&service("first", json!({}))).await;
    bed.mooring.spawn();
    eventually(
        "another client's requests to throttle Mooring",
        async || {
            bed.cloud.spend_budget(LIMIT);
            let events = bed.admin.events("svc", "first").await;
            ensure!(
                events.iter().any(|it| it["reason"] == "Throttled"),
                "{events:?}"
            );
            Ok(())
        },
    )
    .await;
    bed.cloud_shows("first", "made", |_| true).await;
}

cases!(a_balancer_is_changed_and_deleted_while_it_is_busy:
    doubtful_fields_dropped(Dropped),
    doubtful_fields_refused(Refused),
);

async fn a_balancer_is_changed_and_deleted_while_it_is_busy(fields: ReplyOnlyFields) {
    let mut bed = harsh(fields).await;
    bed.mooring.start().await;
    bed.admin.apply(&service("first", json!({}))).await;
    let created = bed.cloud_shows("first", "made", |_| true).await;
    bed.admin
        .annotate("svc", "first", "mooring.dev/algorithm", Some("roundrobin"))
        .await;
    let is_changed = |balancer: &Value| balancer["upstream_zones"][0]["method"] == "round-robin";
    assert_eq!(
        bed.cloud_shows("first", "changed", is_changed).await["id"],
        created["id"]
    );
    bed.remove_with_balancer("svc", "first").await;
    let done = bed
        .writes_to(&created)
        .into_iter()
        .filter(|write| write.acted);
    assert_eq!(
        done.map(|write| write.method).collect::<Vec<_>>(),
        ["PUT", "DELETE"]
    );
}

cases!(thresholds_that_are_not_taken_are_reported_and_not_sent_again:
    doubtful_fields_dropped(Dropped),
    doubtful_fields_refused(Refused),
);

async fn thresholds_that_are_not_taken_are_reported_and_not_sent_again(fields: ReplyOnlyFields) {
    let mut bed = harsh(fields).await;
    bed.mooring.start().await;
    let annotations = json!({"mooring.dev/health-check-threshold-healthy": "7"});
    let balancer = bed.serve(&service("picky", annotations)).await;
    bed.reports("picky", "Degraded", "NotApplied", "healthyThreshold is 3")
        .await;
    bed.await_inspection(&balancer).await;
    bed.settled("picky").await;
    assert!(bed.writes_to(&balancer).is_empty());
}

cases!(a_new_balancer_is_not_left_open_without_its_ranges:
    doubtful_fields_dropped(Dropped),
    doubtful_fields_refused(Refused),
);

async fn a_new_balancer_is_not_left_open_without_its_ranges(fields: ReplyOnlyFields) {
    let mut bed = harsh(fields).await;
    bed.mooring.start().await;
    let ranges = json!({"loadBalancerSourceRanges": ["203.0.113.0/24"]});
    bed.admin.apply(&service_with("closed", ranges)).await;
    if fields == Dropped {
        bed.reports("closed", "Ready", "SourceRangesNotEnforced", "")
            .await;
        assert!(is_parked(&bed.balancers_of("closed")[0]));
    } else {
        bed.reports("closed", "Ready", "CloudRejected", "acl_")
            .await;
        assert!(bed.balancers_of("closed").is_empty());
    }
    let service = bed
        .admin
        .wait_for_condition("svc", "closed", "Stalled", true)
        .await;
    assert!(ingress(&service).is_null(), "{service:#}");
    bed.remove_with_balancer("svc", "closed").await;
}

cases!(an_open_balancer_keeps_serving_but_is_not_ready:
    doubtful_fields_dropped(Dropped),
    doubtful_fields_refused(Refused),
);

async fn an_open_balancer_keeps_serving_but_is_not_ready(fields: ReplyOnlyFields) {
    let mut bed = harsh(fields).await;
    bed.mooring.start().await;
    let before = bed.serve(&service("open", json!({}))).await;
    let ranges = json!({"spec": {"loadBalancerSourceRanges": ["203.0.113.0/24"]}});
    bed.admin.patch("svc", "open", &ranges).await;
    let mirror = bed
        .reports("open", "Ready", "SourceRangesNotEnforced", "")
        .await;
    assert_eq!(mirror["status"]["addresses"], before["external_addresses"]);
    assert_eq!(
        bed.balancers_of("open")[0]["upstream_zones"],
        before["upstream_zones"]
    );
}
