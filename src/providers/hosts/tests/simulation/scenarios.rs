//! Single histories, each with the outcome that a user expects.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use tokio::time::sleep;

use super::{
    cluster::{Cluster, Goal, Object, prune, restart, stop},
    world::{Shared, World, address},
};
use crate::{
    model::State,
    providers::hosts::{
        ledger::{Ledger, Record, Stamped},
        stored::{Held, Stored},
    },
    tests::simulation::{in_virtual_time, seconds},
};

const A: usize = 0;
const B: usize = 1;
const C: usize = 2;

/// Runs on a few seeds, with every cluster started and serving `web`.
fn scenario(machines: usize, lists: &[&[usize]], story: impl AsyncFn(&Shared)) {
    for seed in 0..5 {
        in_virtual_time(seed, async {
            let world = Shared::new(machines, lists);
            for index in 0..lists.len() {
                restart(&world, index);
                world.create(index, "web").await;
            }
            world.converges().await;
            story(&world).await;
            let referee = &world.get().referee;
            assert!(referee.violations.is_empty(), "{}", referee.log.join("\n"));
        });
    }
}

fn pair(story: impl AsyncFn(&Shared)) {
    scenario(2, &[&[A, B]], story);
}

impl Shared {
    async fn expect(&self, check: impl Fn(&World) -> Result<(), String>) {
        if let Err(complaint) = self.within(45, check).await {
            panic!("{complaint}\n{}", self.get().referee.log.join("\n"));
        }
    }

    async fn converges(&self) {
        self.expect(World::has_converged).await;
    }

    async fn until(&self, cluster: usize, name: &str, holds: impl Fn(Option<&Object>) -> bool) {
        self.expect(|world| {
            let object = world.clusters[cluster].objects.get(name);
            holds(object)
                .then_some(())
                .ok_or(format!("{name} is {object:?}"))
        })
        .await;
    }

    async fn says(&self, cluster: usize, name: &str, words: &str) {
        (self.until(cluster, name, |it| it.unwrap().message.contains(words))).await;
    }

    async fn published(&self, cluster: usize, name: &str) -> (String, IpAddr) {
        (self.until(cluster, name, |it| it.unwrap().published.is_some())).await;
        self.get().clusters[cluster].objects[name]
            .published
            .clone()
            .unwrap()
    }

    async fn create(&self, cluster: usize, name: &str) -> (String, IpAddr) {
        self.get().clusters[cluster].add(name, None);
        self.published(cluster, name).await
    }

    async fn end(&self, name: &str, goal: Goal) {
        self.get().clusters[0].edit(name, |it| it.goal = goal);
        self.until(0, name, |it| it.is_none()).await;
    }

    fn list(&self, cluster: usize, machines: &[usize]) {
        self.get().clusters[cluster].listed = machines.iter().copied().collect();
        restart(self, cluster);
    }

    /// A is the only current host. Then it goes, and a new process finds only B.
    fn leave_only_the_outdated_host(&self) {
        stop(self, 0);
        self.get().power(A, false);
        self.get().power(B, true);
        restart(self, 0);
    }

    async fn makes_no_write(&self) {
        sleep(seconds(20)).await;
        let writes = self.get().writes;
        sleep(seconds(60)).await;
        let world = self.get();
        assert_eq!(world.writes, writes, "{}", world.referee.log.join("\n"));
    }

    fn ledger(&self, machine: usize) -> Arc<Ledger> {
        self.get().machines[machine]
            .stored()
            .unwrap()
            .ledger
            .clone()
    }
}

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
