//! A UDP client that keeps its source port, which connection tracking ties to a node and a pod.

use anyhow::ensure;
use mooring_e2e::wait::eventually;

use super::app::{App, Policy};
use super::client::{Connection, Protocol};

pub async fn a_flow_reaches_the_new_pod(app: &App<'_>, policy: Policy, from: &str, to: &str) {
    let client = app.expose(Protocol::Udp, policy).await;
    let mut flow = client.connect().await.unwrap();
    // The flow begins before there is a pod, so that nothing may remember it as unanswered.
    assert!(flow.ask().await.is_err());
    app.add_pod("old", from).await;
    reaches(&mut flow, "old").await;

    app.add_pod("new", to).await;
    app.remove_pod("old").await;
    reaches(&mut flow, "new").await;
}

/// It sends often enough that the flow never expires.
async fn reaches(flow: &mut Connection, pod: &str) {
    eventually(&format!("the flow to reach the {pod} pod"), async || {
        let answer = flow.ask().await?;
        ensure!(answer.pod == pod, "{answer:?}");
        Ok(())
    })
    .await;
}
