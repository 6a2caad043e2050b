//! A control plane costs more to start than most tests cost to run, so it passes from test to test.

use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::ensure;
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::fields::text;
use super::{ControlPlane, Objects};
use crate::wait::eventually;

/// Namespaces come last, since nothing here empties one that is being deleted.
const WIPED: [&str; 8] = [
    "l4b", "svc", "slice", "node", "quota", "lease", "events", "ns",
];

fn idle() -> MutexGuard<'static, Vec<ControlPlane>> {
    static IDLE: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One test's alone, for as long as it is held.
pub struct Plane {
    plane: Option<ControlPlane>,
    reusable: bool,
}

impl Plane {
    /// With the CRD and the roles. Earlier tests' Services, L4Balancers, EndpointSlices, Nodes,
    /// quotas, Leases, events and namespaces are gone.
    pub async fn take() -> Self {
        // Many starts at once would each take long enough to meet a deadline.
        static STARTS: Semaphore = Semaphore::const_new(2);
        let mut used = idle().pop();
        let mut turn = None;
        if used.is_none() {
            turn = STARTS.acquire().await.ok();
            used = idle().pop();
        }
        let plane = match used {
            Some(plane) => {
                wipe(&plane.admin().await).await;
                plane
            }
            None => ControlPlane::start().await,
        };
        drop(turn);
        Self {
            plane: Some(plane),
            reusable: true,
        }
    }

    /// It runs for as long as this test holds the plane.
    pub fn start_controller_manager(&mut self) {
        self.held().start_controller_manager();
    }

    /// For a change that no later test should inherit.
    pub fn alter(&mut self) -> &mut ControlPlane {
        self.reusable = false;
        self.held()
    }

    fn held(&mut self) -> &mut ControlPlane {
        self.plane.as_mut().expect("it is held until the drop")
    }
}

/// One that is not passed on.
impl From<ControlPlane> for Plane {
    fn from(plane: ControlPlane) -> Self {
        Self {
            plane: Some(plane),
            reusable: false,
        }
    }
}

impl Deref for Plane {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        self.plane.as_ref().expect("it is held until the drop")
    }
}

impl Drop for Plane {
    fn drop(&mut self) {
        if self.reusable && !std::thread::panicking() {
            self.held().controller_manager = None;
            idle().extend(self.plane.take());
        }
    }
}

/// Until a look finds nothing, since the last requests of a killed Mooring can land late.
async fn wipe(admin: &Objects) {
    eventually("the last test's objects to go", async || {
        let mut found = Vec::new();
        for kind in WIPED {
            let mut objects = admin.try_list(kind, "").await?;
            objects.retain(|object| !is_built_in(kind, text(&object["metadata"]["name"])));
            try_join_all(objects.iter().map(|object| purge(admin, kind, object))).await?;
            found.extend(objects.first().map(|_| kind));
        }
        ensure!(found.is_empty(), "{found:?}");
        Ok(())
    })
    .await;
}

fn is_built_in(kind: &str, name: &str) -> bool {
    match kind {
        "svc" | "slice" => name == "kubernetes",
        "lease" => name.starts_with("apiserver-"),
        "ns" => name == "default" || name.starts_with("kube-"),
        _ => false,
    }
}

async fn purge(admin: &Objects, kind: &str, object: &Value) -> kube::Result<()> {
    let metadata = &object["metadata"];
    let name = text(&metadata["name"]);
    let key = format!("{}/{name}", text(&metadata["namespace"]));
    if metadata["finalizers"].is_array() {
        let strip = json!({"metadata": {"finalizers": null}});
        admin.try_patch(kind, &key, &strip).await?;
    }
    if metadata["deletionTimestamp"].is_null() {
        admin.try_delete(kind, &key).await?;
    }
    if kind == "ns" {
        admin.try_finalize_namespace(name).await?;
    }
    Ok(())
}
