//! Whose request goes first when requests are scarce.

use std::time::Duration;

/// Ordered by the harm of waiting, the least urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Sweep,
    Poll,
    /// An update after a node change, which loses no traffic by waiting.
    Routine,
    /// What a user asked for.
    Change,
    /// Work that restores or protects traffic. Providers send every write with this priority, since
    /// the schedule has already admitted it.
    Urgent,
}

impl Priority {
    /// The priority for the later pages of a list. The requests for the first pages are wasted
    /// unless the list is finished.
    pub fn once_begun(self) -> Self {
        match self {
            Self::Sweep => Self::Sweep,
            _ => Self::Urgent,
        }
    }
}

/// The requests that a rate-limited account has left for work of one priority.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// The requests that are left, less those that are kept for more urgent work.
    pub spare: u32,
    /// How long a request counts against the limit.
    pub window: Duration,
    /// The time until a request may be sent. Zero if one may be sent now.
    pub wait: Duration,
}
