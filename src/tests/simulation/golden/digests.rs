//! The digests in a status. If one changes, an upgrade reads or rewrites every balancer.

use mooring_e2e::serverscom::ReplyOnlyFields;

use super::*;
use crate::tests::simulation::site::TRUSTED_NAMESPACE;

impl Cluster {
    /// `applied.wish`, `applied.config` and `inEffect`.
    fn digests(&self) -> String {
        let progress = &self.object()["status"]["progress"];
        let applied = &progress["applied"];
        [&applied["wish"], &applied["config"], &progress["inEffect"]]
            .map(text)
            .join(" ")
    }
}

fn digests_of(objects: &[Value]) -> String {
    in_virtual_time(1, async { Cluster::with(objects).await.digests() })
}

fn declared(spec: Value) -> String {
    digests_of(&[backend(), edge(spec)])
}

fn trusted(listener: Value) -> String {
    let mut edge = edge(json!({"listeners": [listener]}));
    edge["metadata"]["namespace"] = TRUSTED_NAMESPACE.into();
    digests_of(&[edge])
}

/// Of a balancer that served `spec`, after an edit.
fn edited(spec: Value, change: impl FnOnce(&mut Value)) -> String {
    in_virtual_time(1, async {
        let edge = edge(spec);
        let cluster = Cluster::with(&[backend(), edge.clone()]).await;
        cluster.edit(&edge, change).await;
        cluster.digests()
    })
}

fn every_setting() -> Value {
    json!({
        "nodeSelector": {
            "matchLabels": {"topology.kubernetes.io/region": "AMS1"},
            "matchExpressions": [{"key": "role", "operator": "NotIn", "values": ["db"]}],
        },
        "maxNodes": 3,
        "algorithm": "RoundRobin",
        "proxyProtocol": true,
        "connectionLimit": 2000,
        "timeouts": {"client": "2m", "server": "45s"},
        "healthCheck": {"interval": "7s", "timeout": "9s", "healthyThreshold": 4, "unhealthyThreshold": 2},
        "sourceRanges": ["203.0.113.9/24", "2001:db8::/32", "198.51.100.7"],
        "location": "AMS1",
        "dedicatedCluster": "dedicated1",
        "cloudName": "shop-front",
        "hostname": "shop.example.com",
    })
}

#[test]
fn a_plain_service() {
    assert_eq!(
        digests_of(&[web(json!({}))]),
        "b814e9b98415f997 670c13471d3735b3 b4649e4097cee6a1"
    );
}

#[test]
fn a_service_with_every_annotation() {
    assert_eq!(
        digests_of(&[web(every_annotation())]),
        "15c53b9ff295a6b1 2e9c48f26360a2c0 185a2d6d55f2c61e"
    );
}

#[test]
fn a_service_whose_traffic_is_local() {
    let objects = [local(web(json!({}))), endpoints(&["node-0002"])];
    assert_eq!(
        digests_of(&objects),
        "57a2c7a9d79c0601 5b69c4ca70a75df2 b4649e4097cee6a1"
    );
}

#[test]
fn a_plain_declared_balancer() {
    assert_eq!(
        declared(json!({})),
        "29afe4768dc7e0db dcfe190f4d97c16d c9e596019ea9bef6"
    );
}

#[test]
fn a_declared_balancer_with_every_setting() {
    assert_eq!(
        declared(every_setting()),
        "696bc89153e0d3de 47ba1db2454d07da 96f22226c57cc628"
    );
}

#[test]
fn each_algorithm() {
    let with = |algorithm| declared(json!({"algorithm": algorithm}));
    assert_eq!(
        with("RoundRobin"),
        "cbb6786c2cdcc508 75f86b46195aed7d 3f3180d6c8144dd8"
    );
    assert_eq!(
        with("LeastConnections"),
        "bed50b7fe788b192 2a91c7222deb1534 7b643bfc6129ef8c"
    );
    assert_eq!(
        with("RandomLeastConnections"),
        "29afe4768dc7e0db dcfe190f4d97c16d c9c99f4d0accbfaa"
    );
    assert_eq!(
        with("SourceHash"),
        "29afe4768dc7e0db dcfe190f4d97c16d af6a5e14a489196a"
    );
}

#[test]
fn tuning_beyond_what_the_provider_takes() {
    let spec = json!({"connectionLimit": 100_000, "healthCheck": {"interval": "1h"}});
    assert_eq!(
        declared(spec),
        "26338117a6c70fe8 75bf6019612a3e66 560a6fe3baee3d75"
    );
}

#[test]
fn source_ranges_that_admit_everyone() {
    assert_eq!(
        declared(json!({"sourceRanges": ["0.0.0.0/0"]})),
        "29afe4768dc7e0db dcfe190f4d97c16d e8e0d69a4599d55a"
    );
}

#[test]
fn settings_that_bear_on_no_traffic_count_for_nothing() {
    let digests = edited(json!({}), |edge| {
        edge["spec"]["paused"] = true.into();
        edge["spec"]["deletionPolicy"] = "Retain".into();
        edge["spec"]["adoptID"] = edge["status"]["id"].clone();
    });
    assert_eq!(digests, declared(json!({})));
}

#[test]
fn listeners_out_of_order_with_a_named_port_and_their_own_proxy_protocol() {
    let listeners = json!([
        {"port": 443, "service": {"name": "web", "port": "http"}, "proxyProtocol": true},
        {"port": 53, "protocol": "UDP", "service": {"name": "web", "port": 53}},
        {"port": 53, "service": {"name": "web", "port": 80}, "proxyProtocol": false},
    ]);
    assert_eq!(
        declared(json!({"listeners": listeners})),
        "bb4cc77ebe0267a5 dc479096ffcab8a1 f977a9dc2fbca2ca"
    );
}

#[test]
fn a_listener_for_a_node_port() {
    assert_eq!(
        trusted(json!({"port": 80, "nodePort": 8080})),
        "6c2ae0c5e8cf86ad 9f7ef7409cd49429 caf18e548950032a"
    );
}

#[test]
fn a_listener_for_fixed_targets() {
    let targets = json!([
        {"address": "192.0.2.20", "port": 5432, "weight": 7},
        {"address": "192.0.2.3", "port": 5433},
    ]);
    assert_eq!(
        trusted(json!({"port": 5432, "targets": targets})),
        "c6ce1e78f1662a45 ba0810f8e1b20573 e2bad987811548d0"
    );
}

#[test]
fn a_listener_for_a_missing_service() {
    assert_eq!(
        digests_of(&[edge(json!({}))]),
        "6e0893fc716387f1 9673053bdb976a71 c9e596019ea9bef6"
    );
}

#[test]
fn a_listener_with_no_node_to_choose() {
    let selector = json!({"matchLabels": {"role": "none"}});
    let digests = edited(json!({}), |edge| edge["spec"]["nodeSelector"] = selector);
    assert_eq!(
        digests,
        "246d052e1e5c6319 dcfe190f4d97c16d ff978e89da7eb087"
    );
}

#[test]
fn a_listener_for_a_protocol_that_the_provider_lacks() {
    let service = json!({"name": "web", "port": 80});
    let listeners = json!([
        {"port": 80, "service": service},
        {"port": 80, "protocol": "SCTP", "service": service},
    ]);
    assert_eq!(
        declared(json!({"listeners": listeners})),
        "2d905978abc9c784 dcfe190f4d97c16d 172bb75fb2e1eeb8"
    );
}

#[test]
fn a_listener_that_is_guarded_by_its_services_ranges() {
    let mut service = backend();
    service["spec"]["loadBalancerSourceRanges"] = json!(["203.0.113.0/24"]);
    assert_eq!(
        digests_of(&[service, edge(json!({}))]),
        "abc9457fc8919974 9673053bdb976a71 c9e596019ea9bef6"
    );
}

#[test]
fn a_listener_that_the_namespace_is_not_trusted_with() {
    let listener = json!({"port": 80, "nodePort": 30080});
    let digests = edited(json!({}), |edge| edge["spec"]["listeners"][0] = listener);
    assert_eq!(
        digests,
        "03cab2fd2d850b8a dcfe190f4d97c16d c9e596019ea9bef6"
    );
}

#[test]
fn a_refused_setting_beside_the_last_good_ones() {
    let digests = edited(every_setting(), |edge| {
        edge["spec"]["hostname"] = "not a name".into();
        edge["spec"]["listeners"][0]["port"] = 8080.into();
    });
    assert_eq!(digests, "2e76ef10fd6d2561 8156d31353631389 none");
}

#[test]
fn a_refused_setting_with_no_last_good_ones() {
    let digests = edited(every_setting(), |edge| {
        edge["spec"]["hostname"] = "not a name".into();
        edge["status"] = json!({});
    });
    assert_eq!(digests, "e8ed774d67c20c12 47ba1db2454d07da none");
}

#[test]
fn source_ranges_that_cannot_be_read() {
    let ranges = json!(["10.0.0.0/99"]);
    let digests = edited(json!({}), |edge| edge["spec"]["sourceRanges"] = ranges);
    assert_eq!(
        digests,
        "3788e5f8ff8c796a dcfe190f4d97c16d c9e596019ea9bef6"
    );
}

#[test]
fn listeners_that_cannot_be_read() {
    let digests = edited(json!({}), |edge| edge["spec"]["listeners"] = json!([]));
    assert_eq!(
        digests,
        "c4c7f6c0370ae9cb dcfe190f4d97c16d c9e596019ea9bef6"
    );
}

/// A shortfall is compared as text, and one that is not recognised is sent again.
#[test]
fn settings_that_the_cloud_did_not_take() {
    in_virtual_time(1, async {
        let cluster = Cluster::start().await;
        (cluster.cloud).configure(|it| it.unknowns.reply_only_fields = ReplyOnlyFields::Dropped);
        let check = json!({"healthyThreshold": 4, "unhealthyThreshold": 2});
        let spec =
            json!({"healthCheck": check, "sourceRanges": ["203.0.113.0/24", "192.0.2.0/24"]});
        cluster.add(&[backend(), edge(spec)]).await;
        assert_eq!(
            cluster.digests(),
            "42802991e605716b 9673053bdb976a71 90c8536ddd042996"
        );
        let shortfalls = &cluster.object()["status"]["progress"]["shortfalls"];
        let shortfalls: Vec<_> = items(shortfalls)
            .map(|it| ["field", "old", "new"].map(|key| text(&it[key])))
            .collect();
        assert_eq!(
            shortfalls,
            [
                ["healthCheck.healthyThreshold", "3", "4"],
                ["healthCheck.unhealthyThreshold", "1", "2"],
                ["sourceRanges", "none", "192.0.2.0/24, 203.0.113.0/24"]
            ]
        );
    });
}
