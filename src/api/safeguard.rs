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

/// Keys that decide whether an address is kept.
pub const VITAL_KEYS: [&str; 4] = [
    SAFEGUARDS[0].annotation,
    SAFEGUARDS[1].annotation,
    SAFEGUARDS[2].annotation,
    names::ADOPT_ID_ANNOTATION,
];
/// `mooring.io/paused` and `mooring.dev/deletionPolicy` are within it, and no real key is.
pub const MOST_TYPOS: usize = 3;

/// The vital key that this one looks like, and is not.
pub fn misspelt(key: &str) -> Option<&'static str> {
    VITAL_KEYS.into_iter().find(|vital| {
        key != *vital
            && key.len().abs_diff(vital.len()) <= MOST_TYPOS
            && strsim::damerau_levenshtein(&key.to_ascii_lowercase(), vital) <= MOST_TYPOS
    })
}

impl Safeguard {
    /// A value that cannot be read protects too: it may have been meant to.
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
