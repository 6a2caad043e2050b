//! Child processes that log to a file and do not outlive their owner.

use std::fs::File;
use std::io::{ErrorKind, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::Context;
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use crate::janitor::Janitor;
use crate::wait::{DEADLINE, eventually};

const TAIL_LINES: usize = 40;

/// A running program. Dropping it kills its process group.
pub struct Process {
    name: String,
    child: Child,
    log: PathBuf,
    janitor: Option<Janitor>,
}

impl Process {
    /// Starts `command`, appending both of its outputs to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log);
        let file = file.unwrap_or_else(|error| panic!("open {}: {error}", log.display()));
        let child = command
            // Kubernetes' programs otherwise spend much of a short life collecting garbage.
            .env("GOGC", "300")
            .stdin(Stdio::null())
            .stdout(file.try_clone().expect("share the log file"))
            .stderr(file)
            .process_group(0)
            .spawn()
            .unwrap_or_else(|error| cannot_start(command, &error));
        Self {
            name: command.get_program().display().to_string(),
            janitor: Some(Janitor::new(r#"kill -KILL "-$1""#, child.id().to_string())),
            child,
            log: log.to_owned(),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&mut self, signal: Signal) {
        self.assert_running();
        kill_process(Pid::from_child(&self.child), signal).expect("signal a child process");
    }

    /// How it ended, or `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().expect("poll a child process");
        if status.is_some() {
            // Now, before the ID can pass to another process.
            self.janitor = None;
        }
        status
    }

    pub fn assert_running(&mut self) {
        if let Some(status) = self.exit_status() {
            panic!("{} has ended: {status}", self.name);
        }
    }

    pub async fn wait(&mut self) -> ExitStatus {
        let what = format!("{} to end", self.name);
        eventually(&what, async || self.exit_status().context("it still runs")).await
    }

    pub fn kill(&mut self) {
        self.janitor = None;
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn logs(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let logs = self.logs();
            let lines: Vec<_> = logs.lines().collect();
            let tail = lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n");
            eprintln!("---- end of the log of {} ----\n{tail}", self.name);
        }
    }
}

/// What a program that ran to its end left behind.
#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Standard output, provided that the program succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        let Self {
            code,
            stdout,
            stderr,
        } = self;
        assert!(code == Some(0), "exit code {code:?}\n{stdout}{stderr}");
        stdout
    }
}

/// Runs `command` to its end, with `input` on its standard input.
pub async fn run(command: Command, input: &[u8]) -> Output {
    let mut stdin = tempfile::tempfile().expect("create a file for standard input");
    stdin
        .write_all(input)
        .and_then(|()| stdin.rewind())
        .expect("write standard input");
    let mut command = tokio::process::Command::from(command);
    let running = command.stdin(stdin).kill_on_drop(true).output();
    let Ok(output) = tokio::time::timeout(DEADLINE, running).await else {
        panic!("{:?} did not end within {DEADLINE:?}", command.as_std());
    };
    let output = output.unwrap_or_else(|error| cannot_start(command.as_std(), &error));
    Output {
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

fn cannot_start(command: &Command, error: &std::io::Error) -> ! {
    let program = command.get_program().display();
    match error.kind() {
        ErrorKind::NotFound => {
            panic!("{program} is not on the PATH: run this through make, which installs it")
        }
        _ => panic!("cannot start {program}: {error}"),
    }
}
