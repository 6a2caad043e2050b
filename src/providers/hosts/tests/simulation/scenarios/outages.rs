//! Hosts that are down, or that have missed a change.

use super::*;

#[test]
fn a_restart_while_one_host_is_down_keeps_working() {
    pair(async |world| {
        world.get().power(B, false);
        world.says(0, "web", "host 192.0.2.3 is unreliable").await;
        restart(world, 0);
        world.create(0, "new").await;
        world.end("web", Goal::Delete).await;
    });
}

#[test]
fn after_a_host_and_mooring_fail_together_only_published_balancers_change() {
    pair(async |world| {
        stop(world, 0);
        world.get().power(A, false);
        let before = world.ledger(B);
        restart(world, 0);
        world.get().clusters[0].add("new", None);
        world.get().clusters[0].edit("web", |it| it.node_port = 1);
        let words = "waiting for host 192.0.2.2, which may know of later changes (it does not answer over SSH): bring it back or, if it is gone for good, remove it from --hosts-machines";
        world.says(0, "new", words).await;
        world.says(0, "web", words).await;
        world.expect(|it| it.serves(B, 0)).await;
        assert_eq!(world.ledger(B), before);
        world.makes_no_write().await;
        world.get().power(A, true);
        world.converges().await;
    });
}

#[test]
fn an_outdated_host_closes_what_was_deleted_and_serves_what_it_missed() {
    pair(async |world| {
        world.get().power(B, false);
        world.end("web", Goal::Delete).await;
        world.create(0, "new").await;
        world.leave_only_the_outdated_host();
        assert!(world.get().serves(B, 0).is_err());
        world.expect(|it| it.serves(B, 0)).await;
        (world.until(0, "new", |it| it.unwrap().state == Some(State::Active))).await;
    });
}

#[test]
fn a_move_outlasts_repairs_on_a_host_that_missed_it() {
    pair(async |world| {
        world.get().power(B, false);
        world.get().clusters[0].give("web", "edge");
        let (id, _) = world.published(0, "edge").await;
        world.until(0, "web", |it| it.is_none()).await;
        world.leave_only_the_outdated_host();
        world.get().clusters[0].edit("edge", |it| it.node_port = 1);
        world.expect(|it| it.serves(B, 0)).await;
        world.get().power(A, true);
        world.converges().await;
        assert_eq!(
            world.ledger(A).record(&id).unwrap().mark().identity.name,
            "edge"
        );
    });
}

#[test]
fn giving_up_the_only_current_host_keeps_what_the_cluster_publishes() {
    pair(async |world| {
        let (deleted, _) = world.published(0, "web").await;
        world.get().power(B, false);
        world.end("web", Goal::Delete).await;
        let (id, kept) = world.create(0, "missed").await;
        world.leave_only_the_outdated_host();
        world.list(0, &[B]);
        assert_ne!(world.create(0, "new").await.1, kept);
        world
            .says(
                0,
                "new",
                "host 192.0.2.2 is no longer listed, and cannot be cleaned",
            )
            .await;
        let ledger = world.ledger(B);
        assert_eq!(ledger.record(&id).unwrap().addresses, [kept]);
        assert_eq!(ledger.record(&deleted).unwrap().config.listeners, []);
        assert!(ledger.rank.value > world.ledger(A).rank.value);
        world.get().power(A, true);
        world.converges().await;
    });
}

#[test]
fn a_cluster_repairs_no_balancer_that_another_has_inherited() {
    pair(async |world| {
        let (id, _) = world.published(0, "web").await;
        stop(world, 0);
        let mut ledger = Ledger::clone(&world.ledger(B));
        let mut record = ledger.record(&id).unwrap().clone();
        let mut mark = record.mark();
        mark.identity.cluster = "heir".into();
        record.mark = (&mark).into();
        ledger.set_record(&id, record);
        let (ledger, repairs) = (Arc::new(ledger), Default::default());
        world.get().machines[B].store(Held::Intact(Arc::new(Stored { ledger, repairs })));
        world.leave_only_the_outdated_host();
        world.says(0, "web", "waiting for host").await;
        world.makes_no_write().await;
        assert!(world.get().machines[B].stored().unwrap().repairs.is_empty());
    });
}

#[test]
fn with_no_host_answering_nothing_is_known_to_serve() {
    pair(async |world| {
        let is_unconfirmed =
            |it: Option<&Object>| matches!(it.unwrap().state, Some(State::Unconfirmed(_)));
        for restarts in [false, true] {
            [A, B]
                .into_iter()
                .for_each(|it| world.get().power(it, false));
            if restarts {
                restart(world, 0);
            }
            world.until(0, "web", is_unconfirmed).await;
            [A, B]
                .into_iter()
                .for_each(|it| world.get().power(it, true));
            (world.until(0, "web", |it| it.unwrap().state == Some(State::Active))).await;
        }
    });
}

#[test]
fn a_balancer_that_was_revived_while_a_host_was_away_is_served_by_that_host() {
    pair(async |world| {
        let before = world.published(0, "web").await;
        world.get().clusters[0].edit("web", |it| it.goal = Goal::Delete);
        world.until(0, "web", |it| it.is_none()).await;
        world.converges().await;
        world.get().power(B, false);
        world.get().bring_back(0, "web");
        assert_eq!(world.published(0, "web").await, before);
        stop(world, 0);
        world.get().power(A, false);
        world.get().power(B, true);
        restart(world, 0);
        world.expect(|it| it.serves(B, 0)).await;
        world.get().power(A, true);
        world.converges().await;
    });
}

/// Found by seed 14976.
#[test]
fn a_delete_that_the_cluster_has_not_recorded_is_not_undone_by_a_repair() {
    pair(async |world| {
        let mut object = world.get().clusters[0].objects["web"].clone();
        let (id, _) = world.published(0, "web").await;
        world.end("web", Goal::Delete).await;
        stop(world, 0);
        object.goal = Goal::Delete;
        world.get().clusters[0].objects.insert("web".into(), object);
        world.get().power(A, false);
        restart(world, 0);
        world.makes_no_write().await;
        let stored = world.get().machines[B].stored().unwrap().clone();
        assert_eq!(stored.record(&id), None);
    });
}
