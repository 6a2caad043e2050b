//! Histories of one move each: its edits in any order, among faults, while traffic is watched.

mod scripts;
mod traffic;

use std::{sync::Arc, time::Duration};

use mooring_e2e::serverscom::{Config, Simulator, Unknowns};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use self::traffic::Traffic;
use super::{
    history::pick,
    kube::{Kube, row},
    referee::{label, open_ports},
    seconds,
    site::{self, Faults, Site},
};
use crate::{
    api::objects::{Key, Kind},
    runtime::lock,
};

type Verdict<T = ()> = Result<T, String>;
type Edit<'a> = (&'static str, &'a dyn Fn(&Kube));

/// The longest back-off, twice over, and then a sweep.
const TIME_TO_CONVERGE: u64 = 3_600;

const RIVAL: &str = "rival";

struct Stage {
    cloud: Simulator,
    site: Site,
    traffic: Arc<Traffic>,
    nodes: u16,
}

/// The log of the history, or why it failed and the log.
pub async fn run() -> Result<Vec<String>, String> {
    let cloud = Simulator::new(Config {
        seed: fastrand::u64(..),
        provisioning_time: seconds(fastrand::u64(1..30)),
        updating_time: seconds(fastrand::u64(0..8)),
        deleting_time: seconds(fastrand::u64(0..12)),
        rate_window: seconds(120),
        unknowns: Unknowns::random(&mut fastrand::Rng::new()),
        ..Config::default()
    });
    let mut stage = Stage {
        site: Site::new("one", &cloud, site::clock(), None, None),
        traffic: Arc::new(Traffic::new(&cloud)),
        nodes: 0,
        cloud,
    };
    stage.open_site();
    let verdict = scripts::play(&mut stage).await;
    stage.site.stop();
    stage.traffic.finish(verdict)
}

impl Stage {
    fn open_site(&mut self) {
        self.traffic.watch(&self.site.links);
        self.add_node();
        self.add_node();
        self.site.start();
    }

    fn add_node(&mut self) {
        self.nodes += 1;
        self.site.add_node(self.nodes);
    }

    fn object(&self, key: &Key) -> Arc<Value> {
        self.site
            .kube()
            .get(Kind::L4Balancer, key)
            .unwrap_or_default()
    }

    fn begin_faults(&self) {
        *lock(&self.site.links.faults) = Faults {
            death: pick(&[0.0, 0.02, 0.1]),
            loss: pick(&[0.0, 0.02]),
            ..Faults::default()
        };
        let rate = pick(&[0.0, 0.1, 0.3]);
        self.cloud
            .configure(|config| config.random_fault_rate = rate);
    }

    /// Applies the edits in any order, with time and trouble after each.
    async fn commit(&mut self, edits: &[Edit<'_>]) {
        self.begin_faults();
        let mut edits = edits.to_vec();
        fastrand::shuffle(&mut edits);
        for (what, edit) in edits {
            edit(self.site.kube());
            self.traffic.note(format!("the user: {what}"));
            let soon = Instant::now() + seconds(fastrand::u64(..30));
            match fastrand::u8(..10) {
                0 => self.site.start(),
                1 => self.add_node(),
                2 => self.cloud.spend_budget(self.cloud.remaining_budget()),
                3 => lock(&self.site.links.faults).watch_stalled_until = Some(soon),
                _ => {}
            }
            sleep(Duration::from_millis(fastrand::u64(
                ..pick(&[20, 500, 10_000, 100_000]),
            )))
            .await;
        }
    }

    /// Applies the edits in any order, well within the grace.
    async fn sync(&mut self, edits: &[Edit<'_>]) {
        self.begin_faults();
        let mut edits = edits.to_vec();
        fastrand::shuffle(&mut edits);
        for (what, edit) in edits {
            edit(self.site.kube());
            self.traffic.note(format!("the user: {what}"));
            let longest = pick(&[site::DELETION_GRACE / 1_000, site::DELETION_GRACE * 2 / 3]);
            let trouble = fastrand::u8(..10);
            match trouble {
                0 => self.site.start(),
                1 => self.cloud.spend_budget(self.cloud.remaining_budget()),
                _ => {}
            }
            sleep(longest.mul_f64(fastrand::f64())).await;
            // The watch has delivered this edit, as a rule, and holds the next one back.
            if trouble == 2 {
                let end = Instant::now() + (site::DELETION_GRACE * 5).mul_f64(fastrand::f64());
                lock(&self.site.links.faults).watch_stalled_until = Some(end);
            }
        }
    }

    /// The faults go on for a while, and then stop.
    async fn until(&self, what: &str, holds: impl Fn() -> bool) -> Verdict {
        let began = Instant::now();
        while !holds() {
            if began.elapsed() > seconds(TIME_TO_CONVERGE) {
                return Err(format!("it never came to pass that {what}"));
            } else if began.elapsed() > seconds(120) {
                *lock(&self.site.links.faults) = Faults::default();
                self.cloud.clear_faults();
            }
            sleep(seconds(1) + began.elapsed() / 4).await;
        }
        Ok(())
    }

    /// Gives the ID of its balancer.
    async fn serving(&self, key: &Key) -> Verdict<String> {
        let what = format!("{key} serves");
        self.until(&what, || row(&self.object(key)) == "True Serving")
            .await?;
        Ok(self.object(key)["status"]["id"].as_str().unwrap().into())
    }

    async fn handed_over(&self, giver: &Key, taker: &Key) -> Verdict {
        let says_so = || {
            let object = self.object(giver);
            row(&object) == "- HandedOver"
                && object["status"]["handedOver"]["to"] == taker.to_string()
        };
        self.until(&format!("{giver} says where its balancer went"), says_so)
            .await
    }

    /// In the end the account has this one balancer, open on the ports of these Services alone.
    async fn ends_with(&self, owner: &Key, id: &str, services: &[&Key]) -> Verdict {
        let kube = self.site.kube();
        let settled = || {
            let [balancer] = &self.cloud.balancers()[..] else {
                return false;
            };
            let services: Vec<_> = services
                .iter()
                .map(|it| kube.get(Kind::Service, it).unwrap())
                .collect();
            let ports = services
                .iter()
                .filter_map(|it| it["spec"]["ports"][0]["nodePort"].as_u64());
            let shown =
                |it: &Arc<Value>| traffic::address(it) == &balancer["external_addresses"][0];
            let mark = ["cluster", "namespace", "name", "retained"].map(|it| label(balancer, it));
            balancer["id"] == id
                && mark == [&kube.id, &owner.namespace, &owner.name, ""]
                && open_ports(balancer) == ports.collect()
                && services.iter().all(shown)
                && row(&self.object(owner)) == "True Serving"
                && (kube.list(Kind::L4Balancer).iter())
                    .filter(|it| it["metadata"]["namespace"] != RIVAL)
                    .count()
                    == 1
        };
        self.until(
            &format!("{owner} alone is left, with balancer {id}"),
            settled,
        )
        .await
    }

    /// Throughout the history, another namespace tries to adopt the balancer.
    fn add_rival_once(&self, id: &str) {
        if self
            .site
            .kube()
            .get(Kind::Service, &Key::new(RIVAL, "new"))
            .is_some()
        {
            return;
        }
        let annotations = json!({"mooring.dev/adopt-id": id});
        scripts::create_service(self.site.kube(), &Key::new(RIVAL, "new"), &annotations);
    }
}
