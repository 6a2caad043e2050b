//! The chart and the image on a cluster with real kubelets. It is one story, as each step needs
//! the one before.

mod hosts;
mod image;
mod release;
mod shared_address;
mod shop;
pub mod traffic;
mod workloads;

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use mooring_e2e::cluster::{API_PORT, Cluster};
use mooring_e2e::control_plane::fixtures::UNINITIALIZED_TAINT;
use mooring_e2e::control_plane::{Objects, condition};
use mooring_e2e::net::http_get;
use mooring_e2e::network::Network;
use mooring_e2e::repository_path;
use mooring_e2e::serverscom::{DataPlane, HostType, Simulator, TOKEN};
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use shop::{Client, PROXY_PORT};
use traffic::Traffic;

const NODES: [&str; 2] = ["node-a", "node-b"];
const LEASE: &str = "kube-system/cloud-controller-manager";
const CHART: &str = concat!("./mooring-", env!("CARGO_PKG_VERSION"), ".tgz");
const CLASS: &str = "mooring.dev/l4";

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn one_helm_install_serves_a_new_cluster_and_no_request_fails_during_maintenance() {
    let mut story = Story::begin().await;
    story.installing_initialises_the_nodes().await;
    let client = story.a_service_is_reached_from_outside().await;

    let traffic = Traffic::start(move || client.ask_for_a_pod());
    story.kill_the_leader().await;
    traffic.assert_unbroken("leader killed").await;
    story.upgrade_the_chart().await;
    traffic.assert_unbroken("chart upgraded").await;
    story.roll_the_application().await;
    traffic.assert_unbroken("application rolled").await;
    story.drain_and_power_off_a_node().await;
    traffic.assert_unbroken("node drained").await;
    story.uninstalling_keeps_the_crd_and_the_balancer().await;
    traffic.assert_unbroken("chart uninstalled").await;

    story.with_a_class_it_runs_on_the_pod_network(client).await;
}

struct Story {
    admin: Objects,
    cluster: Cluster,
    cloud: Simulator,
    data_plane: DataPlane,
    network: Network,
}

impl Story {
    async fn begin() -> Self {
        let network = Network::create();
        let cloud = Simulator::default();
        let data_plane = DataPlane::start(&cloud, &network).await;
        let cluster = Cluster::start(&network, &NODES).await;
        let admin = cluster.admin().await;
        for node in &cluster.nodes {
            cloud.add_host(HostType::Dedicated, node.name(), node.address());
            let role =
                json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}});
            admin.patch("node", node.name(), &role).await;
        }
        let roots = std::fs::read_to_string(data_plane.certificate_authority()).unwrap();
        for (name, data) in [
            ("serverscom-token", json!({"token": TOKEN})),
            ("test-roots", json!({"roots": roots})),
        ] {
            let metadata = json!({"name": name, "namespace": "kube-system"});
            let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data});
            admin.apply(&secret).await;
        }
        let chart = repository_path("charts/mooring");
        cluster.helm(&["package", chart.to_str().unwrap()]).await;
        Self {
            admin,
            cluster,
            cloud,
            data_plane,
            network,
        }
    }

    async fn helm(&self, action: &str, extra: &[&str]) {
        let url = format!("--set=serverscom.baseURL={}", self.data_plane.base_url());
        // In the very place of the image's own roots, which shows that those are the ones read.
        let roots = json!({
            "extraVolumes": [{"name": "roots", "secret": {"secretName": "test-roots"}}],
            "extraVolumeMounts": [{"name": "roots", "subPath": "roots", "mountPath": image::CA_ROOTS}],
        });
        let roots = format!("--set-json={roots}");
        let install = "--set=provider=serverscom,existingSecret=serverscom-token";
        let arguments = [
            action,
            "mooring",
            CHART,
            "-nkube-system",
            install,
            &url,
            &roots,
        ];
        self.cluster.helm(&[&arguments, extra].concat()).await;
    }

    /// Waits for exactly this many pods, all ready and each with this argument.
    async fn mooring_pods(&self, count: usize, argument: &str) -> Vec<Value> {
        eventually("Mooring's pods", async || {
            let pods = self.admin.try_list("pod", "kube-system").await?;
            ensure!(pods.len() == count, "{} pods", pods.len());
            for pod in &pods {
                let arguments = items(&pod["spec"]["containers"][0]["args"]);
                ensure!(arguments.contains(&argument.into()), "an old pod");
                ensure!(is_ready(pod), "{}", pod["status"]);
            }
            Ok(pods)
        })
        .await
    }

    async fn installing_initialises_the_nodes(&self) {
        let tainted = |node: &Value| {
            node["spec"]["taints"]
                .to_string()
                .contains(UNINITIALIZED_TAINT)
        };
        for node in self.admin.list("node", "").await {
            assert!(tainted(&node) && !is_ready(&node), "{node}");
        }
        self.helm("install", &[]).await;
        let pods = self.mooring_pods(2, "--listen=127.0.0.1:10268").await;
        for node in &self.cluster.nodes {
            let address = json!({"type": "InternalIP", "address": node.address()});
            let initialised =
                |it: &Value| !tainted(it) && items(&it["status"]["addresses"]).contains(&address);
            let node = self
                .admin
                .wait_for("node", node.name(), "initialised", initialised)
                .await;
            assert!(text(&node["spec"]["providerID"]).starts_with("serverscom://"));
        }
        for pod in pods {
            let container = &pod["status"]["containerStatuses"][0];
            assert_eq!(container["restartCount"], 0, "{container}");
        }
    }

    async fn a_service_is_reached_from_outside(&self) -> Client {
        self.cluster.install_network_plugin();
        for object in shop::objects() {
            self.admin.apply(&object).await;
        }
        self.cluster
            .kubectl(&["rollout", "status", "deploy/shop"])
            .await;
        let client = Client {
            address: self.network.add_local_address(),
            balancer: self.admin.wait_for_address("shop").await.parse().unwrap(),
        };
        eventually("both pods to answer, and every request", async || {
            let mut pods = BTreeSet::new();
            for _ in 0..20 {
                pods.insert(client.ask_for_a_pod().await?);
            }
            ensure!(pods.len() == 2, "{pods:?}");
            Ok(())
        })
        .await;
        assert!(client.ask_over_udp().await.unwrap().starts_with("shop-"));
        assert_eq!(
            client.ask(PROXY_PORT).await.unwrap(),
            client.address.to_string()
        );
        client
    }

    async fn kill_the_leader(&self) {
        let holder = |lease: &Value| text(&lease["spec"]["holderIdentity"]).to_owned();
        let leader = holder(&self.admin.get("lease", LEASE).await);
        let mut nodes = self.cluster.nodes.iter();
        let node = nodes.find(|it| leader.starts_with(it.name())).unwrap();
        let pods = self.admin.list("pod", "kube-system").await;
        let pod = pods.iter().find(|it| it["spec"]["nodeName"] == node.name());
        let container = &pod.unwrap()["status"]["containerStatuses"][0]["containerID"];
        node.kill_container(text(container)).await;
        let succeeded = |lease: &Value| holder(lease) != leader;
        self.admin
            .wait_for("lease", LEASE, "a new leader", succeeded)
            .await;
    }

    async fn upgrade_the_chart(&self) {
        // As an older chart might have left it.
        let crd = "l4balancers.mooring.dev";
        let older = json!({"spec": {"names": {"shortNames": null}}});
        self.admin.patch("crd", crd, &older).await;
        // A stand-in for the Prometheus Operator's CRD.
        self.admin
            .apply(&json!({
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": "podmonitors.monitoring.coreos.com"},
                "spec": {
                    "group": "monitoring.coreos.com",
                    "scope": "Namespaced",
                    "names": {"kind": "PodMonitor", "plural": "podmonitors"},
                    "versions": [{"name": "v1", "served": true, "storage": true, "schema": {
                        "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
                    }}],
                },
            }))
            .await;
        let established = ["wait", "--for=condition=Established", "crd", "--all"];
        self.cluster.kubectl(&established).await;

        let gateway = self.network.gateway();
        let api = format!("--set=apiServer.host={gateway},apiServer.port={API_PORT}");
        self.helm("upgrade", &["--set=podMonitor.enabled=true", &api])
            .await;
        self.mooring_pods(2, "--listen=0.0.0.0:10268").await;
        let names = &self.admin.get("crd", crd).await["spec"]["names"];
        assert_eq!(names["shortNames"], json!(["l4b"]));
        self.the_pod_monitor_leads_to_one_leader_among(2).await;
    }

    /// Finds the targets as the Prometheus Operator would, and scrapes them from another host.
    async fn the_pod_monitor_leads_to_one_leader_among(&self, replicas: usize) {
        let get = [
            "get",
            "podmonitor/mooring",
            "-nkube-system",
            "-ojsonpath={.spec}",
        ];
        let monitor: Value = serde_json::from_str(&self.cluster.kubectl(&get).await).unwrap();
        let selector = monitor["selector"]["matchLabels"].as_object().unwrap();
        let endpoint = &monitor["podMetricsEndpoints"][0];
        eventually("the metrics of every replica", async || {
            let mut pages = Vec::new();
            for pod in self.admin.try_list("pod", "kube-system").await? {
                let labels = &pod["metadata"]["labels"];
                ensure!(selector.iter().all(|(key, value)| labels[key] == *value));
                let mut ports = items(&pod["spec"]["containers"][0]["ports"]).iter();
                let port = ports
                    .find(|it| it["name"] == endpoint["port"])
                    .context("no port")?;
                let (host, path) = (text(&pod["status"]["podIP"]), text(&endpoint["path"]));
                let url = format!("http://{host}:{}{path}", port["containerPort"]);
                pages.push(http_get(&url).await?.1);
            }
            let count = |line| pages.iter().filter(|page| page.contains(line)).count();
            let roles = (count("\nmooring_leader 1\n"), count("\nmooring_leader 0\n"));
            ensure!(roles == (1, replicas - 1), "{pages:?}");
            Ok(())
        })
        .await;
    }

    async fn roll_the_application(&self) {
        let old = self.admin.list("pod", "default").await;
        for step in ["restart", "status"] {
            self.cluster
                .kubectl(&["rollout", step, "deploy/shop"])
                .await;
        }
        for pod in old {
            self.admin
                .wait_until_gone("pod", text(&pod["metadata"]["name"]))
                .await;
        }
    }

    /// The steps in docs/traffic.md.
    async fn drain_and_power_off_a_node(&mut self) {
        let (node, exclude) = (
            NODES[1],
            "node.kubernetes.io/exclude-from-external-load-balancers=",
        );
        self.cluster
            .kubectl(&["label", "node", node, exclude])
            .await;
        let dropped = |it: &Value| {
            it["status"]["backends"]["total"] == 1 && condition(it, "Synced")["status"] == "True"
        };
        self.admin
            .wait_for("l4b", "shop", "one node, and Synced", dropped)
            .await;
        let in_effect = self.cloud.serving_balancers()[0]["upstream_zones"].to_string();
        assert!(!in_effect.contains(&self.cluster.nodes[1].address().to_string()));
        let drain = [
            "drain",
            node,
            "--ignore-daemonsets",
            "--delete-emptydir-data",
        ];
        self.cluster.kubectl(&drain).await;
        // A machine that is shut down stops its remaining pods first.
        let elsewhere = format!("--set=nodeSelector.kubernetes\\.io/hostname={}", NODES[0]);
        self.helm(
            "upgrade",
            &["--reuse-values", "--set=logging.format=json", &elsewhere],
        )
        .await;
        self.mooring_pods(1, "--logging-format=json").await;
        self.cluster.nodes[1].power_off();
    }

    async fn uninstalling_keeps_the_crd_and_the_balancer(&self) {
        self.cluster
            .helm(&["uninstall", "mooring", "-nkube-system"])
            .await;
        self.mooring_pods(0, "").await;
        let balancer = self.admin.get("l4b", "shop").await;
        assert!(balancer["metadata"]["deletionTimestamp"].is_null());
        let writes = self.cloud.writes().into_iter();
        let methods: Vec<_> = writes
            .map(|it| it.method.to_string())
            .filter(|it| it != "PUT")
            .collect();
        assert_eq!(methods, ["POST"]);
    }

    async fn with_a_class_it_runs_on_the_pod_network(&self, client: Client) {
        let class = format!("--set=loadBalancerClass={CLASS},podMonitor.enabled=true");
        self.helm("install", &[&class]).await;
        for pod in self.mooring_pods(2, "--controllers=service").await {
            assert_ne!(pod["status"]["podIP"], pod["status"]["hostIP"]);
        }
        self.the_pod_monitor_leads_to_one_leader_among(2).await;
        let mut service = shop::service("classy");
        service["spec"]["loadBalancerClass"] = CLASS.into();
        self.admin.apply(&service).await;
        let balancer = self.admin.wait_for_address("classy").await.parse().unwrap();
        assert_ne!(balancer, client.balancer);
        let client = Client { balancer, ..client };
        eventually("an answer", async || client.ask_for_a_pod().await).await;
    }
}

fn is_ready(object: &Value) -> bool {
    condition(object, "Ready")["status"] == "True"
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
