//! Condition types, and the reasons that they give.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

pub const ACCEPTED: &str = "Accepted";
pub const READY: &str = "Ready";
pub const SYNCED: &str = "Synced";
pub const DEGRADED: &str = "Degraded";
pub const STALLED: &str = "Stalled";
pub const ALL: [&str; 5] = [ACCEPTED, READY, SYNCED, DEGRADED, STALLED];

macro_rules! reasons {
    ($($name:ident: $advice:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reason {
            $($name,)*
        }

        /// Each reason with what it means and what to do, for the reference page.
        pub const REASONS: &[(Reason, &str)] = &[$((Reason::$name, $advice),)*];
    };
}

reasons! {
    Valid: "The spec and the annotations are accepted.",
    Serving: "The balancer has an address, and its settings are in effect.",
    UpToDate: "The cloud matches the cluster.",
    AsRequested: "Nothing that was asked for is missing.",
    Provisioning: "The balancer is being created. After a create with no clear answer, Mooring looks for it for a minute before it tries again.",
    Updating: "A change is on its way, or the cloud is still busy with one.",
    Deleting: "The balancer is being deleted or retained. The object goes once the cloud is done.",
    InvalidSetting: "Mend the field or annotation that the message names. Until then no balancer is created, and a live one keeps its last good settings and still follows the nodes.",
    UntrustedNamespace: "`nodePort` and `targets` listeners, and adopting what nobody owns, need the namespace in `--trusted-namespaces`.",
    NothingToServe: "The provider can serve none of the ports, so no balancer is created.",
    Conflict: "The name or the ID that was asked for belongs to another balancer or owner, or the ID does not exist. Nothing was written to it. Choose another, or import it with `adoptID`.",
    OwnedElsewhere: "The balancer now carries another owner's mark, usually after `--inherit-from` in another cluster. Mooring neither changes nor replaces it. Deleting the object leaves it alone.",
    WaitingForService: "The mirror's Service does not exist, as during a restore. Restore the Service, or delete the mirror.",
    Paused: "Writes are paused. The message lists what is waiting.",
    DeletionHeld: "The balancer is paused, or it is unclear whether it should be kept: `paused` or `deletion-policy` is unreadable or misspelt, or the spec and an annotation disagree. Correct that on the Service or the L4Balancer, and the deletion goes on.",
    Slowed: "This balancer has changed so often that its next write waits, to leave requests for the others.",
    Throttled: "The account's request limit is nearly or fully used. Work resumes by itself, users' changes first. Look for other clients of the account.",
    Unauthorized: "The cloud refuses the credentials. Replace them in the Secret.",
    CloudError: "A request failed and will be retried. The message has the cloud's reason, and its correlation ID if there is one.",
    CloudRejected: "The cloud refuses the request as it stands. The message has its reason.",
    CloudFailed: "The cloud reports the balancer as failed. One that never had an address is made anew up to three times; one that had is never deleted for this. Ask the provider.",
    Missing: "The balancer is not in the cloud's list. If it stays away for a minute, and the account is the right one, it is replaced.",
    AccountUnproven: "The account holds none of this cluster's servers, so the credentials may be for another one, and nothing is created, replaced, given up or let go. Check them. If they are right and the balancer is gone, delete the L4Balancer and remove its finalizer, and that of a Service that is being deleted.",
    HostKeyChanged: "The machine presents another SSH host key, and gets no SSH until the key is accepted. Check the fingerprint on its console, then set the annotation `mooring.dev/accept-host-key` to it.",
    SourceRangesNotEnforced: "The cloud did not take the source ranges. A new balancer stays closed and unpublished, and is billed; one that was open keeps serving. Remove the ranges or the balancer.",
    NotApplied: "The balancer serves, but without what the message names.",
    BackendsDown: "Backends fail their health check. `status.backends` names them.",
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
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
