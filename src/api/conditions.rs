//! Condition types, and the reasons that they give.

use std::{collections::BTreeSet, fmt};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

pub const ACCEPTED: &str = "Accepted";
pub const READY: &str = "Ready";
pub const SYNCED: &str = "Synced";
pub const DEGRADED: &str = "Degraded";
pub const STALLED: &str = "Stalled";
pub const ALL: [&str; 5] = [ACCEPTED, READY, SYNCED, DEGRADED, STALLED];

const MAX_MESSAGE: usize = 2_000;

macro_rules! reasons {
    ($($name:ident: $advice:literal,)*) => {
        /// The worst comes first.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Reason {
            $($name,)*
        }

        /// Each reason with what it means and what to do, for the reference page.
        pub const REASONS: &[(Reason, &str)] = &[$((Reason::$name, $advice),)*];
    };
}

reasons! {
    HandedOver: "The object gave its balancer to the one in the message, and gets no new one. It has no `Ready` condition, so that a sync can finish. Delete it.",
    OwnedElsewhere: "The balancer now carries another owner's mark, usually after `--inherit-from` in another cluster. Mooring neither changes nor replaces it. Deleting the object leaves it alone.",
    Unauthorized: "The cloud refuses the credentials. Replace them in the Secret.",
    HostKeyChanged: "The machine presents another SSH host key, and gets no SSH until the key is accepted. Check the fingerprint on its console, then set the annotation `mooring.dev/accept-host-key` to it.",
    AccountUnproven: "The account holds none of this cluster's servers, so the credentials may be for another one, and nothing is created, replaced, given up or let go. Check them. If they are right and the balancer is gone, delete the L4Balancer and remove its finalizer, and that of a Service that is being deleted.",
    Missing: "The balancer is not in the cloud's list. If it stays away for a minute, and the account is the right one, it is replaced.",
    CloudFailed: "The cloud reports the balancer as failed, or its HAProxy is not running. One that never had an address is made anew up to three times; one that had is never deleted for this. Ask the provider.",
    SourceRangesNotEnforced: "The cloud did not take the source ranges. A new balancer stays closed and unpublished, and is billed; one that was open keeps serving. Remove the ranges or the balancer.",
    InvalidSetting: "Mend the field or annotation that the message names. Until then no balancer is created, and a live one keeps its last good settings and still follows the nodes.",
    UntrustedNamespace: "`nodePort` and `targets` listeners, and adopting what nobody owns, need the namespace in `--trusted-namespaces`.",
    NameTaken: "On a Service: a declared L4Balancer has its name. Rename one, or use `mooring.dev/balancer`.",
    SyncLoadBalancerFailed: "On a Service: Kubernetes refuses its mirror, for example under a ResourceQuota. The message has its reason.",
    BalancerNotFound: "On a Service: the L4Balancer that `mooring.dev/balancer` names is missing, or has no listener for it.",
    Conflict: "The name, the ID or the address that was asked for belongs to another balancer or owner, or the ID does not exist. Nothing was written to it. Choose another, import it with `adoptID`, or have its owner set `handOverTo`.",
    DeletionHeld: "The balancer is paused, or it is unclear whether it should be kept: `paused` or `deletion-policy` is unreadable or misspelt, the spec and an annotation disagree, or `mooring.dev/balancer` names nothing. Correct that on the Service or the L4Balancer, and the deletion goes on.",
    CloudRejected: "The cloud refuses the request as it stands. The message has its reason. An edit is sent within 30 s, and the same request only now and then.",
    TooManyBackends: "The nodes times the listeners are more than one balancer can have, so none is created. Set `maxNodes`. A balancer that exists serves with as many nodes as fit, and is `Degraded`.",
    TooManyRetained: "The namespace has more retained balancers than `--max-retained` allows, so it gets no new one. Adopt one, or delete one with `mooring prune`. `mooring plan` lists them.",
    NothingToServe: "The provider can serve none of the ports, or the Service has IPv6 only and the provider lacks it, so no balancer is created.",
    WaitingForService: "The mirror's Service does not exist, as during a restore. Restore the Service, or delete the mirror.",
    WaitingForBackends: "The balancer still serves another object or the former cluster, and is taken once this one can serve. The message says what is lacking. For a Service that is scaled to zero, set `mooring.dev/wait-for-backends` to `false`.",
    Deleting: "The balancer is being deleted or retained. The object goes once the cloud is done.",
    Provisioning: "The balancer is being created. After a create with no clear answer, Mooring looks for it for a minute before it tries again.",
    WrongNodePort: "A listener points at a node port that its Service no longer has. It is corrected first of all; if this lasts, `Synced` says why.",
    NoBackends: "No listener has anywhere to send traffic: its Service is missing, or no node can be used. The message says which. A Service gets no balancer until a node can be used.",
    BackendsDown: "Backends fail their health check. `status.listeners` names them for each port.",
    NoEndpoints: "A Service has no ready pod.",
    Throttled: "The account's request limit is nearly or fully used. Work resumes by itself: first what restores traffic, then users' changes. Look for other clients of the account, and set `maxNodes`.",
    CloudError: "A request failed and will be retried. The message has the cloud's reason, and its correlation ID if there is one.",
    Slowed: "This balancer or its namespace has had its share of the requests, so its writes are spaced out to leave some for the others.",
    Paused: "Writes are paused, so backends do not follow the nodes. The message lists what is waiting.",
    Updating: "A change is on its way, or the cloud is still busy with one. Node changes that lose no traffic may wait for each other, to save requests.",
    NotApplied: "The balancer serves, but without what the message names.",
    Serving: "The balancer has an address and a backend, and its settings are in effect.",
    Valid: "The spec and the annotations are accepted.",
    UpToDate: "The cloud matches the cluster.",
    AsRequested: "Nothing that was asked for is missing.",
}

impl Reason {
    pub fn named(name: &str) -> Option<Self> {
        let mut all = REASONS.iter().map(|(reason, _)| *reason);
        all.find(|reason| reason.to_string() == name)
    }
}

/// A reason and its message.
pub type Why = (Reason, String);

/// The worst reason, with every message once, the worst first.
pub fn worst(mut troubles: Vec<Why>) -> Option<Why> {
    troubles.sort_by_key(|(reason, _)| *reason);
    let mut seen = BTreeSet::new();
    let messages = troubles.iter().map(|(_, message)| message.as_str());
    let messages: Vec<_> = messages
        .filter(|it| !it.is_empty() && seen.insert(*it))
        .collect();
    let message = messages.join("; ").chars().take(MAX_MESSAGE).collect();
    Some((troubles.first()?.0, message))
}

pub fn new(kind: &str, holds: bool, (reason, message): Why, now: Timestamp) -> Condition {
    Condition {
        type_: kind.into(),
        status: if holds { "True" } else { "False" }.into(),
        reason: reason.to_string(),
        message: message.chars().take(MAX_MESSAGE).collect(),
        observed_generation: None,
        last_transition_time: Time(now),
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

pub fn is_bad(condition: &Condition) -> bool {
    (condition.status == "True") == [DEGRADED, STALLED].contains(&condition.type_.as_str())
}

/// Replaces the condition of its type, and keeps its time unless the status changes.
pub fn set(conditions: &mut Vec<Condition>, mut new: Condition) {
    let Some(old) = conditions.iter_mut().find(|old| old.type_ == new.type_) else {
        return conditions.push(new);
    };
    if old.status == new.status {
        new.last_transition_time = old.last_transition_time.clone();
    }
    *old = new;
}
