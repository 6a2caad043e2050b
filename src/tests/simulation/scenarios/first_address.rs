//! A first address is published as soon as it serves, whatever is waiting.

use super::*;

/// Makes a balancer in a minute, with a change every 5 s all the while.
async fn published_among(change: impl Fn(&Fleet, u16)) -> Fleet {
    let fleet = Fleet::of(3, 0, json!({})).await;
    fleet.add_service(WEB).await;
    for number in 4..17 {
        change(&fleet, number);
        sleep(seconds(5)).await;
    }
    fleet
}

#[test]
fn while_the_service_is_edited_faster_than_the_cloud_works() {
    in_virtual_time(1, async {
        let edit = |fleet: &Fleet, limit: u16| {
            fleet.annotate(WEB, "mooring.dev/connection-limit", &limit.to_string())
        };
        assert_eq!(published_among(edit).await.published(), 1);
    });
}

#[test]
fn while_nodes_keep_joining_and_it_is_ready_too() {
    in_virtual_time(1, async {
        let fleet = published_among(|fleet, number| drop(fleet.site.add_node(number))).await;
        assert_eq!(
            (fleet.published(), fleet.reason(WEB, "Ready")),
            (1, json!("Serving"))
        );
    });
}

#[test]
fn but_not_before_source_ranges_that_were_added_since() {
    in_virtual_time(1, async {
        let restrict = |fleet: &Fleet, _| {
            fleet.annotate(
                WEB,
                "service.beta.kubernetes.io/load-balancer-source-ranges",
                "203.0.113.0/24",
            )
        };
        let fleet = published_among(restrict).await;
        assert_eq!(fleet.published(), 0);
        // It has no clients yet, so one update closes it and adds the ranges, and the next opens it.
        until("the address", seconds(30), || fleet.published() == 1).await;
    });
}
