//! One balancer's HAProxy: a daemon that runs in the balancer's directory.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind},
    net::{IpAddr, Ipv4Addr},
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use async_trait::async_trait;
use rustix::process::Pid;
use tokio::{
    fs,
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    process::Command,
    time::timeout,
};

use super::{failed, processes, sockets, store};
use crate::{
    haproxy::{self, Host, Site, Version},
    providers::{Error, Result},
};

const CONFIG_FILE: &str = "haproxy.cfg";
const STATS_SOCKET: &str = "stats.sock";
const DEADLINE: Duration = Duration::from_secs(20);

/// The installed HAProxy.
pub struct Program {
    pub path: PathBuf,
    pub version: Version,
}

impl Program {
    pub fn at(path: PathBuf) -> io::Result<Self> {
        let banner = std::process::Command::new(&path).arg("-v").output()?.stdout;
        Ok(Self {
            path,
            version: Version::parse(&String::from_utf8_lossy(&banner)),
        })
    }
}

pub struct Instance {
    program: PathBuf,
    dir: PathBuf,
    pub site: Site,
}

impl Instance {
    pub async fn open(program: &Program, dir: &Path, address: Ipv4Addr) -> Result<Self> {
        // Processes are found by this path, so it must be canonical.
        let dir = fs::canonicalize(dir)
            .await
            .map_err(|error| match error.kind() {
                ErrorKind::NotFound => Error::NotFound(format!("{} does not exist", dir.display())),
                _ => failed("open", dir, error),
            })?;
        Ok(Self {
            program: program.path.clone(),
            dir,
            // Relative names keep the user's path out of the file, and the socket's name short.
            site: Site {
                address,
                config_file: CONFIG_FILE,
                stats_socket: STATS_SOCKET,
                health_file: "health",
                jail: None,
                version: program.version,
            },
        })
    }

    /// The balancer's HAProxy processes, the oldest first.
    pub async fn pids(&self) -> Result<Vec<Pid>> {
        let pids = processes::find(&self.dir.join(CONFIG_FILE)).await;
        pids.map_err(|error| failed("find the HAProxy of", &self.dir, error))
    }

    /// The connections to each backend that are still open in processes which a reload has
    /// replaced.
    pub async fn old_connections(&self) -> Result<BTreeMap<IpAddr, u32>> {
        let mut pids = self.pids().await?;
        pids.pop();
        let counts = sockets::outgoing(pids, self.site.address.into()).await;
        counts.map_err(|error| failed("count the connections of", &self.dir, error))
    }

    pub async fn end(&self) -> Result<()> {
        let ended = processes::end(&self.dir.join(CONFIG_FILE)).await;
        ended.map_err(|error| failed("stop the HAProxy of", &self.dir, error))
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command
            .current_dir(&self.dir)
            .env_clear()
            .stdin(Stdio::null())
            // A process group of its own keeps HAProxy running when Ctrl-C stops Mooring.
            .process_group(0)
            .kill_on_drop(true);
        command
    }

    async fn run(&self, command: &mut Command, failure: &str) -> Result<()> {
        let output = within_deadline(command.output()).await;
        let output = output.map_err(|error| failed("run", &self.program, error))?;
        if output.status.success() {
            return Ok(());
        }
        let error_summary = haproxy::error_summary(&String::from_utf8_lossy(&output.stderr));
        Err(Error::Unknown(format!("{failure}: {error_summary}")))
    }

    async fn ask(&self, command: &str) -> io::Result<String> {
        // A socket's path is limited to 107 bytes, and the directory's may be longer, so go through
        // `/proc`.
        let dir = fs::File::open(&self.dir).await?;
        let path = format!("/proc/self/fd/{}/{STATS_SOCKET}", dir.as_raw_fd());
        let mut socket = UnixStream::connect(path).await?;
        socket.write_all(format!("{command}\n").as_bytes()).await?;
        let mut reply = String::new();
        socket.read_to_string(&mut reply).await?;
        Ok(reply)
    }
}

async fn within_deadline<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(DEADLINE, work).await?
}

#[async_trait]
impl Host for Instance {
    async fn read(&self, path: &str) -> Result<Option<String>> {
        let path = self.dir.join(path);
        match fs::read(&path).await {
            Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(failed("read", &path, error)),
        }
    }

    async fn write(&self, path: &str, text: &str) -> Result<()> {
        store::write(&self.dir.join(path), text.as_bytes()).await
    }

    async fn rename(&self, from: &str, to: &str) -> Result<()> {
        store::rename(&self.dir.join(from), &self.dir.join(to)).await
    }

    async fn check(&self, path: &str) -> Result<()> {
        let mut command = self.command();
        command.args(["-c", "-f", path]);
        self.run(&mut command, "HAProxy refuses the new configuration")
            .await
    }

    async fn reload(&self) -> Result<()> {
        let mut command = self.command();
        command.args(["-D", "-f"]).arg(self.dir.join(CONFIG_FILE));
        command.args(["-p", "haproxy.pid"]);
        if self.query("show info").await?.is_some() {
            command.args(["-x", STATS_SOCKET]);
        }
        let old = self.pids().await?;
        if !old.is_empty() {
            command.arg("-sf");
            command.args(old.iter().map(|pid| pid.as_raw_pid().to_string()));
        }
        self.run(&mut command, "HAProxy cannot start").await?;
        let excess = &old[..old.len().saturating_sub(haproxy::MOST_OLD_PROCESSES)];
        processes::kill_all(excess, &self.dir.join(CONFIG_FILE))
            .map_err(|error| failed("stop an old HAProxy of", &self.dir, error))
    }

    async fn query(&self, command: &str) -> Result<Option<String>> {
        match within_deadline(self.ask(command)).await {
            Ok(reply) => Ok(Some(reply)),
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => Ok(None),
                _ => Err(failed("query", &self.dir.join(STATS_SOCKET), error)),
            },
        }
    }
}
