//! The addresses go to the host that can serve them, with Mooring stopped.

use std::net::IpAddr;

use anyhow::ensure;
use mooring_e2e::bed::Bed;
use mooring_e2e::hosts::Hosts;
use mooring_e2e::wait::eventually;

use super::machine::*;
use super::support::*;

const IS_LOWEST: &str = "[ $(cat /run/mooring.priority) -le -67 ]";

fn nodes(bed: &Bed<Hosts>) -> Vec<IpAddr> {
    NODES.iter().flat_map(|it| bed.addresses_of(it)).collect()
}

#[tokio::test]
async fn a_host_that_loses_the_nodes_or_a_gateway_yields_unless_the_other_does_too() {
    let (bed, web, mut active) = without_mooring(pair().await).await;
    let (hosts, nodes) = (&bed.cloud, nodes(&bed));
    let takeovers = hosts.takeovers().await;

    let mut open = connection(web.address()).await;
    hosts.lose(active, &nodes);
    hosts.lose(1 - active, &nodes);
    for index in 0..2 {
        tells(hosts, index, "impaired reaches no node").await;
        until(hosts, index, IS_LOWEST).await;
    }
    // As after a boot, the standby does not know of the trouble yet.
    let standby = hosts.machine(1 - active);
    let restart =
        "systemctl stop mooring-fitness; rm /run/mooring/fitness; systemctl start mooring-fitness";
    standby.sh(restart).await;
    tells(hosts, 1 - active, "impaired reaches no node").await;
    // The standby notices the recovery first.
    hosts.regain(1 - active, &nodes);
    eventually("the standby to reach a node", async || {
        let report = std::fs::read_to_string(standby.file("run/mooring/fitness")?)?;
        ensure!(report.is_empty(), "{report}");
        Ok(())
    })
    .await;
    hosts.regain(active, &nodes);
    at_rest(hosts, &web).await;
    assert_eq!(hosts.takeovers().await, takeovers);
    open.ask().await.unwrap();

    let gateway_v6 = vec![hosts.network.gateway_v6().into()];
    for (lost, words) in [
        (&nodes, "impaired reaches no node"),
        (&gateway_v6, "impaired has lost its IPv6 gateway"),
    ] {
        hosts.lose(active, lost);
        moves_to(hosts, 1 - active, web.address()).await;
        web.answers().await;
        tells(hosts, active, words).await;
        hosts.regain(active, lost);
        active = 1 - active;
        assert_eq!(at_rest(hosts, &web).await, active, "{words}");
    }

    hosts.machine(active).host().ip("route delete default");
    moves_to(hosts, 1 - active, web.address()).await;
    tells(hosts, active, "impaired has lost its IPv4 gateway").await;
    // A host with no gateway still serves its own network, and one with no node serves nobody.
    hosts.lose(1 - active, &nodes);
    moves_to(hosts, active, web.address()).await;
    web.answers().await;
    assert_eq!(hosts.takeovers().await, takeovers + 4);
}

#[tokio::test]
async fn a_keepalived_that_hangs_or_lacked_its_address_can_take_over_again() {
    let hosts = installed(2).await;
    // A host that has never had a gateway lacks none.
    for index in 0..2 {
        hosts.machine(index).host().ip("route delete default");
    }
    let (bed, web, active) = without_mooring(start(on(hosts)).await).await;
    let (hosts, standby) = (&bed.cloud, 1 - active);
    let own = |index| format!("{}/24 dev eth0", hosts.machine(index).address());

    let machine = hosts.machine(standby);
    machine.sh("systemctl stop mooring-keepalived").await;
    machine.host().ip(&format!("address del {}", own(standby)));
    machine.sh("systemctl start mooring-keepalived").await;
    let failed = "journalctl --unit mooring-keepalived | grep -q 'bind unicast_src'";
    until(hosts, standby, failed).await;
    let lacks = format!("impaired lacks its address {} on eth0", machine.address());
    let lines = tells(hosts, standby, &lacks).await;
    assert!(!lines.contains(&"eligible".into()), "{lines:?}");
    machine.host().ip(&format!("address add {}", own(standby)));
    tells(hosts, standby, "eligible").await;
    assert_eq!(at_rest(hosts, &web).await, active);

    let host = hosts.machine(active).host();
    host.ip(&format!("address del {}", own(active)));
    moves_to(hosts, standby, web.address()).await;
    web.answers().await;
    host.ip(&format!("address add {}", own(active)));
    assert_eq!(at_rest(hosts, &web).await, standby);

    let hang = "systemctl kill --signal=STOP mooring-keepalived";
    hosts.machine(standby).sh(hang).await;
    moves_to(hosts, active, web.address()).await;
    web.answers().await;
    let hold = "echo 1 >/run/mooring/standby";
    hosts.machine(active).sh(hold).await;
    moves_to(hosts, standby, web.address()).await;
    let held = "impaired is held on standby by /run/mooring/standby";
    tells(hosts, active, held).await;
}
