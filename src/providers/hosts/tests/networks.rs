//! Which interface each host gives an address, and what follows from that.

use std::{collections::BTreeMap, sync::Arc};

use super::{Writer, ip, parse};
use crate::providers::hosts::{
    placement::{self, Span},
    release,
    report::Report,
    roster::ClusterRequest,
    settings::Settings,
    stored::Stored,
};

const HOSTS: [&str; 2] = ["192.0.2.2", "192.0.2.3"];
const POOLS: &str =
    "[{name: inner, addresses: 192.0.2.16/28}, {name: outer, addresses: 203.0.113.16/28}]";

fn flags(more: &[&str]) -> Settings {
    parse(&[&["--hosts-machines=192.0.2.2,192.0.2.3"], more].concat()).unwrap()
}

fn pools(list: &str) -> Settings {
    flags(&["--hosts-address-pools", list])
}

/// The host has its listed address on eth0, and these others.
fn report(host: usize, others: &[(&str, &str)]) -> Report {
    let listed = format!("{}/24", HOSTS[host]);
    let mut output = "interface eth0\n".to_owned();
    for (name, net) in [("eth0", &*listed)].iter().chain(others) {
        let (address, _) = net.split_once('/').unwrap();
        output += &format!("subnet {name} {net}\naddress {name} {address}\n");
    }
    Report::parse(&output, ip(HOSTS[host])).0
}

/// Two hosts with their own names for the public interface, and a balancer on each network.
struct Site {
    writer: Writer,
    reports: [Report; 2],
}

impl Site {
    fn new() -> Self {
        let mut writer = Writer::new("192.0.2.17,203.0.113.17");
        writer.create(1, &[], &["192.0.2.17"]);
        writer.create(2, &[], &["203.0.113.17"]);
        let reports = [
            report(0, &[("eth1", "203.0.113.2/24")]),
            report(1, &[("wan", "203.0.113.3/24")]),
        ];
        let mut site = Self { writer, reports };
        site.update_roster("ours", &pools(POOLS));
        site
    }

    /// Updates the roster as a write by that cluster would.
    fn update_roster(&mut self, cluster: &str, settings: &Settings) {
        let ledger = &mut self.writer.ledger;
        let mut roster = ledger.roster.value.clone();
        roster.record(cluster, ClusterRequest::new(settings, &[]));
        let reports = HOSTS.map(ip).into_iter().zip(&self.reports);
        let node = if cluster == "ours" {
            "192.0.2.8"
        } else {
            "192.0.2.9"
        };
        let nodes = (cluster, [ip(node)].into());
        roster.note_networks(reports, Span::of_balancers(ledger), nodes);
        ledger.roster.value = roster;
        placement::follow_pools(ledger, cluster, &settings.pools);
    }

    fn files(&self, host: usize) -> BTreeMap<&'static str, String> {
        let stored = Stored {
            ledger: Arc::new(self.writer.ledger.clone()),
            ..Stored::default()
        };
        release::files(&stored, ip(HOSTS[host]), &self.reports[host]).into()
    }

    fn public_interface(&self, host: usize) -> String {
        let addresses = &self.files(host)["addresses"];
        let mut lines = addresses.lines();
        let name = lines.find_map(|it| it.strip_prefix("203.0.113.17/32 dev "));
        name.unwrap().into()
    }
}

#[test]
fn an_address_goes_on_the_named_interface_or_by_its_subnet_or_on_the_usual_one() {
    let others = [
        ("eth1", "203.0.113.2/24"),
        ("eth2", "203.0.113.130/25"),
        ("eth3", "2001:db8::2/64"),
        ("eth4", "192.0.2.4/24"),
        ("lo", "10.0.0.1/8"),
    ];
    let named = "[{name: a, addresses: [192.0.2.20, 203.0.113.20, 203.0.113.140, '2001:db8::20', 10.0.0.20]},
        {name: b, addresses: 203.0.113.30, interface: eth8}]";
    for (address, plainly, with_the_flag) in [
        ("203.0.113.10", "eth1", "eth9"),
        ("192.0.2.20", "eth0", "eth0"),
        ("203.0.113.20", "eth1", "eth1"),
        ("203.0.113.140", "eth2", "eth2"),
        ("2001:db8::20", "eth3", "eth3"),
        ("10.0.0.20", "eth0", "eth9"),
        ("203.0.113.30", "eth8", "eth8"),
    ] {
        let found = ["--hosts-interface=", "--hosts-interface=eth9"].map(|flag| {
            let settings = flags(&[
                "--hosts-pools=203.0.113.10",
                "--hosts-address-pools",
                named,
                flag,
            ]);
            settings
                .interface_for(ip(address), &report(0, &others))
                .unwrap()
        });
        assert_eq!(found, [plainly, with_the_flag], "{address}");
    }
}

#[test]
fn hosts_hear_each_other_on_every_network_whatever_they_call_it() {
    let mut site = Site::new();
    site.reports[0] = report(0, &[("eth1", "203.0.113.2/24"), ("eth2", "10.0.0.2/24")]);
    site.reports[1] = report(1, &[("wan", "203.0.113.3/24"), ("eth1", "10.0.0.3/24")]);
    site.update_roster("theirs", &pools("[{name: a, addresses: 10.0.0.9}]"));
    let adverts = |host| {
        let config = &site.files(host)["keepalived.conf"];
        let lines = config.lines().map(str::trim);
        let words = lines.filter_map(|it| {
            it.strip_prefix("interface ")
                .or(it.strip_suffix(" min_ttl 255"))
        });
        words.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(adverts(0), "eth0 192.0.2.3 eth1 203.0.113.3 eth2 10.0.0.3");
    assert_eq!(adverts(1), "eth0 192.0.2.2 eth1 10.0.0.2 wan 203.0.113.2");
}

#[test]
fn a_host_that_loses_its_own_address_keeps_the_interface_until_another_has_the_subnet() {
    let mut site = Site::new();
    let before = site.files(0);
    site.reports[0] = report(0, &[]);
    site.update_roster("ours", &pools(POOLS));
    assert_eq!(site.files(0), before);
    for (name, net) in [("ens4", "203.0.113.2/24"), ("bond0", "203.0.113.2/23")] {
        site.reports[0] = report(0, &[(name, net)]);
        site.update_roster("ours", &pools(POOLS));
        assert_eq!(site.public_interface(0), name);
    }
}

#[test]
fn an_address_follows_its_pool_and_stays_where_it_is_once_that_is_gone() {
    let inner = "[{name: inner, addresses: 192.0.2.16/28}]";
    let named = POOLS.replace("outer,", "outer, interface: eth7,");
    let mut site = Site::new();
    for (list, interface) in [
        (inner, "wan"),
        (&named, "eth7"),
        (inner, "eth7"),
        (POOLS, "wan"),
    ] {
        // The second write knows only what the first has kept.
        site.update_roster("ours", &pools(list));
        site.update_roster("ours", &pools(list));
        assert_eq!(site.public_interface(1), interface, "{list}");
        let closed = format!("192.0.2.17 . \"{interface}\"");
        assert!(site.files(1)["rules.nft"].contains(&closed), "{list}");
    }
}

#[test]
fn clusters_with_different_pools_write_the_same_files_and_admit_each_others_nodes() {
    let theirs = pools("[{name: a, addresses: 203.0.113.16/28, interface: eth7}]");
    let mut site = Site::new();
    site.update_roster("theirs", &theirs);
    let files = site.files(0);
    for (cluster, settings) in [("ours", &pools(POOLS)), ("theirs", &theirs)] {
        site.update_roster(cluster, settings);
        assert_eq!(site.files(0), files);
    }
    assert_eq!(site.public_interface(0), "eth1");
    assert!(files["rules.nft"].contains("192.0.2.8") && files["rules.nft"].contains("192.0.2.9"));
}

#[test]
fn with_one_interface_nothing_is_filtered_and_no_node_is_recorded() {
    let mut site = Site::new();
    site.writer.delete(2).unwrap();
    assert!(site.files(0)["rules.nft"].contains("192.0.2.17 . \"eth1\""));
    site.update_roster("ours", &pools("[{name: inner, addresses: 192.0.2.16/28}]"));
    let text = site.files(0).into_values().collect::<String>();
    assert!(
        !text.contains("eth1") && !text.contains("192.0.2.8"),
        "{text}"
    );
}

#[test]
fn a_host_that_is_not_on_an_addresss_network_is_named() {
    let notes = |site: &Site| {
        let ledger = &site.writer.ledger;
        let notes = ledger
            .live()
            .flat_map(|(_, it)| placement::notes(&ledger.roster.value, it));
        notes.collect::<String>()
    };
    let mut site = Site::new();
    assert_eq!(notes(&site), "");
    site.writer.ledger.roster = Default::default();
    site.reports[1] = report(1, &[]);
    site.update_roster("ours", &pools(POOLS));
    let words = "host 192.0.2.3 is not on the subnet of 203.0.113.17, and puts it on eth0";
    assert!(notes(&site).starts_with(words), "{}", notes(&site));
}
