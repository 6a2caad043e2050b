//! `mooring verify`: asks for consent, runs the tests, and cleans up even if it is interrupted.

mod report;

use std::{
    io::{self, BufRead, IsTerminal, Read, Write},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::{Instant, sleep},
};

use self::report::{Ending, Report};
use super::{
    flags::{Flags, Output, Verify},
    output,
};
use crate::{
    providers::{
        Setup,
        credential::Environment,
        http::Network,
        verify::{Options, Run, Survey},
    },
    runtime::fence::Fence,
};

const LONGEST_ANSWER: u64 = 64;
const HEARTBEAT: Duration = Duration::from_secs(30);

pub async fn run(flags: &Flags, request: &Verify) -> Result<ExitCode> {
    let driver = flags
        .cloud_provider
        .context("--cloud-provider is required")?;
    let setup = Setup {
        options: flags.provider.clone(),
        environment: Environment::of_process(),
        transport: Arc::new(Network::new()?),
        fence: Fence::closed(),
    };
    let start = Instant::now();
    let options = Options {
        location: request.location.clone(),
        timeout: request.timeout,
        progress: Box::new(move |step| {
            tell(&format!("[{:>4} s] {step}", start.elapsed().as_secs()))
        }),
    };
    let run = Run::new(driver, setup, options)?;
    let mut ending = Ending::default();
    let survey = if request.clean_up {
        run.read_leftovers().await
    } else {
        run.read().await
    };
    let unread = survey.is_err();
    match survey {
        Ok(survey) => run_writes(&run, &survey, request, &mut ending).await?,
        Err(error) => ending.errors.push(error),
    }
    let report = Report::new(&run, &ending);
    let printed = match request.output {
        Output::Text if request.clean_up => output::print(&report.summary()),
        Output::Text if unread => output::print(&report.failures()),
        Output::Text => output::print(&report.lines()),
        Output::Json => {
            report.causes().for_each(|cause| tell(&cause));
            let json = serde_json::to_string_pretty(&report)?;
            output::print(&json.lines().collect::<Vec<_>>())
        }
    };
    for error in &ending.errors {
        tell(&format!("error: {error:#}"));
    }
    for name in &ending.left {
        tell(&format!(
            "warning: the balancer {name} may still exist: mooring verify --clean-up deletes it"
        ));
    }
    printed.map(|()| report.exit_status())
}

/// Runs the part that creates or deletes balancers, if the user agrees.
async fn run_writes(
    run: &Run,
    survey: &Survey,
    request: &Verify,
    ending: &mut Ending,
) -> Result<()> {
    ending.left = survey.leftovers.iter().map(|it| it.name.clone()).collect();
    let wants_trial = !request.clean_up;
    let can_try = wants_trial && survey.obstacle.is_none();
    ending.obstacle = survey.obstacle.filter(|_| wants_trial);
    if request.yes {
        ending
            .errors
            .extend(ending.obstacle.map(|why| anyhow!(why)));
    }
    if !can_try && survey.leftovers.is_empty() || !request.yes && !ask(run, survey, can_try) {
        return Ok(());
    }
    // From here on signals are caught, so that the clean-up can run.
    let mut signals = Signals::new()?;
    let work = async {
        for leftover in &survey.leftovers {
            match run.delete_leftover(leftover).await {
                Ok(()) => ending.left.retain(|name| *name != leftover.name),
                Err(error) => ending.errors.push(error),
            }
        }
        // No new balancer is created while an old one cannot be deleted.
        if can_try && ending.left.is_empty() {
            ending.tried = true;
            run.try_out(survey).await?;
        }
        Ok(())
    };
    let outcome = signals.unless_stopped(run, work).await;
    ending.errors.extend(outcome.err());
    if signals.received && run.left_behind().is_some() {
        run.say("Cleaning up. Interrupt again to leave the balancer");
    }
    let outcome = signals.unless_stopped(run, run.clean_up()).await;
    ending
        .errors
        .extend(outcome.context("cannot clean up").err());
    ending.left.extend(run.left_behind());
    Ok(())
}

/// Asks for consent. Without a terminal, the answer is no.
fn ask(run: &Run, survey: &Survey, trial: bool) -> bool {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return false;
    }
    for leftover in &survey.leftovers {
        tell(&format!(
            "An earlier run left the balancer {}, which would be deleted.",
            leftover.name
        ));
    }
    if trial {
        let provider = run.driver.title;
        let bill = match run.driver.capabilities.is_billed {
            true => " It is billed like any other.",
            false => "",
        };
        tell(&format!(
            "The remaining tests need one throwaway balancer on {provider}, for some minutes.{bill}"
        ));
    }
    tell("Type yes to continue:");
    let mut answer = String::new();
    let mut input = io::stdin().lock().take(LONGEST_ANSWER);
    input.read_line(&mut answer).is_ok() && answer.trim().eq_ignore_ascii_case("yes")
}

/// Prints to standard error and ignores a failure, since the clean-up must continue after the
/// terminal has closed.
fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{}", line.replace(char::is_control, " "));
}

struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Signal,
    received: bool,
}

impl Signals {
    fn new() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: signal(SignalKind::hangup())?,
            received: false,
        })
    }

    async fn unless_stopped(
        &mut self,
        run: &Run,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                outcome = &mut work => return outcome,
                () = sleep(HEARTBEAT) => run.say("Still working"),
                _ = self.interrupt.recv() => break,
                _ = self.terminate.recv() => break,
                // A closing terminal can send two hang-ups, and the second must not abort the
                // clean-up.
                _ = self.hangup.recv(), if !self.received => break,
            }
        }
        self.received = true;
        Err(anyhow!("interrupted"))
    }
}
