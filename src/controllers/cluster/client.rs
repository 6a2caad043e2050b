//! Requests to a real API server.

use std::time::Duration;

use async_trait::async_trait;
use http::{Method, Request, header::CONTENT_TYPE};
use kube::{
    Client,
    api::{ListMeta, ListParams},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{ApiServer, Error, Part, Result};
use crate::{
    api::objects::{Key, Kind, Meta},
    runtime::causes,
};

const DEADLINE: Duration = Duration::from_secs(20);
const CONCURRENCY: usize = 16;
const PAGE_SIZE: u32 = 250;

pub struct Remote {
    client: Client,
    /// Where requests go, for messages.
    route: String,
    slots: Semaphore,
}

impl Remote {
    pub fn new(client: Client, route: String) -> Self {
        Self {
            client,
            route,
            slots: Semaphore::new(CONCURRENCY),
        }
    }

    async fn send(&self, method: Method, path: &str, body: Option<Value>) -> Result<Option<Value>> {
        let content_type = if method == Method::PATCH {
            "application/json-patch+json"
        } else {
            "application/json"
        };
        let query = if matches!(method, Method::POST | Method::PATCH) {
            "?fieldManager=mooring"
        } else {
            ""
        };
        let request = Request::builder()
            .method(&method)
            .uri(format!("{path}{query}"))
            .header(CONTENT_TYPE, content_type)
            .body(
                body.map(|body| body.to_string().into_bytes())
                    .unwrap_or_default(),
            )
            .map_err(|error| Error::Failed(format!("Kubernetes: {method} {path}: {error}")))?;
        self.exchange(request).await
    }

    /// `None` for a 404.
    async fn exchange<T: DeserializeOwned>(&self, request: Request<Vec<u8>>) -> Result<Option<T>> {
        let what = format!("Kubernetes: {} {}", request.method(), request.uri().path());
        let explain = |why: String| format!("{what}: {why}");
        let failed = |why| Error::Failed(explain(why));
        let _slot = self.slots.acquire().await;
        match tokio::time::timeout(DEADLINE, self.client.request(request)).await {
            Ok(Ok(reply)) => Ok(Some(reply)),
            Ok(Err(kube::Error::Api(status))) => match status.code {
                404 => Ok(None),
                409 => Err(Error::Stale),
                // A webhook that cannot be reached gives a 500.
                400..429 | 500 => Err(Error::Refused(explain(status.message))),
                _ => Err(failed(status.message)),
            },
            Ok(Err(error)) => Err(failed(format!("{}: {}", self.route, causes(&error)))),
            Err(_) => Err(failed(format!(
                "{}: no reply within {} s",
                self.route,
                DEADLINE.as_secs()
            ))),
        }
    }
}

fn collection(kind: Kind, namespace: &str) -> String {
    let root = if kind.api_version().contains('/') {
        "apis"
    } else {
        "api"
    };
    let scope = if namespace.is_empty() {
        String::new()
    } else {
        format!("namespaces/{namespace}/")
    };
    format!("/{root}/{}/{scope}{}", kind.api_version(), kind.plural())
}

fn path(kind: Kind, key: &Key) -> String {
    format!("{}/{}", collection(kind, &key.namespace), key.name)
}

#[derive(Deserialize)]
struct MetadataPage {
    metadata: ListMeta,
    /// Null if there are none.
    items: Option<Vec<MetadataOnly>>,
}

#[derive(Deserialize)]
struct MetadataOnly {
    metadata: Meta,
}

#[async_trait]
impl ApiServer for Remote {
    async fn get(&self, kind: Kind, key: &Key) -> Result<Option<Value>> {
        self.send(Method::GET, &path(kind, key), None).await
    }

    async fn newest_version(&self, kind: Kind, namespace: &str) -> Result<u64> {
        let objects = kube::core::Request::new(collection(kind, namespace));
        let (mut next, mut newest) = (ListParams::default().limit(PAGE_SIZE), 0);
        loop {
            let request = objects.list_metadata(&next);
            let request = request.map_err(|error| Error::Failed(error.to_string()))?;
            // The CRD may be gone.
            let Some(page) = self.exchange::<MetadataPage>(request).await? else {
                return Ok(newest);
            };
            let items = page.items.iter().flatten();
            newest = (items.filter_map(|it| it.metadata.version())).fold(newest, u64::max);
            next.continue_token = page.metadata.continue_.filter(|it| !it.is_empty());
            if next.continue_token.is_none() {
                return Ok(newest);
            }
        }
    }

    async fn create(&self, kind: Kind, namespace: &str, object: Value) -> Result<()> {
        let created = self
            .send(Method::POST, &collection(kind, namespace), Some(object))
            .await?;
        created.map(drop).ok_or_else(|| {
            Error::Refused(format!(
                "the API server does not serve {} in {namespace}",
                kind.plural()
            ))
        })
    }

    async fn patch(
        &self,
        kind: Kind,
        key: &Key,
        part: Part,
        operations: Vec<Value>,
    ) -> Result<Value> {
        let path = format!(
            "{}{}",
            path(kind, key),
            if part == Part::Status { "/status" } else { "" }
        );
        self.send(Method::PATCH, &path, Some(operations.into()))
            .await?
            .ok_or(Error::Stale)
    }

    async fn delete(&self, kind: Kind, object: &Meta) -> Result<()> {
        let options = json!({"preconditions": {"uid": object.uid, "resourceVersion": object.resource_version}});
        self.send(Method::DELETE, &path(kind, &object.key()), Some(options))
            .await
            .map(drop)
    }
}
