//! Ports that something on the machine has already.

use anyhow::ensure;
use mooring_e2e::bed::{Bed, CloudDk};
use mooring_e2e::clouddk::Server;
use mooring_e2e::control_plane::fixtures;
use mooring_e2e::wait::eventually;
use serde_json::json;

use super::support::*;

const TAKE_PORT_53: &str = r#"
cat >/etc/systemd/system/resolver.socket <<END
[Socket]
ListenStream=127.0.0.53:53
[Install]
WantedBy=sockets.target
END
printf '[Service]\nExecStart=/bin/true\n' >/etc/systemd/system/resolver.service
systemctl enable resolver.socket"#;

async fn haproxy_has(bed: &Bed<CloudDk>, server: &Server, port: u16) {
    let script = format!("ss -Hltnp 'sport = {port}' | grep haproxy");
    eventually("HAProxy to have the port", async || {
        ensure!(server.machine().run(&script).await.code == Some(0));
        Ok(())
    })
    .await;
    bed.admin
        .wait_for_condition("l4b", "web", "Synced", true)
        .await;
}

#[tokio::test]
async fn port_22_is_added_with_no_failed_request_on_another_port() {
    let (bed, server) = serve_web(json!({})).await;
    bed.admin
        .apply(&fixtures::service("web", &[PORT, 22]))
        .await;
    let requests = async {
        loop {
            assert_eq!(ask(&server).await, "direct");
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        () = haproxy_has(&bed, &server, 22) => {}
        _ = requests => {}
    }
}

#[tokio::test]
async fn a_moved_sshd_is_found_again_when_the_label_is_removed() {
    let bed = cluster().await.start().await;
    bed.admin.apply(&fixtures::service("web", &[22])).await;
    let server = only_server(&bed).await;
    haproxy_has(&bed, &server, 22).await;
    bed.cloud
        .edit(&server.id, |server| server.label = "mine".into());
    bed.set("web", "connection-limit", "500").await;
    wait_for_limit(&bed, "web", &server, 500).await;
    assert!(only_server(&bed).await.label.contains("_ssh-65022_"));
}

#[tokio::test]
async fn a_taken_port_is_named_and_served_once_it_is_free() {
    let mut bed = cluster().await.build().await;
    bed.cloud
        .configure(|config| config.first_boot = TAKE_PORT_53.into());
    add_service(&bed, "web", json!({})).await;
    bed.admin
        .apply(&fixtures::service("web", &[PORT, 53]))
        .await;
    bed.mooring.start().await;
    bed.says("web", "Synced", "port 53 is not served").await;
    let server = only_server(&bed).await;
    assert_eq!(ask(&server).await, "direct");

    server.machine().sh("systemctl stop resolver.socket").await;
    haproxy_has(&bed, &server, 53).await;
    assert_eq!(serving(&bed, "web").await.id, server.id);
}
