//! Finds and ends one balancer's HAProxy processes.
//!
//! They are found by their command line, which names the balancer's own file. A pid file would be
//! wrong after a reboot, and omits the processes that are still finishing old connections.

use std::{
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::{
    io::Errno,
    process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal},
};
use tokio::time::{Instant, sleep};

const END_DEADLINE: Duration = Duration::from_secs(10);

/// The processes that run this file, the oldest first.
pub async fn find(config_file: &Path) -> io::Result<Vec<Pid>> {
    let config_file = PathBuf::from(config_file);
    let scan = move || {
        let mut pids = Vec::new();
        for entry in fs::read_dir("/proc")? {
            let name = entry?.file_name();
            let pid = name.to_str().and_then(|name| name.parse().ok());
            pids.extend(
                pid.and_then(Pid::from_raw)
                    .filter(|pid| runs(*pid, &config_file)),
            );
        }
        pids.sort_by_cached_key(|pid| (start_time(*pid), pid.as_raw_pid()));
        Ok(pids)
    };
    tokio::task::spawn_blocking(scan).await?
}

/// Returns once all have ended, so that their ports are free.
pub async fn end(config_file: &Path) -> io::Result<()> {
    let deadline = Instant::now() + END_DEADLINE;
    while Instant::now() < deadline {
        let pids = find(config_file).await?;
        if pids.is_empty() {
            return Ok(());
        }
        kill_all(&pids, config_file)?;
        sleep(Duration::from_millis(20)).await;
    }
    Err(io::ErrorKind::TimedOut.into())
}

pub fn kill_all(pids: &[Pid], config_file: &Path) -> io::Result<()> {
    for pid in pids {
        match kill(*pid, config_file) {
            Ok(()) | Err(Errno::SRCH) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// The start time in clock ticks since boot. It is field 22 of `stat`, and field 2 ends with a
/// bracket.
fn start_time(pid: Pid) -> Option<u64> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    stat.rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()
}

fn kill(pid: Pid, config_file: &Path) -> rustix::io::Result<()> {
    // A pidfd keeps pointing at this process even if its PID is reused.
    let process = pidfd_open(pid, PidfdFlags::empty())?;
    if runs(pid, config_file) {
        pidfd_send_signal(process, Signal::KILL)?;
    }
    Ok(())
}

fn runs(pid: Pid, config_file: &Path) -> bool {
    let command = fs::read(format!("/proc/{}/cmdline", pid.as_raw_pid())).unwrap_or_default();
    let words: Vec<_> = command.split(|byte| *byte == 0).take(4).collect();
    matches!(words[..], [program, b"-D", b"-f", file]
        if program.ends_with(b"/haproxy") && file == config_file.as_os_str().as_bytes())
}
