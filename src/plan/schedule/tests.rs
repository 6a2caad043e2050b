use super::*;

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn spare(spare: u32) -> Allowance {
    Allowance {
        spare,
        window: seconds(3_600),
        wait: Duration::ZERO,
    }
}

fn edit(namespace: &str, number: usize) -> Ticket {
    Ticket {
        key: Key::new(namespace, &format!("web-{number}")),
        kind: WriteKind::Update,
        harm: Harm::Delay,
        cause: Cause::Namespace,
        spec_digest: "first".into(),
        content: number.to_string(),
        similarity_key: Some("plain".into()),
    }
}

fn of_nodes(harm: Harm, number: usize) -> Ticket {
    Ticket {
        harm,
        cause: Cause::Nodes,
        ..edit("shop", number)
    }
}

fn reject(schedule: &mut Schedule, ticket: &Ticket, now: Instant) {
    schedule.send(ticket, spare(1_900), now);
    schedule.answered(ticket, Some(&Error::Rejected("no".into())), now);
}

/// A schedule in which three writes of namespace `bad` were rejected.
fn taught(now: Instant) -> Schedule {
    let mut schedule = Schedule::default();
    (0..3).for_each(|number| reject(&mut schedule, &edit("bad", number), now));
    schedule
}

#[test]
fn a_wave_waits_the_longer_the_more_it_takes_of_what_is_spare() {
    for (writes, left, waited) in [
        (1, 1_500, 1),
        (100, 1_500, 32),
        (200, 1_500, 128),
        (200, 300, 900),
    ] {
        let (mut schedule, began) = (Schedule::default(), Instant::now());
        let mut ask =
            |number, now| schedule.ask(&of_nodes(Harm::Nothing, number), spare(left), now);
        assert!((0..writes).all(|number| ask(number, began).is_some()));
        let mut now = began;
        while let Some(Wait::Merge(wait)) = ask(0, now) {
            now += wait;
        }
        assert_eq!((now - began).as_secs_f64().round(), f64::from(waited));
        assert!((0..writes).all(|number| ask(number, now).is_none()));
    }
}

#[test]
fn what_does_harm_joins_no_wave() {
    for harm in [Harm::Slight, Harm::Delay, Harm::Outage] {
        let wait = Schedule::default().ask(&of_nodes(harm, 0), spare(10), Instant::now());
        assert_eq!(wait, None);
    }
}

#[test]
fn a_balancer_past_its_share_is_paced_alone_and_only_in_that_priority() {
    let (mut schedule, now, ticket) = (Schedule::default(), Instant::now(), edit("shop", 0));
    for _ in 0..60 {
        assert_eq!(schedule.ask(&ticket, spare(1_500), now), None);
        schedule.send(&ticket, spare(1_500), now);
    }
    let mut ask = |ticket: &Ticket, now| schedule.ask(ticket, spare(1_500), now);
    assert_eq!(ask(&ticket, now), Some(Wait::Share(seconds(60))));
    assert_eq!(ask(&ticket, now + seconds(60)), None);
    assert_eq!(ask(&edit("shop", 1), now), None);
    assert_eq!(
        ask(
            &Ticket {
                harm: Harm::Outage,
                ..ticket
            },
            now
        ),
        None
    );
}

#[test]
fn a_namespace_gets_half_of_what_is_spare_at_once_and_is_not_charged_for_the_nodes() {
    let (mut schedule, now) = (Schedule::default(), Instant::now());
    for number in 0..500 {
        schedule.send(&of_nodes(Harm::Delay, number), spare(1_000), now);
    }
    let sent = (0..1_000).take_while(|number| {
        let (ticket, left) = (edit("shop", *number as usize), spare(1_000 - number));
        let may_go = schedule.ask(&ticket, left, now).is_none();
        schedule.send(&ticket, left, now);
        may_go
    });
    assert_eq!(sent.count(), 500);
    assert_eq!(schedule.ask(&edit("other", 0), spare(500), now), None);
}

#[test]
fn harm_ranks_first_then_the_namespace_then_the_balancer() {
    let mut schedule = Schedule::default();
    schedule.send(&edit("shop", 0), spare(1_000), Instant::now());
    let order = [
        of_nodes(Harm::Outage, 0),
        edit("other", 0),
        edit("shop", 1),
        edit("shop", 0),
        of_nodes(Harm::Nothing, 1),
    ];
    assert!(order.is_sorted_by(|a, b| schedule.rank(a) < schedule.rank(b)));
}

#[test]
fn a_rejected_write_goes_again_only_once_it_has_changed_or_as_an_ever_rarer_probe() {
    let (mut schedule, mut now, ticket) = (Schedule::default(), Instant::now(), edit("bad", 0));
    let mut gaps = Vec::new();
    for _ in 0..8 {
        reject(&mut schedule, &ticket, now);
        let sent = now;
        while let Some(Wait::Rejected(wait, _)) = schedule.ask(&ticket, spare(1_900), now) {
            now += wait;
        }
        gaps.push((now - sent).as_secs());
    }
    assert_eq!(gaps, [15, 30, 60, 120, 240, 480, 600, 600]);
    reject(&mut schedule, &ticket, now);
    let changed = Ticket {
        content: "other".into(),
        ..ticket
    };
    assert_eq!(schedule.ask(&changed, spare(1_900), now), None);
}

#[test]
fn three_rejections_speak_only_for_the_same_settings_in_the_same_namespace() {
    let now = Instant::now();
    let mut schedule = taught(now);
    let unlike = Ticket {
        similarity_key: Some("other".into()),
        ..edit("bad", 4)
    };
    let waits = [edit("bad", 3), unlike, edit("good", 3)]
        .map(|it| schedule.ask(&it, spare(1_900), now).is_some());
    assert_eq!(waits, [true, false, false]);
}

#[test]
fn the_newest_write_gets_the_probe_and_frees_those_like_it_if_it_passes() {
    let began = Instant::now();
    let mut schedule = taught(began);
    let (old, new, now) = (edit("bad", 3), edit("bad", 4), began + seconds(15));
    schedule.ask(&old, spare(1_900), began);
    schedule.ask(&new, spare(1_900), began + seconds(1));
    assert!(schedule.ask(&old, spare(1_900), now).is_some());
    assert_eq!(schedule.ask(&new, spare(1_900), now), None);
    assert!(schedule.send(&new, spare(1_900), now));
    schedule.answered(&new, None, now);
    assert_eq!(schedule.ask(&old, spare(1_900), now), None);
}

#[test]
fn the_probe_goes_to_an_outage_before_a_write_that_was_never_tried() {
    let now = Instant::now();
    let mut schedule = taught(now);
    let urgent = Ticket {
        harm: Harm::Outage,
        ..edit("bad", 2)
    };
    schedule.ask(&edit("bad", 7), spare(1_900), now);
    assert_eq!(schedule.ask(&urgent, spare(1_900), now + seconds(20)), None);
}

#[test]
fn an_edited_balancer_gets_the_next_probe() {
    let now = Instant::now();
    let mut schedule = taught(now);
    for number in 3..9 {
        schedule.ask(
            &edit("bad", number),
            spare(1_900),
            now + seconds(number as u64),
        );
    }
    let edited = Ticket {
        spec_digest: "second".into(),
        ..edit("bad", 3)
    };
    assert_eq!(schedule.ask(&edited, spare(1_900), now + seconds(30)), None);
}

#[test]
fn a_wave_does_not_leave_while_it_grows() {
    let (mut schedule, began) = (Schedule::default(), Instant::now());
    for number in 0..100 {
        let now = began + Duration::from_millis(200) * number as u32;
        for ticket in [number, 0].map(|it| of_nodes(Harm::Nothing, it)) {
            assert!(schedule.ask(&ticket, spare(1_500), now).is_some());
        }
    }
}
