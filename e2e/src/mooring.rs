//! The built `mooring` binary, run as an operator would run it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::Arc;

use anyhow::ensure;

use crate::net::{LoopbackNet, free_port};
use crate::process::{self, Output, Process, Signal};
use crate::scratch::Scratch;
use crate::serverscom;
use crate::wait::eventually;

/// The `local` provider's HAProxy processes are meant to outlive Mooring, but not the bed.
const END_BALANCERS: &str = r#"
for pid in $(cat "$1"/state/balancers/*/haproxy.pid); do
    grep -qx haproxy "/proc/$pid/comm" && kill "$pid"
done"#;

/// One replica: its flags, its environment and, once started, its process.
/// It inherits only `PATH`, so no real credential or kubeconfig reaches it.
pub struct Mooring {
    process: Option<Process>,
    binary: PathBuf,
    flags: BTreeMap<String, OsString>,
    args: Vec<OsString>,
    env: BTreeMap<String, OsString>,
    port: u16,
    scratch: Arc<Scratch>,
}

impl Mooring {
    /// Tests pass `env!("CARGO_BIN_EXE_mooring")`.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self {
            process: None,
            binary: binary.into(),
            flags: BTreeMap::new(),
            args: Vec::new(),
            env: BTreeMap::new(),
            port: free_port(),
            scratch: Arc::new(Scratch::with_cleanup("run", END_BALANCERS)),
        }
    }

    /// Another replica, not started, with the same flags, environment and state directory.
    pub fn replica(&self) -> Self {
        Self {
            process: None,
            binary: self.binary.clone(),
            flags: self.flags.clone(),
            args: self.args.clone(),
            env: self.env.clone(),
            port: free_port(),
            scratch: self.scratch.clone(),
        }
    }

    /// Takes effect at the next start, as in an upgrade.
    pub fn set_binary(&mut self, binary: impl Into<PathBuf>) {
        self.binary = binary.into();
    }

    /// Sets `--NAME=VALUE`, in place of any earlier value.
    pub fn flag(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.flags
            .insert(name.trim_start_matches('-').into(), value.as_ref().into());
        self
    }

    pub fn without_flag(mut self, name: &str) -> Self {
        self.flags.remove(name);
        self
    }

    /// Appends arguments exactly as given.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(OsString::from));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.into(), value.as_ref().into());
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.env.remove(name);
        self
    }

    pub fn kubeconfig(self, path: impl AsRef<Path>) -> Self {
        self.flag("kubeconfig", path.as_ref())
    }

    /// Uses the `local` provider, with an address pool that no other test has.
    pub fn local(self) -> Self {
        let state_dir = self.state_dir();
        self.flag("cloud-provider", "local")
            .flag("local-state-dir", state_dir)
            .flag("local-address-pool", LoopbackNet::unused().cidr())
    }

    /// Uses the `serverscom` provider, against a simulator.
    pub fn serverscom(self, cloud: &serverscom::Server) -> Self {
        self.flag("cloud-provider", "serverscom")
            .env("SERVERSCOM_BASE_URL", cloud.base_url())
            .env("SERVERSCOM_TOKEN", serverscom::TOKEN)
    }

    pub fn log_file(&self) -> PathBuf {
        self.scratch.join(&format!("{}.log", self.port))
    }

    pub fn state_dir(&self) -> PathBuf {
        self.scratch.join("state")
    }

    /// Starts the controllers, and returns at once.
    pub fn spawn(&mut self) {
        let mut command = self.command(&[]);
        command.arg(format!("--listen={}", self.address()));
        self.process = None;
        self.process = Some(Process::spawn(&mut command, &self.log_file()));
    }

    /// Starts the controllers, and waits for `/readyz`.
    pub async fn start(&mut self) {
        self.spawn();
        eventually("Mooring to be ready", async || {
            self.process().assert_running();
            let (status, body) = self.get("/readyz").await?;
            ensure!(status == 200, "{status} {body}");
            Ok(())
        })
        .await;
    }

    pub async fn started(mut self) -> Self {
        self.start().await;
        self
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.process().wait().await
    }

    pub fn kill(&mut self) {
        self.process().kill();
    }

    pub async fn restart(&mut self) {
        self.stop().await;
        self.start().await;
    }

    pub fn signal(&mut self, signal: Signal) {
        self.process().signal(signal);
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("Mooring has been started")
    }

    /// What this replica has logged, over all its starts.
    pub fn logs(&self) -> String {
        self.process.as_ref().map(Process::logs).unwrap_or_default()
    }

    /// Where its probes and metrics are served.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// The status and body of one of its HTTP endpoints, such as `/metrics`.
    pub async fn get(&self, path: &str) -> anyhow::Result<(u16, String)> {
        crate::net::http_get(&format!("http://{}{path}", self.address())).await
    }

    /// Runs to the end with `args`, such as a subcommand, ahead of the flags.
    pub async fn run(&self, args: &[&str]) -> Output {
        self.run_with_input(args, b"").await
    }

    pub async fn run_with_input(&self, args: &[&str], input: &[u8]) -> Output {
        process::run(self.command(args), input).await
    }

    /// For a test that needs the pipes.
    pub fn command(&self, leading: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.envs(&self.env).args(leading);
        for (name, value) in &self.flags {
            let mut flag = OsString::from(format!("--{name}="));
            flag.push(value);
            command.arg(flag);
        }
        command.args(&self.args);
        command
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpStream;

    use super::*;

    #[tokio::test]
    async fn haproxy_outlives_mooring_but_not_the_bed() {
        let address = ("127.0.0.1", free_port());
        let stand_in = Mooring::new("sh");
        let config = format!(
            "global\nmaxconn 10\nfrontend test\nbind 127.0.0.1:{}\n",
            address.1
        );
        let config = stand_in
            .scratch
            .write("state/balancers/web/haproxy.cfg", config);
        let script = r#"haproxy -D -f "$0" -p "${0%.cfg}.pid" && echo started && exec sleep 600"#;
        let mut stand_in = stand_in.args(&["-c", script, config.to_str().unwrap()]);
        stand_in.spawn();
        eventually("HAProxy to start", async || {
            ensure!(stand_in.logs().contains("started"), stand_in.logs());
            Ok(())
        })
        .await;

        stand_in.kill();
        assert!(TcpStream::connect(address).is_ok());
        drop(stand_in);
        assert!(!config.exists());
        eventually("HAProxy to end", async || {
            ensure!(TcpStream::connect(address).is_err(), "it still listens");
            Ok(())
        })
        .await;
    }
}
