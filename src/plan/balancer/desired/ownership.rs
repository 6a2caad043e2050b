//! How a mark relates to this object.

use super::{Desired, Goal};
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

    /// Whoever names a balancer in `adoptID` is after its address, whatever its owner's policy.
    pub fn retains(&self, balancer: &Balancer) -> bool {
        self.goal == Goal::Retain || self.named_by_neighbours.contains(&balancer.id)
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
