//! Security updates. Mooring only writes some files, and a timer on the machine does everything
//! that needs a mirror or APT's lock. No function here returns an error, since a balancer must
//! serve even without updates.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use tokio::time::Instant;

use super::machine::{Machine, Step};
use crate::{providers::one_line, runtime::lock};

/// The files that protect HAProxy are written before those that can start an update.
const FILES: [(&str, &str); 7] = [
    (
        "/usr/local/lib/mooring/reload-haproxy",
        include_str!("reload-haproxy.sh"),
    ),
    ("/etc/apt/apt.conf.d/zz-mooring", include_str!("apt.conf")),
    ("/usr/sbin/policy-rc.d", include_str!("policy-rc.d.sh")),
    (
        "/etc/needrestart/conf.d/mooring.conf",
        include_str!("needrestart.conf"),
    ),
    ("/usr/local/lib/mooring/update", include_str!("update.sh")),
    (
        "/etc/systemd/system/mooring-updates.service",
        include_str!("mooring-updates.service"),
    ),
    (
        "/etc/systemd/system/mooring-updates.timer",
        include_str!("mooring-updates.timer"),
    ),
];
const SURVEY: Step = Step::reading("ask about security updates", include_str!("survey.sh"));
const SET_UP: Step = Step::writing("set security updates up", include_str!("set-up.sh"));
/// Failed set-ups are spaced out, since each attempt is a write that delays other changes and emits
/// an event.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(600);

/// Why a machine gets no updates, by ID. It is remembered because listing the servers does not log
/// in to them.
#[derive(Default)]
pub struct Updates(Mutex<BTreeMap<String, Trouble>>);

struct Trouble {
    why: String,
    /// Until then, set-up is not tried again.
    pause: Option<Instant>,
}

impl Updates {
    pub fn note(&self, id: &str) -> Option<String> {
        let why = lock(&self.0).get(id)?.why.clone();
        Some(format!("the machine's security updates fail: {why}"))
    }

    /// Checks the machine's files and its last update, and changes nothing there.
    pub async fn need_setting_up(&self, id: &str, machine: &Machine) -> bool {
        let texts = FILES.map(|(_, text)| text).concat();
        let digest = format!("{:x}", md5::compute(texts));
        let arguments = [&[digest.as_str()], &FILES.map(|(path, _)| path)[..]].concat();
        match machine.run(&SURVEY, &arguments).await {
            Ok(Some(failure)) => self.remember(id, one_line(&failure), None),
            Ok(None) => {
                let pause = lock(&self.0).get(id).and_then(|it| it.pause);
                return pause.is_none_or(|until| Instant::now() >= until);
            }
            // The last known state is kept.
            Err(error) => tracing::warn!(id, %error, "the state of security updates is unknown"),
        }
        false
    }

    /// Does nothing unless it is needed.
    pub async fn set_up(&self, id: &str, machine: &Machine) {
        if !self.need_setting_up(id, machine).await {
            return;
        }
        let arguments = FILES.map(<[_; 2]>::from).concat();
        let failure = machine.run(&SET_UP, &arguments).await.err();
        let why = failure.map(|it| it.to_string()).unwrap_or_default();
        self.remember(id, why, Some(Instant::now() + PAUSE_AFTER_FAILURE));
    }

    pub fn forget(&self, id: &str) {
        lock(&self.0).remove(id);
    }

    /// An empty `why` means that all is well.
    fn remember(&self, id: &str, why: String, pause: Option<Instant>) {
        if why.is_empty() {
            return self.forget(id);
        }
        lock(&self.0).insert(id.into(), Trouble { why, pause });
    }
}
