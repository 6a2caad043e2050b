//! The Prometheus metrics. Their names and labels are a public interface.

mod census;
mod figures;

use std::{
    fmt,
    sync::{LazyLock, Mutex, OnceLock},
    time::Duration,
};

use prometheus_client::{
    encoding::{EncodeMetric, text::encode},
    metrics::{
        MetricType,
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

pub use census::Census;

use super::lock;
use census::CensusGauges;
use figures::{HostGauges, TrafficGauges};

type Labels = Vec<(&'static str, String)>;

pub fn metrics() -> &'static Metrics {
    static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);
    &METRICS
}

pub struct Metrics {
    registry: Mutex<Registry>,
    census: OnceLock<Box<dyn Fn() -> Census + Send + Sync>>,
    /// The name, type and help of each.
    catalogue: Vec<(&'static str, MetricType, &'static str)>,
    leader: Gauge,
    reconciles: Family<Labels, Counter>,
    reconcile_seconds: Family<Labels, Histogram, fn() -> Histogram>,
    cloud_requests: Family<Labels, Counter>,
    budget: Family<Labels, Gauge>,
    time_to_address: Histogram,
    counted: CensusGauges,
}

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::with_prefix("mooring");
        let mut catalogue = Vec::new();
        macro_rules! metric {
            ($name:literal, $help:literal) => {
                metric!($name, $help, Family::default())
            };
            ($name:literal, $help:literal, $metric:expr) => {{
                let metric = $metric;
                catalogue.push(($name, EncodeMetric::metric_type(&metric), $help));
                registry.register($name, $help, Clone::clone(&metric));
                metric
            }};
        }
        let reconcile_buckets: fn() -> Histogram =
            || Histogram::new(exponential_buckets(0.005, 4.0, 8));
        Self {
            leader: metric!(
                "leader",
                "1 while this process runs the controllers",
                Gauge::default()
            ),
            reconciles: metric!(
                "reconciles",
                "Reconciles, by `controller` and `result` (ok or error)"
            ),
            reconcile_seconds: metric!(
                "reconcile_duration_seconds",
                "How long reconciles take, by `controller`",
                Family::new_with_constructor(reconcile_buckets)
            ),
            cloud_requests: metric!(
                "cloud_requests",
                "Requests to the cloud's API, by `method` and `code` (none without a reply)"
            ),
            budget: metric!(
                "cloud_budget_requests",
                "The account's request budget as the cloud last reported it, by `kind` (limit or remaining)"
            ),
            time_to_address: metric!(
                "time_to_address_seconds",
                "From the creation of a balancer to the publication of its address",
                Histogram::new(exponential_buckets(1.0, 2.0, 11))
            ),
            counted: CensusGauges {
                balancers: metric!(
                    "balancers",
                    "L4Balancers, by `condition` and `status` (true, false or unknown)"
                ),
                info: metric!(
                    "balancer_info",
                    "1 for each balancer, by `namespace` and `name`, with its `id`, `address` (several are joined by commas) and `location`"
                ),
                condition: metric!(
                    "balancer_condition",
                    "1 if a condition of a balancer is true, and else 0, by `namespace`, `name` and `condition` (Accepted, Ready, Synced, Degraded or Stalled); Ready is absent while the reason is HandedOver"
                ),
                reason: metric!(
                    "balancer_reason",
                    "1 for each balancer, by `namespace` and `name`, with the `reason` that kubectl shows (Unknown until it has one)"
                ),
                backends: metric!(
                    "balancer_backends",
                    "Backends of each balancer, by `namespace` and `name`"
                ),
                healthy_backends: metric!(
                    "balancer_healthy_backends",
                    "Backends that passed their last known check, by `namespace` and `name`"
                ),
                listener_backends: metric!(
                    "listener_backends",
                    "Backends of each listener, by the balancer's `namespace` and `name`, and by `port`, `protocol` and `service`"
                ),
                listener_healthy_backends: metric!(
                    "listener_healthy_backends",
                    "Backends of each listener that passed their last known check, by the same labels; absent until each has been checked"
                ),
                traffic: TrafficGauges {
                    limit: metric!(
                        "balancer_connection_limit",
                        "The connection limit in effect, by `namespace` and `name`"
                    ),
                    open: metric!(
                        "listener_connections",
                        "Where HAProxy runs: open TCP connections, by the labels of `mooring_listener_backends`"
                    ),
                    connections: metric!(
                        "listener_connections",
                        "New TCP connections, those that then failed included, and on `hosts` new UDP flows, by the same labels"
                    ),
                    received: metric!(
                        "listener_received_bytes",
                        "Payload from clients, or under direct forwarding their whole packets, by the same labels"
                    ),
                    sent: metric!(
                        "listener_sent_bytes",
                        "Payload to clients, by the same labels. It is absent under direct forwarding"
                    ),
                    failed: metric!(
                        "listener_failed_connections",
                        "TCP connections that were refused or broken, by the same labels and `cause`: source_ranges, no_backend (none could be reached) or backend_reset"
                    ),
                },
                hosts: HostGauges {
                    active: metric!(
                        "host_active",
                        "On `hosts`: 1 if the `host` is seen to have the addresses"
                    ),
                    reachable: metric!("host_reachable", "1 if the `host` answers over SSH"),
                    current: metric!("host_current", "1 if the `host` runs the latest change"),
                    can_take_over: metric!(
                        "host_can_take_over",
                        "1 if the `host` is fit to serve, whether it is active or not"
                    ),
                    standby: metric!(
                        "host_standby",
                        "1 if `mooring hosts standby` is in effect on the `host`"
                    ),
                    pending_updates: metric!(
                        "host_update_pending",
                        "1 while an installed update is not in effect, by `host` and what it `waits_for` (failover or reboot)"
                    ),
                    fail_overs: metric!("host_failovers", "Changes of the active host"),
                    pool_addresses: metric!(
                        "pool_addresses",
                        "On `hosts`: addresses by `pool`, `family` and `state`: used, reserved, foreign (something other than a balancer has them) or free"
                    ),
                },
                unattached: metric!(
                    "unattached_balancers",
                    "Balancers of this cluster that no object owns, by `state` (retained, orphaned, or waiting to be inherited)"
                ),
            },
            registry: Mutex::new(registry),
            census: OnceLock::new(),
            catalogue,
        }
    }

    pub fn set_leader(&self, leading: bool) {
        self.leader.set(leading.into());
    }

    pub fn count_reconcile(&self, controller: &str, ok: bool, took: Duration) {
        let mut labels = vec![("controller", controller.to_owned())];
        self.reconcile_seconds
            .get_or_create(&labels)
            .observe(took.as_secs_f64());
        labels.push(("result", if ok { "ok" } else { "error" }.into()));
        self.reconciles.get_or_create(&labels).inc();
    }

    pub fn count_cloud_request(&self, method: &str, status: Option<u16>) {
        let code = status.map_or_else(|| "none".into(), |status| status.to_string());
        self.cloud_requests
            .get_or_create(&vec![("method", method.into()), ("code", code)])
            .inc();
    }

    pub fn set_budget(&self, limit: u32, remaining: u32) {
        for (kind, value) in [("limit", limit), ("remaining", remaining)] {
            self.budget
                .get_or_create(&vec![("kind", kind.into())])
                .set(value.into());
        }
    }

    pub fn observe_time_to_address(&self, took: Duration) {
        self.time_to_address.observe(took.as_secs_f64());
    }

    pub fn take_census_with(&self, take: impl Fn() -> Census + Send + Sync + 'static) {
        self.census.get_or_init(|| Box::new(take));
    }

    pub fn markdown_table(&self) -> String {
        let row = |(name, kind, help): &(&str, MetricType, &str)| {
            let suffix = if matches!(kind, MetricType::Counter) {
                "_total"
            } else {
                ""
            };
            format!(
                "| `mooring_{name}{suffix}` | {} | {help}. |\n",
                kind.as_str()
            )
        };
        format!(
            "| Metric | Type | Meaning |\n|---|---|---|\n{}",
            self.catalogue.iter().map(row).collect::<String>()
        )
    }

    /// Renders Prometheus's text format. OpenMetrics would not do: it names a counter without its
    /// `_total`, so `listener_connections` and `listener_connections_total` would clash.
    pub fn render(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        let registry = lock(&self.registry);
        if let Some(take) = self.census.get() {
            self.counted.set(&take());
        }
        encode(&mut text, &registry)?;
        Ok(with_counter_suffixes(&text))
    }
}

/// Adds `_total` to each counter's `# HELP` and `# TYPE` lines, which come in that order.
fn with_counter_suffixes(open_metrics: &str) -> String {
    let (mut text, mut lines) = (String::new(), open_metrics.lines().peekable());
    while let Some(line) = lines.next() {
        let counter = [Some(line), lines.peek().copied()].into_iter().flatten();
        let mut counter =
            counter.filter_map(|it| it.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
        match counter.next() {
            Some(name) => text += &line.replacen(name, &format!("{name}_total"), 1),
            None => text += line,
        }
        text.push('\n');
    }
    text
}
