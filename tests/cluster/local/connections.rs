//! Both ends of real connections.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Context;
use mooring_e2e::wait::DEADLINE;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::timeout;

/// How long a backend takes over the request `slow`.
const SLOW: Duration = Duration::from_secs(4);

/// Answers each line with its name, and with the connection's PROXY header if there was one.
pub struct Backend(JoinHandle<()>);

impl Backend {
    pub fn start(name: &'static str, address: SocketAddr) -> Self {
        let listener = listen(address);
        Self(tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(answer(name, stream));
            }
        }))
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub fn listen(address: SocketAddr) -> TcpListener {
    let listener = std::net::TcpListener::bind(address).unwrap();
    listener.set_nonblocking(true).unwrap();
    TcpListener::from_std(listener).unwrap()
}

async fn answer(name: &str, stream: TcpStream) -> std::io::Result<()> {
    let mut lines = BufReader::new(stream).lines();
    let mut reply = format!("{name}\n");
    while let Some(line) = lines.next_line().await? {
        if line.starts_with("PROXY ") {
            reply = format!("{name} {line}\n");
            continue;
        }
        if line == "slow" {
            tokio::time::sleep(SLOW).await;
        }
        lines.get_mut().write_all(reply.as_bytes()).await?;
    }
    Ok(())
}

pub struct Client(pub BufReader<TcpStream>);

impl Client {
    pub async fn connect(address: SocketAddr) -> anyhow::Result<Self> {
        Self::connect_from(Ipv4Addr::LOCALHOST, address).await
    }

    pub async fn connect_from(source: Ipv4Addr, address: SocketAddr) -> anyhow::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((source, 0).into())?;
        Ok(Self(BufReader::new(socket.connect(address).await?)))
    }

    pub async fn send(&mut self, line: &str) -> anyhow::Result<()> {
        Ok(self.0.write_all(format!("{line}\n").as_bytes()).await?)
    }

    /// An error means that the connection was closed. Silence fails the test.
    pub async fn reply(&mut self) -> anyhow::Result<String> {
        let line = timeout(DEADLINE, (&mut self.0).lines().next_line()).await;
        line.expect("a reply, or the connection's end")?
            .context("closed")
    }

    pub async fn ask(&mut self) -> anyhow::Result<String> {
        self.send("who").await?;
        self.reply().await
    }
}

pub async fn ask(address: SocketAddr) -> anyhow::Result<String> {
    Client::connect(address).await?.ask().await
}

/// How many of `count` connections, made one after another, each backend gets.
pub async fn spread(address: SocketAddr, count: u32) -> anyhow::Result<BTreeMap<String, u32>> {
    let mut counts = BTreeMap::new();
    for _ in 0..count {
        let reply = ask(address).await?;
        let name = reply.split(' ').next().unwrap_or_default();
        *counts.entry(name.to_owned()).or_default() += 1;
    }
    Ok(counts)
}
