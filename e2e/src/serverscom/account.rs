//! The account's state, and the way of a request through it: token, rate limit, faults, endpoint.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{Method, Request};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimePrinter;
use tokio::time::Instant;

use super::balancer::Balancer;
use super::listing::Listing;
use super::rate_limit::Window;
use super::reply::{Refusal, Reply, set_header};
use super::servers::Servers;
use super::{Config, Fault, LoggedRequest, Outcome, When};

pub struct Account {
    pub config: Config,
    pub rng: fastrand::Rng,
    pub started: Instant,
    pub now: Instant,
    pub servers: Servers,
    /// Oldest first, as the list shows them.
    pub balancers: Vec<Balancer>,
    /// By IP address; any other upstream is `online`.
    pub upstream_statuses: BTreeMap<String, String>,
    /// New balancers start out held.
    pub hold_new_balancers: bool,
    pub window: Window,
    pub script: Vec<(When, Fault)>,
    pub log: Vec<LoggedRequest>,
}

impl Account {
    pub fn new(config: Config) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(config.seed),
            config,
            started: Instant::now(),
            now: Instant::now(),
            servers: Servers::default(),
            balancers: Vec::new(),
            upstream_statuses: BTreeMap::new(),
            hold_new_balancers: false,
            window: Window::default(),
            script: Vec::new(),
            log: Vec::new(),
        }
    }

    pub fn advance(&mut self, now: Instant) {
        self.now = now;
        self.window.advance(now, &self.config);
        self.balancers.retain_mut(|balancer| balancer.advance(now));
    }

    pub fn timestamp(&self, at: Instant) -> Timestamp {
        self.config.epoch + at.duration_since(self.started)
    }

    pub fn new_id(&mut self) -> String {
        (0..8).map(|_| self.rng.alphanumeric()).collect()
    }

    pub fn answer(&mut self, request: &Request<Bytes>, entry: &mut LoggedRequest) -> Outcome {
        let authorized = self.config.tokens.contains(&entry.token);
        let mut outcome = if !authorized {
            Outcome::Reply(Refusal::Status(401).into_reply())
        } else if self.window.admit(self.now, &self.config) {
            self.answer_admitted(request, entry)
        } else {
            Outcome::Reply(self.over_the_limit())
        };
        // An HTML page comes from a proxy, which knows none of the API's headers.
        if let Outcome::Reply(reply) | Outcome::Delayed(_, reply) | Outcome::Endless(reply) =
            &mut outcome
            && !matches!(entry.fault, Some(Fault::Html(_)))
        {
            let date =
                DateTimePrinter::new().timestamp_to_rfc9110_string(&self.timestamp(self.now));
            set_header(reply, "date", date.expect("a date in range"));
            set_header(reply, "x-correlation-id", &entry.correlation_id);
            if authorized {
                self.set_limit_headers(reply);
            }
        }
        match outcome {
            Outcome::Reply(reply) if !self.config.latency.is_zero() => {
                Outcome::Delayed(self.config.latency, reply)
            }
            other => other,
        }
    }

    fn answer_admitted(&mut self, request: &Request<Bytes>, entry: &mut LoggedRequest) -> Outcome {
        let mut listing = Listing::new(request);
        entry.fault = self.pick_fault(entry, listing.page_number().unwrap_or(1));
        listing.fault = entry.fault;
        listing.chance = self.rng.u16(..).into();
        let mut act = || {
            let result = self.route(request, &listing);
            entry.acted = result.is_ok();
            if entry.acted && entry.method == Method::POST {
                entry.created = self.balancers.last().map(|balancer| balancer.id.clone());
            }
            result.unwrap_or_else(Refusal::into_reply)
        };
        match listing.fault {
            Some(fault) => fault.apply(act),
            None => Outcome::Reply(act()),
        }
    }

    fn pick_fault(&mut self, entry: &LoggedRequest, page: usize) -> Option<Fault> {
        let scripted = self.script.iter_mut().find_map(|(when, fault)| {
            when.strikes(&entry.method, &entry.path, page)
                .then_some(*fault)
        });
        scripted.or_else(|| {
            (self.rng.f64() < self.config.random_fault_rate)
                .then(|| Fault::random(&mut self.rng, &entry.method))
        })
    }

    fn route(&mut self, request: &Request<Bytes>, listing: &Listing) -> Result<Reply, Refusal> {
        let path = request
            .uri()
            .path()
            .strip_prefix("/v1/")
            .ok_or(Refusal::Status(404))?;
        let segments: Vec<_> = path.split('/').collect();
        match (request.method().as_str(), segments.as_slice()) {
            ("GET", ["locations"]) => self.servers.list_locations(listing),
            ("GET", ["hosts"]) => self.servers.list_hosts(listing),
            ("GET", ["hosts", collection, id]) => self.servers.get_host(collection, id),
            ("GET", ["cloud_computing", "instances"]) => self.servers.list_instances(listing),
            ("GET", ["cloud_computing", "instances", id]) => self.servers.get_instance(id),
            ("GET", ["kubernetes_clusters"]) => self.servers.list_clusters(listing),
            ("GET", ["kubernetes_clusters", id]) => self.servers.get_cluster(id),
            ("GET", ["kubernetes_clusters", cluster, "nodes"]) => {
                self.servers.list_cluster_nodes(cluster, listing)
            }
            ("GET", ["kubernetes_clusters", cluster, "nodes", id]) => {
                self.servers.get_cluster_node(cluster, id)
            }
            ("GET", ["load_balancers"]) => self.list_balancers(listing),
            ("POST", ["load_balancers", "l4"]) => self.create_balancer(request),
            ("GET", ["load_balancers", "l4", id]) => self.get_balancer(id),
            ("PUT", ["load_balancers", "l4", id]) => self.update_balancer(id, request),
            ("DELETE", ["load_balancers", "l4", id]) => self.delete_balancer(id),
            _ => Err(Refusal::Status(404)),
        }
    }

    fn over_the_limit(&self) -> Reply {
        let mut reply = Refusal::Status(429).into_reply();
        if !self.config.unknowns.omit_retry_after {
            let wait = self.window.reopens(self.now, &self.config) - self.now;
            set_header(&mut reply, "retry-after", wait.as_millis().div_ceil(1000));
        }
        reply
    }

    fn set_limit_headers(&self, reply: &mut Reply) {
        let reset = self.timestamp(self.window.reset(self.now, &self.config));
        let reset = if self.config.unknowns.reset_in_milliseconds {
            reset.as_millisecond()
        } else {
            reset.as_second()
        };
        set_header(reply, "x-ratelimit-limit", self.config.rate_limit);
        set_header(
            reply,
            "x-ratelimit-remaining",
            self.window.remaining(&self.config),
        );
        set_header(reply, "x-ratelimit-reset", reset);
    }
}
