//! Records a provider's requests and replies, for the assumptions about headers and status codes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode};
use serde_json::Value;

use crate::{
    providers::{Result, budget::Report, http::Transport},
    runtime::lock,
};

const MOST_FIELDS: usize = 60;

pub struct Replies {
    transport: Arc<dyn Transport>,
    seen: Mutex<Seen>,
}

#[derive(Clone, Default)]
pub struct Seen {
    /// By method and status, such as `GET 200`.
    pub counts: BTreeMap<String, u32>,
    /// `None` if the last request got no reply.
    pub status: Option<StatusCode>,
    /// The headers of the last success.
    pub headers: HeaderMap,
    /// The headers of the last 429.
    pub refusal: Option<HeaderMap>,
    /// The last successful body that was not empty.
    body: Bytes,
}

impl Replies {
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self {
            transport,
            seen: Mutex::default(),
        }
    }

    pub fn seen(&self) -> Seen {
        lock(&self.seen).clone()
    }
}

impl Seen {
    pub fn succeeded(&self) -> bool {
        self.status.is_some_and(|status| status.is_success())
    }

    pub fn budget(&self) -> Report {
        Report::from_headers(&self.headers)
    }

    /// The last reply's fields and their types, with no value: enough to fix a decoder.
    pub fn shape(&self) -> String {
        let Ok(body) = serde_json::from_slice(&self.body) else {
            return "a reply is not JSON".into();
        };
        let mut fields = BTreeMap::new();
        collect_fields(&body, "", &mut fields);
        let fields = fields.into_iter().take(MOST_FIELDS);
        let fields =
            fields.map(|(name, types)| format!("{name} ({})", Vec::from_iter(types).join(" or ")));
        format!(
            "the last reply's fields are: {}",
            Vec::from_iter(fields).join(", ")
        )
    }
}

/// Descends into arrays only, since the keys of an inner object may be a user's, as those of labels
/// are.
fn collect_fields(
    value: &Value,
    path: &str,
    fields: &mut BTreeMap<String, BTreeSet<&'static str>>,
) {
    for item in value.as_array().into_iter().flatten() {
        collect_fields(item, path, fields);
    }
    let is_field = |name: &str| {
        name.len() <= 40
            && name
                .bytes()
                .all(|it| it.is_ascii_alphanumeric() || it == b'_')
    };
    let members = value.as_object().into_iter().flatten();
    for (name, value) in members.filter(|(name, _)| is_field(name)) {
        let kind = match value {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Object(_) => "object",
            Value::Array(_) => {
                collect_fields(value, &format!("{path}{name}[]."), fields);
                "array"
            }
        };
        fields
            .entry(format!("{path}{name}"))
            .or_default()
            .insert(kind);
    }
}

#[async_trait]
impl Transport for Replies {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let method = request.method().clone();
        lock(&self.seen).status = None;
        let outcome = self.transport.send(request).await;
        let mut seen = lock(&self.seen);
        seen.status = outcome.as_ref().ok().map(Response::status);
        let status = seen
            .status
            .as_ref()
            .map_or("unanswered", StatusCode::as_str);
        let kind = format!("{method} {status}");
        *seen.counts.entry(kind).or_default() += 1;
        match &outcome {
            Ok(reply) if reply.status().is_success() => {
                seen.headers = reply.headers().clone();
                if reply.body().trim_ascii() != b"[]" {
                    seen.body = reply.body().clone();
                }
            }
            Ok(reply) if reply.status() == StatusCode::TOO_MANY_REQUESTS => {
                seen.refusal = Some(reply.headers().clone());
            }
            _ => {}
        }
        outcome
    }
}
