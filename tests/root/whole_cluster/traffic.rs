//! Steady requests in the background, of which none may fail.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::ensure;
use jiff::Timestamp;
use mooring_e2e::wait::eventually;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

const PAUSE: Duration = Duration::from_millis(25);

/// Each request is sent on time, even if earlier ones hang, and none is retried.
pub struct Traffic {
    /// In the order of sending. `None` is a request that has not ended.
    outcomes: Arc<Mutex<Vec<Option<Outcome>>>>,
    task: JoinHandle<()>,
}

/// How long the answer took, or when and why the request failed.
type Outcome = Result<Duration, String>;

impl Traffic {
    pub fn start<T, Request>(request: impl Fn() -> Request + Send + 'static) -> Self
    where
        Request: Future<Output = anyhow::Result<T>> + Send + 'static,
    {
        let outcomes = Arc::new(Mutex::new(Vec::new()));
        let record = outcomes.clone();
        let task = tokio::spawn(async move {
            for index in 0.. {
                let (record, request) = (record.clone(), request());
                record.lock().unwrap().push(None);
                tokio::spawn(async move {
                    let (sent_at, sent) = (Timestamp::now(), Instant::now());
                    let outcome = match request.await {
                        Ok(_) => Ok(sent.elapsed()),
                        Err(error) => Err(format!("sent at {sent_at:.3}: {error:#}")),
                    };
                    record.lock().unwrap()[index] = Some(outcome);
                });
                sleep(PAUSE).await;
            }
        });
        Self { outcomes, task }
    }

    /// Lets some more requests through, then checks all of them since the start.
    pub async fn assert_unbroken(&self, step: &str) {
        let total = self.outcomes.lock().unwrap().len() + 30;
        let outcomes = eventually("more requests to end", async || {
            let outcomes = self.outcomes.lock().unwrap();
            let ended: Vec<_> = outcomes.iter().take(total).flatten().cloned().collect();
            ensure!(ended.len() == total, "{} of {total}", ended.len());
            Ok(ended)
        })
        .await;
        let failed: Vec<_> = outcomes.iter().filter_map(|it| it.clone().err()).collect();
        if let (Some(first), Some(last)) = (failed.first(), failed.last()) {
            let count = failed.len();
            panic!("{step}: {count} of {total} requests failed; first {first}; last {last}");
        }
        let slowest = outcomes.into_iter().flatten().max().unwrap();
        println!("{step}: none of {total} requests failed, and the slowest took {slowest:.1?}");
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.task.abort();
    }
}
