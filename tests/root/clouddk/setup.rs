//! Set-up resumes on the same machine, whatever interrupts it.

use std::time::Duration;

use anyhow::ensure;
use http::Method;
use mooring_e2e::clouddk::Fault;
use mooring_e2e::control_plane::condition;
use mooring_e2e::wait::{eventually, eventually_within};
use serde_json::{Value, json};

use super::support::*;

/// Each command that sshd has not seen before takes effect, and then its reply is held back.
const HOLD_NEW_COMMANDS: &str = r#"
mkdir /seen
cat >/gate <<'END'
#!/bin/sh
sh -c "$SSH_ORIGINAL_COMMAND"
status=$?
seen=/seen/$(printf %s "$SSH_ORIGINAL_COMMAND" | md5sum | cut -c-32)
if [ ! -e $seen ]; then
  printf %s "$SSH_ORIGINAL_COMMAND" >$seen
  touch /held
  while [ -e /held ]; do sleep 0.05; done
fi
exit $status
END
chmod +x /gate
echo 'ForceCommand /gate' >/etc/ssh/sshd_config.d/gate.conf
"#;

/// Holds dpkg's lock for as long as the unit `lock` runs.
const LOCK_PACKAGES: &str = r#"
mkfifo /never
echo 'DPkg::Pre-Invoke {"touch /locked; cat /never";};' >/hang.conf
apt-get update </dev/null
systemd-run --unit=lock apt-get -c /hang.conf install --yes liblua5.3-0
until [ -e /locked ]; do sleep 0.1; done
"#;

#[tokio::test]
async fn killing_mooring_after_each_step_ends_in_one_working_machine() {
    let mut bed = cluster().await.build().await;
    bed.cloud.configure(|config| {
        config.first_boot = HOLD_NEW_COMMANDS.into();
        config.slow_builds = true;
    });
    bed.cloud.inject(Fault::DropAfterActing, |request| {
        request.method == Method::POST
    });
    bed.mooring.start().await;
    add_service(&bed, "web", json!({})).await;
    let server = only_server(&bed).await;
    bed.mooring.kill();
    bed.mooring.start().await;
    bed.says("web", "Ready", "being built").await;
    bed.mooring.kill();
    bed.cloud.edit(&server.id, |server| {
        (server.job, server.booted) = ("completed", true)
    });
    bed.mooring.spawn();

    let machine = server.machine();
    eventually_within(Duration::from_secs(300), "set-up to end", async || {
        if machine.run("test -e /held").await.code == Some(0) {
            bed.mooring.kill();
            machine.sh("rm /held").await;
            bed.mooring.spawn();
        }
        let balancer = bed.admin.get("l4b", "web").await;
        ensure!(
            condition(&balancer, "Ready")["status"] == "True",
            "{}",
            balancer["status"]
        );
        Ok(())
    })
    .await;

    let interrupted = machine.sh("cat /seen/*").await;
    for step in [
        "authorized_keys",
        "reload ssh",
        "apt-get install",
        "cfg.new",
        "haproxy -c",
        "reload-or-restart",
    ] {
        assert!(interrupted.contains(step), "no kill after {step}");
    }
    assert_eq!(serving(&bed, "web").await.id, server.id);
    assert_eq!(login_methods(&server).await, "publickey");
    assert_eq!(bed.cloud.count(Method::POST), 1);
}

#[tokio::test]
async fn refused_ssh_a_stalled_handshake_and_a_package_lock_delay_only_their_own_machine() {
    let mut bed = cluster().await.build().await;
    bed.cloud
        .configure(|config| config.first_boot = "systemctl disable ssh".into());
    bed.mooring.start().await;
    add_service(&bed, "slow", json!({})).await;
    let server = only_server(&bed).await;
    let machine = server.machine();
    bed.cloud.configure(|config| config.first_boot.clear());
    bed.says("slow", "Synced", "Connection refused").await;

    machine.sh(LOCK_PACKAGES).await;
    bed.mooring.kill();
    machine
        .sh("systemctl start ssh; systemctl kill --signal=STOP ssh")
        .await;
    bed.mooring.start().await;
    add_service(&bed, "quick", json!({})).await;
    serving(&bed, "quick").await;
    bed.says("slow", "Synced", "no answer within").await;

    bed.mooring.kill();
    machine.sh("systemctl kill --signal=CONT ssh").await;
    bed.mooring.start().await;
    let locked = bed.says("slow", "Synced", "package lock").await;
    assert_eq!(condition(&locked, "Ready")["status"], "False");
    assert_eq!(
        bed.admin.get("svc", "slow").await["status"]["loadBalancer"],
        json!({})
    );

    // Mooring dies in the middle of the installation, which carries on without it.
    let pause = r#"DPkg::Pre-Invoke {"touch /installing; until [ -e /go ]; do sleep 0.1; done";};"#;
    machine
        .sh(&format!(
            "echo '{pause}' >/etc/apt/apt.conf.d/pause; systemctl stop lock"
        ))
        .await;
    eventually("the installation to begin", async || {
        ensure!(machine.run("test -e /installing").await.code == Some(0));
        Ok(())
    })
    .await;
    bed.mooring.kill();
    bed.mooring.start().await;
    bed.says("slow", "Synced", "still running").await;
    machine.sh("touch /go").await;

    assert_eq!(serving(&bed, "slow").await.id, server.id);
    assert_eq!(bed.cloud.count(Method::POST), 2);
}

#[tokio::test]
async fn a_leader_cut_off_during_set_up_ends_before_its_lease_and_the_next_one_finishes() {
    let bed = cluster().await.build().await;
    bed.cloud
        .configure(|config| config.first_boot = HOLD_NEW_COMMANDS.into());
    let replica = || {
        bed.mooring
            .replica()
            .flag("leader-elect", "true")
            .flag("leader-elect-lease-duration", "8s")
            .flag("leader-elect-renew-deadline", "6s")
            .flag("leader-elect-retry-period", "300ms")
    };
    let proxy = bed.plane.fault_proxy().await;
    let mut leader = replica().kubeconfig(proxy.kubeconfig()).started().await;
    add_service(&bed, "web", json!({})).await;
    let server = only_server(&bed).await;
    let machine = server.machine();
    // It is held inside a write to the machine. More would follow, with no word to Kubernetes.
    let advance = "grep -q 'reload ssh' /seen/* || { rm -f /held; exit 1; }";
    let advance = format!("test -e /held && {{ {advance}; }}");
    eventually("the first write", async || {
        ensure!(machine.run(&advance).await.code == Some(0));
        Ok(())
    })
    .await;

    let _successor = replica().started().await;
    proxy.stall_requests(true);
    let lease = "kube-system/cloud-controller-manager";
    let passed = |lease: &Value| lease["spec"]["leaseTransitions"] == 1;
    bed.admin
        .wait_for("lease", lease, "a new leader", passed)
        .await;
    assert!(
        leader.process().exit_status().is_some(),
        "it outlived its Lease"
    );
    machine
        .sh("sed -i 's|touch /held|:|' /gate; rm /held")
        .await;
    assert_eq!(serving(&bed, "web").await.id, server.id);
    assert_eq!(bed.cloud.count(Method::POST), 1);
}
