//! Moves sshd off a port that a listener wants.
//!
//! sshd opens a second port, a login tests it, the label records it, and only then does the first
//! port close. If this is interrupted at any step, the port in the label still works.

use std::{net::Ipv4Addr, time::Duration};

use tokio::{
    io::AsyncReadExt,
    net::TcpStream,
    time::{Instant, sleep, timeout},
};

use super::{
    machine::{Access, Machine, Step},
    ports::{FIRST_SPARE, Taken},
    ssh,
};
use crate::{
    model::Config,
    providers::{Error, Result},
};

const SET_PORTS: Step = Step::writing(
    "change sshd's ports",
    concat!(
        include_str!("scripts/set-ssh-ports.sh"),
        include_str!("scripts/reload-sshd.sh")
    ),
);
/// sshd applies a change a moment after its reload has ended.
const SETTLING_TIME: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(200);
const GREETING_DEADLINE: Duration = Duration::from_secs(2);

/// Finds sshd's port on a machine that has lost its label. If sshd has moved, port 22 leads to a
/// Service's pods, whose host key must never be taken for the machine's.
pub async fn find(address: Ipv4Addr) -> u16 {
    let mut greeting = [0; 4];
    let greet = async {
        let mut stream = TcpStream::connect((address, FIRST_SPARE)).await?;
        stream.read_exact(&mut greeting).await
    };
    let _ = timeout(GREETING_DEADLINE, greet).await;
    if greeting == *b"SSH-" {
        FIRST_SPARE
    } else {
        ssh::PORT
    }
}

/// Makes sshd listen on a spare port too. Returns that port, and a login through it.
pub async fn open_spare_port(
    machine: &Machine,
    access: &Access<'_>,
    config: &Config,
) -> Result<(u16, Machine)> {
    let failed = |why: &str| Error::Unknown(why.into());
    let taken = Taken::on(machine).await?;
    let taken = taken.ok_or_else(|| failed("the machine lacks ss: install iproute2"))?;
    let port = taken.spare(config);
    let port = port.ok_or_else(|| failed("no port is free"))?;
    if !taken.by_sshd(port) {
        let both = [access.port, port].map(|port| port.to_string());
        machine.run(&SET_PORTS, &[&both[0], &both[1]]).await?;
    }
    let (moved, deadline) = (access.through(port), Instant::now() + SETTLING_TIME);
    loop {
        match moved.log_in().await {
            Ok(machine) => return Ok((port, machine)),
            Err(Error::Busy(_)) if Instant::now() < deadline => sleep(POLL).await,
            Err(error) => {
                return Err(failed(&format!(
                    "{error}: let Mooring reach port {port} of the machine"
                )));
            }
        }
    }
}

/// Makes sshd give up any port that a listener wants, except `own`. Returns the ports that are
/// still taken.
pub async fn release_ports(machine: &Machine, own: u16, config: &Config) -> Result<Taken> {
    let in_the_way = |taken: &Taken| {
        let mut ports = config.listeners.iter().map(|listener| listener.port);
        ports.any(|port| port != own && taken.by_sshd(port))
    };
    let mut taken = Taken::on(machine).await?.unwrap_or_default();
    if in_the_way(&taken) {
        machine.run(&SET_PORTS, &[&own.to_string()]).await?;
    }
    let deadline = Instant::now() + SETTLING_TIME;
    while in_the_way(&taken) && Instant::now() < deadline {
        sleep(POLL).await;
        taken = Taken::on(machine).await?.unwrap_or_default();
    }
    Ok(taken)
}
