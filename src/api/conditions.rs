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

/// The third status of a condition. Only `Ready` can have it.
pub const UNKNOWN: &str = "Unknown";

const MAX_MESSAGE: usize = 2_000;

macro_rules! reasons {
    ($($name:ident: $advice:literal,)*) => {
        /// Ordered by severity, the worst first.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Reason {
            $($name,)*
        }

        /// Each reason with what it means and what to do, for the reference page.
        pub const REASONS: &[(Reason, &str)] = &[$((Reason::$name, $advice),)*];
    };
}

reasons! {
    HandedOver: "The object handed its balancer over to the object named in the message, and gets no new one. It has no `Ready` condition, so that a GitOps sync can finish. Delete the object.",
    OwnedElsewhere: "The balancer now carries another owner's mark, usually after `--inherit-from` in another cluster. Mooring neither changes nor replaces it. Deleting the object leaves it alone.",
    Unauthorized: "The provider rejects the credentials. Replace them in the Secret.",
    HostKeyChanged: "The machine's SSH host key has changed, and Mooring does not log in until the new key is accepted. Check the fingerprint on the machine's console, then set the annotation `mooring.dev/accept-host-key` to it.",
    Unreachable: "On `hosts`: no host that answers has the balancer's address, so `Ready` is `Unknown`. The Service keeps its address, and a host that only Mooring cannot reach may still serve it. The message says why each host does not answer.",
    WaitingForHost: "On `hosts`: the hosts that answer may have missed a change, so no balancer is created, moved or deleted. Bring back the host that the message names. If it is gone for good, give it up as the message says.",
    AccountUnproven: "The account holds none of this cluster's servers, so the credentials may be for another account. No balancer is created, replaced or treated as gone, and finalizers stay. Check the credentials. If they are right and the balancer is gone, delete the L4Balancer and remove its finalizer. If its Service is being deleted, remove that finalizer too.",
    Missing: "The balancer is not in the provider's list. If it is still missing after a minute, and the account is the right one, it is replaced.",
    CloudFailed: "The provider reports the balancer as failed, or its HAProxy is not running. A balancer that never had an address is recreated up to three times; one that had an address is never deleted for failing. Contact the provider.",
    SourceRangesNotEnforced: "The provider did not apply the source ranges. A new balancer accepts no traffic and its address is not published, though a cloud bills it; one that was already open keeps serving. Remove the ranges or the balancer.",
    InvalidSetting: "Fix the field or annotation that the message names. Until then no balancer is created, and an existing one keeps its last valid settings and still follows the nodes.",
    UntrustedNamespace: "`nodePort` and `targets` listeners, and adopting a balancer that has no owner, need the namespace in `--trusted-namespaces`.",
    NameTaken: "On a Service: a declared L4Balancer has the same name. Rename one of them, or use `mooring.dev/balancer`.",
    SyncLoadBalancerFailed: "On a Service: Kubernetes rejects its mirror L4Balancer, for example because of a ResourceQuota. The message gives the reason.",
    BalancerNotFound: "On a Service: the L4Balancer that `mooring.dev/balancer` names is missing, or has no listener for it.",
    Conflict: "The requested name, ID or address belongs to another balancer or owner, or the ID does not exist. Nothing was written to it. Choose another, import it with `adoptID`, or have its owner set `handOverTo`.",
    AddressInUse: "On `hosts`: another machine, or a host itself, has the address that the object shows or asks for. The balancer is created once that machine lets it go: within seconds if the Service shows the address or its namespace is trusted, and otherwise after an hour.",
    DeletionHeld: "Deletion is blocked because the balancer is paused, or because it is unclear whether to keep it: `paused` or `deletion-policy` is invalid or misspelt, the spec and an annotation disagree, or `mooring.dev/balancer` names an L4Balancer that does not exist. Fix that on the Service or the L4Balancer, and the deletion continues.",
    CloudRejected: "The provider rejects the request. Fix what the message names. An edit is sent within 30 s; an unchanged request is retried only occasionally.",
    TooManyBackends: "The number of nodes times the number of listeners exceeds a balancer's backend limit, so no balancer is created. Set `maxNodes`. A balancer that exists serves with as many nodes as fit, and is `Degraded`.",
    TooManyRetained: "The namespace has more retained balancers than `--max-retained` allows, so it gets no new one. Adopt one, or delete one with `mooring prune`. `mooring plan` lists them.",
    NothingToServe: "The provider supports none of the ports, or the Service is IPv6-only and the provider has no IPv6, so no balancer is created.",
    WaitingForService: "The mirror's Service does not exist, as during a restore. Restore the Service, or delete the mirror.",
    WaitingForBackends: "The balancer still serves another object or the old cluster, and is adopted once this object can serve traffic. The message says what is missing. For a Service that is scaled to zero, set `mooring.dev/wait-for-backends` to `false`.",
    Deleting: "The balancer is being deleted or retained. The finalizer is removed once the provider has finished.",
    Provisioning: "The balancer is being created. If the result of a create request is unknown, Mooring looks for the balancer for a minute before it retries.",
    WrongNodePort: "A listener points at a node port that its Service no longer has. Fixing it has top priority; if this persists, `Synced` says why.",
    NoBackends: "No listener has anywhere to send traffic: its Service is missing, or no node can be used. The message says which. A Service gets no balancer until a node can be used.",
    ConnectionLimitReached: "The balancer has as many connections as its limit allows, so new clients wait. The message says what to raise.",
    BackendsDown: "Backends fail their health check. `status.listeners` names them for each port.",
    NoEndpoints: "A Service has no ready pod.",
    Throttled: "The account's API request limit is nearly or fully used. Work resumes automatically: first changes that restore traffic, then users' changes. Look for other clients of the account, and set `maxNodes`.",
    CloudError: "A request failed and will be retried. The message has the provider's reason, and its correlation ID if there is one.",
    Slowed: "This balancer or its namespace has used its share of the API request limit, so its updates are delayed to leave requests for other balancers.",
    Paused: "Writes are paused, so backends do not follow the nodes. The message lists what is waiting.",
    Updating: "A change is pending, or the provider is still applying one. Node changes that can wait without losing traffic may be batched, to save API requests.",
    NotApplied: "The balancer is serving, but something that was requested is not in effect. The message says what.",
    Serving: "The balancer has an address and a backend, and its settings are in effect.",
    Valid: "The spec and the annotations are accepted.",
    UpToDate: "The provider matches the cluster.",
    AsRequested: "Everything that was requested is in effect.",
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

/// Replaces the condition of the same type. `lastTransitionTime` changes only if the status does.
pub fn set(conditions: &mut Vec<Condition>, mut new: Condition) {
    let Some(old) = conditions.iter_mut().find(|old| old.type_ == new.type_) else {
        return conditions.push(new);
    };
    if old.status == new.status {
        new.last_transition_time = old.last_transition_time.clone();
    }
    *old = new;
}
