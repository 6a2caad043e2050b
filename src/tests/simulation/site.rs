//! One cluster with its Mooring, and the unreliable links between that and the rest.

use std::{
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use http::{Method, Request, Response, header::AUTHORIZATION};
use mooring_e2e::serverscom::{Config, HostType, Outcome, Simulator, TOKEN};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::Notify,
    task::JoinHandle,
    time::{Instant, sleep, sleep_until},
};

use super::{
    kube::{Change, Kube, row},
    referee::Referee,
    seconds,
};
use crate::{
    api::{
        names,
        objects::{EndpointSlice, Key, Kind, L4Balancer, Meta, Node, Service},
        spec::DeletionPolicy,
    },
    controllers::{
        Context, Controllers, Manager, Options,
        cluster::{self, ApiServer, Cache, Cached, Part},
    },
    plan::world::Policy,
    providers::{self, DRIVERS, Setup, http::Transport},
    runtime::{clock::Clock, fence::Fence, lock},
};

pub const TRUSTED_NAMESPACE: &str = "infra";
pub const DELETION_GRACE: Duration = Duration::from_secs(15);
const LONGEST_WATCH_MILLIS: u64 = 30;
const WRONG_TOKEN: &str = "token-of-another-account";

#[derive(Clone, Default)]
pub struct Faults {
    /// For each request: the chance that the process dies just before it, or just after.
    pub death: f64,
    /// The same, that a request to Kubernetes or its reply is lost.
    pub loss: f64,
    pub watch_stalled_until: Option<Instant>,
    /// The token is for an empty account until then.
    pub wrong_account_until: Option<Instant>,
}

pub struct Links {
    pub kube: Arc<Kube>,
    pub cloud: Simulator,
    pub faults: Mutex<Faults>,
    pub referee: Option<Arc<Referee>>,
    /// Told of each write to the cloud or to Kubernetes, once it has been made.
    pub observer: OnceLock<Box<dyn Fn(String) + Send + Sync>>,
    pub inherit_from: Option<String>,
    pub clock: Clock,
    pub wrong_account: Simulator,
    died: Notify,
    context: Mutex<std::sync::Weak<Context>>,
}

pub struct Site {
    pub links: Arc<Links>,
    process: Option<JoinHandle<()>>,
}

pub fn clock() -> Clock {
    Clock::starting_at(Config::default().epoch)
}

pub fn service(name: &str, annotations: &Value) -> Value {
    json!({
        "metadata": {"namespace": "shop", "name": name, "annotations": annotations},
        "spec": {"type": "LoadBalancer", "ports": [{"port": 80, "protocol": "TCP"}]},
    })
}

impl Site {
    pub fn new(
        id: &str,
        cloud: &Simulator,
        clock: Clock,
        referee: Option<Arc<Referee>>,
        inherit_from: Option<String>,
    ) -> Self {
        let links = Links {
            kube: Kube::new(id, clock),
            cloud: cloud.clone(),
            faults: Mutex::default(),
            wrong_account: Simulator::new(Config {
                tokens: vec![WRONG_TOKEN.into()],
                ..Config::default()
            }),
            observer: OnceLock::new(),
            died: Notify::new(),
            context: Mutex::default(),
            referee,
            inherit_from,
            clock,
        };
        Self {
            links: Arc::new(links),
            process: None,
        }
    }

    pub fn kube(&self) -> &Kube {
        &self.links.kube
    }

    pub fn context(&self) -> Option<Arc<Context>> {
        lock(&self.links.context).upgrade()
    }

    /// A new server and the Node that its kubelet registers. Gives the server's ID.
    pub fn add_node(&self, number: u16) -> String {
        let ([high, low], name) = (number.to_be_bytes(), format!("node-{number:04}"));
        let id =
            self.links
                .cloud
                .add_host(HostType::Dedicated, &name, format!("10.1.{high}.{low}"));
        let node = json!({
            "metadata": {"name": name},
            "spec": {"taints": [{"key": names::UNINITIALIZED_TAINT, "effect": "NoSchedule"}]},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        });
        self.kube().create(Kind::Node, node).unwrap();
        id
    }

    pub fn set_ready(&self, node: &Key, ready: bool) {
        let status = if ready { "True" } else { "Unknown" };
        self.kube().edit(Kind::Node, node, |node| {
            node["status"]["conditions"][0]["status"] = status.into()
        });
    }

    /// Starts Mooring, and again whenever it dies. Nothing of a running one is kept.
    pub fn start(&mut self) {
        self.stop();
        let links = self.links.clone();
        self.process = Some(tokio::task::spawn_local(async move {
            loop {
                tokio::select! {
                    biased;
                    () = links.died.notified() => sleep(seconds(fastrand::u64(1..20))).await,
                    () = mooring(links.clone()) => unreachable!("the controllers never end"),
                }
            }
        }));
    }

    pub fn stop(&mut self) {
        if let Some(process) = self.process.take() {
            assert!(!process.is_finished(), "Mooring panicked");
            process.abort();
        }
    }
}

async fn mooring(links: Arc<Links>) {
    links.referee.iter().for_each(|it| it.see_start(&links));
    let driver = DRIVERS
        .iter()
        .find(|driver| driver.capabilities.name == "serverscom")
        .unwrap();
    let variables = [
        ("SERVERSCOM_TOKEN_FILE", "token"),
        ("SERVERSCOM_BASE_URL", "http://simulator.invalid/v1"),
        ("SERVERSCOM_DEFAULT_LOCATION_ID", "1"),
    ];
    let mut setup = Setup::with_defaults(&variables, links.clone());
    let secret = links.clone();
    setup.environment.read_file = Arc::new(move |_| Ok(secret.token().into()));
    let policy = Policy {
        capabilities: driver.capabilities,
        annotations: providers::annotations(),
        cluster: links.kube.id.clone(),
        cluster_name: "kubernetes".into(),
        inherit_from: links.inherit_from.clone(),
        class: None,
        trusted_namespaces: vec![TRUSTED_NAMESPACE.into()],
        deletion_policy: DeletionPolicy::Delete,
        deletion_grace: DELETION_GRACE,
        max_retained: None,
        tuning: Default::default(),
    };
    let options = Options {
        controllers: Controllers {
            service: true,
            node: true,
            node_lifecycle: true,
            route: false,
        },
        cluster_cidrs: Vec::new(),
        route_period: seconds(10),
        address_period: seconds(300),
        monitor_period: seconds(5),
        max_node_deletions: 5,
    };
    let manager = Manager::new(
        policy,
        links.clone(),
        (driver.connect)(&setup).unwrap(),
        Fence::open(),
        links.clock,
    );
    let context = manager.context.clone();
    *lock(&links.context) = Arc::downgrade(&context);
    let cache = &context.cluster.cache;
    let (listed, mut changes) = links.kube.watch();
    listed.into_iter().for_each(|change| deliver(cache, change));
    for kind in [Kind::Service, Kind::L4Balancer] {
        cache.set_watched(kind, links.kube.version());
    }
    let watch = async {
        let mut batch = Vec::new();
        while changes.recv_many(&mut batch, usize::MAX).await > 0 {
            let stall = lock(&links.faults).watch_stalled_until;
            sleep_until(
                stall
                    .max(Some(
                        Instant::now()
                            + Duration::from_millis(fastrand::u64(1..LONGEST_WATCH_MILLIS)),
                    ))
                    .unwrap(),
            )
            .await;
            batch.drain(..).for_each(|change| deliver(cache, change));
        }
    };
    futures::join!(watch, manager.run(&options));
}

fn deliver(cache: &Cache, (kind, key, object): Change) {
    fn typed<T: Cached>(cache: &Cache, key: &Key, object: Option<Arc<Value>>) {
        match object {
            Some(object) => {
                let mut object = <T as Deserialize>::deserialize(&*object).unwrap();
                object.trim(providers::annotations());
                let version = object.meta().version().unwrap();
                cache.apply(object);
                cache.set_watched(T::KIND, version);
            }
            None => cache.remove::<T>(key),
        }
    }
    match kind {
        Kind::L4Balancer => typed::<L4Balancer>(cache, &key, object),
        Kind::Service => typed::<Service>(cache, &key, object),
        Kind::Node => typed::<Node>(cache, &key, object),
        Kind::EndpointSlice => typed::<EndpointSlice>(cache, &key, object),
        _ => {}
    }
}

impl Links {
    fn observe(&self, what: impl FnOnce() -> String) {
        if let Some(observer) = self.observer.get() {
            observer(what());
        }
    }

    fn token(&self) -> &'static str {
        match lock(&self.faults).wrong_account_until {
            Some(until) if Instant::now() < until => WRONG_TOKEN,
            _ => TOKEN,
        }
    }

    async fn maybe_die(&self) {
        if fastrand::f64() < lock(&self.faults).death {
            self.died.notify_waiters();
            std::future::pending::<()>().await;
        }
    }

    async fn ask_kube<T>(
        &self,
        request: impl FnOnce() -> cluster::Result<T>,
    ) -> cluster::Result<T> {
        let maybe_lose = || match fastrand::f64() < lock(&self.faults).loss {
            true => Err(cluster::Error::Failed("the connection broke".into())),
            false => Ok(()),
        };
        sleep(Duration::from_millis(fastrand::u64(1..10))).await;
        maybe_lose()?;
        let reply = request();
        self.maybe_die().await;
        maybe_lose().and(reply)
    }
}

#[async_trait]
impl ApiServer for Links {
    async fn get(&self, kind: Kind, key: &Key) -> cluster::Result<Option<Value>> {
        self.ask_kube(|| Ok(self.kube.get(kind, key).map(|object| Value::clone(&object))))
            .await
    }

    async fn newest_version(&self, kind: Kind, namespace: &str) -> cluster::Result<u64> {
        self.ask_kube(|| {
            let objects = self.kube.list(kind);
            let versions = (objects
                .iter()
                .map(|it| Meta::deserialize(&it["metadata"]).unwrap()))
            .filter(|it| it.namespace == namespace)
            .filter_map(|it| it.version());
            Ok(versions.max().unwrap_or(0))
        })
        .await
    }

    async fn create(&self, kind: Kind, _: &str, object: Value) -> cluster::Result<()> {
        self.ask_kube(|| self.kube.create(kind, object)).await
    }

    async fn patch(
        &self,
        kind: Kind,
        key: &Key,
        part: Part,
        operations: Vec<Value>,
    ) -> cluster::Result<Value> {
        self.ask_kube(|| {
            let patched = self.kube.patch(kind, key, part, operations)?;
            self.referee
                .iter()
                .for_each(|referee| referee.see_patch(self, kind, &patched));
            self.observe(|| {
                format!(
                    "{kind} {key}: {} {} {}",
                    row(&patched),
                    patched["status"]["message"],
                    patched["status"]["loadBalancer"]
                )
            });
            Ok(patched)
        })
        .await
    }

    async fn delete(&self, kind: Kind, object: &Meta) -> cluster::Result<()> {
        self.ask_kube(|| {
            self.referee
                .iter()
                .filter(|_| kind == Kind::Node)
                .for_each(|referee| referee.see_node_deletion(self, &object.name));
            self.kube.delete_if_current(kind, object)
        })
        .await
    }
}

#[async_trait]
impl Transport for Links {
    async fn send(&self, request: Request<Bytes>) -> providers::Result<Response<Bytes>> {
        sleep(Duration::from_millis(fastrand::u64(20..80))).await;
        self.maybe_die().await;
        let astray = request.headers()[AUTHORIZATION]
            .as_bytes()
            .ends_with(WRONG_TOKEN.as_bytes());
        match &self.referee {
            Some(referee) if astray => referee.require(request.method() != Method::POST, || {
                "a balancer was ordered in another account".into()
            }),
            Some(referee) if request.method() != Method::GET => referee.see_write(self, &request),
            _ => {}
        }
        let (method, body) = (request.method().clone(), request.body().clone());
        let outcome = if astray {
            &self.wrong_account
        } else {
            &self.cloud
        }
        .handle(request);
        if method != Method::GET {
            self.observe(|| format!("{method} {}", String::from_utf8_lossy(&body)));
        }
        self.maybe_die().await;
        let reply = match outcome {
            Outcome::Reply(reply) => reply,
            Outcome::Delayed(delay, reply) => {
                sleep(delay).await;
                reply
            }
            Outcome::Dropped | Outcome::Endless(_) => {
                return Err(providers::Error::Unknown("the connection broke".into()));
            }
            Outcome::Hang => std::future::pending().await,
        };
        if let Some(referee) = self.referee.as_ref().filter(|_| method == Method::POST) {
            referee.see_create_reply(self, reply.body());
        }
        Ok(reply)
    }
}
