use serde_json::json;

use super::*;
use crate::api::{
    annotations::{Extension, ProviderAnnotation, Syntax},
    seconds::Seconds,
    spec::Algorithm,
    values,
};

const ACME: Extension = Extension {
    prefixes: &["acme.example/"],
    aliases: &[
        ("algorithm", "acme.example/algorithm"),
        ("proxyProtocol", "acme.example/proxy-protocol"),
    ],
    id_aliases: &[("dedicatedCluster", "acme.example/cluster-id")],
    own: &[ProviderAnnotation {
        key: "acme.example/rack",
        parse: values::identifier,
        syntax: Syntax::Identifier,
        meaning: "",
    }],
};

fn table() -> Table {
    Table::from_iter([("acme", &ACME)])
}

fn read(spec: Value, pairs: &[(&str, &str)]) -> Resolved {
    read_on("another", spec, pairs)
}

fn read_on(provider: &str, spec: Value, pairs: &[(&str, &str)]) -> Resolved {
    let annotations = pairs
        .iter()
        .map(|(key, value)| (key.to_string(), value.to_string()));
    resolve(&spec, &annotations.collect(), &table(), Some(provider))
}

#[test]
fn values_are_read_as_people_type_them() {
    for text in ["90", " 90s ", "90 S", "1m30s", "1.5m", "90 seconds", "90\n"] {
        let resolved = read(json!({}), &[("mooring.dev/client-timeout", text)]);
        assert_eq!(
            resolved.settings.timeouts.client,
            Some(Seconds(90)),
            "{text:?}"
        );
    }
    for text in ["leastconn", "Least-Connections", "LEAST_CONN"] {
        let resolved = read(json!({}), &[("acme.example/algorithm", text)]);
        assert_eq!(
            resolved.settings.algorithm,
            Some(Algorithm::LeastConnections),
            "{text:?}"
        );
    }
    let ranges = (
        "service.beta.kubernetes.io/load-balancer-source-ranges",
        " 10.1.2.3/8, 192.0.2.1,",
    );
    assert_eq!(
        read(json!({}), &[ranges]).settings.source_ranges,
        ["10.0.0.0/8", "192.0.2.1/32"]
    );
    let blank = read(json!({}), &[("mooring.dev/algorithm", "  ")]);
    assert!(blank.problems.is_empty() && blank.settings == Settings::default());
}

#[test]
fn an_error_names_the_annotation_the_value_and_what_is_allowed() {
    let resolved = read(
        json!({}),
        &[
            ("mooring.dev/connection-limit", "1,000"),
            ("mooring.dev/paused", "TRUE"),
        ],
    );
    assert_eq!(
        resolved.problems[0].message,
        "annotation mooring.dev/connection-limit: \"1,000\" is not a whole number from 1 to 1000000"
    );
    assert_eq!(resolved.settings.paused, Some(true));
}

#[test]
fn a_doubtful_source_range_is_an_error_and_never_allows_all() {
    for text in [
        ",",
        "010.0.0.0/8",
        "10.0.0.0/33",
        "10.0.0.0/8,office",
        "10.0.0/8",
    ] {
        let resolved = read(
            json!({}),
            &[(
                "service.beta.kubernetes.io/load-balancer-source-ranges",
                text,
            )],
        );
        assert!(resolved.unreadable("sourceRanges").is_some(), "{text:?}");
    }
    for ranges in [json!([""]), json!(["10.0.0.0/8", "x"]), json!("10.0.0.0/8")] {
        assert!(
            read(json!({"sourceRanges": ranges}), &[])
                .unreadable("sourceRanges")
                .is_some()
        );
    }
}

#[test]
fn a_spec_field_beats_annotations_and_annotations_must_agree() {
    let pairs = [
        ("mooring.dev/proxy-protocol", "true"),
        ("acme.example/proxy-protocol", "false"),
    ];
    assert!(
        read(json!({}), &pairs).problems[0]
            .message
            .contains("disagree")
    );
    let declared = read(json!({"proxyProtocol": false}), &pairs);
    assert!(declared.problems.is_empty() && !declared.proxy_protocol(80, Protocol::Tcp));
    let agreeing = [
        ("mooring.dev/proxy-protocol", "true"),
        ("acme.example/proxy-protocol", "True"),
    ];
    assert!(read(json!({}), &agreeing).proxy_protocol(80, Protocol::Tcp));
}

#[test]
fn proxy_protocol_ports_limit_the_header_to_those_ports() {
    let resolved = read(
        json!({}),
        &[("mooring.dev/proxy-protocol-ports", "80, 443/tcp")],
    );
    let on = |port, protocol| resolved.proxy_protocol(port, protocol);
    assert!(on(80, Protocol::Udp) && on(443, Protocol::Tcp));
    assert!(!on(443, Protocol::Udp) && !on(22, Protocol::Tcp));
}

#[test]
fn unknown_and_foreign_annotations_only_warn() {
    let pairs = [
        ("mooring.dev/algoritm", "x"),
        ("acme.example/cluster-id", "abc"),
        ("example.com/a", "b"),
    ];
    let resolved = read(json!({}), &pairs);
    assert!(resolved.problems.is_empty() && resolved.settings == Settings::default());
    assert_eq!(resolved.warnings.len(), 2);
    assert!(resolved.warnings[1].ends_with("did you mean mooring.dev/algorithm?"));
}

#[test]
fn an_id_counts_on_its_own_provider() {
    let resolved = read_on("acme", json!({}), &[("acme.example/cluster-id", "abc")]);
    assert_eq!(resolved.settings.dedicated_cluster.as_deref(), Some("abc"));
    assert_eq!(resolved.warnings, [""; 0]);
}

#[test]
fn a_providers_own_annotation_reaches_it_alone() {
    let pairs = [("acme.example/rack", " r7 ")];
    let own = read_on("acme", json!({}), &pairs).provider_annotations;
    assert_eq!(own, [("acme.example/rack".into(), "r7".into())].into());
    assert!(read(json!({}), &pairs).provider_annotations.is_empty());
}

#[test]
fn a_providers_own_annotation_is_checked_on_every_provider() {
    let resolved = read(json!({}), &[("acme.example/rack", "r 7")]);
    assert!(resolved.unreadable("acme.example/rack").is_some());
}

#[test]
fn selectors_take_the_syntax_of_kubectl() {
    let resolved = read(
        json!({}),
        &[(
            "mooring.dev/node-selector",
            "role = edge, zone in (a, b), !spot, os!=win",
        )],
    );
    let selector =
        kube::core::Selector::try_from(resolved.settings.node_selector.unwrap()).unwrap();
    assert_eq!(
        selector.to_string(),
        "role in (edge),zone in (a,b),!spot,os notin (win)"
    );
    for text in ["role: edge", "zone in (a", "=x", ","] {
        assert_eq!(
            read(json!({}), &[("mooring.dev/node-selector", text)])
                .problems
                .len(),
            1,
            "{text:?}"
        );
    }
}

#[test]
fn any_text_gives_a_problem_or_a_value_that_reads_back_as_a_spec_field() {
    let pieces = [
        "1",
        "0",
        "99999999999",
        "s",
        "h",
        ".",
        "/",
        ",",
        " ",
        "\n",
        "\0",
        "é",
        "(",
        ")",
        "=",
        "!",
        "in",
        "a",
        ":",
        "-",
        "true",
        "10.0.0.0",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..5_000 {
        let annotation = &SETTINGS[rng.usize(..SETTINGS.len())];
        let key = table().keys_of(annotation).next().unwrap();
        let text: String = (0..rng.usize(..6))
            .map(|_| pieces[rng.usize(..pieces.len())])
            .collect();
        let resolved = read_on("acme", json!({}), &[(key, &text)]);
        assert!(
            resolved
                .problems
                .iter()
                .all(|problem| problem.field == annotation.field),
            "{text:?}"
        );
        assert!(
            resolved
                .problems
                .iter()
                .all(|problem| !problem.message.contains('\n'))
        );
        let again = read(serde_json::to_value(&resolved.settings).unwrap(), &[]);
        assert_eq!(
            (again.settings, again.problems),
            (resolved.settings, vec![]),
            "{text:?}"
        );
    }
}
