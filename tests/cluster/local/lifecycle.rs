//! A local balancer through restarts, damage, pauses and deletion.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::SystemTime;

use anyhow::ensure;
use mooring_e2e::control_plane::condition;
use mooring_e2e::process::{Signal, run};
use mooring_e2e::wait::eventually;

use super::connections::{Client, ask};
use super::served::{NODES, Served, serve, service, three_nodes};

fn modification_times(dir: &Path) -> std::collections::BTreeMap<String, SystemTime> {
    let entries = fs::read_dir(dir).unwrap().map(Result::unwrap);
    entries
        .map(|entry| {
            (
                entry.path().display().to_string(),
                entry.metadata().unwrap().modified().unwrap(),
            )
        })
        .collect()
}

#[tokio::test]
async fn traffic_goes_on_without_mooring_and_its_return_changes_nothing() {
    let mut bed = three_nodes().start().await;
    let served = Served::apply(&bed, &service("steady", &[])).await;
    let mut witness = Served::apply(&bed, &service("witness", &[])).await;
    served
        .wait_for("all healthy", |status| status["backends"]["healthy"] == 3)
        .await;
    let mut long = Client::connect(served.address).await.unwrap();
    long.ask().await.unwrap();

    bed.mooring.signal(Signal::INT);
    bed.mooring.process().wait().await;
    bed.mooring.kill();
    ask(served.address).await.unwrap();
    let snapshot = async || {
        let service = served.admin.get("svc", "steady").await;
        let balancer = served.admin.get("l4b", "steady").await;
        (
            served.pid(),
            modification_times(&served.dir),
            service,
            balancer,
        )
    };
    let before = snapshot().await;

    bed.mooring.start().await;
    // Each of these takes a round of inspections, in which the other balancer has its turn too.
    for healthy in [2, 1] {
        witness.backends.pop();
        witness
            .wait_for("a backend to be missed", |status| {
                status["backends"]["healthy"] == healthy
            })
            .await;
    }
    assert_eq!(snapshot().await, before);
    long.ask().await.unwrap();
}

#[tokio::test]
async fn a_killed_haproxy_is_started_again() {
    let (_bed, served) = serve("killed", &[]).await;
    kill_and_await_traffic(&served).await;
}

#[tokio::test]
async fn a_plan_foresees_the_restart_of_a_paused_balancer() {
    let (mut bed, served) = serve("planned", &[]).await;
    served.annotate("paused", "true").await;
    bed.mooring.stop().await;
    kill(&served.pid()).await;
    let plan = eventually("the restart in the plan", async || {
        let plan = bed.mooring.run(&["plan"]).await.stdout;
        ensure!(plan.contains("which had stopped"), "{plan}");
        Ok(plan)
    })
    .await;
    assert!(!plan.contains("keep changing"), "{plan}");
}

async fn kill(pid: &str) {
    let mut kill = Command::new("sh");
    kill.args(["-c", r#"kill -KILL "$1""#, "kill", pid]);
    run(kill, b"").await.success();
}

async fn kill_and_await_traffic(served: &Served) {
    let pid = served.pid();
    kill(&pid).await;
    served.wait_for_traffic_to(&NODES).await;
    assert_ne!(served.pid(), pid);
}

#[tokio::test]
async fn a_killed_haproxy_is_started_again_while_a_change_is_paused() {
    let (bed, served) = serve("paused", &[]).await;
    served.annotate("paused", "true").await;
    served.annotate("proxy-protocol", "true").await;
    bed.reports("paused", "Synced", "Paused", "proxyProtocol")
        .await;
    kill_and_await_traffic(&served).await;
    assert!(!ask(served.address).await.unwrap().contains("PROXY"));
}

#[tokio::test]
async fn a_killed_haproxy_is_started_again_while_no_file_can_be_written() {
    let (bed, served) = serve("full", &[]).await;
    // A folder in a file's place fails each write, as a full disk does.
    fs::remove_file(served.dir.join("health")).unwrap();
    for name in ["haproxy.cfg.new", "health"] {
        fs::create_dir(served.dir.join(name)).unwrap();
    }
    served.annotate("proxy-protocol", "true").await;
    bed.says("full", "Synced", "cannot write").await;
    kill_and_await_traffic(&served).await;
}

#[tokio::test]
async fn a_record_that_is_cut_short_is_named_with_a_cure_that_works() {
    let (bed, served) = serve("cut", &[]).await;
    let path = served.dir.join("balancer.json");
    let whole = fs::read_to_string(&path).unwrap();
    fs::write(&path, &whole[..40]).unwrap();
    bed.reports("cut", "Ready", "CloudFailed", path.to_str().unwrap())
        .await;
    bed.says("cut", "Ready", "delete the file").await;
    ask(served.address).await.unwrap();
    fs::remove_file(&path).unwrap();
    let written = eventually("the file", async || Ok(fs::read_to_string(&path)?)).await;
    bed.serving("cut").await;
    let [before, after] =
        [whole, written].map(|text| serde_json::from_str::<serde_json::Value>(&text).unwrap());
    assert_eq!(
        (&after["mark"], &after["name"]),
        (&before["mark"], &before["name"])
    );
}

#[tokio::test]
async fn a_file_edited_by_hand_is_put_back() {
    let (_bed, served) = serve("edited", &[]).await;
    let path = served.dir.join("haproxy.cfg");
    let good = fs::read_to_string(&path).unwrap();
    fs::write(&path, format!("{good}    maxconn 1\n")).unwrap();
    eventually("the file to be put back", async || {
        ensure!(fs::read_to_string(&path)? == good);
        Ok(())
    })
    .await;
    ask(served.address).await.unwrap();
}

#[tokio::test]
async fn a_retained_balancer_is_parked_until_its_service_returns() {
    let bed = three_nodes().start().await;
    let service = service("retained", &[("deletion-policy", "Retain")]);
    let first = Served::apply(&bed, &service).await;
    first.admin.delete("svc", "retained").await;
    first.admin.wait_until_gone("svc", "retained").await;
    first.admin.wait_until_gone("l4b", "retained").await;
    // Its old backends still listen, as another namespace's could by now.
    ask(first.address).await.unwrap_err();
    let (address, dir) = (first.address, first.dir.clone());
    drop(first);

    let second = Served::apply(&bed, &service).await;
    assert_eq!((second.address, &second.dir), (address, &dir));
    second.wait_for_traffic_to(&NODES).await;

    second.annotate("deletion-policy", "Delete").await;
    second.admin.delete("svc", "retained").await;
    second.admin.wait_until_gone("svc", "retained").await;
    assert!(!dir.exists());
    assert!(Client::connect(address).await.is_err());
}

#[tokio::test]
async fn events_and_commands_speak_of_no_cloud_and_no_bill() {
    let bed = three_nodes().start().await;
    let served = Served::apply(&bed, &service("free", &[("deletion-policy", "Retain")])).await;
    served.admin.delete("svc", "free").await;
    served.admin.wait_until_gone("l4b", "free").await;
    (served.admin)
        .wait_for_event("svc", "free", "RetainedLoadBalancer", "keeps its address")
        .await;

    let events = served.admin.events("svc", "free").await;
    let mut texts: Vec<_> = events.iter().map(|it| it["message"].to_string()).collect();
    texts.push(bed.mooring.run(&["plan"]).await.success());
    texts.push(bed.mooring.run(&["verify"]).await.success());
    texts.push(
        bed.mooring
            .run(&["prune", "default/free", "--yes"])
            .await
            .success(),
    );
    for text in texts {
        let text = text.replace("cloudName", "a field of the spec");
        assert!(!text.contains("cloud") && !text.contains("bill"), "{text}");
    }
}

#[tokio::test]
async fn a_paused_balancer_keeps_serving_and_takes_changes_only_when_resumed() {
    let (_bed, served) = serve("paused", &[]).await;
    let pid = served.pid();
    let annotations = serde_json::json!({"metadata": {"annotations": {
        "mooring.dev/paused": "true",
        "mooring.dev/proxy-protocol": "true",
    }}});
    served.admin.patch("svc", "paused", &annotations).await;
    let is_paused = |balancer: &_| condition(balancer, "Synced")["reason"] == "Paused";
    served
        .admin
        .wait_for("l4b", "paused", "a pause", is_paused)
        .await;
    assert!(!ask(served.address).await.unwrap().contains("PROXY"));
    assert_eq!(served.pid(), pid);

    served.annotate("paused", "false").await;
    eventually("the change to take effect", async || {
        ensure!(ask(served.address).await?.contains("PROXY"));
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn an_unusable_state_directory_stops_the_start_with_one_line() {
    let bed = three_nodes()
        .flag("local-state-dir", "/dev/null/state")
        .build()
        .await;
    let output = bed.mooring.run(&[]).await;
    assert_ne!(output.code, Some(0));
    assert_eq!(output.stderr.lines().count(), 1, "{output:?}");
    assert!(output.stderr.contains("--local-state-dir"), "{output:?}");
}
