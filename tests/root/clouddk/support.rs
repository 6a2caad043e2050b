//! A Service on a machine, and both ends of real connections to it.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, ensure};
use mooring_e2e::bed::{Bed, Builder, CloudDk};
use mooring_e2e::clouddk::{Cloud, Server, SshKey};
use mooring_e2e::control_plane::{condition, fixtures};
use mooring_e2e::wait::eventually;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

pub const NODE: &str = "worker";
pub const PORT: u16 = 80;

/// One node, which Mooring has yet to initialise, and a cloud with machines.
pub async fn cluster() -> Builder<CloudDk> {
    cluster_with_key(SshKey::ed25519().await)
}

pub fn cluster_with_key(key: SshKey) -> Builder<CloudDk> {
    Bed::clouddk(env!("CARGO_BIN_EXE_mooring"), Cloud::with_machines(), key)
        .nodes(&[NODE])
        .uninitialized()
}

/// A new bed whose Service `web` is served by this machine.
pub async fn serve_web(annotations: Value) -> (Bed<CloudDk>, Server) {
    let bed = cluster().await.start().await;
    add_service(&bed, "web", annotations).await;
    let server = serving(&bed, "web").await;
    (bed, server)
}

/// Applies a Service, and serves its node port until the test ends.
pub async fn add_service(bed: &Bed<CloudDk>, name: &str, annotations: Value) -> SocketAddr {
    let mut service = fixtures::service(name, &[PORT]);
    service["metadata"]["annotations"] = annotations;
    let service = bed.admin.apply(&service).await;
    let port = serde_json::from_value(service["spec"]["ports"][0]["nodePort"].clone());
    let backend = SocketAddr::new(bed.node(NODE).into(), port.unwrap());
    let listener = TcpListener::bind(backend).await.unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(answer(stream));
        }
    });
    backend
}

/// Waits until the balancer is ready, and checks that the Service's address serves.
pub async fn serving(bed: &Bed<CloudDk>, name: &str) -> Server {
    let balancer = bed
        .admin
        .wait_for_condition("l4b", name, "Ready", true)
        .await;
    let server = bed
        .cloud
        .server(balancer["status"]["id"].as_str().unwrap())
        .unwrap();
    assert_eq!(
        bed.admin.wait_for_address(name).await,
        server.addresses[0].to_string()
    );
    eventually("traffic", async || {
        Client::connect(&server).await?.ask().await
    })
    .await;
    server
}

/// Waits until the cloud has exactly one ordered server.
pub async fn only_server(bed: &Bed<CloudDk>) -> Server {
    eventually("one server", async || {
        let mut servers = bed.cloud.ordered();
        ensure!(servers.len() == 1, "{} servers", servers.len());
        Ok(servers.remove(0))
    })
    .await
}

pub async fn wait_for_limit(bed: &Bed<CloudDk>, name: &str, server: &Server, limit: u32) {
    bed.admin
        .wait_for("l4b", name, "the new limit", |balancer| {
            balancer["status"]["settings"]["connectionLimit"] == limit
                && condition(balancer, "Synced")["status"] == "True"
        })
        .await;
    assert_eq!(info(server, "Maxconn").await, limit.to_string());
}

/// A field of the running HAProxy's `show info`.
pub async fn info(server: &Server, field: &str) -> String {
    let info = server.machine().ask_haproxy("show info").await;
    let value = info
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(": "));
    value
        .unwrap_or_else(|| panic!("no {field} in {info}"))
        .to_owned()
}

/// The ways to log in that the running sshd offers.
pub async fn login_methods(server: &Server) -> String {
    let ssh = "ssh -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null 127.0.0.1 true";
    eventually("sshd to answer", async || {
        let refusal = server.machine().run(ssh).await.stderr;
        let (_, methods) = refusal
            .split_once("Permission denied (")
            .context(refusal.clone())?;
        Ok(methods.trim().trim_end_matches(").").to_owned())
    })
    .await
}

/// Answers each line with the connection's PROXY header, or with `direct`.
async fn answer(stream: TcpStream) -> std::io::Result<()> {
    let mut lines = BufReader::new(stream).lines();
    let mut reply = "direct\n".to_owned();
    while let Some(line) = lines.next_line().await? {
        if line.starts_with("PROXY ") {
            reply = line + "\n";
        } else {
            lines.get_mut().write_all(reply.as_bytes()).await?;
        }
    }
    Ok(())
}

pub struct Client(BufReader<TcpStream>);

impl Client {
    pub async fn connect(server: &Server) -> anyhow::Result<Self> {
        let address: IpAddr = server.addresses[0];
        Ok(Self(BufReader::new(
            TcpStream::connect((address, PORT)).await?,
        )))
    }

    pub async fn ask(&mut self) -> anyhow::Result<String> {
        self.0.write_all(b"hello\n").await?;
        (&mut self.0).lines().next_line().await?.context("closed")
    }
}

pub async fn ask(server: &Server) -> String {
    Client::connect(server).await.unwrap().ask().await.unwrap()
}
