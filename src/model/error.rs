//! How a provider fails, sorted by what the caller may conclude.

use std::time::Duration;

use crate::api::conditions::Reason;

pub type Result<T> = std::result::Result<T, Error>;

/// The text goes into statuses and events, so it never holds a credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing was done: the request budget is spent.
    #[error("the account's request limit is nearly or fully used")]
    Throttled { retry_in: Duration },
    /// Nothing was done, and the same request will pass later.
    #[error("{0}")]
    Busy(String),
    /// Nothing was done, and the same request will fail again.
    #[error("{0}")]
    Rejected(String),
    /// Nothing was done: the credentials were refused.
    #[error("{0}")]
    Denied(String),
    /// The cloud says that the object does not exist.
    #[error("{0}")]
    NotFound(String),
    /// The request never left: no connection, or this process is not the leader.
    #[error("{0}")]
    Unsent(String),
    /// It may or may not have been done.
    #[error("{0}")]
    Unknown(String),
    /// Nothing was done: keep this as the balancer's `ProviderData::state`, and call again.
    #[error("the provider has new state to keep")]
    NewState(String),
    /// Nothing was done, and nothing will be until a person acts. The message says how.
    #[error("{message}")]
    NeedsUser { reason: Reason, message: String },
}

impl Error {
    /// Converts the error of a read that prepares a write. Even if the read's outcome is unknown,
    /// the write was not sent.
    pub fn before_any_write(self) -> Self {
        match self {
            Self::Unknown(why) => Self::Unsent(why),
            other => other,
        }
    }
}

/// Shortens another program's output to one line, for a status message.
pub fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    words.join(" ").chars().take(400).collect()
}
