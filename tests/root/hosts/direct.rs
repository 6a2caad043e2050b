//! `forwarding: Direct`, with a real kube-proxy on each node. Pods answer with `NODE CLIENT`.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::ensure;
use futures::future::join_all;
use mooring_e2e::bed::Bed;
use mooring_e2e::control_plane::fixtures;
use mooring_e2e::hosts::Hosts;
use mooring_e2e::hosts::node::{Node, POD_PORT};
use mooring_e2e::hosts::traffic::{Client, ask_tcp, ask_udp};
use mooring_e2e::monitoring::Scrape;
use mooring_e2e::network::{self, Host, Network};
use mooring_e2e::process;
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::time::timeout;

use super::lists::is_cleaned;
use super::support::*;
use crate::whole_cluster::traffic::Traffic;

/// So many flows miss one of three nodes about once in 60,000 times.
const SAMPLE: usize = 30;

struct Site {
    nodes: [Node; 3],
    service: Value,
    addresses: Vec<IpAddr>,
    bed: Bed<Hosts>,
}

impl Site {
    /// Serves `web` in both families, under the `Local` policy, with pods on the first two nodes.
    async fn start(hosts: usize, forwarding: &str) -> Self {
        let bed = on(installed(hosts).await).nodes(&[]).start().await;
        let [a, b, c] = ["a", "b", "c"].map(|name| Node::join(&bed, name));
        let nodes: [Node; 3] = tokio::join!(a, b, c).into();
        let mut service = annotated(dual_stack("web"), "forwarding", forwarding);
        service["spec"]["externalTrafficPolicy"] = "Local".into();
        bed.provision(&service).await;
        bed.admin.wait_for_address("web").await;
        let addresses = published(&bed.admin.get("svc", "web").await);
        let site = Self {
            nodes,
            service,
            addresses,
            bed,
        };
        site.move_pods(&[0, 1]).await;
        site
    }

    /// Returns once new flows reach each of these nodes, and no other.
    async fn move_pods(&self, indexes: &[usize]) {
        let nodes: Vec<_> = indexes.iter().map(|it| &self.nodes[*it]).collect();
        self.bed.place_pods(&self.service, POD_PORT, &nodes).await;
        let names: BTreeSet<_> = nodes.iter().map(|it| it.name).collect();
        eventually(&format!("new flows to reach {names:?}"), async || {
            let answers = self.sample().await?;
            let reached: BTreeSet<_> = answers.iter().map(|it| &it[..1]).collect();
            ensure!(reached == names, "{answers:?}");
            Ok(())
        })
        .await;
    }

    /// The answers to new flows of each protocol and family.
    async fn sample(&self) -> anyhow::Result<BTreeSet<String>> {
        let mut answers = BTreeSet::new();
        for address in self.addresses.repeat(SAMPLE / 2) {
            answers.extend([ask_tcp(address, PORT).await?, ask_udp(address, PORT).await?]);
        }
        Ok(answers)
    }

    async fn pods_see_clients(&self, expected: bool) {
        let network = &self.bed.cloud.network;
        let own = [
            network.gateway().to_string(),
            network.gateway_v6().to_string(),
        ];
        eventually(
            &format!("pods seeing clients to be {expected}"),
            async || {
                let answers = self.sample().await?;
                ensure!(
                    answers
                        .iter()
                        .all(|it| own.contains(&it[2..].into()) == expected),
                    "{answers:?}"
                );
                Ok(())
            },
        )
        .await;
    }

    /// Each with its first answer.
    async fn connections(&self) -> Vec<(Client, String)> {
        let clients = self.addresses.repeat(SAMPLE / 2).into_iter();
        answered(join_all(clients.map(async |it| Client::tcp(it, PORT).await.unwrap())).await).await
    }
}

async fn answered(clients: Vec<Client>) -> Vec<(Client, String)> {
    join_all(clients.into_iter().map(async |mut client| {
        let answer = client.ask().await.unwrap();
        (client, answer)
    }))
    .await
}

async fn answer_as_before(clients: &mut [(Client, String)], step: &str) {
    for (client, before) in clients {
        assert_eq!(client.ask().await.expect(step), *before, "{step}");
    }
}

/// Connections from behind a router that passes at most 1,280 bytes to them.
async fn distant_connections(
    site: &Site,
    network: &Network,
    client: &Host,
) -> Vec<(Client, String)> {
    for address in [IpAddr::from(client.address()), client.address_v6().into()] {
        network::ip(&format!(
            "route add {address} dev {} mtu lock 1280",
            network.bridge()
        ));
    }
    let connect = async |address: IpAddr| {
        let stream = client.tcp_socket(address).connect((address, PORT).into());
        Client::Tcp(BufReader::new(stream.await.unwrap()))
    };
    answered(join_all(site.addresses.repeat(SAMPLE / 2).into_iter().map(connect)).await).await
}

#[tokio::test]
async fn errors_and_fragments_follow_their_flow_and_only_admitted_clients_are_forwarded() {
    let site = Site::start(1, "Direct").await;
    let (bed, host) = (&site.bed, site.bed.cloud.machine(0));
    site.pods_see_clients(true).await;
    let far = Network::create();
    let client = far.add_host();
    let mut distant = distant_connections(&site, &far, &client).await;
    let mut flows = Vec::new();
    for address in site.addresses.repeat(SAMPLE / 2) {
        flows.push(Client::udp(address, PORT).await.unwrap());
    }
    let mut flows = answered(flows).await;

    site.move_pods(&[0, 1, 2]).await;
    answer_as_before(&mut flows, "a node has gained a pod").await;
    for (flow, before) in &mut flows {
        assert_eq!(
            flow.request(&"x".repeat(5000)).await.expect("fragments"),
            *before
        );
    }
    connections_pass_over_a_silent_node(&site).await;
    // Now only its pin can lead an ICMP error to a connection's node.
    site.move_pods(&[2]).await;
    for (connection, before) in &mut distant {
        // A node remembers the path's MTU, so each connection must teach it anew.
        for node in &site.nodes {
            node.host.ip("route flush cache");
            node.host.ip("-6 route flush cache");
        }
        let answer = connection.request("20000\n").await.expect("a long answer");
        assert_eq!(answer.trim(), before);
    }

    let tracked = format!("conntrack -L --orig-dst {}", site.addresses[0]);
    assert_eq!(host.sh(&tracked).await, "");

    let mut open = site.connections().await;
    host.sh("nft delete table netdev mooring").await;
    for (connection, _) in &mut open {
        let Client::Tcp(stream) = connection else {
            unreachable!()
        };
        stream.write_all(b"?\n").await.unwrap();
    }
    for (connection, before) in &mut open {
        let answer = eventually("the table to be back", async || {
            connection.request("").await
        });
        assert_eq!(answer.await, *before);
    }
    let refused = Client::tcp(site.addresses[0], POD_PORT)
        .await
        .err()
        .unwrap();
    assert!(refused.to_string().contains("refused"), "{refused}");

    let ranges = [format!("{}/32", client.address())];
    let narrowed = json!({"metadata": {"annotations": {"service.beta.kubernetes.io/load-balancer-source-ranges": ranges[0]}}});
    bed.admin.patch("svc", "web", &narrowed).await;
    eventually("other clients to be shut out", async || {
        let asks = site
            .addresses
            .iter()
            .map(async |it| tokio::join!(ask_tcp(*it, PORT), ask_udp(*it, PORT)));
        let answers = join_all(asks).await;
        ensure!(
            answers
                .iter()
                .all(|(tcp, udp)| tcp.is_err() && udp.is_err()),
            "{answers:?}"
        );
        Ok(())
    })
    .await;
    let admitted = client
        .tcp_socket(site.addresses[0])
        .connect((site.addresses[0], PORT).into());
    Client::Tcp(BufReader::new(admitted.await.unwrap()))
        .ask()
        .await
        .unwrap();
}

#[tokio::test]
async fn traffic_is_counted_and_a_distant_node_and_a_captured_address_are_named() {
    let site = Site::start(1, "Direct").await;
    let (bed, address) = (&site.bed, site.addresses[0]);
    let mut quiet = annotated(service("quiet"), "forwarding", "direct");
    quiet["spec"]["allocateLoadBalancerNodePorts"] = false.into();
    bed.place_pods(&quiet, POD_PORT, &[&site.nodes[2]]).await;
    let quiet: IpAddr = bed.provision(&quiet).await.address.parse().unwrap();
    let mooring = &bed.mooring;
    mooring
        .shows("listener_connections_total", &["quiet"], 0)
        .await;
    // They stay open, since a source port that is used again continues its flow.
    let mut flows = Vec::new();
    for _ in 0..3 {
        flows.push(Client::udp(quiet, PORT).await.unwrap());
        ask_tcp(quiet, PORT).await.unwrap();
    }
    answered(flows).await;
    for protocol in ["TCP", "UDP"] {
        mooring
            .shows("listener_connections_total", &["quiet", protocol], 3)
            .await;
    }
    // Each datagram has one byte, and 28 of headers.
    mooring
        .shows("listener_received_bytes_total", &["quiet", "UDP"], 3 * 29)
        .await;
    let scrape = Scrape::of(mooring).await.unwrap();
    assert_eq!(scrape.sum("listener_sent_bytes_total", &["quiet"]), None);

    let far = Network::create();
    bed.apply(&fixtures::node("far", far.add_local_address()))
        .await;
    let words = format!("leaves out the nodes at {}", far.address(2));
    let balancer = bed.says("quiet", "Degraded", &words).await;
    assert_eq!(balancer["status"]["backends"]["total"], 4);
    let is_named = |it: &Value| it["status"]["backends"]["unhealthy"] == json!(["far"]);
    bed.admin
        .wait_for("l4b", "quiet", "the node's name", is_named)
        .await;
    for _ in 0..SAMPLE {
        ask_tcp(quiet, PORT).await.unwrap();
    }
    bed.remove("node", "far").await;

    let mut thief = fixtures::service("other/thief", &[PORT]);
    thief["spec"]["type"] = "ClusterIP".into();
    thief["spec"]["externalIPs"] = json!([address]);
    bed.apply(&thief).await;
    let words = format!("port {PORT}/TCP may lose its traffic to Service other/thief");
    bed.says("web", "Degraded", &words).await;
    bed.remove("svc", "other/thief").await;
    whole(bed, "web").await;
}

#[tokio::test]
async fn connections_outlive_a_switch_either_way_and_a_standby() {
    let mut site = Site::start(2, "Proxy").await;
    let addresses = site.addresses.clone();
    let mut proxied = site.connections().await;
    let traffic = addresses
        .iter()
        .map(|&it| Traffic::start(move || patient_request(it)));
    let traffic: Vec<_> = traffic.collect();

    site.bed.set("web", "forwarding", "Direct").await;
    site.pods_see_clients(true).await;
    answer_as_before(&mut proxied, "switched to Direct").await;
    let mut direct = site.connections().await;
    site.bed.set("web", "forwarding", "Proxy").await;
    site.pods_see_clients(false).await;
    answer_as_before(&mut direct, "switched back").await;
    answer_as_before(&mut proxied, "switched back").await;
    for traffic in traffic {
        traffic.assert_unbroken("both switches").await;
    }
    assert_eq!(
        published(&site.bed.admin.get("svc", "web").await),
        addresses
    );

    drop(proxied);
    // This time the Service's status has no need to change.
    site.bed.set("web", "ip-mode", "VIP").await;
    let is_vip = |it: &Value| it["status"]["loadBalancer"]["ingress"][0]["ipMode"] == "VIP";
    site.bed.admin.wait_for("svc", "web", "VIP", is_vip).await;
    site.bed.set("web", "forwarding", "Direct").await;
    site.pods_see_clients(true).await;
    site.move_pods(&[2]).await;
    assert!(direct.iter().any(|(_, answer)| answer.starts_with('a')));
    let exclude = async |value: Value| {
        let labels = json!({"node.kubernetes.io/exclude-from-external-load-balancers": value});
        let (admin, total) = (&site.bed.admin, if value.is_null() { 3 } else { 2 });
        admin
            .patch("node", "a", &json!({"metadata": {"labels": labels}}))
            .await;
        let has_total = |it: &Value| it["status"]["backends"]["total"] == total;
        admin
            .wait_for("l4b", "web", "the pool to change", has_total)
            .await;
    };
    exclude("".into()).await;
    answer_as_before(&mut direct, "a node has left the pool").await;
    exclude(Value::Null).await;
    site.bed.mooring.stop().await;
    // With no controller, only the command can give the other host these flows.
    let mut late = site.connections().await;
    site.move_pods(&[0, 1]).await;
    let hosts = &site.bed.cloud;
    hosts.is_fit(0).await;
    hosts.is_fit(1).await;
    let active = hosts.holder(addresses[0]).await;
    let name = hosts.machine(active).address().to_string();
    let command = site.bed.mooring.replica().without_flag("kubeconfig");
    command.run(&["hosts", "standby", &name]).await.success();
    moves_to(hosts, 1 - active, addresses[0]).await;
    answer_as_before(&mut direct, "standby").await;
    answer_as_before(&mut late, "standby").await;
    command
        .run(&["hosts", "clean", "--force", &name])
        .await
        .success();
    is_cleaned(hosts, active).await;
}

/// The node passes its health checks all the while. A later try picks it again one time in three,
/// so one connection may run out of time.
async fn connections_pass_over_a_silent_node(site: &Site) {
    let nft = async |script: &str| {
        let mut command = site.nodes[0].host.command("nft");
        command.arg(script);
        process::run(command, b"").await.success();
    };
    let hook = "type filter hook prerouting priority raw";
    nft(&format!(
        "table inet silent {{ chain syn {{ {hook}; tcp dport {PORT} tcp flags syn drop; }}; }}"
    ))
    .await;
    let requests = site.addresses.repeat(SAMPLE / 3).into_iter();
    let answers =
        join_all(requests.map(|it| timeout(Duration::from_secs(20), patient_request(it)))).await;
    let failures = answers.iter().filter(|it| !matches!(it, Ok(Ok(_))));
    assert!(failures.count() <= 1, "{answers:?}");
    nft("delete table inet silent").await;
}

/// It outlasts a SYN that is lost.
async fn patient_request(address: IpAddr) -> anyhow::Result<String> {
    let stream = tokio::net::TcpStream::connect((address, PORT)).await?;
    Client::Tcp(BufReader::new(stream)).ask().await
}
