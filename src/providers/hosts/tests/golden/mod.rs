//! What hosts store. Hosts outlive the Mooring that wrote them, and run beside hosts that
//! a later one has written.

mod recorded;

use std::sync::Arc;

use crate::providers::hosts::{
    ledger::Ledger,
    release,
    report::Report,
    roster::ClusterRequest,
    stored::{Held, Stored},
    tests::settings,
};

const LEDGER: &str = include_str!("ledger.json");
/// With an in-sync set, the clusters' lists, a retired host and a repair.
const LEDGER_2: &str = include_str!("ledger-v2.json");

fn parse(text: &str) -> Arc<Stored> {
    match Stored::parse(text) {
        Held::Intact(stored) => stored,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_ledger_of_version_2_is_written_back_as_it_is() {
    let stored = parse(LEDGER_2);
    assert_eq!(stored.text(), LEDGER_2);
    let roster = &stored.ledger.roster.value;
    assert_eq!(
        (
            roster.hosts().len(),
            roster.retired.len(),
            stored.repairs.len()
        ),
        (3, 1, 1)
    );
}

#[test]
fn a_ledger_of_version_1_is_written_back_with_nothing_changed_but_its_version() {
    let stored = parse(LEDGER);
    let ledger = &stored.ledger;
    let upgraded = LEDGER.replace("\"version\":1", "\"version\":2");
    assert_eq!(stored.text(), upgraded);
    assert_eq!(parse(&upgraded), stored);
    let counts = (
        ledger.live().count(),
        ledger.deleted().count(),
        ledger.dropped().len(),
    );
    assert_eq!(counts, (2, 1, 1));
}

#[test]
fn a_ledger_of_a_later_version_or_with_damage_is_refused() {
    for (text, words) in [
        (
            LEDGER.replace("\"version\":1", "\"version\":3"),
            "version 3",
        ),
        (LEDGER_2.replace("eth1", "eth1 }"), "damaged"),
        (LEDGER_2.replace("eth0", "eth0 }"), "damaged"),
        (LEDGER_2.replace("eth2", "eth2 }"), "damaged"),
        (LEDGER_2.replace("eth3", "eth3 }"), "damaged"),
        (LEDGER[..200].into(), "damaged"),
        (LEDGER.replace("00000000000a", "a\\n bind :1"), "damaged"),
    ] {
        let error = format!("{:?}", Stored::parse(&text));
        assert!(error.contains(words), "{error}");
    }
}

/// A difference here needs a new version of the ledger, or the last release would undo it. One in the anchor, the router ID or the
/// priority makes hosts of two versions fight over the addresses.
#[test]
fn the_files_of_a_release_stay_as_they_are() {
    let report = Report {
        interface: Some("eth0".into()),
        cores: 8,
        haproxy: crate::haproxy::Version(2, 6),
        ..Report::default()
    };
    let mut ledger = Ledger::clone(&parse(LEDGER).ledger);
    let nodes = ["10.0.0.1", "10.0.0.2", "fd00::1"].map(|it| it.parse().unwrap());
    let request = ClusterRequest::new(&settings("192.0.2.16/28"), &nodes);
    ledger.roster.value.record("ours", request);
    let stored = Stored {
        ledger: Arc::new(ledger),
        ..Stored::default()
    };
    let files = release::files(&stored, [192, 0, 2, 2].into(), &report);
    let text = files[1..]
        .iter()
        .map(|(name, text)| format!("=== {name}\n{text}"));
    let programs = crate::digest::of(&release::PROGRAMS);
    let text = text.collect::<String>() + &format!("=== the digest of the programs\n{programs}\n");
    assert!(text == include_str!("release.txt"), "it is now:\n{text}");
}
