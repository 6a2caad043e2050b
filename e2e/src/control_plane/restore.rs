//! Objects put straight into etcd, as from its backup. The API would give each a new UID.

use std::process::Command;

use serde_json::Value;

use super::ControlPlane;
use crate::process;

impl ControlPlane {
    /// Stores whole objects, over any of the same name, and waits until the API server shows them.
    pub async fn restore(&self, objects: &[Value]) {
        let admin = self.admin().await;
        for object in objects {
            let (kind, metadata) = (object["kind"].as_str().expect("kind"), &object["metadata"]);
            let folder = match kind {
                "L4Balancer" => "mooring.dev/l4balancers",
                "Namespace" => "namespaces",
                "Node" => "minions",
                "Service" => "services/specs",
                _ => panic!("the test bed does not know where etcd keeps a {kind}"),
            };
            let key = [&metadata["namespace"], &metadata["name"]].map(Value::as_str);
            let key = key.into_iter().flatten().collect::<Vec<_>>().join("/");
            let mut put = Command::new("etcdctl");
            put.args(["--endpoints", &self.etcd_url, "put"])
                .arg(format!("/registry/{folder}/{key}"));
            process::run(put, object.to_string().as_bytes())
                .await
                .success();
            let is_restored = |stored: &Value| stored["metadata"]["uid"] == metadata["uid"];
            admin.wait_for(kind, &key, "its UID", is_restored).await;
        }
    }
}
