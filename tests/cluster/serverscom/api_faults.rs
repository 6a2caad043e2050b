//! Replies that are lost, partial, oversized or endless.

use std::time::Duration;

use mooring_e2e::cases;
use mooring_e2e::control_plane::fixtures;
use mooring_e2e::serverscom::{Fault, OldCcmPort, When};
use serde_json::json;

use super::support::*;

cases!(a_create_with_an_unknown_outcome_ends_in_one_balancer:
    reply_dropped(Fault::DropAfterActing),
    error_after_acting(Fault::StatusAfterActing(500)),
);

async fn a_create_with_an_unknown_outcome_ends_in_one_balancer(fault: Fault) {
    let bed = Bed::serverscom(MOORING).start().await;
    bed.cloud.inject(When::create().once(), fault);
    bed.serve(&service("web", json!({}))).await;
    assert_eq!(bed.cloud.writes().len(), 1);
}

cases!(a_restart_before_the_list_shows_a_new_balancer_makes_no_second:
    reply_sent(None),
    reply_dropped(Some(Fault::DropAfterActing)),
    reply_awaited(Some(Fault::HangAfterActing)),
);

async fn a_restart_before_the_list_shows_a_new_balancer_makes_no_second(fault: Option<Fault>) {
    let mut bed = Bed::serverscom(MOORING).start().await;
    bed.cloud
        .configure(|config| config.unknowns.list_lag = Duration::from_secs(10));
    if let Some(fault) = fault {
        bed.cloud.inject(When::create().once(), fault);
    }
    bed.admin.apply(&service("web", json!({}))).await;
    bed.cloud_shows("web", "made", |_| true).await;
    bed.mooring.kill();
    if fault.is_some() {
        assert!(bed.admin.get("l4b", "web").await["status"]["id"].is_null());
    }
    bed.mooring.start().await;
    bed.settled("web").await;
    assert_eq!(bed.cloud.writes().len(), 1);
}

/// The lists have three pages, and the server of `node-2` is on the last.
async fn crowded_account() -> Bed {
    let mut bed = Bed::serverscom(MOORING).build().await;
    for index in 0..210 {
        bed.cloud
            .add_instance(&format!("other-{index}"), format!("10.9.0.{index}"));
        let ports = [OldCcmPort::tcp(80, 30080)];
        bed.cloud
            .insert_old_ccm_balancer(&format!("other-{index}"), &ports, &["10.9.0.1"]);
    }
    bed.cloud.add_instance("node-2", "10.0.0.2");
    bed.admin
        .apply(&fixtures::uninitialized_node("node-2"))
        .await;
    bed.mooring.start().await;
    bed
}

#[tokio::test]
async fn a_list_is_read_to_its_end() {
    let bed = crowded_account().await;
    bed.serve(&service("web", json!({}))).await;
    bed.has_backends("web", &[NODE_IP, "10.0.0.2"]).await;
    assert_eq!(bed.cloud.balancers().len(), 211);
}

#[tokio::test]
async fn a_broken_list_causes_no_write() {
    let mut bed = crowded_account().await;
    let (kept, ended) = (service("kept", json!({})), service("ended", json!({})));
    let (kept, _) = tokio::join!(bed.serve(&kept), bed.serve(&ended));
    bed.has_backends("kept", &[NODE_IP, "10.0.0.2"]).await;
    let address = bed.admin.wait_for_address("kept").await;
    bed.mooring.stop().await;

    bed.admin.delete("svc", "ended").await;
    bed.admin.apply(&service("new", json!({}))).await;
    bed.cloud.take_requests();
    let list = || When::get("/load_balancers");
    for (when, fault, says) in [
        (
            list().page(2),
            Fault::Status(500),
            "500 Internal Server Error",
        ),
        (list().page(2), Fault::Html(404), "404 Not Found"),
        (
            list().page(3),
            Fault::SkipEntry,
            "fewer entries than its total",
        ),
        (
            list().page(3),
            Fault::TruncatedBody,
            "cannot read the reply",
        ),
        (list(), Fault::OversizedBody(17 << 20), "larger than 16 MiB"),
        (list(), Fault::EndlessPaging, "links to a next page"),
        (list(), Fault::EndlessBody, "larger than 16 MiB"),
    ] {
        bed.cloud.clear_faults();
        bed.cloud.inject(when, fault);
        // Each time anew, so that no fault waits out the back-off of those before it.
        bed.mooring.start().await;
        for name in ["kept", "ended", "new"] {
            bed.reports(name, "Synced", "CloudError", says).await;
        }
        bed.mooring.stop().await;
    }
    assert!(bed.cloud.writes().is_empty(), "{:#?}", bed.cloud.writes());
    assert_eq!(
        ingress(&bed.admin.get("svc", "kept").await)[0]["ip"],
        address
    );
    assert!(bed.admin.find("svc", "ended").await.is_some());

    bed.cloud.clear_faults();
    bed.mooring.start().await;
    assert_same(&kept, &bed.settled("kept").await);
    bed.settled("new").await;
    bed.admin.wait_until_gone("svc", "ended").await;
    assert_eq!(bed.cloud.balancers().len(), 212);
}
