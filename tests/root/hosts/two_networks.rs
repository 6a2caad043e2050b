//! Hosts with the nodes on eth0, and the balancers' addresses and the gateway on eth1.

use mooring_e2e::bed::{Bed, Builder};
use mooring_e2e::hosts::Hosts;
use mooring_e2e::network::Network;

use super::machine::*;
use super::support::*;
use super::upgrade::{Build, run, switch_to};

/// With the carrier up. Without `arp off`, this process would answer for the gateway on the loose link.
pub const CUT: &str = "nomaster arp off";

async fn with_public_network() -> (Builder<Hosts>, Network) {
    let (hosts, public) = (installed(2).await, Network::create());
    for index in 0..2 {
        let (host, gateway) = (hosts.machine(index).host(), public.gateway());
        public.plug(host, "eth1");
        host.ip(&format!(
            "route replace default via {gateway} dev eth1 onlink"
        ));
    }
    let pool = format!("{}-{}", public.address(100), public.address(199));
    let builder = on(hosts).flag("hosts-interface", "eth1");
    (builder.flag("hosts-pools", pool), public)
}

fn give_public_addresses(hosts: &Hosts, public: &Network) {
    for index in 0..2 {
        let host = hosts.machine(index).host();
        let address = public.address(host.address().octets()[3]);
        host.ip(&format!("address add {address}/24 dev eth1"));
    }
}

/// Waits until both hosts have put adverts from such an address on eth1 into effect.
async fn adverts_come_from(bed: &Bed<Hosts>, prefix: &str) {
    let script = format!(
        "flock --shared /var/lib/mooring grep 'unicast_src_ip {prefix}' /run/mooring/keepalived.conf"
    );
    until(&bed.cloud, 0, &script).await;
    until(&bed.cloud, 1, &script).await;
}

/// Cuts the active host off, and checks that the other alone has the address, and keeps it.
async fn fails_over(hosts: &Hosts, web: &App, network: &Network, state: &str, words: &str) {
    let active = at_rest(hosts, web).await;
    let (host, takeovers) = (hosts.machine(active).host(), hosts.takeovers().await);
    network.set_port(host, state);
    moves_to(hosts, 1 - active, web.address()).await;
    web.answers().await;
    tells(hosts, active, words).await;
    network.reconnect(host);
    assert_eq!(at_rest(hosts, web).await, 1 - active, "{words}");
    assert_eq!(hosts.takeovers().await, takeovers + 1, "{words}");
}

#[tokio::test]
async fn after_an_upgrade_that_moves_nothing_a_host_that_is_cut_off_from_either_network_yields() {
    let (builder, public) = with_public_network().await;
    let mut bed = builder.fresh_plane().build().await;
    give_public_addresses(&bed.cloud, &public);
    run(&mut bed, Build::Released).await;
    let web = App::serve(&bed, &service("web")).await;
    runs(&bed.cloud, 0, &["web"]).await;
    runs(&bed.cloud, 1, &["web"]).await;
    let takeovers = bed.cloud.takeovers().await;
    switch_to(&mut bed, Build::Current).await;
    adverts_come_from(&bed, public.gateway().to_string().trim_end_matches('1')).await;
    bed.mooring.stop().await;
    let hosts = &bed.cloud;
    at_rest(hosts, &web).await;
    assert_eq!(hosts.takeovers().await, takeovers);

    for (network, state, words) in [
        (&hosts.network, CUT, "impaired reaches no node"),
        (&public, CUT, "impaired has lost its IPv4 gateway"),
        (&public, "down", "impaired has no link on eth1"),
    ] {
        fails_over(hosts, &web, network, state, words).await;
    }
}

#[tokio::test]
async fn hosts_with_no_public_address_of_their_own_yield_too_and_can_be_given_one() {
    let (builder, public) = with_public_network().await;
    let mut bed = builder.build().await;
    // The kernel drops an interface's routes with its last IPv4 address.
    for index in 0..2 {
        let host = bed.cloud.machine(index).host();
        host.ip(&format!("address add 169.254.1.{}/32 dev eth1", index + 1));
    }
    bed.mooring.start().await;
    let web = App::serve(&bed, &service("web")).await;
    adverts_come_from(&bed, "fe80:").await;
    runs(&bed.cloud, 0, &["web"]).await;
    runs(&bed.cloud, 1, &["web"]).await;
    bed.mooring.stop().await;
    for (network, words) in [
        (&bed.cloud.network, "impaired reaches no node"),
        (&public, "impaired has lost its IPv4 gateway"),
    ] {
        fails_over(&bed.cloud, &web, network, CUT, words).await;
    }

    let takeovers = bed.cloud.takeovers().await;
    give_public_addresses(&bed.cloud, &public);
    bed.mooring.start().await;
    adverts_come_from(&bed, public.gateway().to_string().trim_end_matches('1')).await;
    App::serve(&bed, &service("next")).await;
    at_rest(&bed.cloud, &web).await;
    assert_eq!(bed.cloud.takeovers().await, takeovers);
}
