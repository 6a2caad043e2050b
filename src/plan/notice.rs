//! Something to tell the user about an object.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use crate::api::events::{Event, Severity};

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

    pub fn of_condition(condition: &Condition) -> Self {
        Self {
            warning: true,
            reason: condition.reason.clone(),
            message: condition.message.clone(),
        }
    }
}
