//! Nodes that `mooring drain` takes out are removed from all listeners, even those that would
//! otherwise keep their backends.

use super::{BackendSource, Desired};
use crate::model::{Config, Listener};

impl Desired {
    pub(super) fn drop_drained_nodes(&self, config: &mut Config) {
        for listener in config
            .listeners
            .iter_mut()
            .filter(|it| self.follows_nodes(it))
        {
            (listener.backends).retain(|it| self.members.drain_at(it.address).is_none());
        }
    }

    /// The drains whose nodes still get traffic.
    pub fn unfinished_drains(&self, running: &Config) -> Vec<String> {
        let listeners = running.listeners.iter().filter(|it| self.follows_nodes(it));
        let backends = listeners.flat_map(|it| &it.backends);
        backends
            .filter_map(|it| self.members.drain_at(it.address))
            .collect()
    }

    pub(super) fn follows_nodes(&self, listener: &Listener) -> bool {
        let mut fixed = self
            .served()
            .filter(|it| it.source == BackendSource::Targets);
        !fixed.any(|it| it.listener.key() == listener.key())
    }
}
