//! What a bed on servers.com can check in the cloud itself.

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::{Bed, key_of};
use crate::control_plane::fields::{is, items, text};
use crate::control_plane::fixtures;
use crate::serverscom::{LoggedRequest, Server};
use crate::wait::eventually;

impl Bed<Server> {
    /// Adds an instance and its initialised Node, and returns the instance's ID.
    pub async fn add_node(&self, name: &str, ip: &str, labels: Value) -> String {
        let id = self.cloud.add_instance(name, ip);
        let mut node = fixtures::node(name, ip);
        node["metadata"]["labels"] = labels;
        node["spec"] = json!({"providerID": format!("serverscom://cloud-instance/{id}")});
        self.admin.apply(&node).await;
        id
    }

    /// Applies the object, and returns its balancer once that is settled.
    pub async fn serve(&self, object: &Value) -> Value {
        self.settled(&key_of(&self.apply(object).await)).await
    }

    /// Waits for Ready and Synced, and returns the object's one balancer, whose ID and address
    /// must be those of its status.
    pub async fn settled(&self, key: &str) -> Value {
        let is_settled = |object: &Value| {
            object["status"]["observedGeneration"] == object["metadata"]["generation"]
                && is(object, "Ready")
                && is(object, "Synced")
        };
        let object = self.admin.wait_for("l4b", key, "settled", is_settled).await;
        let balancers = self.balancers_of(key);
        let [balancer] = &balancers[..] else {
            panic!("{key} has these balancers: {balancers:#?}");
        };
        assert_eq!(object["status"]["id"], balancer["id"]);
        assert_eq!(
            object["status"]["addresses"],
            balancer["external_addresses"]
        );
        balancer.clone()
    }

    /// Waits until the object's balancer passes `test`, and returns it.
    pub async fn cloud_shows(&self, key: &str, what: &str, test: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("the balancer of {key}: {what}"), async || {
            let balancer = self.balancers_of(key).pop().context("there is none")?;
            ensure!(test(&balancer), "{balancer:#}");
            Ok(balancer)
        })
        .await
    }

    pub async fn has_backends(&self, key: &str, ips: &[&str]) -> Value {
        let what = format!("the backends {ips:?}");
        self.cloud_shows(key, &what, |balancer| backends(balancer) == ips)
            .await
    }

    /// Deletes the object, and checks that its balancer went before it.
    pub async fn remove_with_balancer(&self, kind: &str, key: &str) {
        self.remove(kind, key).await;
        assert_eq!(self.balancers_of(key), [Value::Null; 0]);
        self.admin.wait_until_gone("l4b", key).await;
    }

    /// Waits until Mooring has made this many more requests for a path. It is how a test gives
    /// Mooring the chance to do what it must not.
    pub async fn await_reads(&self, path: &str, more: usize) {
        let count = || {
            let requests = self.cloud.requests().into_iter();
            requests
                .filter(|it| !it.is_write() && it.path == path)
                .count()
        };
        let wanted = count() + more;
        eventually(&format!("{more} more reads of {path}"), async || {
            ensure!(count() >= wanted, "{} of {wanted}", count());
            Ok(())
        })
        .await;
    }

    /// Waits for the next drift check of a balancer.
    pub async fn await_inspection(&self, balancer: &Value) {
        self.await_reads(&path(balancer), 1).await;
    }

    pub fn balancers_of(&self, key: &str) -> Vec<Value> {
        let mut balancers = self.cloud.balancers();
        balancers.retain(|balancer| is_marked_for(balancer, key));
        balancers
    }

    /// Every create request that carried the object's mark, whatever became of it.
    pub fn creates_for(&self, key: &str) -> usize {
        let writes = self.cloud.writes().into_iter();
        writes
            .filter(|it| it.method == "POST" && is_marked_for(&it.json(), key))
            .count()
    }

    pub fn writes_to(&self, balancer: &Value) -> Vec<LoggedRequest> {
        let mut writes = self.cloud.writes();
        writes.retain(|write| write.path == path(balancer));
        writes
    }
}

pub fn path(balancer: &Value) -> String {
    format!("/load_balancers/l4/{}", text(&balancer["id"]))
}

fn is_marked_for(balancer: &Value, key: &str) -> bool {
    let (namespace, name) = key.split_once('/').unwrap_or(("default", key));
    balancer["labels"]["mooring.dev/namespace"] == namespace
        && balancer["labels"]["mooring.dev/name"] == name
}

/// The sorted addresses in the first pool of a balancer, or of a request for one.
pub fn backends(balancer: &Value) -> Vec<&str> {
    let upstreams = items(&balancer["upstream_zones"][0]["upstreams"]).iter();
    let mut ips: Vec<_> = upstreams.map(|upstream| text(&upstream["ip"])).collect();
    ips.sort_unstable();
    ips
}
