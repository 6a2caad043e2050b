//! This build and the last release, whose real binary runs here, on the same hosts.

use std::cell::Cell;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use futures::future::join_all;
use mooring_e2e::bed::Bed;
use mooring_e2e::hosts::Hosts;
use mooring_e2e::hosts::traffic::{Client, ask_tcp, ask_udp};
use mooring_e2e::repository_path;
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::support::*;

const RELEASE: &str = "b4578aa";
const LEDGER: &str = "/var/lib/mooring/current/ledger.json";
/// The release's default.
const OLD_CONNECTION_LIMIT: u64 = 1000;

#[derive(Clone, Copy)]
pub enum Build {
    Released,
    Current,
}

/// Applies the build's CRD, as its chart does, and starts it.
pub async fn run(bed: &mut Bed<Hosts>, build: Build) {
    let (binary, crds): (PathBuf, _) = match build {
        Build::Current => (
            env!("CARGO_BIN_EXE_mooring").into(),
            repository_path("crds"),
        ),
        Build::Released => {
            let folder = repository_path(".tools/releases").join(RELEASE);
            assert!(
                folder.exists(),
                "there is no {folder:?}: `make e2e` builds it"
            );
            (folder.join("mooring"), folder.join("crds"))
        }
    };
    let apply = ["apply", "--server-side", "-f", crds.to_str().unwrap()];
    bed.plane.kubectl(&apply).await.success();
    bed.mooring.set_binary(binary);
    bed.mooring.start().await;
}

pub async fn switch_to(bed: &mut Bed<Hosts>, build: Build) {
    bed.mooring.stop().await;
    run(bed, build).await;
}

async fn pair_under(build: Build) -> Bed<Hosts> {
    let mut bed = on(installed(2).await).fresh_plane().build().await;
    bed.make_dual_stack(&NODES).await;
    run(&mut bed, build).await;
    bed
}

fn with_range(name: &str, range: &str) -> Value {
    let mut service = service(name);
    service["spec"]["loadBalancerSourceRanges"] = json!([range]);
    service
}

async fn ledger(hosts: &Hosts, index: usize) -> Value {
    let read = format!("flock --shared /var/lib/mooring cat {LEDGER}");
    hosts.machine(index).sh(&read).await.parse().unwrap()
}

/// The ID, the mark and the addresses of every balancer on each host, and in each status.
async fn identities(bed: &Bed<Hosts>) -> Vec<Value> {
    let mut identities = Vec::new();
    for index in 0..2 {
        let ledger = ledger(&bed.cloud, index).await;
        for (id, entry) in ledger["ledger"]["entries"].as_object().unwrap() {
            let record = &entry["value"]["live"];
            identities.push(json!([index, id, record["mark"], record["addresses"]]));
        }
    }
    for balancer in bed.admin.list("l4b", "").await {
        let (name, status) = (
            balancer["metadata"]["name"].as_str().unwrap(),
            &balancer["status"],
        );
        let addresses = published(&bed.admin.get("svc", name).await);
        identities.push(json!([name, status["id"], status["addresses"], addresses]));
    }
    identities
}

/// Waits until both hosts run this build's files, and these balancers have its defaults.
async fn is_upgraded(bed: &Bed<Hosts>, names: &[&str]) {
    for name in names {
        let is_new = |it: &Value| {
            it["status"]["settings"]["connectionLimit"].as_u64() > Some(OLD_CONNECTION_LIMIT)
        };
        (bed.admin.wait_for("l4b", name, "the new limit", is_new)).await;
        whole(bed, name).await;
    }
    for index in 0..2 {
        eventually("the host to be upgraded", async || {
            ensure!(ledger(&bed.cloud, index).await["version"] == 2);
            Ok(())
        })
        .await;
    }
}

/// Repeats `probe` from before `work` begins until after it has ended.
async fn throughout(work: impl Future<Output = ()>, mut probe: impl AsyncFnMut()) {
    let is_done = Cell::new(false);
    probe().await;
    let work = async {
        work.await;
        is_done.set(true);
    };
    let probing = async {
        while !is_done.get() {
            probe().await;
            sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::join!(work, probing);
    probe().await;
}

/// Several of each protocol, so that one that moved could not pass by finding its backend again.
async fn open_clients(addresses: &[IpAddr]) -> Vec<(String, Client)> {
    let mut clients = Vec::new();
    for address in addresses.iter().flat_map(|it| [*it; 3]) {
        for client in [
            Client::tcp(address, PORT).await,
            Client::udp(address, PORT).await,
        ] {
            let mut client = client.unwrap();
            clients.push((client.ask().await.unwrap(), client));
        }
    }
    clients
}

/// Waits for the state that the changelog tells operators to wait for.
async fn old_haproxy_ends(hosts: &Hosts, index: usize) {
    eventually("the release's HAProxy to end", async || {
        let state = "systemctl is-active mooring-haproxy";
        let state = hosts.machine(index).run(state).await.stdout;
        ensure!(state.trim() == "inactive", "{state}");
        Ok(())
    })
    .await;
}

async fn fails_over(bed: &mut Bed<Hosts>, apps: &[&App]) {
    bed.mooring.stop().await;
    let active = bed.cloud.holder(apps[0].address()).await;
    bed.cloud.power_off(active);
    for app in apps {
        app.answers().await;
    }
}

#[tokio::test]
async fn an_upgrade_keeps_every_id_and_address_and_fails_no_connection() {
    let mut bed = pair_under(Build::Released).await;
    let web = App::serve(&bed, &dual_stack("web")).await;
    let clients_range = format!("{}/32", bed.cloud.network.gateway());
    let guarded = App::serve(&bed, &with_range("guarded", &clients_range)).await;
    let _closed = App::apply(&bed, &with_range("closed", "203.0.113.0/24")).await;
    let closed: IpAddr = bed.serving("closed").await.address.parse().unwrap();
    let retained = annotated(service("kept"), "deletion-policy", "Retain");
    let kept = bed.provision(&retained).await;
    bed.remove("svc", "kept").await;
    for index in 0..2 {
        runs(&bed.cloud, index, &["closed", "guarded", "kept", "web"]).await;
        assert_eq!(ledger(&bed.cloud, index).await["version"], 1);
    }
    let before = identities(&bed).await;
    let active = bed.cloud.holder(web.address()).await;

    let addresses = [&web.addresses[..], &guarded.addresses].concat();
    let mut clients = open_clients(&addresses).await;
    let upgrade = async {
        switch_to(&mut bed, Build::Current).await;
        is_upgraded(&bed, &["web", "guarded", "closed"]).await;
    };
    let open_ones_live = async || {
        for (backend, client) in &mut clients {
            assert_eq!(&client.ask().await.expect("an open connection"), backend);
        }
    };
    let new_ones_succeed = async || {
        let ask = async |address: &IpAddr| {
            ask_tcp(*address, PORT).await.expect("a new connection");
            ask_udp(*address, PORT).await.expect("a new flow");
        };
        join_all(addresses.iter().map(ask)).await;
    };
    let others_stay_out = async || {
        let (tcp, udp) = tokio::join!(ask_tcp(closed, PORT), ask_udp(closed, PORT));
        assert!(tcp.is_err() && udp.is_err(), "{tcp:?} and {udp:?}");
    };
    let upgrade = throughout(upgrade, new_ones_succeed);
    throughout(throughout(upgrade, open_ones_live), others_stay_out).await;
    assert_eq!(identities(&bed).await, before);

    drop(clients);
    old_haproxy_ends(&bed.cloud, active).await;
    let regained = App::serve(&bed, &retained).await;
    assert_eq!(bed.serving("kept").await, kept);
    assert_eq!(bed.cloud.holders(web.address()), [active]);
    whole(&bed, "kept").await;
    fails_over(&mut bed, &[&web, &guarded, &regained]).await;
}

#[tokio::test]
async fn an_old_haproxy_that_crashes_after_the_upgrade_leaves_no_failed_unit() {
    let mut bed = on(installed(1).await).fresh_plane().build().await;
    run(&mut bed, Build::Released).await;
    let web = App::serve(&bed, &service("web")).await;
    let _keeps_it_running = connection(web.address()).await;
    switch_to(&mut bed, Build::Current).await;
    eventually("the host to be upgraded", async || {
        ensure!(ledger(&bed.cloud, 0).await["version"] == 2);
        Ok(())
    })
    .await;
    let crash = "systemctl kill --kill-who=main --signal=SEGV mooring-haproxy";
    bed.cloud.machine(0).sh(crash).await;
    old_haproxy_ends(&bed.cloud, 0).await;
    web.answers().await;
}

#[tokio::test]
async fn hosts_that_cannot_be_upgraded_keep_serving_and_say_why() {
    /// How to cause it, what the status then says, and how to end it.
    const OBSTACLES: [[&str; 3]; 2] = [
        [
            "echo 'MemAvailable: 136000 kB' >/run/fake; mount --bind /run/fake /proc/meminfo",
            "MiB must be free",
            "umount /proc/meminfo",
        ],
        [
            "mkdir /etc/systemd/system/mooring-haproxy@.service.d
            printf '[Service]\\nExecStartPre=/bin/false\\n' >/etc/systemd/system/mooring-haproxy@.service.d/test.conf",
            "HAProxy does not load its file",
            "rm -r /etc/systemd/system/mooring-haproxy@.service.d",
        ],
    ];
    let mut bed = pair_under(Build::Released).await;
    let web = App::serve(&bed, &service("web")).await;
    runs(&bed.cloud, 1, &["web"]).await;
    let active = bed.cloud.holder(web.address()).await;
    let mut open = connection(web.address()).await;
    bed.mooring.stop().await;
    let upgrade = async {
        for [obstruct, words, clear] in OBSTACLES {
            join_all([0, 1].map(|index| bed.cloud.machine(index).sh(obstruct))).await;
            run(&mut bed, Build::Current).await;
            bed.says("web", "Synced", words).await;
            bed.mooring.stop().await;
            for index in 0..2 {
                assert_eq!(ledger(&bed.cloud, index).await["version"], 1);
                bed.cloud.machine(index).sh(clear).await;
            }
        }
        run(&mut bed, Build::Current).await;
        is_upgraded(&bed, &["web"]).await;
    };
    throughout(upgrade, async || {
        open.ask().await.expect("the open connection");
        ask_tcp(web.address(), PORT)
            .await
            .expect("a new connection");
    })
    .await;
    assert_eq!(bed.cloud.holders(web.address()), [active]);
}

#[tokio::test]
async fn an_upgrade_with_a_host_down_follows_published_balancers_and_waits_with_the_rest() {
    let mut bed = pair_under(Build::Released).await;
    let web = App::serve(&bed, &service("web")).await;
    for index in 0..2 {
        runs(&bed.cloud, index, &["web"]).await;
    }
    bed.mooring.stop().await;
    bed.cloud.power_off(0);
    run(&mut bed, Build::Current).await;
    let mut new = App::apply(&bed, &service("new")).await;
    let waiting = format!("waiting for host {}", bed.cloud.machine(0).address());
    bed.says("new", "Ready", &waiting).await;
    bed.set("web", "proxy-protocol-ports", "53/TCP").await;
    let has_header = async || {
        ensure!(ask_tcp(web.address(), PORT).await?.contains("PROXY"));
        Ok(())
    };
    eventually("the edit", has_header).await;

    bed.cloud.power_on(0).await;
    new.wait_until_served(&bed).await;
    is_upgraded(&bed, &["new", "web"]).await;
    eventually("the edit", has_header).await;
    fails_over(&mut bed, &[&new, &web]).await;
}

/// The commands that the changelog gives for each host.
fn rollback_commands() -> String {
    let changelog = std::fs::read_to_string(repository_path("CHANGELOG.md")).unwrap();
    let mut blocks = changelog
        .split("```")
        .filter_map(|it| it.strip_prefix("sh\n"));
    blocks.find(|it| it.contains(LEDGER)).unwrap().to_owned()
}

#[tokio::test]
async fn the_release_leaves_upgraded_hosts_alone_until_they_are_rolled_back() {
    let mut bed = pair_under(Build::Released).await;
    let old = App::serve(&bed, &dual_stack("old")).await;
    switch_to(&mut bed, Build::Current).await;
    let new = App::serve(&bed, &service("new")).await;
    // Only this build stores that a node is cordoned.
    let cordon = json!({"spec": {"unschedulable": true}});
    bed.admin.patch("node", "b", &cordon).await;
    is_upgraded(&bed, &["old", "new"]).await;
    for index in 0..2 {
        eventually("the cordon in the ledger", async || {
            let text = ledger(&bed.cloud, index).await.to_string();
            ensure!(text.matches("\"role\"").count() >= 2, "{text}");
            Ok(())
        })
        .await;
    }
    bed.mooring.stop().await;
    let before = identities(&bed).await;
    let files = async |bed: &Bed<Hosts>| {
        let list = "cd /var/lib/mooring; readlink current; sha256sum current/*";
        join_all([0, 1].map(|index| bed.cloud.machine(index).sh(list))).await
    };
    let files_before = files(&bed).await;
    let mut clients = open_clients(&[old.address(), new.address()]).await;

    run(&mut bed, Build::Released).await;
    bed.set("old", "algorithm", "leastconn").await;
    bed.says("old", "Synced", "has format version 2").await;
    assert_eq!(files(&bed).await, files_before);
    for (backend, client) in &mut clients {
        assert_eq!(&client.ask().await.unwrap(), backend);
    }

    let active = bed.cloud.holder(old.address()).await;
    for index in [1 - active, active] {
        let host = bed.cloud.machine(index);
        host.sh(&rollback_commands()).await;
        assert_eq!(ledger(&bed.cloud, index).await["version"], 1);
        let units = host
            .sh("systemctl list-units 'mooring-haproxy@*' --quiet")
            .await;
        assert_eq!(units, "");
        old.answers().await;
        new.answers().await;
    }
    bed.set("old", "algorithm", "source").await;
    let is_applied = |it: &Value| it["status"]["settings"]["algorithm"] == "SourceHash";
    (bed.admin.wait_for("l4b", "old", "the edit", is_applied)).await;
    whole(&bed, "old").await;
    whole(&bed, "new").await;
    assert_eq!(identities(&bed).await, before);

    switch_to(&mut bed, Build::Current).await;
    is_upgraded(&bed, &["old", "new"]).await;
    assert_eq!(identities(&bed).await, before);
    fails_over(&mut bed, &[&old, &new]).await;
}
