//! Ledgers that are lost, damaged, forged or of a later version.

use super::*;

#[test]
fn published_balancers_are_entered_again_on_hosts_that_all_lost_their_disks() {
    pair(async |world| {
        let (id, kept) = world.published(0, "web").await;
        stop(world, 0);
        for machine in [A, B] {
            world.get().machines[machine].store(Held::Intact(Arc::default()));
        }
        world.get().clusters[0].add("new", None);
        restart(world, 0);
        world
            .says(
                0,
                "new",
                "add this cluster's ID, cluster-0, to --hosts-forget",
            )
            .await;
        world.get().clusters[0]
            .forgotten_clusters
            .insert("cluster-0".into());
        restart(world, 0);
        world.converges().await;
        assert_eq!(world.ledger(A).record(&id).unwrap().addresses, [kept]);
    });
}

#[test]
fn nothing_is_written_while_one_host_has_a_later_version() {
    pair(async |world| {
        world.get().machines[A].store(Held::OfLaterVersion("has format version 9".into()));
        let writes = world.get().writes;
        world.get().clusters[0].add("new", None);
        world.says(0, "new", "has format version 9").await;
        world.makes_no_write().await;
        assert_eq!(world.get().writes, writes);
    });
}

#[test]
fn a_damaged_ledger_is_replaced_from_a_current_host_and_never_stands_for_one() {
    pair(async |world| {
        let damage = || world.get().machines[B].store(Held::Damaged("was edited".into()));
        damage();
        world.converges().await;
        stop(world, 0);
        damage();
        restart(world, 0);
        world.says(0, "web", "waiting for host 192.0.2.3, which may know of later changes (its ledger was edited").await;
    });
}

#[test]
fn the_ledger_of_a_host_with_the_wrong_key_never_reaches_another() {
    pair(async |world| {
        stop(world, 0);
        let (real, mut forged) = (world.ledger(A), Ledger::clone(&world.ledger(B)));
        let record = real.live().next().unwrap().1.clone();
        forged.set_record(
            "ffffffffffff",
            Record {
                addresses: vec![[198, 51, 100, 6].into()],
                ..record
            },
        );
        let (stamp, value) = (u64::MAX, "impostor".to_owned());
        forged.host_keys.insert(
            address(B),
            Stamped {
                stamp,
                value: value.clone(),
            },
        );
        forged.in_sync.as_mut().unwrap().hosts = [address(B)].into();
        let (ledger, repairs) = (Arc::new(forged), Default::default());
        world.get().machines[B].store(Held::Intact(Arc::new(Stored { ledger, repairs })));
        world.get().machines[B].key = value;
        // The impostor is the first to answer.
        world.get().power(A, false);
        restart(world, 0);
        world.says(0, "web", "host 192.0.2.2 is unreliable").await;
        world.get().power(A, true);
        world.says(0, "web", "not the pinned one").await;
        world.makes_no_write().await;
        assert_eq!(world.ledger(A), real);
    });
}
