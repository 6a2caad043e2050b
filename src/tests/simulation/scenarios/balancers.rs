//! A balancer is kept, replaced or ended only as it should be.

use std::time::Duration;

use tokio::time::Instant;

use super::*;
use crate::{
    controllers::balancer::preview::{ObstacleKind, preview},
    runtime::lock,
};

#[test]
fn a_balancer_deleted_in_the_console_is_replaced_only_in_the_right_account() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        let address = fleet.object("web-0")["status"]["addresses"].clone();
        lock(&fleet.site.links.faults).wrong_account_until = Some(Instant::now() + seconds(900));
        until("the report", seconds(600), || {
            fleet.reason("web-0", "Synced") == "AccountUnproven"
        })
        .await;
        until("the recovery", seconds(1_800), || {
            fleet.reason("web-0", "Synced") == "UpToDate"
        })
        .await;
        assert_eq!(fleet.object("web-0")["status"]["addresses"], address);

        fleet.cloud.delete_balancer(&fleet.id("web-0"));
        let replaced = || {
            fleet.reason("web-0", "Ready") == "Serving"
                && fleet.object("web-0")["status"]["addresses"] != address
        };
        until("the replacement", seconds(300), replaced).await;
        assert!(
            fleet
                .site
                .kube()
                .events()
                .iter()
                .any(|event| event["reason"] == "AddressChanged" && event["type"] == "Warning")
        );
    });
}

#[test]
fn a_service_that_names_a_missing_balancer_gets_its_own_mirror_back() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        let id = fleet.id("web-0");
        fleet.annotate("web-0", "mooring.dev/balancer", "typo");
        fleet
            .site
            .kube()
            .delete(Kind::L4Balancer, &Key::new("shop", "web-0"));
        let port = change_node_port(&fleet, "web-0");
        until("it follows", seconds(30), || {
            fleet.points_at("web-0", &port)
        })
        .await;
        assert_eq!(fleet.id("web-0"), id);
    });
}

#[test]
fn a_service_that_leaves_for_another_class_loses_its_balancer_and_our_finalizer() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        let (kube, key) = (fleet.site.kube(), Key::new("shop", "web-0"));
        kube.edit(Kind::Service, &key, |service| {
            service["spec"]["type"] = "ClusterIP".into()
        });
        kube.edit(Kind::Service, &key, |service| {
            service["spec"]["type"] = "LoadBalancer".into();
            service["spec"]["loadBalancerClass"] = "example.com/other".into();
        });
        until("the mirror goes", seconds(30), || {
            fleet.object("web-0").is_null()
        })
        .await;
        assert!(fleet.cloud.balancers().is_empty());
        assert_eq!(
            kube.get(Kind::Service, &key).unwrap()["metadata"]["finalizers"],
            json!([])
        );
    });
}

#[test]
fn a_failed_balancer_is_still_sent_the_edit_that_may_fix_it() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        fleet.cloud.force_status(&fleet.id("web-0"), Some("error"));
        until("the report", seconds(60), || {
            fleet.reason("web-0", "Ready") == "CloudFailed"
        })
        .await;
        fleet.annotate("web-0", "mooring.dev/algorithm", "RoundRobin");
        until("the update", seconds(10), || {
            !fleet.cloud.writes().is_empty()
        })
        .await;
    });
}

#[test]
fn a_delete_that_was_held_back_checks_the_owner_again() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        let id = fleet.id("web-0");
        fleet
            .cloud
            .inject(When::delete().once(), Fault::Status(429));
        fleet
            .site
            .kube()
            .delete(Kind::Service, &Key::new("shop", "web-0"));
        until("the refusal", seconds(5), || {
            !fleet.cloud.writes().is_empty()
        })
        .await;
        fleet.cloud.edit_balancer(&id, |balancer| {
            balancer["labels"]["mooring.dev/cluster"] = "heir".into()
        });
        until("the finalizer is released", seconds(120), || {
            fleet.object("web-0").is_null()
        })
        .await;
        assert_eq!(fleet.id("web-0"), id);
    });
}

#[test]
fn a_mirror_deleted_before_its_balancer_is_listed_causes_no_twin() {
    for lag in [20, 100] {
        in_virtual_time(1, async {
            let fleet = Fleet::of(3, 0, json!({})).await;
            fleet
                .cloud
                .configure(|config| config.unknowns.list_lag = seconds(lag));
            fleet.add_service("web").await;
            fleet.site.kube().delete(Kind::L4Balancer, &key("web"));
            until("the address", seconds(200), || fleet.published() == 1).await;
            assert_eq!(fleet.cloud.writes().len(), 1);
        });
    }
}

#[test]
fn a_create_whose_reply_could_not_be_stored_leaves_no_orphan() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 0, json!({})).await;
        fleet
            .cloud
            .configure(|config| config.unknowns.list_lag = seconds(100));
        let links = std::sync::Arc::downgrade(&fleet.site.links);
        let cut_off_kubernetes = move |write: String| {
            if write.starts_with("POST") {
                lock(&links.upgrade().unwrap().faults).loss = 1.0;
            }
        };
        assert!(
            fleet
                .site
                .links
                .observer
                .set(Box::new(cut_off_kubernetes))
                .is_ok()
        );
        fleet.add_service("web").await;
        sleep(seconds(2)).await;
        assert!(fleet.object("web")["status"]["id"].is_null());
        fleet.site.kube().delete(Kind::Service, &key("web"));
        lock(&fleet.site.links.faults).loss = 0.0;
        until("the object goes", seconds(200), || {
            fleet.object("web").is_null()
        })
        .await;
        assert_eq!(fleet.balancer("web"), None);
    });
}

#[test]
fn a_balancer_that_goes_while_a_plan_is_made_does_not_fail_the_plan() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        let context = fleet.site.context().unwrap();
        fleet.cloud.delete_balancer(&fleet.id("web-0"));
        let plan = preview(&context).await.unwrap();
        assert_eq!(plan.inventory.iter().count(), 1, "the list is older");
        let obstacles = &plan.forecasts[&Key::new("shop", "web-0")].obstacles;
        let kinds: Vec<_> = obstacles.iter().map(|it| it.kind).collect();
        assert_eq!(kinds, [ObstacleKind::Waiting], "{obstacles:?}");
    });
}

#[test]
fn a_service_that_is_stripped_of_its_finalizer_and_deleted_at_once_leaves_nothing() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        let (kube, key) = (fleet.site.kube(), Key::new("shop", "web-0"));
        kube.edit(Kind::Service, &key, |service| {
            service["metadata"]["finalizers"] = json!([])
        });
        kube.delete(Kind::Service, &key);
        assert_eq!(kube.get(Kind::Service, &key), None);
        until("the mirror goes", seconds(30), || {
            fleet.object("web-0").is_null()
        })
        .await;
        assert!(fleet.cloud.balancers().is_empty());
    });
}

#[test]
fn a_mirror_that_is_deleted_first_puts_a_removed_mark_back() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        let id = fleet.id("web-0");
        fleet.cloud.rename_balancer(&id, "renamed");
        fleet
            .cloud
            .edit_balancer(&id, |balancer| balancer["labels"] = json!({}));
        fleet
            .site
            .kube()
            .delete(Kind::L4Balancer, &Key::new("shop", "web-0"));
        sleep(seconds(120)).await;
        assert_eq!(fleet.object("web-0")["status"]["id"], id);
        assert_eq!(fleet.cloud.balancers().len(), 1);
    });
}

#[test]
fn a_list_from_the_wrong_account_is_not_made_good_by_proof_of_the_right_one() {
    for tenths in 0..40 {
        in_virtual_time(tenths, async {
            let mut fleet = Fleet::of(3, 1, json!({})).await;
            let (kube, key) = (fleet.site.kube(), Key::new("shop", "web-0"));
            // As after a restore: only the mark leads to the balancer.
            kube.edit(Kind::L4Balancer, &key, |mirror| {
                mirror["status"] = json!({})
            });
            let until = Instant::now() + Duration::from_millis(tenths * 100);
            lock(&fleet.site.links.faults).wrong_account_until = Some(until);
            fleet.site.start();
            sleep(seconds(30)).await;
            assert_eq!(
                fleet.cloud.balancers().len(),
                1,
                "after {tenths} tenths of a second"
            );
            assert_eq!(fleet.reason("web-0", "Ready"), "Serving");
        });
    }
}

#[test]
fn a_setting_in_a_place_where_it_has_no_effect_gets_a_warning() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        let kube = fleet.site.kube();
        kube.edit(Kind::L4Balancer, &Key::new("shop", "web-0"), |mirror| {
            mirror["spec"]["maxNodes"] = 1.into()
        });
        let annotations = json!({"mooring.dev/balancer": "edge", "mooring.dev/paused": "true"});
        kube.create(Kind::Service, site::service("api", &annotations))
            .unwrap();
        let spec = json!({"listeners": [{"port": 80, "service": {"name": "api", "port": 80}}]});
        let edge = json!({"metadata": {"namespace": "shop", "name": "edge"}, "spec": spec});
        kube.create(Kind::L4Balancer, edge).unwrap();
        for words in [
            "spec.maxNodes on the mirror is reverted",
            "mooring.dev/paused of Service api does not apply",
        ] {
            let says = |event: &Value| event["message"].as_str().unwrap().contains(words);
            until(words, seconds(30), || kube.events().iter().any(says)).await;
        }
    });
}

#[test]
fn an_unlisted_balancer_is_not_given_up_on_a_404_from_the_wrong_account() {
    for switch in (59_000..66_000).step_by(50) {
        in_virtual_time(1, async {
            let fleet = Fleet::of(1, 0, json!({})).await;
            fleet
                .cloud
                .configure(|config| config.unknowns.list_lag = seconds(100));
            fleet.add_service("web").await;
            sleep(Duration::from_millis(switch)).await;
            lock(&fleet.site.links.faults).wrong_account_until = Some(Instant::now() + seconds(20));
            sleep(seconds(10)).await;
            assert_eq!(
                fleet.object("web")["status"]["id"],
                fleet.id("web"),
                "at {switch} ms"
            );
        });
    }
}

#[test]
fn a_neighbour_with_a_balancers_default_name_does_not_block_it() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        let (kube, key) = (fleet.site.kube(), Key::new("shop", "edge"));
        let spec = json!({"listeners": [{"port": 80, "service": {"name": "web-0", "port": 80}}]});
        let edge = json!({"metadata": {"namespace": "shop", "name": "edge"}, "spec": spec});
        let serves = || fleet.reason("edge", "Ready") == "Serving";
        kube.create(Kind::L4Balancer, edge.clone()).unwrap();
        until("it serves", seconds(100), serves).await;
        let name = fleet.balancer("edge").unwrap()["name"].take();
        kube.delete(Kind::L4Balancer, &key);
        fleet.annotate("web-0", "mooring.dev/cloud-name", name.as_str().unwrap());
        until("the name has moved", seconds(60), || {
            fleet.object("edge").is_null() && fleet.balancer("web-0").unwrap()["name"] == name
        })
        .await;
        kube.create(Kind::L4Balancer, edge).unwrap();
        until("it serves again", seconds(100), serves).await;
    });
}

#[test]
fn a_create_does_not_follow_the_token_into_another_account() {
    for switch in (0..400).step_by(10) {
        in_virtual_time(1, async {
            let fleet = Fleet::of(1, 1, json!({})).await;
            let (kube, links) = (fleet.site.kube(), &fleet.site.links);
            kube.create(Kind::Service, site::service("api", &json!({})))
                .unwrap();
            sleep(Duration::from_millis(switch)).await;
            lock(&links.faults).wrong_account_until = Some(Instant::now() + seconds(20));
            until("the address", seconds(200), || fleet.published() == 2).await;
            assert!(links.wrong_account.writes().is_empty(), "at {switch} ms");
        });
    }
}

/// Found by seed 78335.
#[test]
fn an_unseen_balancer_of_a_deleted_service_is_reported_to_the_next_of_its_name() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 0, json!({})).await;
        fleet
            .cloud
            .configure(|config| config.unknowns.list_lag = seconds(300));
        fleet
            .cloud
            .inject(When::create().times(1), Fault::DropAfterActing);
        fleet.add_service("web").await;
        let unseen = fleet.id("web");
        fleet.site.kube().delete(Kind::Service, &key("web"));
        until("the object goes", seconds(100), || {
            fleet.object("web").is_null()
        })
        .await;
        fleet.add_service("web").await;
        let message = fleet.shows("web", "True NotApplied", 900).await;
        assert!(
            message.contains(&format!("{unseen} is a duplicate")),
            "{message}"
        );
    });
}
