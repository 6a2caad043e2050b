//! One host: the way to it, and what is known of it.

use std::{net::IpAddr, sync::Arc, time::Duration};

use tokio::{
    task::JoinHandle,
    time::{Instant, timeout},
};

use super::{
    in_sync::Replica,
    ledger::Ledger,
    report::Report,
    settings::Machine,
    shares::Capacity,
    stored::{Held, Stored},
    transport::{Applied, Login, Task, Transport},
};
use crate::providers::{Error, Result, one_line};

/// A little longer than a handshake may take.
const LOGIN_WAIT: Duration = Duration::from_secs(12);
const PAUSE_AFTER_SILENCE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(10);
/// One message for every connection failure, since each new text would rewrite every status. The
/// cause goes to the log.
const SILENT: &str = "it does not answer over SSH";

pub struct Host {
    pub machine: Machine,
    link: Result<Link>,
    /// A login or an installation in progress. It runs as its own task, so that no other host waits
    /// for it.
    attempt: Option<Attempt>,
    /// When to try the next login. `None` until the first attempt has ended.
    next_attempt: Option<Instant>,
    /// The last connection failure that was logged.
    logged: Option<Error>,
    /// Why it could not be written last time, and when to try again.
    refusal: Option<(Error, Instant)>,
    /// What it held when it was last read or written.
    stored: Option<Arc<Stored>>,
    /// The host key that it showed at the last login.
    pub key: Option<String>,
    /// The host's last ledger, even if it is not trusted. It is used only to check pinned host
    /// keys.
    pub pins: Arc<Ledger>,
    /// Set if the host has a later format version, so that no host may be written. It is kept until
    /// the host is read again.
    pub later_version: Option<Error>,
    /// The highest rank that the host may have.
    pub rank: Option<u8>,
    /// This process has taken it out of the in-sync set, and has not reached it since.
    pub is_left_out: bool,
}

/// What is known of a host for as long as one SSH session lasts.
pub struct Link {
    pub login: Login,
    pub report: Report,
    /// The ledger from the last survey, until the host's identity has been checked.
    unchecked: Option<Held>,
    /// Why its ledger cannot be read.
    damage: Option<Error>,
    /// See [`super::in_sync`].
    pub is_witness: bool,
    /// The host key has been pinned during this login. That is done only once, since clusters may
    /// know a host by different keys, and would keep replacing each other's pin.
    pub is_pinned: bool,
    pub is_cleaned: bool,
}

struct Attempt {
    task: JoinHandle<Result<Login>>,
    installs: bool,
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Written {
    /// The host already ran these files.
    Already,
    Now,
    /// The write failed, and the host is unchanged.
    No,
    Perhaps,
}

impl Host {
    pub fn new(machine: Machine) -> Self {
        Self {
            machine,
            link: Err(Error::Unsent(SILENT.into())),
            attempt: None,
            next_attempt: None,
            logged: None,
            refusal: None,
            stored: None,
            key: None,
            pins: Arc::default(),
            later_version: None,
            rank: None,
            is_left_out: false,
        }
    }

    pub fn address(&self) -> IpAddr {
        self.machine.address
    }

    pub fn link(&self) -> Option<&Link> {
        self.link.as_ref().ok()
    }

    pub fn link_mut(&mut self) -> Option<&mut Link> {
        self.link.as_mut().ok()
    }

    pub fn report(&self) -> Option<&Report> {
        self.link().map(|it| &it.report)
    }

    pub fn is_active(&self) -> bool {
        self.report().is_some_and(|it| it.active)
    }

    pub fn is_witness(&self) -> bool {
        self.link().is_some_and(|it| it.is_witness)
    }

    pub fn was_tried(&self) -> bool {
        self.next_attempt.is_some()
    }

    /// Why the host's ledger cannot be read now, if it cannot.
    pub fn read_error(&self) -> Option<&Error> {
        match &self.link {
            Ok(link) => link.damage.as_ref(),
            Err(error) => Some(error),
        }
    }

    pub fn replica(&self) -> Replica<'_> {
        Replica {
            address: self.address(),
            copy: self.held().map(|it| &it.ledger),
        }
    }

    /// What it held when it was last read or written.
    pub fn last_held(&self) -> Option<&Arc<Stored>> {
        self.stored.as_ref()
    }

    /// What the host holds. `None` if it cannot be read now.
    pub fn held(&self) -> Option<&Arc<Stored>> {
        self.stored.as_ref().filter(|_| self.read_error().is_none())
    }

    /// What the host serves. `None` if it cannot be read, or reports a fault.
    pub fn running(&self) -> Option<&Arc<Stored>> {
        let is_sound = self.report().is_some_and(|it| it.faults.is_empty());
        self.held().filter(|_| is_sound)
    }

    /// The host's memory and cores for balancers. `None` if it does not answer.
    pub fn capacity(&self) -> Option<Capacity> {
        let report = self.report()?;
        let running = (self.stored.iter().flat_map(|it| it.ledger.live()))
            .filter(|(id, _)| !report.has_stopped(id))
            .map(|(_, record)| &record.config);
        Some(Capacity::new(report.free_memory_kib, report.cores, running))
    }

    /// Why the host cannot be written now, if it cannot.
    pub fn obstacle(&self) -> Option<Error> {
        let report = match &self.link {
            Ok(link) => &link.report,
            Err(error) => return Some(error.clone()),
        };
        match &self.refusal {
            Some((error, until)) if Instant::now() < *until => Some(error.clone()),
            _ if report.unsupported.is_some() => report.unsupported.clone().map(Error::Unsent),
            _ if report.lacks_programs => Some(self.unfinished_installation()),
            _ if report.interface.is_none() => Some(Error::Unsent(
                "none of its interfaces has that address".into(),
            )),
            _ => None,
        }
    }

    /// Why the host does not serve the balancers of this ledger, if it does not.
    pub fn lag(&self, ledger: &Ledger) -> Option<Error> {
        let running = self.running();
        if running.is_some_and(|it| it.ledger.has_same_balancers(ledger)) {
            return None;
        }
        let fault = self.report().and_then(|it| it.faults.first().cloned());
        let refusal = self.refusal.as_ref().map(|(error, _)| error.clone());
        let known = self.obstacle().or(refusal).or(self.read_error().cloned());
        Some(
            known.unwrap_or_else(|| {
                Error::Busy(fault.unwrap_or_else(|| "it is not up to date".into()))
            }),
        )
    }

    /// Reads the host if it has a session. The result is used only after [`trust`](Self::trust).
    pub async fn survey(&mut self) {
        let Ok(link) = &mut self.link else {
            return;
        };
        match link.login.session.survey().await {
            Ok((report, held)) => {
                if let Held::Intact(stored) = &held {
                    self.pins = stored.ledger.clone();
                }
                (link.report, link.unchecked) = (report, Some(held));
            }
            Err(error) => self.disconnect(Error::Busy(error.to_string())),
        }
    }

    /// Ends its session, and drops what was read.
    pub fn discard(&mut self) {
        (self.link, self.key, self.stored) = (Err(Error::Unsent(SILENT.into())), None, None);
    }

    /// Accepts what the survey read, once the host's identity has been checked.
    pub fn trust(&mut self) {
        let Ok(link) = &mut self.link else {
            return;
        };
        self.key = Some(link.login.host_key.clone());
        match link.unchecked.take() {
            None => {}
            Some(Held::Intact(stored)) => {
                self.rank = Some(stored.ledger.rank.value);
                self.stored = Some(stored);
                (link.damage, self.later_version) = (None, None);
            }
            Some(Held::Damaged(why)) => {
                let advice = "to have it made anew, remove /var/lib/mooring/current there";
                link.damage = Some(Error::Unsent(format!("its ledger {why}: {advice}")));
            }
            Some(Held::OfLaterVersion(why)) => {
                let error = Error::Unsent(format!("its ledger {why}"));
                self.later_version = Some(error.clone());
                self.disconnect(error);
            }
        }
    }

    /// Starts a login if one is due, and collects its result. It waits for the result only if
    /// `wait_for_login` is set.
    pub async fn connect(
        &mut self,
        transport: &Arc<dyn Transport>,
        pinned: Option<String>,
        wait_for_login: bool,
    ) {
        if self.link.is_ok() {
            return;
        }
        if self.attempt.is_none() && self.next_attempt.is_none_or(|it| Instant::now() >= it) {
            let (transport, machine) = (transport.clone(), self.machine.clone());
            let task = tokio::spawn(async move {
                let mut login = transport.log_in(machine, pinned).await?;
                // A first survey runs inside this task, so that a host which hangs after the login
                // delays no other.
                login.session.survey().await?;
                Ok(login)
            });
            let installs = false;
            self.attempt = Some(Attempt { task, installs });
        }
        let wait = if wait_for_login {
            LOGIN_WAIT
        } else {
            Duration::ZERO
        };
        let Some(attempt) =
            (self.attempt.as_mut()).filter(|it| wait_for_login || it.task.is_finished())
        else {
            return;
        };
        let outcome = timeout(wait, &mut attempt.task).await;
        self.next_attempt.get_or_insert_with(Instant::now);
        let (Ok(outcome), installs) = (outcome, attempt.installs) else {
            return;
        };
        self.attempt = None;
        match outcome.unwrap_or_else(|error| Err(Error::Unknown(error.to_string()))) {
            Ok(login) => {
                if self.logged.take().is_some() {
                    tracing::info!(host = %self.address(), "the host answers again");
                }
                self.is_left_out = false;
                self.refusal.take_if(|_| installs);
                self.link = Ok(Link {
                    login,
                    report: Report::default(),
                    unchecked: None,
                    damage: None,
                    is_witness: false,
                    is_pinned: false,
                    is_cleaned: false,
                });
            }
            Err(error) if installs => {
                self.refuse(&error.to_string());
                self.link = Err(self.unfinished_installation());
            }
            Err(error) => self.disconnect(error),
        }
    }

    /// Starts installing the packages that the host lacks.
    pub fn install(&mut self) {
        let can_gain = |it: &Report| it.lacks_programs && it.unsupported.is_none();
        if !self.may_try() || !self.report().is_some_and(can_gain) {
            return;
        }
        let meanwhile = Err(self.unfinished_installation());
        if let Ok(Link { mut login, .. }) = std::mem::replace(&mut self.link, meanwhile) {
            tracing::info!(host = %self.address(), "installing packages");
            let task = tokio::spawn(async move { login.session.install().await.map(|()| login) });
            let installs = true;
            self.attempt = Some(Attempt { task, installs });
        }
    }

    fn may_try(&self) -> bool {
        (self.refusal.as_ref()).is_none_or(|(_, until)| Instant::now() >= *until)
    }

    fn unfinished_installation(&self) -> Error {
        let failure = self.refusal.as_ref().map(|(error, _)| error.clone());
        failure.unwrap_or_else(|| Error::Busy("its packages are not installed yet".into()))
    }

    pub async fn write(&mut self, stored: Arc<Stored>) -> Written {
        let Ok(link) = &mut self.link else {
            return Written::No;
        };
        let rank = Some(stored.ledger.rank.value);
        match link.login.session.write(&stored, &mut link.report).await {
            Ok(Applied::Refused(output)) => {
                let complaint = one_line(&output);
                self.refuse(&format!("it cannot load its configuration: {complaint}"));
                Written::No
            }
            Ok(applied) => {
                (link.damage, link.is_cleaned) = (None, false);
                self.pins = stored.ledger.clone();
                (self.stored, self.rank, self.refusal) = (Some(stored), rank, None);
                match applied {
                    Applied::Already => Written::Already,
                    _ => Written::Now,
                }
            }
            Err(Error::Busy(_) | Error::Unsent(_)) => Written::No,
            Err(error) => {
                self.disconnect(Error::Busy(error.to_string()));
                self.rank = self.rank.max(rank);
                Written::Perhaps
            }
        }
    }

    /// Removes Mooring's files from the host, and returns whether that worked.
    pub async fn clean(&mut self) -> bool {
        let may_try = self.may_try();
        let Some(link) = self.link.as_mut().ok().filter(|_| may_try) else {
            return false;
        };
        match link.login.session.clean().await {
            Ok(()) => {
                tracing::info!(host = %self.machine.address, "no cluster lists the host, so it was cleaned");
                link.is_cleaned = true;
                return true;
            }
            Err(Error::Busy(_) | Error::Unsent(_)) => {}
            Err(error) => {
                self.refuse(&error.to_string());
                self.disconnect(error);
            }
        }
        false
    }

    pub async fn health(&mut self, ids: &[&str]) -> Option<String> {
        let outcome = self.link_mut()?.login.session.health(ids).await;
        outcome
            .map_err(|error| self.disconnect(Error::Busy(error.to_string())))
            .ok()
    }

    pub async fn probe(&mut self, targets: Vec<(String, IpAddr)>) -> Option<String> {
        let outcome = self.link_mut()?.login.session.probe(&targets).await;
        outcome
            .map_err(|error| self.disconnect(Error::Busy(error.to_string())))
            .ok()
    }

    pub async fn run(&mut self, task: &Task) -> Result<String> {
        let link = self.link.as_mut().map_err(|error| error.clone())?;
        let outcome = link.login.session.run(task).await;
        // A task that was refused has sent nothing, so the session is still good.
        outcome.inspect_err(|error| {
            if !matches!(error, Error::Rejected(_)) {
                self.disconnect(Error::Busy(error.to_string()))
            }
        })
    }

    fn refuse(&mut self, why: &str) {
        tracing::warn!(host = %self.address(), "{why}");
        let until = Instant::now() + PAUSE_AFTER_REFUSAL;
        self.refusal = Some((Error::Unsent(why.into()), until));
    }

    /// Drops the session, and schedules the next login. `Error::Busy` means that the connection
    /// failed.
    pub fn disconnect(&mut self, cause: Error) {
        let (error, pause) = match &cause {
            Error::Busy(_) => (Error::Unsent(SILENT.into()), PAUSE_AFTER_SILENCE),
            other => (other.clone(), PAUSE_AFTER_REFUSAL),
        };
        if self.logged.as_ref() != Some(&cause) {
            tracing::warn!(host = %self.address(), "{cause}");
            self.logged = Some(cause);
        }
        self.next_attempt = Some(Instant::now() + pause);
        self.link = Err(error);
    }
}
