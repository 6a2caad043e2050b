//! Whole runs against the simulator, in virtual time and at a real cloud's speed.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use http::{Method, Request, Response};
use mooring_e2e::serverscom::{
    AMS1, Config, Fault, HostType, OldCcmPort, Outcome as Answer, ReplyOnlyFields, Simulator,
    TOKEN, Unknowns, WITHOUT_BALANCERS, When,
};
use serde_json::{Value, json};

use crate::providers::{
    Error, Result, Setup,
    http::Transport,
    serverscom::DRIVER,
    verify::{
        Verdict::{Confirmed, NotTested, Refuted},
        tests::{self, Outcome},
    },
};

const NEVER_TESTED: [&str; 6] = [
    "connections-survive",
    "fail-timeout",
    "failed-status",
    "ranges-enforced",
    "refusals-are-free",
    "retry-after",
];

/// An API that differs from the simulator in ways that it has no switch for.
#[derive(Clone)]
struct Bed {
    cloud: Simulator,
    location: String,
    on_request: fn(&Method, &mut Value),
    on_reply: fn(&mut Response<Bytes>),
}

#[async_trait]
impl Transport for Bed {
    async fn send(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>> {
        if let Ok(mut body) = serde_json::from_slice(request.body()) {
            (self.on_request)(request.method(), &mut body);
            *request.body_mut() = body.to_string().into();
        }
        let Answer::Reply(mut reply) = self.cloud.handle(request) else {
            return Err(Error::Unknown("the connection closed".into()));
        };
        (self.on_reply)(&mut reply);
        Ok(reply)
    }
}

impl Bed {
    fn new(unknowns: Unknowns) -> Self {
        let cloud = Simulator::new(Config {
            epoch: jiff::Timestamp::now(),
            provisioning_time: Duration::from_secs(300),
            updating_time: Duration::from_secs(30),
            deleting_time: Duration::from_secs(30),
            unknowns,
            ..Config::default()
        });
        cloud.add_host(HostType::Dedicated, "worker", "10.0.0.1");
        cloud.add_cluster_node("managed", "scaled", "10.0.0.9");
        Self {
            cloud,
            location: AMS1.to_string(),
            on_request: |_, _| {},
            on_reply: |_| {},
        }
    }

    fn plain() -> Self {
        Self::new(Unknowns::default())
    }

    fn add_balancer(&self) -> String {
        self.cloud
            .insert_old_ccm_balancer("shop", &[OldCcmPort::tcp(80, 30080)], &["10.0.0.1"])
    }

    fn setup(&self) -> Setup {
        let variables = [
            ("SERVERSCOM_TOKEN", TOKEN),
            ("SERVERSCOM_BASE_URL", "http://simulator.invalid/v1"),
            ("SERVERSCOM_DEFAULT_LOCATION_ID", &self.location),
        ];
        Setup::with_defaults(&variables, Arc::new(self.clone()))
    }

    async fn read(&self) -> Outcome {
        let outcome = tests::read(&DRIVER, self.setup()).await;
        assert_eq!(self.cloud.writes().len(), 0);
        outcome
    }

    /// However it ends, nothing stays.
    async fn try_out(&self) -> Outcome {
        let outcome = tests::try_out(&DRIVER, self.setup(), Duration::from_secs(900)).await;
        assert_eq!(
            (self.cloud.balancers(), outcome.left_behind),
            (vec![], false)
        );
        outcome
    }
}

fn flipped(mut unknowns: Unknowns, switch: usize) -> Unknowns {
    // With no `..`, a new switch cannot be forgotten here.
    let Unknowns {
        reply_only_fields,
        refuse_while_busy,
        refuse_empty_upstreams,
        refuse_foreign_upstreams,
        list_lag,
        updated_at_ignores_zones,
        shuffle_zones,
        active_while_deleting,
        omit_retry_after,
        refused_requests_count,
        reset_in_milliseconds,
    } = &mut unknowns;
    let flags = [
        refuse_while_busy,
        refuse_empty_upstreams,
        refuse_foreign_upstreams,
        updated_at_ignores_zones,
        shuffle_zones,
        active_while_deleting,
        omit_retry_after,
        refused_requests_count,
        reset_in_milliseconds,
    ];
    match switch {
        0 => *list_lag = Duration::from_secs(if list_lag.is_zero() { 20 } else { 0 }),
        1 => *reply_only_fields = ReplyOnlyFields::Honoured,
        2 => *reply_only_fields = ReplyOnlyFields::Dropped,
        3 => *reply_only_fields = ReplyOnlyFields::Refused,
        _ => *flags[switch - 4] ^= true,
    }
    unknowns
}
const SWITCHES: std::ops::Range<usize> = 0..13;

#[tokio::test(start_paused = true)]
async fn each_switch_is_reported_as_it_is_set_whatever_the_others_are() {
    let harshest = SWITCHES.fold(Unknowns::default(), flipped);
    let both = |switch| [Unknowns::default(), harshest.clone()].map(|it| flipped(it, switch));
    for unknowns in SWITCHES.flat_map(both) {
        let bed = Bed::new(unknowns.clone());
        let outcome = bed.try_out().await;
        let ignores_fields = unknowns.reply_only_fields != ReplyOnlyFields::Honoured;
        let switches = [
            ("busy-writes", unknowns.refuse_while_busy),
            ("deletion-shows", unknowns.active_while_deleting),
            ("empty-pool", unknowns.refuse_empty_upstreams),
            ("foreign-backend", unknowns.refuse_foreign_upstreams),
            ("listed-at-once", !unknowns.list_lag.is_zero()),
            ("reset-in-seconds", unknowns.reset_in_milliseconds),
            ("source-ranges", ignores_fields),
            ("thresholds", ignores_fields),
            ("updated-at", unknowns.updated_at_ignores_zones),
            ("zone-order", unknowns.shuffle_zones),
        ];
        let refuted: Vec<_> = switches.iter().filter(|it| it.1).map(|it| it.0).collect();
        assert_eq!(outcome.errors, [""; 0], "{unknowns:?}");
        assert_eq!(outcome.with(Refuted), refuted, "{unknowns:?}");
        assert_eq!(outcome.with(NotTested), NEVER_TESTED, "{unknowns:?}");
        match unknowns.reply_only_fields {
            ReplyOnlyFields::Honoured => {}
            ReplyOnlyFields::Dropped => outcome.assert("source-ranges", Refuted, "dropped"),
            ReplyOnlyFields::Refused => outcome.assert("source-ranges", Refuted, "refused"),
        }
        let requests = bed.cloud.requests().len();
        assert!(requests < 300, "{requests} requests");
    }
}

#[tokio::test(start_paused = true)]
async fn a_429_that_is_met_settles_whether_it_has_a_retry_after() {
    for (omit_retry_after, verdict) in [(false, Confirmed), (true, Refuted)] {
        let bed = Bed::new(Unknowns {
            omit_retry_after,
            ..Unknowns::default()
        });
        bed.cloud.spend_budget(2_000);
        let outcome = bed.read().await;
        outcome.assert("retry-after", verdict, "");
        outcome.assert("credentials", NotTested, "limit is used up");
        assert_eq!(bed.cloud.requests().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn reading_takes_a_part_of_what_is_left_and_no_trial_starts_on_the_rest() {
    let bed = Bed::plain();
    (0..120).for_each(|_| drop(bed.add_balancer()));
    bed.cloud.spend_budget(1_800);
    let outcome = tests::try_out(&DRIVER, bed.setup(), Duration::from_secs(900)).await;
    outcome.assert("request-limit", Confirmed, "of 2000 are left");
    outcome.assert("balancers", NotTested, "of 120 were read in full");
    assert!(
        outcome.errors[0].contains("too little is left"),
        "{outcome:?}"
    );
    assert!(bed.cloud.remaining_budget() > 130);
    assert_eq!(bed.cloud.writes().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_missing_header_refutes_what_rests_on_it() {
    let without_link = Bed {
        on_reply: |it| drop(it.headers_mut().remove("link")),
        ..Bed::plain()
    };
    assert_eq!(without_link.read().await.with(Refuted), ["paging"]);
    let without_total = Bed {
        on_reply: |it| drop(it.headers_mut().remove("x-total")),
        ..Bed::plain()
    };
    assert_eq!(without_total.read().await.with(Refuted), ["total"]);
    let unmetered = Bed {
        on_reply: |it| drop(it.headers_mut().remove("x-ratelimit-limit")),
        ..Bed::plain()
    };
    assert_eq!(unmetered.read().await.with(Refuted), ["request-limit"]);
}

#[tokio::test(start_paused = true)]
async fn a_404_without_the_apis_body_is_no_proof() {
    let bed = Bed::plain();
    bed.cloud
        .inject(When::get("/load_balancers/l4/*"), Fault::Html(404));
    assert_eq!(bed.read().await.with(Refuted), ["absence"]);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_does_not_decode_is_shown_by_its_types_alone() {
    let bed = Bed::plain();
    let id = bed.cloud.add_host(HostType::Sbm, "secret-name", "10.0.0.2");
    bed.cloud.edit_server(&id, |host| {
        host["title"] = json!(["secret-name"]);
        host["labels"] = json!({"secret": "label"});
    });
    let outcome = bed.read().await;
    outcome.assert("servers", Refuted, "title (array or string)");
    assert!(!outcome.findings["servers"].seen.contains("secret"));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_the_list_drops_in_silence_is_counted() {
    let bed = Bed::plain();
    let id = bed.cloud.add_host(HostType::Sbm, "other", "10.0.0.2");
    bed.cloud
        .edit_server(&id, |host| host["type"] = Value::Null);
    bed.read().await.assert("servers", Refuted, "1 of 2");
}

#[tokio::test(start_paused = true)]
async fn zones_that_do_not_decode_are_found_although_the_list_has_none() {
    let on_reply = |reply: &mut Response<Bytes>| {
        *reply.body_mut() = String::from_utf8_lossy(reply.body())
            .replace("[80]", r#""80""#)
            .into();
    };
    let bed = Bed {
        on_reply,
        ..Bed::plain()
    };
    bed.add_balancer();
    bed.read()
        .await
        .assert("balancers", Refuted, "vhost_zones[].ports (string)");
}

#[tokio::test(start_paused = true)]
async fn a_managed_node_that_does_not_decode_is_found() {
    let bed = Bed::plain();
    let id = bed.cloud.add_cluster_node("second", "odd", "10.0.0.2");
    bed.cloud
        .edit_server(&id, |node| node["hostname"] = 7.into());
    bed.read()
        .await
        .assert("managed-nodes", Refuted, "hostname (number)");
}

#[tokio::test(start_paused = true)]
async fn an_instances_region_is_not_taken_for_a_location() {
    let mut bed = Bed {
        location: String::new(),
        ..Bed::plain()
    };
    bed.cloud = Simulator::default();
    bed.cloud.add_instance("worker", "10.0.0.1");
    bed.read().await.assert("location", NotTested, "no default");
}

#[tokio::test(start_paused = true)]
async fn a_failed_balancer_of_the_account_confirms_its_status() {
    let bed = Bed::plain();
    bed.cloud.force_status(&bed.add_balancer(), Some("error"));
    bed.read().await.assert("failed-status", Confirmed, "");
}

#[tokio::test(start_paused = true)]
async fn a_default_location_without_balancers_is_refuted() {
    let bed = Bed {
        location: WITHOUT_BALANCERS.to_string(),
        ..Bed::plain()
    };
    assert_eq!(bed.read().await.with(Refuted), ["location"]);
}

#[tokio::test(start_paused = true)]
async fn with_no_default_the_location_is_the_one_that_all_servers_share() {
    let bed = Bed {
        location: String::new(),
        ..Bed::plain()
    };
    bed.read()
        .await
        .assert("location", Confirmed, "all the account's servers");
    let id = bed.cloud.add_host(HostType::Sbm, "far", "10.0.0.2");
    bed.cloud
        .edit_server(&id, |host| host["location_code"] = "DFW1".into());
    bed.read().await.assert("location", NotTested, "no default");
}

#[tokio::test(start_paused = true)]
async fn a_list_that_lags_for_over_a_minute_is_refuted() {
    let bed = Bed::new(Unknowns {
        list_lag: Duration::from_secs(90),
        ..Unknowns::default()
    });
    assert_eq!(
        bed.try_out().await.with(Refuted),
        ["listed", "listed-at-once"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_balancer_whose_labels_are_dropped_is_still_deleted() {
    let bed = Bed {
        on_request: |_, body| body["labels"] = json!({}),
        ..Bed::plain()
    };
    assert_eq!(bed.try_out().await.with(Refuted), ["mark"]);
}

#[tokio::test(start_paused = true)]
async fn a_cloud_that_drops_only_the_taker_refutes_the_mark() {
    let on_request = |_: &Method, body: &mut Value| {
        if let Some(labels) = body.get_mut("labels").and_then(Value::as_object_mut) {
            labels.remove("mooring.dev/heir");
        }
    };
    let bed = Bed {
        on_request,
        ..Bed::plain()
    };
    assert_eq!(bed.try_out().await.with(Refuted), ["longest-mark", "mark"]);
}

#[tokio::test(start_paused = true)]
async fn an_update_that_resets_what_it_does_not_send_is_found() {
    let on_request = |_: &Method, body: &mut Value| {
        if body["name"].is_null() {
            body["name"] = "reset".into();
        }
    };
    assert_eq!(
        Bed {
            on_request,
            ..Bed::plain()
        }
        .try_out()
        .await
        .with(Refuted),
        ["mark-alone"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_setting_that_is_ignored_is_named() {
    let on_request = |_: &Method, body: &mut Value| {
        if let Some(method) = body.pointer_mut("/upstream_zones/0/method") {
            *method = "random.least_conn".into();
        }
    };
    let outcome = Bed {
        on_request,
        ..Bed::plain()
    }
    .try_out()
    .await;
    outcome.assert("settings", Refuted, "algorithm");
}

#[tokio::test(start_paused = true)]
async fn a_token_that_can_only_read_refutes_the_create() {
    let bed = Bed::plain();
    bed.cloud.inject(When::create(), Fault::Status(403));
    assert_eq!(bed.try_out().await.with(Refuted), ["create"]);
}

#[tokio::test(start_paused = true)]
async fn a_balancer_whose_create_got_no_reply_is_found_and_deleted() {
    let bed = Bed::new(Unknowns {
        list_lag: Duration::from_secs(40),
        refuse_while_busy: true,
        ..Unknowns::default()
    });
    bed.cloud.inject(When::create(), Fault::DropAfterActing);
    bed.try_out().await.assert("delete", Confirmed, "");
}

#[tokio::test(start_paused = true)]
async fn a_deletion_outlasts_an_outage() {
    let bed = Bed::plain();
    bed.cloud.inject(When::update(), Fault::Status(500));
    bed.cloud.inject(When::delete().times(12), Fault::Html(502));
    let outcome = bed.try_out().await;
    outcome.assert("configuration", NotTested, "failed");
    outcome.assert("delete", Confirmed, "");
}

#[tokio::test(start_paused = true)]
async fn an_outage_at_any_point_of_the_trial_refutes_nothing_and_leaves_nothing() {
    let reading = Bed::plain();
    reading.read().await;
    let faults = [
        Fault::Status(500),
        Fault::DropAfterActing,
        Fault::DropBeforeActing,
        Fault::Html(503),
    ];
    for (number, fault) in faults.into_iter().cycle().take(40).enumerate() {
        let bed = Bed::plain();
        let when = When::any().after(reading.cloud.requests().len() + 5 * number);
        bed.cloud.inject(when.times(1 + number % 7), fault);
        assert_eq!(bed.try_out().await.with(Refuted), [""; 0], "{number}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_balancer_that_a_cluster_has_adopted_meanwhile_is_not_deleted() {
    let bed = Bed::plain();
    let adopt = async {
        tokio::time::sleep(Duration::from_secs(100)).await;
        let id = bed.cloud.balancers()[0]["id"].as_str().unwrap().to_owned();
        bed.cloud.edit_balancer(&id, |it| {
            it["labels"]["mooring.dev/cluster"] = "real".into()
        });
    };
    let (outcome, ()) = tokio::join!(
        tests::try_out(&DRIVER, bed.setup(), Duration::from_secs(900)),
        adopt
    );
    assert!(outcome.errors[1].contains("another owner"), "{outcome:?}");
    assert_eq!(bed.cloud.writes().len(), 1);
}
