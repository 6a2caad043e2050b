//! A random history: what users, the cloud and the network do to one or two clusters.

use std::{sync::Arc, time::Duration};

use mooring_e2e::serverscom::{Config, OldCcmPort, Simulator, Unknowns, old_ccm_default_name};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    kube::{is_deleting, items, key_of},
    referee::{LONG_LAG, RESTRICTED, Referee, label, owner},
    seconds,
    site::{self, Faults, Site},
};
use crate::{
    api::{
        names,
        objects::{Key, Kind},
    },
    runtime::lock,
};

pub const SERVICES: [&str; 3] = ["web", "api", RESTRICTED];
/// A declared L4Balancer, and the NodePort Service behind it.
pub const DECLARED: &str = "edge";
pub const BEHIND: &str = "ingress";
/// What a user must undo before everything can converge.
const OBSTACLES: [&str; 3] = [
    "mooring.dev/paused",
    "mooring.dev/max-nodes",
    "mooring.dev/adopt-id",
];

pub struct History {
    pub cloud: Simulator,
    pub referee: Arc<Referee>,
    pub sites: Vec<Site>,
    nodes: u16,
}

pub fn pick<T: Clone>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())].clone()
}

fn key(name: &str) -> Key {
    Key::new("shop", name)
}

impl History {
    pub async fn begin() -> Self {
        let mut unknowns = Unknowns::random(&mut fastrand::Rng::new());
        let referee = Arc::new(Referee::new());
        if fastrand::u8(..10) == 0 {
            unknowns.list_lag = LONG_LAG;
            lock(&referee.book).duplicates_possible = true;
        }
        referee.note(format!("{unknowns:?}"));
        let cloud = Simulator::new(Config {
            seed: fastrand::u64(..),
            provisioning_time: seconds(fastrand::u64(1..30)),
            updating_time: seconds(fastrand::u64(0..8)),
            deleting_time: seconds(fastrand::u64(0..12)),
            unknowns,
            ..Config::default()
        });
        let mut history = Self {
            cloud,
            referee,
            sites: Vec::new(),
            nodes: 0,
        };
        for id in ["one", "two"].into_iter().take(pick(&[1, 1, 1, 1, 2])) {
            history.add_site(id).await;
        }
        history.cloud.insert_old_ccm_balancer(
            "a-strangers",
            &[OldCcmPort::tcp(80, 30_001)],
            &["10.1.0.1"],
        );
        let faults = Faults {
            death: pick(&[0.0, 0.005, 0.02]),
            loss: pick(&[0.0, 0.02]),
            ..Faults::default()
        };
        history
            .sites
            .iter()
            .for_each(|site| *lock(&site.links.faults) = faults.clone());
        history
            .cloud
            .configure(|config| config.random_fault_rate = pick(&[0.0, 0.1, 0.3]));
        history
    }

    /// Its first node stays for good. Half of the clusters come from the former CCM.
    async fn add_site(&mut self, id: &str) {
        let mut site = Site::new(
            id,
            &self.cloud,
            site::clock(),
            Some(self.referee.clone()),
            None,
        );
        self.nodes += 1;
        site.add_node(self.nodes);
        if fastrand::bool() {
            let mut service = site::service(SERVICES[0], &json!({}));
            service["metadata"]["finalizers"] = json!([names::UPSTREAM_FINALIZER]);
            site.kube().create(Kind::Service, service).unwrap();
            let service = site.kube().get(Kind::Service, &key(SERVICES[0])).unwrap();
            let name =
                old_ccm_default_name("kubernetes", service["metadata"]["uid"].as_str().unwrap());
            let balancer = self.cloud.insert_old_ccm_balancer(
                &name,
                &[OldCcmPort::tcp(80, 30_001)],
                &[&format!("10.1.0.{}", self.nodes)],
            );
            let mut book = lock(&self.referee.book);
            book.published.insert(balancer.clone());
            book.unmarked
                .insert(balancer, (id.into(), SERVICES[0].into()));
        }
        site.start();
        self.sites.push(site);
        sleep(seconds(1)).await;
    }

    pub async fn step(&mut self) {
        let index = fastrand::usize(..self.sites.len());
        let what = match fastrand::u8(..40) {
            0..22 => self.edit_objects(&self.sites[index]),
            22..29 => self.change_nodes(index),
            29..33 => self.use_console(),
            33..39 => self.break_something(index),
            _ => self.restore(index).await,
        };
        self.referee
            .note(format!("{}: {what}", self.sites[index].kube().id));
        sleep(Duration::from_millis(fastrand::u64(
            ..pick(&[200, 5_000, 40_000, 150_000]),
        )))
        .await;
    }

    fn edit_objects(&self, site: &Site) -> String {
        let kube = site.kube();
        let name = pick(&[
            SERVICES[0],
            SERVICES[0],
            SERVICES[1],
            RESTRICTED,
            DECLARED,
            BEHIND,
        ]);
        self.referee.note_if_ownerless(&site.links, name);
        let (kind, key) = (
            if name == DECLARED {
                Kind::L4Balancer
            } else {
                Kind::Service
            },
            key(name),
        );
        let Some(object) = kube.get(kind, &key) else {
            self.referee.disturb(name);
            let mut object = new_object(name);
            // Any balancer of the account. The object must be refused most of them.
            let coveted =
                fastrand::choice(self.cloud.balancers()).filter(|_| fastrand::u8(..4) == 0);
            let annotations = &mut object["metadata"]["annotations"];
            if let Some(balancer) = coveted {
                annotations[OBSTACLES[2]] = balancer["id"].clone();
                lock(&self.referee.book)
                    .asked_to_retain
                    .insert(balancer["id"].as_str().unwrap().into());
            }
            let what = format!("create {name} {annotations}");
            kube.create(kind, object).unwrap();
            return what;
        };
        let annotate = |annotation: &str, value: &str| {
            if value == "Retain" {
                lock(&self.referee.book).asked_to_retain.insert(name.into());
            }
            kube.edit(kind, &key, |object| {
                object["metadata"]["annotations"][annotation] = value.into()
            });
            format!("annotate {name} {annotation}={value}")
        };
        let action = fastrand::u8(..14);
        if action < 6 {
            self.referee.disturb(name);
        }
        match action {
            0 | 1 => {
                kube.delete(kind, &key);
                format!("delete {name}")
            }
            2 if SERVICES.contains(&name) && !is_deleting(&object) => {
                let new = if object["spec"]["type"] == "LoadBalancer" {
                    "ClusterIP"
                } else {
                    "LoadBalancer"
                };
                kube.edit(kind, &key, |service| service["spec"]["type"] = new.into());
                format!("make {name} {new}")
            }
            2 | 4 if name == BEHIND => {
                let new = pick(&["LoadBalancer", "NodePort"]);
                kube.edit(kind, &key, |service| service["spec"]["type"] = new.into());
                format!("make {name} {new}")
            }
            3 if kind == Kind::Service => {
                let udp = json!({"port": 53, "protocol": "UDP"});
                kube.edit(kind, &key, |service| match fastrand::bool() {
                    true => service["spec"]["ports"] = json!([service["spec"]["ports"][0], udp]),
                    false => service["spec"]["ports"] = json!([{"port": 80, "protocol": "TCP"}]),
                });
                format!("change the ports of {name}")
            }
            4 => annotate(
                "mooring.dev/deletion-policy",
                pick(&["Retain", "Retain", "Delete"]),
            ),
            5 if SERVICES.contains(&name) && mirror_is_current(site, &object) => {
                kube.edit(kind, &key, |service| {
                    service["metadata"]["finalizers"] = json!([])
                });
                kube.delete(kind, &key);
                format!("strip the finalizer of {name} and delete it")
            }
            6 | 7 if SERVICES.contains(&name) => {
                kube.delete(Kind::L4Balancer, &key);
                format!("delete the mirror of {name}")
            }
            8 => annotate(OBSTACLES[0], pick(&["true", "false"])),
            9 => annotate(OBSTACLES[1], pick(&["many", ""])),
            10 => annotate(
                "mooring.dev/health-check-threshold-healthy",
                pick(&["2", ""]),
            ),
            11 | 12 => annotate("mooring.dev/proxy-protocol", pick(&["true", "false"])),
            _ => {
                self.referee.disturb(name);
                annotate("mooring.dev/deletion-policy", "Retain");
                kube.delete(kind, &key);
                format!("retain and delete {name}")
            }
        }
    }

    fn change_nodes(&mut self, index: usize) -> String {
        let site = &self.sites[index];
        let nodes = site.kube().list(Kind::Node);
        if nodes.len() < 2 || fastrand::u8(..3) == 0 {
            self.nodes += 1;
            site.add_node(self.nodes);
            return format!("add node {}", self.nodes);
        }
        let node = pick(&nodes[1..]);
        let key = key_of(&node);
        let server = self
            .cloud
            .servers()
            .into_iter()
            .find(|server| server["title"] == key.name);
        let Some(id) = server.and_then(|server| server["id"].as_str().map(String::from)) else {
            return "nothing".into();
        };
        match fastrand::u8(..4) {
            0 => {
                site.kube().delete(Kind::Node, &key);
                format!("delete {key}")
            }
            // Without a provider ID, nothing ties a Node to a server that has gone.
            1 if node["spec"]["providerID"].is_string() => {
                self.cloud.remove_server(&id);
                site.set_ready(&key, false);
                format!("remove the server of {key}")
            }
            _ => {
                let (on, ready) = pick(&[(true, true), (true, false), (false, false)]);
                self.cloud.set_power(&id, on);
                site.set_ready(&key, ready);
                format!("{key} has power: {on}, is ready: {ready}")
            }
        }
    }

    fn use_console(&self) -> String {
        let mut balancers = self.cloud.balancers();
        balancers.retain(|balancer| {
            !label(balancer, "cluster").is_empty() && balancer["deleting"] != true
        });
        let Some(balancer) = fastrand::choice(balancers) else {
            return "nothing".into();
        };
        let id = balancer["id"].as_str().unwrap();
        let duplicates_possible = lock(&self.referee.book).duplicates_possible;
        let (what, ()) = match fastrand::u8(..6) {
            0 => ("delete", self.cloud.delete_balancer(id)),
            // A duplicate with another name is taken for one that the former CCM left, and is kept.
            1 if !duplicates_possible => ("rename", self.cloud.rename_balancer(id, "renamed")),
            2 if self.is_on_record(&balancer) => ("unmark", self.unmark(&balancer)),
            3 => ("break", self.cloud.force_status(id, Some("error"))),
            _ => (
                "edit",
                self.cloud.edit_balancer(id, |balancer| {
                    balancer["upstream_zones"][0]["method"] = "round-robin".into()
                }),
            ),
        };
        format!("{what} balancer {id} in the console")
    }

    /// Without its mark, only the ID in a status that stays can tell whose a balancer is.
    fn is_on_record(&self, balancer: &Value) -> bool {
        let sites = self.sites.iter().map(Site::kube);
        let mut objects = sites
            .filter(|kube| kube.id == label(balancer, "cluster"))
            .filter_map(|kube| kube.get(Kind::L4Balancer, &key(label(balancer, "name"))));
        objects.any(|object| object["status"]["id"] == balancer["id"] && !is_deleting(&object))
    }

    fn unmark(&self, balancer: &Value) {
        let id = balancer["id"].as_str().unwrap();
        let owner = (
            label(balancer, "cluster").into(),
            label(balancer, "name").into(),
        );
        lock(&self.referee.book).unmarked.insert(id.into(), owner);
        self.cloud
            .edit_balancer(id, |balancer| balancer["labels"] = json!({}));
    }

    fn break_something(&mut self, index: usize) -> String {
        let site = &mut self.sites[index];
        let soon = |most| Some(Instant::now() + seconds(fastrand::u64(..most)));
        match fastrand::u8(..5) {
            0 if lock(&site.links.faults).watch_stalled_until.is_none() => {
                lock(&site.links.faults).watch_stalled_until = soon(30);
                "stall the watches".into()
            }
            // Before any node has a provider ID, no account can be told to be wrong.
            1 | 2 if site.kube().list(Kind::Node)[0]["spec"]["providerID"].is_string() => {
                lock(&site.links.faults).wrong_account_until = soon(400);
                "use the token of another account".into()
            }
            3 => {
                self.cloud
                    .configure(|config| config.rate_window = seconds(120));
                self.cloud.spend_budget(self.cloud.remaining_budget());
                "another client uses up the budget".into()
            }
            _ => {
                site.start();
                "restart".into()
            }
        }
    }

    /// Into a new cluster: new UIDs and node ports, no status, no owners, and in any order.
    async fn restore(&mut self, index: usize) -> String {
        let old = self.sites[index].links.clone();
        let (services, balancers) = (
            old.kube.list(Kind::Service),
            old.kube.list(Kind::L4Balancer),
        );
        // What is half deleted or not yet taken over is in no backup, and is left as an orphan.
        let is_accounted_for = |balancer: &Value| match label(balancer, "cluster") {
            "" => !lock(&self.referee.book)
                .unmarked
                .contains_key(balancer["id"].as_str().unwrap()),
            cluster => {
                cluster != old.kube.id || owner(&old.kube, label(balancer, "name")).is_some()
            }
        };
        if old.inherit_from.is_some()
            || lock(&self.referee.book).duplicates_possible
            || !self.cloud.balancers().iter().all(is_accounted_for)
        {
            return "nothing".into();
        }
        self.sites[index].stop();
        sleep(seconds(60)).await;
        let mut site = Site::new(
            &format!("{}-restored", old.kube.id),
            &self.cloud,
            old.clock,
            old.referee.clone(),
            Some(old.kube.id.clone()),
        );
        for node in old.kube.list(Kind::Node) {
            site.kube().create(Kind::Node, Value::clone(&node)).unwrap();
        }
        site.start();
        let of_kind =
            |kind, objects: Vec<Arc<Value>>| objects.into_iter().map(move |object| (kind, object));
        let mut backup: Vec<_> = of_kind(Kind::Service, services)
            .chain(of_kind(Kind::L4Balancer, balancers))
            .collect();
        backup.retain(|(_, object)| {
            key_of(object).name == BEHIND
                || !is_deleting(object) && owner(&old.kube, &key_of(object).name).is_some()
        });
        fastrand::shuffle(&mut backup);
        for (kind, object) in backup {
            let mut object = Value::clone(&object);
            object["status"] = json!({});
            object["metadata"]["ownerReferences"] = json!([]);
            for port in object["spec"]
                .get_mut("ports")
                .and_then(Value::as_array_mut)
                .into_iter()
                .flatten()
            {
                port["nodePort"] = 0.into();
            }
            [key_of(&object).name.as_str(), DECLARED]
                .into_iter()
                .for_each(|name| self.referee.disturb(name));
            // Mooring may have made the mirror already.
            let _ = site.kube().create(kind, object);
            sleep(seconds(fastrand::u64(..5))).await;
        }
        *lock(&site.links.faults) = lock(&old.faults).clone();
        self.sites[index] = site;
        "restored".into()
    }

    pub fn calm_down(&mut self) {
        self.referee.note("the faults stop".into());
        self.cloud.clear_faults();
        for balancer in self.cloud.balancers() {
            self.cloud
                .force_status(balancer["id"].as_str().unwrap(), None);
        }
        for site in &self.sites {
            *lock(&site.links.faults) = Faults::default();
            for kind in [Kind::Service, Kind::L4Balancer] {
                for object in site.kube().list(kind) {
                    let annotations = object["metadata"]["annotations"].as_object();
                    for obstacle in OBSTACLES.into_iter().filter(|obstacle| {
                        annotations.is_some_and(|set| set.contains_key(*obstacle))
                    }) {
                        site.kube().edit(kind, &key_of(&object), |object| {
                            object["metadata"]["annotations"][obstacle] = "".into()
                        });
                    }
                }
            }
        }
    }
}

fn new_object(name: &str) -> Value {
    let mut object = site::service(name, &json!({}));
    match name {
        RESTRICTED => object["spec"]["loadBalancerSourceRanges"] = json!(["203.0.113.0/24"]),
        BEHIND => {
            object["spec"]["type"] = pick(&["LoadBalancer", "NodePort"]).into();
            object["metadata"]["annotations"]["mooring.dev/balancer"] = DECLARED.into();
        }
        DECLARED => {
            object["spec"] =
                json!({"listeners": [{"port": 443, "service": {"name": BEHIND, "port": 80}}]})
        }
        _ => {}
    }
    object
}

/// Only such a mirror can stand in for a Service that vanishes.
fn mirror_is_current(site: &Site, service: &Value) -> bool {
    site.kube()
        .get(Kind::L4Balancer, &key_of(service))
        .is_some_and(|mirror| {
            !is_deleting(&mirror)
                && items(&mirror["status"]["addresses"]).next().is_some()
                && (service["metadata"]["annotations"]
                    .as_object()
                    .into_iter()
                    .flatten())
                .all(|(key, value)| mirror["metadata"]["annotations"][key] == *value)
        })
}
