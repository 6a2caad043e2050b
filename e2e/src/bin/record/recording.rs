//! A cluster for the release to work in, and the folder that its traces go to.

use std::fs;
use std::path::{Path, PathBuf};

use mooring_e2e::control_plane::{ControlPlane, Objects, condition, fixtures};
use mooring_e2e::mooring::Mooring;
use mooring_e2e::wait::eventually;
use serde::Serialize;
use serde_json::{Value, json};

use crate::Release;

pub struct Recording {
    pub admin: Objects,
    plane: ControlPlane,
    binary: PathBuf,
    folder: PathBuf,
}

impl Recording {
    /// The cluster has the release's CRD, and the namespaces `shop` and `infra`.
    pub async fn start(release: &Release, folder: &Path) -> Self {
        let plane = ControlPlane::start_bare().await;
        let crds = release.crds.display().to_string();
        let apply = ["apply", "--server-side", "-f", &crds];
        plane.kubectl(&apply).await.success();
        let admin = plane.admin().await;
        eventually("L4Balancers to be served", async || {
            Ok(admin.try_list("l4b", "").await?)
        })
        .await;
        for namespace in ["shop", "infra"] {
            admin.apply(&fixtures::namespace(namespace)).await;
        }
        if folder.exists() {
            fs::remove_dir_all(folder).expect("remove the last recording");
        }
        Self {
            admin,
            plane,
            binary: release.binary.clone(),
            folder: folder.into(),
        }
    }

    /// The arguments are saved, since an upgrade keeps them.
    pub fn mooring(&self, arguments: &[&str]) -> Mooring {
        self.save_json("arguments.json", &arguments);
        Mooring::new(&self.binary)
            .kubeconfig(self.plane.admin_kubeconfig())
            .args(arguments)
    }

    /// Applies a Service or an L4Balancer, and waits until its balancer is up to date.
    pub async fn serve(&self, object: &Value) {
        self.admin.apply(object).await;
        let [namespace, name] = ["namespace", "name"].map(|it| object["metadata"][it].as_str());
        let key = format!(
            "{}/{}",
            namespace.unwrap_or("default"),
            name.expect("a name")
        );
        self.wait_for_reason(&key, "Synced", "UpToDate").await;
    }

    pub async fn wait_for_reason(&self, key: &str, kind: &str, reason: &str) {
        let has_it = |object: &Value| condition(object, kind)["reason"] == reason;
        self.admin.wait_for("l4b", key, reason, has_it).await;
    }

    /// Serves a declared balancer under the Retain policy, and deletes its object.
    pub async fn retain(&self, key: &str, listener: Value) {
        let spec = json!({"listeners": [listener], "deletionPolicy": "Retain"});
        let object = fixtures::l4balancer(key, spec);
        self.serve(&object).await;
        let status = &self.admin.get("l4b", key).await["status"];
        let retained =
            json!({"object": object, "id": status["id"], "addresses": status["addresses"]});
        self.save_json("retained.json", &retained);
        self.admin.delete("l4b", key).await;
        self.admin.wait_until_gone("l4b", key).await;
    }

    pub async fn save_objects(&self) {
        let mut objects = Vec::new();
        for namespace in ["kube-system", "shop", "infra"] {
            objects.push(self.admin.get("ns", namespace).await);
        }
        for kind in ["node", "svc", "l4b"] {
            for listed in self.admin.list(kind, "").await {
                let [namespace, name] =
                    ["namespace", "name"].map(|it| listed["metadata"][it].as_str().unwrap_or(""));
                // The items of a list lack their kind.
                if namespace != "default" {
                    objects.push(self.admin.get(kind, &format!("{namespace}/{name}")).await);
                }
            }
        }
        for object in &mut objects {
            let metadata = object["metadata"].as_object_mut().expect("metadata");
            metadata.remove("resourceVersion");
            metadata.remove("managedFields");
        }
        self.save_json("objects.json", &objects);
    }

    pub fn save_json(&self, name: &str, value: &impl Serialize) {
        self.save(name, format!("{:#}\n", json!(value)).as_bytes());
    }

    pub fn save(&self, name: &str, content: &[u8]) {
        let path = self.folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&self.folder))
            .and_then(|()| fs::write(&path, content))
            .unwrap_or_else(|error| panic!("write {}: {error}", path.display()));
    }
}

/// A Service of type LoadBalancer with one TCP port.
pub fn service(key: &str, port: u16, node_port: u16, annotations: Value) -> Value {
    let mut service = fixtures::service(key, &[port]);
    service["metadata"]["annotations"] = annotations;
    service["spec"]["ports"][0]["nodePort"] = node_port.into();
    service
}
