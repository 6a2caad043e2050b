//! Single histories, each with the outcome that a user expects.

mod addresses;
mod ledgers;
mod outages;
mod roster;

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
