//! `mooring drain`, where the provider counts connections.

use mooring_e2e::bed::{Bed, Local};
use mooring_e2e::mooring::Mooring;
use serde_json::json;

use super::connections::Client;
use super::served::{Served, serve};
use crate::MOORING;

async fn two_connections_to_a(served: &Served) -> Vec<Client> {
    let mut clients = Vec::new();
    for _ in 0..6 {
        let mut client = Client::connect(served.address).await.unwrap();
        if client.ask().await.unwrap() == "a" {
            clients.push(client);
        }
    }
    assert_eq!(clients.len(), 2);
    clients
}

async fn drain_a(bed: &Bed<Local>, grace_period: &str) -> String {
    let operator = Mooring::new(MOORING).kubeconfig(bed.plane.admin_kubeconfig());
    let arguments = ["drain", "a", "--grace-period", grace_period];
    operator.run(&arguments).await.success()
}

#[tokio::test]
async fn a_drain_that_runs_out_of_time_says_how_many_connections_are_left_and_ends_none() {
    let (bed, served) = serve("lasting", &[]).await;
    let clients = two_connections_to_a(&served).await;
    let output = drain_a(&bed, "1s").await;
    let expected = "Node a is out of every balancer.\n\
        Waiting up to 1s for 2 open connections.\n\
        Node a has 2 open connections left: 2 through default/lasting.\n";
    assert!(output.ends_with(expected), "{output}");
    for mut client in clients {
        assert_eq!(client.ask().await.unwrap(), "a");
    }
}

#[tokio::test]
async fn a_drain_ends_with_the_last_connection() {
    let (bed, served) = serve("ending", &[]).await;
    let mut clients = two_connections_to_a(&served).await;
    let (output, ()) = tokio::join!(drain_a(&bed, "1h"), async {
        for open in [2, 1] {
            let draining = json!([{"backend": "a", "open": open}]);
            (served.wait_for("the count", |it| it["connections"]["draining"] == draining)).await;
            clients.pop();
        }
    });
    let expected = "Node a has no open connection left.\n";
    assert!(output.ends_with(expected), "{output}");
    let status = &bed.admin.get("l4b", "ending").await["status"];
    assert_eq!(status["connections"], json!({}));
}
