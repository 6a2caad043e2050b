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
