//! Whole runs of `verify`, for each provider's tests of its `Verifier`.

use std::{collections::BTreeMap, time::Duration};

use super::{Finding, Options, Run, Verdict};
use crate::providers::{Driver, Setup};

#[derive(Debug)]
pub struct Outcome {
    pub findings: BTreeMap<&'static str, Finding>,
    pub errors: Vec<String>,
    pub left_behind: bool,
}

fn start(driver: &'static Driver, setup: Setup, timeout: Duration) -> Run {
    let options = Options {
        location: None,
        timeout,
        progress: Box::new(|_| {}),
    };
    let mut run = Run::new(driver, setup, options).unwrap();
    run.list_lag = run.list_lag.min(timeout);
    run
}

pub async fn read(driver: &'static Driver, setup: Setup) -> Outcome {
    let run = start(driver, setup, Duration::from_secs(60));
    Outcome::of(&run, [run.read().await.map(drop)])
}

pub async fn try_out(driver: &'static Driver, setup: Setup, timeout: Duration) -> Outcome {
    let run = start(driver, setup, timeout);
    let survey = run.read().await.unwrap();
    Outcome::of(&run, [run.try_out(&survey).await, run.clean_up().await])
}

impl Outcome {
    fn of(run: &Run, steps: impl IntoIterator<Item = anyhow::Result<()>>) -> Self {
        let errors = steps.into_iter().filter_map(Result::err);
        Self {
            findings: run
                .results()
                .map(|(it, finding)| (it.id, finding))
                .collect(),
            errors: errors.map(|error| format!("{error:#}")).collect(),
            left_behind: run.left_behind().is_some(),
        }
    }

    /// In the order of the alphabet.
    pub fn with(&self, verdict: Verdict) -> Vec<&'static str> {
        let found = self.findings.iter().filter(|(_, it)| it.verdict == verdict);
        found.map(|(id, _)| *id).collect()
    }

    #[track_caller]
    pub fn assert(&self, id: &str, verdict: Verdict, seen: &str) {
        let finding = &self.findings[id];
        assert!(
            finding.verdict == verdict && finding.seen.contains(seen),
            "{id}: {finding:?}\n{:?}",
            self.errors
        );
    }
}
