//! A work queue on kube-runtime's scheduler. Unlike its `Controller`, it also runs for objects that
//! are gone, and backs each key off by itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    hash::Hash,
    pin::pin,
    task::Poll,
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded},
    stream::FuturesUnordered,
};
use kube::runtime::scheduler::{ScheduleRequest, scheduler};
use tokio::time::Instant;
use tracing::Instrument;

use super::metrics::metrics;

const MAX_RUNNING: usize = 512;
/// How many reconciles start before the queue yields. The process has one thread, and thousands of
/// quick reconciles must not delay the renewal of the Lease.
const STARTS_PER_POLL: usize = 16;
const LONGEST_BACKOFF: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Done,
    /// Run again at this time, with no back-off.
    Again(Instant),
    Failed,
}

/// The delay after this many failures: one second, doubled each time, with up to 25% of jitter.
pub fn backoff(failures: u32) -> Duration {
    let base = Duration::from_secs(1 << failures.min(16)).min(LONGEST_BACKOFF);
    base.mul_f64(1.0 + fastrand::f64() / 4.0)
}

#[derive(Clone)]
pub struct Trigger<K>(UnboundedSender<ScheduleRequest<K>>);

impl<K> Trigger<K> {
    pub fn now(&self, key: K) {
        self.at(key, Instant::now());
    }

    fn at(&self, message: K, run_at: Instant) {
        // Sending fails if the controller is switched off, since its queue was dropped.
        let _ = self.0.unbounded_send(ScheduleRequest { message, run_at });
    }
}

pub struct Queue<K> {
    name: &'static str,
    requests: UnboundedReceiver<ScheduleRequest<K>>,
    trigger: Trigger<K>,
}

impl<K: Clone + Display + Hash + Ord + Unpin> Queue<K> {
    pub fn new(name: &'static str) -> Self {
        let (sender, requests) = unbounded();
        Self {
            name,
            requests,
            trigger: Trigger(sender),
        }
    }

    pub fn trigger(&self) -> Trigger<K> {
        self.trigger.clone()
    }

    /// Runs the queue for ever. A key never runs twice at once, and several requests for it merge
    /// into the earliest.
    pub async fn run<F: Future<Output = Action>>(self, reconcile: impl Fn(K) -> F) {
        let name = self.name;
        let start = |key: K| {
            let span =
                tracing::info_span!(parent: None, "reconcile", controller = name, object = %key);
            let (began, work) = (Instant::now(), reconcile(key.clone()).instrument(span));
            // `map` is used because an async block would store the future twice.
            work.map(move |action| {
                metrics().count_reconcile(name, action != Action::Failed, began.elapsed());
                (key, action)
            })
        };
        let mut due = pin!(scheduler(self.requests));
        let mut running = FuturesUnordered::new();
        let mut busy = BTreeSet::new();
        let mut failures = BTreeMap::<K, u32>::new();
        std::future::poll_fn(|cx| {
            for _ in 0..STARTS_PER_POLL {
                while let Poll::Ready(Some((key, action))) = running.poll_next_unpin(cx) {
                    busy.remove(&key);
                    match action {
                        Action::Done => drop(failures.remove(&key)),
                        Action::Again(at) => self.trigger.at(key, at),
                        Action::Failed => {
                            let count = failures.entry(key.clone()).or_default();
                            self.trigger.at(key, Instant::now() + backoff(*count));
                            *count = count.saturating_add(1);
                        }
                    }
                }
                let next = if busy.len() < MAX_RUNNING {
                    due.as_mut()
                        .hold_unless(|key| !busy.contains(key))
                        .poll_next_unpin(cx)
                } else {
                    Poll::Pending
                };
                let Poll::Ready(Some(key)) = next else {
                    return Poll::Pending;
                };
                busy.insert(key.clone());
                running.push(start(key));
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_long_queue_lets_other_tasks_run() {
        let queue = Queue::new("test");
        (0..1_000).for_each(|key| queue.trigger().now(key));
        let (other, runs) = (std::cell::OnceCell::new(), RefCell::new(Vec::new()));
        let reconcile = async |_| {
            let other = other.get_or_init(|| tokio::spawn(async {}));
            runs.borrow_mut().push(other.is_finished());
            Action::Done
        };
        let _ = timeout(Duration::from_secs(1), queue.run(&reconcile)).await;
        let runs = runs.into_inner();
        let before_it = runs.iter().filter(|finished| !**finished).count();
        assert_eq!(runs.len(), 1_000);
        assert!(before_it <= STARTS_PER_POLL, "{before_it}");
    }

    #[tokio::test(start_paused = true)]
    async fn each_key_backs_off_alone_and_never_runs_twice_at_once() {
        let queue = Queue::new("test");
        let (trigger, began, runs) = (queue.trigger(), Instant::now(), RefCell::new(Vec::new()));
        trigger.now("failing");
        trigger.now("slow");
        let reconcile = async |key| {
            runs.borrow_mut().push((key, began.elapsed().as_secs_f64()));
            if key == "failing" {
                return Action::Failed;
            }
            if began.elapsed().as_secs() == 0 {
                (0..3).for_each(|_| trigger.now("slow"));
            }
            sleep(Duration::from_secs(5)).await;
            Action::Done
        };
        let _ = timeout(Duration::from_secs(20), queue.run(&reconcile)).await;
        let times = |key| {
            runs.borrow()
                .iter()
                .filter(|run| run.0 == key)
                .map(|run| run.1)
                .collect::<Vec<_>>()
        };
        assert_eq!(
            times("slow")
                .iter()
                .map(|at| *at as u32)
                .collect::<Vec<_>>(),
            [0, 5]
        );
        let gaps: Vec<_> = times("failing")
            .windows(2)
            .map(|pair| pair[1] - pair[0])
            .collect();
        assert_eq!(gaps.len(), 4);
        assert!(
            gaps.iter()
                .zip([1.0, 2.0, 4.0, 8.0])
                .all(|(gap, base)| (base..=base * 1.26).contains(gap)),
            "{gaps:?}"
        );
    }
}
