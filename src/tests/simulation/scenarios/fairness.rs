//! While requests are plentiful, nothing important waits, and no namespace can use them up.

use super::*;

impl Fleet {
    fn connection_limit(&self, name: &str) -> Value {
        self.balancer(name).unwrap()["upstream_zones"][0]["upstreams"][0]["max_conns"].clone()
    }
}

#[test]
fn a_balancer_that_keeps_changing_is_slowed_alone_and_ends_at_the_newest_wish() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 2, json!({})).await;
        for limit in 1..=1_800 {
            fleet.annotate(WEB, "mooring.dev/connection-limit", &limit.to_string());
            sleep(seconds(2)).await;
        }
        let requests = fleet.cloud.requests().len();
        assert!(requests <= 800, "{requests}");
        assert!(fleet.events("Slowed").contains("has used its share"));
        fleet.annotate("web-1", "mooring.dev/connection-limit", "7");
        until("the other's edit", seconds(2), || {
            fleet.connection_limit("web-1") == 7
        })
        .await;
        until("the newest wish", seconds(130), || {
            fleet.connection_limit(WEB) == 1_800
        })
        .await;
    });
}

#[test]
fn a_repair_that_waits_for_its_share_is_shown_until_it_is_made() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({"mooring.dev/connection-limit": "7"})).await;
        until("its share is used", seconds(7_200), || {
            let is_slowed = fleet.reason(WEB, "Synced") == "Slowed";
            if !is_slowed && fleet.connection_limit(WEB) == 7 {
                fleet.cloud.edit_balancer(&fleet.id(WEB), |it| {
                    it["upstream_zones"][0]["upstreams"][0]["max_conns"] = 8.into()
                });
            }
            is_slowed
        })
        .await;
        assert_eq!(fleet.connection_limit(WEB), 8);
        until("the repair", seconds(300), || {
            let is_repaired = fleet.connection_limit(WEB) == 7;
            assert!(is_repaired || fleet.reason(WEB, "Synced") != "UpToDate");
            is_repaired
        })
        .await;
    });
}

#[test]
fn a_local_udp_pool_follows_a_rollout() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(8, 1, json!({})).await;
        let kube = fleet.site.kube();
        let run_except = |absent: u8| {
            let nodes: Vec<_> = (1..=8).filter(|it| *it != absent).collect();
            let names: Vec<_> = nodes.iter().map(|it| format!("node-{it:04}")).collect();
            kube.set_pods(&key(WEB), &names, true);
            BTreeSet::from_iter(nodes.iter().map(|it| format!("10.1.0.{it}")))
        };
        run_except(0);
        kube.edit(Kind::Service, &key(WEB), |it| {
            it["spec"]["externalTrafficPolicy"] = "Local".into();
            it["spec"]["ports"][0]["protocol"] = "UDP".into();
        });
        for absent in (1..=8).flat_map(|node| [node, 0]) {
            sleep(seconds(15)).await;
            let wanted = run_except(absent);
            until("the pool follows", seconds(2), || fleet.pool(WEB) == wanted).await;
        }
    });
}

#[test]
fn the_reserve_goes_to_a_wrong_port_and_a_new_node_and_not_to_an_edit() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 2, json!({})).await;
        fleet
            .cloud
            .spend_budget(fleet.cloud.remaining_budget() - 50);
        sleep(seconds(60)).await;
        fleet.annotate(WEB, "mooring.dev/connection-limit", "7");
        fleet.shows(WEB, "False Throttled", 5).await;
        let port = change_node_port(&fleet, "web-1");
        fleet.site.add_node(4);
        until("the urgent work", seconds(3), || {
            fleet.points_at("web-1", &port) && fleet.taints() == 0
        })
        .await;
        sleep(seconds(600)).await;
        assert_ne!(fleet.connection_limit(WEB), 7);
        until("the edit", seconds(3_600), || {
            fleet.connection_limit(WEB) == 7
        })
        .await;
    });
}

#[test]
fn a_drain_that_waits_for_requests_says_so_and_names_max_nodes() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 2, json!({})).await;
        fleet.cloud.spend_budget(fleet.cloud.remaining_budget());
        let node = fleet.start_drain(1);
        sleep(seconds(15)).await;
        let waiting = fleet.drain_progress(&node).waiting;
        let names_the_cure = |why: &Option<String>| {
            why.iter()
                .any(|it| it.contains("request limit") && it.contains("maxNodes"))
        };
        assert!(
            waiting.len() == 2 && waiting.iter().all(|(_, why)| names_the_cure(why)),
            "{waiting:?}"
        );
    });
}

#[test]
fn rejected_creates_are_made_once_the_cloud_changes_its_mind() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 0, json!({})).await;
        fleet.cloud.inject(When::create(), Fault::Status(402));
        fleet.add_services(40, &json!({}));
        sleep(seconds(1_800)).await;
        let tries = fleet.cloud.writes().len();
        assert!(tries <= 20, "{tries}");
        assert!((0..40).all(|it| fleet.reason(&format!("web-{it}"), "Stalled") == "CloudRejected"));
        fleet.cloud.clear_faults();
        until("the addresses", seconds(1_400), || fleet.published() == 40).await;
    });
}
