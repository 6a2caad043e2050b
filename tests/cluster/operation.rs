//! What an operator sees of a running process: probes, logs, metrics and traces.

use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use anyhow::ensure;
use axum::{Router, body::Bytes, routing::post};
use mooring_e2e::bed::{Bed, Builder};
use mooring_e2e::control_plane::fixtures;
use mooring_e2e::http_server::HttpServer;
use mooring_e2e::scratch::Scratch;
use mooring_e2e::serverscom::{Fault, Server, Simulator, TOKEN, When};
use mooring_e2e::wait::eventually;
use serde_json::Value;

use crate::MOORING;

/// The account has the real request limit.
fn new_cluster() -> Builder<Server> {
    Builder::new(MOORING, Simulator::default().serve())
        .uninitialized()
        .leader_election()
}

/// Run with a Go CCM's arguments and every kind of output, until a Service has its address.
async fn observed() -> (Bed<Server>, Collector) {
    let collector = Collector::start();
    let old_arguments = [
        "--allow-untagged-cloud",
        "--allocate-node-cidrs=true",
        "--cluster-cidr=10.32.0.0/12",
        "--configure-cloud-routes=false",
        "--leader-elect=true",
        "--use-service-account-credentials",
        "-v",
        "9",
    ];
    let bed = new_cluster()
        .mooring(|it| it.args(&old_arguments))
        .env("MOORING_LOGGING_FORMAT", "json")
        .env(
            "OTEL_EXPORTER_OTLP_ENDPOINT",
            format!("http://{}", collector.server.address()),
        )
        // So that only the flush at exit can deliver the spans.
        .env("OTEL_BSP_SCHEDULE_DELAY", "3600000")
        .start()
        .await;
    bed.admin.apply(&fixtures::service("web", &[80])).await;
    bed.admin.wait_for_address("web").await;
    (bed, collector)
}

#[tokio::test]
async fn metrics_show_the_leader_the_requests_and_the_balancer() {
    let (bed, _collector) = observed().await;
    eventually("the metrics to show the balancer", async || {
        let (_, metrics) = bed.mooring.get("/metrics").await?;
        for sample in [
            "mooring_leader 1\n",
            "mooring_reconciles_total{controller=",
            "mooring_cloud_requests_total{method=\"POST\",code=\"20",
            "mooring_cloud_budget_requests{kind=\"limit\"} 2000\n",
            "mooring_time_to_address_seconds_count 1\n",
            "mooring_balancers{condition=\"Ready\",status=\"true\"} 1\n",
            "mooring_balancer_backends{namespace=\"default\",name=\"web\"} 1\n",
        ] {
            ensure!(metrics.contains(sample), "no {sample} in {metrics}");
        }
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn logs_are_json_name_ignored_arguments_and_hold_no_token() {
    let (mut bed, _collector) = observed().await;
    assert!(bed.mooring.stop().await.success());
    let logs = bed.mooring.logs();
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    let lines: Vec<Value> = logs.lines().map(parse).collect();
    let warnings = lines.iter().filter(|line| line["level"] == "WARN");
    let ignored = warnings.filter(|line| line["message"].to_string().contains(" is ignored: "));
    assert_eq!(ignored.count(), 3);
    assert!(lines.iter().any(|line| line["message"] == "cloud request"));
    assert!(!logs.contains(TOKEN));
}

#[tokio::test]
async fn traces_lead_from_a_request_to_its_reconcile_and_are_flushed_at_exit() {
    let (mut bed, collector) = observed().await;
    assert!(bed.mooring.stop().await.success());
    let exports = collector.exports.lock().unwrap();
    assert!(contains(&exports, "service.name") && !contains(&exports, "unknown_service"));
    assert!(!contains(&exports, TOKEN));
    let spans = spans(&exports);
    let is_create = |span: &&Span| span.name == b"cloud_request" && contains(span.whole, "POST");
    let create = spans.iter().find(is_create).expect("a span for the create");
    let mut root = create;
    while !root.parent.is_empty() {
        root = spans
            .iter()
            .find(|it| it.id == root.parent)
            .expect("its parent");
    }
    assert_eq!((root.name, root.trace), (&b"reconcile"[..], create.trace));
    assert!(contains(root.whole, "web"));
}

#[tokio::test]
async fn a_late_api_server_is_waited_for() {
    let bed = new_cluster().build().await;
    let mut proxy = bed.plane.fault_proxy().await;
    proxy.refuse_connections(true);
    let mut mooring = bed.mooring.replica().kubeconfig(proxy.kubeconfig());
    mooring.spawn();
    eventually("Mooring to say what it waits for", async || {
        ensure!(mooring.logs().contains("waiting for the API server"));
        Ok(())
    })
    .await;
    assert_eq!(mooring.get("/healthz").await.unwrap().0, 200);
    assert_eq!(mooring.get("/readyz").await.unwrap().0, 503);
    proxy.refuse_connections(false);
    bed.admin.apply(&fixtures::service("web", &[80])).await;
    bed.admin.wait_for_address("web").await;
}

#[tokio::test]
async fn a_cloud_outage_fails_no_probe_and_needs_no_restart() {
    let bed = new_cluster()
        .cloud(|cloud| cloud.inject(When::any(), Fault::Status(503)))
        .start()
        .await;
    bed.admin.apply(&fixtures::service("web", &[80])).await;
    bed.admin
        .wait_for_condition("l4b", "web", "Synced", false)
        .await;
    eventually("the outage to be noticed", async || {
        ensure!(
            bed.mooring
                .get("/metrics")
                .await?
                .1
                .contains("code=\"503\"")
        );
        Ok(())
    })
    .await;
    for probe in ["/healthz", "/readyz"] {
        assert_eq!(bed.mooring.get(probe).await.unwrap().0, 200, "{probe}");
    }
    bed.cloud.clear_faults();
    bed.admin.wait_for_address("web").await;
}

#[tokio::test]
async fn a_new_token_needs_no_restart() {
    let secret = Scratch::new("secret");
    let bed = new_cluster()
        .mooring(|it| it.without_env("SERVERSCOM_TOKEN"))
        .env("SERVERSCOM_TOKEN_FILE", secret.write("token", TOKEN))
        .start()
        .await;
    bed.admin.apply(&fixtures::service("web", &[80])).await;
    bed.admin.wait_for_address("web").await;

    // As the kubelet does it: the new file takes the old one's place in one step.
    let rotated = secret.write("next", "rotated-token\n");
    std::fs::rename(rotated, secret.join("token")).unwrap();
    bed.cloud
        .configure(|config| config.tokens = vec!["rotated-token".into()]);
    bed.admin.apply(&fixtures::service("api", &[80])).await;
    bed.admin.wait_for_address("api").await;
    assert_eq!(bed.cloud.writes().last().unwrap().token, "rotated-token");
}

struct Collector {
    server: HttpServer,
    /// Protobuf messages that are joined read as one.
    exports: Arc<Mutex<Vec<u8>>>,
}

impl Collector {
    fn start() -> Self {
        let exports = Arc::new(Mutex::new(Vec::new()));
        let sink = exports.clone();
        let receive = async move |body: Bytes| sink.lock().unwrap().extend(body);
        let router = Router::new().route("/v1/traces", post(receive));
        let server = HttpServer::start(TcpListener::bind("127.0.0.1:0").unwrap(), || router);
        Self { server, exports }
    }
}

struct Span<'a> {
    trace: &'a [u8],
    id: &'a [u8],
    parent: &'a [u8],
    name: &'a [u8],
    whole: &'a [u8],
}

/// The numbers are those of OTLP's `trace.proto`.
fn spans(export: &[u8]) -> Vec<Span<'_>> {
    let resources = fields(export, 1).into_iter();
    let scopes = resources.flat_map(|resource| fields(resource, 2));
    let spans = scopes.flat_map(|scope| fields(scope, 2)).map(|whole| {
        let field = |number| fields(whole, number).pop().unwrap_or_default();
        Span {
            trace: field(1),
            id: field(2),
            parent: field(4),
            name: field(5),
            whole,
        }
    });
    spans.collect()
}

/// The values of one length-delimited field of a protobuf message.
fn fields(mut message: &[u8], number: usize) -> Vec<&[u8]> {
    fn varint(bytes: &mut &[u8]) -> usize {
        let byte = usize::from(*bytes.split_off_first().unwrap());
        (byte & 127) | if byte > 127 { varint(bytes) << 7 } else { 0 }
    }
    let mut values = Vec::new();
    while !message.is_empty() {
        let key = varint(&mut message);
        let length = match key & 7 {
            0 => message.iter().position(|byte| *byte < 128).unwrap() + 1,
            1 => 8,
            2 => varint(&mut message),
            _ => 4,
        };
        let value = message.split_off(..length).unwrap();
        if key >> 3 == number {
            values.push(value);
        }
    }
    values
}

fn contains(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|it| it == text.as_bytes())
}
