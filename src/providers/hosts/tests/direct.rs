use std::sync::Arc;

use super::{ip, settings};
use crate::{
    model::{Backend, Config, Listener, Protocol, Role},
    providers::hosts::{
        direct::{notes, objection, subnets},
        report::Report,
        view::{HostView, View},
    },
};

/// The view of one host on 10.0.0.0/24, whose survey also has these lines.
fn view(survey: &str) -> View {
    let address = ip("10.0.0.2");
    let mut view = View::empty(Arc::new(settings("10.0.0.128/28")));
    view.hosts.push(HostView {
        address,
        read_error: None,
        has_known_key: false,
        report: Report::parse(&format!("subnet eth0 10.0.0.2/24\n{survey}"), address).0,
        held_ports: [].into(),
        held: Arc::default(),
        is_running: true,
        is_lagging: false,
    });
    view
}

fn config(direct: bool, nodes: &[&str]) -> Config {
    let backend = |node: &&str| Backend {
        address: ip(node),
        port: 80,
        weight: 1,
        role: Role::Serving,
    };
    Config {
        listeners: vec![Listener {
            port: 80,
            protocol: Protocol::Tcp,
            proxy_protocol: false,
            direct,
            health_check_port: None,
            backends: nodes.iter().map(backend).collect(),
        }],
        ..Config::default()
    }
}

#[test]
#[rustfmt::skip]
fn a_proxy_is_kept_where_direct_forwarding_would_end_all_traffic() {
    let (near, far, old) = (&["10.0.0.5", "10.0.1.5"][..], &["10.0.1.5"][..], "version nftables nftables v1.0.2 (Lester Gooch)");
    for (survey, running, nodes, words) in [
        ("version nftables nftables v1.0.6", config(false, near), near, None),
        ("", config(false, far), far, Some("port 80/TCP cannot turn Direct")),
        ("", config(true, near), far, None),
        ("", Config::default(), far, None),
        (old, config(false, near), near, Some("its nftables 1.0.2 is too old: it needs 1.0.6 or later")),
        (old, Config::default(), near, Some("host 10.0.0.2 cannot forward directly")),
        (old, config(true, near), near, None),
    ] {
        let found = objection(&view(survey), &running, &config(true, nodes));
        assert_eq!(found.is_some(), words.is_some(), "{found:?}");
        assert!(found.unwrap_or_default().contains(words.unwrap_or_default()));
    }
}

#[test]
fn only_a_direct_balancer_is_told_what_a_host_lacks_for_that() {
    let (view, nodes) = (view("direct_failed\nflows_full"), ["10.0.0.5", "10.0.1.5"]);
    assert_eq!(notes(&view, &config(false, &nodes)), [""; 0]);
    let found = notes(&view, &config(true, &nodes));
    let heads: Vec<_> = found.iter().filter_map(|it| it.split(':').next()).collect();
    assert_eq!(
        heads,
        [
            "host 10.0.0.2 cannot forward directly",
            "host 10.0.0.2 has no room to remember more flows",
            "host 10.0.0.2 leaves out the nodes at 10.0.1.5",
        ]
    );
}

#[test]
fn direct_forwarding_reaches_the_subnets_that_all_hosts_are_on() {
    let mut both = view("subnet eth1 10.0.1.2/24");
    both.hosts.append(&mut view("").hosts);
    assert_eq!(subnets(&both), ["10.0.0.0/24".parse().unwrap()]);
    both.hosts
        .append(&mut view("version nftables nftables v1.0.2").hosts);
    assert_eq!(subnets(&both), []);
}
