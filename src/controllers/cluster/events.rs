//! Records events. kube's recorder is not used, since it merges a new message into an old series,
//! which would hide a new cause.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use serde_json::json;
use tokio::time::Instant;

use super::Cluster;
use crate::{
    api::objects::{Kind, Object},
    plan::notice::Notice,
    runtime::{clock::Clock, lock},
};

const REPEAT_AFTER: Duration = Duration::from_secs(120);
const MAX_MESSAGE: usize = 1_000;

pub(super) struct Log {
    clock: Clock,
    /// The last message for each object and reason.
    recent: Mutex<BTreeMap<(String, String), (String, Instant)>>,
}

impl Log {
    pub(super) fn new(clock: Clock) -> Self {
        Self {
            clock,
            recent: Mutex::default(),
        }
    }

    fn is_news(&self, uid: &str, notice: &Notice) -> bool {
        let mut recent = lock(&self.recent);
        if recent.len().is_power_of_two() {
            recent.retain(|_, (_, at)| at.elapsed() < REPEAT_AFTER);
        }
        let key = (uid.to_owned(), notice.reason.clone());
        if recent
            .get(&key)
            .is_some_and(|(message, at)| *message == notice.message && at.elapsed() < REPEAT_AFTER)
        {
            return false;
        }
        recent.insert(key, (notice.message.clone(), Instant::now()));
        true
    }
}

impl Cluster {
    /// Records an event, and logs it. A failure to write the event is ignored.
    pub async fn record<T: Object>(&self, object: &T, notice: &Notice) {
        let meta = object.meta();
        if !self.events.is_news(&meta.uid, notice) {
            return;
        }
        let Notice {
            warning,
            reason,
            message,
        } = notice;
        if *warning {
            tracing::warn!(kind = %T::KIND, reason, "{message}");
        } else {
            tracing::info!(kind = %T::KIND, reason, "{message}");
        }
        let now = self.events.clock.now();
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": format!("{}-", meta.name.chars().take(63).collect::<String>())},
            "involvedObject": {
                "apiVersion": T::KIND.api_version(),
                "kind": T::KIND.to_string(),
                "namespace": meta.namespace,
                "name": meta.name,
                "uid": meta.uid,
            },
            "type": if *warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": message.chars().take(MAX_MESSAGE).collect::<String>(),
            "source": {"component": "mooring"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let namespace = if meta.namespace.is_empty() {
            "default"
        } else {
            &meta.namespace
        };
        if let Err(error) = self.create(Kind::Event, namespace, event).await {
            tracing::debug!("cannot record an event: {error}");
        }
    }
}
