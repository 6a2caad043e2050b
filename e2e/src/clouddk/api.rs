//! The HTTP side: routes, validation, paging and faults.

use std::convert::Infallible;
use std::time::Instant;

use axum::body::Body;
use axum::extract::{ConnectInfo, State};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, Uri, header};
use serde_json::{Value, json};

use super::account::{Account, entry};
use super::config::{LOCATIONS, TEMPLATES};
use super::{API_KEY, Config, Fault, LoggedRequest, PACKAGES, Paging, Shared};
use crate::http_server::Connection;

type Refusal = (u16, String);

pub(super) async fn answer(
    State(account): State<Shared>,
    ConnectInfo(connection): ConnectInfo<Connection>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let is_action = matches!(method, Method::POST | Method::DELETE);
    let reply = answer_at_once(&account, &connection, method, &uri, &headers, &body);
    if is_action {
        let until = account.lock().acting_until;
        tokio::time::sleep_until(until.into()).await;
    }
    reply
}

fn answer_at_once(
    account: &Shared,
    connection: &Connection,
    method: Method,
    uri: &Uri,
    headers: &HeaderMap,
    body: &[u8],
) -> Response {
    let parameter = |name: &str| {
        let mut pairs = url::form_urlencoded::parse(uri.query()?.as_bytes());
        pairs.find(|(key, _)| key == name)?.1.parse::<usize>().ok()
    };
    let request = LoggedRequest {
        method,
        path: uri.path().strip_prefix("/v1").unwrap_or("/").to_owned(),
        page: parameter("page").unwrap_or(1).max(1),
        body: serde_json::from_slice(body).unwrap_or_default(),
    };
    let mut account = account.lock();
    account.log.push(request.clone());
    let mut faults = account.faults.iter_mut().rev();
    let fault = faults.find_map(|(fault, matches)| matches(&request).then_some(*fault));
    let outcome = match fault {
        Some(Fault::Status(status)) => Err((status, format!("Cannot process {}", request.body))),
        Some(Fault::Html(status)) => return (code(status), "<html>Error</html>").into_response(),
        Some(Fault::EndlessBody) => {
            let chunk = Ok::<_, Infallible>(Bytes::from(" ".repeat(1 << 16)));
            return Body::from_stream(futures::stream::repeat(chunk)).into_response();
        }
        _ if headers.get("x-api-key").is_none_or(|key| key != API_KEY) => Err((
            401,
            "Your request was made with invalid credentials.".into(),
        )),
        _ => route(&mut account, &request),
    };
    if fault == Some(Fault::DropAfterActing) {
        connection.cut();
    }
    match outcome {
        Ok(Value::Array(all)) => {
            let size = parameter("per-page").unwrap_or(20);
            let skip = usize::from(fault == Some(Fault::SkipEntry));
            page(&account.config, &all, request.page, size, skip)
        }
        Ok(value) => reply(200, &value),
        Err((status, message)) => reply(status, &json!({"message": message, "status": status})),
    }
}

fn route(account: &mut Account, request: &LoggedRequest) -> Result<Value, Refusal> {
    let config = account.config.clone();
    let segments: Vec<_> = request.path.split('/').skip(1).collect();
    let missing = || (404, "Object not found".to_owned());
    if matches!(request.method, Method::POST | Method::DELETE) {
        if Instant::now() < account.acting_until {
            return Err((500, "Another action is in progress".into()));
        }
        account.acting_until = Instant::now() + config.action_time;
    }
    match (request.method.as_str(), segments.as_slice()) {
        ("GET", ["locations"]) => Ok(LOCATIONS.map(entry).into()),
        ("GET", ["templates"]) => Ok(TEMPLATES.map(entry).into()),
        ("GET", ["cloudservers", "get-packages"]) => Ok(PACKAGES.map(|(id, _)| entry(id)).into()),
        ("GET", ["cloudservers"]) => Ok(account
            .servers
            .iter()
            .filter(|server| !config.hides_ordered || server.password.is_none())
            .map(|server| server.to_json(&config))
            .collect()),
        ("POST", ["cloudservers"]) => create(account, &request.body),
        (method, ["cloudservers", id, rest @ ..]) => {
            let server = account.find(id).ok_or_else(missing)?;
            match (method, rest) {
                ("GET", []) => Ok(server.to_json(&config)),
                ("GET", ["logs"]) => Ok(json!([
                    {"id": 1, "action": "create", "status": "completed", "created_at": "2021-01-01 10:00:00"},
                    {"id": 2, "action": "start", "status": server.job, "created_at": "2021-01-01 10:01:00"},
                ])),
                ("PUT" | "DELETE", []) if matches!(server.job, "pending" | "running") => Err((
                    400,
                    "You cannot change a CloudServer that is not yet built".into(),
                )),
                ("PUT", []) => {
                    (server.hostname, server.label) = names(&config, &request.body)?;
                    Ok(server.to_json(&config))
                }
                ("DELETE", []) => {
                    server
                        .machine
                        .iter()
                        .for_each(|machine| machine.power_off());
                    account.servers.retain(|server| server.id != *id);
                    Ok(json!({}))
                }
                _ => Err(missing()),
            }
        }
        _ => Err(missing()),
    }
}

fn create(account: &mut Account, body: &Value) -> Result<Value, Refusal> {
    let config = account.config.clone();
    let (hostname, label) = names(&config, body)?;
    let location = field(body, "location", |id| LOCATIONS.contains(&id))?;
    let template = field(body, "template", |id| TEMPLATES.contains(&id))?;
    let package = field(body, "package", |id| {
        PACKAGES.iter().any(|(known, _)| *known == id)
    })?;
    let password = field(body, "initialRootPassword", |password| {
        password.starts_with(|c: char| c.is_ascii_alphabetic())
            && password.bytes().all(|byte| byte.is_ascii_alphanumeric())
            && (8..=64).contains(&password.len())
    })?;
    let server = account.build(&hostname, &password);
    (
        server.label,
        server.location,
        server.template,
        server.package,
    ) = (label, location, template, package);
    let mut reply = server.clone();
    reply.booted = false;
    Ok(reply.to_json(&config))
}

fn names(config: &Config, body: &Value) -> Result<(String, String), Refusal> {
    let hostname = field(body, "hostname", |name| {
        let valid = |part: &str| {
            (1..=63).contains(&part.len())
                && part.trim_matches('-') == part
                && part
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        name.split('.').all(valid)
    })?;
    let label = field(body, "label", |label| !label.is_empty())?;
    Ok((
        hostname,
        label.chars().take(config.max_label_length).collect(),
    ))
}

fn field(body: &Value, name: &str, valid: impl Fn(&str) -> bool) -> Result<String, Refusal> {
    let value = body[name].as_str().filter(|value| valid(value));
    value
        .map(String::from)
        .ok_or_else(|| (400, format!("{name} is invalid")))
}

fn page(config: &Config, all: &[Value], number: usize, size: usize, skip: usize) -> Response {
    let size = size.clamp(1, config.max_page_size);
    let count = all.len().div_ceil(size);
    let (number, size) = match config.paging {
        Paging::Headers | Paging::RepeatsLastPage => (number.min(count.max(1)), size),
        Paging::EmptyPastEnd => (number, size),
        Paging::OnlyFirstPage => (1, size),
        Paging::Ignored => (1, all.len()),
    };
    let entries = all.iter().skip((number - 1) * size).take(size).skip(skip);
    let mut reply = reply(200, &entries.cloned().collect());
    if config.paging == Paging::Headers {
        let headers = reply.headers_mut();
        headers.insert("x-pagination-page-count", count.into());
        headers.insert("x-pagination-total-count", all.len().into());
    }
    reply
}

fn reply(status: u16, body: &Value) -> Response {
    let json = [(header::CONTENT_TYPE, "application/json")];
    (code(status), json, body.to_string()).into_response()
}

fn code(status: u16) -> StatusCode {
    StatusCode::from_u16(status).expect("an HTTP status")
}
