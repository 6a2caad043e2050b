//! Assumptions, and what a run has found of each.

use std::{cell::RefCell, collections::BTreeMap};

use serde::Serialize;

use crate::providers::{Error, steps::TimedOut};

#[derive(Clone, Copy, Debug)]
pub struct Assumption {
    pub id: &'static str,
    pub claim: &'static str,
    /// What it means for the user if the claim is false.
    pub otherwise: &'static str,
    /// Whether Mooring is unfit for use if the claim is false.
    pub needed: bool,
    pub means: Means,
}

/// How an assumption is tested.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Means {
    Reading,
    Trial,
    /// Only by something that a run may happen to see. The text says what was missing.
    Chance(&'static str),
    /// It cannot be tested. The text says why.
    Nothing(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Confirmed,
    Refuted,
    NotTested,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub verdict: Verdict,
    /// What was seen, in Mooring's own words, numbers and API field names. It is safe to publish.
    pub seen: String,
    /// An error's text, which may hold names and addresses. It is for the user alone.
    pub cause: Option<String>,
}

#[derive(Default)]
pub struct Findings(RefCell<BTreeMap<&'static str, Finding>>);

impl Findings {
    pub fn confirm(&self, assumption: &Assumption, seen: impl Into<String>) {
        self.record(assumption, Verdict::Confirmed, seen.into(), None);
    }

    pub fn refute(&self, assumption: &Assumption, seen: impl Into<String>) {
        self.record(assumption, Verdict::Refuted, seen.into(), None);
    }

    pub fn skip(&self, assumption: &Assumption, why: impl Into<String>) {
        self.record(assumption, Verdict::NotTested, why.into(), None);
    }

    /// `seen_otherwise` says what was seen if it does not hold.
    pub fn settle(&self, assumption: &Assumption, holds: bool, seen_otherwise: impl Into<String>) {
        if holds {
            self.confirm(assumption, "");
        } else {
            self.refute(assumption, seen_otherwise);
        }
    }

    pub fn refute_by(
        &self,
        assumption: &Assumption,
        seen: impl Into<String>,
        cause: &anyhow::Error,
    ) {
        self.record(assumption, Verdict::Refuted, seen.into(), Some(cause));
    }

    /// Records a failed outcome. A refusal refutes the assumption, and any other failure leaves it
    /// untested.
    pub fn attempt<T>(
        &self,
        assumption: &Assumption,
        outcome: Result<T, impl Into<anyhow::Error>>,
    ) -> anyhow::Result<T> {
        outcome.map_err(Into::into).inspect_err(|error| {
            let (verdict, seen) = judge(error);
            self.record(assumption, verdict, seen, Some(error));
        })
    }

    pub fn of(&self, assumption: &Assumption) -> Finding {
        let found = self.0.borrow().get(assumption.id).cloned();
        found.unwrap_or_else(|| Finding {
            verdict: Verdict::NotTested,
            seen: match assumption.means {
                Means::Reading => "the account could not be read that far",
                Means::Trial => "no trial with a throwaway balancer got that far",
                Means::Chance(why) | Means::Nothing(why) => why,
            }
            .into(),
            cause: None,
        })
    }

    /// One refutation outweighs any number of confirmations.
    fn record(
        &self,
        assumption: &Assumption,
        verdict: Verdict,
        seen: String,
        cause: Option<&anyhow::Error>,
    ) {
        if self.of(assumption).verdict != Verdict::Refuted {
            let cause = cause.map(|error| format!("{error:#}"));
            let finding = Finding {
                verdict,
                seen,
                cause,
            };
            self.0.borrow_mut().insert(assumption.id, finding);
        }
    }
}

fn judge(error: &anyhow::Error) -> (Verdict, String) {
    use Verdict::{NotTested, Refuted};
    if let Some(timed_out) = error.downcast_ref::<TimedOut>() {
        return (NotTested, timed_out.to_string());
    }
    let (verdict, seen) = match error.downcast_ref() {
        Some(Error::Rejected(_)) => (Refuted, "it was refused"),
        Some(Error::NeedsUser { .. }) => (NotTested, "manual action is needed first"),
        Some(Error::Denied(_)) => (Refuted, "the credentials were refused"),
        Some(Error::Throttled { .. }) => (NotTested, "the request limit is used up"),
        Some(Error::Busy(_)) => (NotTested, "it was not ready in time"),
        Some(Error::Unsent(_)) => (NotTested, "the request could not be sent"),
        Some(Error::NotFound(_)) => (NotTested, "what it asked for was not found"),
        Some(Error::Unknown(_) | Error::NewState(_)) | None => (NotTested, "the attempt failed"),
    };
    (verdict, seen.into())
}
