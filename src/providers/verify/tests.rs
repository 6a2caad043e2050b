//! Whole runs of `verify`, for each provider's tests of its `Verifier`.

use std::{collections::BTreeMap, fmt::Write, path::Path, time::Duration};

use super::{Finding, Means, Options, Run, Verdict};
use crate::providers::{DRIVERS, Driver, Setup};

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

#[test]
fn each_providers_page_has_its_assumptions_and_what_settles_them() {
    let mut stale = String::new();
    for driver in DRIVERS {
        let mut table =
            String::from("| ID | Assumption | If it is wrong | Settled by |\n|---|---|---|---|\n");
        for it in driver.assumptions {
            let means = match it.means {
                Means::Reading => "reading",
                Means::Trial => "`--yes`",
                Means::Chance(_) => "chance",
                Means::Nothing(_) => "nothing",
            };
            let bold = if it.needed { "**" } else { "" };
            writeln!(
                table,
                "| {bold}{}{bold} | {} | {} | {means} |",
                it.id, it.claim, it.otherwise
            )
            .unwrap();
        }
        let page = format!("docs/providers/{}.md", driver.capabilities.name);
        let text = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(&page));
        if !(text.unwrap() + "\n").contains(&format!("{table}\n")) {
            writeln!(stale, "{page} needs this table:\n{table}").unwrap();
        }
    }
    assert!(stale.is_empty(), "\n{stale}");
}
