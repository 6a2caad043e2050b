//! An example cluster and cloud, which each test case changes into the state that it is about.

use std::{collections::BTreeMap, ops::ControlFlow, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Desired, Fact, Goal, Hints, Outcome, Planner, Read, Step, Write, inputs::Inputs,
    observed::Observed, step::Decision,
};
use crate::{
    api::{
        names,
        objects::{Endpoints, Key, L4Balancer, Node, Service},
        spec::DeletionPolicy,
        status::Status,
    },
    model::{
        AddressKind, Balancer, Capabilities, Connections, Identity, Inspection, Inventory, Mark,
        Owner, Protocol, State, Tuning, error::Error,
    },
    plan::{
        account::Account,
        members::Members,
        schedule::{Wait, WriteKind},
        service,
        subject::Subject,
        world::{Policy, World},
    },
    providers,
};

pub const ADDRESS: &str = "203.0.113.1";
pub const FORMER_NAME: &str = "former-ccm-web";

pub static CAPABILITIES: Capabilities = Capabilities {
    name: "example",
    is_billed: true,
    protocols: &[Protocol::Tcp, Protocol::Udp],
    proxied_protocols: &[Protocol::Tcp, Protocol::Udp],
    proxy_protocol_v2: false,
    connection_logs: false,
    direct_forwarding: false,
    algorithms: &[],
    defaults: Tuning::NONE,
    maximums: Tuning::NONE,
    max_connection_limit: None,
    timeouts_follow_each_other: false,
    roles: &[],
    http_health_checks: false,
    ipv6: false,
    chosen_addresses: false,
    reserves_addresses: false,
    dedicated_clusters: false,
    locations: false,
    region_is_location: |_| false,
    connects_from_its_address: false,
    backend_addresses: &[AddressKind::InternalIP],
    former_name: Some(|_, _| FORMER_NAME.into()),
    inspection_period: Duration::ZERO,
};

pub static DUAL_STACK: Capabilities = Capabilities {
    ipv6: true,
    ..CAPABILITIES
};

/// The objects are JSON, as a user would write them. `Null` stands for one that does not exist.
#[derive(Clone)]
pub struct Example {
    pub policy: Policy,
    pub service: Value,
    /// The L4Balancer `web`, with `status` as its status.
    pub object: Value,
    pub status: Status,
    /// Other Services and L4Balancers of the namespace.
    pub others: Vec<Value>,
    pub nodes: Vec<Value>,
    /// As in [`World::endpoints`].
    pub endpoints: BTreeMap<Key, Endpoints>,
    pub cloud: Vec<Inspection>,
    /// Why the list may lack entries.
    pub incomplete: Option<Error>,
    pub account: Account,
    pub hints: Hints,
    /// The balancer has used up its share of creates and updates.
    pub slowed: bool,
    /// The cloud lowers a connection limit to this.
    pub highest_limit: Option<u32>,
    /// What the cloud counts after a write.
    pub connections: Option<Connections>,
}

/// A name, what to change in an example, and the result that this must have.
pub type Case<T> = (&'static str, fn(&mut Example), T);

/// Runs each case on a copy of `base`, and reports all that fail.
pub fn check<T: std::fmt::Debug, R: PartialEq<T> + std::fmt::Debug>(
    base: &Example,
    stage: impl Fn(&mut Example) -> R,
    cases: &[Case<T>],
) {
    let failure = |(name, change, expected): &Case<T>| {
        let mut example = base.clone();
        change(&mut example);
        let result = stage(&mut example);
        (result != *expected).then(|| format!("{name}: {result:?}, not {expected:?}"))
    };
    let failures: Vec<_> = cases.iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

pub fn provider(name: &str) -> &'static Capabilities {
    let mut all = providers::DRIVERS.iter().map(|it| it.capabilities);
    all.find(|it| it.name == name).unwrap()
}

pub fn node(number: u8) -> Value {
    json!({
        "metadata": {"name": format!("node-{number}")},
        "status": {"addresses": [{"type": "InternalIP", "address": format!("10.0.0.{number}")}]},
    })
}

pub fn mark(cluster: &str, name: &str) -> Owner {
    let [cluster, namespace, name] = [cluster, "shop", name].map(String::from);
    Owner::Marked(Mark {
        identity: Identity {
            cluster,
            namespace,
            name,
        },
        retained: false,
        hold: None,
        taker: None,
        former: None,
    })
}

impl Example {
    /// The Service `shop/web` of cluster `ours`, its new mirror, two nodes and an empty account.
    pub fn new() -> Self {
        Self {
            policy: Policy {
                capabilities: &CAPABILITIES,
                annotations: providers::annotations(),
                cluster: "ours".into(),
                cluster_name: "kubernetes".into(),
                inherit_from: Some("former".into()),
                class: None,
                trusted_namespaces: Vec::new(),
                deletion_policy: DeletionPolicy::Delete,
                deletion_grace: Duration::ZERO,
                max_retained: None,
                tuning: Default::default(),
            },
            service: json!({
                "metadata": {"namespace": "shop", "name": "web", "uid": "1", "finalizers": [names::UPSTREAM_FINALIZER]},
                "spec": {"type": "LoadBalancer", "ports": [{"port": 80, "nodePort": 30080}]},
            }),
            object: json!({
                "metadata": {
                    "namespace": "shop", "name": "web",
                    "labels": {names::MIRROR_LABEL: "web"}, "finalizers": [names::FINALIZER],
                },
                "spec": {"listeners": [{"port": 80, "protocol": "TCP", "service": {"name": "web", "port": 80}}]},
            }),
            status: Status::default(),
            others: Vec::new(),
            nodes: vec![node(1), node(2)],
            endpoints: BTreeMap::new(),
            cloud: Vec::new(),
            incomplete: None,
            account: Account::Proven,
            hints: Hints::default(),
            slowed: false,
            highest_limit: None,
            connections: None,
        }
    }

    /// The same, once balancer `lb-1` serves it.
    pub fn serving() -> Self {
        let mut example = Self::new();
        example.follow_service();
        example.settle();
        example
    }

    pub fn annotate(&mut self, name: &str, value: &str) {
        self.service["metadata"]["annotations"][format!("mooring.dev/{name}")] = value.into();
    }

    pub fn annotate_mirror(&mut self, name: &str, value: &str) {
        self.object["metadata"]["annotations"][format!("mooring.dev/{name}")] = value.into();
    }

    /// Gives a Service, `NAME` or `NAMESPACE/NAME`, a ready pod on each of these nodes.
    pub fn run_pods(&mut self, service: &str, nodes: &[&str]) {
        let key = Self::key().resolve(service);
        let nodes = nodes.iter().map(ToString::to_string).collect();
        self.endpoints
            .insert(key.clone(), Endpoints::ready_on(key.name, nodes));
    }

    pub fn on_provider(name: &str) -> Self {
        let mut example = Self::new();
        example.policy.capabilities = provider(name);
        example
    }

    /// Lets the service controller work on the mirror, and gives the warnings.
    pub fn follow_service(&mut self) -> Vec<String> {
        let mut warnings = Vec::new();
        for step in service::plan(&self.policy, &self.world(), &Self::key()) {
            match step {
                service::Step::UpdateMirror(patch) => {
                    for (pointer, value) in patch {
                        let path = pointer.split('/').skip(1);
                        *path.fold(&mut self.object, |it, key| &mut it[key]) = value;
                    }
                }
                service::Step::DeleteMirror => self.delete_object(),
                service::Step::Warn(notice) => warnings.push(notice.message),
                _ => {}
            }
        }
        warnings
    }

    /// Deletes the Service, and so the mirror.
    pub fn delete(&mut self) {
        self.service["metadata"]["deletionTimestamp"] = json!(Timestamp::UNIX_EPOCH);
        self.delete_object();
    }

    pub fn delete_object(&mut self) {
        self.object["metadata"]["deletionTimestamp"] = json!(Timestamp::UNIX_EPOCH);
    }

    pub fn release_node_port(&mut self) {
        self.service["spec"]["ports"][0]["nodePort"] = 30999.into();
    }

    /// As after a restore from Git.
    pub fn lose_status(&mut self) {
        self.status = Status::default();
    }

    pub fn balancer(&mut self) -> &mut Balancer {
        &mut self.cloud[0].balancer
    }

    pub fn mark(&mut self) -> &mut Mark {
        match &mut self.balancer().owner {
            Owner::Marked(mark) => mark,
            other => panic!("the balancer is {other:?}"),
        }
    }

    pub fn make_busy(&mut self) {
        self.balancer().state = State::Busy("updating".into());
    }

    /// Adds `lb-2`, which has the same mark and another address.
    pub fn add_duplicate(&mut self) {
        let mut duplicate = self.cloud[0].clone();
        duplicate.balancer.id = "lb-2".into();
        duplicate.balancer.addresses = vec!["203.0.113.2".parse().unwrap()];
        self.cloud.push(duplicate);
    }

    pub fn world(&self) -> World {
        let mut world = World::default();
        let mut object = self.object.clone();
        if !object.is_null() {
            object["status"] = json!(self.status);
        }
        for json in self.others.iter().chain([&self.service, &object]) {
            if json["spec"]["listeners"].is_array() {
                let balancer: L4Balancer = serde_json::from_value(json.clone()).unwrap();
                (world.balancers).insert(balancer.metadata.key(), Arc::new(balancer));
            } else if !json.is_null() {
                let service: Service = serde_json::from_value(json.clone()).unwrap();
                (world.services).insert(service.metadata.key(), Arc::new(service));
            }
        }
        let node = |json: &Value| Arc::new(serde_json::from_value(json.clone()).unwrap());
        let nodes: Vec<Arc<Node>> = self.nodes.iter().map(node).collect();
        world.members = Arc::new(Members::of(nodes.iter(), self.policy.capabilities));
        world.nodes = nodes
            .into_iter()
            .map(|it| (it.metadata.key(), it))
            .collect();
        world.endpoints = self.endpoints.clone();
        world
    }

    pub fn key() -> Key {
        Key::new("shop", "web")
    }

    pub fn goal(&self) -> Option<Goal> {
        let world = self.world();
        Goal::of(
            &self.policy,
            &world,
            &Subject::of(&world, &Self::key()),
            false,
        )
    }

    pub fn desired(&self) -> Desired {
        let (world, goal) = (self.world(), self.goal().expect("a goal"));
        let subject = Subject::of(&world, &Self::key());
        Desired::of(&self.policy, &world, &subject, goal, &self.status)
    }

    pub fn planner(&self) -> Planner {
        let (status, now) = (self.status.clone(), Timestamp::UNIX_EPOCH);
        Planner::new(self.desired(), status, self.hints.clone(), now)
    }

    /// Asks one stage, and answers the reads that it needs. Any other break is the error.
    #[expect(clippy::result_large_err, reason = "only tests call it")]
    pub(super) fn ask<T>(
        &self,
        stage: impl Fn(&Inputs) -> ControlFlow<Decision, T>,
    ) -> Result<T, Decision> {
        let (desired, mut observed) = (self.desired(), Observed::default());
        loop {
            match stage(&Inputs {
                desired: &desired,
                observed: &observed,
                status: &self.status,
                hints: &self.hints,
            }) {
                ControlFlow::Continue(value) => return Ok(value),
                ControlFlow::Break(Decision::Step(Step::Read(read))) => {
                    observed.learn(self.answer(&read));
                }
                ControlFlow::Break(other) => return Err(other),
            }
        }
    }

    /// The first step that is not a read.
    pub fn advance(&self, planner: &mut Planner) -> Result<Write, Outcome> {
        loop {
            match planner.next() {
                Step::Read(read) => planner.learn(self.answer(&read)),
                Step::Write(write) => return Ok(*write),
                Step::Stop(outcome) => return Err(outcome),
            }
        }
    }

    /// A whole round, on a cloud that does all that it is asked at once.
    pub fn settle(&mut self) -> (Vec<Write>, Outcome) {
        let (mut planner, mut writes) = (self.planner(), Vec::new());
        loop {
            match self.advance(&mut planner) {
                Ok(write) => {
                    planner.after_write(&write, Ok(self.carry_out(&write)));
                    writes.push(write);
                }
                Err(outcome) => {
                    self.status = planner.status_at(&outcome, 1);
                    return (writes, outcome);
                }
            }
        }
    }

    fn carry_out(&mut self, write: &Write) -> Fact {
        let mut reply = write.expected();
        match &mut reply {
            Fact::Inspection(inspection) => {
                if write.balancer().is_none() {
                    inspection.balancer.id = "lb-1".into();
                    inspection.balancer.addresses = vec![ADDRESS.parse().unwrap()];
                    inspection.balancer.direct_subnets = vec!["10.0.0.0/24".parse().unwrap()];
                }
                if let Some((config, highest)) = inspection.config.as_mut().zip(self.highest_limit)
                {
                    config.tuning.connection_limit =
                        config.tuning.connection_limit.min(Some(highest));
                }
                inspection.connections.clone_from(&self.connections);
                let listeners = inspection.config.iter().flat_map(|it| &it.listeners);
                let backends = listeners.flat_map(|it| &it.backends);
                inspection.health = BTreeMap::from_iter(backends.map(|it| (it.socket(), true)));
                self.cloud
                    .retain(|it| it.balancer.id != inspection.balancer.id);
                self.cloud.insert(0, inspection.clone());
            }
            Fact::Entry { id, balancer } => self.cloud.retain_mut(|it| match balancer {
                _ if it.balancer.id != *id => true,
                Some(marked) => {
                    it.balancer = marked.clone();
                    true
                }
                None => false,
            }),
            other => panic!("{other:?} answers no write"),
        }
        reply
    }

    pub fn answer(&self, read: &Read) -> Fact {
        let mut inventory: Inventory = self.cloud.iter().map(|it| it.balancer.clone()).collect();
        inventory.incomplete.clone_from(&self.incomplete);
        let find = |id: &str| self.cloud.iter().find(|it| it.balancer.id == id).cloned();
        match read {
            Read::AnyList => Fact::List {
                inventory,
                fresh: false,
            },
            Read::FreshList => Fact::List {
                inventory,
                fresh: true,
            },
            Read::ListBegunNow => Fact::ListBegunNow(inventory),
            Read::Schedule(ticket) => {
                let waits = self.slowed && ticket.kind <= WriteKind::Update;
                Fact::Schedule(ticket.clone(), waits.then_some(Wait::Share(Duration::MAX)))
            }
            Read::Account => Fact::Account(self.account),
            Read::FreshEntry(id) | Read::Confirm(id) => Fact::Entry {
                id: id.clone(),
                balancer: find(id).map(|it| it.balancer),
            },
            Read::Inspect { balancer, .. } => Fact::Inspection(find(&balancer.id).unwrap()),
        }
    }
}
