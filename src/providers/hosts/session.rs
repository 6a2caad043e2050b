//! A root shell on one host, and the steps that are taken in it.

use std::{net::IpAddr, sync::Arc, time::Duration};

use anyhow::ensure;
use async_trait::async_trait;

use super::{
    known_hosts,
    release::Release,
    report::Report,
    settings::{Machine, Settings},
    stored::{Held, Stored},
    transport::{self, Applied, Login, Task, Transport},
};
use crate::{
    providers::{
        Error, Result, Setup,
        credential::{Credential, Environment},
        ssh::{self, Connection, Flaw, HostKeys, Shell, Step, Target, Unexpected},
    },
    runtime::fence::Fence,
};

const PRIVATE_KEY: &str = "HOSTS_SSH_PRIVATE_KEY";
const HEARTBEAT: Duration = Duration::from_secs(2);
const PACKAGES: [&str; 5] = ["haproxy", "keepalived", "nftables", "conntrack", "iproute2"];

/// Joins the parts of a script, after the functions of `ledger.sh`.
macro_rules! script {
    ($($part:expr),+) => { concat!(include_str!("scripts/ledger.sh"), $($part),+) };
}

const SURVEY: Step = Step::reading("read its state", script!(include_str!("scripts/survey.sh")));
const HEALTH: Step = Step::reading(
    "read the backends' health",
    r#"perl /var/lib/mooring/current/health.pl "$@" || true"#,
);
const PROBE: Step = Step::reading("ask the network", r#"perl - "$@""#);
/// An old file is ignored, since the program that writes it may have stopped.
const TRAFFIC: Step = Step::reading(
    "read its traffic",
    r#"find /run/mooring/traffic -newermt '9 seconds ago' -exec cat {} + 2>/dev/null || true"#,
);
/// A failure is ignored: the copy is made again, and the SSH session must not end over it.
const FLOWS: Step = Step::reading(
    "copy its flows",
    r#"perl /var/lib/mooring/current/flows.pl "$1" || cat >/dev/null"#,
);
const DESCRIBE: Step = Step::reading("describe it", include_str!("scripts/describe.sh"));
const CONNECTIONS: Step = Step::reading("list its connections", r#"perl - "$@""#);
const STANDBY: Step = Step::writing(
    "put it on standby",
    "mkdir -p /var/lib/mooring && cd /var/lib/mooring && touch standby && sync .",
);
const RESUME: Step = Step::writing(
    "end its standby",
    "rm -f /var/lib/mooring/standby && { [ ! -e /run/mooring/standby ] || echo 0 >/run/mooring/standby; }",
);
const APPLY: Step = Step {
    // Long enough to start a process for each of a few thousand balancers.
    deadline: Duration::from_secs(300),
    ..Step::writing("write to it", script!(include_str!("scripts/apply.sh")))
};
const CLEAN: Step = Step {
    deadline: APPLY.deadline,
    ..Step::writing(
        "clean it",
        script!(
            "mkdir -p /var/lib/mooring; lock_ledger \"$1\"\n",
            include_str!("scripts/uninstall.sh")
        ),
    )
};
const INSTALL: Step = Step::installing("install its packages", Duration::from_secs(930));

/// The credentials for logins. Their files are read at each login.
#[derive(Clone)]
pub struct Access {
    key: Credential,
    environment: Environment,
    fence: Fence,
}

struct Session {
    shell: Shell,
    address: IpAddr,
    fence: Fence,
    /// The ledger as last read or written. The host sends it again only if its digest differs.
    held: Held,
    digest: String,
}

impl Access {
    pub fn new(setup: &Setup, settings: &Settings) -> anyhow::Result<Self> {
        let access = Self {
            key: setup.environment.credential(PRIVATE_KEY)?,
            environment: setup.environment.clone(),
            fence: setup.fence.clone(),
        };
        ssh::private_key(PRIVATE_KEY, &access.key.read()?)?;
        if access.environment.setting(known_hosts::SETTING)?.is_some() {
            let mut names_one = false;
            for machine in &settings.machines {
                names_one |= access.given_keys(machine)? != HostKeys::default();
            }
            ensure!(
                names_one,
                "{} names none of --hosts-machines by its IP address",
                known_hosts::SETTING
            );
        }
        Ok(access)
    }

    fn given_keys(&self, machine: &Machine) -> anyhow::Result<HostKeys> {
        let text = self.environment.setting(known_hosts::SETTING)?;
        known_hosts::host_keys(&text.unwrap_or_default(), machine)
    }

    /// Logs in. A host key that the user gives takes precedence over the `pinned` one.
    async fn open(self, machine: Machine, pinned: Option<String>) -> Result<Login> {
        let denied = |error: anyhow::Error| Error::Denied(error.to_string());
        let key = (self.key.read()).and_then(|text| ssh::private_key(PRIVATE_KEY, &text));
        let (key, given) = (
            key.map_err(denied)?,
            self.given_keys(&machine).map_err(denied)?,
        );
        let has_known_key = given.identifies();
        let Machine {
            address,
            port,
            user,
        } = machine;
        let target = Target {
            address: (address, port).into(),
            user: &user,
            host_keys: given.or_pinned(pinned),
            heartbeat: Some(HEARTBEAT),
        };
        let mut connection =
            Connection::open(target, |it| known_hosts::refusal(address, it)).await?;
        if !connection.accepts_key(&Arc::new(key)).await? {
            return Err(Error::Denied(format!(
                "it does not accept {PRIVATE_KEY} for the user {user}"
            )));
        }
        let host_key = connection.host_key.clone();
        let session = Box::new(Session {
            shell: connection.into_root_shell().await?,
            address,
            fence: self.fence,
            held: Held::Intact(Arc::default()),
            digest: String::new(),
        });
        Ok(Login {
            session,
            host_key,
            has_known_key,
        })
    }
}

pub fn unpinned(host: IpAddr, key: &str) -> Error {
    let (fingerprint, flaw) = (key.into(), Flaw::Unknown);
    known_hosts::refusal(host, Unexpected { fingerprint, flaw })
}

#[async_trait]
impl Transport for Access {
    async fn log_in(&self, machine: Machine, pinned: Option<String>) -> Result<Login> {
        self.clone().open(machine, pinned).await
    }
}

#[async_trait]
impl transport::Session for Session {
    async fn survey(&mut self) -> Result<(Report, Held)> {
        let (address, known) = (self.address.to_string(), self.digest.clone());
        let output = self.take(&SURVEY, &[&address, &known], "").await?;
        let (report, text) = Report::parse(&output, self.address);
        if report.ledger_digest != known {
            self.held = match text {
                Some(text) => Stored::parse(text),
                None if report.ledger_digest.is_empty() => Held::Intact(Arc::default()),
                None => Held::Damaged("was edited".into()),
            };
            self.digest.clone_from(&report.ledger_digest);
        }
        Ok((report, self.held.clone()))
    }

    async fn health(&mut self, ids: &[&str]) -> Result<String> {
        self.take(&HEALTH, ids, "").await
    }

    async fn probe(&mut self, targets: &[(String, IpAddr)]) -> Result<String> {
        let words: Vec<_> = (targets.iter())
            .map(|(interface, it)| format!("{interface}={it}"))
            .collect();
        let arguments: Vec<_> = words.iter().map(String::as_str).collect();
        self.take(&PROBE, &arguments, include_str!("scripts/probe.pl"))
            .await
    }

    async fn run(&mut self, task: &Task) -> Result<String> {
        match task {
            Task::ReadTraffic => self.take(&TRAFFIC, &[], "").await,
            Task::ReadFlows { fresh: true } => self.take(&FLOWS, &["fresh"], "").await,
            Task::ReadFlows { fresh: false } => self.take(&FLOWS, &["print"], "").await,
            Task::LoadFlows(copy) => self.take(&FLOWS, &["load"], copy).await,
            Task::Describe => self.take(&DESCRIBE, &[], "").await,
            Task::ListConnections(id) => {
                let program = include_str!("scripts/connections.pl");
                self.take(&CONNECTIONS, &[id], program).await
            }
            Task::Standby => self.take(&STANDBY, &[], "").await,
            Task::Resume => self.take(&RESUME, &[], "").await,
            // The script cleans the host only if it still has the ledger that is checked here.
            Task::Clean { force } => match self.held.objection_to_cleaning() {
                Some(objection) if !force => Err(Error::Rejected(objection)),
                _ => self.clean().await.map(|()| String::new()),
            },
        }
    }

    async fn install(&mut self) -> Result<()> {
        self.take(&INSTALL, &PACKAGES, "").await.map(drop)
    }

    async fn write(&mut self, stored: &Arc<Stored>, report: &mut Report) -> Result<Applied> {
        let release = Release::new(stored, self.address, report);
        if report.release == release.digest && report.faults.is_empty() {
            return Ok(Applied::Already);
        }
        let (known, size) = (self.digest.clone(), release.size.to_string());
        let arguments = [&*known, &release.digest, &size];
        let complaint = self.take(&APPLY, &arguments, &release.bundle).await?;
        if !complaint.trim().is_empty() {
            return Ok(Applied::Refused(complaint));
        }
        (report.release, report.faults) = (release.digest, Vec::new());
        (self.digest, self.held) = (release.ledger_digest, Held::Intact(stored.clone()));
        Ok(Applied::Now)
    }

    async fn clean(&mut self) -> Result<()> {
        let known = self.digest.clone();
        self.take(&CLEAN, &[&known], "").await.map(drop)
    }
}

impl Session {
    async fn take(&mut self, step: &Step, arguments: &[&str], input: &str) -> Result<String> {
        let words = step.words(arguments);
        let output = step.finish(&self.fence, self.shell.run(&words, input));
        Ok(output.await?.unwrap_or_default())
    }
}
