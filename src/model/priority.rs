//! Whose request goes first when requests are scarce.

/// Who is waiting for a read. Writes always count as `Change`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Sweep,
    Poll,
    Change,
}

impl Priority {
    /// For the rest of a list: the pages already paid for are worth nothing without it.
    pub fn once_begun(self) -> Self {
        match self {
            Self::Poll => Self::Change,
            other => other,
        }
    }
}
