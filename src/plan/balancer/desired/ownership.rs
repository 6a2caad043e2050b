//! How a mark relates to this object.

use super::Desired;
use crate::model::{Balancer, Mark};

impl Desired {
    /// The mark that its balancer should carry while it serves.
    pub fn mark(&self) -> Mark {
        Mark {
            identity: self.identity.clone(),
            retained: false,
            hold: self.hold.clone(),
        }
    }

    pub fn owns(&self, balancer: &Balancer) -> bool {
        balancer.identity() == Some(&self.identity)
    }

    /// Whether it was this object's in the cluster that `--inherit-from` names.
    pub fn inherits(&self, balancer: &Balancer) -> bool {
        let ours = &self.identity;
        balancer.identity().is_some_and(|theirs| {
            self.inherit_from.as_ref() == Some(&theirs.cluster)
                && (&theirs.namespace, &theirs.name) == (&ours.namespace, &ours.name)
        })
    }

    pub fn shares_cluster_with(&self, balancer: &Balancer) -> bool {
        (balancer.identity()).is_some_and(|theirs| theirs.cluster == self.identity.cluster)
    }
}
