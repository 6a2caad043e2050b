//! Tests with the kinds of account and machine that exist in practice.

pub mod contract;
mod golden;

use std::{net::Ipv4Addr, rc::Rc, sync::Arc, time::Duration};

use anyhow::Result;
use futures::future::try_join_all;
use http::Method;
use mooring_e2e::clouddk::{Cloud, Fault, Machine, Paging};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use self::contract::account;
use crate::{
    model::{Mark, Order, Protocol},
    providers::{
        Priority::Change,
        steps::{Steps, Tracked},
        tests::contract::Account,
    },
};

const SOCKET: &str = "systemctl disable ssh.service; systemctl enable ssh.socket";
/// As Debian 11 has it: an sshd for each connection, and no service to reload.
const SOCKET_FOR_EACH_CONNECTION: &str = r"
sed -i s/Accept=no/Accept=yes/ /lib/systemd/system/ssh.socket
printf '[Service]\nExecStart=-/usr/sbin/sshd -i\nStandardInput=socket\nRuntimeDirectory=sshd\nRuntimeDirectoryPreserve=yes\n' >/lib/systemd/system/ssh@.service
systemctl disable ssh.service; systemctl enable ssh.socket";
const BACKEND: &str = "SSH-2.0-backend";

#[tokio::test]
async fn machines_that_are_wanted_at_once_are_ordered_in_turn() -> Result<()> {
    let cloud = Rc::new(Cloud::start());
    cloud.configure(|config| config.action_time = Duration::from_millis(100));
    let account = account(cloud.clone(), Ipv4Addr::LOCALHOST).await;
    let steps = account.connect()?;
    let orders = ["a", "b", "c", "d", "e"].map(|name| account.order(name));
    let made = try_join_all(orders.iter().map(|it| steps.balancers.create(it))).await?;
    assert_eq!((cloud.ordered().len(), cloud.count(Method::POST)), (5, 5));
    try_join_all(made.iter().map(|it| steps.balancers.delete(&it.balancer))).await?;
    assert_eq!((cloud.ordered().len(), cloud.count(Method::DELETE)), (0, 5));
    Ok(())
}

#[tokio::test]
async fn a_list_that_changed_while_it_was_read_is_read_again() -> Result<()> {
    let cloud = Rc::new(Cloud::start());
    cloud.configure(|config| config.paging = Paging::RepeatsLastPage);
    let account = account(cloud.clone(), Ipv4Addr::LOCALHOST).await;
    cloud.add_server("second", Ipv4Addr::LOCALHOST);
    // The first reply lacks a server that the later ones have.
    let mut first = true;
    cloud.inject(Fault::SkipEntry, move |_| std::mem::take(&mut first));
    let servers = (account.driver.connect)(&account.setup)?.servers.unwrap();
    assert_eq!(servers.list(Change).await?.items.len(), 2);
    Ok(())
}

/// One machine that has booted, and that Mooring has yet to log in to.
struct Bed {
    account: Account,
    steps: Steps,
    web: Tracked,
    machine: Arc<Machine>,
}

impl Bed {
    async fn new(first_boot: &str) -> Result<Self> {
        let cloud = Rc::new(Cloud::with_machines());
        cloud.configure(|config| config.first_boot = first_boot.into());
        let account = account(cloud.clone(), cloud.node_address()).await;
        let steps = account.connect()?;
        Ok(Self {
            web: steps.create(&account.order("web")).await?,
            machine: cloud.ordered()[0].machine(),
            account,
            steps,
        })
    }

    /// Each port leads to a backend that greets as an SSH server would.
    async fn order(&self, ports: &[u16]) -> Result<Order> {
        let mut listener = self.account.listener(Protocol::Tcp);
        let backend = TcpListener::bind(listener.backends[0].socket()).await?;
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = backend.accept().await {
                let _ = stream.write_all(format!("{BACKEND}\n").as_bytes()).await;
            }
        });
        let mut order = self.account.order("web");
        let on_port = |port: &u16| {
            listener.port = *port;
            listener.clone()
        };
        order.config.listeners = ports.iter().map(on_port).collect();
        Ok(order)
    }

    /// Set-up ends with nothing left to do, and each port reaches the backend.
    async fn assert_serves(&mut self, ports: &[u16]) -> Result<()> {
        let order = self.order(ports).await?;
        self.steps.configure(&mut self.web, &order).await?;
        let found = self.account.connect()?.inspect(&mut self.web).await?;
        assert_eq!(found.config, Some(order.config));
        assert_eq!(found.unmanaged, [""; 0]);
        for port in ports {
            assert_eq!(self.greeting(*port).await?, BACKEND);
        }
        Ok(())
    }

    async fn refusal(&mut self, ports: &[u16]) -> Result<String> {
        let order = self.order(ports).await?;
        let outcome = self.steps.configure(&mut self.web, &order).await;
        Ok(outcome.unwrap_err().to_string())
    }

    async fn greeting(&self, port: u16) -> Result<String> {
        let stream = TcpStream::connect((self.machine.address(), port)).await?;
        let line = BufReader::new(stream).lines().next_line().await?;
        Ok(line.unwrap_or_default())
    }
}

fn sshd_with(settings: &str) -> String {
    format!("printf '{settings}\\n' >/etc/ssh/sshd_config.d/00-template.conf")
}

#[tokio::test]
#[ignore = "needs root: `make e2e` runs it"]
async fn port_22_is_served_and_sshd_is_found_after_a_new_mark_and_a_lost_pin() -> Result<()> {
    let mut bed = Bed::new(&sshd_with("Port 22")).await?;
    bed.assert_serves(&[22, 80]).await?;
    let retained = Mark {
        retained: true,
        ..bed.account.order("web").mark
    };
    bed.steps.mark(&mut bed.web, &retained).await?;
    let pinned = bed.web.data.state.take();
    bed.steps.inspect(&mut bed.web).await?;
    assert_eq!(bed.web.data.state, pinned);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root: `make e2e` runs it"]
async fn sshd_moves_on_when_its_new_port_is_wanted_too() -> Result<()> {
    let mut bed = Bed::new("").await?;
    bed.assert_serves(&[22]).await?;
    bed.assert_serves(&[22, 65_022]).await
}

#[tokio::test]
#[ignore = "needs root: `make e2e` runs it"]
async fn sshd_keeps_port_22_if_no_other_lets_mooring_in_and_the_rest_is_served() -> Result<()> {
    let mut bed = Bed::new(&sshd_with("ListenAddress 0.0.0.0:22")).await?;
    let refusal = bed.refusal(&[22, 80]).await?;
    assert!(refusal.starts_with("port 22 is not served"), "{refusal}");
    assert!(refusal.contains("reach port 65022"), "{refusal}");
    assert_eq!(bed.greeting(80).await?, BACKEND);
    bed.assert_serves(&[80]).await
}

#[tokio::test]
#[ignore = "needs root: `make e2e` runs it"]
async fn a_port_that_another_program_has_is_refused_alone() -> Result<()> {
    let mut bed = Bed::new("").await?;
    let listen = r#"@s = IO::Socket::INET->new(LocalAddr => "127.0.0.53:53", Listen => 1); sleep"#;
    let start = format!(
        "systemd-run perl -MIO::Socket::INET -e '{listen}'
        until ss -ltn | grep -q :53; do sleep 0.1; done"
    );
    bed.machine.sh(&start).await;
    assert_eq!(
        bed.refusal(&[53, 80]).await?,
        "port 53 is not served: perl listens on it on the machine"
    );
    assert_eq!(bed.greeting(80).await?, BACKEND);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root: `make e2e` runs it"]
async fn sshd_that_its_socket_starts_is_set_up_and_moved() -> Result<()> {
    Bed::new(SOCKET).await?.assert_serves(&[22, 80]).await
}

#[tokio::test]
#[ignore = "needs root: `make e2e` runs it"]
async fn sshd_that_starts_for_each_connection_is_set_up_and_moved() -> Result<()> {
    let mut bed = Bed::new(SOCKET_FOR_EACH_CONNECTION).await?;
    bed.assert_serves(&[22, 80]).await
}

#[tokio::test]
#[ignore = "needs root: `make e2e` runs it"]
async fn a_password_that_is_only_prompted_for_lets_mooring_in() -> Result<()> {
    let prompted = sshd_with(r"PasswordAuthentication no\nKbdInteractiveAuthentication yes");
    Bed::new(&prompted).await?.assert_serves(&[80]).await
}

#[tokio::test]
#[ignore = "needs root: `make e2e` runs it"]
async fn a_template_that_refuses_roots_password_is_named() -> Result<()> {
    let mut bed = Bed::new(&sshd_with("PermitRootLogin prohibit-password")).await?;
    let refusal = bed.refusal(&[80]).await?;
    assert!(refusal.contains("refuses the root password"), "{refusal}");
    assert!(refusal.contains("template debian-12-x64"), "{refusal}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs root: `make e2e` runs it"]
async fn a_template_that_takes_no_password_is_named() -> Result<()> {
    let mut bed = Bed::new(&sshd_with("PasswordAuthentication no")).await?;
    let refusal = bed.refusal(&[80]).await?;
    let cause = "the template debian-12-x64 forbids password logins";
    assert!(refusal.contains(cause), "{refusal}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs root: `make e2e` runs it"]
async fn a_password_that_has_expired_is_named() -> Result<()> {
    let mut bed = Bed::new("chage --lastday 0 root").await?;
    let refusal = bed.refusal(&[80]).await?;
    assert!(refusal.contains("password has expired"), "{refusal}");
    Ok(())
}
