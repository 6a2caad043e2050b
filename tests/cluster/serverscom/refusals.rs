//! What Kubernetes refuses, or another controller undoes, is told on the object.

use anyhow::ensure;
use mooring_e2e::wait::eventually;
use serde_json::json;

use super::support::*;

const FROZEN: &str = "L4Balancers are frozen";

/// Lets only a status change, once the API server has taken the policy in.
async fn freeze_l4balancers(bed: &Bed) {
    let policy = format!(
        r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{name: frozen}}
spec:
  matchConstraints:
    resourceRules:
      - {{apiGroups: [mooring.dev], apiVersions: ["*"], operations: [UPDATE], resources: [l4balancers]}}
  validations: [{{expression: "false", message: {FROZEN}}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{name: frozen}}
spec: {{policyName: frozen, validationActions: [Deny]}}
"#
    );
    let applied = bed.plane.kubectl_with_input(&["apply", "-f", "-"], &policy);
    applied.await.success();
    let probe = json!({"metadata": {"labels": {"probe": "it"}}});
    eventually("the policy refuses", async || {
        ensure!(bed.admin.try_patch("l4b", "web", &probe).await.is_err());
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_refused_update_of_the_mirror_is_a_warning_and_holds_up_no_address() {
    let bed = Bed::serverscom(MOORING).fresh_plane().start().await;
    bed.cloud.hold_new_balancers();
    bed.apply(&service("web", json!({}))).await;
    bed.cloud_shows("web", "is being built", |_| true).await;
    freeze_l4balancers(&bed).await;
    bed.set("web", "algorithm", "RoundRobin").await;
    bed.admin.wait_for_warning("svc", "web", FROZEN).await;
    bed.cloud.release_balancers();
    let address = bed.admin.wait_for_address("web").await;
    assert_eq!(bed.balancers_of("web")[0]["external_addresses"][0], address);
}

#[tokio::test]
async fn a_status_that_another_controller_keeps_undoing_gets_a_warning() {
    let bed = Bed::serverscom(MOORING).start().await;
    bed.serve(&service("web", json!({}))).await;
    let theirs = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.9"}]}});
    eventually("Mooring backs off", async || {
        bed.admin.patch_status("svc", "web", &theirs).await;
        let events = bed.admin.events("svc", "web").await;
        ensure!(events.iter().any(|it| it["reason"] == "StatusContested"));
        Ok(())
    })
    .await;
    // It has the last word once the other stops.
    let is_ours =
        |it: &serde_json::Value| it["status"]["loadBalancer"]["ingress"][0]["ip"] != "192.0.2.9";
    bed.admin
        .wait_for("svc", "web", "its own address", is_ours)
        .await;
}

#[tokio::test]
async fn kubectl_shows_a_revoked_token_in_the_row() {
    let bed = Bed::serverscom(MOORING).start().await;
    bed.serve(&service("web", json!({}))).await;
    bed.cloud.configure(|config| config.tokens.clear());
    bed.add_node("node-2", "10.0.0.2", json!({})).await;
    bed.reports("web", "Synced", "Unauthorized", "").await;
    let table = bed.plane.kubectl(&["get", "l4b", "--no-headers"]).await;
    let table = table.success();
    let cells: Vec<_> = table.split_whitespace().collect();
    assert_eq!(cells[4..6], ["True", "Unauthorized"]);
}
