//! One table of specs, put to each of the three that judge one.

mod specs;

use mooring_e2e::bed::Bed;
use mooring_e2e::control_plane::fields::text;
use mooring_e2e::control_plane::{Plane, condition};
use mooring_e2e::mooring::Mooring;
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use crate::MOORING;
use specs::Verdict::{self, *};

/// `fault` gives the words that a refusal must have, and `judge` the refusal, if there is one.
async fn assert_verdicts(
    fault: fn(Verdict) -> Option<&'static str>,
    judge: impl AsyncFn(&Value) -> Option<String>,
) {
    let mut wrong = Vec::new();
    for (object, verdict) in specs::objects() {
        match (fault(verdict), judge(&object).await) {
            (None, None) => {}
            (Some(words), Some(refusal)) if refusal.contains(words) => {}
            (fault, refusal) => {
                let spec = object["spec"].to_string();
                wrong.push(format!("{spec:.200}: expected {fault:?}, got {refusal:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn the_api_server_refuses_what_a_schema_can_tell() {
    let plane = Plane::take().await;
    let admin = plane.admin().await;
    let fault = |verdict| match verdict {
        Good | BadInMeaning(_) => None,
        Bad(words) | BadInSpelling(words) => Some(words),
    };
    assert_verdicts(fault, async |object| {
        Some(admin.try_apply(object).await.err()?.to_string())
    })
    .await;
}

#[tokio::test]
async fn the_controller_refuses_what_it_cannot_serve_even_if_the_crd_lets_it_in() {
    let builder = Bed::serverscom(MOORING).fresh_plane();
    let bed = builder.flag("trusted-namespaces", "*").start().await;
    let mut versions =
        bed.admin.get("crd", "l4balancers.mooring.dev").await["spec"]["versions"].take();
    let schema = &mut versions[0]["schema"]["openAPIV3Schema"];
    schema["x-kubernetes-validations"] = json!([]);
    schema["properties"]["spec"] =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let loosened = json!({"spec": {"versions": versions}});
    (bed.admin.patch("crd", "l4balancers.mooring.dev", &loosened)).await;
    for (object, _) in specs::objects() {
        eventually("the looser CRD to count", async || {
            Ok(bed.admin.try_apply(&object).await?)
        })
        .await;
    }

    let fault = |verdict| match verdict {
        Good | BadInSpelling(_) => None,
        Bad(words) | BadInMeaning(words) => Some(words),
    };
    assert_verdicts(fault, async |object| {
        let name = text(&object["metadata"]["name"]);
        let is_judged = |it: &Value| condition(it, "Accepted").is_object();
        let judged = bed
            .admin
            .wait_for("l4b", name, "a verdict", is_judged)
            .await;
        let accepted = condition(&judged, "Accepted");
        (accepted["status"] != "True").then(|| text(&accepted["message"]).to_owned())
    })
    .await;
}

#[tokio::test]
async fn check_refuses_what_either_of_them_would() {
    let fault = |verdict| match verdict {
        Good => None,
        Bad(words) | BadInMeaning(words) | BadInSpelling(words) => Some(words),
    };
    let mooring = Mooring::new(MOORING).flag("trusted-namespaces", "*");
    assert_verdicts(fault, async |object| {
        let input = object.to_string();
        let output = mooring
            .run_with_input(&["check", "-"], input.as_bytes())
            .await;
        (output.code != Some(0)).then_some(output.stdout)
    })
    .await;
}
