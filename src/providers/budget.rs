//! The request budget of a rate-limited account. Other clients use it too, so it follows the
//! headers of each reply.

use std::time::Duration;

use http::HeaderMap;
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use tokio::time::Instant;

use crate::{
    model::Allowance,
    providers::{Error, Priority, Result, http::header_text},
    runtime::{metrics::metrics, queue::backoff},
};

/// The percentage of the limit that a priority leaves to more urgent work. Polls have the same
/// small reserve as users' changes, since they are few, and finish work that has already cost
/// requests.
fn reserve(priority: Priority) -> u64 {
    match priority {
        Priority::Urgent => 0,
        Priority::Change | Priority::Poll => 5,
        Priority::Routine | Priority::Sweep => 20,
    }
}

/// How many requests an API allows in how long, until a reply names another number.
#[derive(Clone, Copy)]
pub struct Quota {
    pub requests: u32,
    pub window: Duration,
}

/// What one reply says of the budget.
pub struct Report {
    pub limit: Option<u32>,
    pub remaining: Option<u32>,
    /// Until the window next frees a request.
    pub reset_in: Option<Duration>,
    pub retry_after: Option<Duration>,
}

impl Report {
    /// From the usual `X-RateLimit-*` and `Retry-After` headers.
    pub fn from_headers(headers: &HeaderMap) -> Self {
        let text = |name: &str| header_text(headers, name);
        let number = |name: &str| text(name).and_then(|text| text.parse::<u32>().ok());
        // Use the cloud's own date, so that a wrong local clock does no harm.
        let date = text("date").and_then(|text| DateTimeParser::new().parse_timestamp(text).ok());
        Self {
            limit: number("x-ratelimit-limit"),
            remaining: number("x-ratelimit-remaining"),
            reset_in: text("x-ratelimit-reset").and_then(|text| {
                time_until(text.parse().ok()?, date.unwrap_or_else(Timestamp::now))
            }),
            retry_after: number("retry-after").map(|seconds| Duration::from_secs(seconds.into())),
        }
    }
}

pub struct Budget {
    sweep_percent: u8,
    window: Duration,
    limit: u32,
    /// As last reported, less what was sent since.
    remaining: Option<u32>,
    /// When the oldest request leaves the window, and so frees one.
    reset: Instant,
    /// When a request last left or a reply last came.
    last_contact: Instant,
    paused_until: Instant,
    refusals: u32,
}

impl Budget {
    pub fn new(quota: Quota, sweep_percent: u8) -> Self {
        let now = Instant::now();
        Self {
            sweep_percent,
            window: quota.window,
            limit: quota.requests.max(1),
            remaining: None,
            reset: now,
            last_contact: now,
            paused_until: now,
            refusals: 0,
        }
    }

    pub fn pace(&self) -> Duration {
        (self.window * 100 / u32::from(self.sweep_percent.max(1)) / self.limit)
            .max(Duration::from_millis(1))
    }

    /// Takes one request from the budget, or says when to ask again. It never sleeps, since the
    /// caller may hold a shared list or a place in the queue that more urgent work needs.
    pub fn admit(&mut self, priority: Priority) -> Result<()> {
        let (now, ready) = (Instant::now(), self.ready_at(priority));
        if ready > now {
            let spread = if priority >= Priority::Change { 1 } else { 5 };
            return Err(Error::Throttled {
                retry_in: ready - now + Duration::from_secs(spread).mul_f64(fastrand::f64()),
            });
        }
        self.remaining = self.remaining.map(|remaining| remaining.saturating_sub(1));
        self.last_contact = now;
        Ok(())
    }

    pub fn allowance(&self, priority: Priority) -> Allowance {
        Allowance {
            spare: self.left_above(reserve(priority)),
            window: self.window,
            wait: self
                .ready_at(priority)
                .saturating_duration_since(Instant::now()),
        }
    }

    fn left_above(&self, percent: u64) -> u32 {
        let kept = u32::try_from(u64::from(self.limit) * percent / 100).unwrap_or(u32::MAX);
        self.remaining.unwrap_or(self.limit).saturating_sub(kept)
    }

    /// When this priority may send its next request. At its reserve, it may send one after the
    /// window has freed a request, to learn whether there is room again. Less urgent priorities try
    /// later and less often.
    fn ready_at(&self, priority: Priority) -> Instant {
        let seconds = Duration::from_secs;
        let (after_reset, after_contact) = match priority {
            Priority::Urgent => (0, 1),
            Priority::Change => (2, 10),
            Priority::Poll => (5, 30),
            Priority::Routine => (10, 120),
            Priority::Sweep => (30, 900),
        };
        let ready = if self.left_above(reserve(priority)) == 0 {
            (self.reset + seconds(after_reset)).max(self.last_contact + seconds(after_contact))
        } else if priority == Priority::Poll && self.left_above(2 * reserve(priority)) == 0 {
            self.last_contact + seconds(15)
        } else {
            self.paused_until
        };
        ready.max(self.paused_until)
    }

    /// Updates the budget from a reply. `refused` says that the reply was a 429.
    pub fn observe(&mut self, report: &Report, refused: bool) {
        let now = Instant::now();
        let reset_in = report.reset_in.map(|time| time.min(self.window));
        self.last_contact = now;
        self.limit = report
            .limit
            .filter(|limit| *limit > 0)
            .unwrap_or(self.limit);
        if let Some(remaining) = report.remaining {
            self.remaining = Some(remaining);
            self.reset = now + reset_in.unwrap_or_default();
            metrics().set_budget(self.limit, remaining);
        } else if !refused && self.remaining == Some(0) {
            self.remaining = None;
        }
        if !refused {
            self.refusals = 0;
            return;
        }
        // A refused request may count against the limit too, so each refusal in a row waits longer.
        // If requests are left, a different limit was hit, and the reset time does not apply to it.
        let reset_in = reset_in.filter(|_| report.remaining.unwrap_or(0) == 0);
        let told = report.retry_after.or(reset_in);
        if now >= self.paused_until {
            self.paused_until = now
                + told
                    .unwrap_or_default()
                    .max(backoff(self.refusals))
                    .min(self.window);
            self.refusals = self.refusals.saturating_add(1);
        }
        self.remaining = report.remaining.or(Some(0));
        self.reset = self.paused_until;
    }
}

/// The header is documented only as a timestamp, so it may count seconds or milliseconds.
fn time_until(reset: i64, now: Timestamp) -> Option<Duration> {
    let reset = if reset > 100_000_000_000 {
        Timestamp::from_millisecond(reset)
    } else {
        Timestamp::from_second(reset)
    };
    Some(Duration::try_from(now.duration_until(reset.ok()?)).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const NOON: i64 = 1_767_268_800;
    const QUOTA: Quota = Quota {
        requests: 2_000,
        window: Duration::from_secs(3600),
    };

    fn reply(remaining: u32, reset: i64) -> Report {
        let pairs = [
            ("date", "Thu, 01 Jan 2026 12:00:00 GMT".to_owned()),
            ("x-ratelimit-limit", "2000".to_owned()),
            ("x-ratelimit-remaining", remaining.to_string()),
            ("x-ratelimit-reset", reset.to_string()),
        ];
        let headers = pairs
            .into_iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        Report::from_headers(&headers)
    }

    fn admitted(budget: &mut Budget) -> [bool; 5] {
        [
            Priority::Sweep,
            Priority::Routine,
            Priority::Poll,
            Priority::Change,
            Priority::Urgent,
        ]
        .map(|priority| budget.admit(priority).is_ok())
    }

    #[tokio::test(start_paused = true)]
    async fn the_last_requests_are_kept_for_the_most_urgent_work() {
        let mut budget = Budget::new(QUOTA, 10);
        assert_eq!(budget.pace(), Duration::from_secs(18));
        for (remaining, expected) in [
            (500, [true; 5]),
            (400, [false, false, true, true, true]),
            (200, [false, false, false, true, true]),
            (100, [false, false, false, false, true]),
            (0, [false; 5]),
        ] {
            budget.observe(&reply(remaining, NOON + 600), false);
            assert_eq!(admitted(&mut budget), expected, "{remaining}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_pace_and_the_longest_pause_follow_the_quota() {
        let window = Duration::from_secs(60);
        let mut budget = Budget::new(
            Quota {
                requests: 100,
                window,
            },
            10,
        );
        assert_eq!(budget.pace(), Duration::from_secs(6));
        budget.observe(&reply(0, NOON + 600), true);
        advance(window).await;
        assert_eq!(budget.admit(Priority::Urgent), Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn those_who_wait_out_a_refusal_return_at_different_times() {
        let mut budget = Budget::new(QUOTA, 10);
        budget.observe(&reply(0, NOON + 90), true);
        let wait = |_| match budget.admit(Priority::Urgent) {
            Err(Error::Throttled { retry_in }) => retry_in,
            other => panic!("{other:?}"),
        };
        let waits: std::collections::BTreeSet<_> = (0..20).map(wait).collect();
        assert!(
            waits.len() > 10 && waits.iter().all(|wait| wait.as_secs() == 90),
            "{waits:?}"
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_with_requests_left_pauses_only_briefly() {
        let mut budget = Budget::new(QUOTA, 10);
        budget.observe(&reply(1_500, NOON + 3_000), true);
        assert_eq!(admitted(&mut budget), [false; 5]);
        advance(Duration::from_secs(2)).await;
        assert_eq!(admitted(&mut budget), [true; 5]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_pauses_everything_until_the_reset_and_urgent_work_resumes_first() {
        for reset in [NOON + 90, (NOON + 90) * 1_000] {
            let mut budget = Budget::new(QUOTA, 10);
            budget.observe(&reply(0, reset), true);
            advance(Duration::from_secs(89)).await;
            assert_eq!(admitted(&mut budget), [false; 5]);
            advance(Duration::from_secs(1)).await;
            assert_eq!(admitted(&mut budget), [false, false, false, false, true]);
        }
    }
}
