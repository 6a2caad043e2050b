//! A simulator of the Cloud.dk API, written from what its open-source clients send and expect.
//!
//! [`Cloud::start`] needs no root, and its servers are only records. With
//! [`Cloud::with_machines`], each server that is ordered boots as a container with systemd and sshd.

mod account;
mod api;
mod config;
mod former_ccm;
mod ssh_key;

use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::Router;
use http::Method;
use serde_json::Value;

pub use crate::machine::Machine;
use account::Account;
pub use account::Server;
pub use config::{API_KEY, Config, Fault, PACKAGES, Paging};
pub use ssh_key::SshKey;

use crate::http_server::HttpServer;
use crate::mooring::Mooring;
use crate::network::Network;

#[derive(Clone, Debug)]
pub struct LoggedRequest {
    pub method: Method,
    /// Without `/v1`.
    pub path: String,
    pub page: usize,
    pub body: Value,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<Account>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Account> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One account, served on loopback until it is dropped.
pub struct Cloud {
    http: HttpServer,
    account: Shared,
}

impl Cloud {
    pub fn start() -> Self {
        Self::serve(None)
    }

    /// It needs root.
    pub fn with_machines() -> Self {
        Self::serve(Some(Network::create()))
    }

    fn serve(network: Option<Network>) -> Self {
        let account = Shared(Arc::new(Mutex::new(Account::new(network))));
        let router = Router::new()
            .fallback(api::answer)
            .with_state(account.clone());
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a loopback port");
        Self {
            http: HttpServer::start(listener, || router),
            account,
        }
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}/v1", self.http.address())
    }

    /// Points Mooring at this account.
    pub fn connect(&self, mooring: Mooring, key: &SshKey) -> Mooring {
        mooring
            .flag("cloud-provider", "clouddk")
            .env("CLOUDDK_API_ENDPOINT", self.endpoint())
            .env("CLOUDDK_API_KEY", API_KEY)
            .env("CLOUDDK_SSH_PRIVATE_KEY_FILE", key.path())
    }

    pub fn configure(&self, change: impl FnOnce(&mut Config)) {
        change(&mut self.account.lock().config);
    }

    /// A running server with no machine behind it. Returns its identifier.
    pub fn add_server(&self, hostname: &str, address: impl Into<IpAddr>) -> String {
        let mut account = self.account.lock();
        let server = account.add(hostname, address.into());
        server.id.clone()
    }

    pub fn has_machines(&self) -> bool {
        self.account.lock().network.is_some()
    }

    /// An address on the machines' network where this process can listen, as a node would.
    pub fn node_address(&self) -> Ipv4Addr {
        let account = self.account.lock();
        account
            .network
            .as_ref()
            .expect("a cloud with machines")
            .add_local_address()
    }

    /// Changes a server as its owner, or the cloud, might.
    pub fn edit(&self, id: &str, change: impl FnOnce(&mut Server)) {
        change(
            self.account
                .lock()
                .find(id)
                .expect("a server with this identifier"),
        );
    }

    pub fn remove_server(&self, id: &str) {
        self.account.lock().servers.retain(|server| server.id != id);
    }

    pub fn server(&self, id: &str) -> Option<Server> {
        self.account.lock().find(id).cloned()
    }

    /// The servers that were ordered through the API, and still exist.
    pub fn ordered(&self) -> Vec<Server> {
        let mut servers = self.account.lock().servers.clone();
        servers.retain(|server| server.password.is_some());
        servers
    }

    /// Lets `fault` meet the requests that `matches` picks, until [`Cloud::clear_faults`].
    /// The latest fault that matches wins.
    pub fn inject(
        &self,
        fault: Fault,
        matches: impl FnMut(&LoggedRequest) -> bool + Send + 'static,
    ) {
        self.account.lock().faults.push((fault, Box::new(matches)));
    }

    pub fn clear_faults(&self) {
        self.account.lock().faults.clear();
    }

    pub fn requests(&self) -> Vec<LoggedRequest> {
        self.account.lock().log.clone()
    }

    pub fn count(&self, method: Method) -> usize {
        self.requests()
            .iter()
            .filter(|request| request.method == method)
            .count()
    }
}
