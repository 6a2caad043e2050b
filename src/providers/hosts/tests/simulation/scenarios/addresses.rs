//! No address has two owners.

use super::*;

#[test]
fn an_outdated_host_gives_no_retained_address_away_and_prunes_nothing() {
    pair(async |world| {
        let (old, _) = world.published(0, "web").await;
        world.end("web", Goal::Retain).await;
        world.get().power(B, false);
        world.get().clusters[0].add("heir", Some(old.clone()));
        world.published(0, "heir").await;
        let (_, retained) = world.create(0, "kept").await;
        world.end("kept", Goal::Retain).await;
        world.leave_only_the_outdated_host();
        world.get().clusters[0].add("new", None);
        world.says(0, "new", "waiting for host 192.0.2.2").await;
        let refusal = prune(world.clone(), 0, old).await.unwrap_err();
        assert!(refusal.to_string().contains("waiting for host 192.0.2.2"));
        world.get().power(A, true);
        assert_ne!(world.published(0, "new").await.1, retained);
    });
}

#[test]
fn clusters_that_each_reached_a_different_host_end_with_every_balancer_and_no_double() {
    scenario(2, &[&[A, B], &[A, B]], async |world| {
        world.get().link(0, B, false);
        world.get().link(1, A, false);
        let (one, other) = (world.create(0, "new").await, world.create(1, "new").await);
        assert_eq!(one.1, other.1);
        world.get().cut_links.clear();
        world.converges().await;
        let ledger = world.ledger(A);
        let [one, other] = [one, other].map(|(id, _)| ledger.record(&id).unwrap());
        let older = if one.created < other.created {
            one
        } else {
            other
        };
        assert_eq!(older.addresses, [IpAddr::from([198, 51, 100, 3])]);
        assert_ne!(one.addresses, other.addresses);
    });
}

#[test]
fn other_machines_keep_their_addresses_through_a_reboot_unless_a_service_shows_one() {
    pair(async |world| {
        let [shown, asked, skipped, free] = [2, 3, 4, 5].map(|it| IpAddr::from([198, 51, 100, it]));
        world.get().strangers = [shown, asked, skipped].into();
        assert_eq!(world.create(0, "plain").await.1, free);
        world.get().clusters[0].add("shows", None);
        world.get().clusters[0].edit("shows", |it| it.request.shown = vec![shown]);
        world.get().clusters[0].add("asks", None);
        world.get().clusters[0].edit("asks", |it| it.request.chosen = vec![asked]);
        world.says(0, "shows", "in use by another machine").await;
        // Long after the first answer, which alone would have been forgotten.
        sleep(seconds(4_000)).await;
        world.get().strangers.clear();
        let is_served =
            |world: &World, name: &str| world.clusters[0].objects[name].published.is_some();
        let shows = |it: &World| {
            is_served(it, "shows")
                .then_some(())
                .ok_or("it waits".into())
        };
        world.within(6, shows).await.unwrap();
        assert_eq!(world.published(0, "shows").await.1, shown);
        sleep(seconds(3_400)).await;
        assert!(!is_served(&world.get(), "asks"));
        sleep(seconds(200)).await;
        assert_eq!(world.published(0, "asks").await.1, asked);
    });
}

#[test]
fn a_deleted_balancers_address_is_not_freed_while_a_host_serves_it_as_a_repair() {
    pair(async |world| {
        let (id, _) = world.published(0, "web").await;
        world.end("web", Goal::Delete).await;
        world.converges().await;
        world.get().power(B, false);
        world.get().bring_back(0, "web");
        world.published(0, "web").await;
        world.leave_only_the_outdated_host();
        world.expect(|it| it.serves(B, 0)).await;

        world.get().machines[B].refuses_writes = true;
        world.get().power(A, true);
        world.end("web", Goal::Delete).await;
        world.create(0, "other").await;
        assert!(world.ledger(A).deleted().any(|(it, _)| *it == id));
    });
}
