//! A simulator of the servers.com API, written from its public description.
//!
//! [`Simulator::handle`] is synchronous and deterministic: time comes from Tokio's clock, chance
//! from the seed, and state advances only when it is looked at. So it runs in virtual time with no
//! sockets, and [`Simulator::serve`] puts the same thing on loopback.

mod account;
mod balancer;
mod balancer_api;
mod config;
mod console;
mod data_plane;
mod faults;
mod listing;
mod rate_limit;
mod reply;
mod server;
mod servers;
mod snapshot;
#[cfg(test)]
mod tests;
mod validation;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, header};
use serde_json::Value;
use tokio::time::Instant;

use account::Account;
pub use config::{Config, ReplyOnlyFields, TOKEN, Unknowns};
pub use console::{OldCcmPort, old_ccm_default_name};
pub use data_plane::DataPlane;
pub use faults::{Fault, When};
pub use server::Server;
pub use servers::{AMS1, DFW1, HostType, WITHOUT_BALANCERS};
pub use snapshot::Snapshot;

/// What the client experiences. Whether the API acted is in the request log.
#[derive(Debug)]
pub enum Outcome {
    Reply(Response<Bytes>),
    Delayed(Duration, Response<Bytes>),
    /// The body repeats for ever.
    Endless(Response<Bytes>),
    /// The connection closes with no reply.
    Dropped,
    /// No reply ever comes.
    Hang,
}

#[derive(Clone, Debug)]
pub struct LoggedRequest {
    pub at: Instant,
    pub method: Method,
    /// Without `/v1`.
    pub path: String,
    pub query: String,
    pub body: Bytes,
    /// The bearer token, which tells clients apart.
    pub token: String,
    /// The status that the client got, if any.
    pub status: Option<u16>,
    /// Whether the API carried it out successfully, whatever the client got.
    pub acted: bool,
    /// The ID of the balancer that it made.
    pub created: Option<String>,
    pub fault: Option<Fault>,
    pub correlation_id: String,
}

impl LoggedRequest {
    pub fn is_write(&self) -> bool {
        self.method != Method::GET
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

/// One account. Clones share it.
#[derive(Clone)]
pub struct Simulator(Arc<Mutex<Account>>);

impl Default for Simulator {
    fn default() -> Self {
        Self::new(Config::default())
    }
}

impl Simulator {
    pub fn new(config: Config) -> Self {
        Self(Arc::new(Mutex::new(Account::new(config))))
    }

    /// Answers a request whose path starts with `/v1`.
    pub fn handle(&self, request: Request<Bytes>) -> Outcome {
        let mut account = self.account();
        let authorization = request.headers().get(header::AUTHORIZATION);
        let token = authorization.and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let path = request.uri().path();
        let mut entry = LoggedRequest {
            at: account.now,
            method: request.method().clone(),
            path: path.strip_prefix("/v1").unwrap_or(path).to_owned(),
            query: request.uri().query().unwrap_or_default().to_owned(),
            body: request.body().clone(),
            token: token.unwrap_or_default().to_owned(),
            status: None,
            acted: false,
            created: None,
            fault: None,
            correlation_id: format!("{:032x}", account.rng.u128(..)),
        };
        let outcome = account.answer(&request, &mut entry);
        if let Outcome::Reply(reply) | Outcome::Delayed(_, reply) | Outcome::Endless(reply) =
            &outcome
        {
            entry.status = Some(reply.status().as_u16());
        }
        account.log.push(entry);
        outcome
    }

    /// Changes settings while it runs. The seed counts only at the start.
    pub fn configure(&self, change: impl FnOnce(&mut Config)) {
        change(&mut self.account().config);
    }

    pub fn inject(&self, when: When, fault: Fault) {
        self.account().script.push((when, fault));
    }

    /// Ends scripted and random faults.
    pub fn clear_faults(&self) {
        let mut account = self.account();
        account.script.clear();
        account.config.random_fault_rate = 0.0;
    }

    /// Uses up requests as another client of the account would.
    pub fn spend_budget(&self, requests: usize) {
        let mut account = self.account();
        let now = account.now;
        account.window.spend(now, requests);
    }

    pub fn remaining_budget(&self) -> usize {
        let account = self.account();
        account.window.remaining(&account.config)
    }

    pub fn requests(&self) -> Vec<LoggedRequest> {
        self.account().log.clone()
    }

    pub fn writes(&self) -> Vec<LoggedRequest> {
        self.account()
            .log
            .iter()
            .filter(|entry| entry.is_write())
            .cloned()
            .collect()
    }

    /// Empties the request log, and returns what was in it.
    pub fn take_requests(&self) -> Vec<LoggedRequest> {
        std::mem::take(&mut self.account().log)
    }

    /// The account as it is now.
    fn account(&self) -> MutexGuard<'_, Account> {
        let mut account = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        account.advance(Instant::now());
        account
    }
}
