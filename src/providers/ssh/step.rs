//! Shell scripts on a machine, and the meaning of their exit statuses.

use std::time::Duration;

use tokio::time::timeout;

use super::connection::Output;
use crate::{
    haproxy,
    providers::{Error, Result},
    runtime::fence::Fence,
};

/// The exit status of a script when what it was to read does not exist.
const ABSENT: u32 = 66;
/// The exit status of a script that has to wait for something else.
const LATER: u32 = 75;

/// A shell script that is safe to repeat, and to interrupt.
pub struct Step {
    /// Completes the sentence "cannot ...".
    pub purpose: &'static str,
    pub script: &'static str,
    pub writes: bool,
    pub deadline: Duration,
}

impl Step {
    pub const fn reading(purpose: &'static str, script: &'static str) -> Self {
        Self {
            purpose,
            script,
            writes: false,
            deadline: Duration::from_secs(20),
        }
    }

    pub const fn writing(purpose: &'static str, script: &'static str) -> Self {
        Self {
            purpose,
            script,
            writes: true,
            deadline: Duration::from_secs(45),
        }
    }

    /// Installs the Debian packages that its arguments name.
    pub const fn installing(purpose: &'static str, deadline: Duration) -> Self {
        Self {
            deadline,
            ..Self::writing(purpose, include_str!("install.sh"))
        }
    }

    /// The command that takes this step.
    pub fn words<'a>(&self, arguments: &[&'a str]) -> Vec<&'a str> {
        [&["sh", "-c", self.script, "mooring"], arguments].concat()
    }

    /// Checks the fence and awaits `running`, which must not have started. Returns the script's
    /// output, or `None` if it found nothing to read.
    pub async fn finish(
        &self,
        fence: &Fence,
        running: impl Future<Output = std::result::Result<Output, String>>,
    ) -> Result<Option<String>> {
        if self.writes {
            fence.check()?;
        }
        let Self {
            purpose, deadline, ..
        } = self;
        tracing::debug!(purpose, "SSH command");
        let Output {
            status,
            stdout,
            stderr,
        } = timeout(*deadline, running)
            .await
            .unwrap_or_else(|_| Err(format!("it did not end within {} s", deadline.as_secs())))
            .map_err(|why| Error::Unknown(format!("cannot {purpose}: {why}")))?;
        let error_summary = haproxy::error_summary(&stderr);
        match status {
            0 => Ok(Some(stdout)),
            ABSENT if !self.writes => Ok(None),
            LATER => Err(Error::Busy(format!(
                "cannot {purpose} yet: {error_summary}"
            ))),
            _ => Err(Error::Unknown(format!(
                "cannot {purpose} (exit status {status}): {error_summary}"
            ))),
        }
    }
}
