//! Requests to the API, and what its replies allow one to conclude.

use std::{collections::BTreeSet, sync::Mutex, time::Duration};

use bytes::Bytes;
use http::{HeaderName, Method, Response, header};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::record::{self, Entry, Record};
use crate::{
    providers::{
        Error, Listing, Result, Setup,
        http::{Api, Key, MAX_PAGES, header_text},
    },
    runtime::lock,
};

const DEFAULT_ENDPOINT: &str = "https://api.cloud.dk/v1";
pub const SERVERS: &str = "cloudservers";
const PASSWORD_FIELD: &str = "initialRootPassword";
/// The longest wait for `order_lock`. It is well within the minute for which the planner searches
/// after an unanswered create.
const LONGEST_QUEUE: Duration = Duration::from_secs(15);
/// How many times a list is read before it counts as changing too fast.
const READINGS: u32 = 4;

pub struct Client {
    api: Api,
    /// After a 429, nothing is sent until then.
    paused_until: Mutex<Instant>,
    /// Held during a create or a delete, since the API can fail if they overlap.
    order_lock: tokio::sync::Mutex<()>,
}

pub struct NewServer<'a> {
    pub hostname: &'a str,
    pub label: &'a str,
    pub password: &'a str,
    pub package: &'a str,
    pub template: &'a str,
    pub location: &'a str,
}

/// One reading of a list, from its first page to its last.
#[derive(Default)]
struct Pass {
    items: Vec<Value>,
    pages: u32,
    requests: u32,
    /// How many entries the last page says that there are.
    total: Option<u64>,
}

impl Client {
    pub fn new(setup: &Setup) -> anyhow::Result<Self> {
        let environment = &setup.environment;
        let base = environment.base_url("CLOUDDK_API_ENDPOINT", DEFAULT_ENDPOINT)?;
        let key = Key {
            header: HeaderName::from_static("x-api-key"),
            prefix: "",
            credential: environment.credential("CLOUDDK_API_KEY")?,
        };
        Ok(Self {
            api: Api::new(setup, base, key)?,
            paused_until: Mutex::new(Instant::now()),
            order_lock: tokio::sync::Mutex::default(),
        })
    }

    pub async fn servers(&self) -> Result<Listing<Record>> {
        let Listing { items, cost, .. } = self.list(&[SERVERS]).await?;
        let items = items.iter().map(server).collect::<Result<_>>()?;
        Ok(Listing::whole(items, cost))
    }

    pub async fn server(&self, id: &str) -> Result<Option<Record>> {
        match self.call(Method::GET, &[SERVERS, id], &[], None).await {
            Ok(reply) => server(&json_of(&reply)?).map(Some),
            Err(Error::NotFound(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn has_unfinished_job(&self, id: &str) -> Result<bool> {
        let jobs = self.list(&[SERVERS, id, "logs"]).await?;
        Ok(jobs.items.iter().any(record::is_unfinished))
    }

    pub async fn entries(&self, path: &[&str]) -> Result<Vec<Entry>> {
        let list = self.list(path).await?;
        Ok(list.items.iter().filter_map(Entry::read).collect())
    }

    pub async fn create(&self, new: &NewServer<'_>) -> Result<Record> {
        let body = json!({
            "hostname": new.hostname,
            "label": new.label,
            PASSWORD_FIELD: new.password,
            "package": new.package,
            "template": new.template,
            "location": new.location,
        });
        let _guard = self.lock_orders().await?;
        let reply = self
            .call(Method::POST, &[SERVERS], &[], Some(&body))
            .await?;
        server(&json_of(&reply)?)
    }

    /// Returns the server as a fresh read then shows it.
    pub async fn update(&self, id: &str, hostname: &str, label: &str) -> Result<Record> {
        let body = json!({"hostname": hostname, "label": label});
        self.call(Method::PUT, &[SERVERS, id], &[], Some(&body))
            .await?;
        match self.server(id).await {
            Ok(Some(record)) => Ok(record),
            Ok(None) => Err(Error::NotFound(format!("the server {id} has gone"))),
            Err(error) => Err(Error::Unknown(error.to_string())),
        }
    }

    pub async fn delete(&self, id: &str) -> Result<()> {
        let _guard = self.lock_orders().await?;
        match self.call(Method::DELETE, &[SERVERS, id], &[], None).await {
            Ok(_) | Err(Error::NotFound(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn lock_orders(&self) -> Result<tokio::sync::MutexGuard<'_, ()>> {
        let order_lock = timeout(LONGEST_QUEUE, self.order_lock.lock()).await;
        order_lock
            .map_err(|_| Error::Busy("other servers are being created or deleted first".into()))
    }

    /// Reads a whole list. If an entry is removed between two pages, another is skipped, so a list
    /// of several pages counts only if two readings in a row agree.
    pub async fn list(&self, path: &[&str]) -> Result<Listing<Value>> {
        let (mut cost, mut last) = (0, None::<Vec<Value>>);
        let mut failure = changed();
        for _ in 0..READINGS {
            let pass = self.read_pages(path).await?;
            cost += pass.requests;
            let items = pass.items;
            if let Err(error) = check_entries(&items, pass.total) {
                (failure, last) = (error, None);
            } else if pass.pages <= 1 || last.is_some_and(|last| same_entries(&last, &items)) {
                return Ok(Listing::whole(items, cost));
            } else {
                (failure, last) = (changed(), Some(items));
            }
        }
        Err(failure)
    }

    pub async fn page(
        &self,
        path: &[&str],
        number: usize,
        size: usize,
    ) -> Result<(Vec<Value>, Response<Bytes>)> {
        let (size, number) = (size.to_string(), number.to_string());
        let query = [("per-page", &*size), ("page", &*number)];
        let reply = match self.call(Method::GET, path, &query, None).await {
            Err(Error::NotFound(text)) => return Err(incomplete(&text)),
            other => other?,
        };
        match json_of(&reply)? {
            Value::Array(page) => Ok((page, reply)),
            _ => Err(incomplete("the reply is not an array")),
        }
    }

    async fn read_pages(&self, path: &[&str]) -> Result<Pass> {
        let mut pass = Pass::default();
        let mut previous = Vec::new();
        for number in 1..=MAX_PAGES {
            let (page, reply) = self.page(path, number as usize, 1000).await?;
            pass.requests += 1;
            // Past its end, a list gives nothing, or its last page again.
            let past_end = page.is_empty() || same_entries(&page, &previous);
            if !past_end {
                pass.items.extend_from_slice(&page);
                pass.pages += 1;
            }
            let count = number_in(&reply, "x-pagination-page-count");
            if past_end && count.is_some_and(|count| count > u64::from(pass.pages.max(1))) {
                return Err(incomplete(&format!("page {number} is missing")));
            }
            if past_end || count.is_some_and(|count| count <= u64::from(number)) {
                pass.total = number_in(&reply, "x-pagination-total-count");
                return Ok(pass);
            }
            previous = page;
        }
        Err(incomplete(&format!("it has more than {MAX_PAGES} pages")))
    }

    async fn call(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Response<Bytes>> {
        let retry_in = *lock(&self.paused_until) - Instant::now();
        if !retry_in.is_zero() {
            return Err(Error::Throttled { retry_in });
        }
        let reply = self.api.send(method, path, query, body).await?;
        if reply.status().is_success() {
            return Ok(reply);
        }
        let password = body.and_then(|body| body[PASSWORD_FIELD].as_str());
        Err(self.refusal(&reply, password))
    }

    fn refusal(&self, reply: &Response<Bytes>, password: Option<&str>) -> Error {
        let status = reply.status();
        let body = json_of(reply).unwrap_or_default();
        // A failed validation may give an array, with one message for each field.
        let message = body.get("message").or(body[0].get("message"));
        let mut said = message.and_then(record::text).unwrap_or_default();
        if let Some(password) = password {
            said = said.replace(password, "[redacted]");
        }
        let text = match self.api.quote(&said) {
            said if said.is_empty() => format!("Cloud.dk answered {status}"),
            said => format!("Cloud.dk answered {status}: {said}"),
        };
        match status.as_u16() {
            400 if said.contains("not yet built") => Error::Busy(text),
            401 | 403 => Error::Denied(format!("{text} (check CLOUDDK_API_KEY)")),
            404 if message.is_some() => Error::NotFound(text),
            // Without the API's own body, a 404 may be a proxy's.
            404 | 408 => Error::Unknown(text),
            409 | 423 => Error::Busy(text),
            429 => {
                let seconds = number_in(reply, header::RETRY_AFTER.as_str()).unwrap_or(30);
                let retry_in = Duration::from_secs(seconds.clamp(1, 3600));
                *lock(&self.paused_until) = Instant::now() + retry_in;
                Error::Throttled { retry_in }
            }
            400..500 => Error::Rejected(text),
            _ => Error::Unknown(text),
        }
    }
}

fn server(value: &Value) -> Result<Record> {
    Record::read(value).ok_or_else(|| {
        Error::Unknown("Cloud.dk sent a server without an identifier or a hostname".into())
    })
}

fn json_of(reply: &Response<Bytes>) -> Result<Value> {
    serde_json::from_slice(reply.body())
        .map_err(|error| Error::Unknown(format!("Cloud.dk's reply is not JSON: {error}")))
}

pub fn number_in(reply: &Response<Bytes>, header: &str) -> Option<u64> {
    header_text(reply.headers(), header)?.parse().ok()
}

fn incomplete(why: &str) -> Error {
    Error::Unknown(format!("a list from Cloud.dk is incomplete: {why}"))
}

fn changed() -> Error {
    incomplete("it changed while it was being read")
}

/// An entry's identity, which stays the same when its other fields change.
fn key(entry: &Value) -> String {
    let id = entry.get("identifier").or(entry.get("id"));
    id.unwrap_or(entry).to_string()
}

pub fn same_entries(one: &[Value], other: &[Value]) -> bool {
    let keys = |entries: &[Value]| entries.iter().map(key).collect::<BTreeSet<_>>();
    keys(one) == keys(other)
}

fn check_entries(entries: &[Value], total: Option<u64>) -> Result<()> {
    let distinct = entries.iter().map(key).collect::<BTreeSet<_>>().len();
    if distinct != entries.len() {
        return Err(incomplete("an entry was listed twice"));
    }
    match total {
        Some(total) if total != distinct as u64 => Err(incomplete(&format!(
            "{distinct} of {total} entries were listed"
        ))),
        _ => Ok(()),
    }
}
