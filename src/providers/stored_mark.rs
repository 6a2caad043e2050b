//! A mark as JSON, for the providers that keep their own records. It is a stored format.

use serde::{Deserialize, Serialize};

use crate::model::{Identity, Mark};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredMark {
    cluster: String,
    namespace: String,
    name: String,
    retained: bool,
    hold: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    /// `Mark::taker`, under its stored name.
    heir: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    former: Option<String>,
}

impl StoredMark {
    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    pub fn has_namespace_of(&self, other: &Self) -> bool {
        self.namespace == other.namespace && self.cluster == other.cluster
    }
}

impl From<&Mark> for StoredMark {
    fn from(mark: &Mark) -> Self {
        Self {
            cluster: mark.identity.cluster.clone(),
            namespace: mark.identity.namespace.clone(),
            name: mark.identity.name.clone(),
            retained: mark.retained,
            hold: mark.hold.clone(),
            heir: mark.taker.clone(),
            former: mark.former.clone(),
        }
    }
}

impl From<StoredMark> for Mark {
    fn from(stored: StoredMark) -> Self {
        Self {
            identity: Identity {
                cluster: stored.cluster,
                namespace: stored.namespace,
                name: stored.name,
            },
            retained: stored.retained,
            hold: stored.hold,
            taker: stored.heir,
            former: stored.former,
        }
    }
}
