//! Putting a configuration into effect, and finding out which one is.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    Host, Site,
    file::File,
    pods,
    stats::{self, Worker},
};
use crate::model::{
    Balancer, Config, Connections, Inspection, Process, Traffic,
    error::{Error, Result},
};

const RELOAD_DEADLINE: Duration = Duration::from_secs(15);
const RELOAD_POLL: Duration = Duration::from_millis(200);
/// The most commands that fit in one request to the stats socket.
const COMMANDS_PER_LINE: usize = 50;
/// The format's version, and no servers.
const NO_HEALTH: &str = "1\n";

/// What an HAProxy is doing. The fields are those of [`Inspection`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Running {
    pub config: Option<Config>,
    pub process: Process,
    pub unmanaged: Vec<String>,
    pub health: BTreeMap<SocketAddr, bool>,
    /// It has as many connections as its limit allows.
    pub at_limit: bool,
    /// Traffic counters, each with its process ID. After a reload, the last reading of the old
    /// process comes first.
    pub readings: Vec<(String, Traffic)>,
}

impl Running {
    pub fn inspection(self, balancer: Balancer) -> Inspection {
        Inspection {
            balancer,
            config: self.config,
            process: self.process,
            unmanaged: self.unmanaged,
            warnings: Vec::new(),
            health: self.health,
            connections: Some(Connections {
                at_limit: self.at_limit,
                draining: None,
            }),
        }
    }
}

/// Reads what is running, and changes nothing.
pub async fn inspect(host: &dyn Host, site: &Site) -> Result<Running> {
    Survey::take(host, site).await?.report(host, site).await
}

/// Makes `config` the running one, without dropping a connection. If that fails, the last good
/// one keeps serving and stays on disk. If it is running already, nothing is written.
pub async fn load(host: &dyn Host, site: &Site, config: &Config) -> Result<Running> {
    let wanted = File::render(config, site);
    let before = Survey::take(host, site).await?;
    if before.running.as_ref() == Some(&wanted) && before.disk_is_running() {
        return before.report(host, site).await;
    }

    let running = before.running.as_ref();
    let commands = pods::health_commands(running.map(|it| &it.config), config);
    let draft = draft_path(site);
    if running.is_some_and(|it| it.digest == wanted.digest) && before.disk_is_running() {
        // Only pods have moved, so no reload is needed. The commands go first, since the file
        // records that they were sent.
        host.write(&draft, &wanted.text).await?;
        send_commands(host, &commands).await?;
        host.rename(&draft, site.config_file).await?;
        return loaded(host, site, before.worker, wanted).await;
    }

    // If the file is already on disk, start HAProxy without writing it, so that this works on a
    // full disk.
    let is_on_disk = |text: &Option<String>| text.as_ref() == Some(&wanted.text);
    if before.worker.is_none()
        && is_on_disk(&before.disk)
        && is_on_disk(&host.read(&loaded_path(site)).await?)
    {
        if let Err(error) = host.write(site.health_file, NO_HEALTH).await {
            tracing::warn!(%error, "cannot clear the backends' old health");
        }
        reload(host, None, &wanted).await?;
        send_commands(host, &commands).await?;
        return inspect(host, site).await;
    }

    host.write(&draft, &wanted.text).await?;
    let health = host.query("show servers state").await?;
    host.write(site.health_file, health.as_deref().unwrap_or(NO_HEALTH))
        .await?;
    host.check(&draft).await?;
    host.rename(&draft, site.config_file).await?;

    // Read the counters now, since the old process stops answering after the reload.
    let table = host.query("show stat").await?.unwrap_or_default();
    let last_reading = (before.worker.as_ref()).map(|it| (it.pid.clone(), stats::traffic(&table)));
    let worker = match reload(host, before.worker.as_ref(), &wanted).await {
        Ok(worker) => worker,
        Err(error) => {
            if let Err(error) = restore(host, site, before).await {
                tracing::warn!(%error, "cannot restore HAProxy's last good configuration");
            }
            return Err(error);
        }
    };
    send_commands(host, &commands).await?;
    let mut running = loaded(host, site, Some(worker), wanted).await?;
    running.readings.splice(..0, last_reading);
    Ok(running)
}

/// Records that `file` runs now.
async fn loaded(
    host: &dyn Host,
    site: &Site,
    worker: Option<Worker>,
    file: File,
) -> Result<Running> {
    host.write(&loaded_path(site), &file.text).await?;
    let after = Survey {
        worker,
        disk: Some(file.text.clone()),
        running: Some(file),
    };
    after.report(host, site).await
}

async fn send_commands(host: &dyn Host, commands: &[String]) -> Result<()> {
    for commands in commands.chunks(COMMANDS_PER_LINE) {
        host.query(&commands.join(";")).await?;
    }
    Ok(())
}

/// Reloads, and waits for a new worker with the wanted digest. A reload can report success and
/// change nothing.
async fn reload(host: &dyn Host, old: Option<&Worker>, wanted: &File) -> Result<Worker> {
    host.reload().await?;
    let deadline = Instant::now() + RELOAD_DEADLINE;
    loop {
        let failure = match worker(host).await {
            Ok(Some(new))
                if new.description == wanted.digest && old.is_none_or(|it| it.pid != new.pid) =>
            {
                return Ok(new);
            }
            Ok(Some(_)) => Error::Unknown(
                "HAProxy was reloaded, but still runs its previous configuration".into(),
            ),
            Ok(None) => Error::Unknown("HAProxy is not running after a reload".into()),
            Err(error) => error,
        };
        if Instant::now() >= deadline {
            return Err(failure);
        }
        sleep(RELOAD_POLL).await;
    }
}

async fn restore(host: &dyn Host, site: &Site, before: Survey) -> Result<()> {
    // A file edited by hand keeps its digest, so it may be what runs. It is put back as it was, so
    // that it still shows up as unmanaged.
    let last_good = match (before.running, before.disk) {
        (Some(file), Some(disk)) if disk.contains(&file.digest) => disk,
        (Some(file), _) => file.text,
        (None, Some(disk)) => disk,
        (None, None) => return Ok(()),
    };
    let draft = draft_path(site);
    host.write(&draft, &last_good).await?;
    host.rename(&draft, site.config_file).await?;
    if before.worker.is_some() && host.query("show info").await?.is_none() {
        host.reload().await?;
    }
    Ok(())
}

async fn worker(host: &dyn Host) -> Result<Option<Worker>> {
    let unreadable = || Error::Unknown("HAProxy's reply to `show info` is unreadable".into());
    let info = host.query("show info").await?;
    info.map(|info| stats::worker(&info).ok_or_else(unreadable))
        .transpose()
}

fn draft_path(site: &Site) -> String {
    format!("{}.new", site.config_file)
}

/// A copy of the last file that was seen to run. It shows what is running after the real file was
/// changed.
fn loaded_path(site: &Site) -> String {
    format!("{}.loaded", site.config_file)
}

struct Survey {
    worker: Option<Worker>,
    /// What the next start would load.
    disk: Option<String>,
    /// What the worker has loaded, if it is a file of ours.
    running: Option<File>,
}

impl Survey {
    async fn take(host: &dyn Host, site: &Site) -> Result<Self> {
        let worker = worker(host).await?;
        let disk = host.read(site.config_file).await?;
        let mut running = None;
        if let Some(worker) = &worker {
            let if_running = |text: Option<&str>| {
                File::recognise(text?).filter(|file| file.digest == worker.description)
            };
            running = match if_running(disk.as_deref()) {
                Some(file) => Some(file),
                None => if_running(host.read(&loaded_path(site)).await?.as_deref()),
            };
        }
        Ok(Self {
            worker,
            disk,
            running,
        })
    }

    fn disk_is_running(&self) -> bool {
        let running = self.running.as_ref();
        running.is_some_and(|file| Some(&file.text) == self.disk.as_ref())
    }

    async fn report(self, host: &dyn Host, site: &Site) -> Result<Running> {
        if self.worker.is_none() {
            // Report what the next start would serve, from the file or, if that is damaged, from
            // its copy.
            let file = match self.disk.as_deref().and_then(File::recognise) {
                None => host
                    .read(&loaded_path(site))
                    .await?
                    .as_deref()
                    .and_then(File::recognise),
                file => file,
            };
            return Ok(Running {
                process: file.as_ref().map_or(Process::Current, |_| Process::Stopped),
                unmanaged: Vec::new(),
                config: file.map(|file| file.config),
                ..Running::default()
            });
        }
        let unmanaged = match &self.running {
            None => Some("an HAProxy configuration that Mooring did not write"),
            Some(_) if !self.disk_is_running() => {
                Some("an HAProxy file that was changed after it was loaded")
            }
            Some(_) => None,
        };
        let process = match &self.running {
            Some(file) if File::render(&file.config, site) != *file => Process::Outdated,
            _ => Process::Current,
        };
        let table = host.query("show stat").await?.unwrap_or_default();
        Ok(Running {
            config: self.running.map(|file| file.config),
            process,
            unmanaged: unmanaged.into_iter().map(String::from).collect(),
            health: stats::health(&table),
            at_limit: self.worker.iter().any(|it| it.at_limit),
            readings: Vec::from_iter(self.worker.map(|it| (it.pid, stats::traffic(&table)))),
        })
    }
}
