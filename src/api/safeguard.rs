//! The settings that keep a balancer from being deleted.

use serde_json::Value;

use super::{names, spec::DeletionPolicy, values};

pub struct Safeguard {
    pub field: &'static str,
    pub annotation: &'static str,
    is_off: fn(&str) -> bool,
}

pub const SAFEGUARDS: [Safeguard; 3] = [
    Safeguard {
        field: "deletionPolicy",
        annotation: "mooring.dev/deletion-policy",
        is_off: |text| text.parse() == Ok(DeletionPolicy::Delete),
    },
    Safeguard {
        field: "paused",
        annotation: "mooring.dev/paused",
        is_off: |text| values::boolean(text) == Ok(false),
    },
    Safeguard {
        field: "handOverTo",
        annotation: names::HAND_OVER_ANNOTATION,
        is_off: |_| false,
    },
];

/// The annotations that decide whether an address is kept. A typo in one of them blocks a deletion.
pub const PROTECTIVE_KEYS: [&str; 4] = [
    SAFEGUARDS[0].annotation,
    SAFEGUARDS[1].annotation,
    SAFEGUARDS[2].annotation,
    names::ADOPT_ID_ANNOTATION,
];
/// The edit distance that counts as a typo. It covers `mooring.io/paused` and
/// `mooring.dev/deletionPolicy`, and no valid key.
pub const MAX_TYPOS: usize = 3;

/// The protective key of which this one looks like a misspelling.
pub fn misspelt(key: &str) -> Option<&'static str> {
    PROTECTIVE_KEYS.into_iter().find(|protective| {
        key != *protective
            && key.len().abs_diff(protective.len()) <= MAX_TYPOS
            && strsim::damerau_levenshtein(&key.to_ascii_lowercase(), protective) <= MAX_TYPOS
    })
}

impl Safeguard {
    /// Whether this value blocks a deletion. An invalid value does, since it may have been meant
    /// to.
    pub fn protects(&self, value: &str) -> bool {
        !value.trim().is_empty() && !(self.is_off)(value.trim())
    }

    /// Its value in a spec, as an annotation would spell it.
    pub fn in_spec(&self, spec: &Value) -> Option<String> {
        match &spec[self.field] {
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        }
    }
}
