//! Finds which program listens on which port of a machine. HAProxy must never be given a port that
//! is taken: its check would pass, and its reload would then pause every listener.

use std::{collections::BTreeMap, ops::RangeInclusive};

use super::{
    machine::{Machine, Step},
    ssh,
};
use crate::{
    model::{Config, Protocol},
    providers::Result,
};

/// Where sshd goes when a listener wants its port. They lie above the kernel's ephemeral ports.
const SPARE: RangeInclusive<u16> = FIRST_SPARE..=u16::MAX;
pub const FIRST_SPARE: u16 = 65_022;
const LIST: Step = Step::reading(
    "list the listening sockets",
    "command -v ss >/dev/null || exit 66; ss -Hltnp",
);

/// The programs other than HAProxy that listen over IPv4, by port.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Taken(BTreeMap<u16, String>);

impl Taken {
    /// `None` if the machine lacks `ss`.
    pub async fn on(machine: &Machine) -> Result<Option<Self>> {
        Ok(machine.run(&LIST, &[]).await?.as_deref().map(Self::read))
    }

    fn read(table: &str) -> Self {
        let entry = |line: &str| {
            let (address, port) = line.split_whitespace().nth(3)?.rsplit_once(':')?;
            // A socket for both families shows as `*`.
            let ipv6_only = address.contains(':') && !address.contains("::ffff:");
            let program = line.split('"').nth(1).unwrap_or("the kernel");
            (!ipv6_only && program != "haproxy").then_some((port.parse().ok()?, program.into()))
        };
        Self(table.lines().filter_map(entry).collect())
    }

    pub fn by(&self, port: u16) -> Option<&str> {
        self.0.get(&port).map(String::as_str)
    }

    pub fn by_sshd(&self, port: u16) -> bool {
        (port == ssh::PORT || SPARE.contains(&port))
            && matches!(self.by(port), Some("sshd" | "systemd"))
    }

    /// A port for sshd. The choice stays the same when a move is resumed.
    pub fn spare(&self, config: &Config) -> Option<u16> {
        SPARE
            .into_iter()
            .find(|port| !wants(config, *port) && (self.by(*port).is_none() || self.by_sshd(*port)))
    }
}

/// The start of the message for a listener that is left out.
pub fn unserved(port: u16) -> String {
    format!("port {port} is not served")
}

pub fn wants(config: &Config, port: u16) -> bool {
    config.listener((port, Protocol::Tcp)).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Listener;

    const TABLE: &str = r#"
LISTEN 0 4096 127.0.0.53%lo:53 0.0.0.0:* users:(("systemd-resolve",pid=500,fd=14))
LISTEN 0 4096       0.0.0.0:80 0.0.0.0:* users:(("haproxy",pid=9,fd=6))
LISTEN 0 4096             *:22       *:* users:(("sshd",pid=7,fd=3),("systemd",pid=1,fd=40))
LISTEN 0 20           [::1]:25    [::]:* users:(("exim4",pid=8,fd=4))
LISTEN 0 64       0.0.0.0:2049 0.0.0.0:*
LISTEN 0 128     0.0.0.0:65023 0.0.0.0:* users:(("agent",pid=6,fd=3))
LISTEN 0 128     0.0.0.0:65024 0.0.0.0:* users:(("sshd",pid=7,fd=4))
"#;

    #[test]
    fn a_port_is_taken_by_what_would_keep_haproxy_from_it() {
        let taken = Taken::read(TABLE);
        assert_eq!(
            [53, 80, 22, 25, 2049].map(|port| taken.by(port)),
            [
                Some("systemd-resolve"),
                None,
                Some("sshd"),
                None,
                Some("the kernel")
            ]
        );
    }

    #[test]
    fn sshd_gets_a_port_that_no_listener_and_no_other_program_has() {
        let listener = |port| Listener {
            port,
            protocol: Protocol::Tcp,
            proxy_protocol: false,
            direct: false,
            health_check_port: None,
            backends: Vec::new(),
        };
        let spare = |ports: &[u16]| {
            Taken::read(TABLE).spare(&Config {
                listeners: ports.iter().copied().map(listener).collect(),
                ..Config::default()
            })
        };
        assert_eq!(spare(&[22]), Some(65_022));
        assert_eq!(spare(&[22, 65_022]), Some(65_024));
    }
}
