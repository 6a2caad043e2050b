//! Whose request goes first when requests are scarce.

use std::time::Duration;

/// By the harm of waiting: the more urgent comes later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Sweep,
    Poll,
    /// A change of the nodes that loses no traffic by waiting.
    Routine,
    /// What a user asked for.
    Change,
    /// What restores or protects traffic. A provider sends each write as this, since the
    /// schedule has admitted it by then.
    Urgent,
}

impl Priority {
    /// For the rest of a list: the pages already paid for are worth nothing without it.
    pub fn once_begun(self) -> Self {
        match self {
            Self::Sweep => Self::Sweep,
            _ => Self::Urgent,
        }
    }
}

/// What a metered account has for work of one priority.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// The requests that are left, less those that are kept for more urgent work.
    pub spare: u32,
    /// How long a request counts against the limit.
    pub window: Duration,
    /// Until a request may be sent. Zero if one may now.
    pub wait: Duration,
}
