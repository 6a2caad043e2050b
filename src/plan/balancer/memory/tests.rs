use super::*;
use crate::plan::balancer::{Fact, tests::Example};

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn pace(now: Instant) -> Pace {
    Pace {
        now,
        metered: true,
        supervised: false,
        credentials_refused: false,
        poll_period: seconds(3),
        listed: None,
    }
}

/// Runs one round with this outcome. Returns its hints, and when the next is due.
fn round(memory: &mut Memory, requeue: Requeue, now: Instant) -> (Hints, Need, NextRound) {
    let begun = memory.begin(&Goal::Serve, "same".into(), false, seconds(15), pace(now));
    let ((hints, need), status) = (begun.unwrap(), Status::default());
    let outcome = Outcome::new(requeue, Reason::Updating, "");
    let next = memory.end(&outcome, &status, need.priority, pace(now));
    (hints, need, next)
}

#[test]
fn each_outcome_sets_the_next_round() {
    let now = Instant::now();
    for (requeue, next) in [
        (Requeue::OnChange, NextRound::OnChange),
        (Requeue::Poll, NextRound::At(now + seconds(3))),
        (Requeue::Search, NextRound::At(now + seconds(3))),
        (Requeue::Grace, NextRound::At(now + seconds(15))),
        (Requeue::Reread, NextRound::At(now)),
        (Requeue::Backoff, NextRound::AfterBackoff),
        (
            Requeue::Throttled(seconds(9)),
            NextRound::At(now + seconds(9)),
        ),
    ] {
        let result = round(&mut Memory::default(), requeue, now).2;
        assert_eq!(result, next, "{requeue:?}");
    }
}

#[test]
fn a_search_counts_through_failures_and_starts_anew_once_the_balancer_shows() {
    let began = Instant::now();
    for (between, searched) in [(Requeue::Backoff, true), (Requeue::Poll, false)] {
        let memory = &mut Memory::default();
        round(memory, Requeue::Search, began);
        assert!(!round(memory, between, began + seconds(59)).0.searched);
        let hints = round(memory, Requeue::Search, began + seconds(60)).0;
        assert_eq!(hints.searched, searched, "{between:?}");
    }
}

#[test]
fn the_grace_is_due_after_its_time_if_a_delete_or_a_former_owner_waits_for_it() {
    let began = Instant::now();
    for (goal, requeue, is_due) in [
        (Goal::Delete, Requeue::Grace, true),
        (Goal::Delete, Requeue::Backoff, true),
        (Goal::Serve, Requeue::Grace, true),
        (Goal::Serve, Requeue::Backoff, false),
    ] {
        let memory = &mut Memory::default();
        memory.begin(&goal, "same".into(), false, seconds(15), pace(began));
        let outcome = Outcome::new(requeue, Reason::Updating, "");
        memory.end(&outcome, &Status::default(), Priority::Change, pace(began));
        memory.stored(&outcome, Vec::new());
        let due = [14, 15].map(|it| memory.is_grace_due(began + seconds(it)));
        assert_eq!(due, [false, is_due], "{goal:?} {requeue:?}");
    }
}

#[test]
fn the_grace_lasts_until_it_is_ended_and_begins_anew_with_the_next_work() {
    let began = Instant::now();
    for (goal, between, in_grace) in [
        (Goal::Serve, Requeue::Backoff, false),
        (Goal::Serve, Requeue::OnChange, true),
        (Goal::Delete, Requeue::Backoff, true),
    ] {
        let (memory, later) = (&mut Memory::default(), began + seconds(60));
        round(memory, Requeue::Grace, began);
        assert!(round(memory, Requeue::Grace, later).0.in_grace);
        memory.end_grace();
        assert!(!round(memory, between, later).0.in_grace);
        let begun = memory.begin(&goal, "same".into(), false, seconds(15), pace(later));
        assert_eq!(begun.unwrap().0.in_grace, in_grace, "{goal:?} {between:?}");
    }
}

#[test]
fn a_parking_that_fails_does_not_put_the_delete_off() {
    let (memory, now) = (&mut Memory::default(), Instant::now());
    memory.begin(&Goal::Delete, "same".into(), false, seconds(2), pace(now));
    let failed = Outcome::new(Requeue::Backoff, Reason::CloudError, "");
    let next = memory.end(&failed, &Status::default(), Priority::Change, pace(now));
    assert_eq!(next, NextRound::At(now + seconds(2)));
}

#[test]
fn a_change_goes_before_its_polls_and_those_before_a_sweep() {
    let (memory, now) = (&mut Memory::default(), Instant::now());
    assert_eq!(
        round(memory, Requeue::Poll, now).1.priority,
        Priority::Change
    );
    assert_eq!(
        round(memory, Requeue::OnChange, now).1.priority,
        Priority::Poll
    );
    memory.check_drift = true;
    let (_, need, next) = round(memory, Requeue::Backoff, now);
    assert_eq!(
        (need.priority, next),
        (Priority::Sweep, NextRound::OnChange)
    );
}

#[test]
fn a_harmless_write_that_waited_is_polled_slowly() {
    let (writes, _) = Example::new().settle();
    for (harm, period) in [(Harm::Nothing, 15), (Harm::Outage, 3)] {
        let (memory, began) = (&mut Memory::default(), Instant::now());
        round(memory, Requeue::Withheld(seconds(60)), began);
        let now = began + seconds(60);
        memory.note_write(&writes[0], harm, None, Vec::new, pace(now));
        assert_eq!(
            memory.next_poll(pace(now)),
            NextRound::At(now + seconds(period))
        );
    }
}

#[test]
fn the_round_after_a_failed_delete_is_not_used_up_by_a_lack_of_requests() {
    let mut example = Example::serving();
    example.delete();
    let delete = example.settle().0.pop().unwrap();
    let (memory, now) = (&mut Memory::default(), Instant::now());
    let error = Error::Unknown("timed out".into());
    memory.note_write(&delete, Harm::Outage, Some(&error), Vec::new, pace(now));
    round(memory, Requeue::Backoff, now);

    let throttled = Requeue::Throttled(seconds(9));
    let outcomes = [throttled, throttled, Requeue::Backoff, Requeue::Backoff];
    let seen = outcomes.map(|requeue| round(memory, requeue, now).0.failure.unwrap());
    let (delete, other) = (Failure::Delete, Failure::Other);
    assert_eq!(seen, [delete, delete, delete, other]);
}

#[test]
fn a_write_that_stays_throttled_inspects_again_every_five_minutes() {
    let mut example = Example::serving();
    example.release_node_port();
    let update = example.settle().0.pop().unwrap();
    let Fact::Inspection(inspection) = update.expected() else {
        panic!("{update}");
    };
    let (memory, began) = (&mut Memory::default(), Instant::now());
    let retry_in = seconds(100);
    let error = Error::Throttled { retry_in };

    let reused = [0, 1, 2, 3, 4, 5, 6].map(|attempt| {
        let now = began + retry_in * attempt;
        let kept = memory.take_kept_reads(now);
        let reads = || vec![inspection.clone()];
        memory.note_write(&update, Harm::Outage, Some(&error), reads, pace(now));
        !kept.is_empty()
    });
    assert_eq!(reused, [false, true, true, false, true, true, false]);
}
