//! How GitOps tools judge an L4Balancer.

use std::process::Command;

use mooring_e2e::control_plane::condition;
use mooring_e2e::{process, repository_path};
use serde_json::Value;

use super::support::text;

/// The verdicts of Flux and of Argo CD.
pub async fn verdicts(balancer: &Value) -> String {
    format!("{} {}", kstatus(balancer), argo_cd(balancer).await)
}

/// The rules of kstatus for a kind that it does not know. The last is the trap: an object with no
/// status counts as healthy.
fn kstatus(object: &Value) -> &'static str {
    let observed = &object["status"]["observedGeneration"];
    let status = |kind| &condition(object, kind)["status"];
    if !object["metadata"]["deletionTimestamp"].is_null() {
        "Terminating"
    } else if !observed.is_null() && *observed != object["metadata"]["generation"] {
        "InProgress"
    } else if status("Stalled") == "True" {
        "Failed"
    } else if status("Ready") == "False" || status("Ready") == "Unknown" {
        "InProgress"
    } else {
        "Current"
    }
}

/// Runs the shipped script in Lua 5.1, Argo CD's version, and without the string library, as there.
async fn argo_cd(object: &Value) -> String {
    let example = std::fs::read_to_string(repository_path("examples/argocd-cm.yaml")).unwrap();
    let example: Value = serde_saphyr::from_str(&example).unwrap();
    let script = text(&example["data"]["resource.customizations.health.mooring.dev_L4Balancer"]);
    let program = format!(
        "obj = {}\nlocal function check()\n{script}\nend\nstring = nil\nio.write(check().status)",
        lua(object)
    );
    let mut command = Command::new("lua5.1");
    command.arg("-");
    process::run(command, program.as_bytes()).await.success()
}

fn lua(value: &Value) -> String {
    let entries: String = match value {
        Value::Array(items) => items.iter().map(|item| lua(item) + ",").collect(),
        Value::Object(fields) => (fields.iter())
            .map(|(name, field)| format!("[{name:?}]={},", lua(field)))
            .collect(),
        Value::Null => return "nil".into(),
        scalar => return scalar.to_string(),
    };
    format!("{{{entries}}}")
}
