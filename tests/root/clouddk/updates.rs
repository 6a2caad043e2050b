//! Machines install security updates by themselves, and no connection ends.

use anyhow::ensure;
use mooring_e2e::clouddk::{Machine, Server};
use mooring_e2e::control_plane::condition;
use mooring_e2e::wait::eventually;
use serde_json::json;

use super::support::*;

const MASTER: &str = "systemctl show --property MainPID --value haproxy";

/// The timer has a run ahead of it, which this brings forward. It also gets its share of busy cores.
const HURRY: &str = r"
systemctl show --property NextElapseUSecMonotonic mooring-updates.timer | grep '=[0-9].*min'
cd /etc/systemd/system
mkdir mooring-updates.timer.d mooring-updates.service.d
printf '[Timer]\nOnActiveSec=1ms\nAccuracySec=1ms\nRandomizedDelaySec=0\n' >mooring-updates.timer.d/now.conf
printf '[Service]\nNice=0\n' >mooring-updates.service.d/now.conf
systemctl daemon-reload
systemctl restart mooring-updates.timer";

const DEAD_MIRROR: &str = r#"
echo 'deb http://127.0.0.1:9/debian bookworm main' >/etc/apt/sources.list.d/dead.list
echo 'Acquire::Retries "0";' >/etc/apt/apt.conf.d/no-retries"#;

fn publish(package: &str) -> String {
    let source = format!("deb [trusted=yes] file:/srv/security/{package} ./");
    format!("echo '{source}' >/etc/apt/sources.list.d/{package}.list")
}

async fn until(machine: &Machine, script: &str) {
    eventually(script, async || {
        let log = "journalctl --unit mooring-updates --lines 30";
        let output = machine
            .run(&format!("{script} || {{ {log}; exit 1; }}"))
            .await;
        ensure!(output.code == Some(0), "{}", output.stdout);
        Ok(())
    })
    .await;
}

/// Checks that the package's update is installed, and waits until the worker has loaded this file of it.
async fn runs_update(server: &Server, package: &str, file: &str) {
    let machine = server.machine();
    let version = machine.sh(&format!("dpkg-query -W {package}")).await;
    assert!(version.ends_with("+update"), "{version}");
    eventually("a worker with the update", async || {
        let worker = info(server, "Pid").await;
        let mapped = machine
            .run(&format!("grep {file} /proc/{worker}/maps"))
            .await;
        ensure!(
            mapped.code == Some(0) && !mapped.stdout.contains("deleted"),
            "{mapped:?}"
        );
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn updates_of_a_library_and_of_haproxy_take_effect_under_an_open_connection() {
    let bed = cluster().await.start().await;
    bed.cloud.configure(|config| config.layers = &["updates"]);
    let patient = json!({"mooring.dev/client-timeout": "1h", "mooring.dev/server-timeout": "1h"});
    add_service(&bed, "web", patient).await;
    let server = serving(&bed, "web").await;
    let machine = server.machine();
    let mut client = Client::connect(&server).await.unwrap();
    client.ask().await.unwrap();
    let (master, worker) = (machine.sh(MASTER).await, info(&server, "Pid").await);

    // A dead mirror is reported, and does not hold back what another has.
    for script in [DEAD_MIRROR, &publish("libssl3"), HURRY] {
        machine.sh(script).await;
    }
    until(&machine, "systemctl is-failed mooring-updates").await;
    runs_update(&server, "libssl3", "libssl.so").await;
    assert_ne!(info(&server, "Pid").await, worker);
    client.ask().await.unwrap();
    let health = machine.sh("cat /run/haproxy/health").await;
    assert!(health.contains(&bed.node(NODE).to_string()), "{health}");
    bed.set("web", "connection-limit", "500").await;
    let failing = bed.says("web", "Degraded", "Failed to fetch").await;
    assert_eq!(condition(&failing, "Ready")["status"], "True");

    // While dpkg is in the middle of HAProxy's package, a change goes through, and another run
    // reports the lock.
    machine.sh(&publish("haproxy")).await;
    machine
        .sh("rm /etc/apt/sources.list.d/dead.list; touch /hold
            systemctl start --no-block mooring-updates")
        .await;
    until(&machine, "test -e /held").await;
    machine.sh("! /usr/local/lib/mooring/update").await;
    bed.set("web", "connection-limit", "600").await;
    wait_for_limit(&bed, "web", &server, 600).await;
    bed.says("web", "Degraded", "lock").await;
    machine
        .sh("rm /hold; systemctl start mooring-updates")
        .await;
    runs_update(&server, "haproxy", "/usr/sbin/haproxy").await;
    client.ask().await.unwrap();
    assert_eq!(machine.sh(MASTER).await, master);
    assert_eq!(info(&server, "Maxconn").await, "600");

    bed.set("web", "connection-limit", "700").await;
    bed.admin
        .wait_for_condition("l4b", "web", "Degraded", false)
        .await;
}

#[tokio::test]
async fn a_machine_serves_without_updates_and_gets_them_later_with_no_reload_or_warning() {
    let mut bed = cluster().await.start().await;
    let obstacle = "touch /usr/local/lib/mooring";
    bed.cloud
        .configure(|config| config.first_boot = obstacle.into());
    add_service(&bed, "web", json!({})).await;
    let server = serving(&bed, "web").await;
    let machine = server.machine();
    bed.says("web", "Degraded", "cannot set security updates up")
        .await;
    bed.set("web", "connection-limit", "500").await;
    wait_for_limit(&bed, "web", &server, 500).await;

    // Now it is as an earlier release leaves it, with a policy of its owner's.
    bed.mooring.stop().await;
    machine
        .sh(r#"rm /usr/local/lib/mooring
            printf '#!/bin/sh\n[ "$1" != cron ] || exit 101\n' >/usr/sbin/policy-rc.d
            chmod +x /usr/sbin/policy-rc.d"#)
        .await;
    let worker = info(&server, "Pid").await;
    bed.mooring.start().await;
    until(&machine, "systemctl is-active mooring-updates.timer").await;
    let events = eventually("the event", async || {
        let events = json!(bed.admin.list("events", "").await).to_string();
        ensure!(
            events.contains("security updates are not set up"),
            "{events}"
        );
        Ok(events)
    })
    .await;
    assert!(!events.contains("Drifted"), "{events}");
    bed.admin
        .wait_for_condition("l4b", "web", "Degraded", false)
        .await;
    assert_eq!(info(&server, "Pid").await, worker);
    for (question, answer) in [
        ("haproxy stop", 101),
        ("cron start", 101),
        ("ssh restart", 0),
    ] {
        let output = machine.run(&format!("policy-rc.d {question}")).await;
        assert_eq!(output.code, Some(answer), "{question}");
    }
}
