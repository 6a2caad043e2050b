//! One node that the cloud refuses would block every write, and no error is sure to name it. So a
//! rejected write is tried without the nodes that are no servers of the account. If that passes,
//! all balancers leave them out. On a cloud that takes them, they stay.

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
    /// Of the spec that was rejected.
    edition: String,
}

impl Trial {
    /// `None` if no node is suspect, or if the servers may be another account's.
    pub fn of(
        world: &World,
        rejected: &Order,
        edition: &str,
        servers: &ServerIndex,
        account: Account,
    ) -> Option<Self> {
        let (suspects, edition) = (world.members.suspects(rejected, servers), edition.into());
        (account == Account::Proven && !suspects.is_empty()).then_some(Self { suspects, edition })
    }

    /// What is desired without the suspects. `None` if that would prove nothing: after an edit, or
    /// if a listener would just keep the backends that it has.
    pub fn desired(&self, world: &World, of: impl Fn(&World) -> Desired) -> Option<Desired> {
        let mut world = world.clone();
        world.members = Arc::new(Arc::unwrap_or_clone(world.members).without(&self.suspects));
        Some(of(&world)).filter(|it| it.edition == self.edition && it.fixes_all_backends())
    }
}
