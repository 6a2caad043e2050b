//! The invariants that must hold at every step. The referee judges by the true state of the cluster
//! and the cloud, and shares no logic with the product.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
    time::Duration,
};

use bytes::Bytes;
use http::{Method, Request};
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    history::{BEHIND, DECLARED},
    kube::{Kube, condition, is_deleting, items, key_of},
    site::Links,
};
use crate::{
    api::objects::{Key, Kind},
    digest,
    runtime::lock,
};

/// An edit cannot stop what was decided before it could be known: a stalled watch, then a request
/// that takes its full time.
const REACTION_TIME: Duration = Duration::from_secs(100);
/// Longer than Mooring looks for a balancer whose create got no answer.
pub const LONG_LAG: Duration = Duration::from_secs(100);
/// The Service of this name always has source ranges.
pub const RESTRICTED: &str = "private";

pub struct Referee {
    began: Instant,
    pub book: Mutex<Book>,
}

#[derive(Default)]
pub struct Book {
    pub log: Vec<String>,
    pub violations: Vec<String>,
    /// Balancers that the former CCM made, or whose mark was removed, and their cluster and name.
    pub unmarked: BTreeMap<String, (String, String)>,
    pub published: BTreeSet<String>,
    /// When a user last did something that may end or park a balancer of this name.
    pub disturbed: BTreeMap<String, Instant>,
    /// The names that ever had the policy `Retain`, and the IDs that an `adopt-id` ever named.
    pub asked_to_retain: BTreeSet<String>,
    /// By cluster, name and balancer ID: when the balancer last existed while no object had that name.
    ownerless: BTreeMap<[String; 3], Instant>,
    /// A new balancer can stay out of the list for longer than Mooring waits.
    pub duplicates_possible: bool,
    /// The IDs that a status ever had.
    recorded: BTreeSet<String>,
    /// By ID, the cluster whose running process got the reply to the create.
    answered: BTreeMap<String, String>,
    /// Those whose create got no answer, and that no list had shown when their object went.
    pub never_seen: BTreeSet<String>,
}

/// The Service or the declared L4Balancer that wants a balancer of this name.
pub fn owner(kube: &Kube, name: &str) -> Option<std::sync::Arc<Value>> {
    let key = Key::new("shop", name);
    let service = kube
        .get(Kind::Service, &key)
        .filter(|service| service["spec"]["type"] == "LoadBalancer");
    let declared = || {
        kube.get(Kind::L4Balancer, &key)
            .filter(|balancer| balancer["metadata"]["labels"].is_null())
    };
    service
        .or_else(declared)
        .filter(|owner| !is_deleting(owner))
}

pub fn label<'a>(balancer: &'a Value, name: &str) -> &'a str {
    balancer["labels"][format!("mooring.dev/{name}")]
        .as_str()
        .unwrap_or_default()
}

/// The ports on nodes that the balancer sends traffic to.
pub fn open_ports(balancer: &Value) -> BTreeSet<u64> {
    let upstreams = items(&balancer["upstream_zones"]).flat_map(|zone| items(&zone["upstreams"]));
    upstreams
        .filter_map(|upstream| upstream["port"].as_u64())
        .filter(|port| *port != 1)
        .collect()
}

pub fn has_ranges(balancer: &Value) -> bool {
    items(&balancer["vhost_zones"])
        .all(|zone| zone["acl_allow"] == true && items(&zone["acl_list"]).next().is_some())
}

impl Referee {
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            book: Mutex::default(),
        }
    }

    pub fn note(&self, line: String) {
        lock(&self.book)
            .log
            .push(format!("{:9.3} {line}", self.began.elapsed().as_secs_f64()));
    }

    pub fn require(&self, holds: bool, what: impl FnOnce() -> String) {
        if !holds {
            let what = what();
            self.note(format!("VIOLATION: {what}"));
            lock(&self.book).violations.push(what);
        }
    }

    pub fn disturb(&self, name: &str) {
        lock(&self.book)
            .disturbed
            .insert(name.into(), Instant::now());
    }

    /// Call it before an edit that may give the name an owner again.
    pub fn note_if_ownerless(&self, links: &Links, name: &str) {
        if owner(&links.kube, name).is_some() {
            return;
        }
        for balancer in links.cloud.balancers() {
            let key = [&links.kube.id, name, balancer["id"].as_str().unwrap()].map(String::from);
            lock(&self.book).ownerless.insert(key, Instant::now());
        }
    }

    /// Whether the balancer's owner is deleted, or was so recently that Mooring may not know better.
    fn lost_its_owner(&self, links: &Links, name: &str, id: &str) -> bool {
        let key = [&links.kube.id, name, id].map(String::from);
        let last = lock(&self.book).ownerless.get(&key).copied();
        owner(&links.kube, name).is_none() || last.is_some_and(|at| at.elapsed() <= REACTION_TIME)
    }

    fn is_calm(&self, name: &str) -> bool {
        lock(&self.book)
            .disturbed
            .get(name)
            .is_none_or(|at| at.elapsed() > REACTION_TIME)
    }

    pub fn see_patch(&self, links: &Links, kind: Kind, object: &Value) {
        if kind != Kind::L4Balancer {
            return;
        }
        let (status, name) = (&object["status"], key_of(object).name);
        let reason = |kind| condition(object, kind)["reason"].as_str().unwrap_or("-");
        self.note(format!(
            "{}: {name} is {}, {}; status {}",
            links.kube.id,
            reason("Ready"),
            reason("Synced"),
            digest::short(status)
        ));
        lock(&self.book)
            .recorded
            .extend(status["id"].as_str().map(String::from));
        if let (Some(id), Some(_)) = (status["id"].as_str(), status["addresses"][0].as_str()) {
            lock(&self.book).published.insert(id.into());
        }
        if is_deleting(object) && items(&object["metadata"]["finalizers"]).next().is_none() {
            self.excuse_unseen(links, &name);
        }
        if let Some(id) = status["progress"]["replaced"][0].as_str() {
            let lives = links
                .cloud
                .balancer(id)
                .is_some_and(|balancer| balancer["deleting"] != true);
            self.require(!lives, || {
                format!("{name} gave up balancer {id}, which exists")
            });
        }
    }

    pub fn see_create_reply(&self, links: &Links, body: &[u8]) {
        let balancer: Value = serde_json::from_slice(body).unwrap_or_default();
        if let Some(id) = balancer["id"].as_str() {
            lock(&self.book)
                .answered
                .insert(id.into(), links.kube.id.clone());
        }
    }

    /// A reply that was not stored is lost with the process.
    pub fn see_start(&self, links: &Links) {
        lock(&self.book)
            .answered
            .retain(|_, cluster| *cluster != links.kube.id);
    }

    /// Mooring cannot delete a balancer if the reply to its create was lost and no list showed it.
    fn excuse_unseen(&self, links: &Links, name: &str) {
        let mut book = lock(&self.book);
        if !book.duplicates_possible {
            return;
        }
        // The last list may have been begun a request's deadline ago.
        let listed_before = links.clock.now() - LONG_LAG - Duration::from_secs(30);
        for balancer in links.cloud.balancers() {
            let created: Timestamp = balancer["created_at"].as_str().unwrap().parse().unwrap();
            let id = balancer["id"].as_str().unwrap();
            let is_known = book.recorded.contains(id) || book.answered.contains_key(id);
            if label(&balancer, "name") == name && !is_known && created > listed_before {
                book.never_seen.insert(id.into());
            }
        }
    }

    pub fn see_node_deletion(&self, links: &Links, name: &str) {
        self.note(format!("{}: delete {name}", links.kube.id));
        let exists = links
            .cloud
            .servers()
            .iter()
            .any(|server| server["title"] == name);
        self.require(!exists, || {
            format!("{name} was deleted while its server exists")
        });
    }

    pub fn see_write(&self, links: &Links, request: &Request<Bytes>) {
        let body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
        let id = request.uri().path().rsplit('/').next().unwrap_or_default();
        self.note(format!(
            "{}: {} {id} ports {:?} labels {} body {}",
            links.kube.id,
            request.method(),
            open_ports(&body),
            body["labels"],
            digest::short(&body)
        ));
        if request.method() == Method::POST {
            return self.see_create(links, &body);
        }
        let Some(before) = links
            .cloud
            .balancer(id)
            .filter(|before| before["deleting"] != true)
        else {
            return;
        };
        let unmarked = lock(&self.book)
            .unmarked
            .get(id)
            .cloned()
            .filter(|_| label(&before, "cluster").is_empty());
        let (cluster, name) = unmarked.unwrap_or_else(|| {
            (
                label(&before, "cluster").into(),
                label(&before, "name").into(),
            )
        });
        let ours = cluster == links.kube.id || Some(&cluster) == links.inherit_from.as_ref();
        self.require(ours, || {
            format!(
                "{} wrote to balancer {id}, which is not its own",
                links.kube.id
            )
        });

        let wanted = owner(&links.kube, &name).is_some() && self.is_calm(&name);
        let asked = |it: &str| lock(&self.book).asked_to_retain.contains(it);
        let renamed = !["", &name].contains(&label(&body, "name"));
        let given_up = !label(&before, "retained").is_empty()
            || self.lost_its_owner(links, &name, id) && asked(id);
        self.require(!renamed || given_up, || {
            format!("balancer {id} was taken from {name}, which had not given it up")
        });
        self.require(
            label(&body, "retained").is_empty() || asked(&name) || asked(id),
            || format!("balancer {id} was retained, and nobody asked for that"),
        );

        if request.method() == Method::DELETE {
            let published = lock(&self.book).published.contains(id);
            self.require(!(wanted && published), || {
                format!("balancer {id} was deleted while {name} wants it")
            });
            self.require(label(&before, "retained").is_empty(), || {
                format!("retained balancer {id} was deleted")
            });
            let retains = |kind| {
                let object = links.kube.get(kind, &Key::new("shop", &name));
                object.map(|object| {
                    object["metadata"]["annotations"]["mooring.dev/deletion-policy"] == "Retain"
                })
            };
            let retained = retains(Kind::Service).or_else(|| retains(Kind::L4Balancer))
                == Some(true)
                && self.is_calm(&name);
            self.require(!(retained && published), || {
                format!("balancer {id} was deleted against its policy")
            });
        } else if !body["upstream_zones"].is_null() {
            self.see_zones(links, &name, &before, &body, wanted);
        }
    }

    fn see_create(&self, links: &Links, body: &Value) {
        let name = label(body, "name");
        let is_twin =
            |other: &Value| other["deleting"] != true && other["labels"] == body["labels"];
        let allowed =
            lock(&self.book).duplicates_possible || !links.cloud.balancers().iter().any(is_twin);
        self.require(allowed, || {
            format!("a second balancer was created for {name}")
        });
        self.require(name != RESTRICTED || open_ports(body).is_empty(), || {
            "a balancer was opened before its ranges were seen".into()
        });
    }

    fn see_zones(&self, links: &Links, name: &str, before: &Value, body: &Value, wanted: bool) {
        let opens = name == RESTRICTED && !open_ports(body).is_empty();
        self.require(!opens || has_ranges(before) && has_ranges(body), || {
            "a balancer was opened without its ranges".into()
        });
        // A pool may go only if its node port has, or nobody wants it any more.
        let behind = if name == DECLARED { BEHIND } else { name };
        let service = links
            .kube
            .get(Kind::Service, &Key::new("shop", behind))
            .filter(|_| wanted && self.is_calm(behind));
        // After a restore, the port that a balancer is open on can fall to the restricted Service.
        let is_exposed_by_chance = |service: &Value| {
            let has_clients = service["status"]["loadBalancer"]["ingress"][0].is_object();
            name == RESTRICTED && !has_ranges(before) && !has_clients
        };
        let service = service.filter(|service| !is_exposed_by_chance(service));
        // It can also fall to a port of the same Service that no listener names.
        let is_named = |held: &&Value| name != DECLARED || held["port"] == 80;
        for port in open_ports(before).difference(&open_ports(body)) {
            let steady = service.as_ref().is_some_and(|service| {
                items(&service["spec"]["ports"])
                    .filter(is_named)
                    .any(|held| held["nodePort"] == *port)
            });
            self.require(!steady, || {
                format!("the pool of {name} on node port {port} was emptied")
            });
        }
    }
}
