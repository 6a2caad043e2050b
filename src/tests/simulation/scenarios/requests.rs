//! What is slow, failing or changing stays within its share of the requests.

use mooring_e2e::serverscom::OldCcmPort;

use super::*;

#[test]
fn slow_and_failed_balancers_delay_no_other() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        let broken = fleet.id("web-0");
        fleet.cloud.force_status(&broken, Some("error"));
        fleet.add_service("slow").await;
        fleet.cloud.hold_balancer(&fleet.id("slow"), true);
        fleet.add_service("stillborn").await;
        fleet.add_service("normal").await;
        let fail_each_start = || {
            if let Some(id) = fleet.balancer("stillborn").map(|_| fleet.id("stillborn")) {
                fleet.cloud.force_status(&id, Some("error"));
            }
        };
        until("the normal one", seconds(65), || {
            (
                fail_each_start(),
                fleet.reason("normal", "Ready") == "Serving",
            )
                .1
        })
        .await;
        for _ in 0..54 {
            fail_each_start();
            sleep(seconds(10)).await;
        }
        let creates = fleet
            .cloud
            .writes()
            .iter()
            .filter(|request| label(&request.json(), "name") == "stillborn")
            .count();
        assert_eq!(
            (creates, fleet.reason("stillborn", "Ready")),
            (4, json!("CloudFailed"))
        );
        assert_eq!(
            (fleet.id("web-0"), fleet.reason("web-0", "Ready")),
            (broken, json!("CloudFailed"))
        );

        fleet.cloud.take_requests();
        sleep(seconds(300)).await;
        let polls = fleet
            .cloud
            .requests()
            .iter()
            .filter(|request| request.path == "/load_balancers")
            .count();
        assert!(polls <= 20, "{polls} polls in five minutes");
        fleet.cloud.hold_balancer(&fleet.id("slow"), false);
        until("the slow one", seconds(100), || {
            fleet.reason("slow", "Ready") == "Serving"
        })
        .await;
    });
}

#[test]
fn a_changed_node_port_goes_out_first_when_the_budget_is_nearly_used() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 50, json!({})).await;
        fleet.cloud.spend_budget(fleet.cloud.remaining_budget() - 6);
        sleep(seconds(600)).await;
        assert_eq!(
            fleet.cloud.take_requests().len(),
            1,
            "only the request that learns of it"
        );
        let port = change_node_port(&fleet, "web-7");
        until("the update", seconds(2), || fleet.points_at("web-7", &port)).await;
        assert_eq!(fleet.cloud.requests().len(), 2, "a list and the update");
    });
}

#[test]
fn after_a_refusal_everything_pauses_and_a_change_takes_the_first_requests_that_return() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 50, json!({})).await;
        // Requests come back one each 20 s, from an hour after they were made.
        for _ in 0..30 {
            fleet.cloud.spend_budget(1);
            sleep(seconds(20)).await;
        }
        sleep(seconds(2_400)).await;
        fleet.cloud.spend_budget(fleet.cloud.remaining_budget());
        fleet.cloud.take_requests();
        let port = change_node_port(&fleet, "web-7");
        until("the status", seconds(2), || {
            fleet.reason("web-7", "Synced") == "Throttled"
        })
        .await;
        fleet.site.add_node(4);
        fleet.site.set_ready(&Key::new("", "node-0002"), false);
        sleep(seconds(400)).await;
        assert_eq!(fleet.cloud.take_requests().len(), 1, "only the refused one");
        // A new node is a user's change too, and would share the first requests.
        fleet
            .site
            .kube()
            .delete(Kind::Node, &Key::new("", "node-0004"));
        until("the update", seconds(300), || {
            fleet.points_at("web-7", &port)
        })
        .await;
        let log = fleet.cloud.requests();
        let update = log
            .iter()
            .position(|request| request.is_write() && request.acted)
            .unwrap();
        assert!(
            log[..update]
                .iter()
                .all(|request| request.path == "/load_balancers"),
            "{log:?}"
        );
    });
}

#[test]
fn a_healthy_balancer_is_never_written_and_a_failing_one_backs_off() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 2, json!({})).await;
        sleep(seconds(120)).await;
        let healthy = fleet.object("web-0");
        fleet.cloud.inject(When::update(), Fault::Status(500));
        fleet.annotate("web-1", "mooring.dev/algorithm", "RoundRobin");
        sleep(seconds(300)).await;
        assert_eq!(fleet.object("web-0"), healthy);
        let tries = fleet.cloud.writes();
        assert!((6..=10).contains(&tries.len()), "{} tries", tries.len());
        let requests = fleet.cloud.requests().len();
        assert!(requests <= 60, "{requests} requests, with the sweeps'");
        let message = condition(&fleet.object("web-1"), "Synced")["message"].clone();
        assert!(
            message
                .as_str()
                .unwrap()
                .contains(&tries.last().unwrap().correlation_id),
            "{message}"
        );
    });
}

#[test]
fn paused_balancers_with_changes_waiting_stay_within_the_background_share() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 20, json!({})).await;
        (0..20).for_each(|number| {
            fleet.annotate(&format!("web-{number}"), "mooring.dev/paused", "true")
        });
        fleet.site.add_node(4);
        until("the wait", seconds(30), || {
            fleet.reason("web-9", "Synced") == "Paused"
        })
        .await;
        sleep(seconds(30)).await;
        fleet.cloud.take_requests();
        sleep(seconds(3_600)).await;
        let requests = fleet.cloud.requests().len();
        assert!(requests <= 200, "{requests}");
    });
}

#[test]
fn services_that_cannot_be_served_cause_no_storm() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 0, json!({})).await;
        for number in 0..20 {
            let mut service = site::service(&format!("web-{number}"), &json!({}));
            service["spec"]["ports"][0]["protocol"] = "SCTP".into();
            fleet.site.kube().create(Kind::Service, service).unwrap();
        }
        sleep(seconds(30)).await;
        assert_eq!(fleet.reason("web-7", "Ready"), "NothingToServe");
        let version = fleet.site.kube().version();
        fleet.cloud.take_requests();
        sleep(seconds(3_600)).await;
        let requests = fleet.cloud.requests().len();
        assert!(requests <= 50, "{requests}");
        assert_eq!(fleet.site.kube().version(), version);
    });
}

#[test]
fn balancers_that_rest_in_a_conflict_share_the_periodic_list() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        let taken =
            fleet
                .cloud
                .insert_old_ccm_balancer("taken", &[OldCcmPort::tcp(80, 80)], &["10.9.0.1"]);
        fleet.cloud.edit_balancer(&fleet.id(WEB), |it| {
            it["labels"]["mooring.dev/cluster"] = "heir".into()
        });
        for (name, setting) in [
            ("named", "mooring.dev/cloud-name"),
            ("adopts", "mooring.dev/adopt-id"),
        ] {
            let service = site::service(name, &json!({setting: "taken"}));
            fleet.site.kube().create(Kind::Service, service).unwrap();
            fleet.shows(name, "False Conflict", 15).await;
        }
        fleet.shows(WEB, "False OwnedElsewhere", 60).await;
        fleet.cloud.take_requests();
        for turn in 1..=150 {
            for name in ["named", "adopts", WEB] {
                fleet.annotate(name, "mooring.dev/connection-limit", &turn.to_string());
            }
            fleet
                .site
                .kube()
                .edit(Kind::Node, &Key::new("", "node-0001"), |it| {
                    it["metadata"]["labels"]["turn"] = turn.to_string().into()
                });
            sleep(seconds(4)).await;
        }
        let requests = fleet.cloud.requests();
        let lists = requests
            .iter()
            .filter(|it| it.path == "/load_balancers")
            .count();
        assert!(lists <= 2, "{lists} lists in ten minutes");
        fleet.cloud.delete_balancer(&taken);
        fleet.shows("named", "True Serving", 400).await;
    });
}
