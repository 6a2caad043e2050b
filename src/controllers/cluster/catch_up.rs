//! Proof that the cache is current. A watch can stall for a minute without an error, so a cache
//! that shows no change does not prove that there was none.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{Cluster, Error, Result};
use crate::api::objects::Kind;

/// The kinds that can own a balancer.
const OWNERS: [Kind; 2] = [Kind::Service, Kind::L4Balancer];
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// The highest resource version of each of [`OWNERS`] in one namespace.
#[derive(Clone, Copy)]
pub(super) struct NewestVersions {
    versions: [u64; 2],
    begun: Instant,
}

impl Cluster {
    /// Waits until the cache has every edit made so far to the namespace's Services and
    /// L4Balancers. A watch delivers in order, so it is enough that it has reached the newest. A
    /// list cannot show what was removed, but finalizers keep a deleted owner in it.
    pub async fn catch_up(&self, namespace: &str) -> Result<()> {
        let newest = self.newest_versions(namespace).await?;
        for (kind, version) in OWNERS.into_iter().zip(newest.versions) {
            let reached = timeout(LONGEST_WAIT, self.cache.watch_reaches(kind, version));
            reached.await.map_err(|_| {
                Error::Failed(format!(
                    "the watch on {} is behind the API server",
                    kind.plural()
                ))
            })?;
        }
        Ok(())
    }

    /// Callers that wait for the same namespace share one pair of lists.
    async fn newest_versions(&self, namespace: &str) -> Result<NewestVersions> {
        let asked = Instant::now();
        let mut latest = self.newest_versions.take(namespace).await;
        if let Some(shared) = latest.filter(|it| it.begun >= asked) {
            return Ok(shared);
        }
        let (begun, mut versions) = (Instant::now(), [0; 2]);
        for (kind, version) in OWNERS.into_iter().zip(&mut versions) {
            *version = self.server.newest_version(kind, namespace).await?;
        }
        Ok(*latest.insert(NewestVersions { versions, begun }))
    }
}
