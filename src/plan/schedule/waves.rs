//! Harmless changes go out together, in waves. One node's change can touch every balancer, so the
//! longer a wave waits, the more nodes' changes each of its writes carries.

use std::time::Duration;

use tokio::time::Instant;

use super::{Harm, Waiters};
use crate::model::Allowance;

/// The time for all whom a change touches to say so.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
/// The account may have more to spare by then.
const SECONDS_BETWEEN_LOOKS: u64 = 20;

#[derive(Default)]
pub struct Waves {
    /// All who waited then may go.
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
        // On a busy machine, balancers are slow to join, and the first must not leave without them.
        let gathered = (growing + SHORTEST_WAIT).min(allowance.window / 4);
        let due = patience(wave.count(), allowance).max(gathered);
        if waited >= due {
            self.last = Some(now);
            return None;
        }
        // All look at the same moments, so that they go together and share their lists.
        let looks = waited.as_secs() / SECONDS_BETWEEN_LOOKS + 1;
        Some(due.min(Duration::from_secs(looks * SECONDS_BETWEEN_LOOKS)) - waited)
    }
}

/// It grows with the square of the part that the wave would take of what is spare: a second for a
/// hundredth of it, 72 s for a tenth of an hour's, and a quarter of the window at most.
fn patience(writes: usize, allowance: Allowance) -> Duration {
    let part = writes as f64 / f64::from(allowance.spare.max(1));
    (allowance.window.mul_f64((2.0 * part * part).min(0.25))).max(SHORTEST_WAIT)
}
