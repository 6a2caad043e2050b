//! Backups of etcd: the whole of it, or objects put straight into it, where the API would give
//! each a new UID.

use std::process::Command;

use serde_json::Value;

use super::{ControlPlane, spawn_etcd};
use crate::process::{self, Signal};
use crate::scratch::Scratch;

async fn copy_etcd(from: &Scratch, to: &Scratch) {
    let mut copy = Command::new("cp");
    copy.arg("-a").arg(from.join("member")).arg(to.path());
    process::run(copy, b"").await.success();
}

impl ControlPlane {
    pub async fn back_up_etcd(&mut self) -> Scratch {
        let backup = Scratch::in_memory("etcd");
        self.etcd.signal(Signal::STOP);
        copy_etcd(&self.etcd_data, &backup).await;
        self.etcd.signal(Signal::CONT);
        backup
    }

    /// Resource versions go back with it.
    pub async fn restore_etcd(&mut self, backup: Scratch) {
        self.stop_api_server();
        self.etcd.kill();
        self.etcd_data = backup;
        self.etcd = spawn_etcd(&self.scratch, self.etcd_data.path(), &self.etcd_url);
        self.restart_api_server().await;
    }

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
