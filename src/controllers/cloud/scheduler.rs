//! The queue in which writes to a rate-limited cloud wait. `plan::schedule` makes the decisions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use tokio::{sync::Notify, time::Instant};

use crate::{
    api::objects::Key,
    plan::balancer::Outcome,
    plan::schedule::{Schedule, Ticket, Wait},
    providers::{Balancers, Error},
    runtime::lock,
};

/// Kept low, so that the schedule sees the replies to earlier writes before it admits more.
const WRITES_AT_ONCE: usize = 8;

pub struct Scheduler {
    provider: Arc<dyn Balancers>,
    state: Mutex<State>,
    called: Notify,
}

#[derive(Default)]
struct State {
    schedule: Schedule,
    /// The waiting writes, by their number of arrival.
    queue: BTreeMap<u64, Ticket>,
    called: BTreeSet<u64>,
    arrivals: u64,
}

/// A write's place, first in the queue and then among the writes in progress.
pub struct Place<'a> {
    scheduler: &'a Scheduler,
    number: u64,
    /// The write is a retry, which the cloud is expected to reject again.
    pub is_retry: bool,
}

impl Scheduler {
    pub fn new(provider: Arc<dyn Balancers>) -> Self {
        Self {
            provider,
            state: Mutex::default(),
            called: Notify::new(),
        }
    }

    /// Whether a write must wait. Call it before the reads that prepare the write, so that a wait
    /// costs no request.
    pub fn ask(&self, ticket: &Ticket) -> Option<Wait> {
        let allowance = self.provider.allowance(ticket.priority())?;
        lock(&self.state)
            .schedule
            .ask(ticket, allowance, Instant::now())
    }

    /// Waits in the queue, and then asks the schedule again, since earlier writes may have changed
    /// its answer.
    pub async fn enter(&self, ticket: &Ticket) -> Result<Option<Place<'_>>, Wait> {
        let Some(allowance) = self.provider.allowance(ticket.priority()) else {
            return Ok(None);
        };
        let mut place = self.join(ticket);
        loop {
            let called = self.called.notified();
            if lock(&self.state).called.contains(&place.number) {
                break;
            }
            called.await;
        }
        if let Some(wait) = self.ask(ticket) {
            return Err(wait);
        }
        place.is_retry = lock(&self.state)
            .schedule
            .send(ticket, allowance, Instant::now());
        Ok(Some(place))
    }

    pub fn end_round(&self, key: &Key, outcome: Option<&Outcome>, began: Instant) {
        lock(&self.state).schedule.end_round(key, outcome, began);
    }

    pub fn settle(&self, key: &Key) {
        lock(&self.state).schedule.settle(key);
    }

    fn join(&self, ticket: &Ticket) -> Place<'_> {
        let mut state = lock(&self.state);
        state.arrivals += 1;
        let number = state.arrivals;
        state.queue.insert(number, ticket.clone());
        self.call_next(&mut state);
        Place {
            scheduler: self,
            number,
            is_retry: false,
        }
    }

    fn call_next(&self, state: &mut State) {
        while state.called.len() < WRITES_AT_ONCE
            && let Some((&next, _)) =
                (state.queue.iter()).min_by_key(|(_, it)| state.schedule.rank(it))
        {
            state.queue.remove(&next);
            state.called.insert(next);
            self.called.notify_waiters();
        }
    }
}

impl Place<'_> {
    pub fn leave(self, ticket: &Ticket, error: Option<&Error>) {
        lock(&self.scheduler.state)
            .schedule
            .answered(ticket, error, Instant::now());
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.scheduler.state);
        state.queue.remove(&self.number);
        state.called.remove(&self.number);
        self.scheduler.call_next(&mut state);
    }
}
