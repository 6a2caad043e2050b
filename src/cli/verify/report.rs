//! What a run found, for a person and for a bug report.

use std::{collections::BTreeMap, process::ExitCode};

use serde::Serialize;

use crate::providers::verify::{Means, Run, Verdict};

const INDENT: usize = 12;

/// How a run went, apart from its findings.
#[derive(Default)]
pub struct Ending {
    pub tried: bool,
    pub obstacle: Option<&'static str>,
    pub errors: Vec<anyhow::Error>,
    /// The names of throwaway balancers that may still exist.
    pub left: Vec<String>,
}

/// The JSON form holds only Mooring's own text and numbers, so that it is safe to share.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    version: &'static str,
    provider: &'static str,
    trial: bool,
    complete: bool,
    left_behind: usize,
    requests: BTreeMap<String, u32>,
    assumptions: Vec<Entry>,
    #[serde(skip)]
    obstacle: Option<&'static str>,
    #[serde(skip)]
    is_billed: bool,
}

#[derive(Serialize)]
struct Entry {
    id: &'static str,
    claim: &'static str,
    verdict: Verdict,
    needed: bool,
    seen: String,
    meaning: String,
    #[serde(skip)]
    cause: Option<String>,
    #[serde(skip)]
    awaits_trial: bool,
}

impl Report {
    pub fn new(run: &Run, ending: &Ending) -> Self {
        let entries = run.results().map(|(assumption, finding)| {
            let otherwise = assumption.otherwise;
            Entry {
                id: assumption.id,
                claim: assumption.claim,
                verdict: finding.verdict,
                needed: assumption.needed,
                meaning: match finding.verdict {
                    Verdict::Confirmed => "There is nothing to do.".into(),
                    Verdict::Refuted => otherwise.into(),
                    Verdict::NotTested => format!("If it is wrong: {otherwise}"),
                },
                awaits_trial: assumption.means == Means::Trial
                    && finding.verdict == Verdict::NotTested,
                seen: finding.seen,
                cause: finding.cause,
            }
        });
        let assumptions: Vec<_> = entries.collect();
        let failed = |it: &Entry| it.verdict == Verdict::NotTested && it.cause.is_some();
        Self {
            version: env!("CARGO_PKG_VERSION"),
            provider: run.driver.capabilities.name,
            trial: ending.tried,
            complete: ending.errors.is_empty() && !assumptions.iter().any(failed),
            left_behind: ending.left.len(),
            requests: run.replies.seen().counts,
            assumptions,
            obstacle: ending.obstacle,
            is_billed: run.driver.capabilities.is_billed,
        }
    }

    pub fn exit_status(&self) -> ExitCode {
        if !self.complete || self.left_behind > 0 {
            ExitCode::FAILURE
        } else if self.needed(Verdict::Refuted).is_empty() {
            ExitCode::SUCCESS
        } else {
            ExitCode::from(2)
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let entries = self.assumptions.iter().flat_map(|it| self.describe(it));
        let conclusion = [String::new()].into_iter().chain(self.conclusion());
        entries.chain(conclusion).collect()
    }

    /// Only the failed checks, for an account that could not be read. The rest would hide the
    /// cause.
    pub fn failures(&self) -> Vec<String> {
        let failed = self.assumptions.iter().filter(|it| it.cause.is_some());
        failed.flat_map(|it| self.describe(it)).collect()
    }

    fn describe(&self, entry: &Entry) -> Vec<String> {
        let verdict = match entry.verdict {
            Verdict::Confirmed => "confirmed",
            Verdict::Refuted if entry.needed => "REFUTED",
            Verdict::Refuted => "refuted",
            Verdict::NotTested => "not tested",
        };
        let mut lines = vec![format!("{verdict:INDENT$}{}: {}", entry.id, entry.claim)];
        let mut add = |text: String| lines.push(format!("{:INDENT$}  {text}", ""));
        // The last line of the report says once why these were not tested.
        let obvious = entry.awaits_trial && !self.trial;
        match (entry.verdict, &entry.seen) {
            (_, seen) if seen.is_empty() || obvious => {}
            (Verdict::NotTested, why) => add(format!("Why: {why}")),
            (_, seen) => add(format!("Seen: {seen}")),
        }
        if let Some(cause) = &entry.cause {
            add(format!("Cause: {cause}"));
        }
        if entry.verdict != Verdict::Confirmed {
            add(entry.meaning.clone());
        }
        lines
    }

    /// The report for `--clean-up`.
    pub fn summary(&self) -> Vec<String> {
        let clean = self.complete && self.left_behind == 0;
        Vec::from_iter(clean.then(|| "The account has no throwaway balancer.".into()))
    }

    /// The error messages, which the JSON leaves out.
    pub fn causes(&self) -> impl Iterator<Item = String> {
        let entries = self.assumptions.iter();
        entries.filter_map(|it| Some(format!("{}: {}", it.id, it.cause.as_ref()?)))
    }

    fn conclusion(&self) -> Vec<String> {
        let count = |verdict| {
            self.assumptions
                .iter()
                .filter(|it| it.verdict == verdict)
                .count()
        };
        let [confirmed, refuted, open] =
            [Verdict::Confirmed, Verdict::Refuted, Verdict::NotTested].map(count);
        let mut lines = vec![format!(
            "{confirmed} confirmed, {refuted} refuted, {open} not tested."
        )];
        match self.needed(Verdict::Refuted).join(", ") {
            unmet if !unmet.is_empty() => {
                lines.push(format!("Needed by Mooring, and refuted: {unmet}."))
            }
            _ if self.complete && confirmed + refuted > 0 => {
                lines.push("Nothing that Mooring needs was refuted.".into())
            }
            _ => {}
        }
        let unproved = self.needed(Verdict::NotTested).join(", ");
        if !unproved.is_empty() {
            lines.push(format!("Needed, and not tested: {unproved}."));
        }
        let waiting = self.assumptions.iter().filter(|it| it.awaits_trial).count();
        if !self.trial && waiting > 0 {
            lines.push(match self.obstacle {
                Some(obstacle) => format!("{waiting} more can be tested with a throwaway balancer, but {obstacle}."),
                None if self.is_billed => format!("{waiting} more can be tested with a throwaway balancer, which is billed: --yes creates one."),
                None => format!("{waiting} more can be tested with a throwaway balancer: --yes creates one."),
            });
        }
        lines
    }

    fn needed(&self, verdict: Verdict) -> Vec<&'static str> {
        let entries = self.assumptions.iter();
        let needed = entries.filter(|it| it.needed && it.verdict == verdict);
        needed.map(|it| it.id).collect()
    }
}
