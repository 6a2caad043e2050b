//! A cached list that concurrent callers share.

use std::{sync::Mutex, time::Duration};

use tokio::time::Instant;

use crate::{
    providers::{Error, Result},
    runtime::{lock, queue::backoff},
};

/// Caps the wait after failed lists at about half a minute.
const MOST_DOUBLINGS: u32 = 5;

#[derive(Clone)]
pub struct Snapshot<T> {
    pub value: T,
    /// When the fetch began. The list reflects everything that happened before then.
    pub begun: Instant,
    /// How many requests the fetch took.
    pub cost: u32,
}

pub struct Shared<T> {
    fetch_lock: tokio::sync::Mutex<Option<Failure>>,
    latest: Mutex<Option<Snapshot<T>>>,
}

struct Failure {
    error: Error,
    count: u32,
    until: Instant,
}

impl<T: Clone> Shared<T> {
    pub fn new() -> Self {
        Self {
            fetch_lock: tokio::sync::Mutex::new(None),
            latest: Mutex::new(None),
        }
    }

    pub fn latest(&self) -> Option<Snapshot<T>> {
        lock(&self.latest).clone()
    }

    pub fn amend(&self, change: impl FnOnce(&mut T)) {
        if let Some(snapshot) = lock(&self.latest).as_mut() {
            change(&mut snapshot.value);
        }
    }

    /// The latest list if it is recent enough, else a new one. Concurrent callers share one fetch
    /// and its failure, and fetches begin at least `spacing` apart.
    pub async fn get(
        &self,
        is_recent_enough: impl Fn(Instant) -> bool,
        spacing: Duration,
        fetch: impl AsyncFnOnce(Instant) -> Result<(T, u32)>,
    ) -> Result<Snapshot<T>> {
        let usable = || {
            self.latest()
                .filter(|snapshot| is_recent_enough(snapshot.begun))
        };
        if let Some(snapshot) = usable() {
            return Ok(snapshot);
        }
        let asked = Instant::now();
        let mut failure = self.fetch_lock.lock().await;
        if let Some(snapshot) =
            usable().or_else(|| self.latest().filter(|snapshot| snapshot.begun > asked))
        {
            return Ok(snapshot);
        }
        if let Some(failure) = failure
            .as_ref()
            .filter(|failure| Instant::now() < failure.until)
        {
            return Err(failure.error.clone());
        }
        if let Some(latest) = self.latest() {
            tokio::time::sleep_until(latest.begun + spacing).await;
        }
        let begun = Instant::now();
        match fetch(begun).await {
            Ok((value, cost)) => {
                *failure = None;
                Ok(lock(&self.latest)
                    .insert(Snapshot { value, begun, cost })
                    .clone())
            }
            // Throttling is not shared, since the next caller may have a higher priority.
            Err(error @ Error::Throttled { .. }) => Err(error),
            Err(error) => {
                let count = failure
                    .as_ref()
                    .map_or(0, |failure| MOST_DOUBLINGS.min(failure.count + 1));
                *failure = Some(Failure {
                    error: error.clone(),
                    count,
                    until: Instant::now() + backoff(count) * 3 / 4,
                });
                Err(error)
            }
        }
    }
}
