//! A Node goes only on proof.

use super::*;

#[test]
fn many_gone_servers_cost_one_question_for_each_node_that_is_deleted() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(41, 0, json!({})).await;
        for (number, id) in (2..).zip(&fleet.servers[1..]) {
            fleet.cloud.remove_server(id);
            fleet
                .site
                .set_ready(&Key::new("", &format!("node-{number:04}")), false);
        }
        sleep(seconds(1_000)).await;
        let requests = fleet.cloud.requests();
        let questions = requests.iter().filter(|it| it.path.starts_with("/hosts/"));
        let deleted = 41 - fleet.site.kube().list(Kind::Node).len();
        assert_eq!((questions.count(), deleted), (10, 10));
    });
}

#[test]
fn a_new_node_is_not_deleted_on_the_word_of_a_list_older_than_it() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(2, 0, json!({})).await;
        let (kube, key) = (fleet.site.kube(), Key::new("", "node-0003"));
        // This keeps the shared list warm.
        fleet.site.set_ready(&Key::new("", "node-0002"), false);
        sleep(seconds(100)).await;
        let id = fleet.site.add_node(3);
        fleet.site.set_ready(&key, false);
        let provider_id = json!(format!("serverscom://dedicated-server/{id}"));
        kube.edit(Kind::Node, &key, |node| {
            node["spec"]["providerID"] = provider_id
        });
        fleet
            .cloud
            .inject(When::get("/hosts/*"), Fault::Status(404));
        sleep(seconds(600)).await;
        assert_eq!(
            kube.get(Kind::Node, &key).unwrap()["spec"]["taints"],
            json!([])
        );
    });
}

#[test]
fn servers_on_the_third_page_are_found_and_a_broken_page_deletes_no_node() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(210, 0, json!({})).await;
        let (kube, key) = (fleet.site.kube(), Key::new("", "node-0210"));
        assert!(kube.get(Kind::Node, &key).unwrap()["spec"]["providerID"].is_string());
        fleet
            .cloud
            .inject(When::get("/hosts").page(2), Fault::Status(500));
        fleet.cloud.remove_server(&fleet.servers[209]);
        fleet.site.set_ready(&key, false);
        sleep(seconds(600)).await;
        assert!(kube.get(Kind::Node, &key).is_some());
        fleet.cloud.clear_faults();
        until("it goes", seconds(200), || {
            kube.get(Kind::Node, &key).is_none()
        })
        .await;
    });
}

#[test]
fn a_ready_node_whose_server_is_gone_leaves_the_pools_on_proof_and_stays_in_the_cluster() {
    in_virtual_time(1, async {
        let mut fleet = Fleet::of(3, 1, json!({})).await;
        let (kube, key) = (fleet.site.links.kube.clone(), Key::new("", "node-0002"));
        let question = When::get("/hosts/*");
        fleet.cloud.inject(question, Fault::Status(500));
        fleet.cloud.remove_server(&fleet.servers[1]);
        sleep(seconds(1_800)).await;
        assert_eq!(fleet.pool(WEB).len(), 3);
        assert_eq!(fleet.events("ServerGone"), "");

        fleet.cloud.clear_faults();
        let has_left = || !fleet.pool(WEB).contains("10.1.0.2");
        until("it leaves the pool", seconds(1_800), has_left).await;
        assert!(fleet.events("ServerGone").contains("delete this Node"));
        fleet.cloud.take_requests();
        fleet.site.start();
        sleep(seconds(30_000)).await;
        assert_eq!((fleet.cloud.writes().len(), fleet.pool(WEB).len()), (0, 2));
        assert!(kube.get(Kind::Node, &key).is_some());
    });
}

#[test]
fn a_ready_node_whose_server_is_gone_stays_as_the_last_backend() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(2, 1, json!({})).await;
        (fleet.site.kube()).edit(Kind::Node, &Key::new("", "node-0001"), |it| {
            it["metadata"]["labels"] = json!({crate::api::names::EXCLUDE_LABEL: ""})
        });
        until("one is left", seconds(600), || fleet.pool(WEB).len() == 1).await;
        fleet.cloud.remove_server(&fleet.servers[1]);
        sleep(seconds(1_800)).await;
        assert_ne!(fleet.events("ServerGone"), "");
        assert_eq!(fleet.pool(WEB), BTreeSet::from(["10.1.0.2".into()]));
    });
}
