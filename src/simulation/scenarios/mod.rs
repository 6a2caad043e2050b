//! Set histories that take too long to run in real time.

mod addresses;
mod autoscale;
mod balancers;
mod nodes;
mod requests;

use mooring_e2e::serverscom::{Fault, When};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    budget::{Fleet, change_node_port},
    in_virtual_time,
    kube::condition,
    referee::{label, open_ports},
    seconds, site, until,
};
use crate::api::objects::{Key, Kind};

impl Fleet {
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
