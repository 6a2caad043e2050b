//! The real controllers and the real servers.com provider in virtual time, between a stand-in for
//! the API server and the cloud's simulator. A seed fixes everything that happens.

mod budget;
mod golden;
mod history;
mod kube;
mod moves;
mod referee;
mod scenarios;
mod site;
pub mod soak;
mod trouble;
mod verdict;

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// Runs `work` and whatever it spawns on a clock that jumps to the next timer.
pub fn in_virtual_time<T>(seed: u64, work: impl Future<Output = T>) -> T {
    fastrand::seed(seed);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, work)
}

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Waits until `holds` is true, and returns how long that took. It is checked a hundred times
/// within the limit, or every 10 s.
async fn until(what: &str, limit: Duration, mut holds: impl FnMut() -> bool) -> Duration {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() <= limit, "not within {limit:?}: {what}");
        sleep((limit / 100).min(seconds(10))).await;
    }
    began.elapsed()
}
