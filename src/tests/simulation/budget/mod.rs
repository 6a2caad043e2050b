//! What each kind of work costs in requests. The counts do not depend on the machine, so they are
//! asserted here; the lines that start with `measured` feed the benchmark.

mod upheaval;

use std::{collections::BTreeSet, time::Duration};

use mooring_e2e::serverscom::{Config, LoggedRequest, Simulator};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    in_virtual_time,
    kube::{condition, items, key_of},
    seconds,
    site::{self, Site},
    until,
};
use crate::{
    api::{
        names,
        objects::{Key, Kind},
    },
    plan::drain,
};

const HOUR: Duration = Duration::from_secs(3_600);

pub struct Fleet {
    pub site: Site,
    pub cloud: Simulator,
    pub servers: Vec<String>,
}

impl Fleet {
    /// Settled, with the whole budget left and an empty request log.
    pub async fn of(nodes: u16, balancers: usize, annotations: Value) -> Self {
        let cloud = Simulator::new(Config {
            updating_time: seconds(10),
            deleting_time: seconds(10),
            rate_window: seconds(1),
            ..Config::default()
        });
        let site = Site::new("one", &cloud, site::clock(), None, None);
        let servers = (1..=nodes).map(|number| site.add_node(number)).collect();
        let mut fleet = Self {
            site,
            cloud,
            servers,
        };
        fleet.site.start();
        sleep(seconds(15)).await;
        fleet.add_services(balancers, &annotations);
        until("the balancers are ready", seconds(300), || {
            fleet.published() == balancers
        })
        .await;
        sleep(seconds(15)).await;
        fleet.cloud.configure(|config| {
            config.provisioning_time = seconds(60);
            config.rate_window = HOUR;
        });
        fleet.cloud.take_requests();
        fleet
    }

    pub fn add_services(&self, count: usize, annotations: &Value) {
        for number in 0..count {
            let mut service = site::service(&format!("web-{number}"), annotations);
            if number >= 50 {
                service["metadata"]["namespace"] = format!("team-{}", number / 10).into();
            }
            self.site.kube().create(Kind::Service, service).unwrap();
        }
    }

    pub fn published(&self) -> usize {
        let services = self.site.kube().list(Kind::Service);
        services
            .iter()
            .filter(|service| service["status"]["loadBalancer"]["ingress"][0]["ip"].is_string())
            .count()
    }

    fn is_synced(&self) -> bool {
        self.site
            .kube()
            .list(Kind::L4Balancer)
            .iter()
            .all(|balancer| condition(balancer, "Synced")["status"] == "True")
    }

    pub fn taints(&self) -> usize {
        self.site
            .kube()
            .list(Kind::Node)
            .iter()
            .map(|node| items(&node["spec"]["taints"]).count())
            .sum()
    }

    /// As `mooring drain` does. Gives the node's key.
    pub fn start_drain(&self, number: u16) -> Key {
        let node = Key::new("", &format!("node-{number:04}"));
        self.site.kube().edit(Kind::Node, &node, |it| {
            it["metadata"]["labels"][names::DRAIN_LABEL] = "1".into()
        });
        node
    }

    pub fn drain_progress(&self, node: &Key) -> drain::Progress {
        let context = self.site.context().unwrap();
        let world = context.cluster.cache.world();
        drain::progress(&world, &world.nodes[node])
    }

    fn requests(&self) -> usize {
        self.cloud.take_requests().len()
    }

    async fn add_nodes(&self, numbers: std::ops::Range<u16>, within: Duration) {
        let gap = within / numbers.len() as u32;
        for number in numbers {
            self.site.add_node(number);
            sleep(gap).await;
        }
    }

    /// The requests of the busiest hour, and the longest time that any balancer went unread.
    async fn idle(&self, hours: u32) -> (usize, u64) {
        let (began, version) = (Instant::now(), self.site.kube().version());
        sleep(HOUR * hours).await;
        let log = self.cloud.take_requests();
        assert!(log.iter().all(|request| !request.is_write()));
        let longest_gap = |balancer: &Value| {
            let reads = log
                .iter()
                .filter(|request| request.path.ends_with(balancer["id"].as_str().unwrap()));
            let times: Vec<_> = [began]
                .into_iter()
                .chain(reads.map(|request| request.at))
                .chain([Instant::now()])
                .collect();
            times
                .windows(2)
                .map(|pair| (pair[1] - pair[0]).as_secs())
                .max()
        };
        let balancers = self.cloud.balancers();
        // Each learns its backends' health once, and shows it on the L4Balancer and the Service.
        assert!(self.site.kube().version() - version <= 2 * balancers.len() as u64);
        (
            busiest_hour(&log),
            balancers.iter().filter_map(longest_gap).max().unwrap(),
        )
    }
}

fn busiest_hour(log: &[LoggedRequest]) -> usize {
    let hour_from =
        |first: usize| log[first..].partition_point(|later| later.at < log[first].at + HOUR);
    (0..log.len()).map(hour_from).max().unwrap()
}

fn subset() -> Value {
    json!({"mooring.dev/max-nodes": "16"})
}

#[test]
fn an_idle_hour_is_cheap_and_any_drift_is_noticed_within_it() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(200, 100, subset()).await;
        sleep(seconds(600)).await;
        println!("measured idle-ten-minutes requests={}", fleet.requests());
        let (requests, drift) = fleet.idle(3).await;
        println!("measured idle-hour requests={requests} drift_seconds={drift}");
        assert!(requests <= 200 && drift <= 3_600);
    });
}

#[test]
fn an_idle_hour_costs_no_more_in_a_cluster_five_times_the_size() {
    in_virtual_time(1, async {
        let (requests, drift) = Fleet::of(1_000, 500, subset()).await.idle(7).await;
        println!("measured idle-hour-large requests={requests} drift_seconds={drift}");
        assert!(requests <= 200 && drift <= 6 * 3_600);
    });
}

#[test]
fn nodes_that_are_not_ready_share_one_list() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(200, 100, subset()).await;
        let (began, kube) = (Instant::now(), fleet.site.kube());
        let nodes: Vec<_> = kube
            .list(Kind::Node)
            .iter()
            .take(10)
            .map(|node| key_of(node))
            .collect();
        nodes
            .iter()
            .for_each(|node| fleet.site.set_ready(node, false));
        let mut slowest = Duration::ZERO;
        // Each comes right after a list, which is the worst moment.
        for (count, server) in fleet.servers.iter().take(5).enumerate() {
            fleet.cloud.set_power(server, false);
            slowest = slowest.max(until("the taint", seconds(90), || fleet.taints() > count).await);
        }
        tokio::time::sleep_until(began + HOUR).await;
        let requests = fleet.requests();
        for (node, server) in nodes.iter().zip(&fleet.servers).skip(5).take(2) {
            fleet.cloud.remove_server(server);
            slowest = slowest.max(
                until("the deletion", seconds(90), || {
                    kube.get(Kind::Node, node).is_none()
                })
                .await,
            );
        }
        println!(
            "measured not-ready-hour requests={requests} noticed_seconds={}",
            slowest.as_secs()
        );
        assert!(requests <= 400, "{requests}");
    });
}

#[test]
fn servers_that_register_together_share_their_lists() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(0, 0, json!({})).await;
        fleet.add_nodes(1..201, seconds(2)).await;
        until("the taints go", seconds(3), || fleet.taints() == 0).await;
        let requests = fleet.requests();
        assert!(requests <= 12, "{requests}");
    });
}

#[test]
fn services_that_come_and_go_together_share_their_polls() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(200, 0, json!({})).await;
        fleet.add_services(100, &subset());
        until("the addresses", seconds(66), || fleet.published() == 100).await;
        let requests = fleet.requests();
        assert!(requests <= 160, "{requests}");

        let kube = fleet.site.kube();
        kube.list(Kind::Service)
            .iter()
            .for_each(|service| kube.delete(Kind::Service, &key_of(service)));
        until("the Services go", seconds(30), || {
            kube.list(Kind::Service).is_empty()
        })
        .await;
        let requests = fleet.requests();
        // Each is parked, and then deleted.
        assert!(
            requests <= 230 && fleet.cloud.balancers().is_empty(),
            "{requests}"
        );
    });
}

#[test]
fn nodes_that_join_together_cost_each_balancer_one_write() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(200, 100, json!({})).await;
        fleet.add_nodes(201..251, seconds(10)).await;
        sleep(seconds(10)).await;
        until("the pools follow", seconds(60), || fleet.is_synced()).await;
        let requests = fleet.requests();
        assert!(requests <= 130, "{requests}");
        assert!(
            fleet.cloud.balancers().iter().all(|balancer| items(
                &balancer["upstream_zones"][0]["upstreams"]
            )
            .count()
                == 250)
        );
    });
}

#[test]
fn a_node_that_joins_touches_few_subsets_and_a_restart_touches_none() {
    in_virtual_time(1, async {
        let mut fleet = Fleet::of(200, 100, subset()).await;
        fleet.site.add_node(201);
        sleep(seconds(10)).await;
        until("the pools follow", seconds(60), || fleet.is_synced()).await;
        assert!(!fleet.cloud.writes().is_empty());
        let requests = fleet.requests();
        assert!(requests <= 25, "{requests}");

        // The first inspection of a balancer changes its status, so let the sweep visit each one
        // first.
        sleep(HOUR).await;
        fleet.requests();
        let version = fleet.site.kube().version();
        fleet.site.start();
        sleep(seconds(30)).await;
        assert!(fleet.cloud.writes().is_empty() && fleet.site.kube().version() == version);
        let requests = fleet.requests();
        assert!(requests <= 10, "{requests}");
    });
}

pub fn change_node_port(fleet: &Fleet, name: &str) -> Value {
    let key = Key::new("shop", name);
    fleet.site.kube().edit(Kind::Service, &key, |service| {
        service["spec"]["ports"][0]["nodePort"] = 0.into()
    });
    fleet.site.kube().get(Kind::Service, &key).unwrap()["spec"]["ports"][0]["nodePort"].clone()
}

/// The addresses in a balancer's first pool.
pub fn pool_of(balancer: &Value) -> BTreeSet<String> {
    let upstreams = items(&balancer["upstream_zones"][0]["upstreams"]);
    upstreams
        .map(|it| it["ip"].as_str().unwrap().into())
        .collect()
}
