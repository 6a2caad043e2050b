//! What hosts store, in format version 1. Hosts outlive the Mooring that wrote them, and run beside
//! hosts that a later one has written.

mod recorded;

use std::collections::BTreeSet;

use super::{
    ledger::Ledger,
    release::{self, Place},
    tests::settings,
};

const LEDGER: &str = include_str!("ledger.json");

#[test]
fn a_ledger_is_read_and_written_back_as_it_was() {
    let ledger = Ledger::parse(LEDGER).unwrap();
    assert_eq!(ledger.text(), LEDGER);
    let counts = (
        ledger.live().count(),
        ledger.deleted().count(),
        ledger.dropped().len(),
    );
    assert_eq!(counts, (2, 1, 1));
}

#[test]
fn a_ledger_of_another_version_or_with_damage_is_refused() {
    for (text, words) in [
        (
            LEDGER.replace("\"version\":1", "\"version\":2"),
            "version 2",
        ),
        (LEDGER[..200].into(), "damaged"),
        (LEDGER.replace("00000000000a", "a\\n bind :1"), "damaged"),
    ] {
        let error = Ledger::parse(&text).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}

/// A difference here reloads every host at an upgrade. One in the anchor, the router ID or the
/// priority makes hosts of two versions fight over the addresses.
#[test]
fn the_files_of_a_release_stay_as_they_are() {
    let place = Place {
        address: "192.0.2.2".parse().unwrap(),
        interface: "eth0",
        held_ports: &BTreeSet::from([22]),
    };
    let settings = settings("192.0.2.16/28");
    let files = release::files(&Ledger::parse(LEDGER).unwrap(), &settings, &place);
    let text = files[1..]
        .iter()
        .map(|(name, text)| format!("=== {name}\n{text}"));
    let text: String = text.collect();
    assert!(text == include_str!("release.txt"), "it is now:\n{text}");
}
