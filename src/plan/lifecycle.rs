//! Decides from a list of servers whether a node's server is off or gone.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    account::{Account, ServerIndex},
    node::host_names_match,
};
use crate::{
    api::{names, objects::Node},
    model::Server,
};

const DELETION_WINDOW: Duration = Duration::from_secs(600);

/// When each recent deletion of a Node began, for `--max-node-deletions`.
#[derive(Default)]
pub struct Deletions(Vec<Instant>);

impl Deletions {
    /// Counts one more deletion. Returns false if there have already been `max` within the window.
    pub fn reserve(&mut self, max: usize, now: Instant) -> bool {
        self.0.retain(|at| now - *at < DELETION_WINDOW);
        let is_allowed = self.0.len() < max;
        self.0.extend(is_allowed.then_some(now));
        is_allowed
    }

    pub fn release(&mut self) {
        self.0.pop();
    }
}

#[derive(Debug, PartialEq)]
pub enum Finding<'a> {
    Nothing,
    /// This and `LooksGone` must be confirmed by a request for that one server.
    LooksOff(&'a Server),
    LooksGone,
    /// The server is not listed, but the account may be the wrong one.
    Unproven,
}

/// `list_is_newer` says that the list was begun after the node was first watched. An older list may
/// simply lack a new server.
pub fn assess<'a>(
    node: &Node,
    id: &str,
    list: &'a ServerIndex,
    list_is_newer: bool,
    account: impl FnOnce() -> Account,
) -> Finding<'a> {
    match list.get(id) {
        Some(server) if server.powered_off && !node.has_taint(names::SHUTDOWN_TAINT) => {
            Finding::LooksOff(server)
        }
        Some(_) => Finding::Nothing,
        None if !list_is_newer || node.metadata.is_deleting() || !node.names_its_provider() => {
            Finding::Nothing
        }
        None if account() == Account::Proven => Finding::LooksGone,
        None => Finding::Unproven,
    }
}

/// Whether a server with the node's name has all of the node's addresses, so that traffic still
/// reaches it.
pub fn has_kept_its_addresses(node: &Node, list: &ServerIndex) -> bool {
    let has_them = |server: &Server| {
        let mut own = node.status.addresses.iter().filter_map(|it| it.ip());
        own.all(|own| server.addresses.iter().any(|it| it.ip() == Some(own)))
    };
    (list.values()).any(|it| host_names_match(&node.metadata.name, &it.name) && has_them(it))
}
