//! What the cluster's objects say of its balancers.

use std::{collections::BTreeMap, net::IpAddr};

use super::{
    balancer::{
        Goal,
        desired::{Asked, parsed},
    },
    subject::Subject,
    world::{Policy, World},
};
use crate::{
    api::status::Status,
    model::{
        Claim, Claims,
        addresses::{Use, Uses},
    },
};

pub fn of(policy: &Policy, world: &World) -> Claims {
    let mut claims = Claims {
        nodes: world.members.addresses_by_readiness(),
        uses: uses(policy, world),
        former_cluster: policy.inherit_from.clone(),
        ..Claims::default()
    };
    for (key, object) in &world.balancers {
        let status = &object.status;
        let addresses: Vec<_> = parsed(&status.addresses).collect();
        claims.shown.extend(&addresses);
        let Some(id) = published_id(status) else {
            continue;
        };
        // For a moment during a move, both objects show the balancer. The taker's claim wins.
        let service = world.services.get(key).filter(|_| object.is_mirror());
        let is_giver = (status.settings.iter()).any(|it| it.hand_over_to.is_some())
            || object.metadata.is_deleting()
            || service
                .is_some_and(|it| it.shared_balancer().is_some() || it.metadata.is_deleting());
        if !is_giver || !claims.published.contains_key(id) {
            let goal = || Goal::of(policy, world, &Subject::of(world, key), false);
            let claim = Claim {
                identity: policy.identity(key),
                addresses,
                is_being_deleted: object.metadata.is_deleting() && goal() == Some(Goal::Delete),
            };
            claims.published.insert(id.clone(), claim);
        }
    }
    for service in world.services.values() {
        let ingress = service.status.load_balancer.ingress.iter();
        let addresses = ingress.filter_map(|it| it.address().parse::<IpAddr>().ok());
        claims.shown.extend(addresses);
    }
    let is_deleted = |it: &&Status| it.id.iter().any(|id| it.progress.deleting.contains(id));
    let deleted = world
        .balancers
        .values()
        .map(|it| &it.status)
        .filter(is_deleted);
    for address in deleted.flat_map(|it| parsed(&it.addresses)) {
        claims.shown.remove(&address);
    }
    claims
}

pub fn uses(policy: &Policy, world: &World) -> Uses {
    let mut uses = Uses::default();
    if !policy.capabilities.chosen_addresses {
        return uses;
    }
    for node in world.nodes.values() {
        let addresses = node.status.addresses.iter();
        for address in addresses.filter_map(|it| it.address.parse().ok()) {
            uses.add(address, Use::Node(node.metadata.name.clone()));
        }
    }
    let mut shown = BTreeMap::<_, Vec<IpAddr>>::new();
    for (key, service) in &world.services {
        parsed(&service.spec.external_ips).for_each(|it| uses.add(it, Use::External(key.clone())));
        if service.is_load_balancer() {
            let addresses = service
                .addresses()
                .filter_map(|it| it.parse::<IpAddr>().ok());
            shown.entry(key).or_default().extend(addresses);
        }
    }
    for (key, object) in &world.balancers {
        (shown.entry(key).or_default()).extend(parsed(&object.status.addresses));
    }
    for (key, addresses) in shown {
        addresses
            .iter()
            .for_each(|it| uses.add(*it, Use::Shown(key.clone())));
        if addresses.is_empty() {
            let subject = Subject::of(world, key);
            let (settings, annotations) = (subject.resolve(policy).settings, subject.annotations());
            let asked = Asked::of(&settings, &annotations, subject.service.as_deref());
            (asked.addresses.into_iter()).for_each(|it| uses.add(it, Use::Wanted(key.clone())));
        }
    }
    uses
}

fn published_id(status: &Status) -> Option<&String> {
    let progress = &status.progress;
    let is_ours = |id: &&String| !progress.owned_elsewhere && !progress.deleting.contains(id);
    (status.id.as_ref().filter(is_ours)).filter(|_| !status.addresses.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::balancer::tests::{Example, check};

    fn add_other(example: &mut Example, name: &str, settings: serde_json::Value) {
        example.others.push(json!({
            "metadata": {"namespace": "shop", "name": name},
            "spec": {"listeners": []},
            "status": {"id": "lb-1", "addresses": ["203.0.113.1"], "settings": settings},
        }));
    }

    #[test]
    #[rustfmt::skip]
    fn a_balancer_is_claimed_by_the_object_that_shows_its_address() {
        fn claimed(example: &mut Example) -> String {
            let claims = of(&example.policy, &example.world());
            let owners = claims.published.iter().map(|(id, it)| format!("{id} {} ", it.identity.name));
            format!("{}{:?}", owners.collect::<String>(), claims.shown)
        }
        check(&Example::serving(), claimed, &[
            ("it serves", |_| {}, "lb-1 web {203.0.113.1}"),
            ("it has no address yet", |it| it.status.addresses.clear(), "{}"),
            ("it is another cluster's now", |it| it.status.progress.owned_elsewhere = true, "{203.0.113.1}"),
            ("its delete was accepted", |it| it.status.progress.deleting.push("lb-1".into()), "{}"),
            ("only its Service shows it", |it| { it.status = Status::default(); it.service["status"] = json!({"loadBalancer": {"ingress": [{"ip": "203.0.113.1"}]}}) }, "{203.0.113.1}"),
            ("an earlier name is giving it", |it| add_other(it, "api", json!({"handOverTo": "web"})), "lb-1 web {203.0.113.1}"),
            ("its Service moves to a declared one", |it| { add_other(it, "api", json!({})); it.annotate("balancer", "api") }, "lb-1 api {203.0.113.1}"),
            ("a later name is giving it", |it| add_other(it, "www", json!({"handOverTo": "web"})), "lb-1 web {203.0.113.1}"),
        ]);
    }

    #[test]
    #[rustfmt::skip]
    fn a_claim_says_whether_a_delete_may_have_been_sent() {
        fn is_being_deleted(example: &mut Example) -> bool {
            of(&example.policy, &example.world()).published["lb-1"].is_being_deleted
        }
        check(&Example::serving(), is_being_deleted, &[
            ("it serves", |_| {}, false),
            ("it is deleted", Example::delete, true),
            ("it is retained", |it| { it.annotate("deletion-policy", "Retain"); it.delete() }, false),
            ("only its mirror is deleted", Example::delete_object, false),
        ]);
    }
}
