//! Mooring's HAProxy beside a plain file, on the same host and in turns.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures::future::join_all;
use mooring_e2e::wait::eventually;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{FIRST_NODE_PORT, PORT, Site};
use crate::report::{Figure, Row, load};

const TURNS: usize = 15;
const TURN: Duration = Duration::from_secs(1);
/// What a client sends, to get one byte or a stream with no end.
const SHORT: u8 = b's';
const ENDLESS: u8 = b'e';

pub async fn beside_a_file_by_hand(binary: &str) -> Row {
    let site = Site::start(binary).await;
    let nodes = site.nodes.values();
    let backends: Vec<_> = nodes
        .map(|it| SocketAddr::from((*it, FIRST_NODE_PORT)))
        .collect();
    for address in &backends {
        let listener = TcpListener::bind(address).await.expect("listen");
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(answer(stream));
            }
        });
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

    let (connections, per_second) = compare([ours, by_hand], SHORT, 16).await;
    let (throughput, bytes) = compare([ours, by_hand], ENDLESS, 4).await;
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
async fn compare(addresses: [SocketAddr; 2], request: u8, clients: usize) -> (f64, [f64; 2]) {
    let mut rates = [Vec::new(), Vec::new()];
    for turn in 0..TURNS {
        for index in [turn % 2, 1 - turn % 2] {
            let began = Instant::now();
            let client = |_| tokio::spawn(fetch(addresses[index], request, began + TURN));
            let counts = join_all((0..clients).map(client)).await;
            let bytes: usize = counts
                .into_iter()
                .map(|it| it.expect("no failed request"))
                .sum();
            rates[index].push(bytes as f64 / began.elapsed().as_secs_f64());
        }
    }
    let losses = rates[0]
        .iter()
        .zip(&rates[1])
        .map(|(ours, theirs)| 100.0 * (1.0 - ours / theirs));
    (median(losses.collect()), rates.map(median))
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// How many bytes came, over as many connections as it took.
async fn fetch(address: SocketAddr, request: u8, until: Instant) -> usize {
    let (mut buffer, mut total) = (vec![0; 1 << 16], 0);
    while Instant::now() < until {
        let mut stream = TcpStream::connect(address).await.expect("connect");
        stream.write_u8(request).await.expect("write");
        while Instant::now() < until {
            match stream.read(&mut buffer).await.expect("read") {
                0 => break,
                count => total += count,
            }
        }
    }
    total
}

async fn answer(mut stream: TcpStream) -> std::io::Result<()> {
    static BLOCK: [u8; 1 << 16] = [0; 1 << 16];
    if stream.read_u8().await? == SHORT {
        return stream.write_u8(0).await;
    }
    loop {
        stream.write_all(&BLOCK).await?;
    }
}
