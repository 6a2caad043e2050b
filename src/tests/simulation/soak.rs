//! Runs histories by seed. `SEEDS=5..6` repeats one; `make soak` runs many. `RECORD=DIR` keeps each
//! history's log, so that `diff -r` shows what a change does to the writes.

use std::{
    collections::BTreeSet,
    convert::identity,
    ops::Range,
    panic::catch_unwind,
    path::PathBuf,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use tokio::time::{Instant, sleep};

use super::{
    history::History, in_virtual_time, moves, referee::RESTRICTED, seconds, trouble, verdict,
};
use crate::{
    controllers::balancer::preview::{ObstacleKind, preview},
    plan::balancer::Write,
    runtime::lock,
};

/// The longest back-off, twice over, and then a sweep.
const TIME_TO_CONVERGE: u64 = 3_600;
const FAILURES_SHOWN: usize = 10;

/// The log of the history, or why it failed and the log.
fn run(seed: u64) -> Result<Vec<String>, String> {
    in_virtual_time(seed, async {
        let mut history = History::begin().await;
        for _ in 0..fastrand::u32(3..22) {
            history.step().await;
        }
        history.calm_down();
        let deadline = Instant::now() + seconds(TIME_TO_CONVERGE);
        let mut verdict = Err(String::new());
        while verdict.is_err() && Instant::now() < deadline {
            sleep(seconds(30)).await;
            verdict = settled(&mut history).await;
        }
        if verdict.is_ok() {
            verdict = trouble::shows_in_the_row(&history).await;
        }
        history
            .referee
            .require(verdict.is_ok(), || verdict.unwrap_err());
        history.sites.iter_mut().for_each(super::site::Site::stop);
        let book = std::mem::take(&mut *lock(&history.referee.book));
        match book.violations.first() {
            Some(violation) => Err(format!("{violation}\n{}", book.log.join("\n"))),
            None => Ok(book.log),
        }
    })
}

async fn settled(history: &mut History) -> Result<(), String> {
    verdict::converged(history)?;
    for site in &history.sites {
        let context = site.context().ok_or("Mooring is not running")?;
        let plan = preview(&context).await.map_err(|error| error.to_string())?;
        for (key, forecast) in plan.forecasts {
            let mut obstacles = forecast.obstacles.iter();
            if let Some(error) = obstacles.find(|it| it.kind == ObstacleKind::Error) {
                return Err(format!("the next plan for {key} fails: {}", error.message));
            }
            // The cloud refuses this one's ranges for good.
            let hopeless = key.name == RESTRICTED
                && matches!(forecast.writes.first(), Some(Write::Create { .. }));
            if let Some(write) = forecast.writes.first().filter(|_| !hopeless) {
                return Err(format!("the next plan for {key} would {write}"));
            }
        }
    }
    Ok(())
}

fn seeds() -> Range<u64> {
    let text = std::env::var("SEEDS").unwrap_or_else(|_| "0..300".into());
    let range = text
        .split_once("..")
        .and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    range
        .filter(|range| !range.is_empty())
        .expect("SEEDS is a range, such as 0..1000")
}

#[test]
fn no_history_loses_an_address_or_leaks_a_balancer() {
    soak("history", run);
}

#[test]
fn no_move_drops_traffic() {
    soak("move", |seed| in_virtual_time(seed, moves::run()));
}

pub fn soak(name: &str, run: fn(u64) -> Result<Vec<String>, String>) {
    let seeds = seeds();
    let (next, failures) = (AtomicU64::new(seeds.start), Mutex::new(BTreeSet::new()));
    let record = std::env::var_os("RECORD").map(PathBuf::from);
    if let Some(folder) = &record {
        std::fs::create_dir_all(folder).unwrap();
    }
    let work = || {
        while lock(&failures).len() < FAILURES_SHOWN {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed >= seeds.end {
                return;
            }
            let result = catch_unwind(|| run(seed)).unwrap_or_else(|_| Err("a panic".into()));
            if let Some(folder) = &record {
                let log = result.clone().map_or_else(identity, |log| log.join("\n"));
                std::fs::write(folder.join(format!("{name}-{seed}")), log).unwrap();
            }
            if let Err(failure) = result {
                let repeat = format!("Repeat it with SEEDS={seed}..{}", seed + 1);
                println!("{name} {seed}: {failure}\n{repeat}\n");
                lock(&failures).insert(seed);
            }
            if (seed + 1).is_multiple_of(5_000) {
                println!("{name}: {} seeds", seed + 1);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    assert_eq!(*lock(&failures), BTreeSet::new(), "seeds that failed");
}

/// A change to Mooring's requests changes what a seed does, so `scenarios` also has each by name.
#[test]
fn seeds_that_once_failed_pass() {
    for seed in [50_864, 67_675, 78_335, 84_678] {
        assert_eq!(run(seed).err(), None, "seed {seed}");
    }
}

#[test]
fn a_seed_fixes_the_whole_history() {
    for seed in 0..10 {
        assert_eq!(run(seed), run(seed));
    }
    assert_ne!(run(0), run(1));
}
