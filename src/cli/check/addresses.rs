//! What `check` finds in the addresses that objects ask for or show.

use std::{collections::BTreeMap, net::IpAddr};

use serde_json::Value;

use super::Review;
use crate::{
    api::{
        annotations::predecessors::HOW_TO_SHARE,
        objects::{Key, Kind, L4Balancer, Meta, Service},
        settings,
        spec::Settings,
    },
    cli::flags::Flags,
    model::{
        Family, Identity,
        addresses::{AddressBook, AddressRequest, Applicant},
    },
    plan::{
        balancer::desired::{Asked, parsed},
        handover::named_taker,
    },
    providers,
};

/// The warnings for each object that wants an address which an earlier one wants too.
pub type Clashes = BTreeMap<(Kind, Key), Vec<String>>;

impl Review<'_> {
    /// `service` is the one that owns the balancer.
    pub(super) fn own_addresses(&mut self, meta: &Meta, spec: &Value, service: Option<&Service>) {
        let (_, asked) = read(self.flags, meta, spec, service);
        let refusal = (self.book).and_then(|book| refusal_by_pools(book, meta, &asked, service));
        self.warnings.extend(refusal);
        self.warnings.extend(asked.problem);
        self.warnings.extend(asked.warnings);
    }

    /// What the declared balancer that a Service names asks for, if the input has it.
    pub(super) fn asked_by_shared(&self, service: &Service) -> Option<Asked> {
        let key = service.metadata.key().sibling(&service.shared_balancer()?);
        let shared = self.declared.get(&key)?;
        Some(read(self.flags, &shared.metadata, &shared.spec, None).1)
    }
}

/// Why even empty pools could not give this object an address, or the one that its Service shows.
fn refusal_by_pools(
    book: &AddressBook,
    meta: &Meta,
    asked: &Asked,
    service: Option<&Service>,
) -> Option<String> {
    let shown = service.into_iter().flat_map(Service::addresses);
    let applicant = Applicant {
        identity: &Identity {
            cluster: String::new(),
            namespace: meta.namespace.clone(),
            name: meta.name.clone(),
        },
        request: &AddressRequest {
            chosen: asked.addresses.clone(),
            pool: asked.pool.clone(),
            shown: shown.filter_map(|it| it.parse().ok()).collect(),
            ..AddressRequest::default()
        },
        families: &[],
        held: &[],
    };
    match book.for_new(&applicant) {
        Ok(grant) => grant.warnings.into_iter().next().map(|it| it.message),
        Err(refusal) => Some(refusal.to_string()),
    }
}

fn read(flags: &Flags, meta: &Meta, spec: &Value, service: Option<&Service>) -> (Settings, Asked) {
    let annotations = &meta.annotations;
    let settings = settings::resolve(spec, annotations, providers::annotations(), None).settings;
    let asked = match flags.cloud_provider {
        Some(driver) => Asked::on(driver.capabilities, &settings, annotations, service),
        None => Asked::of(&settings, annotations, service),
    };
    (settings, asked)
}

/// An object that wants or shows addresses.
struct Claimant {
    kind: Kind,
    key: Key,
    /// The object whose balancer would have them.
    balancer: Key,
    /// It is a Service of another class.
    is_foreign: bool,
    asked: Vec<IpAddr>,
    shown: Vec<IpAddr>,
}

/// What the manifests say about a balancer's part in a move.
#[derive(Default)]
struct Move {
    id: Option<String>,
    adopt_id: Option<String>,
    taker: Option<Key>,
}

pub fn clashes(
    flags: &Flags,
    declared: &BTreeMap<Key, L4Balancer>,
    services: &BTreeMap<Key, Service>,
) -> Clashes {
    let mut clashes = Clashes::new();
    if (flags.cloud_provider).is_some_and(|it| !it.capabilities.chosen_addresses) {
        return clashes;
    }
    let (claimants, moves) = claimants(flags, declared, services);
    let mut by_address: BTreeMap<IpAddr, Vec<&Claimant>> = BTreeMap::new();
    for claimant in &claimants {
        let shown = claimant.shown.iter();
        for address in
            (claimant.asked.iter()).chain(shown.filter(|it| !claimant.asked.contains(it)))
        {
            let earlier = by_address.entry(*address).or_default();
            if let Some(rival) = earlier.iter().find(|it| are_rivals(it, claimant, &moves)) {
                let warnings = clashes.entry((claimant.kind, claimant.key.clone()));
                (warnings.or_default()).push(describe(*address, claimant, rival));
            }
            earlier.push(claimant);
        }
    }
    clashes
}

fn claimants(
    flags: &Flags,
    declared: &BTreeMap<Key, L4Balancer>,
    services: &BTreeMap<Key, Service>,
) -> (Vec<Claimant>, BTreeMap<Key, Move>) {
    let (mut claimants, mut moves) = (Vec::new(), BTreeMap::new());
    let mut ask = |meta: &Meta, spec: &Value, service, id: Option<&String>| {
        let (settings, asked) = read(flags, meta, spec, service);
        moves.entry(meta.key()).or_insert(Move {
            id: id.cloned(),
            taker: named_taker(&meta.key(), &settings),
            adopt_id: settings.adopt_id,
        });
        asked.addresses
    };
    for (key, it) in declared.iter().filter(|it| !it.1.metadata.is_deleting()) {
        claimants.push(Claimant {
            kind: Kind::L4Balancer,
            key: key.clone(),
            balancer: key.clone(),
            is_foreign: false,
            asked: ask(&it.metadata, &it.spec, None, it.status.id.as_ref()),
            shown: parsed(&it.status.addresses).collect(),
        });
    }
    let balancers = claimants.len();
    for (key, service) in services {
        if !service.is_load_balancer() || service.metadata.is_deleting() {
            continue;
        }
        let is_foreign = service.spec.load_balancer_class != flags.load_balancer_class;
        let shared = service.shared_balancer().filter(|_| !is_foreign);
        let shared = shared.map(|name| key.sibling(&name));
        // A Service that joins or leaves a shared balancer shows its last address for a while.
        let is_outdated = |address: &IpAddr| {
            let mut neighbours =
                (claimants[..balancers].iter()).filter(|it| it.key.namespace == key.namespace);
            neighbours.any(|it| {
                let mut its = it.asked.iter().chain(&it.shown);
                it.shown.contains(address) && !is_foreign
                    || Some(&it.key) == shared.as_ref()
                        && its.any(|it| Family::of(*it) == Family::of(*address))
            })
        };
        let shown = service.addresses().filter_map(|it| it.parse().ok());
        let shown = shown.filter(|it| !is_outdated(it)).collect();
        claimants.push(Claimant {
            kind: Kind::Service,
            key: key.clone(),
            asked: match shared {
                Some(_) => Vec::new(),
                None => ask(&service.metadata, &Value::Null, Some(service), None),
            },
            balancer: shared.unwrap_or_else(|| key.clone()),
            is_foreign,
            shown,
        });
    }
    (claimants, moves)
}

fn are_rivals(one: &Claimant, other: &Claimant, moves: &BTreeMap<Key, Move>) -> bool {
    if one.is_foreign || other.is_foreign {
        return one.is_foreign != other.is_foreign;
    }
    let (one, other) = (&one.balancer, &other.balancer);
    one != other && !may_adopt(one, other, moves) && !may_adopt(other, one, moves)
}

/// Whether the taker may adopt the giver's balancer. Manifests seldom have a balancer's ID, so any
/// `adoptID` counts unless they show that it is another balancer's.
fn may_adopt(taker: &Key, giver: &Key, moves: &BTreeMap<Key, Move>) -> bool {
    let unknown = Move::default();
    let given = moves.get(giver).unwrap_or(&unknown);
    let Some(taking) = moves.get(taker) else {
        // The taker is a shared balancer that is not in the input.
        return given.taker.as_ref() == Some(taker);
    };
    let id = given.id.as_ref().or(given.adopt_id.as_ref());
    (taking.adopt_id.as_ref()).is_some_and(|wanted| id.is_none_or(|id| id == wanted))
        && (taker.namespace == giver.namespace || given.taker.as_ref() == Some(taker))
}

fn describe(address: IpAddr, claimant: &Claimant, rival: &Claimant) -> String {
    let verb = |it: &Claimant| match it.asked.contains(&address) {
        true => "asks for",
        false => "shows",
    };
    let advice = if claimant.is_foreign || rival.is_foreign {
        "Mooring serves only one of their load balancer classes, so give one another address".into()
    } else if claimant.key.namespace == rival.key.namespace {
        format!("only one gets it; {HOW_TO_SHARE}")
    } else {
        format!("only one gets it; {HOW_TO_SHARE}, which must all be in one namespace")
    };
    let (ours, theirs, kind, key) = (verb(claimant), verb(rival), rival.kind, &rival.key);
    format!("it {ours} the address {address}, which {kind} {key} {theirs}: {advice}")
}
