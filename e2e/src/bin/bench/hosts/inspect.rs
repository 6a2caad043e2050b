//! What runs on a host, read from outside it, so that looking adds no process there.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Result, ensure};
use mooring_e2e::machine::Machine;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::PORT;

/// What a running HAProxy does with a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Server {
    /// It is healthy, and gets new connections.
    InUse,
    /// It is in the pool, and gets none.
    Idle,
    /// It has left the pool, though its connections may go on.
    Absent,
}

pub async fn server(host: &Machine, balancer_id: &str, node: Ipv4Addr) -> Result<Server> {
    let socket = host.file(&format!("run/mooring/haproxy/{balancer_id}.sock"))?;
    let command = format!("show servers state tcp-{PORT}\n");
    let mut reply = String::new();
    let exchange = async {
        let mut stream = UnixStream::connect(socket).await?;
        stream.write_all(command.as_bytes()).await?;
        stream.read_to_string(&mut reply).await
    };
    timeout(Duration::from_secs(5), exchange).await??;
    ensure!(reply.contains("srv_op_state"), "HAProxy says {reply:?}");

    let node = node.to_string();
    for line in reply.lines() {
        // The address, the operational state, the administrative state, and the weight.
        let fields: Vec<_> = line.split(' ').skip(4).take(4).collect();
        match fields[..] {
            [address, "2", "0", weight] if address == node && weight != "0" => {
                return Ok(Server::InUse);
            }
            [address, _, "0", _] if address == node => return Ok(Server::Idle),
            _ => {}
        }
    }
    Ok(Server::Absent)
}

/// This file of `/proc/PID`, for each process that has not ended meanwhile.
fn of_each_process(host: &Machine, file: &str) -> Vec<String> {
    let read = |pid| std::fs::read_to_string(format!("/proc/{pid}/{file}")).ok();
    host.pids().into_iter().filter_map(read).collect()
}

pub fn haproxy_processes(host: &Machine) -> usize {
    let names = of_each_process(host, "comm");
    names.iter().filter(|it| it.trim() == "haproxy").count()
}

/// The proportional set sizes of all of its processes.
pub fn memory_mib(host: &Machine) -> f64 {
    let kib = |rollup: &String| {
        let value = rollup.lines().find_map(|line| line.strip_prefix("Pss:"))?;
        value.split_whitespace().next()?.parse::<f64>().ok()
    };
    let rollups = of_each_process(host, "smaps_rollup");
    let total: f64 = rollups.iter().filter_map(kib).sum();
    assert!(total > 0.0, "no process shows its memory");
    total / 1024.0
}
