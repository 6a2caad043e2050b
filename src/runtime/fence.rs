//! The right to write. It is checked at the moment of writing, since a process that was frozen may
//! have lost the Lease meanwhile.

use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use super::lock;

#[derive(Clone)]
pub struct Fence(Arc<Mutex<Gate>>);

#[derive(Debug, thiserror::Error)]
#[error("this process is not the leader")]
pub struct NotLeader;

enum Gate {
    Open,
    OpenUntil(Instant),
    Closed,
}

impl Fence {
    pub fn open() -> Self {
        Self(Arc::new(Mutex::new(Gate::Open)))
    }

    pub fn closed() -> Self {
        Self(Arc::new(Mutex::new(Gate::Closed)))
    }

    pub fn open_until(&self, deadline: Instant) {
        *lock(&self.0) = Gate::OpenUntil(deadline);
    }

    pub fn open_for_good(&self) {
        *lock(&self.0) = Gate::Open;
    }

    pub fn close(&self) {
        *lock(&self.0) = Gate::Closed;
    }

    pub fn check(&self) -> Result<(), NotLeader> {
        match *lock(&self.0) {
            Gate::Open => Ok(()),
            Gate::OpenUntil(deadline) if Instant::now() < deadline => Ok(()),
            Gate::OpenUntil(_) | Gate::Closed => Err(NotLeader),
        }
    }
}
