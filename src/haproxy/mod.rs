//! HAProxy as a balancer, wherever it runs: render a configuration, load it, read it back.

mod directives;
mod file;
mod file_limit;
mod load;
mod meters;
mod pods;
mod stats;
#[cfg(test)]
mod tests;

use std::net::Ipv4Addr;

use async_trait::async_trait;

pub use directives::{Process, SharedMachine, backend_name};
pub use file::render_shared;
pub use file_limit::{files_needed, within_file_limit};
pub use load::{Running, inspect, load};
pub use meters::Meters;
pub use stats::checks;

use crate::model::{
    Algorithm, Seconds, Tuning,
    error::{Result, one_line},
};

pub const ALGORITHMS: &[Algorithm] = &[
    Algorithm::RoundRobin,
    Algorithm::LeastConnections,
    Algorithm::SourceHash,
    Algorithm::RandomLeastConnections,
];

/// The healthy threshold is 2 because with 1, a check that is faster than kube-proxy could bring a
/// node back just after it lost its pod.
pub const DEFAULTS: Tuning = Tuning {
    algorithm: Some(Algorithm::RoundRobin),
    connection_limit: Some(10_000),
    client_timeout: Some(Seconds::MAX),
    server_timeout: Some(Seconds::MAX),
    check_interval: Some(Seconds(3)),
    check_timeout: Some(Seconds(5)),
    healthy_threshold: Some(2),
    unhealthy_threshold: Some(3),
    ..Tuning::NONE
};

/// HAProxy computes with these numbers in 32 bits, and does not check for overflow.
pub const MAXIMUMS: Tuning = Tuning {
    connection_limit: Some(1_000_000),
    healthy_threshold: Some(1000),
    unhealthy_threshold: Some(1000),
    ..Tuning::NONE
};

/// How many replaced processes of one balancer may stay to finish their connections. Past that, the
/// oldest is ended. `proxies.pl` of the `hosts` provider has the same number.
pub const MOST_OLD_PROCESSES: usize = 50;

/// The paths and address of one HAProxy. They go into its file unescaped, so they are constants.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    /// `Ipv4Addr::UNSPECIFIED` for every address of the machine.
    pub address: Ipv4Addr,
    /// Files with this name plus `.new` and `.loaded` are kept beside it.
    pub config_file: &'static str,
    pub stats_socket: &'static str,
    /// Carries backends' health across a reload. It should not outlive a reboot.
    pub health_file: &'static str,
    pub jail: Option<Jail>,
    pub version: Version,
}

/// The user and chroot that HAProxy switches to once it has bound its ports.
#[derive(Clone, Copy, Debug)]
pub struct Jail {
    /// A user, and the group of the same name.
    pub user: &'static str,
    pub chroot: &'static str,
}

/// The machine of one HAProxy. Each call has a deadline of its own.
#[async_trait]
pub trait Host: Send + Sync {
    /// `None` if there is no such file.
    async fn read(&self, path: &str) -> Result<Option<String>>;

    /// Succeeds only if all of `text` is on disk.
    async fn write(&self, path: &str, text: &str) -> Result<()>;

    async fn rename(&self, from: &str, to: &str) -> Result<()>;

    /// Runs `haproxy -c` on a file. If the file is invalid, the error quotes [`error_summary`].
    async fn check(&self, path: &str) -> Result<()>;

    /// Asks HAProxy to load the site's file gracefully, or starts it. It need not wait.
    async fn reload(&self) -> Result<()>;

    /// The reply to one command, given without its line end, on the stats socket. `None` if
    /// nothing listens there.
    async fn query(&self, command: &str) -> Result<Option<String>>;
}

/// HAProxy's major and minor number. A file for one version suits every later one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl Version {
    /// Whether this version can sample its connection log. If not, no log is written, since a flood
    /// could fill a disk.
    pub fn can_limit_logs(self) -> bool {
        self >= Self(2, 5)
    }

    /// Parses the output of `haproxy -v`. An unreadable version counts as the oldest.
    pub fn parse(banner: &str) -> Self {
        let (_, version) = banner.split_once("version ").unwrap_or_default();
        let mut numbers = version.split(|it: char| !it.is_ascii_digit());
        let mut next = || numbers.next().and_then(|it| it.parse().ok());
        Self(next().unwrap_or_default(), next().unwrap_or_default())
    }
}

/// What HAProxy printed as it failed, as one short line.
pub fn error_summary(output: &str) -> String {
    let alerts: Vec<_> = output
        .lines()
        .filter(|line| line.starts_with("[ALERT]"))
        .map(|line| line.split_once(" : ").map_or(line, |(_, text)| text))
        .collect();
    if alerts.is_empty() {
        one_line(output)
    } else {
        one_line(&alerts.join(" "))
    }
}
