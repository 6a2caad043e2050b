//! `mooring drain`, while long connections are open through the node.

use anyhow::ensure;
use mooring_e2e::bed::Bed;
use mooring_e2e::hosts::Hosts;
use mooring_e2e::hosts::traffic::{Client, ask_tcp};
use mooring_e2e::mooring::Mooring;
use mooring_e2e::process::Process;
use mooring_e2e::scratch::Scratch;
use mooring_e2e::wait::eventually;

use super::support::*;

fn operator(bed: &Bed<Hosts>) -> Mooring {
    Mooring::new(env!("CARGO_BIN_EXE_mooring")).kubeconfig(bed.plane.admin_kubeconfig())
}

async fn connect_through(app: &App, node: &str) -> Client {
    eventually(&format!("a connection through {node}"), async || {
        let mut client = Client::tcp(app.address(), PORT).await?;
        let answer = client.ask().await?;
        ensure!(answer == format!("{}@{node}", app.name), "{answer}");
        Ok(client)
    })
    .await
}

#[tokio::test]
async fn a_drain_waits_for_the_connections_of_its_node_and_ends_when_they_close() {
    let bed = pair().await;
    let web = App::serve(&bed, &service("web")).await;
    let db = App::serve(&bed, &service("db")).await;
    let first = connect_through(&web, "a").await;
    let mut last = connect_through(&db, "a").await;
    let mut elsewhere = connect_through(&web, "b").await;

    let scratch = Scratch::new("drain");
    let mut command = operator(&bed).command(&["drain", "a", "--grace-period=1h"]);
    let mut drain = Process::spawn(&mut command, &scratch.join("log"));
    eventually("the drain to wait for connections", async || {
        ensure!(drain.logs().contains("open connection"), drain.logs());
        Ok(())
    })
    .await;
    for _ in 0..10 {
        assert_eq!(ask_tcp(web.address(), PORT).await.unwrap(), "web@b");
    }

    drop(first);
    eventually("a second drain to count one connection", async || {
        let look = ["drain", "a", "--grace-period=0"];
        let said = operator(&bed).run(&look).await.success();
        let left = "Node a has 1 open connection left: 1 through default/db.\n";
        ensure!(said.ends_with(left), said);
        Ok(())
    })
    .await;
    assert_eq!(last.ask().await.unwrap(), "db@a");
    drain.assert_running();

    drop(last);
    assert!(drain.wait().await.success());
    let said = drain.logs();
    assert!(
        said.ends_with("Node a has no open connection left.\n"),
        "{said}"
    );
    assert_eq!(elsewhere.ask().await.unwrap(), "web@b");
}

#[tokio::test]
async fn a_drain_that_runs_out_of_time_says_how_many_connections_are_left_and_ends_none() {
    let bed = single().await;
    let web = App::serve(&bed, &service("web")).await;
    let mut open = Vec::new();
    for _ in 0..10 {
        open.push(connect_through(&web, "a").await);
    }

    let drain = ["drain", "a", "--grace-period=3s"];
    let said = operator(&bed).run(&drain).await.success();
    let left = "Node a has 10 open connections left: 10 through default/web.\n";
    assert!(said.ends_with(left), "{said}");
    for client in &mut open {
        assert_eq!(client.ask().await.unwrap(), "web@a");
    }
}
