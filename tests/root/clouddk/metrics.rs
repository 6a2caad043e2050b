//! The figures of traffic, and the alerts.

use mooring_e2e::monitoring::Scrape;
use serde_json::json;

use super::support::*;

#[tokio::test]
async fn traffic_is_counted_across_a_reload_and_every_alert_fires() {
    let (mut bed, server) =
        serve_web(json!({"mooring.dev/client-timeout": "1h", "mooring.dev/server-timeout": "1h"}))
            .await;
    for _ in 0..4 {
        ask(&server).await;
    }
    bed.set("web", "connection-limit", "1").await;
    wait_for_limit(&bed, "web", &server, 1).await;
    let mut open = Client::connect(&server).await.unwrap();
    open.ask().await.unwrap();
    bed.mooring
        .shows("listener_connections_total", &["web"], 6)
        .await;
    bed.mooring.shows("listener_connections", &["web"], 1).await;
    bed.reports("web", "Degraded", "ConnectionLimitReached", "")
        .await;
    bed.mooring.alerts(&["MooringConnectionLimitNear"]).await;
    drop(open);
    bed.provoke_alerts_about_balancers("web").await;

    bed.mooring.stop().await;
    bed.mooring = bed
        .mooring
        .replica()
        .env("CLOUDDK_API_KEY", "wrong")
        .started()
        .await;
    let before = Scrape::of(&bed.mooring).await.unwrap();
    bed.apply(&mooring_e2e::control_plane::fixtures::service("new", &[80]))
        .await;
    (bed.mooring
        .alerts_since(&before, &["MooringCloudRequestsFailing"]))
    .await;
}
