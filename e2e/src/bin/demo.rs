//! `make demo`: a Service gets a balancer that carries traffic, all on this machine.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use axum::Router;
use mooring_e2e::control_plane::{ControlPlane, fixtures};
use mooring_e2e::http_server::HttpServer;
use mooring_e2e::mooring::Mooring;
use mooring_e2e::net::{LoopbackNet, http_get};
use mooring_e2e::repository_path;
use mooring_e2e::wait::eventually;
use tokio::signal::unix::{SignalKind, signal};

const EXAMPLE: &str = "examples/hello-world.yaml";
const SERVICE: &str = "hello-world";
const NODES: u8 = 3;
const INTERRUPTED: u8 = 130;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let (binary, keep) = match args.as_slice() {
        [binary] => (binary, false),
        [binary, flag] if flag == "--keep" => (binary, true),
        _ => {
            eprintln!("usage: demo PATH_TO_MOORING [--keep]");
            return ExitCode::FAILURE;
        }
    };
    let mut interrupt = signal(SignalKind::interrupt()).expect("handle Ctrl-C");
    let demo = tokio::select! {
        biased;
        _ = interrupt.recv() => return ExitCode::from(INTERRUPTED),
        demo = Demo::run(binary) => demo,
    };
    if keep {
        demo.print_how_to_explore();
        interrupt.recv().await;
    } else {
        println!("\nTo explore it yourself: make demo KEEP=1");
    }
    step("Cleaning up");
    ExitCode::SUCCESS
}

/// Dropping it ends every process, HAProxy included, and removes their files.
struct Demo {
    mooring: Mooring,
    binary: PathBuf,
    _backends: Vec<HttpServer>,
    plane: ControlPlane,
    url: String,
}

impl Demo {
    async fn run(binary: &str) -> Self {
        step("Starting etcd and kube-apiserver");
        let mut plane = ControlPlane::start().await;
        plane.start_controller_manager();
        let admin = plane.admin().await;

        step(&format!("Registering {NODES} nodes"));
        let net = LoopbackNet::unused();
        let nodes: Vec<_> = (1..=NODES)
            .map(|n| (format!("node-{n}"), net.address(n)))
            .collect();
        for (name, address) in &nodes {
            admin.apply(&fixtures::node(name, address)).await;
        }

        step("Starting mooring --cloud-provider=local");
        let mooring = Mooring::new(binary)
            .local()
            .kubeconfig(plane.mooring_kubeconfig());
        let mooring = mooring.started().await;

        step(&format!("kubectl apply -f {EXAMPLE}"));
        let example = repository_path(EXAMPLE).display().to_string();
        print!(
            "{}",
            plane.kubectl(&["apply", "-f", &example]).await.success()
        );
        let service = admin.get("svc", SERVICE).await;
        let port = &service["spec"]["ports"][0];
        let node_port = serde_json::from_value(port["nodePort"].clone()).expect("a node port");
        let backends = nodes
            .iter()
            .map(|(name, address)| backend(name, *address, node_port))
            .collect();

        admin.apply(&fixtures::ready_pod("default", SERVICE)).await;

        step("Waiting for the balancer");
        let url = format!(
            "http://{}:{}/",
            admin.wait_for_address(SERVICE).await,
            port["port"]
        );
        admin
            .wait_for_condition("l4b", SERVICE, "Ready", true)
            .await;
        eventually("the first health checks", async || {
            let status = admin.get("l4b", SERVICE).await["status"].take();
            let is_healthy = status["backends"]["healthy"] == nodes.len();
            ensure!(is_healthy && status["reason"] == "Serving", "{status}");
            Ok(())
        })
        .await;
        eventually("every backend to answer through the balancer", async || {
            let answers: BTreeSet<_> = ask(&url).await?.into_iter().collect();
            ensure!(answers.len() == nodes.len(), "{answers:?}");
            Ok(())
        })
        .await;

        step("kubectl get l4balancers");
        print!("{}", plane.kubectl(&["get", "l4balancers"]).await.success());
        step(&format!("Requests to {url}"));
        print!(
            "{}",
            ask(&url)
                .await
                .expect("answers through the balancer")
                .concat()
        );

        Self {
            mooring,
            binary: std::fs::canonicalize(binary).expect("the binary's path"),
            _backends: backends,
            plane,
            url,
        }
    }

    fn print_how_to_explore(&self) {
        step("Up until you press Ctrl-C. In another terminal:");
        println!(
            "export KUBECONFIG='{}'",
            self.plane.admin_kubeconfig().display()
        );
        println!(
            "export PATH=\"$PATH\":'{}':'{}'",
            repository_path(".tools/conda/bin").display(),
            self.binary.parent().expect("a folder").display()
        );
        println!(
            "export MOORING_CLOUD_PROVIDER=local MOORING_LOCAL_STATE_DIR='{}'",
            self.mooring.state_dir().display()
        );
        println!("kubectl describe l4balancer {SERVICE}");
        println!("kubectl annotate --overwrite service {SERVICE} mooring.dev/algorithm=SourceHash");
        println!("curl {}", self.url);
        println!("mooring plan");
        println!("\nMooring's log is {}.", self.mooring.log_file().display());
        println!(
            "This cluster runs no pods and counts no quotas: only {SERVICE} has backends that answer."
        );
        println!(
            "To try a move, annotate the object that takes the balancer with mooring.dev/wait-for-backends=false."
        );
    }
}

fn step(text: &str) {
    println!("\n==> {text}");
}

/// Stands in for kube-proxy and a pod: answers on a node's address and the Service's node port.
fn backend(node: &str, address: Ipv4Addr, port: u16) -> HttpServer {
    let listener = TcpListener::bind((address, port));
    let listener = listener.unwrap_or_else(|error| panic!("listen on {address}:{port}: {error}"));
    let greeting = format!("Hello from {node}\n");
    HttpServer::start(listener, || Router::new().fallback(greeting))
}

/// The answers to two requests for each node.
async fn ask(url: &str) -> anyhow::Result<Vec<String>> {
    let mut answers = Vec::new();
    for _ in 0..2 * NODES {
        answers.push(http_get(url).await?.1);
    }
    Ok(answers)
}
