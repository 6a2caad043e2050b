//! The row of `kubectl get l4balancers` says whether a balancer is up, and if not, why.

use super::*;
use crate::api::names;

impl Fleet {
    fn revoke_token(&self) {
        self.cloud.configure(|config| config.tokens.clear());
    }

    fn edit_service(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        (self.site.kube()).edit(Kind::Service, &key(name), |it| edit(&mut it["spec"]));
    }

    fn exclude(&self, node: &str, value: &str) {
        self.site
            .kube()
            .edit(Kind::Node, &Key::new("", node), |node| {
                node["metadata"]["labels"][names::EXCLUDE_LABEL] = value.into();
            });
    }

    fn share(&self, service: &str) {
        let service = site::service(service, &json!({"mooring.dev/balancer": "front"}));
        self.site.kube().create(Kind::Service, service).unwrap();
    }
}

#[test]
fn a_revoked_token_shows_on_every_balancer_as_soon_as_one_needs_it() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 2, json!({})).await;
        fleet.revoke_token();
        fleet.exclude("node-0001", "true");
        fleet.shows(WEB, "True Unauthorized", 15).await;
        fleet.shows("web-1", "True Unauthorized", 15).await;
    });
}

#[test]
fn a_revoked_token_shows_while_nothing_changes_and_no_longer_once_it_is_replaced() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 20, json!({})).await;
        fleet.revoke_token();
        fleet.shows(WEB, "True Unauthorized", 60).await;
        let token = mooring_e2e::serverscom::TOKEN;
        fleet
            .cloud
            .configure(|config| config.tokens.push(token.into()));
        fleet.shows(WEB, "True Serving", 120).await;
    });
}

#[test]
fn a_failure_that_only_an_old_list_shows_leaves_ready_on_under_a_revoked_token() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        let id = fleet.id(WEB);
        fleet.cloud.force_status(&id, Some("error"));
        // A create lists the balancers, and this is the last list that can be read.
        fleet.add_service("api").await;
        fleet.cloud.force_status(&id, None);
        fleet.revoke_token();
        fleet.shows(WEB, "True Unauthorized", 60).await;
    });
}

#[test]
fn a_change_that_waits_for_requests_shows() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        fleet.cloud.spend_budget(fleet.cloud.remaining_budget());
        fleet.exclude("node-0001", "true");
        fleet.shows(WEB, "True Throttled", 15).await;
    });
}

#[test]
fn a_listener_on_a_released_port_is_not_ready() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        fleet.cloud.spend_budget(fleet.cloud.remaining_budget());
        change_node_port(&fleet, WEB);
        fleet.shows(WEB, "False WrongNodePort", 5).await;
    });
}

#[test]
fn a_balancer_whose_only_service_is_misspelt_is_not_ready_until_that_exists() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 0, json!({})).await;
        fleet.declare("front", json!({"listeners": [listener(80, "wbe")]}));
        let message = fleet.shows("front", "False NoBackends", 100).await;
        assert!(message.contains("Service wbe is missing"), "{message}");
        assert!(condition(&fleet.object("front"), "Stalled").is_null());
        fleet.share("wbe");
        fleet.shows("front", "True Serving", 30).await;
    });
}

#[test]
fn a_service_without_pods_shows_on_its_own_port_at_once_and_at_no_cost() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 0, json!({})).await;
        fleet.declare(
            "front",
            json!({"listeners": [listener(80, "a"), listener(81, "b")]}),
        );
        for name in ["a", "b"] {
            fleet.share(name);
            fleet.site.kube().set_pod(&key(name), "node-0001", true);
        }
        fleet.shows("front", "True Serving", 100).await;
        fleet.cloud.take_requests();
        fleet.site.kube().set_pod(&key("b"), "node-0001", false);
        let message = fleet.shows("front", "True NoEndpoints", 1).await;
        assert_eq!(message, "port 81/TCP of Service b: no pod is ready");
        assert!(fleet.cloud.requests().is_empty());
        sleep(seconds(1)).await;
        let degraded = |name| condition(&fleet.service(name), "Degraded")["reason"].clone();
        assert_eq!(
            [degraded("a"), degraded("b")],
            ["AsRequested", "NoEndpoints"]
        );
    });
}

#[test]
fn dead_backends_come_before_an_unsupported_setting_and_their_return_is_seen_soon() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 30, json!({"mooring.dev/client-timeout": "5"})).await;
        fleet.shows(WEB, "True NotApplied", 1).await;
        fleet.cloud.set_upstream_status("10.1.0.2", "offline");
        let message = fleet.shows(WEB, "True BackendsDown", 1_500).await;
        let down = "port 80/TCP of Service web-0: backends are down: node-0002; ";
        assert!(message.starts_with(down), "{message}");
        fleet.cloud.set_upstream_status("10.1.0.2", "online");
        fleet.shows(WEB, "True NotApplied", 900).await;
    });
}

#[test]
fn under_the_local_policy_only_a_node_with_a_pod_can_be_down() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(2, 1, json!({})).await;
        fleet.site.kube().set_pod(&key(WEB), "node-0001", true);
        fleet.edit_service(WEB, |spec| {
            spec["externalTrafficPolicy"] = "Local".into();
            spec["healthCheckNodePort"] = 31_000.into();
        });
        fleet.cloud.set_upstream_status("10.1.0.2", "offline");
        until("the check is read", seconds(400), || {
            fleet.object(WEB)["status"]["backends"]["summary"] == "1/2"
        })
        .await;
        assert_eq!(row(&fleet.object(WEB)), "True Serving");
        fleet.cloud.set_upstream_status("10.1.0.1", "offline");
        fleet.shows(WEB, "True BackendsDown", 400).await;
    });
}

#[test]
fn no_balancer_is_bought_until_a_node_can_be_used() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(2, 0, json!({})).await;
        fleet.exclude("node-0001", "");
        fleet.exclude("node-0002", "");
        fleet.add_services(1, &json!({}));
        let message = fleet.shows(WEB, "False NoBackends", 15).await;
        let cause = format!("2 for the label {}", names::EXCLUDE_LABEL);
        assert!(message.contains(&cause), "{message}");
        assert!(fleet.cloud.writes().is_empty());
        fleet.exclude("node-0002", "false");
        fleet.shows(WEB, "True Serving", 100).await;
    });
}

#[test]
fn a_service_with_ipv6_only_gets_a_warning_and_no_balancer() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(2, 0, json!({})).await;
        fleet.add_services(1, &json!({}));
        fleet.edit_service(WEB, |spec| spec["ipFamilies"] = json!(["IPv6"]));
        fleet.shows(WEB, "False NothingToServe", 5).await;
        sleep(seconds(60)).await;
        assert!(
            fleet
                .events("NothingToServe")
                .contains("IPv6 is not served")
        );
        assert!(fleet.cloud.writes().is_empty());
    });
}

#[test]
fn a_shared_address_is_a_proxy_unless_the_service_says_otherwise() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        fleet.declare(
            "front",
            json!({"listeners": [listener(8080, "a"), listener(80, "b")]}),
        );
        fleet.share("a");
        fleet.share("b");
        fleet.annotate("b", "mooring.dev/ip-mode", "vip");
        until("the addresses", seconds(100), || fleet.published() == 3).await;
        let mode =
            |name| fleet.service(name)["status"]["loadBalancer"]["ingress"][0]["ipMode"].clone();
        assert_eq!([WEB, "a", "b"].map(mode), ["VIP", "Proxy", "VIP"]);
    });
}

#[test]
fn a_rename_to_another_balancers_name_is_a_conflict() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 2, json!({})).await;
        let taken = fleet.balancer("web-1").unwrap()["name"].clone();
        fleet.annotate(WEB, "mooring.dev/cloud-name", taken.as_str().unwrap());
        let message = fleet.shows(WEB, "False Conflict", 15).await;
        assert!(message.contains(&fleet.id("web-1")), "{message}");
        assert!(fleet.cloud.writes().is_empty());
    });
}

#[test]
fn the_proxy_header_on_a_udp_port_gets_a_warning_and_the_update_says_what_changed() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({"mooring.dev/proxy-protocol": "true"})).await;
        let udp = json!({"port": 53, "protocol": "UDP"});
        fleet.edit_service(WEB, |spec| spec["ports"].as_array_mut().unwrap().push(udp));
        sleep(seconds(30)).await;
        assert!(
            fleet
                .events("ProxyProtocolOnUDP")
                .contains("proxy-protocol-ports")
        );
        let update = fleet.events("UpdatedLoadBalancer");
        assert!(update.contains("53/UDP"), "{update}");
    });
}

#[test]
fn a_corrected_conflict_gives_way_to_the_trouble_of_now() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({"mooring.dev/cloud-name": "taken"})).await;
        let second = site::service("second", &json!({"mooring.dev/cloud-name": "taken"}));
        fleet.site.kube().create(Kind::Service, second).unwrap();
        fleet.shows("second", "False Conflict", 15).await;
        sleep(seconds(10)).await;
        fleet.revoke_token();
        fleet.annotate("second", "mooring.dev/cloud-name", "free");
        fleet.shows("second", "False Unauthorized", 15).await;
        assert_eq!(fleet.reason("second", "Ready"), "Unauthorized");
        assert!(condition(&fleet.object("second"), "Stalled").is_null());
    });
}
