//! The machine's key, and Mooring's.

use anyhow::ensure;
use mooring_e2e::clouddk::SshKey;
use mooring_e2e::wait::eventually;
use serde_json::json;

use super::support::*;

const FINGERPRINT: &str = "ssh-keygen -l -f /etc/ssh/ssh_host_ed25519_key.pub | cut -d' ' -f2";
const NEW_HOST_KEY: &str = "
rm /etc/ssh/ssh_host_*
ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key
echo 'ForceCommand touch /logged-in; eval \"$SSH_ORIGINAL_COMMAND\"' >/etc/ssh/sshd_config.d/watch.conf
systemctl restart ssh";

#[tokio::test]
async fn a_new_host_key_must_be_accepted() {
    let (bed, server) = serve_web(json!({})).await;
    let machine = server.machine();
    let pinned = machine.sh(FINGERPRINT).await;
    assert_eq!(
        bed.admin.get("l4b", "web").await["status"]["hostKey"],
        pinned
    );

    machine.sh(NEW_HOST_KEY).await;
    let presented = machine.sh(FINGERPRINT).await;
    bed.set("web", "connection-limit", "500").await;
    bed.says("web", "Synced", "HostKeyChanged").await;
    bed.says("web", "Synced", "mooring.dev/accept-host-key")
        .await;
    let stopped = bed.says("web", "Synced", &presented).await;
    assert_eq!(stopped["status"]["hostKey"], pinned);
    machine.sh("test ! -e /logged-in").await;
    assert_eq!(info(&server, "Maxconn").await, "1000");
    assert_eq!(ask(&server).await, "direct");

    bed.set("web", "accept-host-key", &presented).await;
    wait_for_limit(&bed, "web", &server, 500).await;
    machine.sh("test -e /logged-in").await;
    assert_eq!(
        bed.admin.get("l4b", "web").await["status"]["hostKey"],
        presented
    );
}

#[tokio::test]
async fn a_new_ssh_key_replaces_the_previous_one() {
    let (mut bed, server) = serve_web(json!({})).await;
    let machine = server.machine();
    let (previous, next) = (bed.cloud.key.private(), SshKey::ed25519().await);
    std::fs::write(bed.cloud.key.path(), next.private()).unwrap();
    bed.set("web", "connection-limit", "600").await;
    bed.says("web", "Synced", "CLOUDDK_SSH_PREVIOUS_PRIVATE_KEY")
        .await;

    bed.mooring.stop().await;
    bed.mooring = bed
        .mooring
        .replica()
        .env("CLOUDDK_SSH_PREVIOUS_PRIVATE_KEY", previous);
    bed.mooring.start().await;
    wait_for_limit(&bed, "web", &server, 600).await;
    let authorized = machine.sh("cut -d' ' -f2 /root/.ssh/authorized_keys").await;
    assert_eq!(Some(authorized.as_str()), next.public().split(' ').nth(1));

    // With nothing else to change, the key is still a difference.
    let last = SshKey::ed25519().await;
    bed.mooring.stop().await;
    std::fs::write(bed.cloud.key.path(), last.private()).unwrap();
    bed.mooring = bed
        .mooring
        .replica()
        .env("CLOUDDK_SSH_PREVIOUS_PRIVATE_KEY", next.private());
    let worker = info(&server, "Pid").await;
    bed.mooring.start().await;
    eventually("the last key alone", async || {
        let authorized = machine.sh("cut -d' ' -f2 /root/.ssh/authorized_keys").await;
        ensure!(
            Some(authorized.as_str()) == last.public().split(' ').nth(1),
            authorized
        );
        Ok(())
    })
    .await;
    assert_eq!(info(&server, "Pid").await, worker);
}
