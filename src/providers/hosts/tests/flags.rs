//! The flags, as people write them.

use super::parse;
use crate::{model::Family, providers::hosts::pools};

#[test]
fn pools_are_read_as_people_write_them() {
    let all = |text: &str| {
        let pools = pools::parse(text).unwrap();
        let of = |family| pools.0[0].addresses(family).take(4);
        format!(
            "{:?}",
            of(Family::V4).chain(of(Family::V6)).collect::<Vec<_>>()
        )
    };
    for (text, addresses) in [
        ("10.0.0.4/30", "[10.0.0.5, 10.0.0.6]"),
        ("10.0.0.4/31,10.0.0.9/32", "[10.0.0.4, 10.0.0.5, 10.0.0.9]"),
        (
            " 10.0.0.255 - 10.0.1.0 ;\r\n10.0.0.1, ",
            "[10.0.0.255, 10.0.1.0, 10.0.0.1]",
        ),
        (
            "FD00::/126 10.0.0.1–10.0.0.2",
            "[10.0.0.1, 10.0.0.2, fd00::1, fd00::2, fd00::3]",
        ),
        ("fd00::/16", "[fd00::1, fd00::2, fd00::3, fd00::4]"),
    ] {
        assert_eq!(all(text), addresses, "{text}");
    }
}

#[test]
fn a_bad_flag_is_refused_with_its_cause() {
    for (flag, words) in [
        ("--hosts-pools=", "--hosts-pools: list the addresses"),
        ("--hosts-pools=10.0.0.5/24", "write 10.0.0.0/24"),
        ("--hosts-pools=10.0.0.5-9", "two whole addresses"),
        ("--hosts-pools=10.0.0.9-10.0.0.5", "from a lower address"),
        ("--hosts-pools=10.0.0.9-fd00::1", "the same family"),
        ("--hosts-pools=010.0.0.0/24", "is not a CIDR"),
        ("--hosts-pools=0.0.0.0/0", "cannot have"),
        ("--hosts-pools=192.0.2.0/24", "holds 192.0.2.2"),
        ("--hosts-machines=", "--hosts-machines: list the machines"),
        ("--hosts-machines=lb1.example.com", "with the IP address"),
        (
            "--hosts-machines=192.0.2.2,me@192.0.2.2:2222",
            "listed twice",
        ),
        (
            "--hosts-machines=192.0.2.2,fd00::2",
            "different IP families",
        ),
        (
            "--hosts-forget=prod",
            "neither a host's IP address nor a cluster's ID",
        ),
        ("--hosts-forget=root@192.0.2.2", "in both"),
        ("--hosts-interface=eth0 }", "not the name of an interface"),
    ] {
        let mut flags = vec!["--hosts-machines=192.0.2.2", "--hosts-pools=10.0.0.0/24"];
        flags.retain(|it| it.split('=').next() != flag.split('=').next());
        flags.push(flag);
        let error = parse(&flags).unwrap_err().to_string();
        assert!(error.contains(words), "{flag}: {error}");
    }
}

#[test]
fn a_machine_may_name_its_user_and_its_port() {
    let list = "--hosts-machines=[fd00::3]:2222, admin@fd00::2 [fd00::4]";
    let machines = parse(&[list, "--hosts-pools=10.0.0.1"]).unwrap().machines;
    let shown = machines
        .iter()
        .map(|it| format!("{} {} {}", it.user, it.address, it.port));
    let expected = ["admin fd00::2 22", "root fd00::3 2222", "root fd00::4 22"];
    assert_eq!(shown.collect::<Vec<_>>(), expected);
}
