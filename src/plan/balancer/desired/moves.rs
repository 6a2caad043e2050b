//! What the cluster says of a balancer's move to or from this object.

use std::collections::BTreeSet;

use super::{BackendSource, Desired, DesiredListener, Goal};
use crate::{
    api::{
        conditions::STALLED,
        objects::{Key, L4Balancer},
        spec::Settings,
        status::{ListenerStatus, Status},
    },
    plan::{
        handover, service,
        subject::Subject,
        world::{Policy, World},
    },
};

#[derive(Clone, Debug, Default)]
pub struct Moves {
    /// The balancer that it is to adopt, while it has none.
    pub wanted_id: Option<String>,
    /// The other objects that have that balancer on record.
    pub holders: Vec<Holder>,
    /// Who may adopt its balancer from any namespace: the one that it names or, on its way out,
    /// the one that it came from.
    pub heir: Option<Key>,
    /// The declared balancer that its Service names.
    pub shared: Option<Key>,
    pub shared_exists: bool,
    /// Its balancer's listeners may still be as another owner left them.
    pub is_under_way: bool,
    /// The heir or the shared balancer, if that has its balancer on record too.
    pub successor: Option<Key>,
    /// The object that is taking its balancer, and does not show the address yet.
    pub taker: Option<Key>,
    /// It will not show it until a person acts.
    pub taker_is_stuck: bool,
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

impl Moves {
    pub fn of(
        policy: &Policy,
        world: &World,
        subject: &Subject,
        goal: &Goal,
        settings: &Settings,
        status: &Status,
    ) -> Self {
        let key = &subject.key;
        let shared =
            (subject.service.as_ref()).and_then(|it| Some(key.sibling(&it.shared_balancer()?)));
        let wanted_id = handover::wanted_id(settings, status).filter(|_| shared.is_none());
        let holder = |other: &L4Balancer| Holder {
            key: other.metadata.key(),
            consents: handover::consents(policy, world, other, key),
            node_ports: other.status.progress.node_ports.clone(),
            serves: Serves::of(world, other),
        };
        let holders = wanted_id.filter(|_| status.id.is_none()).map(|id| {
            let all = world.balancers.values();
            let holders = all.filter(|it| it.status.id.as_ref() == Some(id));
            holders.map(|it| holder(it)).collect()
        });
        let ending = matches!(goal, Goal::Delete | Goal::Retain);
        let former = || handover::former_owner(world, key, status.id.as_ref().filter(|_| ending)?);
        let heir = handover::heir(key, settings).or_else(former);
        let giving = ending || heir.is_some() || shared.is_some();
        let id = status.id.as_ref().filter(|_| giving);
        let taker = id.and_then(|id| {
            let mut others = world.balancers.iter();
            others.find(|(other, it)| *other != key && is_taking(policy, world, it, id))
        });
        let has_it = |other: &&Key| {
            id.is_some()
                && world
                    .balancers
                    .get(*other)
                    .is_some_and(|it| it.status.id.as_ref() == id)
        };
        Self {
            successor: heir.iter().chain(&shared).find(has_it).cloned(),
            wanted_id: wanted_id.cloned(),
            is_under_way: status.addresses.is_empty() || status.progress.taken_from.is_some(),
            holders: holders.unwrap_or_default(),
            shared_exists: (shared.as_ref()).is_some_and(|it| world.balancers.contains_key(it)),
            taker_is_stuck: taker.is_some_and(|(_, it)| is_stuck(policy, world, it)),
            taker: taker.map(|(key, _)| key.clone()),
            heir,
            shared,
        }
    }

    pub fn giver(&self, key: &Key) -> Option<&Holder> {
        self.holders.iter().find(|it| it.consents && it.key == *key)
    }

    /// Whether this object has agreed that the other gets its balancer.
    pub fn yields_to(&self, other: &Key) -> bool {
        [&self.heir, &self.shared, &self.taker]
            .iter()
            .any(|it| it.as_ref() == Some(other))
    }
}

/// Whether the object has taken the balancer and its Services do not show that yet, or is about to take it.
fn is_taking(policy: &Policy, world: &World, object: &L4Balancer, id: &str) -> bool {
    let status = &object.status;
    let has_it = status.id.as_deref() == Some(id);
    if !has_it && (status.has_record() || !object.mentions(id)) {
        return false;
    }
    let subject = Subject::of(world, &object.metadata.key());
    if Goal::of(policy, world, &subject, false) != Some(Goal::Serve) {
        return false;
    }
    if has_it {
        return status.addresses.is_empty() || service::is_yet_to_be_shown(policy, world, object);
    }
    let desired = Desired::of(policy, world, &subject, Goal::Serve, status);
    let mut givers = desired.moves.holders.iter().filter(|it| it.consents);
    desired.refusal.is_none()
        && !desired.is_paused()
        && desired.moves.wanted_id.as_deref() == Some(id)
        && givers.any(|giver| desired.lack_of_backends(&giver.serves).is_none())
}

fn is_stuck(policy: &Policy, world: &World, taker: &L4Balancer) -> bool {
    let settings = Subject::of(world, &taker.metadata.key())
        .resolve(policy)
        .settings;
    taker.status.id.is_some() && (taker.status.is(STALLED) || settings.paused == Some(true))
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
