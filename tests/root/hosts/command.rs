//! `mooring hosts`, by the recipes of the provider's page.

use mooring_e2e::bed::Bed;
use mooring_e2e::hosts::Hosts;
use mooring_e2e::hosts::traffic::Client;
use mooring_e2e::process::Output;
use serde_json::{Value, json};

use super::lists::is_cleaned;
use super::machine::*;
use super::support::*;

/// With no `--cloud-provider`, and no cluster.
async fn hosts(bed: &Bed<Hosts>, words: &[&str]) -> Output {
    let mooring = bed.mooring.replica().without_flag("cloud-provider");
    let mooring = mooring.without_flag("kubeconfig");
    mooring.run(&[&["hosts"], words].concat()).await
}

async fn as_json(bed: &Bed<Hosts>, words: &[&str]) -> Value {
    let output = hosts(bed, &[words, &["-o", "json"]].concat()).await;
    serde_json::from_str(&output.success()).unwrap()
}

#[tokio::test]
async fn both_hosts_are_listed_rebooted_in_turn_and_cleaned() {
    let mut bed = pair().await;
    let web = App::serve(&bed, &dual_stack("web")).await;
    let first = at_rest(&bed.cloud, &web).await;
    let names = [0, 1].map(|it| bed.cloud.machine(it).address().to_string());
    let mut old = connection(web.addresses[1]).await;
    bed.set("web", "connection-limit", "77").await;
    bed.mooring
        .shows("balancer_connection_limit", &["web"], 77)
        .await;
    let mut new = connection(web.address()).await;
    let mut flow = Client::udp(web.address(), PORT).await.unwrap();
    for client in [&mut old, &mut new, &mut flow] {
        let node = client.ask().await.unwrap().replace("web@", "");
        let own = match client {
            Client::Tcp(stream) => stream.get_ref().local_addr(),
            Client::Udp(socket) => socket.local_addr(),
        };
        let (own, all) = (
            json!(own.unwrap()),
            as_json(&bed, &["connections", "default/web"]).await,
        );
        let row = all
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["client"] == own);
        let backend: std::net::SocketAddr =
            serde_json::from_value(row.expect("a row")["node"].clone()).unwrap();
        assert!(bed.addresses_of(&node).contains(&backend.ip()), "{all:#}");
    }
    let overview = as_json(&bed, &[]).await;
    let (active, backup) = (&overview["hosts"][first], &overview["hosts"][1 - first]);
    assert_eq!([&active["active"], &backup["active"]], [true, false]);
    assert_eq!([&active["connections"], &backup["connections"]], [2, 0]);
    assert_eq!(overview["pools"][0]["used"], 1);
    let table = hosts(&bed, &[]).await.success();
    println!("{table}");
    assert!(
        table.contains("backup   ready   0             2."),
        "{table}"
    );

    for (index, words) in [
        (first, "2 open connections will end"),
        (1 - first, "is active: 0 open"),
    ] {
        let said = hosts(&bed, &["standby", &names[index]]).await.success();
        assert!(said.contains(words), "{said}");
        assert_eq!(bed.cloud.holders(web.address()), [1 - index]);
        bed.cloud.power_off(index);
        bed.cloud.power_on(index).await;
        tells(&bed.cloud, index, "eligible").await;
        assert_eq!(as_json(&bed, &[]).await["hosts"][index]["onStandby"], true);
        if index == first {
            // It serves while no other can, and yields again.
            let other = bed.cloud.machine(1 - index);
            other.sh("echo 1 >/run/mooring/standby").await;
            moves_to(&bed.cloud, index, web.address()).await;
            let refusal = hosts(&bed, &["standby", &names[index]]).await;
            assert!(
                refusal.stderr.contains("no other host is ready"),
                "{refusal:?}"
            );
            hosts(&bed, &["resume", &names[1 - index]]).await.success();
            moves_to(&bed.cloud, 1 - index, web.address()).await;
        }
        hosts(&bed, &["resume", &names[index]]).await.success();
        web.answers().await;
    }

    // The cause of a fail-over outlasts the standby.
    hosts(&bed, &["standby", &names[first]]).await.success();
    hosts(&bed, &["resume", &names[first]]).await.success();
    tells(&bed.cloud, first, "yielded was put on standby").await;

    bed.set("web", "deletion-policy", "Retain").await;
    bed.remove("svc", "web").await;
    bed.admin.wait_until_gone("l4b", "web").await;
    bed.mooring.stop().await;
    let refusal = hosts(&bed, &["clean", &names[0]]).await;
    let is_named = refusal.stderr.matches("default/web (retained, ").count() == 1;
    assert!(refusal.code == Some(1) && is_named, "{refusal:?}");
    bed.mooring
        .run(&["prune", "default/web", "--yes"])
        .await
        .success();
    for (index, name) in names.iter().enumerate() {
        hosts(&bed, &["clean", name]).await.success();
        is_cleaned(&bed.cloud, index).await;
    }
}
