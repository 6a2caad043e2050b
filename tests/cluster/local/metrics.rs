//! The figures of traffic, and the alerts.

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::connections::{Client, listen};
use super::served::serve;

#[tokio::test]
async fn traffic_is_counted_across_a_reload_and_every_alert_fires() {
    let (mut bed, served) = serve("web", &[]).await;
    for limit in [50, 2] {
        for _ in 0..5 {
            Client::connect(served.address)
                .await
                .unwrap()
                .ask()
                .await
                .unwrap();
        }
        served.reload(limit).await;
    }
    let mooring = &bed.mooring;
    mooring
        .shows("listener_connections_total", &["web"], 10)
        .await;
    mooring
        .shows(
            "listener_received_bytes_total",
            &["web"],
            10 * "who\n".len(),
        )
        .await;
    mooring
        .shows("listener_sent_bytes_total", &["web"], 10 * "a\n".len())
        .await;
    mooring
        .shows("balancer_connection_limit", &["web"], 2)
        .await;
    let open = [
        Client::connect(served.address).await,
        Client::connect(served.address).await,
    ];
    mooring.shows("listener_connections", &["web"], 2).await;
    mooring.alerts(&["MooringConnectionLimitNear"]).await;
    drop(open);
    bed.provoke_alerts_about_balancers("web").await;
}

#[tokio::test]
async fn version_2_of_the_proxy_protocol_has_the_clients_address() {
    let settings = [("proxy-protocol", "true"), ("proxy-protocol-version", "v2")];
    let (bed, mut served) = serve("web", &settings).await;
    served.backends.clear();
    tokio::task::yield_now().await;
    let listener = listen((bed.node("a"), served.node_port).into());
    let client = TcpStream::connect(served.address).await.unwrap();
    let port = client.local_addr().unwrap().port();
    // Health checks come too, with the command LOCAL.
    let mut header = [0; 28];
    while header[12] != 0x21 {
        let (mut stream, _) = listener.accept().await.unwrap();
        stream.read_exact(&mut header[..16]).await.unwrap();
        assert_eq!(&header[..12], b"\r\n\r\n\0\r\nQUIT\n");
        let _ = stream.read_exact(&mut header[16..]).await;
    }
    assert_eq!(
        header[24..],
        [port.to_be_bytes(), served.address.port().to_be_bytes()].concat()
    );
}
