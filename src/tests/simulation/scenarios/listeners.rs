//! A listener is open only to the clients, and toward the node ports, that it should be.

use mooring_e2e::serverscom::ReplyOnlyFields;

use super::*;
use crate::api::names::EXCLUDE_LABEL;

#[test]
fn a_listener_for_a_restricted_service_is_parked_when_the_balancer_is_opened_wider() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 0, json!({})).await;
        let (kube, office) = (fleet.site.kube(), json!(["203.0.113.0/24"]));
        let mut admin = site::service("admin", &json!({"mooring.dev/balancer": "edge"}));
        admin["spec"]["loadBalancerSourceRanges"] = office.clone();
        kube.create(Kind::Service, admin).unwrap();
        let spec = json!({"listeners": [{"port": 80, "service": {"name": "admin", "port": 80}}], "sourceRanges": office});
        let edge = json!({"metadata": {"namespace": "shop", "name": "edge"}, "spec": spec});
        kube.create(Kind::L4Balancer, edge).unwrap();
        until("it serves", seconds(100), || {
            fleet.reason("edge", "Ready") == "Serving"
        })
        .await;
        assert!(fleet.points_at("edge", &json!(30_001)));
        kube.edit(Kind::L4Balancer, &Key::new("shop", "edge"), |edge| {
            edge["spec"]["sourceRanges"] = json!([])
        });
        until("it is parked", seconds(30), || {
            fleet.points_at("edge", &Value::Null)
        })
        .await;
    });
}

#[test]
fn a_released_port_is_parked_though_another_listener_names_a_server_that_has_gone() {
    for (paused, lingers) in [("false", false), ("true", false), ("true", true)] {
        in_virtual_time(1, async {
            let fleet = Fleet::of(3, 1, json!({})).await;
            let (kube, key) = (fleet.site.kube(), Key::new("shop", "web-0"));
            let ports = kube.get(Kind::Service, &key).unwrap()["spec"]["ports"].clone();
            kube.edit(Kind::Service, &key, |service| {
                service["spec"]["ports"] = json!([ports[0], {"port": 53, "protocol": "UDP"}])
            });
            sleep(seconds(30)).await;
            assert_eq!(open_ports(&fleet.balancer("web-0").unwrap()).len(), 2);
            fleet.annotate("web-0", "mooring.dev/paused", paused);
            fleet
                .cloud
                .configure(|config| config.unknowns.refuse_foreign_upstreams = true);
            fleet.cloud.remove_server(&fleet.servers[1]);
            kube.edit(Kind::Service, &key, |service| {
                service["spec"]["ports"] = ports.clone()
            });
            until("the refusal", seconds(30), || {
                fleet.cloud.writes().iter().any(|it| it.status == Some(422))
            })
            .await;
            let node = Key::new("", "node-0002");
            if lingers {
                kube.edit(Kind::Node, &node, |node| {
                    node["metadata"]["labels"][EXCLUDE_LABEL] = "".into()
                });
            } else {
                kube.delete(Kind::Node, &node);
            }
            until("the parking", seconds(60), || {
                fleet.points_at("web-0", &ports[0]["nodePort"])
            })
            .await;
        });
    }
}

#[test]
fn a_released_port_is_parked_while_a_pause_holds_a_removed_mark_up() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        let id = fleet.id("web-0");
        fleet.annotate("web-0", "mooring.dev/paused", "true");
        sleep(seconds(5)).await;
        fleet
            .cloud
            .edit_balancer(&id, |balancer| balancer["labels"] = json!({}));
        change_node_port(&fleet, "web-0");
        until("the parking", seconds(30), || {
            open_ports(&fleet.cloud.balancer(&id).unwrap()).is_empty()
        })
        .await;
    });
}

/// Found by seed 84678.
#[test]
fn a_balancer_whose_ranges_are_rejected_follows_its_nodes_unless_it_has_an_access_list() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        let kube = fleet.site.kube();
        (fleet.cloud).configure(|it| it.unknowns.reply_only_fields = ReplyOnlyFields::Refused);
        fleet.cloud.edit_balancer(&fleet.id(WEB), |balancer| {
            balancer["upstream_zones"][0]["upstreams"][0]["max_conns"] = 5.into()
        });
        kube.edit(Kind::Service, &key(WEB), |it| {
            it["spec"]["loadBalancerSourceRanges"] = json!(["203.0.113.0/24"])
        });
        fleet.site.add_node(4);
        until("the new node is used", seconds(600), || {
            fleet.pool(WEB).len() == 4
        })
        .await;
        fleet.shows(WEB, "False SourceRangesNotEnforced", 60).await;

        let office = json!(["203.0.113.0/25"]);
        fleet.cloud.edit_balancer(&fleet.id(WEB), |balancer| {
            balancer["vhost_zones"][0]["acl_allow"] = true.into();
            balancer["vhost_zones"][0]["acl_list"] = office.clone();
        });
        fleet.site.add_node(5);
        sleep(seconds(600)).await;
        let balancer = fleet.balancer(WEB).unwrap();
        assert_eq!(balancer["vhost_zones"][0]["acl_list"], office);
        assert_eq!(fleet.reason(WEB, "Synced"), "CloudRejected");
    });
}

/// Found by seed 67675.
#[test]
fn a_listener_leaves_a_node_port_that_falls_to_another_port_of_its_service() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 0, json!({})).await;
        let (kube, mut service) = (fleet.site.kube(), site::service("ingress", &json!({})));
        service["spec"]["type"] = "NodePort".into();
        kube.create(Kind::Service, service).unwrap();
        fleet.declare("edge", json!({"listeners": [listener(443, "ingress")]}));
        fleet.shows("edge", "True Serving", 200).await;
        kube.edit(Kind::Service, &key("ingress"), |service| {
            let old = service["spec"]["ports"][0]["nodePort"].clone();
            service["spec"]["ports"] = json!([
                {"port": 80, "protocol": "TCP", "nodePort": 31_000},
                {"port": 53, "protocol": "UDP", "nodePort": old},
            ]);
        });
        until("the new port", seconds(10), || {
            fleet.points_at("edge", &json!(31_000))
        })
        .await;
    });
}
