//! A balancer's machine once logged in to, and the HAProxy on it.

use std::net::Ipv4Addr;

use async_trait::async_trait;

pub use super::ssh::Step;
use super::{
    host_key::HostKey,
    keys::Keys,
    ssh::{Connection, PasswordLogin, Target},
};
use crate::{
    api::conditions::Reason,
    haproxy::{Host, Jail, Site, Version},
    providers::{Error, Result},
    runtime::fence::Fence,
};

/// The paths of Debian's package, which the former CCM uses too.
pub const SITE: Site = Site {
    address: Ipv4Addr::UNSPECIFIED,
    config_file: "/etc/haproxy/haproxy.cfg",
    stats_socket: "/run/haproxy/admin.sock",
    health_file: "/run/haproxy/health",
    jail: Some(Jail {
        user: "haproxy",
        chroot: "/var/lib/haproxy",
    }),
    // The oldest that a template may have.
    version: Version(2, 0),
};

const READ: Step = Step::reading("read a file", r#"[ -e "$1" ] || exit 66; cat "$1""#);
const UPLOAD: Step = Step::writing("upload a file", include_str!("scripts/upload.sh"));
const RENAME: Step = Step::writing("put a file in place", r#"mv "$1" "$2""#);
const CHECK: Step = Step::reading(
    "validate the new HAProxy configuration",
    r#"haproxy -c -f "$1" >&2"#,
);
const RELOAD: Step = Step::writing(
    "reload HAProxy",
    "systemctl reset-failed haproxy; systemctl reload-or-restart haproxy",
);
const QUERY: Step = Step::reading("query HAProxy", include_str!("scripts/query.sh"));

/// All that it takes to log in.
#[derive(Clone)]
pub struct Access<'a> {
    pub address: Ipv4Addr,
    pub port: u16,
    /// The machine's template, for the message when no login works.
    pub template: Option<String>,
    pub host_key: HostKey<'a>,
    pub keys: Keys,
    pub salt: Option<String>,
    pub fence: &'a Fence,
}

pub struct Machine {
    connection: Connection,
    fence: Fence,
    pub has_current_key: bool,
    pub offers_passwords: bool,
}

impl Access<'_> {
    pub fn through(&self, port: u16) -> Self {
        Self {
            port,
            ..self.clone()
        }
    }

    pub async fn log_in(&self) -> Result<Machine> {
        let target = Target {
            address: (self.address, self.port).into(),
            user: "root",
            host_keys: self.host_key.expected(),
            heartbeat: None,
        };
        let mut connection =
            Connection::open(target, |it| self.host_key.unpinned(&it.fingerprint)).await?;
        if self.host_key.pinned != Some(&connection.host_key) {
            return Err(self.host_key.unpinned(&connection.host_key));
        }
        let passwords = connection.password_login().await?;
        let has_current_key = connection.accepts_key(&self.keys.current.private).await?;
        if !has_current_key && !self.log_in_otherwise(&mut connection, passwords).await? {
            return Err(self.refusal(passwords.is_some()));
        }
        Ok(Machine {
            connection,
            fence: self.fence.clone(),
            has_current_key,
            offers_passwords: passwords.is_some(),
        })
    }

    /// The error for a failed login. Set-up turns passwords off, so a machine that offers them has
    /// not been set up. One that does not is either set up, or has a template that forbids them.
    fn refusal(&self, offers_passwords: bool) -> Error {
        let address = self.address;
        let template = self.template.as_deref().unwrap_or("of this machine");
        let other_key =
            "if the SSH key has changed, set the previous one as CLOUDDK_SSH_PREVIOUS_PRIVATE_KEY";
        let cure = "add Mooring's public key to /root/.ssh/authorized_keys on the machine's console, or set CLOUDDK_TEMPLATE to another and recreate the balancer";
        match (&self.salt, offers_passwords) {
            (Some(_), true) => Error::NeedsUser {
                reason: Reason::CloudRejected,
                message: format!(
                    "{address} refuses the root password that it was created with, so the template {template} may forbid root to use one (PermitRootLogin): {cure}; or, {other_key}"
                ),
            },
            (Some(_), false) => Error::Denied(format!(
                "{address} does not accept the SSH key, and accepts no password. If the machine is new, the template {template} forbids password logins (PasswordAuthentication): {cure}. Otherwise, {other_key}"
            )),
            (None, _) => Error::Denied(format!(
                "{address} does not accept the SSH key: {other_key}"
            )),
        }
    }

    async fn log_in_otherwise(
        &self,
        connection: &mut Connection,
        passwords: Option<PasswordLogin>,
    ) -> Result<bool> {
        let Keys { current, previous } = &self.keys;
        if let Some(previous) = previous
            && connection.accepts_key(&previous.private).await?
        {
            return Ok(true);
        }
        if let Some((salt, way)) = self.salt.as_ref().zip(passwords) {
            for key in [Some(current), previous.as_ref()].into_iter().flatten() {
                if connection
                    .accepts_password(way, key.root_password(salt))
                    .await?
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

impl Machine {
    /// What the script printed, or `None` if it found nothing to read.
    pub async fn run(&self, step: &Step, arguments: &[&str]) -> Result<Option<String>> {
        self.run_with_input(step, arguments, "").await
    }

    async fn run_with_input(
        &self,
        step: &Step,
        arguments: &[&str],
        input: &str,
    ) -> Result<Option<String>> {
        let words = step.words(arguments);
        let running = self.connection.run(&words, input);
        step.finish(&self.fence, running).await
    }
}

#[async_trait]
impl Host for Machine {
    async fn read(&self, path: &str) -> Result<Option<String>> {
        self.run(&READ, &[path]).await
    }

    async fn write(&self, path: &str, text: &str) -> Result<()> {
        let size = text.len().to_string();
        self.run_with_input(&UPLOAD, &[path, &size], text)
            .await
            .map(drop)
    }

    async fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.run(&RENAME, &[from, to]).await.map(drop)
    }

    async fn check(&self, path: &str) -> Result<()> {
        self.run(&CHECK, &[path]).await.map(drop)
    }

    async fn reload(&self) -> Result<()> {
        self.run(&RELOAD, &[]).await.map(drop)
    }

    async fn query(&self, command: &str) -> Result<Option<String>> {
        self.run(&QUERY, &[SITE.stats_socket, command]).await
    }
}
