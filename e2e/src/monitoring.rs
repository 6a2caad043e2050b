//! Mooring's metrics, and the chart's alerts and panels on them.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::bed::{Bed, Provider};
use crate::control_plane::fields::{items, text};
use crate::control_plane::fixtures;
use crate::mooring::Mooring;
use crate::scratch::Scratch;
use crate::wait::eventually;
use crate::{process, repository_path};

/// Longer than any alert waits.
const MINUTES: u32 = 70;

/// The value of each series, by its name and labels.
pub struct Scrape(BTreeMap<String, f64>);

impl Scrape {
    pub async fn of(mooring: &Mooring) -> Result<Self> {
        let (_, page) = mooring.get("/metrics").await?;
        let samples = page.lines().filter(|it| !it.starts_with('#')).map(|line| {
            let (series, value) = line.rsplit_once(' ').context("a line with no value")?;
            Ok((series.to_owned(), value.parse()?))
        });
        Ok(Self(samples.collect::<Result<_>>()?))
    }

    /// Of the series of `mooring_NAME` that have these label values. `None` if there is none.
    pub fn sum(&self, name: &str, values: &[&str]) -> Option<f64> {
        let matching = self.0.iter().filter(|(series, _)| {
            series.split('{').next() == Some(&format!("mooring_{name}"))
                && values.iter().all(|it| series.contains(&format!("={it:?}")))
        });
        matching.map(|(_, value)| *value).reduce(|a, b| a + b)
    }

    /// Fails unless promtool has these alerts fire when the gauges stay as they are, and the
    /// counters grow each minute as they have since `before`.
    async fn fires(&self, before: &Self, alerts: &[&str]) -> Result<()> {
        let series = self.0.iter().map(|(series, value)| {
            let is_counter = series
                .split('{')
                .next()
                .is_some_and(|it| it.ends_with("_total"));
            let gain = value - before.0.get(series).unwrap_or(&0.0);
            let step = if is_counter { gain.max(0.0) } else { 0.0 };
            json!({"series": series, "values": format!("{value}+{step}x{MINUTES}")})
        });
        let checks = alerts.iter().map(|alert| {
            json!({
                "expr": format!("group(ALERTS{{alertname={alert:?}, alertstate=\"firing\"}})"),
                "eval_time": format!("{MINUTES}m"),
                "exp_samples": [{"labels": "{}", "value": 1}],
            })
        });
        let test = json!({
            "rule_files": [repository_path("charts/mooring/alerts.yaml")],
            "tests": [{
                "interval": "1m",
                "input_series": Vec::from_iter(series),
                "promql_expr_test": Vec::from_iter(checks),
            }],
        });
        let scratch = Scratch::in_memory("promtool");
        let mut promtool = Command::new("promtool");
        promtool
            .args(["test", "rules"])
            .arg(scratch.write("test.yaml", test.to_string()));
        let output = process::run(promtool, b"").await;
        ensure!(output.code == Some(0), "{output:?}");
        Ok(())
    }
}

impl Mooring {
    /// Waits until [`Scrape::sum`] gives this.
    pub async fn shows(&self, name: &str, values: &[&str], expected: usize) {
        eventually(&format!("{name} {values:?} to be {expected}"), async || {
            let seen = Scrape::of(self).await?.sum(name, values);
            ensure!(seen == Some(expected as f64), "{seen:?}");
            Ok(())
        })
        .await;
    }

    /// Waits for a scrape on which these alerts fire. Counters are compared with `before`.
    pub async fn alerts_since(&self, before: &Scrape, alerts: &[&str]) {
        let fire = async || Scrape::of(self).await?.fires(before, alerts).await;
        eventually(&format!("{alerts:?} to fire"), fire).await;
    }

    pub async fn alerts(&self, alerts: &[&str]) {
        self.alerts_since(&Scrape(BTreeMap::new()), alerts).await;
    }
}

impl<P: Provider> Bed<P> {
    /// Spoils a Service of the default namespace whose backends are up, until its balancer is an
    /// orphan. Each alert about balancers must fire on the way.
    pub async fn provoke_alerts_about_balancers(&mut self, name: &str) {
        let mut broken = fixtures::service("broken", &[80]);
        broken["metadata"]["annotations"] = json!({"mooring.dev/max-nodes": "many"});
        self.apply(&broken).await;
        let mut live = self.admin.get("svc", name).await["spec"]["ports"][0].take();
        live["name"] = "live".into();
        let dead = json!({"name": "dead", "port": 8089});
        let ports = json!({"spec": {"ports": [live, dead]}});
        let service = self.admin.patch("svc", name, &ports).await;
        self.mooring
            .alerts(&[
                "MooringListenerHasNoHealthyBackend",
                "MooringBalancerDegraded",
                "MooringBalancersStalled",
                "MooringBalancersNotReady",
                "MooringBalancersOutOfSync",
            ])
            .await;
        let ports = json!({"spec": {"ports": [service["spec"]["ports"][1]]}});
        self.admin.patch("svc", name, &ports).await;
        self.mooring
            .alerts(&["MooringBalancerHasNoHealthyBackend"])
            .await;
        self.orphan(name).await;
        self.mooring.alerts(&["MooringOrphanedBalancers"]).await;
    }

    /// Removes a Service and its mirror while Mooring is stopped.
    pub async fn orphan(&mut self, name: &str) {
        self.mooring.stop().await;
        for kind in ["svc", "l4b"] {
            (self
                .admin
                .patch(kind, name, &json!({"metadata": {"finalizers": null}})))
            .await;
            self.remove(kind, name).await;
        }
        self.mooring.start().await;
    }
}

/// The dashboard, with its variables filled in as Grafana does it.
pub fn filled(file: &str, namespace: &str, name: &str) -> Value {
    let filled = file
        .replace("$namespace", namespace)
        .replace("$name", name)
        .replace("$__rate_interval", "5m");
    serde_json::from_str(&filled).expect("JSON")
}

/// The dashboard's queries that only `hosts` has data for, and the others.
pub fn queries(dashboard: &Value) -> (Vec<&Value>, Vec<&Value>) {
    let targets = (items(&dashboard["panels"]).iter()).flat_map(|it| items(&it["targets"]));
    let words = ["_host_", "_pool_", "_connections", "_bytes_"];
    targets.partition(|it| words.iter().any(|word| text(&it["expr"]).contains(word)))
}
