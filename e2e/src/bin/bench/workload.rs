//! A bed with a realistic account, and the work that the rows put on it.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut, Range};
use std::time::Duration;

use anyhow::ensure;
use futures::{StreamExt, stream};
use http::{Method, header::CONTENT_TYPE};
use mooring_e2e::bed::{Bed, Builder};
use mooring_e2e::control_plane::condition;
use mooring_e2e::serverscom::{Config, HostType, LoggedRequest, Server, Simulator};
use mooring_e2e::wait::eventually_within;
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until};

use crate::objects;

pub const NODES: usize = 200;
pub const BALANCERS: usize = 100;
pub const MAX_NODES: usize = 16;
pub const PROVISIONING: Duration = Duration::from_secs(60);
pub const DEADLINE: Duration = Duration::from_secs(600);
pub const NODE_PATH: &str = "/api/v1/nodes";
pub const SERVICE_PATH: &str = "/api/v1/namespaces/default/services";
const UPDATING: Duration = Duration::from_secs(10);
const LATENCY: Duration = Duration::from_millis(100);
/// Longer than Mooring gathers node changes before a status tells of them.
const QUIET: Duration = Duration::from_secs(12);
pub const CONCURRENCY: usize = 16;

fn realistic() -> Config {
    Config {
        provisioning_time: PROVISIONING,
        updating_time: UPDATING,
        deleting_time: UPDATING,
        latency: LATENCY,
        ..Config::default()
    }
}

pub fn describe() -> String {
    format!(
        "{} requests an hour, replies in {LATENCY:?}, a new balancer in {PROVISIONING:?}, \
        an update or a deletion in {UPDATING:?}",
        realistic().rate_limit
    )
}

/// Dropping it ends every process, and removes their files.
pub struct Workload(Bed<Server>);

impl Deref for Workload {
    type Target = Bed<Server>;

    fn deref(&self) -> &Bed<Server> {
        &self.0
    }
}

impl DerefMut for Workload {
    fn deref_mut(&mut self) -> &mut Bed<Server> {
        &mut self.0
    }
}

impl Workload {
    /// With no nodes, and Mooring not yet started. It has its defaults, and so finds the location itself.
    pub async fn empty(binary: &str) -> Self {
        let bed = Builder::new(binary, Simulator::new(realistic()).serve())
            .deletion_grace()
            .fresh_plane()
            .nodes(&[])
            .leader_election()
            .mooring(|it| it.without_env("SERVERSCOM_DEFAULT_LOCATION_ID"));
        Self(bed.build().await)
    }

    /// With every balancer up, and nothing left to do.
    pub async fn at_rest(binary: &str, nodes: usize, max_nodes: Option<usize>) -> Self {
        let mut bed = Self::empty(binary).await;
        bed.add_working_nodes(nodes).await;
        let service = |index| objects::balanced_service(index, max_nodes);
        bed.create_all(SERVICE_PATH, (0..BALANCERS).map(service))
            .await;
        bed.bring_up(BALANCERS).await;
        bed
    }

    /// Starts Mooring and has it make the balancers, which for set-up takes the cloud little time.
    pub async fn bring_up(&mut self, balancers: usize) {
        let provision_in = |cloud: &Server, time| cloud.configure(|it| it.provisioning_time = time);
        provision_in(&self.cloud, Duration::from_secs(1));
        self.mooring.start().await;
        self.until_synced(balancers).await;
        provision_in(&self.cloud, PROVISIONING);
        self.forget_requests();
    }

    /// Empties the log and the account's hourly window. The limit stays as it is.
    pub fn forget_requests(&self) {
        self.cloud.configure(|it| it.rate_window = Duration::ZERO);
        self.cloud.take_requests();
        self.cloud
            .configure(|it| it.rate_window = realistic().rate_window);
    }

    pub fn add_server(&self, index: usize) -> String {
        let (name, ip) = (objects::node_name(index), objects::node_ip(index));
        self.cloud.add_host(HostType::Dedicated, &name, ip)
    }

    pub async fn add_working_nodes(&self, count: usize) {
        let node = |index| objects::working_node(index, &self.add_server(index));
        self.create_all(NODE_PATH, (0..count).map(node)).await;
    }

    /// Registers new servers' nodes evenly over a period, and says when each was sent.
    pub async fn register(&self, nodes: Range<usize>, over: Duration) -> BTreeMap<String, Instant> {
        nodes.clone().for_each(|index| drop(self.add_server(index)));
        let (began, gap) = (Instant::now(), over / nodes.len() as u32);
        let register = async |(index, turn): (usize, u32)| {
            sleep_until(began + gap * turn).await;
            let sent = Instant::now();
            self.send(Method::POST, NODE_PATH, &objects::new_node(index))
                .await;
            (objects::node_name(index), sent)
        };
        let all = stream::iter(nodes.zip(0..)).map(register);
        all.buffer_unordered(CONCURRENCY).collect().await
    }

    pub async fn create_all(&self, path: &str, objects: impl Iterator<Item = Value>) {
        let create = async |object| self.send(Method::POST, path, &object).await;
        let all = stream::iter(objects).for_each_concurrent(CONCURRENCY, create);
        all.await;
    }

    pub async fn delete_services(&self, count: usize) {
        let delete = async |index| {
            self.admin
                .delete("svc", &objects::service_name(index))
                .await
        };
        let all = stream::iter(0..count).for_each_concurrent(CONCURRENCY, delete);
        all.await;
    }

    /// Cheaper than an apply, for the API server and for this program.
    pub async fn send(&self, method: Method, path: &str, body: &Value) {
        let content_type = match method {
            Method::PATCH => "application/strategic-merge-patch+json",
            _ => "application/json",
        };
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{path}?fieldManager=bench&fieldValidation=Ignore"))
            .header(CONTENT_TYPE, content_type)
            .header(
                "accept",
                "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
            )
            .body(body.to_string().into_bytes())
            .expect("a valid request");
        if let Err(error) = self.admin.client().request_text(request).await {
            panic!("{path}: {error}");
        }
    }

    /// Waits until there are this many L4Balancers, all Ready and Synced.
    pub async fn until_synced(&self, count: usize) {
        eventually_within(DEADLINE, "the balancers to be in sync", async || {
            // Looking more often would take the API server's time from what is being measured.
            sleep(Duration::from_secs(2)).await;
            let balancers = self.admin.try_list("l4b", "").await?;
            ensure!(balancers.len() == count, "{} of them", balancers.len());
            for balancer in &balancers {
                for condition in ["Ready", "Synced"].map(|kind| condition(balancer, kind)) {
                    ensure!(condition["status"] == "True", "{condition}");
                }
            }
            Ok(())
        })
        .await;
    }

    /// Waits until the work is done and no more follows, and returns every request that it took.
    pub async fn settle(&self, balancers: usize) -> Vec<LoggedRequest> {
        eventually_within(DEADLINE, "the writes to end", async || {
            let began = Instant::now();
            sleep(QUIET).await;
            self.until_synced(balancers).await;
            let writes = self.cloud.writes();
            ensure!(writes.iter().all(|write| write.at < began), "they go on");
            Ok(())
        })
        .await;
        self.cloud.take_requests()
    }

    /// The backend addresses of each pool that carries traffic in the cloud.
    pub fn pools(&self) -> Vec<Vec<String>> {
        fn items(list: &Value) -> impl Iterator<Item = &Value> {
            list.as_array().into_iter().flatten()
        }
        let balancers = self.cloud.serving_balancers();
        let zones = balancers.iter().flat_map(|it| items(&it["upstream_zones"]));
        let address = |upstream: &Value| upstream["ip"].as_str().map(String::from);
        zones
            .map(|zone| items(&zone["upstreams"]).filter_map(address).collect())
            .collect()
    }

    /// A cheap row is worth nothing unless the work was done. Each balancer has two pools.
    pub fn assert_serving(&self, balancers: usize, backends: usize) {
        let sizes: Vec<_> = self.pools().iter().map(Vec::len).collect();
        assert_eq!(sizes, vec![backends; 2 * balancers], "backends by pool");
    }
}

/// Requests by kind, such as "100 PUT, 3 pages of hosts".
pub fn breakdown(requests: &[LoggedRequest]) -> String {
    let mut counts = BTreeMap::<String, usize>::new();
    for request in requests {
        let kind = if request.is_write() {
            request.method.to_string()
        } else if request.query.contains("page=") {
            format!("GET {}", request.path)
        } else {
            "GET by ID".into()
        };
        *counts.entry(kind).or_default() += 1;
    }
    let counts = counts.iter().map(|(kind, count)| format!("{count} {kind}"));
    counts.collect::<Vec<_>>().join(", ")
}
