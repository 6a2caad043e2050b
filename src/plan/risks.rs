//! Warnings for `mooring plan` about addresses that could be lost, although no planned write shows
//! that.

use super::{
    balancer::Goal,
    handover,
    service::{self, Obstacle, ServiceState},
    subject::Subject,
    world::{Policy, World},
};
use crate::api::objects::Key;

/// The ID of this object's balancer, if it has an address and would be deleted with the object.
fn unprotected<'a>(policy: &Policy, world: &'a World, key: &Key) -> Option<&'a String> {
    let (status, subject) = (&world.balancers.get(key)?.status, Subject::of(world, key));
    status.id.as_ref().filter(|id| {
        !status.addresses.is_empty()
            && Goal::ending(policy, &subject) == Goal::Delete
            && !subject.named_by_neighbours(world).contains(*id)
            && handover::former_owner(world, key, id).is_none()
    })
}

/// Warns if the address is lost should the delete come before the adopting object. A plan applies
/// all manifests at once, but some GitOps tools prune first.
pub fn of_early_deletion(
    policy: &Policy,
    before: &World,
    after: &World,
    key: &Key,
) -> Option<String> {
    let subject = Subject::of(after, key);
    let ends = match &subject.service {
        Some(service) if service.metadata.is_deleting() => true,
        Some(service) => !service.is_load_balancer() && service.shared_balancer().is_none(),
        None => subject.object.as_ref()?.metadata.is_deleting(),
    };
    let id = ends.then(|| unprotected(policy, before, key))??;
    let at_risk = Goal::ending(policy, &subject) == Goal::Delete
        && subject.named_by_neighbours(after).contains(id);
    at_risk.then(|| "its address is lost if it is deleted before the object that adopts it is applied: set handOverTo first".into())
}

/// Warns of the delete that follows a move to a shared balancer, since a dry run cannot wait until
/// that one serves.
pub fn of_a_pending_merge(policy: &Policy, world: &World, key: &Key) -> Option<String> {
    let service = world.services.get(key)?;
    let is_pending = ServiceState::of(policy, world, service) == ServiceState::Moving
        && service::obstacle(policy, world, service) == Some(Obstacle::Pending);
    let id = is_pending.then(|| unprotected(policy, world, key))??;
    Some(format!(
        "balancer {id} is deleted, and its address lost, once the shared balancer serves this Service"
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::balancer::tests::{Example, check};

    fn add_front(example: &mut Example, adopt: Option<&str>) {
        let spec = json!({"adoptID": adopt, "listeners": example.object["spec"]["listeners"]});
        (example.others)
            .push(json!({"metadata": {"namespace": "shop", "name": "front"}, "spec": spec}));
    }

    #[test]
    #[rustfmt::skip]
    fn the_order_matters_only_if_the_adopter_is_new_and_nothing_else_keeps_the_balancer() {
        fn warns(example: &mut Example) -> bool {
            let before = example.world();
            example.others.clear();
            add_front(example, Some("lb-1"));
            example.delete();
            of_early_deletion(&example.policy, &before, &example.world(), &Example::key()).is_some()
        }
        check(&Example::serving(), warns, &[
            ("nothing keeps it", |_| {}, true),
            ("the adopter exists", |it| add_front(it, Some("lb-1")), false),
            ("it names the adopter", |it| it.annotate("hand-over-to", "front"), false),
            ("it is retained", |it| it.annotate("deletion-policy", "Retain"), false),
        ]);
    }

    #[test]
    #[rustfmt::skip]
    fn a_merge_that_has_to_wait_still_loses_the_address() {
        let mut example = Example::serving();
        example.annotate("balancer", "front");
        let warns = |it: &mut Example| of_a_pending_merge(&it.policy, &it.world(), &Example::key()).is_some();
        check(&example, warns, &[
            ("the shared one is being made", |it| add_front(it, None), true),
            ("it is to adopt this one", |it| add_front(it, Some("lb-1")), false),
        ]);
    }
}
