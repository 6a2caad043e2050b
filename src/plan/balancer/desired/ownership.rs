//! How a mark or a name relates to this object.

use super::{Desired, Goal};
use crate::{
    api::{
        conditions::{Reason, Why},
        objects::Key,
        validate::quoted,
    },
    model::{Balancer, Identity, Mark},
    plan::handover::taker_digest,
};

impl Desired {
    pub fn key(&self) -> Key {
        self.identity.key()
    }

    /// The mark that its balancer should carry while it serves.
    pub fn mark(&self) -> Mark {
        Mark {
            identity: self.identity.clone(),
            retained: false,
            hold: self.hold.clone(),
            taker: None,
            former: None,
        }
    }

    /// That mark, with the balancer's previous owner in `former` if it was in the same namespace.
    pub fn mark_on(&self, balancer: &Balancer) -> Mark {
        let near = balancer.mark().filter(|it| self.is_in_namespace(it));
        let former = near.and_then(|it| match it.identity.key() == self.key() {
            true => it.former.clone(),
            false => Some(taker_digest(&it.identity.key())),
        });
        Mark {
            former,
            ..self.mark()
        }
    }

    /// Whether an earlier object of this name had it just before its present owner.
    pub fn is_former_owner_of(&self, balancer: &Balancer) -> bool {
        let near = balancer.mark().filter(|it| self.is_in_namespace(it));
        let former = near.and_then(|it| it.former.as_ref());
        former.is_some_and(|it| *it == taker_digest(&self.key()))
    }

    fn is_in_namespace(&self, Mark { identity, .. }: &Mark) -> bool {
        identity.namespace == self.identity.namespace && self.manages(&identity.cluster)
    }

    /// Whether the balancer is retained when this object goes. Even under the policy `Delete`, it
    /// is if another object is waiting to adopt it.
    pub fn retains(&self, balancer: &Balancer) -> bool {
        let is_promised = self.handover.named_taker.is_some()
            || self.handover.former_owner_is_refused
            || self.named_by_neighbours.contains(&balancer.id);
        self.goal == Goal::Retain || self.goal == Goal::Delete && is_promised
    }

    /// Whether another object of this cluster has retained it for this one.
    pub fn is_named_taker_of(&self, balancer: &Balancer) -> bool {
        let is_left = |mark: &Mark| mark.retained && mark.taker == Some(taker_digest(&self.key()));
        balancer.mark().is_some_and(is_left) && self.shares_cluster_with(balancer)
    }

    pub fn owns(&self, balancer: &Balancer) -> bool {
        balancer.identity() == Some(&self.identity)
    }

    /// Whether `cluster` is this cluster, or the one that `--inherit-from` names.
    pub fn manages(&self, cluster: &String) -> bool {
        *cluster == self.identity.cluster || self.inherit_from.as_ref() == Some(cluster)
    }

    /// Whether the balancer belonged to this object in the cluster that `--inherit-from` names.
    pub fn inherits(&self, balancer: &Balancer) -> bool {
        let is_former = |it: &&Identity| self.inherit_from.as_ref() == Some(&it.cluster);
        balancer.identity().filter(is_former).map(Identity::key) == Some(self.key())
    }

    pub fn name_conflict(&self, other: &Balancer) -> Why {
        let (name, id) = (quoted(&self.name), &other.id);
        let message = format!(
            "a balancer named {name} exists, but nothing proves that it belongs to this object: its ID is {id}"
        );
        (Reason::Conflict, message)
    }

    /// Keeps the balancer's present name, since `other` has the requested one. All other changes
    /// still apply.
    pub fn with_old_name(&self, own: &Balancer, other: &Balancer) -> Self {
        let mut kept = self.clone();
        kept.refusal.get_or_insert(self.name_conflict(other));
        kept.name.clone_from(&own.name);
        kept.with_digest()
    }

    pub fn shares_cluster_with(&self, balancer: &Balancer) -> bool {
        (balancer.identity()).is_some_and(|theirs| theirs.cluster == self.identity.cluster)
    }
}
