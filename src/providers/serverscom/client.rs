//! Every request to servers.com: within the budget, paged, and with errors that say why.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use bytes::Bytes;
use http::{Method, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::{
    model::Allowance,
    providers::{
        Error, Listing, Priority, Result,
        budget::{Budget, Quota, Report},
        http::{Api, MAX_PAGES, header_text},
    },
    runtime::lock,
};

/// Requests at once. It is low so that the budget's count stays close to the cloud's. Reads and
/// writes each get this many, so that a burst of writes does not delay a list.
const CONCURRENCY: usize = 8;
const QUOTA: Quota = Quota {
    requests: 2_000,
    window: Duration::from_secs(3600),
};

pub struct Client {
    api: Api,
    budget: Mutex<Budget>,
    reads: Semaphore,
    writes: Semaphore,
}

impl Client {
    pub fn new(api: Api, sweep_percent: u8) -> Self {
        Self {
            api,
            budget: Mutex::new(Budget::new(QUOTA, sweep_percent)),
            reads: Semaphore::new(CONCURRENCY),
            writes: Semaphore::new(CONCURRENCY),
        }
    }

    pub fn pace(&self) -> Duration {
        lock(&self.budget).pace()
    }

    pub fn allowance(&self, priority: Priority) -> Allowance {
        lock(&self.budget).allowance(priority)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], priority: Priority) -> Result<T> {
        self.decode(&self.send(Method::GET, path, &[], None, priority).await?)
    }

    pub async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: &Value,
    ) -> Result<T> {
        self.decode(
            &self
                .send(method, path, &[], Some(body), Priority::Urgent)
                .await?,
        )
    }

    pub async fn delete(&self, path: &[&str]) -> Result<()> {
        self.send(Method::DELETE, path, &[], None, Priority::Urgent)
            .await
            .map(drop)
    }

    /// Reads all pages. They go by offset, so a deletion between two pages hides an entry, which
    /// `X-Total` reveals.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &[&str],
        filter: &[(&str, &str)],
        id: fn(&T) -> String,
        mut priority: Priority,
    ) -> Result<Listing<T>> {
        let incomplete = |why: &str| Error::Unknown(format!("GET /{}: {why}", path.join("/")));
        let mut items = BTreeMap::new();
        let (mut first_total, mut last_total) = (None, None);
        for page in 1..=MAX_PAGES {
            let number = page.to_string();
            let query = [filter, &[("page", &number), ("per_page", "100")]].concat();
            let reply = self.send(Method::GET, path, &query, None, priority).await?;
            priority = priority.once_begun();
            let total = header_text(reply.headers(), "x-total")
                .and_then(|total| total.parse::<usize>().ok());
            if total
                .zip(last_total)
                .is_some_and(|(total, last)| total < last)
            {
                return Err(incomplete("the list shrank while it was read"));
            }
            (first_total, last_total) = (first_total.or(total), total);
            let before = items.len();
            items.extend(
                self.decode::<Vec<T>>(&reply)?
                    .into_iter()
                    .map(|item| (id(&item), item)),
            );
            if !has_next_page(&reply) {
                if first_total.is_some_and(|total| items.len() < total) {
                    return Err(incomplete("the list has fewer entries than its total"));
                }
                return Ok(Listing::whole(items.into_values().collect(), page));
            }
            if items.len() == before {
                return Err(incomplete(
                    "a page has no new entries, but links to a next page",
                ));
            }
        }
        Err(incomplete(&format!(
            "the list has more than {MAX_PAGES} pages"
        )))
    }

    pub async fn send(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
        priority: Priority,
    ) -> Result<Response<Bytes>> {
        let _slot = if method == Method::GET {
            &self.reads
        } else {
            &self.writes
        }
        .acquire()
        .await;
        lock(&self.budget).admit(priority)?;
        let reply = self.api.send(method.clone(), path, query, body).await?;
        let mut budget = lock(&self.budget);
        budget.observe(
            &Report::from_headers(reply.headers()),
            reply.status() == StatusCode::TOO_MANY_REQUESTS,
        );
        let describe = || format!("{method} /{}: {}", path.join("/"), self.explain(&reply));
        // Only the API's own 404 is evidence; one from a proxy in front of it is not.
        let from_api =
            || serde_json::from_slice::<Value>(reply.body()).is_ok_and(|body| body.is_object());
        match reply.status().as_u16() {
            200..300 => Ok(reply),
            429 => Err(budget
                .admit(priority)
                .err()
                .unwrap_or_else(|| Error::Busy(describe()))),
            401 | 403 => Err(Error::Denied(describe())),
            404 if from_api() => Err(Error::NotFound(describe())),
            407 => Err(Error::Unsent(describe())),
            409 | 412 => Err(Error::Busy(describe())),
            400 | 402 | 422 => Err(Error::Rejected(describe())),
            _ => Err(Error::Unknown(describe())),
        }
    }

    fn explain(&self, reply: &Response<Bytes>) -> String {
        let body: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        let mut reasons: Vec<_> = body["message"]
            .as_str()
            .into_iter()
            .map(String::from)
            .collect();
        let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        reasons.extend(
            body["errors"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(field, why)| format!("{field}: {}", plain(why))),
        );
        reasons.extend(body["params"].as_array().into_iter().flatten().map(plain));
        let reasons = if reasons.is_empty() {
            String::new()
        } else {
            format!(": {}", self.api.quote(&reasons.join("; ")))
        };
        format!("{}{reasons}{}", reply.status(), self.correlation(reply))
    }

    fn correlation(&self, reply: &Response<Bytes>) -> String {
        header_text(reply.headers(), "x-correlation-id")
            .map(|id| format!(" (correlation ID {})", self.api.quote(id)))
            .unwrap_or_default()
    }

    fn decode<T: DeserializeOwned>(&self, reply: &Response<Bytes>) -> Result<T> {
        serde_json::from_slice(reply.body()).map_err(|error| {
            Error::Unknown(format!(
                "cannot read the reply: {}{}",
                self.api.quote(&error.to_string()),
                self.correlation(reply)
            ))
        })
    }
}

/// The link itself is not followed, since it could send the token to another host.
pub fn has_next_page(reply: &Response<Bytes>) -> bool {
    let links = reply
        .headers()
        .get_all(http::header::LINK)
        .iter()
        .filter_map(|link| link.to_str().ok());
    let mut parameters = links.flat_map(|link| link.split([';', ',']));
    parameters.any(|parameter| {
        parameter
            .replace(['"', ' '], "")
            .eq_ignore_ascii_case("rel=next")
    })
}
