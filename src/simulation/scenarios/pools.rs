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
