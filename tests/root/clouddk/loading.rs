//! The last good configuration serves until a new one is seen to run.

use anyhow::ensure;
use mooring_e2e::control_plane::{condition, fixtures};
use mooring_e2e::wait::eventually;
use serde_json::json;

use super::support::*;

/// An upload gets its first bytes, and then its sshd dies.
const DROP_UPLOADS: &str = r#"
cat >/usr/local/sbin/cat <<'END'
#!/bin/sh
[ $# -eq 0 ] || exec /bin/cat "$@"
head -c 100
pid=$$
until grep -q ^sshd /proc/$pid/comm; do pid=$(cut -d' ' -f4 /proc/$pid/stat); done
kill -KILL $pid
END
chmod +x /usr/local/sbin/cat
"#;

const SPOIL_CHECKED_FILES: &str = r#"
printf '#!/bin/sh\necho nonsense >>"$3"\nexec /usr/sbin/haproxy "$@"\n' >/usr/local/sbin/haproxy
chmod +x /usr/local/sbin/haproxy
rm /usr/local/sbin/cat
"#;

const FLOOD_THE_CHECK: &str = r"printf '#!/bin/sh\nexec yes\n' >/usr/local/sbin/haproxy";

fn reload_with(program: &str) -> String {
    format!(
        r"mkdir -p /etc/systemd/system/haproxy.service.d
        printf '[Service]\nExecReload=\nExecReload={program}\n' >/etc/systemd/system/haproxy.service.d/fault.conf
        systemctl daemon-reload
        rm -f /usr/local/sbin/haproxy"
    )
}

#[tokio::test]
async fn a_dropped_upload_a_failed_check_and_failed_reloads_are_shown_and_retried() {
    let (mut bed, server) =
        serve_web(json!({"mooring.dev/client-timeout": "1h", "mooring.dev/server-timeout": "1h"}))
            .await;
    let machine = server.machine();
    let mut client = Client::connect(&server).await.unwrap();

    for (fault, message) in [
        (DROP_UPLOADS, "cannot upload"),
        (SPOIL_CHECKED_FILES, "nonsense"),
        (FLOOD_THE_CHECK, "more than 16 MiB"),
        (&reload_with("/bin/false"), "cannot reload"),
        (
            &reload_with("/bin/true"),
            "still runs its previous configuration",
        ),
    ] {
        machine.sh(fault).await;
        bed.set("web", "connection-limit", "500").await;
        let failed = bed.says("web", "Synced", message).await;
        assert_eq!(condition(&failed, "Synced")["status"], "False");
        assert_eq!(info(&server, "Maxconn").await, "1000");
        assert_eq!(ask(&server).await, "direct");
        machine
            .sh("/usr/sbin/haproxy -c -f /etc/haproxy/haproxy.cfg")
            .await;
    }

    bed.mooring.kill();
    machine
        .sh("rm -r /etc/systemd/system/haproxy.service.d; systemctl daemon-reload")
        .await;
    bed.mooring.start().await;
    wait_for_limit(&bed, "web", &server, 500).await;
    client.ask().await.unwrap();
}

#[tokio::test]
async fn a_backend_that_is_down_is_named() {
    let (bed, _) = serve_web(json!({})).await;
    bed.admin
        .apply(&fixtures::node("deaf", bed.cloud.node_address()))
        .await;
    let backends = json!({"total": 2, "healthy": 1, "unhealthy": ["deaf"], "summary": "1/2"});
    let balancer = bed
        .admin
        .wait_for("l4b", "web", "one healthy backend of two", |balancer| {
            balancer["status"]["backends"] == backends
        })
        .await;
    assert_eq!(condition(&balancer, "Degraded")["reason"], "BackendsDown");
}

#[tokio::test]
async fn a_hand_edit_is_undone() {
    let (_bed, server) = serve_web(json!({})).await;
    let machine = server.machine();
    let file = machine.sh("cat /etc/haproxy/haproxy.cfg").await;
    machine
        .sh("sed -i 's/maxconn 1000/maxconn 7/' /etc/haproxy/haproxy.cfg; systemctl reload haproxy")
        .await;
    eventually("the edit to be undone", async || {
        ensure!(machine.sh("cat /etc/haproxy/haproxy.cfg").await == file);
        ensure!(info(&server, "Maxconn").await == "1000");
        Ok(())
    })
    .await;
}
