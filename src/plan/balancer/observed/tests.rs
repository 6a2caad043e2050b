use super::*;
use crate::plan::balancer::tests::Example;

/// Whether the list is fresh, whether the entry `lb-1` is, and whether that was read by its ID.
fn freshness(reads: &[Read]) -> [bool; 3] {
    let (example, mut observed) = (Example::serving(), Observed::default());
    for read in reads {
        observed.learn(example.answer(read));
    }
    [
        observed.require_fresh_list().is_continue(),
        observed.require_fresh_entry("lb-1").is_continue(),
        observed.require_read_by_id("lb-1").is_continue(),
    ]
}

#[test]
fn each_read_makes_fresh_only_what_it_shows() {
    let by_id = |id: &str| Read::Confirm(id.into());
    for (reads, fresh) in [
        (vec![Read::AnyList], [false, false, false]),
        (vec![Read::FreshList], [true, true, false]),
        (vec![Read::AnyList, by_id("lb-1")], [false, true, true]),
        (vec![Read::AnyList, by_id("lb-2")], [false, false, false]),
        // The read by ID may have been in another account than the one that is now proven.
        (
            vec![Read::FreshList, by_id("lb-1"), Read::ListBegunNow],
            [true, true, false],
        ),
    ] {
        assert_eq!(freshness(&reads), fresh, "{reads:?}");
    }
}
