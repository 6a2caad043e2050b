//! The Prometheus metrics. Their names and labels are a public interface.

mod census;

use std::{
    fmt,
    net::IpAddr,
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
    pending_updates: Family<Labels, Gauge>,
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
            pending_updates: metric!(
                "host_update_pending",
                "On `hosts`: 1 while an installed update is not in effect, by `host` and what it `waits_for` (failover or reboot)"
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
                unattached: metric!(
                    "unattached_balancers",
                    "Billed balancers of this cluster that no object owns, by `state` (retained, orphaned, or waiting to be inherited)"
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

    pub fn set_pending_updates(&self, pending: impl Iterator<Item = (IpAddr, &'static str)>) {
        self.pending_updates.clear();
        for (host, event) in pending {
            let labels = vec![("host", host.to_string()), ("waits_for", event.into())];
            self.pending_updates.get_or_create(&labels).set(1);
        }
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

    /// In the OpenMetrics text format.
    pub fn render(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        let registry = lock(&self.registry);
        if let Some(take) = self.census.get() {
            self.counted.set(&take());
        }
        encode(&mut text, &registry)?;
        Ok(text)
    }
}
