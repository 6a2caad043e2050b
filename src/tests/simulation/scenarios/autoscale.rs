//! Nodes that only their managed cluster lists.

use super::*;
use crate::api::names;

const KIND: &str = "kubernetes-autoscale-node";

impl Fleet {
    fn register(&self, name: &str, id: &str) {
        let node = json!({
            "metadata": {"name": name},
            "spec": {
                "providerID": format!("serverscom://{KIND}/{id}"),
                "taints": [{"key": names::UNINITIALIZED_TAINT, "effect": "NoSchedule"}],
            },
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        });
        self.site.kube().create(Kind::Node, node).unwrap();
    }

    /// Adds the nodes `auto-1` and so on, waits until they are initialised, and gives their IDs.
    async fn scale_up(&self, count: u8) -> Vec<String> {
        let add = |number| {
            let name = format!("auto-{number}");
            let id = (self.cloud).add_cluster_node("c1", &name, format!("10.2.0.{number}"));
            self.register(&name, &format!("c1/{id}"));
            id
        };
        let ids = (1..=count).map(add).collect();
        until("they are initialised", seconds(15), || {
            (1..=count).all(|number| self.is_initialised(&format!("auto-{number}")))
        })
        .await;
        ids
    }

    fn node(&self, name: &str) -> Value {
        let node = self.site.kube().get(Kind::Node, &Key::new("", name));
        node.map_or(Value::Null, |node| Value::clone(&node))
    }

    fn is_initialised(&self, name: &str) -> bool {
        self.node(name)["spec"]["taints"] == json!([])
    }

    fn cluster_requests(&self) -> usize {
        let requests = self.cloud.requests().into_iter();
        requests
            .filter(|it| it.path.starts_with("/kubernetes_clusters"))
            .count()
    }
}

#[test]
fn a_node_gets_its_labels_and_addresses_and_takes_traffic() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(1, 1, json!({})).await;
        fleet.scale_up(1).await;
        let node = fleet.node("auto-1");
        let labels = &node["metadata"]["labels"];
        assert_eq!(labels["node.kubernetes.io/instance-type"], KIND);
        assert_eq!(labels["topology.kubernetes.io/region"], "AMS1");
        let addresses = json!([
            {"type": "Hostname", "address": "auto-1"},
            {"type": "InternalIP", "address": "10.2.0.1"},
        ]);
        assert_eq!(node["status"]["addresses"], addresses);
        until("it is a backend", seconds(60), || {
            let balancer = fleet.balancer("web-0").unwrap();
            balancer["upstream_zones"].to_string().contains("10.2.0.1")
        })
        .await;
    });
}

#[test]
fn many_nodes_share_the_pages_of_one_list() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(1, 0, json!({})).await;
        fleet.scale_up(150).await;
        assert!(
            fleet.cluster_requests() <= 5,
            "{:#?}",
            fleet.cloud.requests()
        );
    });
}

#[test]
fn a_cluster_without_such_nodes_never_asks_for_them() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(2, 1, json!({})).await;
        fleet.cloud.add_cluster_node("c1", "other", "10.2.0.1");
        fleet.site.add_node(3);
        fleet.cloud.remove_server(&fleet.servers[0]);
        fleet.site.set_ready(&Key::new("", "node-0001"), false);
        sleep(seconds(3_600)).await;
        assert!(fleet.is_initialised("node-0003") && fleet.node("node-0001").is_null());
        assert_eq!(fleet.cluster_requests(), 0);
    });
}

#[test]
fn one_node_proves_the_account_in_which_another_has_gone() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(0, 0, json!({})).await;
        let ids = fleet.scale_up(2).await;
        fleet.cloud.remove_server(&ids[0]);
        for name in ["auto-1", "auto-2"] {
            fleet.site.set_ready(&Key::new("", name), false);
        }
        sleep(seconds(600)).await;
        assert!(fleet.node("auto-1").is_null() && fleet.is_initialised("auto-2"));
    });
}

#[test]
fn a_refused_list_of_the_cluster_deletes_no_node() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(1, 0, json!({})).await;
        fleet.scale_up(1).await;
        let list = When::get("/kubernetes_clusters/c1/nodes");
        fleet.cloud.inject(list, Fault::Status(404));
        fleet.site.set_ready(&Key::new("", "auto-1"), false);
        sleep(seconds(600)).await;
        let mut requests = fleet.cloud.requests().into_iter();
        assert!(requests.any(|it| it.path.contains("/nodes/") && it.status == Some(200)));
        assert!(fleet.is_initialised("auto-1"));
    });
}

#[test]
fn mistyped_ids_hold_up_no_other_node() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(1, 0, json!({})).await;
        let typos = [("a", "c9/n1"), ("b", "n1"), ("c", "../n1"), ("d", "c1/n9")];
        typos.iter().for_each(|(name, id)| fleet.register(name, id));
        fleet.scale_up(1).await;
        assert!(typos.iter().all(|(name, _)| !fleet.is_initialised(name)));
    });
}

#[test]
fn a_host_that_its_managed_cluster_lists_too_is_not_ambiguous() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(1, 0, json!({})).await;
        fleet.scale_up(1).await;
        fleet.cloud.add_cluster_node("c1", "node-0002", "10.1.0.2");
        let id = fleet.site.add_node(2);
        sleep(seconds(15)).await;
        assert_eq!(
            fleet.node("node-0002")["spec"]["providerID"],
            format!("serverscom://dedicated-server/{id}")
        );
    });
}
