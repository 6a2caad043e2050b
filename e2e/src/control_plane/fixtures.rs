//! Plain objects for tests to adjust and apply. A key is `NAMESPACE/NAME`, or a name in `default`.

use std::fmt::Display;

use serde_json::{Value, json};

pub const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// A Ready node that needs no initialisation.
pub fn node(name: &str, internal_ip: impl Display) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {
            "addresses": [{"type": "InternalIP", "address": internal_ip.to_string()}],
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    })
}

/// A node as a kubelet with `--cloud-provider=external` registers it.
pub fn uninitialized_node(name: &str) -> Value {
    let mut node = node(name, "");
    node["spec"] =
        json!({"taints": [{"key": UNINITIALIZED_TAINT, "value": "true", "effect": "NoSchedule"}]});
    node["status"]["addresses"] = json!([{"type": "Hostname", "address": name}]);
    node
}

/// A Service of type LoadBalancer with these TCP ports. It has no selector, so it misses no pods.
pub fn service(key: &str, ports: &[u16]) -> Value {
    let metadata = metadata(key);
    let ports: Vec<_> = ports
        .iter()
        .map(|port| json!({"name": format!("tcp-{port}"), "port": port, "protocol": "TCP"}))
        .collect();
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "spec": {"type": "LoadBalancer", "ports": ports},
        "metadata": metadata,
    })
}

pub fn l4balancer(key: &str, spec: Value) -> Value {
    json!({"apiVersion": "mooring.dev/v1alpha1", "kind": "L4Balancer", "metadata": metadata(key), "spec": spec})
}

fn metadata(key: &str) -> Value {
    let (namespace, name) = super::objects::split(key);
    json!({"namespace": namespace, "name": name})
}

/// The EndpointSlice of a Service that has one ready pod.
pub fn ready_pod(namespace: &str, service: &str) -> Value {
    let labels = json!({"kubernetes.io/service-name": service});
    json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"namespace": namespace, "name": service, "labels": labels},
        "addressType": "IPv4",
        "endpoints": [{"addresses": ["10.244.0.1"], "conditions": {"ready": true}}],
    })
}
