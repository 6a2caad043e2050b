//! The metrics, and the chart's alerts and dashboard, on a real Prometheus that scrapes Mooring.

use anyhow::ensure;
use mooring_e2e::bed::{Bed, Serving};
use mooring_e2e::control_plane::fields::{items, text};
use mooring_e2e::control_plane::fixtures;
use mooring_e2e::monitoring::{Scrape, filled, queries};
use mooring_e2e::prometheus::Prometheus;
use mooring_e2e::serverscom::{Fault, Server, When};
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use crate::MOORING;
use crate::chart::{of_kind, render};

const DEAD_TARGET: &str = "10.9.0.1";

struct Watched {
    prometheus: Prometheus,
    bed: Bed<Server>,
    edge: Serving,
}

impl Watched {
    /// Of the two listeners of `shop/edge`, one is healthy. `default/broken` has a bad setting.
    async fn start() -> Self {
        let bed = Bed::serverscom(MOORING)
            .nodes(&["node-1", "node-2"])
            .flag("trusted-namespaces", "shop")
            .cloud(|cloud| cloud.set_upstream_status(DEAD_TARGET, "offline"))
            .start()
            .await;
        let chart = render("prometheusRule.enabled=true").await;
        let rules = &of_kind(&chart, "PrometheusRule")["spec"];
        let prometheus = Prometheus::start(&bed.mooring.address(), rules).await;

        let mut broken = fixtures::service("broken", &[80]);
        broken["metadata"]["annotations"] = json!({"mooring.dev/max-nodes": "many"});
        bed.apply(&broken).await;
        let mut web = fixtures::service("shop/web", &[80]);
        web["spec"]["type"] = "NodePort".into();
        web["spec"]["selector"] = Value::Null;
        bed.apply(&web).await;
        let listeners = json!({"listeners": [
            {"port": 80, "protocol": "TCP", "service": {"name": "web", "port": 80}},
            {"port": 5432, "protocol": "TCP", "targets": [{"address": DEAD_TARGET, "port": 5432}]},
        ]});
        let edge = fixtures::l4balancer("shop/edge", listeners);
        Self {
            edge: bed.provision(&edge).await,
            prometheus,
            bed,
        }
    }

    /// Waits until the query gives exactly these values.
    async fn shows(&self, query: &str, values: &[&str]) {
        eventually(query, async || {
            let samples = self.prometheus.query(query).await?;
            let seen: Vec<_> = samples.iter().map(|it| text(&it["value"][1])).collect();
            ensure!(seen == values, "{samples:?}");
            Ok(())
        })
        .await;
    }
}

#[tokio::test]
async fn each_balancer_shows_its_readiness_reason_address_and_health_by_listener() {
    let watched = Watched::start().await;
    let Serving { id, address } = &watched.edge;
    let info = format!("id='{id}', address='{address}', location!=''");
    let (edge, broken) = ("namespace='shop', name='edge'", "name='broken'");
    let web = "port='80', protocol='TCP', service='web'";
    for (metric, balancer, labels, value) in [
        ("balancer_info", edge, &*info, "1"),
        ("balancer_condition", edge, "condition='Ready'", "1"),
        ("balancer_reason", edge, "reason='BackendsDown'", "1"),
        ("listener_backends", edge, web, "2"),
        ("listener_healthy_backends", edge, web, "2"),
        ("listener_backends", edge, "port='5432'", "1"),
        ("listener_healthy_backends", edge, "port='5432'", "0"),
        ("balancer_info", broken, "id='', address=''", "1"),
        ("balancer_condition", broken, "condition='Ready'", "0"),
        ("balancer_reason", broken, "reason='InvalidSetting'", "1"),
    ] {
        let query = format!("mooring_{metric}{{{balancer}, {labels}}}");
        watched.shows(&query, &[value]).await;
    }
}

#[tokio::test]
async fn a_series_goes_with_its_reason_its_listener_and_its_object() {
    let watched = Watched::start().await;
    let listener = "{job='mooring', name='edge', port='5432'}";
    watched.shows(&format!("count({listener})"), &["2"]).await;
    let mut spec = watched.bed.admin.get("l4b", "shop/edge").await["spec"].take();
    spec["listeners"].as_array_mut().unwrap().pop();
    let patch = json!({"spec": spec});
    watched.bed.admin.patch("l4b", "shop/edge", &patch).await;
    watched.shows(listener, &[]).await;
    let reasons = "mooring_balancer_reason{name='edge'}";
    let serving = "mooring_balancer_reason{name='edge', reason='Serving'}";
    watched.shows(serving, &["1"]).await;
    watched.shows(reasons, &["1"]).await;

    watched.bed.remove("l4b", "shop/edge").await;
    watched.shows("{job='mooring', name='edge'}", &[]).await;
    watched.shows("mooring_balancer_info", &["1"]).await;
}

#[tokio::test]
async fn the_alerts_name_the_balancer_and_its_reason() {
    let watched = Watched::start().await;
    let broken = "Its reason is InvalidSetting. See kubectl -n default describe l4balancer broken";
    let edge = "Its reason is BackendsDown. See kubectl -n shop describe l4balancer edge";
    let expected = [
        format!("Port 5432/TCP of the balancer shop/edge has no healthy backend. {edge}"),
        format!("The balancer default/broken does not match the cluster. {broken}"),
        format!("The balancer default/broken is not ready. {broken}"),
        format!("The balancer default/broken is stalled, and needs a manual fix. {broken}"),
        format!("The balancer shop/edge is degraded. {edge}"),
    ];
    eventually("these alerts to be pending, and no other", async || {
        let pending = watched.prometheus.get("alerts", &[]).await?;
        let notes = items(&pending["alerts"])
            .iter()
            .map(|it| &it["annotations"]);
        let mut seen: Vec<_> = notes
            .map(|it| format!("{} {}", text(&it["summary"]), text(&it["description"])))
            .collect();
        seen.sort();
        ensure!(seen == expected, "{seen:#?}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn every_query_of_the_dashboard_finds_data() {
    let watched = Watched::start().await;
    let file = dashboard_file().await;
    for (namespace, name, choices) in [
        (".*", ".*", json!([["default", "shop"], ["broken", "edge"]])),
        ("shop", "edge", json!([["default", "shop"], ["edge"]])),
    ] {
        let dashboard = filled(&file, namespace, name);
        let (of_hosts, others) = queries(&dashboard);
        assert_eq!(
            of_hosts.len() + others.len(),
            file.matches("\"expr\"").count()
        );
        for target in others {
            watched.prometheus.finds_data(target).await;
        }
        let offered = variable_choices(&watched.prometheus, &dashboard).await;
        assert_eq!(offered, choices);
    }
}

#[tokio::test]
async fn an_object_that_handed_its_balancer_over_is_listed_and_not_counted_as_down() {
    let watched = Watched::start().await;
    let (bed, alerts) = (&watched.bed, "count(ALERTS{name='edge'})");
    watched.shows(alerts, &["2"]).await;
    let mut spec = bed.admin.get("l4b", "shop/edge").await["spec"].take();
    spec["adoptID"] = json!(watched.edge.id);
    bed.apply(&fixtures::l4balancer("shop/heir", spec)).await;
    let consent = json!({"spec": {"handOverTo": "heir"}});
    bed.admin.patch("l4b", "shop/edge", &consent).await;

    let reason = "mooring_balancer_reason{name='edge', reason='HandedOver'}";
    watched.shows(reason, &["1"]).await;
    watched.shows(alerts, &[]).await;
    let unready = "mooring_balancers{condition='Ready', status='false'}";
    watched.shows(unready, &["1"]).await;
    let dashboard = filled(&dashboard_file().await, "shop", ".*");
    let query = |title: &str| {
        let mut panels = items(&dashboard["panels"]).iter();
        text(&panels.find(|it| it["title"] == title).unwrap()["targets"][0]["expr"])
    };
    watched.shows(query("Ready"), &["1"]).await;
    watched.shows(query("Not ready"), &["0"]).await;
    watched.shows(query("Out of sync"), &["0"]).await;
    let rows = format!("sort({})", query("Balancers"));
    watched.shows(&rows, &["1", "2"]).await;
}

#[tokio::test]
async fn every_alert_that_is_meant_for_servers_com_fires_on_its_scrapes() {
    let Watched { mut bed, .. } = Watched::start().await;
    let of_balancers = [
        "MooringListenerHasNoHealthyBackend",
        "MooringBalancerDegraded",
        "MooringBalancersStalled",
        "MooringBalancersNotReady",
        "MooringBalancersOutOfSync",
    ];
    bed.mooring.alerts(&of_balancers).await;
    for node in ["10.0.0.1", "10.0.0.2"] {
        bed.cloud.set_upstream_status(node, "offline");
    }
    bed.provision(&fixtures::service("lost", &[80])).await;
    (bed.mooring.alerts(&["MooringBalancerHasNoHealthyBackend"])).await;
    bed.orphan("lost").await;
    bed.mooring.alerts(&["MooringOrphanedBalancers"]).await;

    let before = Scrape::of(&bed.mooring).await.unwrap();
    bed.cloud
        .inject(When::get("/load_balancers*"), Fault::Status(500));
    bed.apply(&fixtures::service("new", &[80])).await;
    (bed.mooring
        .alerts_since(&before, &["MooringCloudRequestsFailing"]))
    .await;
    bed.cloud.clear_faults();
    bed.cloud.spend_budget(bed.cloud.remaining_budget());
    bed.mooring.alerts(&["MooringRequestBudgetLow"]).await;
}

async fn dashboard_file() -> String {
    let chart = render("grafanaDashboard.enabled=true").await;
    text(&of_kind(&chart, "ConfigMap")["data"]["mooring.json"]).to_owned()
}

async fn variable_choices(prometheus: &Prometheus, dashboard: &Value) -> Value {
    let mut choices = Vec::new();
    let variables = items(&dashboard["templating"]["list"]).iter();
    for variable in variables.filter(|it| it["type"] == "query") {
        let call = text(&variable["query"]).strip_prefix("label_values(");
        let arguments = call.and_then(|it| it.strip_suffix(')')).unwrap();
        let (selector, label) = arguments.rsplit_once(", ").unwrap();
        let path = format!("label/{label}/values");
        let values = prometheus.get(&path, &[("match[]", selector)]).await;
        choices.push(values.unwrap());
    }
    choices.into()
}
