//! For the tests of what runs on the hosts themselves.

use anyhow::ensure;
use mooring_e2e::bed::Bed;
use mooring_e2e::hosts::Hosts;
use mooring_e2e::wait::eventually;

use super::support::*;

const SURVEY: &str = concat!(
    include_str!("../../../src/providers/hosts/scripts/ledger.sh"),
    include_str!("../../../src/providers/hosts/scripts/survey.sh")
);

/// A pair at rest that serves `web`, with the active host's index.
pub async fn without_mooring(mut bed: Bed<Hosts>) -> (Bed<Hosts>, App, usize) {
    let web = App::serve(&bed, &dual_stack("web")).await;
    runs(&bed.cloud, 0, &["web"]).await;
    runs(&bed.cloud, 1, &["web"]).await;
    bed.mooring.stop().await;
    let active = at_rest(&bed.cloud, &web).await;
    (bed, web, active)
}

/// Waits until both hosts are fit, and gives the active one's index.
pub async fn at_rest(hosts: &Hosts, app: &App) -> usize {
    hosts.is_fit(0).await;
    hosts.is_fit(1).await;
    hosts.holder(app.address()).await
}

/// What a host would tell Mooring, by lines.
pub async fn survey(hosts: &Hosts, index: usize) -> Vec<String> {
    let machine = hosts.machine(index);
    let script = format!("set +eu -- {}\n{SURVEY}", machine.address());
    let output = machine.run(&script).await.stdout;
    output.lines().map(String::from).collect()
}

/// Waits until a host's survey has this line, and gives them all.
pub async fn tells(hosts: &Hosts, index: usize, line: &str) -> Vec<String> {
    eventually(&format!("host {index} to tell {line:?}"), async || {
        let lines = survey(hosts, index).await;
        ensure!(lines.iter().any(|it| it == line), "{lines:?}");
        Ok(lines)
    })
    .await
}

/// Waits until this script succeeds on a host.
pub async fn until(hosts: &Hosts, index: usize, script: &str) {
    eventually(script, async || {
        let script = format!("({script}) 2>&1 && echo succeeded");
        let output = hosts.machine(index).run(&script).await.stdout;
        ensure!(output.trim_end().ends_with("succeeded"), "{output}");
        Ok(())
    })
    .await;
}
