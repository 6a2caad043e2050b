//! Rates of several paths, measured in turns, and Mooring's HAProxy beside a plain file.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures::future::join_all;
use mooring_e2e::wait::eventually;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::{FIRST_NODE_PORT, PORT, Site};
use crate::report::{Figure, Row, load};

/// Turns vary widely on a shared machine, so it takes this many to resolve a few percent.
pub const TURNS: usize = 45;
const TURN: Duration = Duration::from_secs(1);
/// iperf3's size. The clients share the cores, so smaller writes would slow the fastest path most.
static BLOCK: [u8; 128 << 10] = [0; 128 << 10];

/// A client sends it as its first byte.
#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    /// Each connection gets one byte.
    Connect,
    Download,
    Upload,
}

pub async fn beside_a_file_by_hand(binary: &str) -> Row {
    let site = Site::start(binary).await;
    let nodes = site.nodes.values();
    let backends: Vec<_> = nodes
        .map(|it| SocketAddr::from((*it, FIRST_NODE_PORT)))
        .collect();
    for address in &backends {
        let listener = TcpListener::bind(address).await.expect("listen");
        tokio::spawn(serve(listener));
    }
    let ours = SocketAddr::new(site.serve(&Site::service(0)).await, PORT);
    let hosts = &site.bed.cloud;
    let host = hosts.machine(hosts.holder(ours.ip()).await);
    let by_hand = SocketAddr::from((host.address(), PORT));
    let servers: String = (backends.iter().enumerate())
        .map(|(number, address)| format!("  server node{number} {address} check\n"))
        .collect();
    host.sh(&format!(
        "cat >/root/by-hand.cfg <<END
global
  maxconn 1000
defaults
  mode tcp
  timeout connect 5s
  timeout client 30s
  timeout server 60s
listen web
  bind {by_hand}
  balance roundrobin
{servers}END
systemd-run haproxy -W -f /root/by-hand.cfg"
    ))
    .await;
    eventually("the other HAProxy", async || {
        Ok(TcpStream::connect(by_hand).await?)
    })
    .await;

    let (connections, per_second) = compare([ours, by_hand], Work::Connect).await;
    let (throughput, bytes) = compare([ours, by_hand], Work::Download).await;
    let megabytes = bytes.map(|it| it / 1e6);
    Row {
        work: "a balancer beside a hand-written HAProxy file on the same host",
        figures: vec![
            Figure::amount("% fewer connections a second", connections, 5.0),
            Figure::amount("% less throughput", throughput, 5.0),
        ],
        note: format!(
            "The median of {TURNS} pairs of turns. Mooring's and the other's medians: {per_second:.0?} connections and {megabytes:.0?} MB a second; {}",
            load()
        ),
    }
}

/// By how many percent the first is slower, and the bytes a second of each.
async fn compare(addresses: [SocketAddr; 2], work: Work) -> (f64, [f64; 2]) {
    let rates = in_turns(addresses, work).await;
    (
        100.0 - median(percentages(&rates[0], &rates[1])),
        rates.map(median),
    )
}

/// The bytes a second of each address in each turn. They take turns at going first.
pub async fn in_turns<const N: usize>(addresses: [SocketAddr; N], work: Work) -> [Vec<f64>; N] {
    let clients = if work == Work::Connect { 16 } else { 4 };
    let mut rates = addresses.map(|_| Vec::new());
    for turn in 0..TURNS {
        for index in (0..N).map(|it| (it + turn) % N) {
            let began = Instant::now();
            let client = |_| tokio::spawn(transfer(addresses[index], work, began + TURN));
            let counts = join_all((0..clients).map(client)).await;
            let bytes: usize = counts
                .into_iter()
                .map(|it| it.expect("no failed request"))
                .sum();
            rates[index].push(bytes as f64 / began.elapsed().as_secs_f64());
        }
    }
    rates
}

/// Each of the first, in percent of the second's of the same turn.
pub fn percentages(first: &[f64], second: &[f64]) -> Vec<f64> {
    first
        .iter()
        .zip(second)
        .map(|(part, whole)| 100.0 * part / whole)
        .collect()
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// How many bytes went, over as many connections as it took.
async fn transfer(address: SocketAddr, work: Work, until: Instant) -> usize {
    let (mut buffer, mut total) = (vec![0; BLOCK.len()], 0);
    while Instant::now() < until {
        let mut stream = TcpStream::connect(address).await.expect("connect");
        stream.write_u8(work as u8).await.expect("write");
        while Instant::now() < until {
            let count = match work {
                Work::Upload => stream.write(&BLOCK).await,
                Work::Connect | Work::Download => stream.read(&mut buffer).await,
            };
            match count.expect("transfer") {
                0 => break,
                count => total += count,
            }
        }
    }
    total
}

pub async fn try_once(address: SocketAddr) -> anyhow::Result<u8> {
    let mut stream = timeout(TURN, TcpStream::connect(address)).await??;
    stream.write_u8(Work::Connect as u8).await?;
    Ok(timeout(TURN, stream.read_u8()).await??)
}

pub async fn serve(listener: TcpListener) {
    while let Ok((stream, _)) = listener.accept().await {
        tokio::spawn(answer(stream));
    }
}

async fn answer(mut stream: TcpStream) -> std::io::Result<()> {
    let work = stream.read_u8().await?;
    if work == Work::Connect as u8 {
        return stream.write_u8(0).await;
    }
    if work == Work::Upload as u8 {
        let mut buffer = vec![0; BLOCK.len()];
        while stream.read(&mut buffer).await? > 0 {}
        return Ok(());
    }
    loop {
        stream.write_all(&BLOCK).await?;
    }
}
