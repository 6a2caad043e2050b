//! Pools hold what can serve.

use super::*;

fn node(number: u16) -> Key {
    Key::new("", &format!("node-{number:04}"))
}

#[test]
fn a_node_that_karpenter_disrupts_leaves_the_pools() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        fleet.site.kube().edit(Kind::Node, &node(2), |it| {
            it["spec"]["taints"] =
                json!([{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}])
        });
        until("it leaves", seconds(5), || {
            fleet.pool(WEB).iter().eq(["10.1.0.1", "10.1.0.3"])
        })
        .await;
    });
}

impl Fleet {
    fn set_all_ready(&self, addresses: &BTreeSet<String>, ready: bool) {
        for address in addresses {
            let number = address.rsplit('.').next().unwrap().parse().unwrap();
            self.site.set_ready(&node(number), ready);
        }
    }

    /// Two of six nodes are used, and stop being Ready. Gives those two, once others serve.
    async fn with_stand_ins() -> (Self, BTreeSet<String>) {
        let fleet = Self::of(6, 1, json!({"mooring.dev/max-nodes": "2"})).await;
        let first = fleet.pool(WEB);
        fleet.set_all_ready(&first, false);
        until("others serve", seconds(5), || {
            fleet.pool(WEB).is_disjoint(&first)
        })
        .await;
        sleep(seconds(30)).await;
        fleet.cloud.take_requests();
        (fleet, first)
    }
}

#[test]
fn ready_nodes_stand_in_under_max_nodes_and_stay_through_a_recovery_and_a_restart() {
    in_virtual_time(1, async {
        let (mut fleet, first) = Fleet::with_stand_ins().await;
        assert_eq!(fleet.pool(WEB).len(), 2);
        fleet.set_all_ready(&first, true);
        sleep(seconds(60)).await;
        fleet.site.start();
        sleep(seconds(60)).await;
        assert!(fleet.cloud.writes().is_empty());
    });
}

#[test]
fn nothing_changes_under_max_nodes_while_no_node_is_ready() {
    in_virtual_time(1, async {
        let (fleet, _) = Fleet::with_stand_ins().await;
        (1..=6).for_each(|number| fleet.site.set_ready(&node(number), false));
        sleep(seconds(600)).await;
        assert!(fleet.cloud.writes().is_empty());
    });
}

impl Fleet {
    /// A Ready node that is no server of the account.
    fn add_stranger(&self) {
        let node = json!({
            "metadata": {"name": "a-stranger"},
            "status": {
                "addresses": [{"type": "InternalIP", "address": STRANGER}],
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
        self.site.kube().create(Kind::Node, node).unwrap();
    }

    async fn with_refused_stranger() -> Self {
        let fleet = Self::of(3, 20, json!({})).await;
        fleet
            .cloud
            .configure(|it| it.unknowns.refuse_foreign_upstreams = true);
        fleet.add_stranger();
        fleet.site.add_node(4);
        until("the others follow", seconds(30), || {
            fleet
                .cloud
                .balancers()
                .iter()
                .all(|it| pool_of(it).len() == 4)
        })
        .await;
        fleet
    }
}

const STRANGER: &str = "10.9.0.1";

#[test]
fn a_node_whose_address_the_cloud_refuses_is_left_out_and_named() {
    in_virtual_time(1, async {
        let fleet = Fleet::with_refused_stranger().await;
        fleet.add_service("new").await;
        fleet.shows("new", "True Serving", 70).await;
        fleet.shows(WEB, "True Serving", 1).await;
        assert!(
            fleet
                .events("NodeLeftOut")
                .contains("node a-stranger is left out")
        );
        let rejected = fleet.cloud.writes().iter().filter(|it| !it.acted).count();
        assert!(rejected <= 10, "{rejected}");
    });
}

#[test]
fn a_node_that_was_refused_returns_once_the_account_has_its_server() {
    in_virtual_time(1, async {
        let fleet = Fleet::with_refused_stranger().await;
        fleet.cloud.add_instance("a-stranger", STRANGER);
        until("it is used", seconds(400), || {
            fleet.pool(WEB).contains(STRANGER)
        })
        .await;
    });
}

#[test]
fn a_rejection_for_another_cause_costs_a_node_from_elsewhere_nothing() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        fleet.add_stranger();
        let bad = site::service("bad", &json!({"mooring.dev/location": "99"}));
        fleet.site.kube().create(Kind::Service, bad).unwrap();
        sleep(seconds(600)).await;
        assert_eq!(fleet.reason("bad", "Ready"), "CloudRejected");
        assert!(fleet.pool(WEB).contains(STRANGER) && fleet.events("NodeLeftOut").is_empty());
        let writes = fleet.cloud.writes().len();
        assert!(writes <= 12, "{writes}");
    });
}

impl Fleet {
    /// Eight of ten servers go, which is more than may be deleted at once.
    async fn with_servers_gone() -> Self {
        let fleet = Self::of(10, 1, json!({})).await;
        for number in 3..=10 {
            fleet
                .cloud
                .remove_server(&fleet.servers[usize::from(number) - 1]);
            fleet.site.set_ready(&node(number), false);
        }
        until("they leave", seconds(120), || fleet.pool(WEB).len() == 2).await;
        fleet
    }
}

#[test]
fn a_node_whose_server_seemed_gone_returns_once_it_is_ready() {
    in_virtual_time(1, async {
        let fleet = Fleet::with_servers_gone().await;
        let exists = |it: &u16| fleet.site.kube().get(Kind::Node, &node(*it)).is_some();
        let number = (3..=10).find(exists).unwrap();
        // Only the list shows that the server is gone.
        (fleet.cloud).inject(When::get("/hosts/*"), Fault::Status(500));
        fleet.site.set_ready(&node(number), true);
        until("it is used", seconds(400), || {
            fleet.pool(WEB).contains(&format!("10.1.0.{number}"))
        })
        .await;
    });
}

#[test]
fn nodes_whose_servers_are_gone_leave_the_pools_before_their_turn_to_be_deleted() {
    in_virtual_time(1, async {
        let fleet = Fleet::with_servers_gone().await;
        assert_eq!(fleet.site.kube().list(Kind::Node).len(), 5);
        assert!(
            fleet
                .events("NodeLeftOut")
                .contains("a server that is gone")
        );
    });
}

#[test]
fn under_max_nodes_a_quarter_may_be_not_ready_at_no_cost() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(8, 1, json!({"mooring.dev/max-nodes": "4"})).await;
        let first = |count| fleet.pool(WEB).into_iter().take(count).collect();
        let (one, two) = (first(1), first(2));
        fleet.set_all_ready(&one, false);
        sleep(seconds(120)).await;
        assert!(fleet.cloud.writes().is_empty());
        fleet.set_all_ready(&two, false);
        until("both give way", seconds(5), || {
            fleet.pool(WEB).is_disjoint(&two)
        })
        .await;
    });
}

#[test]
fn a_balancer_that_has_only_nodes_from_elsewhere_proves_nothing_against_them() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        fleet.add_stranger();
        let (kube, bad) = (fleet.site.kube(), Key::new("shop", "bad"));
        kube.edit(Kind::Node, &Key::new("", "a-stranger"), |it| {
            it["metadata"]["labels"] = json!({"role": "edge"})
        });
        let mut settings =
            json!({"mooring.dev/node-selector": "role=edge", "mooring.dev/location": "99"});
        kube.create(Kind::Service, site::service("bad", &settings))
            .unwrap();
        sleep(seconds(100)).await;
        assert_eq!(fleet.reason("bad", "Ready"), "CloudRejected");

        settings["mooring.dev/location"] = "1".into();
        kube.edit(Kind::Service, &bad, |it| {
            it["metadata"]["annotations"] = settings
        });
        fleet.shows("bad", "True Serving", 100).await;
        assert!(fleet.pool(WEB).contains(STRANGER) && fleet.events("NodeLeftOut").is_empty());
    });
}
