//! The assumptions that mean the same on every cloud. A provider lists those that apply to it, and
//! may reword them under the same ID.

use http::StatusCode;

use super::{
    Assumption,
    Means::{Chance, Reading, Trial},
    Run,
};
use crate::providers::{self, Error, budget::Report};

pub const CREDENTIALS: Assumption = Assumption {
    id: "credentials",
    claim: "The credentials can read the account.",
    otherwise: "Nothing works until they are corrected.",
    needed: true,
    means: Reading,
};
pub const BALANCERS: Assumption = Assumption {
    id: "balancers",
    claim: "Every balancer of the account decodes.",
    otherwise: "No balancer is made or changed while the list cannot be read. Report it as a bug.",
    needed: true,
    means: Reading,
};
pub const SERVERS: Assumption = Assumption {
    id: "servers",
    claim: "Every server of the account decodes.",
    otherwise: "Nodes keep their taint. Report it as a bug.",
    needed: true,
    means: Reading,
};
pub const LOCATION: Assumption = Assumption {
    id: "location",
    claim: "A new balancer has a location to go to.",
    otherwise: "Set the default location, or `mooring.dev/location` on each Service.",
    needed: true,
    means: Reading,
};
pub const ABSENCE: Assumption = Assumption {
    id: "absence",
    claim: "What does not exist gives 404 with the API's JSON body.",
    otherwise: "Nothing is ever proved gone: the Node of a deleted server stays, and a lost balancer is not replaced.",
    needed: true,
    means: Reading,
};
pub const RETRY_AFTER: Assumption = Assumption {
    id: "retry-after",
    claim: "A 429 has a `Retry-After`.",
    otherwise: "Mooring chooses its own pause.",
    needed: false,
    means: Chance(
        "no request was refused, and using up the limit would stop the account's other clients",
    ),
};
pub const CREATE: Assumption = Assumption {
    id: "create",
    claim: "A balancer can be made, and becomes active with an address.",
    otherwise: "No Service gets an address.",
    needed: true,
    means: Trial,
};
pub const LISTED: Assumption = Assumption {
    id: "listed",
    claim: "A new balancer is listed within a minute.",
    otherwise: "After a create whose reply was lost, a second one is made. The one that was never published is deleted when both show.",
    needed: true,
    means: Trial,
};
pub const MARK: Assumption = Assumption {
    id: "mark",
    claim: "A balancer keeps its mark, and the list shows it.",
    otherwise: "Mooring cannot tell its balancers from others, and may leave some behind.",
    needed: true,
    means: Trial,
};
pub const LONGEST_MARK: Assumption = Assumption {
    id: "longest-mark",
    claim: "The longest mark is kept whole.",
    otherwise: "Keep the names of namespaces and Services short.",
    needed: false,
    means: Trial,
};
pub const MARK_ALONE: Assumption = Assumption {
    id: "mark-alone",
    claim: "A new mark changes nothing else.",
    otherwise: "Taking over or retaining a balancer disturbs its traffic. Do not migrate.",
    needed: true,
    means: Trial,
};
pub const CONFIGURATION: Assumption = Assumption {
    id: "configuration",
    claim: "A plain listener is taken, and read back as it was sent.",
    otherwise: "Balancers do not serve what was asked for.",
    needed: true,
    means: Trial,
};
pub const CHANGE: Assumption = Assumption {
    id: "change",
    claim: "A change replaces the listeners, and keeps the address and the mark.",
    otherwise: "Changing a Service or a node can break its balancer.",
    needed: true,
    means: Trial,
};
pub const SETTINGS: Assumption = Assumption {
    id: "settings",
    claim: "Each protocol and algorithm, the PROXY protocol, weights, limits and times are read back as they were sent.",
    otherwise: "A balancer that asks for such a setting says in its conditions that it lacks it.",
    needed: false,
    means: Trial,
};
pub const PARKING: Assumption = Assumption {
    id: "parking",
    claim: "A listener can be parked.",
    otherwise: "A balancer can go on sending to a node port that has passed to another Service, and cannot be retained.",
    needed: true,
    means: Trial,
};
pub const DELETE: Assumption = Assumption {
    id: "delete",
    claim: "A balancer can be deleted, and then goes.",
    otherwise: "A deleted Service keeps its finalizer, and its balancer stays.",
    needed: true,
    means: Trial,
};
pub const LISTED_AT_ONCE: Assumption = Assumption {
    id: "listed-at-once",
    claim: "A new balancer is listed at once.",
    otherwise: "Mooring looks for a minute before it calls one absent.",
    needed: false,
    means: Trial,
};
pub const DELETION_SHOWS: Assumption = Assumption {
    id: "deletion-shows",
    claim: "A deleted balancer stops looking active at once.",
    otherwise: "Mooring records the accepted delete, and waits for the balancer to leave the list.",
    needed: false,
    means: Trial,
};

/// Tests the 404 with an ID that has the right form, but does not exist.
pub async fn settle_absence(run: &Run, id: &str) {
    match run.steps.briefly().get(id).await {
        Ok(None) => run.findings.confirm(&ABSENCE, ""),
        Ok(Some(_)) => run.findings.skip(&ABSENCE, "the ID that was tried exists"),
        Err(error) if run.replies.seen().status == Some(StatusCode::NOT_FOUND) => {
            run.findings
                .refute_by(&ABSENCE, "the 404 lacks that body", &error);
        }
        Err(_) => run.findings.skip(
            &ABSENCE,
            "a made-up ID got no 404, so testing it needs the throwaway balancer",
        ),
    }
}

/// `outcome` is the provider's search for a location. Without a `choice` by the user, it was based
/// on all of the account's servers, of which the cluster's nodes may be only some.
pub fn settle_location<T>(run: &Run, choice: bool, outcome: providers::Result<T>) {
    let findings = &run.findings;
    match outcome {
        Err(Error::Rejected(_)) if !choice => findings.skip(
            &LOCATION,
            "no default is set, and the account's servers do not share a location with balancers",
        ),
        Ok(_) if !choice => {
            findings.confirm(&LOCATION, "the location of all the account's servers")
        }
        Ok(_) => findings.confirm(&LOCATION, "the one that is set"),
        failure => drop(findings.attempt(&LOCATION, failure)),
    }
}

pub(super) fn settle_refusals(run: &Run) {
    if let Some(headers) = run.replies.seen().refusal {
        let told = Report::from_headers(&headers).retry_after.is_some();
        run.findings
            .settle(&RETRY_AFTER, told, "a 429 had none, in seconds");
    }
}
