//! A root shell on one host, and the steps that are taken in it.

use std::{net::IpAddr, sync::Arc, time::Duration};

use anyhow::ensure;

use super::{
    known_hosts,
    release::Release,
    settings::{Machine, Settings},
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

const SURVEY: Step = Step::reading("read its state", include_str!("scripts/survey.sh"));
const HEALTH: Step = Step::reading(
    "read the backends' health",
    r#"perl /var/lib/mooring/current/health.pl "$@" || true"#,
);
const APPLY: Step = Step {
    // Long enough to start a process for each of a few thousand balancers.
    deadline: Duration::from_secs(300),
    ..Step::writing("write to it", include_str!("scripts/apply.sh"))
};
const INSTALL: Step = Step::installing("install its packages", Duration::from_secs(930));

/// All that it takes to log in. Files are read at each login.
#[derive(Clone)]
pub struct Access {
    key: Credential,
    environment: Environment,
    anchor: IpAddr,
    pub fence: Fence,
}

pub struct Session {
    shell: Shell,
    /// The machine's address and the anchor, as the survey takes them.
    addresses: [String; 2],
    fence: Fence,
    pub host_key: String,
    /// The user gave the host key.
    pub is_vouched_for: bool,
}

impl Access {
    pub fn new(setup: &Setup, settings: &Settings) -> anyhow::Result<Self> {
        let access = Self {
            key: setup.environment.credential(PRIVATE_KEY)?,
            environment: setup.environment.clone(),
            anchor: settings.anchor(),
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

    /// A host key that the user gives beats the `pinned` one.
    pub async fn log_in(self, machine: Machine, pinned: Option<String>) -> Result<Session> {
        let denied = |error: anyhow::Error| Error::Denied(error.to_string());
        let key = (self.key.read()).and_then(|text| ssh::private_key(PRIVATE_KEY, &text));
        let (key, given) = (
            key.map_err(denied)?,
            self.given_keys(&machine).map_err(denied)?,
        );
        let is_vouched_for = given.identifies();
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
        let mut session = Session {
            host_key: connection.host_key.clone(),
            shell: connection.into_root_shell().await?,
            addresses: [address, self.anchor].map(|it| it.to_string()),
            fence: self.fence,
            is_vouched_for,
        };
        // Here a host that takes logins and then hangs keeps no other waiting.
        session.survey("").await?;
        Ok(session)
    }
}

pub fn unpinned(host: IpAddr, key: &str) -> Error {
    let (fingerprint, flaw) = (key.into(), Flaw::Unknown);
    known_hosts::refusal(host, Unexpected { fingerprint, flaw })
}

impl Session {
    /// `known` is the digest of the ledger that need not be sent again.
    pub async fn survey(&mut self, known: &str) -> Result<String> {
        let [address, anchor] = self.addresses.clone();
        self.take(&SURVEY, &[&address, &anchor, known], "").await
    }

    /// Of the balancers with these IDs, or with none of all.
    pub async fn health(&mut self, ids: &[&str]) -> Result<String> {
        self.take(&HEALTH, ids, "").await
    }

    pub async fn install(mut self) -> Result<Self> {
        self.take(&INSTALL, &PACKAGES, "").await?;
        Ok(self)
    }

    /// Gives the host's complaint if it has refused the release, and kept what it had. It is
    /// `Busy` if its ledger no longer has the digest `known`.
    pub async fn apply(&mut self, release: &Release, known: &str) -> Result<Option<String>> {
        let size = release.size.to_string();
        let arguments = [known, &release.digest, &size];
        let complaint = self.take(&APPLY, &arguments, &release.bundle).await?;
        Ok(Some(complaint).filter(|it| !it.trim().is_empty()))
    }

    async fn take(&mut self, step: &Step, arguments: &[&str], input: &str) -> Result<String> {
        let words = step.words(arguments);
        let output = step.finish(&self.fence, self.shell.run(&words, input));
        Ok(output.await?.unwrap_or_default())
    }
}
