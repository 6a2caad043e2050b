//! Fixed histories that take too long to run in real time.

mod addresses;
mod autoscale;
mod balancers;
mod fairness;
mod first_address;
mod listeners;
mod nodes;
mod pools;
mod requests;
mod truth;

use std::collections::BTreeSet;

use mooring_e2e::serverscom::{Fault, When};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    budget::{Fleet, change_node_port, pool_of},
    in_virtual_time,
    kube::{condition, row},
    referee::{label, open_ports},
    seconds, site, until,
};
use crate::api::objects::{Key, Kind};

const WEB: &str = "web-0";

fn key(name: &str) -> Key {
    Key::new("shop", name)
}

fn listener(port: u16, service: &str) -> Value {
    json!({"port": port, "service": {"name": service, "port": 80}})
}

impl Fleet {
    fn declare(&self, name: &str, spec: Value) {
        let object = json!({"metadata": {"namespace": "shop", "name": name}, "spec": spec});
        self.site.kube().create(Kind::L4Balancer, object).unwrap();
    }

    fn service(&self, name: &str) -> Value {
        Value::clone(&self.site.kube().get(Kind::Service, &key(name)).unwrap())
    }

    /// Waits for these words under READY and REASON, and gives the message.
    async fn shows(&self, name: &str, wanted: &str, limit: u64) -> String {
        let deadline = Instant::now() + seconds(limit);
        while row(&self.object(name)) != wanted {
            let late = Instant::now() > deadline;
            assert!(
                !late,
                "{name} does not show {wanted}: {}",
                self.object(name)["status"]
            );
            sleep(seconds(limit) / 100).await;
        }
        let message = &self.object(name)["status"]["message"];
        message.as_str().unwrap_or_default().into()
    }

    /// The messages of the events with this reason.
    fn events(&self, reason: &str) -> String {
        let events = self.site.kube().events();
        let events = events.iter().filter(|event| event["reason"] == reason);
        events
            .filter_map(|event| event["message"].as_str())
            .collect()
    }

    fn object(&self, name: &str) -> Value {
        self.site
            .kube()
            .get(Kind::L4Balancer, &Key::new("shop", name))
            .map_or(Value::Null, |object| Value::clone(&object))
    }

    fn reason(&self, name: &str, kind: &str) -> Value {
        condition(&self.object(name), kind)["reason"].clone()
    }

    fn balancer(&self, name: &str) -> Option<Value> {
        self.cloud
            .balancers()
            .into_iter()
            .find(|balancer| label(balancer, "name") == name && balancer["deleting"] != true)
    }

    fn id(&self, name: &str) -> String {
        self.balancer(name).unwrap()["id"].as_str().unwrap().into()
    }

    fn points_at(&self, name: &str, port: &Value) -> bool {
        open_ports(&self.balancer(name).unwrap())
            .into_iter()
            .eq(port.as_u64())
    }

    /// The addresses in its first pool.
    fn pool(&self, name: &str) -> BTreeSet<String> {
        pool_of(&self.balancer(name).unwrap())
    }

    fn annotate(&self, name: &str, annotation: &str, value: &str) {
        let edit =
            |service: &mut Value| service["metadata"]["annotations"][annotation] = value.into();
        self.site
            .kube()
            .edit(Kind::Service, &Key::new("shop", name), edit);
    }

    async fn add_service(&self, name: &str) {
        self.site
            .kube()
            .create(Kind::Service, site::service(name, &json!({})))
            .unwrap();
        until("the create", seconds(10), || self.balancer(name).is_some()).await;
    }
}
