//! One host: the way to it, and what is known of it.

use std::{net::IpAddr, time::Duration};

use tokio::{
    task::JoinHandle,
    time::{Instant, timeout},
};

use super::{
    ledger::Ledger,
    release::Release,
    report::Report,
    session::{self, Access, Session},
    settings::{Machine, Settings},
    shares::Capacity,
};
use crate::providers::{Error, Result, one_line};

/// A little longer than a handshake may take.
const LOGIN_WAIT: Duration = Duration::from_secs(12);
const PAUSE_AFTER_SILENCE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(10);
/// One text for every cause, which goes to the log: each new text rewrites every status.
const SILENT: &str = "it does not answer over SSH";

pub struct Host {
    pub machine: Machine,
    /// The session and its latest report, or why there is none.
    link: Result<(Session, Report)>,
    /// A login or an installation. It runs on its own, so that no other host waits for it.
    attempt: Option<Attempt>,
    next_attempt: Instant,
    /// The last failure to reach it that went to the log.
    logged: Option<Error>,
    /// Why it could not be written last time, and when to try again.
    refusal: Option<(Error, Instant)>,
    /// Its ledger when it was last read or written. `None` if it never was.
    pub stored: Option<Ledger>,
    /// Of `stored`.
    digest: String,
    /// All that it has held or may hold. This restores a host that comes back empty.
    pub remembered: Option<Ledger>,
    /// The highest that it may have.
    pub rank: Option<u8>,
}

struct Attempt {
    task: JoinHandle<Result<Session>>,
    installs: bool,
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub enum Written {
    /// It runs the ledger.
    Yes,
    /// It is as it was.
    No,
    /// Another process has written to it since it was read.
    Overtaken,
    Perhaps,
}

impl Host {
    pub fn new(machine: Machine) -> Self {
        Self {
            machine,
            link: Err(Error::Unsent(SILENT.into())),
            attempt: None,
            next_attempt: Instant::now(),
            logged: None,
            refusal: None,
            stored: None,
            digest: String::new(),
            remembered: None,
            rank: None,
        }
    }

    pub fn address(&self) -> IpAddr {
        self.machine.address
    }

    pub fn session(&self) -> Option<&Session> {
        self.link.as_ref().ok().map(|(session, _)| session)
    }

    pub fn report(&self) -> Option<&Report> {
        self.link.as_ref().ok().map(|(_, report)| report)
    }

    pub fn is_active(&self) -> bool {
        self.report().is_some_and(|it| it.active)
    }

    /// The ledger that it serves now.
    pub fn running(&self) -> Option<&Ledger> {
        let sound = self.report().is_some_and(|it| it.faults.is_empty());
        self.stored.as_ref().filter(|_| sound)
    }

    /// `None` unless it can be read.
    pub fn capacity(&self) -> Option<Capacity> {
        let report = self.report()?;
        let running = (self.stored.iter().flat_map(Ledger::live))
            .filter(|(id, _)| !report.has_stopped(id))
            .map(|(_, record)| &record.config);
        Some(Capacity::new(report.free_memory_kib, report.cores, running))
    }

    /// Why it cannot be written now.
    pub fn obstacle(&self) -> Option<Error> {
        let report = match &self.link {
            Ok((_, report)) => report,
            Err(error) => return Some(error.clone()),
        };
        match &self.refusal {
            Some((error, until)) if Instant::now() < *until => Some(error.clone()),
            _ if report.lacks_programs => Some(self.unfinished_installation()),
            _ if report.interface.is_none() => Some(Error::Unsent(
                "none of its interfaces has that address".into(),
            )),
            _ => None,
        }
    }

    /// Why it does not serve the balancers of this ledger.
    pub fn lag(&self, ledger: &Ledger) -> Option<Error> {
        if self
            .running()
            .is_some_and(|it| it.has_same_balancers(ledger))
        {
            return None;
        }
        let fault = self.report().and_then(|it| it.faults.first().cloned());
        let refusal = self.refusal.as_ref().map(|(error, _)| error.clone());
        Some(
            self.obstacle().or(refusal).unwrap_or_else(|| {
                Error::Busy(fault.unwrap_or_else(|| "it is not up to date".into()))
            }),
        )
    }

    /// Reads the host if it can be reached. Only with `patience` does it wait for a login.
    pub async fn survey(&mut self, access: &Access, pinned: Option<String>, patience: bool) {
        if self.link.is_err() {
            self.reconnect(access, pinned, patience).await;
        }
        let Ok((session, report)) = &mut self.link else {
            return;
        };
        let output = match session.survey(&self.digest).await {
            Ok(output) => output,
            Err(error) => return self.lose(Error::Busy(error.to_string())),
        };
        let (new, text) = Report::parse(&output, &self.machine);
        if self.stored.is_none() || new.ledger_digest != self.digest {
            match text.map_or_else(|| Ok(Ledger::default()), Ledger::parse) {
                Ok(ledger) => self.stored = Some(ledger),
                Err(why) => return self.lose(Error::Unsent(format!("its ledger {why}"))),
            }
            self.digest.clone_from(&new.ledger_digest);
        }
        *report = new;
    }

    /// Forgets the host, and reads it again by a login that asks for this key.
    pub async fn survey_again(&mut self, access: &Access, pinned: String) {
        (self.link, self.remembered) = (Err(Error::Unsent(SILENT.into())), None);
        self.survey(access, Some(pinned), true).await;
    }

    /// Takes in what the survey read, or forgets the host, by whether its key is to be trusted.
    pub fn judge(&mut self, is_trusted: bool) {
        let (Some(session), Some(stored)) = (self.session(), &self.stored) else {
            return;
        };
        if is_trusted {
            self.rank = Some(stored.rank.value);
            self.remembered.get_or_insert_default().merge(stored);
        } else {
            let error = session::unpinned(self.address(), &session.host_key);
            self.remembered = None;
            self.lose(error);
        }
    }

    async fn reconnect(&mut self, access: &Access, pinned: Option<String>, patience: bool) {
        if self.attempt.is_none() && Instant::now() >= self.next_attempt {
            let task = tokio::spawn(access.clone().log_in(self.machine.clone(), pinned));
            let installs = false;
            self.attempt = Some(Attempt { task, installs });
        }
        let wait = if patience { LOGIN_WAIT } else { Duration::ZERO };
        let Some(attempt) = self
            .attempt
            .as_mut()
            .filter(|it| patience || it.task.is_finished())
        else {
            return;
        };
        let Ok(outcome) = timeout(wait, &mut attempt.task).await else {
            return;
        };
        let installs = attempt.installs;
        self.attempt = None;
        match outcome.unwrap_or_else(|error| Err(Error::Unknown(error.to_string()))) {
            Ok(session) => {
                tracing::info!(host = %self.address(), "the host answers");
                self.logged = None;
                self.refusal.take_if(|_| installs);
                self.link = Ok((session, Report::default()));
            }
            Err(error) if installs => {
                self.refuse(&error.to_string());
                self.link = Err(self.unfinished_installation());
            }
            Err(error) => self.lose(error),
        }
    }

    /// Begins to install what it lacks.
    pub fn install(&mut self) {
        let may_try = (self.refusal.as_ref()).is_none_or(|(_, until)| Instant::now() >= *until);
        if !may_try || !self.report().is_some_and(|it| it.lacks_programs) {
            return;
        }
        let meanwhile = Err(self.unfinished_installation());
        if let Ok((session, _)) = std::mem::replace(&mut self.link, meanwhile) {
            tracing::info!(host = %self.address(), "installing packages");
            let (task, installs) = (tokio::spawn(session.install()), true);
            self.attempt = Some(Attempt { task, installs });
        }
    }

    fn unfinished_installation(&self) -> Error {
        let failure = self.refusal.as_ref().map(|(error, _)| error.clone());
        failure.unwrap_or_else(|| Error::Busy("its packages are not installed yet".into()))
    }

    /// Makes the host run this ledger. If it does already, nothing is sent.
    pub async fn write(&mut self, ledger: &Ledger, settings: &Settings) -> Written {
        let Ok((session, report)) = &mut self.link else {
            return Written::No;
        };
        let release = Release::new(ledger, settings, self.machine.address, report);
        if report.release == release.digest && report.faults.is_empty() {
            self.refusal = None;
            return Written::Yes;
        }
        let written = match session.apply(&release, &self.digest).await {
            Ok(None) => {
                (report.release, report.faults) = (release.digest, Vec::new());
                (self.stored, self.digest) = (Some(ledger.clone()), release.ledger_digest);
                (self.rank, self.refusal) = (None, None);
                Written::Yes
            }
            Ok(Some(output)) => {
                let complaint = one_line(&output);
                self.refuse(&format!("it cannot load its configuration: {complaint}"));
                return Written::No;
            }
            Err(Error::Busy(_)) => return Written::Overtaken,
            Err(Error::Unsent(_)) => return Written::No,
            Err(error) => {
                self.lose(Error::Busy(error.to_string()));
                Written::Perhaps
            }
        };
        self.rank = self.rank.max(Some(ledger.rank.value));
        self.remembered = Some(ledger.clone());
        written
    }

    pub async fn health(&mut self, ids: &[&str]) -> Option<String> {
        let (session, _) = self.link.as_mut().ok()?;
        let outcome = session.health(ids).await;
        outcome
            .map_err(|error| self.lose(Error::Busy(error.to_string())))
            .ok()
    }

    fn refuse(&mut self, why: &str) {
        tracing::warn!(host = %self.address(), "{why}");
        let until = Instant::now() + PAUSE_AFTER_REFUSAL;
        self.refusal = Some((Error::Unsent(why.into()), until));
    }

    /// `Busy` stands for a connection that failed.
    fn lose(&mut self, cause: Error) {
        let (error, pause) = match &cause {
            Error::Busy(_) => (Error::Unsent(SILENT.into()), PAUSE_AFTER_SILENCE),
            other => (other.clone(), PAUSE_AFTER_REFUSAL),
        };
        if self.logged.as_ref() != Some(&cause) {
            tracing::warn!(host = %self.address(), "{cause}");
            self.logged = Some(cause);
        }
        self.next_attempt = Instant::now() + pause;
        self.link = Err(error);
    }
}
