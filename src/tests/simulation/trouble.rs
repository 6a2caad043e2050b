//! Once a history has settled, one lasting trouble is added, and the row must come to show it.

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{
    history::{History, pick},
    kube::{items, key_of, row},
    seconds,
};
use crate::api::objects::Kind;

/// A round of drift checks, with the budget used up before it.
const TIME_TO_SHOW: u64 = 3_600;

/// Does nothing if no Service is served.
pub async fn shows_in_the_row(history: &History) -> Result<(), String> {
    let (site, cloud) = (&history.sites[0], &history.cloud);
    let kube = site.kube();
    let is_served = |it: &Value| row(it) == "True Serving" && !it["metadata"]["labels"].is_null();
    let mut mirrors = kube.list(Kind::L4Balancer).into_iter();
    let Some(mirror) = mirrors.find(|it| is_served(it)) else {
        return Ok(());
    };
    let (key, id) = (key_of(&mirror), mirror["status"]["id"].as_str().unwrap());
    let annotate = |name: &str, value: &str| {
        let name = format!("mooring.dev/{name}");
        kube.edit(Kind::Service, &key, |it| {
            it["metadata"]["annotations"][name] = value.into()
        });
    };
    let rows = [
        "True Unauthorized",
        "True BackendsDown",
        "True NoEndpoints",
        "True Paused",
        "False InvalidSetting",
        "False CloudFailed",
    ];
    let wanted = pick(&rows);
    match wanted {
        "True Unauthorized" => cloud.configure(|config| config.tokens.clear()),
        "True BackendsDown" => {
            let balancer = cloud.balancer(id).unwrap();
            for upstream in items(&balancer["upstream_zones"][0]["upstreams"]) {
                cloud.set_upstream_status(upstream["ip"].as_str().unwrap(), "offline");
            }
        }
        "True NoEndpoints" => kube.set_pod(&key, "", false),
        "True Paused" => annotate("paused", "true"),
        "False InvalidSetting" => annotate("max-nodes", "many"),
        _ => cloud.force_status(id, Some("error")),
    }
    history
        .referee
        .note(format!("{key} must come to show {wanted}"));
    let deadline = Instant::now() + seconds(TIME_TO_SHOW);
    loop {
        let shown = row(&kube.get(Kind::L4Balancer, &key).unwrap());
        if shown == wanted {
            return Ok(());
        } else if Instant::now() > deadline {
            return Err(format!("{key} shows {shown}, not {wanted}"));
        }
        sleep(seconds(10)).await;
    }
}
