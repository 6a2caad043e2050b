//! Histories by seed. `SEEDS=5..6` repeats one; `make soak` runs many.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{task::spawn_local, time::sleep};

use super::{
    cluster::{self, Goal, restart},
    world::{Shared, World},
};
use crate::{
    providers::hosts::stored::Held,
    runtime::lock,
    tests::simulation::{in_virtual_time, seconds, soak::soak},
};

const MOST_OBJECTS: usize = 3;

/// How many histories have come to each exception. The checker excuses what follows one.
static ENDINGS: Mutex<BTreeMap<Option<&str>, u64>> = Mutex::new(BTreeMap::new());

#[test]
fn no_history_doubles_or_loses_an_address_or_revives_a_balancer() {
    soak("hosts", run);
    let endings = lock(&ENDINGS);
    println!("hosts: histories by exception: {endings:?}");
    let all: u64 = endings.values().sum();
    let checked = endings.get(&None).copied().unwrap_or_default();
    assert!(
        all < 100 || checked > all / 4 * 3,
        "too few histories are checked to their end"
    );
}

#[test]
fn a_seed_fixes_the_whole_history() {
    assert_eq!(run(0), run(0));
    assert_ne!(run(0), run(1));
}

fn run(seed: u64) -> Result<Vec<String>, String> {
    in_virtual_time(seed, async {
        let count = fastrand::usize(2..=3);
        let list = || &[0, 1, 2][..fastrand::usize(2..=count)];
        let lists = [list(), list()];
        let world = Shared::new(count, &lists[..fastrand::usize(1..=2)]);
        let outcome = unfold(&world).await;
        let mut state = world.get();
        *lock(&ENDINGS).entry(state.referee.exception).or_default() += 1;
        let log = std::mem::take(&mut state.referee.log);
        match state.referee.violations.first().cloned().or(outcome.err()) {
            Some(violation) => Err(format!("{violation}\n{}", log.join("\n"))),
            None => Ok(log),
        }
    })
}

async fn unfold(world: &Shared) -> Result<(), String> {
    let clusters = world.get().clusters.len();
    let machines = world.get().machines.len();
    for index in 0..clusters {
        world.get().clusters[index].router_id += fastrand::u8(..2);
        restart(world, index);
    }
    world.get().failure_rate = [0.0, 0.02, 0.1][fastrand::usize(..3)];
    for number in 0..fastrand::u32(10..50) {
        step(world, number).await?;
        let most = [50, 1_000, 6_000][fastrand::usize(..3)];
        sleep(Duration::from_millis(fastrand::u64(..most))).await;
    }
    heal(world);
    // As the status advises.
    if world.get().machines.iter().all(|it| it.is_empty()) {
        for index in 0..clusters {
            let id = world.get().clusters[index].id.clone();
            world.get().clusters[index].forgotten_clusters.insert(id);
            restart(world, index);
        }
    }
    // All machines first, since after an exception the clusters may have had different ones.
    let last = fastrand::choose_multiple(0..machines, fastrand::usize(1..=machines));
    for listed in [(0..machines).collect(), last] {
        for index in 0..clusters {
            if world.get().clusters[index].listed.iter().ne(&listed) || !is_led(&world.get(), index)
            {
                world.get().clusters[index].listed = listed.iter().copied().collect();
                restart(world, index);
            }
        }
        comes_to_rest(world).await?;
    }
    Ok(())
}

/// Checks that writes end. Clusters that undo each other's writes would never stop.
async fn comes_to_rest(world: &Shared) -> Result<(), String> {
    for _ in 0..8 {
        world.within(90, World::has_converged).await?;
        let writes = world.get().writes;
        sleep(seconds(7)).await;
        if world.get().writes == writes {
            return Ok(());
        }
    }
    Err("the writes never end".into())
}

fn is_led(world: &World, cluster: usize) -> bool {
    (world.clusters[cluster].leader).is_some_and(|it| world.is_alive(it))
}

fn heal(world: &Shared) {
    let mut state = world.get();
    state.log("all failures end".into());
    state.failure_rate = 0.0;
    state.cut_links.clear();
    for machine in &mut state.machines {
        (machine.is_on, machine.refuses_writes) = (true, false);
        // As the status advises.
        if machine.stored().is_none() {
            machine.store(Held::Intact(Arc::default()));
        }
    }
}

async fn step(world: &Shared, number: u32) -> Result<(), String> {
    let index = fastrand::usize(..world.get().clusters.len());
    if !is_led(&world.get(), index) && fastrand::bool() {
        restart(world, index);
    }
    match fastrand::u8(..40) {
        0..18 => change_objects(world, index, &format!("app-{number}")),
        18..22 => restart(world, index),
        22 => relist(world, index),
        23 => return serves_all_it_reaches(world).await,
        _ => change_machines(&mut world.get(), index),
    }
    Ok(())
}

fn change_objects(world: &Shared, index: usize, name: &str) {
    let mut state = world.get();
    let objects = &state.clusters[index].objects;
    let is_wanted = |id: &String| {
        objects
            .values()
            .any(|it| it.wants.as_ref() == Some(id) && it.published.is_none())
    };
    let retained =
        (state.referee.retained.iter()).filter(|(id, it)| it.0 == index && !is_wanted(id));
    let retained = fastrand::choice(retained.map(|(id, _)| id.clone()).collect::<Vec<_>>());
    let is_moving = objects.values().any(|it| it.goal == Goal::Give);
    let serving = (objects.iter()).filter(|(_, it)| {
        it.goal == Goal::Serve && it.published.is_some() && !(is_moving && it.wants.is_some())
    });
    let serving = fastrand::choice(serving.map(|(name, _)| name.clone()).collect::<Vec<_>>());
    let departed = state.referee.departed.keys();
    let departed =
        departed.filter(|(cluster, name)| *cluster == index && !objects.contains_key(name));
    let departed = fastrand::choice(departed.map(|(_, name)| name.clone()).collect::<Vec<_>>());
    let (has_room, kind) = (objects.len() < MOST_OBJECTS, fastrand::u8(..10));
    state.log(format!(
        "cluster {index}: change {kind} of {serving:?} or {retained:?}"
    ));
    if let Some(name) = departed.filter(|_| has_room && kind >= 8 && fastrand::u8(..4) > 0) {
        state.log(format!("{name} comes back"));
        return state.bring_back(index, &name);
    }
    let cluster = &mut state.clusters[index];
    match (kind, serving, retained) {
        (0, _, Some(id)) => cluster.add(name, Some(id)),
        (1, _, Some(id)) => {
            state.referee.retained.remove(&id);
            spawn_local(cluster::prune(world.clone(), index, id));
        }
        (2 | 3, Some(it), _) => cluster.edit(&it, |it| it.goal = Goal::Delete),
        (4, Some(it), _) => cluster.edit(&it, |it| it.goal = Goal::Retain),
        (5, Some(it), _) => cluster.give(&it, name),
        (6 | 7, Some(it), _) => cluster.edit(&it, |it| it.node_port = fastrand::u16(30_000..)),
        _ if has_room => cluster.add(name, None),
        _ => {}
    }
}

/// Failures end more often than they begin, or little work would get done.
fn change_machines(world: &mut World, cluster: usize) {
    let machine = fastrand::usize(..world.machines.len());
    let is_reached = !world.cut_links.contains(&(cluster, machine));
    match fastrand::u8(..32) {
        _ if !world.machines[machine].is_on => world.power(machine, true),
        _ if !is_reached => world.link(cluster, machine, true),
        _ if world.machines[machine].refuses_writes => {
            world.machines[machine].refuses_writes = false
        }
        0..10 => world.power(machine, false),
        10..15 => world.link(cluster, machine, false),
        15 | 16 => {
            world.log(format!("machine {machine} refuses writes"));
            world.machines[machine].refuses_writes = true;
        }
        17 => world.lose_ledger(machine, Held::Intact(Arc::default())),
        18 => world.lose_ledger(machine, Held::Damaged("was edited".into())),
        _ => {}
    }
}

fn relist(world: &Shared, index: usize) {
    let machine = fastrand::usize(..world.get().machines.len());
    {
        let listed = &mut world.get().clusters[index].listed;
        if listed.len() == 1 || !listed.remove(&machine) {
            listed.insert(machine);
        }
    }
    restart(world, index);
}

/// Checks that, whichever hosts are away, the hosts that each leader reaches soon serve its cluster
/// correctly.
async fn serves_all_it_reaches(world: &Shared) -> Result<(), String> {
    let rate = std::mem::take(&mut world.get().failure_rate);
    let check = |state: &World| {
        let is_sound =
            (state.machines.iter()).all(|it| !it.refuses_writes && it.stored().is_some());
        let clusters = (0..state.clusters.len())
            .filter(|it| is_sound && state.referee.exception.is_none() && is_led(state, *it));
        for cluster in clusters {
            let listed = state.clusters[cluster].listed.iter().copied();
            for machine in
                listed.filter(|it| state.reaches(cluster, *it) && !state.machines[*it].is_empty())
            {
                state.serves(machine, cluster)?;
            }
        }
        Ok(())
    };
    let outcome = world.within(60, check).await;
    world.get().failure_rate = rate;
    outcome
}
