//! Balancers of this cluster that no object owns. Only a person deletes them, with `mooring prune`.

use std::{net::IpAddr, sync::Arc};

use jiff::Timestamp;

use super::{
    handover::taker_digest,
    service::ServiceState,
    subject::Subject,
    world::{Policy, World},
};
use crate::{
    api::objects::Key,
    model::{
        Balancer, Inventory,
        addresses::{AddressBook, Freed},
    },
};

pub struct Unattached {
    pub key: Key,
    pub balancer: Arc<Balancer>,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Its object was deleted under the policy `Retain`.
    Retained,
    /// Its object disappeared without Mooring's clean-up.
    Orphaned,
    /// It belongs to the old cluster, where it may still serve, and its object is not restored yet.
    Waiting,
}

pub fn find(policy: &Policy, world: &World, inventory: &Inventory) -> Vec<Unattached> {
    let unattached = |balancer: &Arc<Balancer>| {
        let mark = balancer.mark()?;
        let cluster = &mark.identity.cluster;
        let key = Key::new(&mark.identity.namespace, &mark.identity.name);
        let ours = *cluster == policy.cluster || policy.inherit_from.as_ref() == Some(cluster);
        (ours && !Subject::is_living(policy, world, &key)).then(|| Unattached {
            key,
            balancer: balancer.clone(),
            cause: match mark.retained {
                true => Cause::Retained,
                false if *cluster == policy.cluster => Cause::Orphaned,
                false => Cause::Waiting,
            },
        })
    };
    inventory.iter().filter_map(unattached).collect()
}

/// The reservation that a deleted balancer of this cluster left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reserved {
    pub key: Key,
    pub id: String,
    pub addresses: Vec<IpAddr>,
    pub until: Timestamp,
    pub is_in_force: bool,
}

pub fn reserved(policy: &Policy, book: &AddressBook) -> Vec<Reserved> {
    let of_cluster = |Freed {
                          id,
                          addresses,
                          reservation,
                          ..
                      }| {
        let reservation = reservation.filter(|it| it.mark.identity.cluster == policy.cluster)?;
        Some(Reserved {
            key: reservation.mark.identity.key(),
            id,
            addresses,
            until: reservation.until,
            is_in_force: reservation.is_in_force(book.now),
        })
    };
    book.reserved().into_iter().filter_map(of_cluster).collect()
}

/// The reservations of this name that a person may end: all but those that an object is about to use.
pub fn releasable(policy: &Policy, world: &World, book: &AddressBook, key: &Key) -> Vec<Reserved> {
    let is_served = (world.balancers.get(key)).is_some_and(|it| !it.status.addresses.is_empty());
    let is_returning = Subject::is_living(policy, world, key) && !is_served;
    let named = Subject::of(world, key).named_by_neighbours(world);
    let mut found = reserved(policy, book);
    found.retain(|it| it.key == *key && !is_returning && !named.contains(&it.id));
    found
}

/// The balancers of this name that a person may delete, or why there are none.
pub fn prunable(
    policy: &Policy,
    world: &World,
    inventory: &Inventory,
    key: &Key,
    has_crd: bool,
) -> Result<Vec<Arc<Balancer>>, String> {
    // A Service of another class counts too: the class flag may have been left out.
    let wanted = (world.services.get(key))
        .is_some_and(|service| ServiceState::of(policy, world, service) == ServiceState::Foreign);
    if wanted || Subject::is_living(policy, world, key) {
        return Err(format!(
            "{key} is a Service or an L4Balancer that still exists"
        ));
    }
    let namesakes = inventory.iter().filter_map(|balancer| {
        let mark = balancer.mark()?;
        (Key::new(&mark.identity.namespace, &mark.identity.name) == *key)
            .then_some((balancer, mark))
    });
    let (ours, theirs): (Vec<_>, Vec<_>) =
        namesakes.partition(|(_, mark)| mark.identity.cluster == policy.cluster);
    if ours.is_empty() {
        return Err(match theirs.first() {
            Some((balancer, mark)) => format!(
                "balancer {} belongs to another cluster, {}",
                balancer.id, mark.identity.cluster
            ),
            None => format!("the account has no balancer marked for {key}"),
        });
    }
    for (Balancer { id, .. }, mark) in ours.iter().map(|(balancer, mark)| (&***balancer, mark)) {
        if !has_crd && !mark.retained {
            return Err(format!(
                "balancer {id} may only look orphaned because the CRD is not installed: install it first"
            ));
        }
        let uses_it = |other: &&Key| {
            let subject = Subject::of(world, other);
            let recorded = subject.object.as_ref().and_then(|it| it.status.id.as_ref());
            recorded == Some(id) || subject.resolve(policy).settings.adopt_id.as_ref() == Some(id)
        };
        let may_adopt = |other: &Key| {
            other.namespace == key.namespace || mark.taker == Some(taker_digest(other))
        };
        let mut others = world.balancers.keys().chain(world.services.keys());
        if let Some(taker) = others.find(|other| may_adopt(other) && uses_it(other)) {
            return Err(format!("{taker} is adopting balancer {id}"));
        }
    }
    Ok(ours.into_iter().map(|(it, _)| it.clone()).collect())
}
