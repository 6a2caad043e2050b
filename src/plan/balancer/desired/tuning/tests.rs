use serde_json::{Value, json};

use super::*;
use crate::{
    model::Seconds,
    plan::balancer::tests::{Example, provider},
};

fn settings(json: Value) -> Settings {
    serde_json::from_value(json).unwrap()
}

fn cluster(defaults: Value, max_connection_limit: Option<u32>) -> ClusterTuning {
    ClusterTuning {
        defaults: in_effect(&settings(defaults)),
        max_connection_limit,
    }
}

#[test]
#[rustfmt::skip]
fn a_timeout_comes_from_the_user_then_the_other_timeout_then_the_cluster_then_the_provider() {
    for (name, asked, preset, expected) in [
        ("hosts", json!({}), json!({}), [86_400, 86_400]),
        ("local", json!({"client": "5m"}), json!({}), [300, 300]),
        ("hosts", json!({"server": "5m"}), json!({"client": "1h"}), [300, 300]),
        ("hosts", json!({"client": "1m", "server": "5m"}), json!({}), [60, 300]),
        ("hosts", json!({}), json!({"server": "1h"}), [3_600, 3_600]),
        ("clouddk", json!({}), json!({}), [30, 60]),
        ("clouddk", json!({"client": "5m"}), json!({}), [300, 60]),
        ("clouddk", json!({"client": "5m"}), json!({"server": "1h"}), [300, 3_600]),
    ] {
        let cluster = cluster(json!({"timeouts": preset}), None);
        let (tuning, notes) = fit(&mut settings(json!({"timeouts": asked})), provider(name), &cluster);
        let timeouts = [tuning.client_timeout, tuning.server_timeout];
        assert_eq!(timeouts, expected.map(|it| Some(Seconds(it))), "{name} {asked} {preset}");
        assert_eq!(notes, [""; 0]);
    }
}

#[test]
#[rustfmt::skip]
fn a_limit_past_the_ceiling_is_lowered_and_noted_only_if_it_was_asked_for() {
    for (name, asked, ceiling, expected, is_noted) in [
        ("hosts", None, None, 10_000, false),
        ("hosts", Some(100_000), None, 100_000, false),
        ("hosts", Some(1_000_000), None, 100_000, true),
        ("hosts", Some(200_000), Some(500_000), 200_000, false),
        ("hosts", None, Some(500), 500, false),
        ("local", Some(1_000_000), None, 1_000_000, false),
        ("clouddk", None, None, 1_000, false),
        ("serverscom", Some(2_000), Some(500), 500, true),
    ] {
        let mut settings = settings(json!({"connectionLimit": asked}));
        let (tuning, notes) = fit(&mut settings, provider(name), &cluster(json!({}), ceiling));
        assert_eq!(tuning.connection_limit, Some(expected), "{name} {asked:?}");
        assert_eq!(notes.concat().contains("--max-connection-limit"), is_noted, "{notes:?}");
    }
}

#[test]
#[rustfmt::skip]
fn only_a_raised_timeout_that_the_other_defeats_is_warned_of() {
    for (name, asked, advice) in [
        ("clouddk", json!({}), None),
        ("clouddk", json!({"client": "45s"}), None),
        ("clouddk", json!({"client": "10s"}), None),
        ("clouddk", json!({"client": "1h", "server": "1h"}), None),
        ("clouddk", json!({"client": "1h"}), Some("raise mooring.dev/server-timeout too")),
        ("clouddk", json!({"server": "1h"}), Some("raise mooring.dev/client-timeout too")),
        ("hosts", json!({"client": "1h", "server": "1m"}), None),
        ("serverscom", json!({"client": "1h"}), None),
    ] {
        let mut settings = settings(json!({"timeouts": asked}));
        let (tuning, _) = fit(&mut settings, provider(name), &ClusterTuning::default());
        let warning = ineffective_timeout(&tuning, provider(name));
        assert_eq!(warning.as_ref().and_then(|it| it.split(": ").nth(1)), advice, "{name} {asked}");
    }
}

#[test]
fn a_lowered_limit_is_sent_once_and_degrades_only_a_balancer_that_asked_for_more() {
    for asked in [None, Some("20000")] {
        let mut example = Example::on_provider("local");
        example.highest_limit = Some(9_700);
        asked.inspect(|it| example.annotate("connection-limit", it));
        example.follow_service();
        example.settle();
        example.hints.check_drift = true;
        assert!(example.settle().0.is_empty());
        let in_effect = example.status.settings.as_ref().unwrap();
        assert_eq!(in_effect.connection_limit, Some(9_700));
        assert_eq!(example.status.is("Degraded"), asked.is_some());
    }
}

#[test]
fn a_new_default_is_an_ordinary_update() {
    let mut example = Example::on_provider("local");
    example.settle();
    example.policy.tuning = cluster(json!({"connectionLimit": 500}), None);
    example.hints.check_drift = true;
    let writes: Vec<_> = example.settle().0.iter().map(|it| it.to_string()).collect();
    assert_eq!(writes, ["change balancer lb-1"]);
}
