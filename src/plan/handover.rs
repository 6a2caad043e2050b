//! Moving a balancer between two objects, which needs the consent of both. The *taker* names the
//! balancer's ID in `adoptID`. The *giver* names the taker, or is being deleted. The taker then
//! changes the mark, and the giver sees that at the provider, so the mark alone decides ownership.
//!
//! The owner before the giver needs no `adoptID`, so that reverting a move keeps the address.

use std::{collections::BTreeSet, net::IpAddr};

use super::{
    balancer::{
        Desired, Goal,
        desired::{BackendSource, DesiredListener, parsed},
    },
    service::{self, ServiceState},
    subject::Subject,
    world::{Policy, World, in_namespace},
};
use crate::{
    api::{
        conditions::STALLED,
        objects::{Key, L4Balancer, Service},
        spec::Settings,
        status::{ListenerStatus, Status},
    },
    digest,
};

/// What the cluster says of a balancer's move to or from this object.
#[derive(Clone, Debug)]
pub struct Handover {
    /// The ID of the balancer that this object is to adopt, while it has none.
    pub wanted_id: Option<String>,
    /// The other objects whose status records that balancer. If no ID is wanted, those that record
    /// a balancer which they took from an earlier object of this name.
    pub holders: Vec<Holder>,
    /// The balancer's listeners may still be as the giver left them.
    pub is_under_way: bool,
    /// The object in `handOverTo` or, while this object is being deleted, the one that gave it the
    /// balancer. It may adopt from any namespace.
    pub named_taker: Option<Taker>,
    /// The declared balancer that its Service names in `mooring.dev/balancer`.
    pub shared_taker: Option<Taker>,
    /// The object that is taking this one's balancer, named or not, and does not show the address
    /// yet.
    pub active_taker: Option<Taker>,
    /// The former owner's Service is back, but Kubernetes refuses its mirror. A quota may do so
    /// until this object is gone, so the balancer is retained for that Service.
    pub former_owner_is_refused: bool,
}

#[derive(Clone, Debug)]
pub struct Taker {
    pub key: Key,
    pub exists: bool,
    /// The taker's status records the giver's balancer.
    pub has_adopted: bool,
    /// The taker has adopted the balancer, but is stalled or paused until a person acts.
    pub is_stuck: bool,
}

#[derive(Clone, Debug)]
pub struct Holder {
    pub key: Key,
    pub consents: bool,
    /// It is a mirror whose Service no longer wants it, and its deletion is yet to come.
    pub is_about_to_go: bool,
    /// The node ports that its listeners may point at.
    pub node_ports: Vec<u16>,
    /// What the balancer serves for this holder. A move must not make that worse.
    pub serves: Serves,
}

#[derive(Clone, Debug, Default)]
pub struct Serves {
    /// The Services behind its listeners. A taker with the same Services need not wait for their
    /// pods.
    services: BTreeSet<Key>,
    has_no_pods: bool,
    parked_ports: BTreeSet<u16>,
}

impl Serves {
    fn of(world: &World, giver: &L4Balancer) -> Self {
        let (key, listeners) = (giver.metadata.key(), &giver.status.listeners);
        let services = |it: &ListenerStatus| Some(key.sibling(it.service.as_ref()?));
        let lacks_pods = |key: Key| {
            world
                .services
                .get(&key)
                .is_none_or(|it| world.lacks_pods(it))
        };
        let parked = listeners.iter().filter(|it| it.error.is_some());
        Self {
            services: listeners.iter().filter_map(services).collect(),
            has_no_pods: (listeners.iter()).all(|it| services(it).is_some_and(lacks_pods)),
            parked_ports: parked.map(|it| it.port).collect(),
        }
    }
}

impl Handover {
    pub fn of(
        policy: &Policy,
        world: &World,
        subject: &Subject,
        goal: &Goal,
        settings: &Settings,
        asked_for: &[IpAddr],
        status: &Status,
    ) -> Self {
        let key = &subject.key;
        let shared =
            (subject.service.as_ref()).and_then(|it| Some(key.sibling(&it.shared_balancer()?)));
        let wanted_id = wanted_id(settings, status).filter(|_| shared.is_none());
        let holder = |other: &L4Balancer, consents| Holder {
            key: other.metadata.key(),
            consents,
            is_about_to_go: !other.metadata.is_deleting()
                && goal_of(policy, world, &other.metadata.key()).is_none(),
            node_ports: other.status.progress.node_ports.clone(),
            serves: Serves::of(world, other),
        };
        let holders = match wanted_id {
            _ if status.id.is_some() => Vec::new(),
            Some(id) => (world.balancers.values())
                .filter(|it| it.status.id.as_ref() == Some(id))
                .map(|it| holder(it, consents(policy, world, it, key)))
                .collect(),
            None if shared.is_some() || settings.hand_over_to.is_some() => Vec::new(),
            None => (in_namespace(&world.balancers, &key.namespace).map(|(_, it)| it))
                .filter(|it| is_successor(&it.status, key))
                .filter(|it| has_all(&it.status.addresses, asked_for))
                .map(|it| holder(it, gives_back(policy, world, it, key)))
                .collect(),
        };
        let ending = matches!(goal, Goal::Delete | Goal::Retain);
        let former = || former_owner(world, key, status.id.as_ref().filter(|_| ending)?);
        let named = named_taker(key, settings).or_else(former);
        let giving = ending || named.is_some() || shared.is_some();
        let id = status.id.as_ref().filter(|_| giving);
        let active = id.and_then(|id| {
            let mut others = world.balancers.iter();
            others.find(|(other, it)| {
                let may_take = || it.mentions(id) || is_successor(status, other);
                let is_concerned = match it.status.has_record() {
                    true => it.status.id.as_ref() == Some(id),
                    false => may_take(),
                };
                *other != key && is_concerned && is_taking(policy, world, it, key)
            })
        });
        let returning = ending
            .then(|| returning_service(policy, world, key, status))
            .flatten();
        let refused = returning.filter(|it| service::reports_missing_mirror(it));
        let awaited = returning.filter(|_| refused.is_none());
        let active = (active.map(|(key, _)| key.clone())).or(awaited.map(|it| it.metadata.key()));
        let taker = |key: Key| {
            let theirs = world.balancers.get(&key).map(|it| &it.status);
            let adopted = theirs.filter(|it| id.is_some() && it.id.as_ref() == id);
            let paused = || Subject::of(world, &key).resolve(policy).settings.paused;
            Taker {
                exists: theirs.is_some(),
                has_adopted: adopted.is_some(),
                is_stuck: adopted.is_some_and(|it| it.is(STALLED) || paused() == Some(true)),
                key,
            }
        };
        Self {
            wanted_id: wanted_id.cloned(),
            holders,
            is_under_way: status.addresses.is_empty() || status.progress.taken_from.is_some(),
            named_taker: named.map(taker),
            shared_taker: shared.map(taker),
            active_taker: active.map(taker),
            former_owner_is_refused: refused.is_some(),
        }
    }

    /// The takers that this object or its Service names.
    pub fn chosen_takers(&self) -> impl Iterator<Item = &Taker> {
        self.named_taker.iter().chain(&self.shared_taker)
    }

    pub fn giver(&self, key: &Key) -> Option<&Holder> {
        self.holders.iter().find(|it| it.consents && it.key == *key)
    }

    /// Whether this object has agreed that `other` gets its balancer.
    pub fn yields_to(&self, other: &Key) -> bool {
        (self.chosen_takers().chain(&self.active_taker)).any(|it| it.key == *other)
    }
}

fn goal_of(policy: &Policy, world: &World, key: &Key) -> Option<Goal> {
    Goal::of(policy, world, &Subject::of(world, key), false)
}

/// The Service that has the former owner's name and wants a balancer, while it waits for its
/// mirror. That can take longer than the grace, as when an earlier mirror must go first.
fn returning_service<'a>(
    policy: &Policy,
    world: &'a World,
    key: &'a Key,
    status: &Status,
) -> Option<&'a Service> {
    status.progress.former_owner.as_ref()?;
    let mut services = in_namespace(&world.services, &key.namespace);
    let (former, service) = services.find(|(it, _)| is_successor(status, it))?;
    let lacks_mirror = !world.balancers.contains_key(former)
        || goal_of(policy, world, former) == Some(Goal::Orphan);
    (lacks_mirror && ServiceState::of(policy, world, service) == ServiceState::Own)
        .then_some(service)
}

/// Whether `object` is about to take the giver's balancer, or has taken it and its Services do not
/// show the address yet.
fn is_taking(policy: &Policy, world: &World, object: &L4Balancer, giver: &Key) -> bool {
    let status = &object.status;
    let subject = Subject::of(world, &object.metadata.key());
    if Goal::of(policy, world, &subject, false) != Some(Goal::Serve) {
        return false;
    }
    if status.id.is_some() {
        return status.addresses.is_empty() || service::is_yet_to_be_shown(policy, world, object);
    }
    let desired = Desired::of(policy, world, &subject, Goal::Serve, status);
    // A balancer that returns to its former owner does not wait for pods, since it would be deleted
    // meanwhile.
    let is_ready = |giver: &Holder| {
        desired.handover.wanted_id.is_none() || desired.lack_of_backends(&giver.serves).is_none()
    };
    desired.refusal.is_none()
        && !desired.is_paused()
        && desired.handover.giver(giver).is_some_and(is_ready)
}

/// Whether the balancer in this status was taken from the object named `of`.
pub fn is_successor(status: &Status, of: &Key) -> bool {
    (status.progress.former_owner.iter()).any(|it| *it == taker_digest(of))
}

fn has_all(addresses: &[String], asked_for: &[IpAddr]) -> bool {
    (asked_for.iter()).all(|it| parsed(addresses).any(|address| address == *it))
}

/// Whether the giver is being deleted, and no object but its former owner `to` has a claim to its
/// balancer.
fn gives_back(policy: &Policy, world: &World, giver: &L4Balancer, to: &Key) -> bool {
    let subject = Subject::of(world, &giver.metadata.key());
    let goal = Goal::of(policy, world, &subject, false);
    let is_free = |id: &String| {
        let named = named_taker(&subject.key, &subject.resolve(policy).settings);
        named.is_none_or(|it| it == *to)
            && !giver.status.progress.deleting.contains(id)
            && !subject.named_by_neighbours(world).contains(id)
    };
    matches!(goal, Some(Goal::Delete | Goal::Retain))
        && giver.status.id.as_ref().is_some_and(is_free)
}

impl Desired {
    /// Why traffic would be lost if this object took over a serving balancer now. `before` is what
    /// it serves for its present owner.
    pub fn lack_of_backends(&self, before: &Serves) -> Option<String> {
        let lack = |wanted: &DesiredListener| {
            let (facts, (port, protocol)) = (&wanted.facts, wanted.listener.key());
            let service = facts.service.as_deref().unwrap_or_default();
            let same_pods = before.services.contains(&self.key().sibling(service));
            let parked =
                wanted.source == BackendSource::NoNodePort && !before.parked_ports.contains(&port);
            let why = if parked {
                format!("Service {service} is missing, or has no node port for it")
            } else if wanted.guarded {
                format!("spec.sourceRanges is not within those of Service {service}")
            } else if facts.ipv6_only {
                format!("Service {service} has only IPv6")
            } else if facts.lacks_nodes {
                self.members.why_none()
            } else if facts.lacks_family {
                "no node has an address of its IP family".into()
            } else if facts.lacks_pods && !facts.needs_no_pods && !same_pods && !before.has_no_pods
            {
                format!("Service {service} has no ready pod")
            } else {
                return None;
            };
            Some(format!("port {port}/{protocol}: {why}"))
        };
        let mut lacks: Vec<_> = self.served().filter_map(lack).collect();
        if self.listeners.is_some() && self.served().next().is_none() {
            lacks.push("the provider supports none of its listeners".into());
        }
        (!lacks.is_empty() && self.settings.wait_for_backends != Some(false))
            .then(|| lacks.join("; "))
    }
}

/// The object that `handOverTo` names.
pub fn named_taker(key: &Key, settings: &Settings) -> Option<Key> {
    Some(key.resolve(settings.hand_over_to.as_ref()?))
}

/// The digest by which a mark names an object.
pub fn taker_digest(key: &Key) -> String {
    digest::of(&key.to_string())
}

/// The balancer that an object is to adopt: the one that it names, or else the one that it gave
/// away, so that reverting a move keeps the address.
fn wanted_id<'a>(settings: &'a Settings, status: &'a Status) -> Option<&'a String> {
    let given = status.handed_over.as_ref().map(|it| &it.id);
    let id = settings.adopt_id.as_ref().or(given)?;
    (settings.hand_over_to.is_none() && !status.progress.replaced.contains(id)).then_some(id)
}

/// The object that gave this balancer to `key`, if it still exists. During the move, its status
/// still records the ID.
pub fn former_owner(world: &World, key: &Key, id: &str) -> Option<Key> {
    let had_it = |it: &L4Balancer| gave(it, key, id) || it.status.id.as_deref() == Some(id);
    let mut others = world.balancers.iter().filter(|(other, _)| *other != key);
    let (former, _) = others.find(|(_, it)| had_it(it) && !it.metadata.is_deleting())?;
    Some(former.clone())
}

fn gave(giver: &L4Balancer, to: &Key, id: &str) -> bool {
    let record = giver.status.handed_over.as_ref();
    record.is_some_and(|it| it.id == id && it.to == to.to_string())
}

/// Whether the giver lets the taker have its balancer now.
fn consents(policy: &Policy, world: &World, giver: &L4Balancer, taker: &Key) -> bool {
    let (key, Some(id)) = (giver.metadata.key(), &giver.status.id) else {
        return false;
    };
    let subject = Subject::of(world, &key);
    let resolved = subject.resolve(policy);
    let paused = resolved.settings.paused == Some(true) || resolved.unreadable("paused").is_some();
    if paused || giver.status.progress.deleting.contains(id) {
        return false;
    }
    let moves_there = |it| service::may_move_to(policy, world, it, taker);
    // A giver that is being deleted consents, since the taker could adopt the retained balancer
    // anyway.
    let leaves = || {
        let goal = goal_of(policy, world, &key);
        let returns = world
            .balancers
            .get(taker)
            .is_some_and(|it| gave(it, &key, id));
        matches!(goal, Some(Goal::Delete | Goal::Retain))
            && (key.namespace == taker.namespace || returns)
    };
    named_taker(&key, &resolved.settings).as_ref() == Some(taker)
        || subject.service.as_deref().is_some_and(moves_there)
        || leaves()
}
