//! A proxy in front of the API server that records writes and fails on demand.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{ConnectInfo, Request, State};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http::{Method, header};
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::kubeconfig;
use crate::http_server::{Connection, HttpServer};
use crate::net::free_port;
use crate::scratch::Scratch;
use crate::wait::DEADLINE;

/// A request other than GET that reached the API server.
#[derive(Clone, Debug)]
pub struct Write {
    pub at: Instant,
    pub method: Method,
    pub path: String,
    pub body: Value,
    pub status: u16,
}

#[derive(Default)]
struct Faults {
    stall_requests: bool,
    stall_writes: bool,
    stall_watches: bool,
    expire_watches: bool,
    list_delays: BTreeMap<String, Duration>,
}

#[derive(Default)]
struct Shared {
    faults: watch::Sender<Faults>,
    writes: Mutex<Vec<Write>>,
    write_stalled: Notify,
}

/// Takes plain HTTP, and passes it on as the user of the kubeconfig that it was started with.
pub struct FaultProxy {
    server: Option<HttpServer>,
    port: u16,
    upstream: kube::Config,
    shared: Arc<Shared>,
    scratch: Scratch,
}

impl FaultProxy {
    pub async fn start(upstream_kubeconfig: &Path) -> Self {
        let mut proxy = Self {
            server: None,
            port: free_port(),
            upstream: kubeconfig::load(upstream_kubeconfig)
                .await
                .expect("load the kubeconfig"),
            shared: Arc::default(),
            scratch: Scratch::new("proxy"),
        };
        let cluster = json!({"server": format!("http://127.0.0.1:{}", proxy.port)});
        proxy
            .scratch
            .write("kubeconfig", kubeconfig::render(&cluster, &json!({})));
        proxy.refuse_connections(false);
        proxy
    }

    /// Leads through this proxy.
    pub fn kubeconfig(&self) -> PathBuf {
        self.scratch.join("kubeconfig")
    }

    /// Closes the port, and every open connection.
    pub fn refuse_connections(&mut self, refuse: bool) {
        if refuse {
            self.server = None;
        } else if self.server.is_none() {
            let listener =
                TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).expect("the proxy's port");
            let (upstream, shared) = (self.upstream.clone(), self.shared.clone());
            self.server = Some(HttpServer::start(listener, move || {
                let client = kube::Client::try_from(upstream).expect("a Kubernetes client");
                Router::new().fallback(relay).with_state((client, shared))
            }));
        }
    }

    /// Holds every new request unanswered, as a network that loses packets does.
    pub fn stall_requests(&self, stall: bool) {
        self.shared
            .faults
            .send_modify(|faults| faults.stall_requests = stall);
    }

    /// Holds every new write back until this is switched off.
    pub fn stall_writes(&self, stall: bool) {
        self.shared
            .faults
            .send_modify(|faults| faults.stall_writes = stall);
    }

    /// Waits until a write is held back.
    pub async fn write_stalled(&self) {
        tokio::time::timeout(DEADLINE, self.shared.write_stalled.notified())
            .await
            .expect("a write to stall");
    }

    /// Watches stay open and deliver nothing, not even their end, until this is switched off.
    pub fn stall_watches(&self, stall: bool) {
        self.shared
            .faults
            .send_modify(|faults| faults.stall_watches = stall);
    }

    /// Ends open watches, and answers new ones with 410 Gone.
    pub fn expire_watches(&self, expire: bool) {
        self.shared
            .faults
            .send_modify(|faults| faults.expire_watches = expire);
    }

    /// Delays each later list of a resource such as `nodes`.
    pub fn delay_lists(&self, resource: &str, delay: Duration) {
        self.shared.faults.send_modify(|faults| {
            faults.list_delays.insert(resource.to_owned(), delay);
        });
    }

    pub fn writes(&self) -> Vec<Write> {
        self.shared.writes.lock().expect("the write log").clone()
    }

    pub fn clear_writes(&self) {
        self.shared.writes.lock().expect("the write log").clear();
    }
}

async fn relay(
    State((client, shared)): State<(kube::Client, Arc<Shared>)>,
    ConnectInfo(connection): ConnectInfo<Connection>,
    request: Request,
) -> Response {
    forward(client, &shared, request).await.unwrap_or_else(|_| {
        // An API server that is down sends no reply either.
        connection.cut();
        Response::default()
    })
}

async fn forward(
    client: kube::Client,
    shared: &Shared,
    request: Request,
) -> anyhow::Result<Response> {
    let (mut head, body) = request.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await?;
    let (method, path) = (head.method.clone(), head.uri.path().to_owned());
    let query = head.uri.query().unwrap_or_default();
    let is_watch = query.split('&').any(|pair| pair == "watch=true");
    let is_list = method == Method::GET && !is_watch;

    let mut faults = shared.faults.subscribe();
    faults.wait_for(|faults| !faults.stall_requests).await?;
    if method != Method::GET && faults.borrow().stall_writes {
        shared.write_stalled.notify_one();
        faults.wait_for(|faults| !faults.stall_writes).await?;
    }
    let resource = path.rsplit('/').next().unwrap_or_default();
    let delay = faults.borrow().list_delays.get(resource).copied();
    if let Some(delay) = delay.filter(|_| is_list) {
        tokio::time::sleep(delay).await;
    }
    if is_watch && faults.borrow().expire_watches {
        return Ok(expired());
    }

    head.headers.remove(header::HOST);
    head.extensions.clear();
    let response = client
        .send(http::Request::from_parts(head, body.clone().into()))
        .await?;
    if method != Method::GET {
        shared.writes.lock().expect("the write log").push(Write {
            at: Instant::now(),
            method,
            path,
            body: serde_json::from_slice(&body).unwrap_or_default(),
            status: response.status().as_u16(),
        });
    }
    let response = response.map(Body::new);
    Ok(if is_watch {
        response.map(|events| gate(events, faults))
    } else {
        response
    })
}

/// Passes a watch's events on while no fault says otherwise.
fn gate(events: Body, faults: watch::Receiver<Faults>) -> Body {
    let mut expiry = faults.clone();
    let expired = async move {
        let _ = expiry.wait_for(|faults| faults.expire_watches).await;
    };
    let gated = futures::stream::unfold(
        (events.into_data_stream(), faults),
        async |(mut events, mut faults)| {
            let chunk = events.next().await;
            faults.wait_for(|faults| !faults.stall_watches).await.ok()?;
            Some((chunk?, (events, faults)))
        },
    );
    Body::from_stream(gated.take_until(expired))
}

/// The API server reports an expired watch inside a 200 reply.
fn expired() -> Response {
    let event = json!({"type": "ERROR", "object": {
        "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
        "message": "too old resource version", "reason": "Expired", "code": 410,
    }});
    (
        [(header::CONTENT_TYPE, "application/json")],
        format!("{event}\n"),
    )
        .into_response()
}
