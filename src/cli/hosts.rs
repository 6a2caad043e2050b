//! `mooring hosts`: the machines of the `hosts` provider, with no cluster.

use std::{
    io::{self, IsTerminal},
    net::IpAddr,
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::{
    flags::{Flags, HostAction, Hosts, Output},
    output::{self, count},
};
use crate::{
    api::objects::Key,
    providers::{
        Setup,
        credential::Environment,
        hosts::admin::{Admin, HostState, Overview},
        http::Network,
    },
    runtime::fence::Fence,
};

/// Hosts agree on the active one within seconds, but a host that has just booted needs longer.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const POLL_PERIOD: Duration = Duration::from_millis(500);

pub async fn run(flags: &Flags, request: &Hosts) -> Result<ExitCode> {
    let admin = Admin::connect(&Setup {
        options: flags.provider.clone(),
        environment: Environment::of_process(),
        transport: Arc::new(Network::new()?),
        fence: Fence::open(),
    })?;
    match &request.action {
        None => list(&admin, request.output).await,
        Some(HostAction::Standby { host, yes }) => standby(&admin, *host, *yes).await,
        Some(HostAction::Resume { host }) => resume(&admin, *host).await,
        Some(HostAction::Connections { balancer }) => {
            connections(&admin, balancer, request.output).await
        }
        Some(HostAction::Clean { host, force }) => {
            admin.clean(*host, *force).await?;
            output::print(&[format!(
                "Host {host} is clean, but for the packages. A Mooring that still lists it sets it up again."
            )])
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

async fn list(admin: &Admin, format: Output) -> Result<()> {
    let overview = admin.overview().await?;
    match format {
        Output::Json => print_json(&overview)?,
        Output::Text => output::print(&describe(&overview))?,
    }
    ensure!(
        overview.hosts.iter().any(|it| it.reachable),
        "no host answers"
    );
    Ok(())
}

fn describe(Overview { hosts, pools }: &Overview) -> Vec<String> {
    let heading = [
        "HOST",
        "ROLE",
        "STATE",
        "CONNECTIONS",
        "HAPROXY",
        "KEEPALIVED",
        "KERNEL",
    ];
    let rows = hosts.iter().map(|host| {
        let version = |program| {
            host.versions
                .get(program)
                .map_or("-", String::as_str)
                .into()
        };
        let role = match (host.active, host.set_up) {
            (true, _) => "active",
            (false, true) => "backup",
            (false, false) => "-",
        };
        [
            host.address.to_string(),
            role.into(),
            state(host),
            host.connections.map_or("-".into(), |it| it.to_string()),
            version("haproxy"),
            version("keepalived"),
            version("kernel"),
        ]
    });
    let mut lines = output::table(heading, rows);
    for HostState {
        address,
        problems,
        updates_wait_for,
        ..
    } in hosts
    {
        lines.extend(problems.iter().map(|it| format!("{address}: {it}")));
        let updates = updates_wait_for.iter();
        lines.extend(updates.map(|it| format!("{address}: an update waits for a {it}")));
    }
    if !pools.is_empty() {
        let rows = pools.iter().map(|it| {
            let [used, reserved, foreign] =
                [it.used, it.reserved, it.foreign].map(|it| it.to_string());
            [
                it.name.clone(),
                it.family.to_string(),
                used,
                reserved,
                foreign,
                it.free.to_string(),
            ]
        });
        lines.push(String::new());
        lines.extend(output::table(
            ["POOL", "FAMILY", "USED", "RESERVED", "FOREIGN", "FREE"],
            rows,
        ));
    }
    lines
}

fn state(host: &HostState) -> String {
    let words = [
        (!host.current, "outdated"),
        (!host.can_take_over, "unfit"),
        (host.on_standby, "standby"),
    ];
    let words: Vec<_> = (words.iter().filter(|it| it.0).map(|it| it.1)).collect();
    match (host.reachable, host.set_up, &words[..]) {
        (false, ..) => "unreachable".into(),
        (_, false, _) => "empty".into(),
        (.., []) => "ready".into(),
        _ => words.join(","),
    }
}

fn find(overview: &Overview, address: IpAddr) -> Result<&HostState> {
    let host = overview.hosts.iter().find(|it| it.address == address);
    let host = host.with_context(|| format!("host {address} is not in --hosts-machines"))?;
    ensure!(
        host.reachable,
        "host {address}: {}",
        host.problems.join("; ")
    );
    Ok(host)
}

async fn standby(admin: &Admin, address: IpAddr, yes: bool) -> Result<()> {
    let before = admin.overview().await?;
    let host = find(&before, address)?;
    let is_ready = |it: &&HostState| it.address != address && it.current && it.can_take_over;
    ensure!(
        !host.active || before.hosts.iter().any(|it| is_ready(&it)),
        "host {address} is active, and no other host is ready to take over, so nothing was changed: see mooring hosts"
    );
    let open = host.connections.map(usize::try_from).transpose()?;
    let ending = open.map_or("its open connections".into(), |it| {
        count(it, "open connection")
    });
    output::print(&[match host.active {
        true => format!("Host {address} is active: {ending} will end."),
        false => format!("Host {address} is not active, so no connection will end."),
    }])?;
    if host.active && open != Some(0) && !yes && io::stdin().is_terminal() {
        output::print(&["Type yes to go on:"])?;
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(
            answer.trim().eq_ignore_ascii_case("yes"),
            "the answer was not yes, so nothing was changed"
        );
    }
    admin.set_standby(address, true).await?;
    let successor = |overview: &Overview| {
        let mut active = overview.hosts.iter().filter(|it| it.active);
        let (first, second) = (active.next()?, active.next());
        (first.address != address && first.current && second.is_none()).then_some(first.address)
    };
    let Some(other) = wait_for(admin, successor).await? else {
        bail!(
            "host {address} is on standby, but no other host that is current has taken over, so do not stop it: see mooring hosts"
        );
    };
    output::print(&[format!(
        "Host {address} is on standby, and host {other} is active."
    )])
}

async fn resume(admin: &Admin, address: IpAddr) -> Result<()> {
    let answers = |it: &Overview| find(it, address).ok().map(drop);
    if wait_for(admin, answers).await?.is_none() {
        find(&admin.overview().await?, address)?;
    }
    admin.set_standby(address, false).await?;
    let is_ready = |it: &Overview| {
        find(it, address)
            .ok()
            .filter(|it| it.can_take_over && it.current)
            .map(drop)
    };
    ensure!(
        wait_for(admin, is_ready).await?.is_some(),
        "host {address} is no longer on standby, but it is not ready to take over: see mooring hosts"
    );
    output::print(&[format!("Host {address} is ready to take over.")])
}

/// `None` if the time runs out.
async fn wait_for<T>(admin: &Admin, test: impl Fn(&Overview) -> Option<T>) -> Result<Option<T>> {
    let deadline = Instant::now() + LONGEST_WAIT;
    loop {
        let found = test(&admin.overview().await?);
        if found.is_some() || Instant::now() >= deadline {
            return Ok(found);
        }
        sleep(POLL_PERIOD).await;
    }
}

async fn connections(admin: &Admin, balancer: &Key, format: Output) -> Result<()> {
    let connections = admin.connections(balancer).await?;
    if format == Output::Json {
        return print_json(&connections);
    }
    let rows = connections.iter().map(|it| {
        let node = it.node.map_or("-".into(), |it| it.to_string());
        [
            it.protocol.clone(),
            it.client.to_string(),
            it.listener.to_string(),
            node,
        ]
    });
    output::print(&output::table(
        ["PROTOCOL", "CLIENT", "LISTENER", "NODE"],
        rows,
    ))
}

fn print_json(value: &impl Serialize) -> Result<()> {
    output::print_document(&(serde_json::to_string_pretty(value)? + "\n")).map(drop)
}
