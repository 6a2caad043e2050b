//! What the hosts send to their network, and what they accept from it.

use mooring_e2e::hosts::Hosts;

use super::machine::*;
use super::support::*;

/// Gives a host 500 more addresses, as that many balancers would, with no HAProxy for them.
const MORE_ADDRESSES: &str = r#"
    cd /var/lib/mooring/current
    for n in $(seq 0 499); do echo 198.19.$((n / 250)).$((n % 250)); done >/root/more
    sed 's/.*/floating & eth0/' /root/more >>fitness
    sed 's|$|/32 dev eth0 no_track|' /root/more | sed -i '/virtual_ipaddress_excluded/r /dev/stdin' keepalived.conf
    systemctl restart mooring-fitness
    systemctl reload mooring-keepalived"#;

const WATCH_ARP: &str = "nft 'table arp seen {
    set addresses { type ipv4_addr; flags dynamic; }
    counter bursts {}
    chain input {
        type filter hook input priority 0
        arp saddr ip 198.19.0.0/16 add @addresses { arp saddr ip }
        limit rate over 3500/second burst 50 packets counter name bursts
    }
}'";

/// Waits until a host has heard each of the 500 announced, and forgets them again.
async fn hears_all(hosts: &Hosts, index: usize) {
    let all = "[ $(nft list set arp seen addresses | grep -o '198[.]19[.]' | wc -l) = 500 ]";
    until(hosts, index, all).await;
    let forget = "nft flush set arp seen addresses; nft list counter arp seen bursts";
    let bursts = hosts.machine(index).sh(forget).await;
    assert!(bursts.contains("packets 0 "), "{bursts}");
}

#[tokio::test]
async fn announcements_are_paced_and_a_routed_advert_is_ignored() {
    let (bed, web, active) = without_mooring(pair().await).await;
    let (hosts, standby) = (&bed.cloud, 1 - active);
    let (host, other) = (hosts.machine(active), hosts.machine(standby));
    other.sh(WATCH_ARP).await;
    host.sh(MORE_ADDRESSES).await;
    // Some of these come amid the announcements.
    let reload = "for _ in 1 2 3 4; do systemctl reload mooring-keepalived; sleep 0.1; done";
    host.sh(reload).await;
    hears_all(hosts, standby).await;

    // Its next takeover is announced in full, in both families.
    host.sh("echo 1 >/run/mooring/standby").await;
    moves_to(hosts, standby, web.address()).await;
    web.answers().await;
    host.sh("echo 0 >/run/mooring/standby").await;
    hosts.is_fit(active).await;
    let leave = "nft flush set arp seen addresses; echo 1 >/run/mooring/standby";
    other.sh(leave).await;
    hears_all(hosts, standby).await;
    let hardware = host.sh("cat /sys/class/net/eth0/address").await;
    for address in &web.addresses {
        let entry = mooring_e2e::network::ip(&format!("neighbour show {address}"));
        assert!(entry.contains(&hardware), "{entry}");
    }

    other.sh("echo 0 >/run/mooring/standby").await;
    hosts.is_fit(standby).await;
    host.sh("nft 'table ip router { chain output { type filter hook output priority 0; ip protocol 112 ip ttl set 254; }; }'")
        .await;
    let is_refused = "journalctl --unit mooring-keepalived | grep -q 'TTL/HL 254 not in range'";
    until(hosts, standby, is_refused).await;
}

#[tokio::test]
async fn a_single_host_sends_no_advert_to_its_network_and_connects_from_its_own_address() {
    let hosts = installed(1).await;
    let count = "nft 'table inet seen {
        counter inward {}
        counter outward {}
        chain output {
            type filter hook postrouting priority 0
            meta l4proto 112 oif lo counter name inward accept
            meta l4proto 112 counter name outward
        }
    }'";
    hosts.machine(0).sh(count).await;
    let bed = start(on(hosts)).await;
    let host = bed.cloud.machine(0);
    for node in NODES {
        let route = format!("route add {} dev eth0", bed.node(node));
        host.host().ip(&route);
    }
    let _web = App::serve(&bed, &service("web")).await;
    let route = host.host().ip(&format!("route get {}", bed.node("a")));
    let source = format!("src {} ", host.address());
    assert!(route.contains(&source), "{route}");

    let has_sent = "nft list counter inet seen inward | grep 'packets [1-9]'";
    until(&bed.cloud, 0, has_sent).await;
    let outward = host.sh("nft list counter inet seen outward").await;
    assert!(outward.contains("packets 0 "), "{outward}");
    let log = host.sh("journalctl --unit mooring-keepalived").await;
    assert!(!log.contains("with our IP address"), "{log}");
}
