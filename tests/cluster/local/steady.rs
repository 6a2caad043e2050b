//! A client that follows the Services' statuses, and a Mooring that keeps dying.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use mooring_e2e::bed::{Bed, Local};
use mooring_e2e::control_plane::Objects;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::connections::ask;

const PAUSE: Duration = Duration::from_millis(5);
const REQUESTS_PER_LOOK: usize = 20;

/// A new connection every few milliseconds, to the address that one of these Services shows.
pub struct SteadyClient {
    stop: Arc<AtomicBool>,
    task: JoinHandle<anyhow::Result<Vec<String>>>,
}

impl SteadyClient {
    pub fn start(admin: &Objects, services: &[&str], port: u16) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let (admin, stopped) = (admin.clone(), stop.clone());
        let services: Vec<_> = services.iter().map(ToString::to_string).collect();
        let task = tokio::spawn(async move {
            let mut replies = Vec::new();
            loop {
                let is_last = stopped.load(Ordering::Relaxed);
                let address = shown(&admin, &services, port).await?;
                for _ in 0..REQUESTS_PER_LOOK {
                    match ask(address).await {
                        Ok(reply) => replies.push(reply),
                        Err(_) if shown(&admin, &services, port).await? != address => break,
                        Err(error) => return Err(error.context(format!("ask {address}"))),
                    }
                    sleep(PAUSE).await;
                }
                if is_last {
                    return Ok(replies);
                }
            }
        });
        Self { stop, task }
    }

    /// Panics if a request failed, or no address was shown. Gives who answered last.
    pub async fn finish(self) -> String {
        self.stop.store(true, Ordering::Relaxed);
        let replies = self.task.await.unwrap().expect("every request succeeds");
        assert!(replies.len() > REQUESTS_PER_LOOK, "{replies:?}");
        replies[replies.len() - 1].clone()
    }
}

/// The Services are read in turn, so a giver goes ahead of its taker.
async fn shown(admin: &Objects, services: &[String], port: u16) -> anyhow::Result<SocketAddr> {
    let mut address = None;
    for key in services {
        let service = admin.find("svc", key).await.unwrap_or_default();
        let ip = service["status"]["loadBalancer"]["ingress"][0]["ip"].as_str();
        address = ip.map(str::parse).transpose()?.or(address);
    }
    Ok(SocketAddr::new(
        address.context("no Service shows an address")?,
        port,
    ))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Runs,
    /// After one write to the cluster, then after two more, and so on. Each write to the cloud
    /// follows one of those.
    Killed,
}

/// The bed must be `behind_proxy`.
pub async fn during<T>(bed: &mut Bed<Local>, fate: Fate, work: impl Future<Output = T>) -> T {
    if fate == Fate::Runs {
        return work.await;
    }
    let mut kills = 0;
    let killer = async {
        loop {
            bed.proxy().clear_writes();
            while bed.proxy().writes().len() <= kills {
                sleep(Duration::from_millis(1)).await;
            }
            bed.mooring.kill();
            bed.mooring.spawn();
            kills += 1;
        }
    };
    let result = tokio::select! {
        biased;
        () = killer => unreachable!(),
        result = work => result,
    };
    assert!(kills > 0);
    result
}
