//! A company's proxy, on loopback: HTTP CONNECT and SOCKS5 on one port. Every name leads to
//! loopback, so a name under `.invalid` is reachable through it alone.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// What CONNECT wants, as it is written in a URL.
pub const LOGIN: &str = "me:p%40ssword";
const DECODED_LOGIN: &str = "me:p@ssword";

type Client = BufReader<TcpStream>;

pub struct ForwardProxy {
    pub address: SocketAddr,
    targets: Arc<Mutex<Vec<String>>>,
    _listener: JoinSet<()>,
}

impl ForwardProxy {
    pub async fn start() -> Self {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let address = socket.local_addr().unwrap();
        let targets = Arc::<Mutex<Vec<String>>>::default();
        let (mut listener, seen) = (JoinSet::new(), targets.clone());
        listener.spawn(async move {
            let mut tunnels = JoinSet::new();
            while let Ok((client, _)) = socket.accept().await {
                tunnels.spawn(tunnel(BufReader::new(client), seen.clone()));
            }
        });
        Self {
            address,
            targets,
            _listener: listener,
        }
    }

    /// The hosts that clients were let through to.
    pub fn hosts(&self) -> Vec<String> {
        let mut hosts = self.targets.lock().unwrap().clone();
        hosts.sort();
        hosts.dedup();
        hosts
    }
}

async fn tunnel(mut client: Client, seen: Arc<Mutex<Vec<String>>>) -> anyhow::Result<()> {
    let (host, port) = match client.fill_buf().await?.first() {
        Some(5) => socks(&mut client).await?,
        _ => connect(&mut client).await?,
    };
    seen.lock().unwrap().push(host);
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}

async fn connect(client: &mut Client) -> anyhow::Result<(String, u16)> {
    let mut head = String::new();
    while client.read_line(&mut head).await? > 2 {}
    let admitted = head.contains(&BASE64_STANDARD.encode(DECODED_LOGIN));
    let status = if admitted { "200 OK" } else { "407 Who" };
    let reply = format!("HTTP/1.1 {status}\r\n\r\n");
    client.write_all(reply.as_bytes()).await?;
    ensure!(admitted);
    let target = head.split(' ').nth(1).and_then(|it| it.rsplit_once(':'));
    let (host, port) = target.context("no target")?;
    Ok((host.into(), port.parse()?))
}

async fn socks(client: &mut Client) -> anyhow::Result<(String, u16)> {
    client.read_u8().await?;
    counted(client).await?;
    client.write_all(&[5, 0]).await?;
    let by_name = [5, 1, 0, 3];
    ensure!(client.read_u32().await?.to_be_bytes() == by_name);
    let target = (
        String::from_utf8(counted(client).await?)?,
        client.read_u16().await?,
    );
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(target)
}

async fn counted(client: &mut Client) -> anyhow::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}
