//! The messages between the planner and the code that carries out its steps.

use std::{
    ops::ControlFlow::{self, Break},
    sync::Arc,
    time::Duration,
};

use super::{Write, record::Record};
use crate::{
    api::conditions::Reason,
    model::{Balancer, Inspection, Inventory, Priority, ProviderData, error::Error},
    plan::{
        account::Account,
        schedule::{Ticket, Wait, WriteKind},
    },
};

#[derive(Debug)]
pub enum Step {
    Read(Read),
    Write(Box<Write>),
    Stop(Outcome),
}

#[derive(Debug)]
pub enum Read {
    /// The list of balancers, of any age.
    AnyList,
    /// A list that was begun at most a few seconds ago.
    FreshList,
    /// One balancer's current entry, read by ID or taken from a fresh list.
    FreshEntry(String),
    /// One balancer, always read by ID, since a list can skip an entry.
    Confirm(String),
    /// Whether the account is this cluster's, from a new list of servers.
    Account,
    ListBegunNow,
    Inspect {
        balancer: Arc<Balancer>,
        data: ProviderData,
    },
    /// Whether the schedule lets this write go. It costs no request.
    Schedule(Ticket),
}

/// The priority and the freshness that one round needs of its reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    pub priority: Priority,
    /// A list is fresh if it was begun less than this long ago.
    pub max_age: Duration,
}

/// The answer to a read or a write.
#[derive(Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "a fact is passed on once, and never kept"
)]
pub enum Fact {
    List {
        inventory: Inventory,
        fresh: bool,
    },
    ListBegunNow(Inventory),
    Entry {
        id: String,
        balancer: Option<Balancer>,
    },
    Account(Account),
    Inspection(Inspection),
    DeleteAccepted,
    Schedule(Ticket, Option<Wait>),
}

/// Why a round ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub requeue: Requeue,
    pub reason: Reason,
    pub message: String,
}

/// What the next round waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requeue {
    OnChange,
    /// The batch of node changes that is being gathered.
    OnNodeBatch,
    /// The provider is at work: poll it.
    Poll,
    /// The balancer is missing from the list: poll, and count how long it has been missing.
    Search,
    /// The end of `--deletion-grace`, in case the same GitOps sync creates a taker.
    Grace,
    /// Nothing: run again at once, with all saved reads dropped.
    Reread,
    Backoff,
    Throttled(Duration),
    /// The schedule holds a write back: ask it again after this long.
    Withheld(Duration),
    /// There is no next round: the provider is done, and the finalizers can be removed.
    Never,
}

impl Requeue {
    pub fn is_error_or_throttled(self) -> bool {
        matches!(self, Self::Backoff | Self::Throttled(_))
    }
}

impl Outcome {
    pub fn new(requeue: Requeue, reason: Reason, message: impl Into<String>) -> Self {
        Self {
            requeue,
            reason,
            message: message.into(),
        }
    }

    /// Nothing more can be done until the cluster or the cloud changes.
    pub fn until_change(reason: Reason, message: impl Into<String>) -> Self {
        Self::new(Requeue::OnChange, reason, message)
    }

    pub fn finalized() -> Self {
        Self::new(Requeue::Never, Reason::Deleting, "")
    }

    pub fn endless() -> Self {
        let message = "the provider's replies keep changing, so the reconcile will be retried";
        Self::new(Requeue::Backoff, Reason::CloudError, message)
    }

    pub(super) fn of_wait(wait: Wait, working: Reason) -> Self {
        let (wait, reason, message) = match wait {
            Wait::NoRequests(retry_in) => {
                return Self::of_error(&Error::Throttled { retry_in }, working);
            }
            Wait::Rejected(wait, message) => (wait, Reason::CloudRejected, message),
            Wait::Share(wait) => {
                let message = "this balancer or its namespace has used its share of the API request limit, so its next update is delayed";
                (wait, Reason::Slowed, message.into())
            }
            Wait::Merge(wait) => {
                let message = "node changes that can wait without losing traffic are being batched, to save API requests; with maxNodes, each affects fewer balancers";
                (wait, working, message.into())
            }
        };
        Self::new(Requeue::Withheld(wait), reason, message)
    }

    pub(super) fn of_error(error: &Error, working: Reason) -> Self {
        let reason = match error {
            Error::Throttled { retry_in } => {
                let requeue = Requeue::Throttled(*retry_in);
                return Self::new(requeue, Reason::Throttled, error.to_string());
            }
            Error::Busy(_) | Error::NewState(_) => working,
            Error::Rejected(_) => Reason::CloudRejected,
            Error::Denied(_) => Reason::Unauthorized,
            Error::NotFound(_) | Error::Unsent(_) | Error::Unknown(_) => Reason::CloudError,
            Error::NeedsUser { reason, .. } => *reason,
        };
        Self::new(Requeue::Backoff, reason, error.to_string())
    }
}

/// What a rule in `decide` asks for. [`super::gate`] resolves the last two variants into one of the
/// first two.
#[derive(Debug)]
pub(super) enum Decision {
    Step(Step),
    /// A change of the status, which the planner makes before it decides again.
    Record(Box<Record>),
    /// A read that only prepares a write of this kind, and so waits as long as that write would.
    ReadFor(WriteKind, Read),
    /// Two alternatives that both close a port or restart the balancer: the next step of a full
    /// update, and that of a smaller write.
    UpdateOr(Box<[Decision; 2]>),
}

/// The result of a rule. `Continue` means that the rule is satisfied, and `Break` carries what must
/// happen first. So in `a()?; b()?`, rule `b` runs only once `a` has nothing left to do.
pub(super) type Flow<T = ()> = ControlFlow<Decision, T>;

pub(super) fn read<T>(read: Read) -> Flow<T> {
    Break(Decision::Step(Step::Read(read)))
}

pub(super) fn preparing<T>(kind: WriteKind, reads: Flow<T>) -> Flow<T> {
    reads.map_break(|decision| match decision {
        Decision::Step(Step::Read(read)) => Decision::ReadFor(kind, read),
        other => other,
    })
}

pub(super) fn write<T>(write: Write) -> Flow<T> {
    Break(Decision::Step(Step::Write(Box::new(write))))
}

pub(super) fn stop<T>(outcome: Outcome) -> Flow<T> {
    Break(Decision::Step(Step::Stop(outcome)))
}
