//! Requests to a real API server.

use std::time::Duration;

use async_trait::async_trait;
use http::{Method, Request, header::CONTENT_TYPE};
use kube::Client;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{ApiServer, Error, Part, Result};
use crate::{
    api::objects::{Key, Kind, Meta},
    runtime::causes,
};

const DEADLINE: Duration = Duration::from_secs(20);
const CONCURRENCY: usize = 16;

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

    /// `None` for a 404.
    async fn send(&self, method: Method, path: &str, body: Option<Value>) -> Result<Option<Value>> {
        let explain = |why: String| format!("Kubernetes: {method} {path}: {why}");
        let failed = |why| Error::Failed(explain(why));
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
            .map_err(|error| failed(error.to_string()))?;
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

#[async_trait]
impl ApiServer for Remote {
    async fn get(&self, kind: Kind, key: &Key) -> Result<Option<Value>> {
        self.send(Method::GET, &path(kind, key), None).await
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
