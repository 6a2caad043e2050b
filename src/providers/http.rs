//! All requests to a cloud's API go through here, for the deadline, the size limit, the leadership
//! check, traces and metrics.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Context;
use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, header};
use hyper_util::client::proxy::matcher::Matcher;
use serde_json::Value;
use tokio::time::Instant;
use tracing::{Instrument, field};
use url::Url;

use super::{Error, Result, Setup, credential::Credential, one_line};
use crate::runtime::{causes, fence::Fence, lock, metrics::metrics, route};

const DEADLINE: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 16 << 20;
/// A list with more pages is refused.
pub const MAX_PAGES: u32 = 200;

tokio::task_local! {
    static READS_SINCE: Instant;
}

/// Runs a write that is based on reads begun at `since`. Its requests are not sent if the API key
/// has changed after that, because the new key may be for another account.
pub async fn with_unchanged_key<T>(since: Instant, write: impl Future<Output = T>) -> T {
    READS_SINCE.scope(since, write).await
}

/// Carries one request. Tests replace it, to run providers in virtual time.
#[async_trait]
pub trait Transport: Send + Sync {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>>;
}

pub struct Network {
    client: reqwest::Client,
    /// The rules by which `client` picks a proxy, so that an error can name it.
    proxies: Matcher,
}

impl Network {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self {
            client: Self::builder().build().context("cannot set up HTTPS")?,
            proxies: Matcher::from_env(),
        })
    }

    /// For simulators on loopback, whatever proxy the environment names.
    #[cfg(test)]
    pub fn without_proxy() -> Self {
        #[expect(
            deprecated,
            reason = "reqwest wants a TLS provider even for plain HTTP"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        Self {
            client: Self::builder()
                .no_proxy()
                .tls_certs_only([])
                .build()
                .unwrap(),
            proxies: Matcher::builder().build(),
        }
    }

    fn builder() -> reqwest::ClientBuilder {
        reqwest::Client::builder()
            .user_agent(concat!("mooring/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(10))
            // A redirect would carry the key to another host, and a retry could create twice.
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
    }
}

#[async_trait]
impl Transport for Network {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let proxy = self.proxies.intercept(request.uri());
        let route = route(request.uri(), proxy.as_ref().map(|it| it.uri()));
        let request =
            reqwest::Request::try_from(request).map_err(|error| Error::Unsent(causes(&error)))?;
        let failed = |error| network_error(error, &route);
        let mut reply = self.client.execute(request).await.map_err(failed)?;
        let mut body = Vec::new();
        while let Some(chunk) = reply.chunk().await.map_err(failed)? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                let limit = MAX_REPLY_BYTES >> 20;
                return Err(Error::Unknown(format!(
                    "the reply is larger than {limit} MiB"
                )));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Response::<reqwest::Body>::from(reply).map(|_| body.into()))
    }
}

pub fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

fn network_error(error: reqwest::Error, route: &str) -> Error {
    let unsent = error.is_connect() || error.is_builder();
    let text = format!("{route}: {}", causes(&error.without_url()));
    if unsent {
        Error::Unsent(text)
    } else {
        Error::Unknown(text)
    }
}

/// A JSON API behind a key.
pub struct Api {
    transport: Arc<dyn Transport>,
    fence: Fence,
    base: Url,
    key: Key,
    /// The key of the last request, and when it replaced the previous key.
    last_key: Mutex<(HeaderValue, Option<Instant>)>,
}

pub struct Key {
    pub header: HeaderName,
    pub prefix: &'static str,
    pub credential: Credential,
}

impl Api {
    pub fn new(setup: &Setup, base: Url, key: Key) -> anyhow::Result<Self> {
        Ok(Self {
            last_key: Mutex::new((key.credential.header(key.prefix)?, None)),
            transport: setup.transport.clone(),
            fence: setup.fence.clone(),
            base,
            key,
        })
    }

    /// Sends a request. Any HTTP status is `Ok`. Each element of `path` is escaped to stay one
    /// segment.
    pub async fn send(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Response<Bytes>> {
        let request = self.request(&method, path, query, body)?;
        if method != Method::GET {
            self.fence.check()?;
        }
        let span = tracing::info_span!(
            "cloud_request",
            otel.kind = "client",
            http.request.method = %method,
            url.path = request.uri().path(),
            http.response.status_code = field::Empty,
        );
        let exchange = tokio::time::timeout(DEADLINE, self.transport.send(request));
        let reply = exchange.instrument(span.clone()).await.unwrap_or_else(|_| {
            Err(Error::Unknown(format!(
                "no reply within {} s",
                DEADLINE.as_secs()
            )))
        });
        let status = reply.as_ref().ok().map(|reply| reply.status().as_u16());
        span.record("http.response.status_code", status);
        span.in_scope(|| tracing::debug!(status, "cloud request"));
        metrics().count_cloud_request(method.as_str(), status);
        reply
    }

    /// Shortens a reply's text to one line for a status, and redacts the API key if it was echoed.
    pub fn quote(&self, text: &str) -> String {
        match self.key.credential.read() {
            Ok(secret) => one_line(&text.replace(&secret, "[redacted]")),
            Err(_) => one_line(text),
        }
    }

    fn current_key(&self) -> Result<HeaderValue> {
        let (last, changed) = &mut *lock(&self.last_key);
        let key = self.key.credential.header(self.key.prefix);
        let key = key.map_err(|error| Error::Denied(error.to_string()))?;
        if key != *last {
            (*last, *changed) = (key.clone(), Some(Instant::now()));
        }
        if READS_SINCE
            .try_get()
            .is_ok_and(|since| *changed >= Some(since))
        {
            let why = "the credentials have just changed, so the account is read again first";
            return Err(Error::Busy(why.into()));
        }
        Ok(key)
    }

    fn request(
        &self,
        method: &Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Request<Bytes>> {
        if let Some(segment) = path
            .iter()
            .find(|segment| matches!(**segment, "" | "." | ".."))
        {
            return Err(Error::Rejected(format!("{segment:?} is not an ID")));
        }
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        Request::builder()
            .method(method)
            .uri(url.as_str())
            .header(&self.key.header, self.current_key()?)
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, "application/json")
            .body(body.map(|body| body.to_string().into()).unwrap_or_default())
            .map_err(|error| Error::Unsent(error.to_string()))
    }
}
