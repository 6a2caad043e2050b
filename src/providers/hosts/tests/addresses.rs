//! Which addresses a balancer gets and keeps.

use std::collections::BTreeSet;

use fastrand::Rng;
use jiff::Timestamp;

use super::{Writer, ip, order, owner, settings};
use crate::{
    model::Family,
    providers::hosts::{
        change::Action,
        ledger::{Entry, Ledger, Remains},
    },
};

#[test]
fn a_balancer_gets_an_address_of_each_family_or_the_reason_for_none() {
    use Family::{V4, V6};
    let mut writer = Writer::new("10.0.0.1-10.0.0.3,fd00::1-fd00::2");
    assert_eq!(writer.create(1, &[], &[]), "[10.0.0.1]");
    assert_eq!(writer.create(2, &[V6], &[]), "[fd00::1]");
    assert_eq!(
        writer.create(3, &[V4, V6], &["10.0.0.3"]),
        "[10.0.0.3, fd00::2]"
    );
    assert!(
        writer
            .create(4, &[V4], &["10.0.0.3"])
            .contains("10.0.0.3 belongs to another")
    );
    assert!(
        writer
            .create(4, &[V4], &["10.0.0.4"])
            .contains("10.0.0.4 is outside")
    );
    assert!(
        writer
            .create(4, &[V4, V6], &[])
            .contains("the IPv6 pool is full")
    );
    assert_eq!(writer.create(4, &[V4], &[]), "[10.0.0.2]");
}

#[test]
fn a_family_with_no_pool_is_added_once_it_has_one() {
    let mut writer = Writer::new("10.0.0.0/24");
    assert!(
        writer
            .create(1, &[Family::V6], &[])
            .contains("has no IPv6 addresses")
    );
    assert_eq!(
        writer.create(1, &[Family::V4, Family::V6], &[]),
        "[10.0.0.1]"
    );
    writer.settings = settings("10.0.0.0/24,fd00::/64");
    writer.create(2, &[], &[]);
    assert_eq!(writer.addresses(1), [ip("10.0.0.1"), ip("fd00::1")]);
}

#[test]
fn a_live_balancer_keeps_its_addresses_whatever_is_asked() {
    let mut writer = Writer::new("10.0.0.0/24,fd00::/64");
    writer.create(1, &[Family::V4, Family::V6], &[]);
    writer.settings = settings("10.0.9.0/24");
    let change = Action::Configure(owner(), order(&[Family::V4], &["10.0.9.9"]));
    assert_eq!(
        writer.apply(1, change).unwrap(),
        [ip("10.0.0.1"), ip("fd00::1")]
    );
}

#[test]
fn a_freed_address_comes_last_and_only_once_every_host_has_dropped_it() {
    let mut writer = Writer::new("10.0.0.1-10.0.0.3");
    writer.create(1, &[], &[]);
    writer.create(2, &[], &[]);
    let behind = writer.ledger.clone();
    writer.delete(1).unwrap();
    writer.compare_with(&behind);
    assert!(
        writer
            .create(3, &[], &["10.0.0.1"])
            .contains("once every host has dropped")
    );
    let mut full = writer.clone();
    full.create(3, &[], &[]);
    assert!(
        full.create(4, &[], &[])
            .contains("full until every host has dropped")
    );
    writer.compare_with(&writer.ledger.clone());
    assert_eq!(writer.create(3, &[], &[]), "[10.0.0.3]");
    assert_eq!(writer.create(4, &[], &[]), "[10.0.0.1]");
}

#[test]
fn copies_that_were_written_apart_merge_in_any_order_with_no_double_and_no_balancer_lost() {
    let mut doubles = 0;
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let mut writers = vec![Writer::new("10.0.0.0/29"); 3];
        let (mut created, mut deleted) = (BTreeSet::new(), BTreeSet::new());
        for step in 0..60 {
            let other = writers[rng.usize(..3)].ledger.clone();
            let writer = &mut writers[rng.usize(..3)];
            writer.now = Timestamp::from_second(rng.i64(0..100)).unwrap();
            let known = rng.choice(&created).copied().unwrap_or(step);
            match rng.u8(..4) {
                0 | 1 => writer.ledger = Ledger::merged([&writer.ledger, &other]),
                2 => created.extend(
                    writer
                        .apply(step, Action::Create(order(&[], &[])))
                        .map(|_| step),
                ),
                _ => deleted.extend(writer.delete(known).map(|_| known)),
            }
        }
        let [a, b, c] = [0, 1, 2].map(|index| &writers[index].ledger);
        let merged = Ledger::merged([a, b, c]);
        assert_eq!(merged, Ledger::merged([c, a, b]), "seed {seed}");
        assert_eq!(merged, Ledger::merged([&merged, a, b, c]), "seed {seed}");
        let held: Vec<_> = merged.live().flat_map(|(_, it)| &it.addresses).collect();
        assert_eq!(held.len(), BTreeSet::from_iter(&held).len(), "seed {seed}");
        for number in created.difference(&deleted) {
            let record = merged.record(&format!("{number:012x}"));
            doubles += usize::from(record.expect("a balancer").addresses.is_empty());
        }
    }
    assert!(doubles > 0, "no address was ever given twice");
}

#[test]
fn a_create_that_revives_a_balancer_can_be_repeated_and_the_reservation_is_stored() {
    let mut writer = Writer::new("10.0.0.1-10.0.0.3");
    writer.create(1, &[], &["10.0.0.2"]);
    writer
        .apply(1, Action::Delete(owner(), Some(Vec::new())))
        .unwrap();
    let text = serde_json::to_string(&writer.ledger).unwrap();
    let reservation = r#""deleted":{"addresses":["10.0.0.2"],"reservation":{"mark":{"cluster":"ours","namespace":"shop","name":"web","retained":false,"hold":null},"since":"1970-01-01T00:00:00Z","until":"1970-01-01T01:00:00Z","askedFor":[]}}"#;
    assert!(text.contains(reservation), "{text}");
    writer.ledger = serde_json::from_str(&text).unwrap();
    let mut pruned = writer.clone();
    pruned.apply(1, Action::EndReservation).unwrap();
    assert_eq!(pruned.create(2, &[], &[]), "[10.0.0.1]");
    writer.create(2, &[], &[]);
    writer.create(2, &[], &[]);
    assert_eq!(
        (writer.ledger.live().count(), writer.addresses(1)),
        (1, vec![ip("10.0.0.2")])
    );
}

#[test]
fn a_thousand_deletions_end_no_reservation_that_is_in_force() {
    let mut writer = Writer::new("10.0.0.0/24");
    writer.create(0, &[], &[]);
    writer
        .apply(0, Action::Delete(owner(), Some(Vec::new())))
        .unwrap();
    writer.compare_with(&writer.ledger.clone());
    for number in 1..1100 {
        (writer.ledger).set(
            &format!("{number:012x}"),
            Entry::Dropped(Remains::Free(Vec::new())),
        );
    }
    writer.ledger.trim();
    assert_eq!(writer.ledger.dropped().len(), 1001);
    assert!(writer.ledger.freed().next().unwrap().reservation.is_some());
}
