//! Finds nodes that the cloud refuses. One such node would block every write, and the error may not
//! name it. So a rejected write is tried again without the nodes that match no server of the
//! account. If that passes, all balancers leave them out. A cloud that accepts them never causes a
//! trial.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    account::{Account, ServerIndex},
    balancer::Desired,
    members::Unusable,
    world::World,
};
use crate::model::Order;

#[derive(Clone)]
pub struct Trial {
    /// By the node's name.
    pub suspects: BTreeMap<String, Unusable>,
    /// The `spec_digest` of the write that was rejected.
    spec_digest: String,
}

impl Trial {
    /// `None` if no node is suspect, or if the servers may be another account's.
    pub fn of(
        world: &World,
        rejected: &Order,
        spec_digest: &str,
        servers: &ServerIndex,
        account: Account,
    ) -> Option<Self> {
        let (suspects, spec_digest) = (
            world.members.suspects(rejected, servers),
            spec_digest.into(),
        );
        (account == Account::Proven && !suspects.is_empty()).then_some(Self {
            suspects,
            spec_digest,
        })
    }

    /// The desired state without the suspects. `None` if trying it would prove nothing: after an
    /// edit, or if a listener would just keep its running backends.
    pub fn desired(&self, world: &World, of: impl Fn(&World) -> Desired) -> Option<Desired> {
        let mut world = world.clone();
        world.members = Arc::new(Arc::unwrap_or_clone(world.members).without(&self.suspects));
        Some(of(&world))
            .filter(|it| it.spec_digest == self.spec_digest && it.specifies_all_backends())
    }
}
