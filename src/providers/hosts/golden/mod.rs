//! What hosts store. Hosts outlive the Mooring that wrote them, and run beside hosts that
//! a later one has written.

mod recorded;

use super::{layout::Layout, ledger::Ledger, release, report::Report, tests::settings};

const LEDGER: &str = include_str!("ledger.json");

#[test]
fn a_ledger_of_version_1_is_written_back_with_nothing_changed_but_its_version() {
    let ledger = Ledger::parse(LEDGER).unwrap();
    let upgraded = LEDGER.replace("\"version\":1", "\"version\":2");
    assert_eq!(ledger.text(), upgraded);
    assert_eq!(Ledger::parse(&upgraded).unwrap(), ledger);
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
        (LEDGER[..200].into(), "damaged"),
        (LEDGER.replace("00000000000a", "a\\n bind :1"), "damaged"),
    ] {
        let error = Ledger::parse(&text).unwrap_err();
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
    let (ledger, settings) = (Ledger::parse(LEDGER).unwrap(), settings("192.0.2.16/28"));
    let layout = Layout::new(&settings, &ledger, |_| None);
    let files = release::files(&ledger, &layout, [192, 0, 2, 2].into(), &report);
    let text = files[1..]
        .iter()
        .map(|(name, text)| format!("=== {name}\n{text}"));
    let text: String = text.collect();
    assert!(text == include_str!("release.txt"), "it is now:\n{text}");
}
