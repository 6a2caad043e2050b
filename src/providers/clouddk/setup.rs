//! From a new machine to a balancer. Each step is taken only if the machine shows that it is
//! needed, so set-up resumes wherever it was cut off.

use std::time::Duration;

use super::{
    former,
    machine::{Access, Machine, SITE, Step},
    ports::{self, Taken},
};
use crate::{
    haproxy::{self, Host, Running},
    model::Config,
    providers::{Error, Result},
};

const ADD_KEY: Step = Step::writing("add the SSH key", include_str!("scripts/add-key.sh"));
const FIND_KEY: Step = Step::reading(
    "look for the previous SSH key",
    r#"grep -qF "$1" ~/.ssh/authorized_keys || exit 66"#,
);
const REMOVE_KEY: Step = Step::writing(
    "remove the previous SSH key",
    include_str!("scripts/remove-key.sh"),
);
const FORBID_PASSWORDS: Step = Step::writing(
    "turn password logins off",
    concat!(
        include_str!("scripts/forbid-passwords.sh"),
        include_str!("scripts/reload-sshd.sh")
    ),
);
/// During an update the package is not `installed`, but it has a configured version.
const FIND_HAPROXY: Step = Step::reading(
    "look for HAProxy",
    "[ -x /usr/sbin/haproxy ] && dpkg-query -W -f '${Status} ${Config-Version}' haproxy | grep -q 'ok installed\\|[0-9]' || exit 66",
);
const INSTALL_HAPROXY: Step = Step::installing("install HAProxy", Duration::from_secs(90));
const FIND_SERVICE: Step = Step::reading(
    "ask whether HAProxy runs",
    "systemctl is-active --quiet haproxy || exit 66",
);
const FILE_LIMIT: Step = Step::reading(
    "read the limit on open files",
    r#"ulimit -n "$1" 2>/dev/null; ulimit -Hn"#,
);

/// Reads what the machine runs, and changes nothing.
pub async fn inspect(machine: &Machine, access: &Access<'_>) -> Result<Running> {
    let mut running = haproxy::inspect(machine, &SITE).await?;
    if running.config.is_none() && machine.run(&FIND_SERVICE, &[]).await?.is_some() {
        let file = machine.read(SITE.config_file).await?;
        if let Some(config) = file.as_deref().and_then(former::read_config) {
            running.config = Some(config);
            running.unmanaged = vec!["the former CCM's HAProxy configuration".into()];
        }
    }
    let leftovers = [
        (machine.offers_passwords, "password logins"),
        (
            !machine.has_current_key || leftover_key(machine, access).await?.is_some(),
            "an SSH login other than by the current key",
        ),
    ];
    let found = leftovers.into_iter().filter(|(found, _)| *found);
    running
        .unmanaged
        .extend(found.map(|(_, phrase)| phrase.into()));
    Ok(running)
}

/// Logs in, makes the current key the only way to do so, and installs HAProxy if it is missing.
pub async fn prepare(access: &Access<'_>) -> Result<Machine> {
    let machine = secure(access).await?;
    if machine.run(&FIND_HAPROXY, &[]).await?.is_none() {
        machine.run(&INSTALL_HAPROXY, &["haproxy"]).await?;
    }
    Ok(machine)
}

/// Removes the listeners whose ports are taken, and says why for each.
pub fn leave_out_taken(config: &mut Config, taken: &Taken) -> Vec<String> {
    let mut reasons = Vec::new();
    config.listeners.retain(|listener| {
        let (port, holder) = (listener.port, taken.by(listener.port));
        reasons.extend(holder.map(|program| {
            format!(
                "{}: {program} listens on it on the machine",
                ports::unserved(port)
            )
        }));
        holder.is_none()
    });
    reasons
}

/// Loads `config`, with its connection limit lowered to `capacity` and to what the machine can open.
pub async fn load(machine: &Machine, mut config: Config, capacity: u32) -> Result<Running> {
    // The name belongs to the server, and a rename must not cause a reload.
    config.name.clear();
    let limit = &mut config.tuning.connection_limit;
    *limit = limit.map(|limit| limit.min(capacity));
    let needed = haproxy::files_needed(&config).to_string();
    let files = machine.run(&FILE_LIMIT, &[&needed]).await?;
    let config = haproxy::within_file_limit(&config, files.and_then(|it| it.trim().parse().ok()));
    haproxy::load(machine, &SITE, &config).await
}

/// Installs the current key. Other logins are closed only after a login with that key has worked.
async fn secure(access: &Access<'_>) -> Result<Machine> {
    let mut machine = access.log_in().await?;
    if !machine.has_current_key {
        machine
            .run(&ADD_KEY, &[&access.keys.current.public])
            .await?;
        machine = access.log_in().await?;
    }
    if !machine.has_current_key {
        let text = "sshd refuses the SSH key although it is in root's authorized_keys";
        return Err(Error::Denied(text.into()));
    }
    if let Some(key) = leftover_key(&machine, access).await? {
        machine.run(&REMOVE_KEY, &[key]).await?;
    }
    if machine.offers_passwords {
        machine.run(&FORBID_PASSWORDS, &[]).await?;
    }
    Ok(machine)
}

async fn leftover_key<'a>(machine: &Machine, access: &'a Access<'_>) -> Result<Option<&'a str>> {
    let Some(previous) = &access.keys.previous else {
        return Ok(None);
    };
    let found = machine.run(&FIND_KEY, &[&previous.public]).await?;
    Ok(found.map(|_| previous.public.as_str()))
}
