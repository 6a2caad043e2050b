//! Durations as flags take them.

use std::time::Duration;

const LONGEST_PERIOD: Duration = Duration::from_secs(365 * 86_400);

pub fn period(text: &str) -> Result<Duration, String> {
    text.trim()
        .parse::<kube::core::Duration>()
        .ok()
        .filter(|period| !period.is_negative())
        .map(Duration::from)
        .filter(|period| (Duration::from_millis(1)..=LONGEST_PERIOD).contains(period))
        .ok_or_else(|| {
            "use a duration from 1ms to 8760h, with its unit, such as 30s or 1m30s".into()
        })
}

/// Like `period`, but it may be zero, and a bare number is seconds, as for `kubectl drain`.
pub fn grace_period(text: &str) -> Result<Duration, String> {
    match text.trim().trim_end_matches('s').parse::<u32>() {
        Ok(seconds) => Ok(Duration::from_secs(seconds.into())),
        Err(_) => period(text).map_err(|_| "use a duration such as 0, 60 or 5m".into()),
    }
}
