//! An application behind a balancer, and its clients outside the cluster.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::ensure;
use mooring_e2e::cluster::WORKLOAD_IMAGE;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpSocket, UdpSocket};
use tokio::time::timeout;

pub const NAME_PORT: u16 = 80;
pub const PROXY_PORT: u16 = 81;
pub const UDP_PORT: u16 = 53;

/// A pod answers with its name, or with the client address in the PROXY header.
const NGINX: &str = "
    load_module /usr/lib/nginx/modules/ngx_stream_module.so;
    daemon off; master_process off; pid /scratch/pid; error_log stderr; events {}
    stream {
        server { listen 8080; listen 8053 udp; return $hostname; }
        server { listen 8081 proxy_protocol; return $proxy_protocol_addr; }
    }";

pub fn objects() -> [Value; 3] {
    let metadata = json!({"name": "shop", "namespace": "default"});
    let pod = json!({
        "securityContext": {"runAsUser": 1000},
        "containers": [{
            "name": "shop",
            "image": WORKLOAD_IMAGE,
            "command": ["/usr/sbin/nginx", "-e", "stderr", "-c", "/config/nginx.conf"],
            "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5},
            "lifecycle": {"preStop": {"sleep": {"seconds": 4}}},
            "volumeMounts": [
                {"name": "config", "mountPath": "/config"},
                {"name": "scratch", "mountPath": "/scratch"},
            ],
        }],
        "volumes": [{"name": "config", "configMap": {"name": "shop"}}, {"name": "scratch", "emptyDir": {}}],
        "topologySpreadConstraints": [{
            "topologyKey": "kubernetes.io/hostname",
            "maxSkew": 1,
            "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": "Honor",
            "labelSelector": {"matchLabels": {"app": "shop"}},
            "matchLabelKeys": ["pod-template-hash"],
        }],
    });
    [
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"nginx.conf": NGINX}}),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {
            "replicas": 2,
            "strategy": {"rollingUpdate": {"maxSurge": 2, "maxUnavailable": 0}},
            "selector": {"matchLabels": {"app": "shop"}},
            "template": {"metadata": {"labels": {"app": "shop"}}, "spec": pod},
        }}),
        service("shop"),
    ]
}

pub fn service(name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "namespace": "default", "annotations": {"mooring.dev/proxy-protocol-ports": "81"}},
        "spec": {"type": "LoadBalancer", "selector": {"app": "shop"}, "ports": [
            {"name": "name", "port": NAME_PORT, "targetPort": 8080},
            {"name": "proxy", "port": PROXY_PORT, "targetPort": 8081},
            {"name": "udp", "port": UDP_PORT, "targetPort": 8053, "protocol": "UDP"},
        ]},
    })
}

#[derive(Clone, Copy)]
pub struct Client {
    pub address: Ipv4Addr,
    pub balancer: Ipv4Addr,
}

impl Client {
    pub async fn ask(self, port: u16) -> anyhow::Result<String> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((self.address, 0).into())?;
        let exchange = async {
            let mut stream = socket
                .connect(SocketAddr::from((self.balancer, port)))
                .await?;
            let mut answer = String::new();
            stream.read_to_string(&mut answer).await?;
            Ok(answer)
        };
        timeout(Duration::from_secs(10), exchange).await?
    }

    pub async fn ask_for_a_pod(self) -> anyhow::Result<String> {
        let answer = self.ask(NAME_PORT).await?;
        ensure!(answer.starts_with("shop-"), "the answer {answer:?}");
        Ok(answer)
    }

    pub async fn ask_over_udp(self) -> anyhow::Result<String> {
        let socket = UdpSocket::bind((self.address, 0)).await?;
        socket.connect((self.balancer, UDP_PORT)).await?;
        socket.send(b"?").await?;
        let mut answer = Vec::with_capacity(512);
        timeout(Duration::from_secs(2), socket.recv_buf(&mut answer)).await??;
        Ok(String::from_utf8(answer)?)
    }
}
