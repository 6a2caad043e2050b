//! Something to tell the user about an object.

use crate::api::{
    conditions::Reason,
    events::{Event, Severity},
};

/// An event to record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

impl Notice {
    pub fn of(event: Event, message: impl Into<String>) -> Self {
        Self {
            warning: event.severity() == Severity::Warning,
            reason: event.reason().into(),
            message: message.into(),
        }
    }

    pub fn of_condition(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            warning: true,
            reason: reason.to_string(),
            message: message.into(),
        }
    }
}
