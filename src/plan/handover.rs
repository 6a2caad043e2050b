//! A balancer moves between two objects by the consent of both. The *taker* names its ID in
//! `adoptID`. The *giver* names the taker, or is on its way out. The taker then changes the mark,
//! and the giver learns of that from the cloud, so the mark alone says whose the balancer is.
//!
//! The owner before the giver needs no `adoptID`, so that reverting a move keeps the address.

use std::{collections::BTreeSet, net::IpAddr};

use super::{
    balancer::{
        Desired, Goal,
        desired::{BackendSource, DesiredListener, parsed},
    },
    service,
    subject::Subject,
    world::{Policy, World, in_namespace},
};
use crate::{
    api::{
        conditions::STALLED,
        objects::{Key, L4Balancer},
        spec::Settings,
        status::{ListenerStatus, Status},
    },
    digest,
};

/// What the cluster says of a balancer's move to or from this object.
#[derive(Clone, Debug)]
pub struct Handover {
    /// The balancer that it is to adopt, while it has none.
    pub wanted_id: Option<String>,
    /// The other objects that have that balancer on record or, if it wants none, one that an earlier
    /// object of its name had.
    pub holders: Vec<Holder>,
    /// Its balancer's listeners may still be as the giver left them.
    pub is_under_way: bool,
    /// The one in `handOverTo` or, while this object is deleted, the one that gave it the balancer.
    /// It may adopt from any namespace.
    pub named_taker: Option<Taker>,
    /// The declared balancer that its Service names in `mooring.dev/balancer`.
    pub shared_taker: Option<Taker>,
    /// The one that is taking its balancer, named or not, and does not show the address yet.
    pub active_taker: Option<Taker>,
}

#[derive(Clone, Debug)]
pub struct Taker {
    pub key: Key,
    pub exists: bool,
    /// It has the giver's balancer on record.
    pub has_adopted: bool,
    /// It has adopted the balancer, and will not show the address until a person acts.
    pub is_stuck: bool,
}

#[derive(Clone, Debug)]
pub struct Holder {
    pub key: Key,
    pub consents: bool,
    /// Where its listeners may point.
    pub node_ports: Vec<u16>,
    /// What its listeners would lose by a move.
    pub serves: Serves,
}

#[derive(Clone, Debug, Default)]
pub struct Serves {
    /// Its Services, which keep the pods that they have.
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
            active_taker: active.map(|(key, _)| taker(key.clone())),
        }
    }

    /// The takers that this object or its Service names.
    pub fn chosen_takers(&self) -> impl Iterator<Item = &Taker> {
        self.named_taker.iter().chain(&self.shared_taker)
    }

    pub fn giver(&self, key: &Key) -> Option<&Holder> {
        self.holders.iter().find(|it| it.consents && it.key == *key)
    }

    /// Whether this object has agreed that the other gets its balancer.
    pub fn yields_to(&self, other: &Key) -> bool {
        (self.chosen_takers().chain(&self.active_taker)).any(|it| it.key == *other)
    }
}

/// Whether the object has taken the giver's balancer and its Services do not show that yet, or is
/// about to take it.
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
    // What comes back to its former owner would be deleted otherwise, so it waits for no pod.
    let is_ready = |giver: &Holder| {
        desired.handover.wanted_id.is_none() || desired.lack_of_backends(&giver.serves).is_none()
    };
    desired.refusal.is_none()
        && !desired.is_paused()
        && desired.handover.giver(giver).is_some_and(is_ready)
}

/// Whether the balancer in this status came from an object of that name.
pub fn is_successor(status: &Status, of: &Key) -> bool {
    (status.progress.former_owner.iter()).any(|it| *it == taker_digest(of))
}

fn has_all(addresses: &[String], asked_for: &[IpAddr]) -> bool {
    (asked_for.iter()).all(|it| parsed(addresses).any(|address| address == *it))
}

/// Whether the object is on its way out, and its balancer is meant for nobody but its former owner.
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
    /// Why traffic would be lost if a balancer that serves were taken now.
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

/// How a mark names a taker.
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

/// The object that gave `key` this balancer, as long as it exists. In mid-move it still has it on record.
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

/// Whether the object lets the taker have its balancer now.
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
    // It would be retained, and the taker could adopt it then.
    let leaves = || {
        let goal = Goal::of(policy, world, &subject, false);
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
