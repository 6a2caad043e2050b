//! A machine: a container with systemd and sshd, on a host of its own.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use anyhow::ensure;

use crate::janitor::Janitor;
use crate::network::Host;
use crate::process::{self, Output, Process};
use crate::repository_path;
use crate::scratch::Scratch;
use crate::wait::eventually;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// A cgroup can go only once its processes have, and they are being killed at the same time.
const REMOVE_CGROUP: &str = r#"
for _ in $(seq 100); do
    find "$1" -depth -type d -delete
    [ -d "$1" ] || break
    sleep 0.1
done"#;

pub struct Machine {
    container: Mutex<Process>,
    host: Host,
    cgroup: PathBuf,
    _cgroup_janitor: Janitor,
    disk: Scratch,
    /// The read-only layers under its disk, as overlayfs takes them.
    image: String,
}

impl Machine {
    /// Returns at once, as a cloud does. `layers` are folders of `.tools`, the topmost first, that
    /// lie over the plain image.
    pub fn boot(host: Host, layers: &[&str], first_boot: &str) -> Self {
        let folders = layers.iter().chain(&["machine"]).map(|name| {
            let folder = repository_path(".tools").join(name);
            assert!(
                folder.exists(),
                "there is no .tools/{name}: `make e2e` builds it"
            );
            folder.display().to_string()
        });
        let disk = Scratch::in_memory("machine");
        let host_key = "ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key";
        disk.write("first-boot", format!("{host_key}\n{first_boot}\n"));
        Self::start(host, folders.collect::<Vec<_>>().join(":"), disk)
    }

    /// With the same disk, on a new host: a network namespace keeps its addresses and its rules.
    pub fn boot_again(self, host: Host) -> Self {
        let Self {
            container,
            _cgroup_janitor: cgroup_janitor,
            disk,
            image,
            ..
        } = self;
        drop((container, cgroup_janitor));
        disk.write("first-boot", "");
        Self::start(host, image, disk)
    }

    fn start(host: Host, image: String, disk: Scratch) -> Self {
        let cgroup = own_cgroup().join(disk.path().file_name().expect("a directory's name"));
        let cgroup_janitor = Janitor::new(REMOVE_CGROUP, &cgroup);
        let mut command = host.contained_command("sh");
        command
            .args(["-c", include_str!("boot.sh"), "boot"])
            .arg(&image)
            .args([disk.path(), &cgroup])
            .env_clear()
            .env("PATH", PATH);
        Self {
            container: Mutex::new(Process::spawn(&mut command, &disk.join("console.log"))),
            host,
            cgroup,
            _cgroup_janitor: cgroup_janitor,
            disk,
            image,
        }
    }

    pub fn address(&self) -> Ipv4Addr {
        self.host.address()
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn power_off(&self) {
        self.container
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .kill();
        self.host.ip("link set eth0 down");
    }

    fn init_pid(&self) -> std::io::Result<String> {
        let pids = std::fs::read_to_string(self.cgroup.join("payload/init.scope/cgroup.procs"))?;
        Ok(pids.lines().next().unwrap_or_default().to_owned())
    }

    /// Where this process finds a file of the running machine. `path` has no leading slash.
    pub fn file(&self, path: &str) -> std::io::Result<PathBuf> {
        Ok(format!("/proc/{}/root/{path}", self.init_pid()?).into())
    }

    /// Of all its processes, those that have ended too.
    pub fn processor_seconds(&self) -> f64 {
        let stat = std::fs::read_to_string(self.cgroup.join("cpu.stat")).expect("its cgroup");
        let usage = stat.lines().find_map(|it| it.strip_prefix("usage_usec "));
        usage.expect("its usage").parse::<f64>().expect("a number") / 1e6
    }

    /// Its processes, by the IDs that they have outside it.
    pub fn pids(&self) -> Vec<String> {
        let (mut pids, mut cgroups) = (Vec::new(), vec![self.cgroup.join("payload")]);
        // A cgroup can go at any moment.
        while let Some(cgroup) = cgroups.pop() {
            let listed = std::fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
            pids.extend(listed.lines().map(String::from));
            let entries = std::fs::read_dir(cgroup).into_iter().flatten().flatten();
            cgroups.extend(entries.map(|it| it.path()).filter(|it| it.is_dir()));
        }
        pids
    }

    /// Runs a shell script as root, as from the machine's console, once it has booted.
    pub async fn run(&self, script: &str) -> Output {
        let init = eventually("the machine to boot", async || {
            let bus = self.file("run/dbus/system_bus_socket")?;
            ensure!(std::fs::exists(bus)?, "systemd is starting");
            Ok(self.init_pid()?)
        })
        .await;
        let mut command = Command::new("nsenter");
        command
            .args(["--all", "--target", &init, "sh", "-eu"])
            .env_clear()
            .env("PATH", PATH);
        process::run(command, script.as_bytes()).await
    }

    /// What a script printed, provided that it succeeded.
    pub async fn sh(&self, script: &str) -> String {
        self.run(script).await.success().trim().to_owned()
    }

    /// The running HAProxy's reply to a command on its stats socket.
    pub async fn ask_haproxy(&self, command: &str) -> String {
        let socket = r#"$s = IO::Socket::UNIX->new("/run/haproxy/admin.sock") or die $!"#;
        let exchange = r#"print $s "$ARGV[0]\n"; print <$s>"#;
        self.sh(&format!(
            "perl -MIO::Socket::UNIX -e '{socket}; {exchange}' '{command}'"
        ))
        .await
    }
}

fn own_cgroup() -> PathBuf {
    let read = |path| std::fs::read_to_string(path).expect("read /proc");
    let (mounts, cgroups) = (read("/proc/mounts"), read("/proc/self/cgroup"));
    let mount = mounts.lines().find(|line| line.contains(" cgroup2 "));
    let mount = mount.and_then(|line| line.split(' ').nth(1));
    let own = cgroups.lines().find_map(|line| line.strip_prefix("0::/"));
    PathBuf::from(mount.expect("a cgroup2 mount")).join(own.expect("a cgroup2 membership"))
}
