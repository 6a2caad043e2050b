//! A container registry on a network's gateway, from which the nodes can pull.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;
use tokio::net::TcpStream;

use crate::network::Network;
use crate::process::{self, Process};
use crate::scratch::Scratch;
use crate::wait::eventually;

pub struct Registry {
    _server: Process,
    scratch: Scratch,
}

impl Registry {
    pub fn address(network: &Network) -> SocketAddr {
        (network.gateway(), 5000).into()
    }

    pub async fn start(network: &Network) -> Self {
        let (scratch, address) = (Scratch::new("registry"), Self::address(network));
        let request = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out certificate \
             -subj /CN=registry -addext subjectAltName=IP:{}",
            address.ip()
        );
        let mut openssl = Command::new("openssl");
        openssl.args(request.split(' ')).current_dir(scratch.path());
        process::run(openssl, b"").await.success();
        let config = json!({
            "version": 0.1,
            "storage": {"filesystem": {"rootdirectory": scratch.join("data")}},
            "http": {"addr": address, "tls": {"certificate": "certificate", "key": "key"}},
        });
        let mut server = Command::new("docker-registry");
        server
            .arg("serve")
            .arg(scratch.write("config.yaml", config.to_string()));
        let server = Process::spawn(server.current_dir(scratch.path()), &scratch.join("log"));
        eventually("the registry", async || {
            Ok(TcpStream::connect(address).await?)
        })
        .await;
        Self {
            _server: server,
            scratch,
        }
    }

    /// For `SSL_CERT_FILE`.
    pub fn certificate(&self) -> PathBuf {
        self.scratch.join("certificate")
    }
}
