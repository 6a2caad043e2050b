//! Work that could use up the hour: a rolling upgrade, refused creates, a run of edits.

use futures::FutureExt;

use super::*;

const BALANCERS: usize = 200;

impl Fleet {
    fn remove_node(&self, number: u16) {
        self.cloud
            .remove_server(&self.servers[usize::from(number) - 1]);
        (self.site.kube()).delete(Kind::Node, &Key::new("", &format!("node-{number:04}")));
    }

    /// Gives how long it kept its taint.
    async fn join(&self, number: u16) -> Duration {
        self.site.add_node(number);
        let (began, key) = (Instant::now(), Key::new("", &format!("node-{number:04}")));
        while self.site.kube().get(Kind::Node, &key).unwrap()["spec"]["taints"] != json!([]) {
            assert!(began.elapsed() < HOUR, "{key} keeps its taint");
            sleep(Duration::from_millis(100)).await;
        }
        began.elapsed()
    }

    /// For each pool that carries traffic, how many of its backends exist, and how many it has.
    fn live_backends(&self) -> Vec<(usize, usize)> {
        let servers = self.cloud.servers();
        let live: BTreeSet<_> = servers
            .iter()
            .filter_map(|it| it["private_ipv4_address"].as_str())
            .collect();
        let count = |pool: BTreeSet<String>| {
            (
                pool.iter().filter(|it| live.contains(it.as_str())).count(),
                pool.len(),
            )
        };
        self.cloud
            .serving_balancers()
            .iter()
            .map(pool_of)
            .map(count)
            .collect()
    }

    async fn settle(&self, nodes: usize, balancers: usize) {
        sleep(seconds(10)).await;
        until("the pools follow", HOUR, || self.is_synced()).await;
        assert_eq!(self.live_backends(), vec![(nodes, nodes); balancers]);
    }
}

/// Each node goes with no drain, and a minute later another joins. A write to every balancer takes
/// a tenth of the limit.
fn replace_nodes(row: &str, balancers: usize, nodes: u16, replaced: u16, period: Duration) {
    in_virtual_time(1, async {
        let fleet = Fleet::of(nodes, balancers, json!({})).await;
        fleet.cloud.configure(|it| it.rate_limit = 10 * balancers);
        let (mut tainted, mut live) = (Duration::ZERO, Vec::new());
        for number in 1..=replaced {
            let began = Instant::now();
            fleet.remove_node(number);
            // A pool is at its weakest right after a node has gone.
            live.extend(fleet.live_backends().into_iter().map(|(live, _)| live));
            sleep(seconds(60)).await;
            tainted = tainted.max(fleet.join(nodes + number).await);
            tokio::time::sleep_until(began + period).await;
        }
        fleet.settle(nodes.into(), balancers).await;
        let (fewest, dead) = (
            live.iter().min().unwrap(),
            live.iter().filter(|it| **it == 0).count(),
        );
        let (requests, tainted) = (
            busiest_hour(&fleet.cloud.take_requests()),
            tainted.as_secs_f64(),
        );
        println!(
            "measured {row} requests={requests} tainted_seconds={tainted} fewest_live={fewest} dead_pools={dead}"
        );
        assert!(requests <= 9 * balancers && tainted <= 5.0 && dead == 0);
    });
}

#[test]
#[ignore = "minutes of processor time unless optimised: `make bench` runs it"]
fn ten_of_200_nodes_are_replaced_within_the_limit() {
    replace_nodes("replace-ten", BALANCERS, 200, 10, seconds(300));
}

#[test]
fn every_node_is_replaced_within_a_small_limit_and_no_pool_dies() {
    replace_nodes("replace-all-small", 20, 8, 8, seconds(180));
}

#[test]
#[ignore = "minutes of processor time unless optimised: `make bench` runs it"]
fn every_node_is_replaced_in_an_hour_within_the_limit_and_no_pool_dies() {
    replace_nodes("replace-all", BALANCERS, 20, 20, seconds(180));
}

/// Each new node joins a minute before an old one is drained.
fn drain_nodes(row: &str, nodes: u16) {
    in_virtual_time(1, async {
        let fleet = Fleet::of(nodes, BALANCERS, json!({})).await;
        let mut longest = 0;
        for number in 1..=5 {
            fleet.join(nodes + number).await;
            sleep(seconds(60)).await;
            let (began, node) = (Instant::now(), fleet.start_drain(number));
            while fleet.drain_progress(&node).finished < BALANCERS {
                assert!(began.elapsed() < HOUR, "{node} is not drained");
                sleep(seconds(1)).await;
            }
            longest = longest.max(began.elapsed().as_secs());
            fleet.remove_node(number);
            assert!(fleet.live_backends().iter().all(|(live, all)| live == all));
        }
        fleet.settle(nodes.into(), BALANCERS).await;
        let requests = fleet.requests().div_ceil(5);
        println!("measured {row} requests={requests} drain_seconds={longest}");
        assert!(requests <= 230);
    });
}

#[test]
fn a_drains_write_carries_the_waiting_additions() {
    drain_nodes("drain-five-of-six", 6);
}

#[test]
#[ignore = "minutes of processor time unless optimised: `make bench` runs it"]
fn five_of_200_nodes_are_drained_and_replaced_for_one_write_each() {
    drain_nodes("drain-five", 200);
}

/// Gives how long it took for a write to that balancer to be accepted.
async fn time_to_write(fleet: &Fleet, id: &Value) -> f64 {
    let began = Instant::now();
    loop {
        let mut writes = fleet.cloud.writes().into_iter();
        let is_it = |it: &LoggedRequest| {
            it.at >= began && it.acted && it.path.ends_with(id.as_str().unwrap())
        };
        if let Some(write) = writes.find(is_it) {
            return (write.at - began).as_secs_f64();
        }
        assert!(began.elapsed() < HOUR, "nothing is sent");
        sleep(seconds(1)).await;
    }
}

fn limit_connections(fleet: &Fleet, limit: u32) {
    fleet
        .site
        .kube()
        .edit(Kind::Service, &Key::new("shop", "web-0"), |it| {
            it["metadata"]["annotations"]["mooring.dev/connection-limit"] = limit.to_string().into()
        });
}

fn first_id(fleet: &Fleet) -> Value {
    let object = fleet
        .site
        .kube()
        .get(Kind::L4Balancer, &Key::new("shop", "web-0"));
    object.unwrap()["status"]["id"].clone()
}

#[test]
fn one_namespaces_refused_creates_cost_little_and_delay_no_neighbour() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(200, 100, subset()).await;
        sleep(HOUR).await;
        let idle = fleet.requests();
        let annotations = json!({"mooring.dev/location": "99", "mooring.dev/max-nodes": "16"});
        for number in 0..300 {
            let mut service = site::service(&format!("bad-{number}"), &annotations);
            service["metadata"]["namespace"] = "careless".into();
            fleet.site.kube().create(Kind::Service, service).unwrap();
        }
        let edits = async {
            let mut slowest = 0.0;
            for limit in 1..=2 {
                limit_connections(&fleet, limit);
                slowest = time_to_write(&fleet, &first_id(&fleet)).await.max(slowest);
                sleep(seconds(600)).await;
            }
            slowest
        };
        let (slowest, requests) = futures::join!(edits, sleep(HOUR).map(|()| fleet.requests()));
        let requests = requests.saturating_sub(idle);
        println!("measured refused requests={requests} edit_seconds={slowest}");
        let objects = fleet.site.kube().list(Kind::L4Balancer);
        let rejected = objects
            .iter()
            .filter(|it| it["status"]["reason"] == "CloudRejected");
        assert_eq!(rejected.count(), 300);
        assert!(requests <= 200 && slowest <= 5.0);
    });
}

#[test]
fn a_node_port_follows_at_once_after_fifty_edits() {
    in_virtual_time(1, async {
        let fleet = Fleet::of(3, 1, json!({})).await;
        let id = first_id(&fleet);
        for limit in 1..=50 {
            limit_connections(&fleet, limit);
            assert!(time_to_write(&fleet, &id).await <= 5.0, "edit {limit}");
            sleep(seconds(11)).await;
        }
        let port = change_node_port(&fleet, "web-0");
        let wait = time_to_write(&fleet, &id).await;
        println!("measured port-after-edits seconds={wait}");
        assert_eq!(
            fleet.cloud.balancers()[0]["upstream_zones"][0]["upstreams"][0]["port"],
            port
        );
        assert!(wait <= 5.0);
    });
}
