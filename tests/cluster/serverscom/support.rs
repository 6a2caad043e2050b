//! What these tests apply, and how they read the cloud's balancers.

pub use mooring_e2e::bed::serverscom::{backends, path};
pub use mooring_e2e::control_plane::fields::*;
use mooring_e2e::control_plane::fixtures;
use mooring_e2e::serverscom::Server;
use serde_json::Value;

pub(crate) use crate::MOORING;

pub type Bed = mooring_e2e::bed::Bed<Server>;

pub const FINALIZER: &str = "mooring.dev/cleanup";
pub const UPSTREAM_FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
/// The address of `node-1`.
pub const NODE_IP: &str = "10.0.0.1";

/// A Service on port 80.
pub fn service(key: &str, annotations: Value) -> Value {
    let mut service = fixtures::service(key, &[80]);
    service["metadata"]["annotations"] = annotations;
    service
}

/// A Service on port 80, with these fields in its spec.
pub fn service_with(key: &str, fields: Value) -> Value {
    let mut service = fixtures::service(key, &[80]);
    for (name, value) in fields.as_object().unwrap() {
        service["spec"][name] = value.clone();
    }
    service
}

pub fn first_upstream(balancer: &Value) -> &Value {
    &balancer["upstream_zones"][0]["upstreams"][0]
}

pub fn is_parked(balancer: &Value) -> bool {
    backends(balancer).len() == 1 && first_upstream(balancer)["port"] == 1
}

#[track_caller]
pub fn assert_same(before: &Value, after: &Value) {
    for field in ["id", "external_addresses"] {
        assert_eq!(before[field], after[field]);
    }
}
