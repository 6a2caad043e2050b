//! The controllers' view of Kubernetes: a cache to read, and writes that fail if it was stale.

mod cache;
mod catch_up;
pub mod client;
mod events;
pub mod watch;

use std::sync::Arc;

use async_trait::async_trait;
use serde::Serialize;
use serde_json::{Value, json};

pub use cache::{Cache, Cached, ROUTE_TABLE, Triggers};

use crate::{
    api::{
        events::Event,
        names,
        objects::{Key, Kind, Meta, Object},
    },
    plan::notice::Notice,
    providers,
    runtime::{clock::Clock, fence::Fence, locks::KeyedLocks, queue::Action},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The object has changed or gone since it was read.
    #[error("the object has changed")]
    Stale,
    /// The API server refused the request, and would refuse it again.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Failed(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<Error> for Action {
    fn from(error: Error) -> Self {
        match error {
            Error::Stale => tracing::debug!("{error}"),
            Error::Refused(_) | Error::Failed(_) => tracing::warn!("{error}"),
        }
        Self::Failed
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Main,
    Status,
}

/// The requests that controllers make. Tests replace it, to run them in virtual time.
#[async_trait]
pub trait ApiServer: Send + Sync {
    async fn get(&self, kind: Kind, key: &Key) -> Result<Option<Value>>;
    /// The highest resource version among the namespace's objects, or 0 if it has none.
    async fn newest_version(&self, kind: Kind, namespace: &str) -> Result<u64>;
    async fn create(&self, kind: Kind, namespace: &str, object: Value) -> Result<()>;
    /// A JSON patch.
    async fn patch(
        &self,
        kind: Kind,
        key: &Key,
        part: Part,
        operations: Vec<Value>,
    ) -> Result<Value>;
    /// Deletes the object only if it still has this UID and resource version.
    async fn delete(&self, kind: Kind, object: &Meta) -> Result<()>;
}

/// An operation that sets a field, or inserts into a list.
pub fn set(pointer: &str, value: impl Serialize) -> Value {
    json!({"op": "add", "path": pointer, "value": value})
}

pub fn add_finalizer(meta: &Meta, name: &str) -> Value {
    let others = meta
        .finalizers
        .iter()
        .map(String::as_str)
        .filter(|other| *other != name);
    set(
        "/metadata/finalizers",
        others.chain([name]).collect::<Vec<_>>(),
    )
}

pub fn remove_finalizers(meta: &Meta, names: &[&str]) -> Value {
    let others = meta
        .finalizers
        .iter()
        .filter(|other| !names.contains(&other.as_str()));
    set("/metadata/finalizers", others.collect::<Vec<_>>())
}

pub struct Cluster {
    pub cache: Cache,
    server: Arc<dyn ApiServer>,
    fence: Fence,
    events: events::Log,
    /// By namespace.
    newest_versions: KeyedLocks<Option<catch_up::NewestVersions>>,
}

impl Cluster {
    pub fn new(server: Arc<dyn ApiServer>, cache: Cache, fence: Fence, clock: Clock) -> Self {
        Self {
            cache,
            server,
            fence,
            events: events::Log::new(clock),
            newest_versions: KeyedLocks::default(),
        }
    }

    /// Reads from the API server, not from the cache.
    pub async fn read<T: Object>(&self, key: &Key) -> Result<Option<T>> {
        self.read_whole(T::KIND, key).await?.map(decode).transpose()
    }

    /// Like `read`, but as raw JSON with all fields.
    pub async fn read_whole(&self, kind: Kind, key: &Key) -> Result<Option<Value>> {
        self.server.get(kind, key).await
    }

    /// When the CRD was installed, unless it is absent or being deleted.
    pub async fn crd_installed(&self) -> Result<Option<jiff::Timestamp>> {
        let crd = self
            .server
            .get(Kind::CustomResourceDefinition, &Key::new("", names::CRD))
            .await?;
        let meta =
            crd.and_then(|mut crd| serde_json::from_value::<Meta>(crd["metadata"].take()).ok());
        Ok(meta
            .filter(|meta| !meta.is_deleting())
            .and_then(|meta| meta.creation_timestamp))
    }

    pub async fn create(&self, kind: Kind, namespace: &str, object: Value) -> Result<()> {
        self.writer()?.create(kind, namespace, object).await
    }

    /// Fails unless `object` is the current version, so whole lists and maps are safe to set.
    pub async fn patch<T: Cached>(
        &self,
        object: &T,
        part: Part,
        mut operations: Vec<Value>,
    ) -> Result<T> {
        let meta = object.meta();
        operations.push(set("/metadata/resourceVersion", &meta.resource_version));
        let reply = self
            .writer()?
            .patch(T::KIND, &meta.key(), part, operations)
            .await;
        let patched: T = decode(self.warn_of_refusal(object, reply).await?)?;
        self.cache.refresh(patched.clone());
        Ok(patched)
    }

    pub async fn delete<T: Object>(&self, object: &T) -> Result<()> {
        let reply = self.writer()?.delete(T::KIND, object.meta()).await;
        self.warn_of_refusal(object, reply).await
    }

    async fn warn_of_refusal<T: Object, R>(&self, object: &T, reply: Result<R>) -> Result<R> {
        // A Service gets `SyncLoadBalancerFailed` from its controller instead, as upstream does.
        if let (Err(Error::Refused(why)), false) = (&reply, T::KIND == Kind::Service) {
            self.record(object, &Notice::of(Event::WriteRefused, why))
                .await;
        }
        reply
    }

    fn writer(&self) -> Result<&dyn ApiServer> {
        self.fence
            .check()
            .map_err(|refusal| Error::Failed(refusal.to_string()))?;
        Ok(&*self.server)
    }
}

fn decode<T: Object>(value: Value) -> Result<T> {
    let decoded = serde_json::from_value::<T>(value);
    let mut object =
        decoded.map_err(|error| Error::Failed(format!("cannot read a {}: {error}", T::KIND)))?;
    object.trim(providers::annotations());
    Ok(object)
}
