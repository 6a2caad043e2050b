//! A control plane, a provider, some nodes, and a Mooring between them.

mod builder;
mod provider;
pub mod serverscom;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde_json::{Value, json};

pub use builder::Builder;
pub use provider::{CloudDk, Local, Provider};

use crate::control_plane::fields::text;
use crate::control_plane::{FaultProxy, Objects, Plane, condition, fixtures};
use crate::mooring::Mooring;

/// One test's alone. A key is `NAMESPACE/NAME`, or a name in `default`.
pub struct Bed<P> {
    // Fields are dropped in this order: Mooring must have ended when the plane passes on.
    pub mooring: Mooring,
    proxy: Option<FaultProxy>,
    pub cloud: P,
    pub admin: Objects,
    pub plane: Plane,
    nodes: BTreeMap<String, Ipv4Addr>,
}

/// A balancer that is Ready, as its status shows it.
#[derive(Debug, PartialEq)]
pub struct Serving {
    pub id: String,
    pub address: String,
}

impl Serving {
    pub async fn wait_for(admin: &Objects, key: &str) -> Self {
        let balancer = admin.wait_for_condition("l4b", key, "Ready", true).await;
        let status = &balancer["status"];
        let field = |value: &Value| match value.as_str() {
            Some(text) => text.to_owned(),
            None => panic!("{key} is Ready with {status:#}"),
        };
        Self {
            id: field(&status["id"]),
            address: field(&status["addresses"][0]),
        }
    }
}

impl<P> Bed<P> {
    /// What Mooring reaches the API server through.
    pub fn proxy(&self) -> &FaultProxy {
        (self.proxy.as_ref()).expect("the bed was built with `behind_proxy`")
    }

    /// Points the bed, and a Mooring that is started later, at another cluster. Gives the old one.
    pub async fn move_to(&mut self, plane: Plane) -> Plane {
        let proxy = plane.fault_proxy().await;
        self.mooring = self.mooring.replica().kubeconfig(proxy.kubeconfig());
        (self.proxy, self.admin) = (Some(proxy), plane.admin().await);
        std::mem::replace(&mut self.plane, plane)
    }

    /// The address of a node that the bed was built with.
    pub fn node(&self, name: &str) -> Ipv4Addr {
        self.nodes[name]
    }

    pub async fn set_ready(&self, node: &str, ready: bool) {
        let status = if ready { "True" } else { "False" };
        let conditions = json!({"conditions": [{"type": "Ready", "status": status}]});
        self.admin.patch_status("node", node, &conditions).await;
    }

    /// Makes the object's namespace too.
    pub async fn apply(&self, object: &Value) -> Value {
        let namespace = object["metadata"]["namespace"].as_str();
        if let Some(namespace) = namespace.filter(|name| *name != "default") {
            self.admin.apply(&fixtures::namespace(namespace)).await;
        }
        self.admin.apply(object).await
    }

    /// Applies a Service or an L4Balancer, and waits until its balancer is Ready.
    pub async fn provision(&self, object: &Value) -> Serving {
        self.serving(&key_of(&self.apply(object).await)).await
    }

    pub async fn serving(&self, key: &str) -> Serving {
        Serving::wait_for(&self.admin, key).await
    }

    /// Sets one of a Service's `mooring.dev/` annotations.
    pub async fn set(&self, key: &str, setting: &str, value: &str) {
        let name = format!("mooring.dev/{setting}");
        self.admin.annotate("svc", key, &name, Some(value)).await;
    }

    /// Deletes the object, and waits until it is gone.
    pub async fn remove(&self, kind: &str, key: &str) {
        self.admin.delete(kind, key).await;
        self.admin.wait_until_gone(kind, key).await;
    }

    /// Waits until a condition of the L4Balancer has these words in its reason or its message.
    pub async fn says(&self, key: &str, kind: &str, words: &str) -> Value {
        self.admin.wait_for_words("l4b", key, kind, words).await
    }

    /// Waits until a condition of the L4Balancer has this reason, and these words in its message.
    pub async fn reports(&self, key: &str, kind: &str, reason: &str, words: &str) -> Value {
        let what = format!("{kind} with {reason} and {words:?}");
        self.admin
            .wait_for("l4b", key, &what, |object| {
                let condition = condition(object, kind);
                condition["reason"] == reason && text(&condition["message"]).contains(words)
            })
            .await
    }
}

fn key_of(object: &Value) -> String {
    let meta = &object["metadata"];
    format!("{}/{}", text(&meta["namespace"]), text(&meta["name"]))
}
