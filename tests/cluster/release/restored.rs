//! A cluster as a release left it, with this build's CRD and roles, and no Mooring running.

use std::path::{Path, PathBuf};

use mooring_e2e::bed::{Bed, Builder, Provider};
use mooring_e2e::control_plane::fields::text;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub struct Restored<P> {
    pub bed: Bed<P>,
    pub folder: PathBuf,
    objects: Vec<Value>,
}

impl<P: Provider> Restored<P> {
    /// Mooring gets the release's arguments.
    pub async fn new(builder: Builder<P>, folder: PathBuf) -> Self {
        println!("upgrading from {}", folder.display());
        let arguments: Vec<String> = read(&folder.join("arguments.json"));
        let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
        let builder = builder.fresh_plane().nodes(&[]);
        let bed = builder.mooring(|it| it.args(&arguments)).build().await;
        let objects: Vec<Value> = read(&folder.join("objects.json"));
        bed.plane.restore(&objects).await;
        Self {
            bed,
            folder,
            objects,
        }
    }

    /// The object as the release left it.
    pub fn stored(&self, kind: &str, key: &str) -> &Value {
        let mut objects = self.objects.iter();
        (objects.find(|it| it["kind"] == kind && key_of(it) == key)).unwrap()
    }

    /// The keys of the L4Balancers that had an address.
    pub fn published(&self) -> Vec<String> {
        let balancers = self.objects.iter().filter(|it| it["kind"] == "L4Balancer");
        let published = balancers.filter(|it| it["status"]["addresses"].is_array());
        published.map(key_of).collect()
    }

    /// Whatever had an address has the same one, with the same ID, digests and finalizers.
    pub async fn assert_kept(&self) {
        let kept = |object: &Value| {
            let (metadata, status) = (&object["metadata"], &object["status"]);
            json!({
                "uid": metadata["uid"],
                "finalizers": metadata["finalizers"],
                "id": status["id"],
                "addresses": status["addresses"],
                "ingress": status["loadBalancer"]["ingress"][0]["ip"],
                "wish": status["progress"]["applied"]["wish"],
                "config": status["progress"]["applied"]["config"],
                "inEffect": status["progress"]["inEffect"],
            })
        };
        let mut compared = 0;
        for stored in &self.objects {
            let (before, key) = (kept(stored), key_of(stored));
            if before["addresses"].is_array() || before["ingress"].is_string() {
                let kind = text(&stored["kind"]);
                let mut now = kept(&self.bed.admin.get(kind, &key).await);
                // Its source ranges were on hold, and are sent now.
                if key == "shop/held" {
                    ["wish", "config"]
                        .iter()
                        .for_each(|it| now[it] = before[it].clone());
                }
                assert_eq!(now, before, "{kind} {key}");
                compared += 1;
            }
        }
        assert!(compared > 0);
    }

    /// Applies the object whose balancer was retained, and sees it get that balancer back.
    pub async fn assert_retained_is_regained(&self) {
        let retained: Value = read(&self.folder.join("retained.json"));
        let key = key_of(&self.bed.admin.apply(&retained["object"]).await);
        let regained = self
            .bed
            .admin
            .wait_for_condition("l4b", &key, "Synced", true)
            .await;
        for field in ["id", "addresses"] {
            assert_eq!(regained["status"][field], retained[field]);
        }
    }
}

pub fn read<T: DeserializeOwned>(path: &Path) -> T {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn key_of(object: &Value) -> String {
    let metadata = &object["metadata"];
    format!(
        "{}/{}",
        text(&metadata["namespace"]),
        text(&metadata["name"])
    )
}
