//! Batches harmless updates into waves. One node change can touch every balancer, so the longer a
//! wave waits, the more node changes each of its writes carries.

use std::time::Duration;

use tokio::time::Instant;

use super::{Harm, Waiters};
use crate::model::Allowance;

/// Long enough for every balancer that a change affects to join the wave.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
/// How often a waiting balancer asks again, since more requests may have become spare.
const SECONDS_BETWEEN_ASKS: u64 = 20;

#[derive(Default)]
pub struct Waves {
    /// When the last wave was released. Every write that was waiting then may go.
    last: Option<Instant>,
}

impl Waves {
    pub fn wait(
        &mut self,
        since: Instant,
        waiters: &Waiters,
        allowance: Allowance,
        now: Instant,
    ) -> Option<Duration> {
        if Some(since) <= self.last {
            return None;
        }
        let harmless = waiters
            .values()
            .filter(|it| it.ticket.harm == Harm::Nothing);
        let wave = harmless
            .map(|it| it.since)
            .filter(|it| Some(*it) > self.last);
        let first = wave.clone().min().unwrap_or(since);
        let (waited, growing) = (now - first, wave.clone().max().unwrap_or(since) - first);
        // On a busy machine balancers are slow to join, so the wave waits as long as it is still
        // growing.
        let gathered = (growing + SHORTEST_WAIT).min(allowance.window / 4);
        let due = wave_delay(wave.count(), allowance).max(gathered);
        if waited >= due {
            self.last = Some(now);
            return None;
        }
        // All balancers of a wave wake at the same moments, so that they go together and share
        // their lists.
        let looks = waited.as_secs() / SECONDS_BETWEEN_ASKS + 1;
        Some(due.min(Duration::from_secs(looks * SECONDS_BETWEEN_ASKS)) - waited)
    }
}

/// How long a wave waits. It grows with the square of the fraction of the spare requests that the
/// wave would use. With a window of an hour, that is a second for 1%, 72 s for 10%, and 15 minutes
/// at most.
fn wave_delay(writes: usize, allowance: Allowance) -> Duration {
    let part = writes as f64 / f64::from(allowance.spare.max(1));
    (allowance.window.mul_f64((2.0 * part * part).min(0.25))).max(SHORTEST_WAIT)
}
