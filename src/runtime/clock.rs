//! The date, derived from tokio's clock so that it follows virtual time in tests. It is used only
//! for timestamps, and no decision depends on it.

use jiff::Timestamp;
use tokio::time::Instant;

#[derive(Clone, Copy)]
pub struct Clock {
    date: Timestamp,
    at: Instant,
}

impl Clock {
    pub fn starting_at(date: Timestamp) -> Self {
        Self {
            date,
            at: Instant::now(),
        }
    }

    /// In whole seconds, as Kubernetes stores it.
    pub fn now(&self) -> Timestamp {
        let now = self
            .date
            .checked_add(self.at.elapsed())
            .unwrap_or(self.date);
        Timestamp::from_second(now.as_second()).unwrap_or(now)
    }
}
