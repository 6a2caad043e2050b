//! No typo and no order of applying loses an address.

use super::*;
use crate::runtime::lock;

impl Fleet {
    /// Declares `front` with a listener for the Service, and with these fields in its spec.
    fn declare_front(&self, mut spec: Value) {
        let others = spec["listeners"].as_array().cloned().unwrap_or_default();
        spec["listeners"] = [listener(80, WEB)].into_iter().chain(others).collect();
        self.declare("front", spec);
    }

    async fn assert_keeps_serving_and_both_say(&self, reason: &str, words: &str) {
        self.annotate(WEB, "mooring.dev/balancer", "front");
        sleep(seconds(600)).await;
        assert!(self.cloud.writes().is_empty());
        assert_eq!(self.published(), 1);
        assert_eq!(self.reason("front", "Ready"), reason);
        let service = self.site.kube().get(Kind::Service, &key(WEB)).unwrap();
        let said = condition(&service, "Degraded")["message"].as_str().unwrap();
        assert!(said.contains(words), "{said}");
    }
}

#[test]
fn retain_on_a_mirror_keeps_the_balancer_whichever_object_is_deleted_first() {
    for mirror_first in [false, true] {
        in_virtual_time(1, async {
            let fleet = Fleet::of(3, 1, json!({})).await;
            let kube = fleet.site.kube();
            kube.edit(Kind::L4Balancer, &key(WEB), |mirror| {
                mirror["metadata"]["annotations"]["mooring.dev/deletion-policy"] = "Retain".into()
            });
            if mirror_first {
                kube.delete(Kind::L4Balancer, &key(WEB));
            }
            sleep(seconds(60)).await;
            kube.delete(Kind::Service, &key(WEB));
            until("the mirror goes", seconds(60), || {
                fleet.object(WEB).is_null()
            })
            .await;
            assert_ne!(label(&fleet.balancer(WEB).unwrap(), "retained"), "");
        });
    }
}

#[test]
fn a_service_keeps_its_balancer_while_adopt_id_is_an_unexpanded_variable() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        fleet.declare_front(json!({"adoptID": "${LB_ID}"}));
        (fleet.assert_keeps_serving_and_both_say("InvalidSetting", "${LB_ID}")).await;
    });
}

#[test]
fn a_service_keeps_its_balancer_while_adopt_id_names_none() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        fleet.declare_front(json!({"adoptID": "typo"}));
        (fleet.assert_keeps_serving_and_both_say("Conflict", "no such balancer")).await;
    });
}

#[test]
fn a_service_keeps_its_balancer_while_the_declared_one_is_not_permitted() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        let listeners = json!([{"port": 53, "nodePort": 30053}]);
        fleet.declare_front(json!({"adoptID": fleet.id(WEB), "listeners": listeners}));
        (fleet.assert_keeps_serving_and_both_say("UntrustedNamespace", "--trusted")).await;
    });
}

#[test]
fn a_services_balancer_goes_only_once_the_declared_one_serves() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        fleet.annotate(WEB, "mooring.dev/balancer", "front");
        fleet.declare_front(json!({}));
        until("its own goes", seconds(200), || {
            fleet.balancer(WEB).is_none()
        })
        .await;
        assert_eq!(fleet.reason("front", "Ready"), "Serving");
    });
}

#[test]
fn a_failed_parking_is_retried_while_a_stalled_watch_extends_the_grace() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        let kube = fleet.site.kube();
        (fleet.cloud).inject(When::update(), Fault::Status(503));
        kube.delete(Kind::Service, &key(WEB));
        sleep(seconds(5)).await;
        let stall_ends = Instant::now() + seconds(300);
        lock(&fleet.site.links.faults).watch_stalled_until = Some(stall_ends);
        (kube.create(Kind::Service, site::service("other", &json!({})))).unwrap();
        sleep(seconds(60)).await;
        assert!(!fleet.points_at(WEB, &Value::Null));
        fleet.cloud.clear_faults();
        until("it is parked", seconds(60), || {
            fleet.points_at(WEB, &Value::Null)
        })
        .await;
        tokio::time::sleep_until(stall_ends).await;
        until("it is deleted", seconds(10), || {
            fleet.balancer(WEB).is_none()
        })
        .await;
    });
}

/// Found by move seed 1826.
#[test]
fn a_rename_and_its_revert_keep_the_balancer_while_the_watch_holds_the_second_edit_back() {
    for prunes_first in [true, false] {
        in_virtual_time(1, async {
            let fleet = Fleet::of(3, 1, json!({})).await;
            let (kube, id) = (fleet.site.kube(), fleet.id(WEB));
            let renamed = site::service("www", &json!({"mooring.dev/adopt-id": id}));
            let original = site::service(WEB, &json!({}));
            for (old, new, manifest) in [(WEB, "www", renamed), ("www", WEB, original)] {
                let edit = |prunes| match prunes {
                    true => kube.delete(Kind::Service, &key(old)),
                    false => kube.create(Kind::Service, manifest.clone()).unwrap(),
                };
                edit(prunes_first);
                sleep(seconds(5)).await;
                lock(&fleet.site.links.faults).watch_stalled_until =
                    Some(Instant::now() + seconds(120));
                edit(!prunes_first);
                fleet.shows(new, "True Serving", 300).await;
                until("the old one goes", seconds(300), || {
                    fleet.object(old).is_null()
                })
                .await;
                assert_eq!(fleet.id(new), id, "{new}, pruning first: {prunes_first}");
            }
        });
    }
}
