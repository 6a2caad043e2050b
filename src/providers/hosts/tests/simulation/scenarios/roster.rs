//! Hosts that join and leave the list, and clusters that share them.

use super::*;

#[test]
fn new_hosts_announce_nothing_beside_earlier_ones_that_all_left_the_list_at_once() {
    scenario(3, &[&[A, B]], async |world| {
        world.list(0, &[C]);
        world.says(0, "web", "list one of them again").await;
        assert!(world.get().machines[C].is_empty());
        world.list(0, &[B, C]);
        world.converges().await;
        world.list(0, &[C]);
        world.converges().await;
    });
}

#[test]
fn an_unlisted_host_is_cleaned_only_by_its_pinned_key_and_once_another_can_serve() {
    pair(async |world| {
        world.get().machines[A].refuses_writes = true;
        world.list(0, &[A]);
        world
            .says(
                0,
                "web",
                "is cleaned once a listed host can take the addresses",
            )
            .await;
        assert!(!world.get().machines[B].is_empty());
        world.get().machines[A].refuses_writes = false;
        world.converges().await;

        world.list(0, &[A, B]);
        world.converges().await;
        world.get().power(B, false);
        world.get().machines[B].key = "another".into();
        world.get().power(B, true);
        world.list(0, &[A]);
        world
            .says(0, "web", "cannot be cleaned (it has another host key now)")
            .await;
        world.get().clusters[0].forgotten_hosts.insert(address(B));
        restart(world, 0);
        world
            .until(0, "web", |it| it.unwrap().message.is_empty())
            .await;
        assert_eq!(world.ledger(A).roster.value.hosts(), [address(A)].into());
        assert!(!world.get().machines[B].is_empty());
    });
}

#[test]
fn a_command_with_another_list_cleans_no_host() {
    pair(async |world| {
        let (id, _) = world.published(0, "web").await;
        world.end("web", Goal::Retain).await;
        stop(world, 0);
        world.get().clusters[0].listed = [A].into();
        prune(world.clone(), 0, id.clone()).await.unwrap();
        assert!(world.ledger(B).has_deleted(&id));
    });
}

#[test]
fn an_unlisted_host_that_serves_other_clusters_by_now_is_left_alone() {
    scenario(3, &[&[A, B]], async |world| {
        world.get().referee.exception = Some("two sets of hosts have one pool");
        world.get().clusters.push(Cluster::new(1, &[C]));
        restart(world, 1);
        world.create(1, "web").await;
        world.get().link(0, B, false);
        world.list(0, &[A]);
        world.says(0, "web", "cannot be cleaned").await;
        world.get().machines[B].store(Held::Intact(Arc::default()));
        world.list(1, &[B, C]);
        world.expect(|it| it.serves(B, 1)).await;
        world.get().link(0, B, true);
        world.says(0, "web", "it belongs to other hosts now").await;
        world.makes_no_write().await;
        assert_eq!([A, B].map(|it| world.ledger(it).live().count()), [1, 1]);
    });
}

#[test]
fn clusters_whose_flags_differ_do_not_fight_and_the_one_that_gives_way_says_so() {
    scenario(3, &[&[A, B], &[A, B]], async |world| {
        world.get().clusters[1].router_id = 5;
        // The first cluster has no way to the host that the second adds.
        world.get().link(0, C, false);
        world.list(1, &[A, B, C]);
        world
            .says(
                1,
                "web",
                "--hosts-router-id is not in effect: the hosts keep 77 until cluster cluster-0",
            )
            .await;
        world
            .says(
                0,
                "web",
                "host 192.0.2.4, listed by cluster cluster-1, is unreliable",
            )
            .await;
        restart(world, 0);
        world.create(0, "new").await;
        world.expect(|it| it.serves(C, 0)).await;
        world.makes_no_write().await;

        world.get().link(0, B, false);
        world.create(0, "newer").await;
        world.makes_no_write().await;
        // Now it cannot show that it is current, and its repairs stand.
        restart(world, 0);
        world.get().clusters[0].edit("web", |it| it.node_port = 1);
        world.expect(|it| it.serves(A, 0)).await;
        world.makes_no_write().await;

        world.get().cut_links.clear();
        world.get().clusters[0].router_id = 5;
        restart(world, 0);
        world.converges().await;
        assert_eq!(world.ledger(C).roster.value.network.router_id, 5);
    });
}

#[test]
fn a_forgotten_clusters_hosts_are_cleaned_and_it_gives_way_if_it_still_runs() {
    scenario(3, &[&[A, B], &[A, B, C]], async |world| {
        world.get().clusters[0].forgotten_clusters = BTreeSet::from(["cluster-1".into()]);
        restart(world, 0);
        world
            .says(1, "web", "cluster cluster-0 has this one in --hosts-forget")
            .await;
        world.makes_no_write().await;
        assert!(world.get().machines[C].is_empty());
        world.get().serves(A, 1).unwrap();
    });
}
