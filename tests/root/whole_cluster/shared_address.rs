//! A client in a pod, and three Services behind one address, with kube-proxy between them.

use std::net::Ipv4Addr;

use anyhow::ensure;
use mooring_e2e::cluster::{Cluster, WORKLOAD_IMAGE};
use mooring_e2e::control_plane::{Objects, fixtures};
use mooring_e2e::mooring::Mooring;
use mooring_e2e::network::Network;
use mooring_e2e::repository_path;
use mooring_e2e::serverscom::{DataPlane, HostType, Simulator};
use mooring_e2e::wait::eventually;
use serde_json::json;

use super::shop::Client;
use super::{is_ready, text};

const IP_MODE: &str = "mooring.dev/ip-mode";
/// The client pod takes the test's connections this far above the port that it then connects to.
const RELAY: u16 = 10_000;
/// Each Service's name, its own port, and its listener's port.
const SERVICES: [(&str, u16, u16); 3] = [("a", 80, 8080), ("b", 80, 80), ("c", 8080, 9090)];

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_pod_reaches_the_right_service_on_every_port_of_a_shared_address() {
    let network = Network::create();
    let cloud = Simulator::default().serve();
    let _data_plane = DataPlane::start(&cloud, &network).await;
    let cluster = Cluster::start(&network, &["node-a"]).await;
    let admin = cluster.admin().await;
    cloud.add_host(HostType::Dedicated, "node-a", cluster.nodes[0].address());
    let crds = repository_path("crds");
    let apply = ["apply", "--server-side", "-f", crds.to_str().unwrap()];
    cluster.kubectl(&apply).await;
    let established = ["wait", "--for=condition=Established", "crd", "--all"];
    cluster.kubectl(&established).await;
    let _mooring = Mooring::new(env!("CARGO_BIN_EXE_mooring"))
        .serverscom(&cloud)
        .kubeconfig(cluster.kubeconfig())
        .flag("leader-elect", "false")
        .started()
        .await;
    cluster.install_network_plugin();

    let address = share_an_address(&admin).await;
    let relays = SERVICES.map(|(_, _, port)| {
        format!(
            "server {{ listen {}; proxy_pass {address}:{port}; }}",
            RELAY + port
        )
    });
    let pod = Client {
        address: network.gateway(),
        balancer: run_nginx(&admin, "client", &relays.concat()).await,
    };
    let reaches = async |port: u16, name: &str| {
        eventually(&format!("port {port} to lead to {name}"), async || {
            // Among Services that claim one port, kube-proxy may choose anew at any time.
            for _ in 0..10 {
                let answer = pod.ask(RELAY + port).await?;
                ensure!(answer == name, "the answer {answer:?}");
            }
            Ok(())
        })
        .await;
    };

    // Under `VIP`, `c` takes the port of `a`. So kube-proxy is in the path, and has seen the address.
    admin.annotate("svc", "c", IP_MODE, Some("VIP")).await;
    reaches(8080, "c").await;
    admin.annotate("svc", "c", IP_MODE, None).await;
    for (name, _, port) in SERVICES {
        reaches(port, name).await;
    }
}

/// Each Service answers with its name.
async fn share_an_address(admin: &Objects) -> String {
    let (mut servers, mut listeners) = (String::new(), Vec::new());
    for (target, (name, own, port)) in (7000..).zip(SERVICES) {
        let mut service = fixtures::service(name, &[own]);
        service["metadata"]["annotations"] = json!({"mooring.dev/balancer": "edge"});
        service["spec"]["selector"] = json!({"app": "servers"});
        service["spec"]["ports"][0]["targetPort"] = target.into();
        admin.apply(&service).await;
        servers += &format!("server {{ listen {target}; return {name}; }}");
        let service = json!({"name": name, "port": own});
        listeners.push(json!({"port": port, "protocol": "TCP", "service": service}));
    }
    let edge = fixtures::l4balancer("edge", json!({"listeners": listeners}));
    admin.apply(&edge).await;
    run_nginx(admin, "servers", &servers).await;
    let address = admin.wait_for_address("a").await;
    for name in ["b", "c"] {
        assert_eq!(admin.wait_for_address(name).await, address);
    }
    address
}

/// Returns the pod's address.
async fn run_nginx(admin: &Objects, name: &str, servers: &str) -> Ipv4Addr {
    let config = format!(
        "load_module /usr/lib/nginx/modules/ngx_stream_module.so;
        daemon off; master_process off; pid /scratch/pid; error_log stderr; events {{}}
        stream {{ {servers} }}"
    );
    let metadata = json!({"name": name, "namespace": "default", "labels": {"app": name}});
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"nginx.conf": config}});
    admin.apply(&map).await;
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {
        "securityContext": {"runAsUser": 1000},
        "containers": [{
            "name": name,
            "image": WORKLOAD_IMAGE,
            "command": ["/usr/sbin/nginx", "-e", "stderr", "-c", "/config/nginx.conf"],
            "volumeMounts": [
                {"name": "config", "mountPath": "/config"},
                {"name": "scratch", "mountPath": "/scratch"},
            ],
        }],
        "volumes": [{"name": "config", "configMap": {"name": name}}, {"name": "scratch", "emptyDir": {}}],
    }});
    // A pod is refused until its namespace has a ServiceAccount.
    eventually("the pod to be admitted", async || {
        Ok(admin.try_apply(&pod).await?)
    })
    .await;
    let pod = admin.wait_for("pod", name, "ready", is_ready).await;
    text(&pod["status"]["podIP"]).parse().unwrap()
}
