//! The choices that make a bed.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::PathBuf;

use serde_json::json;

use super::{Bed, Provider};
use crate::control_plane::{ControlPlane, Plane, fixtures};
use crate::mooring::Mooring;

enum PlaneKind {
    Reused,
    Fresh,
    Bare,
}

/// Unless told otherwise: a reused control plane, the initialised node `node-1`, and one Mooring
/// that holds no election, and deletes with no grace.
#[must_use]
pub struct Builder<P> {
    mooring: Mooring,
    cloud: P,
    plane: PlaneKind,
    controller_manager: bool,
    proxy: bool,
    nodes: Vec<String>,
    initialized: bool,
}

impl<P: Provider> Builder<P> {
    /// Tests pass `env!("CARGO_BIN_EXE_mooring")`.
    pub fn new(binary: impl Into<PathBuf>, cloud: P) -> Self {
        // A variable, since the released binaries lack the flag.
        let mooring = Mooring::new(binary).env("MOORING_DELETION_GRACE", "0s");
        Self {
            mooring: cloud.connect(mooring.flag("leader-elect", "false")),
            cloud,
            plane: PlaneKind::Reused,
            controller_manager: false,
            proxy: false,
            nodes: vec!["node-1".into()],
            initialized: true,
        }
    }

    /// A control plane that nothing has used, and that ends with the bed.
    pub fn fresh_plane(mut self) -> Self {
        self.plane = PlaneKind::Fresh;
        self
    }

    /// A fresh control plane without Mooring's CRD and roles.
    pub fn bare_plane(mut self) -> Self {
        self.plane = PlaneKind::Bare;
        self
    }

    /// Runs the garbage collector and the namespace controller.
    pub fn controller_manager(mut self) -> Self {
        self.controller_manager = true;
        self
    }

    /// Puts [`Bed::proxy`] between Mooring and the API server.
    pub fn behind_proxy(mut self) -> Self {
        self.proxy = true;
        self
    }

    /// Each gets a server in the cloud.
    pub fn nodes(mut self, names: &[&str]) -> Self {
        self.nodes = names.iter().map(|name| (*name).into()).collect();
        self
    }

    /// The nodes are as a kubelet registers them: tainted, with no provider ID and no address.
    pub fn uninitialized(mut self) -> Self {
        self.initialized = false;
        self
    }

    /// Mooring takes the Lease, as it does by default.
    pub fn leader_election(self) -> Self {
        self.mooring(|it| it.without_flag("leader-elect"))
    }

    /// A delete waits as long as it does by default.
    pub fn deletion_grace(self) -> Self {
        self.mooring(|it| it.without_env("MOORING_DELETION_GRACE"))
    }

    pub fn flag(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.mooring(|it| it.flag(name, value))
    }

    pub fn env(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.mooring(|it| it.env(name, value))
    }

    /// Any other change to how Mooring is run.
    pub fn mooring(mut self, change: impl FnOnce(Mooring) -> Mooring) -> Self {
        self.mooring = change(self.mooring);
        self
    }

    /// Prepares the cloud before Mooring first sees it.
    pub fn cloud(self, prepare: impl FnOnce(&P)) -> Self {
        prepare(&self.cloud);
        self
    }

    /// With Mooring running and ready.
    pub async fn start(self) -> Bed<P> {
        let mut bed = self.build().await;
        bed.mooring.start().await;
        bed
    }

    /// With Mooring not yet started.
    pub async fn build(self) -> Bed<P> {
        let mut plane = match self.plane {
            PlaneKind::Reused => Plane::take().await,
            PlaneKind::Fresh => ControlPlane::start().await.into(),
            PlaneKind::Bare => ControlPlane::start_bare().await.into(),
        };
        if self.controller_manager {
            plane.start_controller_manager();
        }
        let admin = plane.admin().await;
        let mut nodes = BTreeMap::new();
        for (number, name) in (1..).zip(self.nodes) {
            let address = self.cloud.new_node_address(number);
            let provider_id = self.cloud.add_node_server(&name, address);
            let mut node = fixtures::node(&name, address);
            if !self.initialized {
                node = fixtures::uninitialized_node(&name);
            } else if let Some(id) = provider_id {
                node["spec"] = json!({"providerID": id});
            }
            admin.apply(&node).await;
            nodes.insert(name, address);
        }
        let proxy = match self.proxy {
            true => Some(plane.fault_proxy().await),
            false => None,
        };
        let kubeconfig = match &proxy {
            Some(proxy) => proxy.kubeconfig(),
            None => plane.mooring_kubeconfig(),
        };
        Bed {
            mooring: self.mooring.kubeconfig(kubeconfig),
            proxy,
            cloud: self.cloud,
            admin,
            plane,
            nodes,
        }
    }
}
