//! Objects of the size and shape that a real cluster has.

use std::net::Ipv4Addr;

use mooring_e2e::control_plane::fixtures;
use serde_json::{Value, json};

/// The most that a kubelet reports by default.
const IMAGES: usize = 50;
const LONG_AGO: &str = "2026-01-01T00:00:00Z";
const CONDITIONS: [(&str, &str, &str); 5] = [
    ("NetworkUnavailable", "False", "CalicoIsUp"),
    ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
    ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
    ("PIDPressure", "False", "KubeletHasSufficientPID"),
    ("Ready", "True", "KubeletReady"),
];

pub fn node_name(index: usize) -> String {
    format!("node-{index:04}")
}

pub fn node_ip(index: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(0x0a00_0001 + index as u32)
}

pub fn service_name(index: usize) -> String {
    format!("service-{index:04}")
}

/// As a kubelet registers it: tainted, and with no images yet.
pub fn new_node(index: usize) -> Value {
    let name = node_name(index);
    let mut node = fixtures::uninitialized_node(&name);
    node["metadata"]["labels"] = json!({
        "beta.kubernetes.io/arch": "amd64",
        "beta.kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "node-role.kubernetes.io/worker": "",
        "example.com/pool": format!("pool-{}", index % 8),
        "example.com/rack": format!("rack-{}", index / 40),
    });
    node["metadata"]["annotations"] = json!({
        "node.alpha.kubernetes.io/ttl": "0",
        "projectcalico.org/IPv4Address": format!("{}/16", node_ip(index)),
        "volumes.kubernetes.io/controller-managed-attach-detach": "true",
    });
    let resources = json!({"cpu": "40", "ephemeral-storage": "459850824Ki", "hugepages-1Gi": "0",
        "hugepages-2Mi": "0", "memory": "32617584Ki", "pods": "110"});
    let status = &mut node["status"];
    status["capacity"] = resources.clone();
    status["allocatable"] = resources;
    status["conditions"] = conditions(LONG_AGO);
    status["daemonEndpoints"] = json!({"kubeletEndpoint": {"Port": 10250}});
    status["nodeInfo"] = json!({
        "architecture": "amd64",
        "bootID": format!("{index:036x}"),
        "containerRuntimeVersion": "containerd://2.1.4",
        "kernelVersion": "6.8.0-79-generic",
        "kubeletVersion": "v1.34.3",
        "machineID": format!("{index:032x}"),
        "operatingSystem": "linux",
        "osImage": "Ubuntu 24.04.3 LTS",
        "systemUUID": format!("{index:036x}"),
    });
    node
}

/// A node that was initialised long ago, on the dedicated server with this ID.
pub fn working_node(index: usize, server: &str) -> Value {
    let mut node = new_node(index);
    node["spec"] = json!({
        "providerID": format!("serverscom://dedicated-server/{server}"),
        "podCIDRs": [format!("{}/24", Ipv4Addr::from_bits(0x6440_0000 + 256 * index as u32))],
    });
    for (key, value) in [
        ("beta.kubernetes.io/instance-type", "dedicated-server"),
        ("node.kubernetes.io/instance-type", "dedicated-server"),
        ("failure-domain.beta.kubernetes.io/region", "AMS1"),
        ("topology.kubernetes.io/region", "AMS1"),
    ] {
        node["metadata"]["labels"][key] = value.into();
    }
    node["status"]["addresses"] = json!([
        {"type": "Hostname", "address": node_name(index)},
        {"type": "InternalIP", "address": node_ip(index)},
    ]);
    let image = |number: usize| {
        let name = format!("registry.example.com/platform/application-{number}");
        let names = [
            format!("{name}@sha256:{number:064x}"),
            format!("{name}:v1.{number}.0"),
        ];
        json!({"names": names, "sizeBytes": 100_000_000 + number})
    };
    node["status"]["images"] = (0..IMAGES).map(image).collect();
    node
}

pub fn conditions(heartbeat: &str) -> Value {
    let condition = |(kind, status, reason)| {
        json!({"type": kind, "status": status, "reason": reason,
            "message": "kubelet is posting the status of this node",
            "lastHeartbeatTime": heartbeat, "lastTransitionTime": LONG_AGO})
    };
    CONDITIONS.into_iter().map(condition).collect()
}

pub fn balanced_service(index: usize, max_nodes: Option<usize>) -> Value {
    let name = service_name(index);
    let mut service = fixtures::service(&name, &[80, 443]);
    service["spec"]["selector"] = json!({"app": name});
    service["metadata"]["labels"] = json!({
        "app.kubernetes.io/name": name,
        "app.kubernetes.io/managed-by": "Helm",
    });
    service["metadata"]["annotations"] = json!({
        "meta.helm.sh/release-name": name,
        "meta.helm.sh/release-namespace": "default",
    });
    if let Some(max) = max_nodes {
        service["metadata"]["annotations"]["mooring.dev/max-nodes"] = max.to_string().into();
    }
    service
}

/// Headless, which is all the same to Mooring: the API server takes minutes to give out 10,000 IPs.
pub fn internal_service(index: usize) -> Value {
    let mut service = balanced_service(index, None);
    service["spec"]["type"] = "ClusterIP".into();
    service["spec"]["clusterIP"] = "None".into();
    service
}

/// Three pods, spread over this many nodes.
pub fn endpoint_slice(index: usize, nodes: usize) -> Value {
    let name = service_name(index);
    let endpoint = |pod: usize| {
        json!({
            "addresses": [Ipv4Addr::from_bits(0x6440_0001 + pod as u32)],
            "conditions": {"ready": true, "serving": true, "terminating": false},
            "nodeName": node_name(pod % nodes),
            "targetRef": {"kind": "Pod", "namespace": "default", "name": format!("{name}-{pod}")},
        })
    };
    json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": format!("{name}-x7k2p"), "labels": {"kubernetes.io/service-name": name}},
        "addressType": "IPv4",
        "endpoints": (3 * index..3 * index + 3).map(endpoint).collect::<Value>(),
        "ports": [{"name": "tcp-80", "port": 80}, {"name": "tcp-443", "port": 443}],
    })
}
