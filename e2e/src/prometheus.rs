//! A real Prometheus that scrapes one target.

use std::process::Command;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use crate::control_plane::fields::{items, text};
use crate::net::{free_port, http_get};
use crate::process::Process;
use crate::scratch::Scratch;
use crate::wait::eventually;

pub struct Prometheus {
    process: Process,
    address: String,
    _scratch: Scratch,
}

impl Prometheus {
    /// Returns after the first scrape. The target has labels as under a PodMonitor.
    pub async fn start(target: &str, rules: &Value) -> Self {
        let scratch = Scratch::in_memory("prometheus");
        let labels = json!({"namespace": "kube-system", "pod": "mooring-0"});
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [scratch.write("rules.yaml", rules.to_string())],
            "scrape_configs": [{
                "job_name": "mooring",
                "honor_labels": true,
                "static_configs": [{"targets": [target], "labels": labels}],
            }],
        });
        scratch.write("config.yaml", config.to_string());
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = Command::new("prometheus");
        command
            .args(["--config.file=config.yaml", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address={address}"))
            .current_dir(scratch.path());
        let mut prometheus = Self {
            process: Process::spawn(&mut command, &scratch.join("log")),
            address,
            _scratch: scratch,
        };
        eventually("the first scrape", async || {
            prometheus.process.assert_running();
            ensure!(!prometheus.query("up == 1").await?.is_empty(), "none yet");
            Ok(())
        })
        .await;
        prometheus
    }

    /// The samples of now, each with its `metric` and `value`.
    pub async fn query(&self, query: &str) -> anyhow::Result<Vec<Value>> {
        let data = self.get("query", &[("query", query)]).await?;
        Ok(items(&data["result"]).to_vec())
    }

    /// Waits until a query of the dashboard gives a number, with each label that its legend shows.
    pub async fn finds_data(&self, target: &Value) {
        eventually(text(&target["expr"]), async || {
            let samples = self.query(text(&target["expr"])).await?;
            let sample = samples.iter().find(|it| it["value"][1] != "NaN");
            let sample = sample.with_context(|| format!("{samples:?}"))?;
            for part in text(&target["legendFormat"]).split("{{").skip(1) {
                let (label, _) = part.split_once("}}").context("an open brace")?;
                ensure!(sample["metric"][label].is_string(), "no {label}: {sample}");
            }
            Ok(())
        })
        .await;
    }

    /// The `data` of a reply from `/api/v1`.
    pub async fn get(&self, path: &str, parameters: &[(&str, &str)]) -> anyhow::Result<Value> {
        let url = format!("http://{}/api/v1/{path}", self.address);
        let url = url::Url::parse_with_params(&url, parameters)?;
        let (status, body) = http_get(url.as_str()).await?;
        ensure!(status == 200, "{status} {body}");
        Ok(serde_json::from_str::<Value>(&body)?["data"].take())
    }
}
