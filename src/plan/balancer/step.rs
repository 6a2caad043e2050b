//! What passes between the planner and whoever carries its plan out.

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
    /// Any age will do.
    AnyList,
    /// One that was begun a few seconds ago at most.
    FreshList,
    /// A fresh list will do too.
    FreshEntry(String),
    /// By its ID, since a list can skip an entry.
    Confirm(String),
    /// From a list of servers that is begun now.
    Account,
    ListBegunNow,
    Inspect {
        balancer: Arc<Balancer>,
        data: ProviderData,
    },
    /// Whether the schedule lets this write go. It costs no request.
    Schedule(Ticket),
}

/// What one round asks of its reads.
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
    /// For the batch of node changes that is being gathered.
    OnNodeBatch,
    /// The cloud is at work: look again soon.
    Poll,
    /// The balancer is not in the list: look again soon, and count the time.
    Search,
    /// For the other half of a sync, until `--deletion-grace` has passed.
    Grace,
    /// At once, with nothing kept of what was read.
    Reread,
    Backoff,
    Throttled(Duration),
    /// The schedule holds a write back: ask it again after this long.
    Withheld(Duration),
    /// There is none: the cloud needs nothing more, and the finalizers can go.
    Never,
}

impl Requeue {
    pub fn is_failure(self) -> bool {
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
    pub fn rest(reason: Reason, message: impl Into<String>) -> Self {
        Self::new(Requeue::OnChange, reason, message)
    }

    pub fn finalized() -> Self {
        Self::new(Requeue::Never, Reason::Deleting, "")
    }

    pub fn endless() -> Self {
        let message = "the cloud's replies keep changing, so the reconcile will be retried";
        Self::new(Requeue::Backoff, Reason::CloudError, message)
    }

    pub(super) fn of_wait(wait: Wait, working: Reason) -> Self {
        let (wait, reason, message) = match wait {
            Wait::Reserve(retry_in) => {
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

/// What a rule asks for. [`super::gate`] turns the last two into one of the first two.
#[derive(Debug)]
pub(super) enum Decision {
    Step(Step),
    /// A change of the status, which the planner makes before it decides again.
    Record(Box<Record>),
    /// A read that only prepares a write of this kind, and so waits as long as that write would.
    ReadFor(WriteKind, Read),
    /// Two ways to one end: the next step of the update, or else of a smaller write.
    UpdateOr(Box<[Decision; 2]>),
}

/// Goes on with a value, or breaks with what must happen first. So `rule()?` reads: "once this is
/// satisfied".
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
