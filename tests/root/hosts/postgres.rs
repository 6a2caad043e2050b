//! A real PostgreSQL session, which is idle for longer than a proxy's usual timeouts.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::ensure;
use mooring_e2e::bed::Bed;
use mooring_e2e::control_plane::{condition, fixtures};
use mooring_e2e::hosts::Hosts;
use mooring_e2e::process::{self, Process};
use mooring_e2e::scratch::Scratch;
use mooring_e2e::wait::{DEADLINE, eventually};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Child;
use tokio::time::{Instant, sleep_until, timeout};

use super::support::*;

const IDLE: Duration = Duration::from_secs(70);
const EXCLUDE: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

#[tokio::test]
async fn an_idle_session_outlives_changes_of_nodes_and_of_other_services() {
    let bed = pair().await;
    let service = bed.apply(&fixtures::service("db", &[5432])).await;
    let _server = Server::start(&bed, &service["spec"]["ports"][0]["nodePort"]).await;
    let address = bed.serving("db").await.address;
    eventually("PostgreSQL behind the balancer", async || {
        let mut probe = Command::new(program("pg_isready"));
        probe.args(["--host", &address, "--port=5432", "--username=postgres"]);
        let output = process::run(probe, b"").await;
        ensure!(output.code == Some(0), "{output:?}");
        Ok(())
    })
    .await;

    let mut session = Session::open(&address);
    let identify = "SELECT pg_backend_pid(), backend_start FROM pg_stat_activity WHERE pid = pg_backend_pid();";
    let identity = session.query(identify).await;
    let entry = session.query("SELECT host(inet_server_addr());").await;
    let is_entry = |node: &&str| bed.node(node).to_string() == entry;
    let own_node = NODES.into_iter().find(is_entry).unwrap();

    // Changes come both before and after a timeout of 30 s would have ended the session.
    let idle_since = Instant::now();
    change_nodes(&bed, own_node).await;
    change_another_service(&bed).await;
    sleep_until(idle_since + IDLE / 2).await;
    change_another_service(&bed).await;
    change_nodes(&bed, own_node).await;
    sleep_until(idle_since + IDLE).await;

    assert_eq!(session.query(identify).await, identity);
}

/// A node joins and is deleted. Meanwhile the session's own leaves the pool, and returns.
async fn change_nodes(bed: &Bed<Hosts>, own_node: &str) {
    let has_backends = async |count: usize| {
        let is_applied = |it: &Value| {
            it["status"]["backends"]["total"] == count
                && condition(it, "Synced")["status"] == "True"
        };
        let what = format!("{count} backends");
        bed.admin.wait_for("l4b", "db", &what, is_applied).await;
    };
    let address = bed.cloud.network.add_local_address();
    bed.apply(&fixtures::node("new", address)).await;
    has_backends(3).await;
    for (label, count) in [(Some(""), 2), (None, 3)] {
        let patch = json!({"metadata": {"labels": {EXCLUDE: label}}});
        bed.admin.patch("node", own_node, &patch).await;
        has_backends(count).await;
    }
    bed.remove("node", "new").await;
    has_backends(2).await;
}

async fn change_another_service(bed: &Bed<Hosts>) {
    let mut other = App::serve(bed, &service("other")).await;
    bed.set("other", "algorithm", "leastconn").await;
    let is_applied = |it: &Value| it["status"]["settings"]["algorithm"] == "LeastConnections";
    bed.admin
        .wait_for("l4b", "other", "the change", is_applied)
        .await;
    bed.remove("svc", "other").await;
    other.backends.stop().await;
}

/// Debian keeps PostgreSQL's programs off the PATH, in a folder for each version.
fn program(name: &str) -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten();
    let folders = versions.map(|it| it.unwrap().path().join("bin"));
    let folder = folders.filter(|it| it.join("postgres").exists()).max();
    folder
        .expect("PostgreSQL: run this through make, which installs it")
        .join(name)
}

/// One server, on the node port of every node.
struct Server {
    _process: Process,
    _scratch: Scratch,
}

impl Server {
    async fn start(bed: &Bed<Hosts>, node_port: &Value) -> Self {
        let scratch = Scratch::in_memory("postgres");
        std::os::unix::fs::chown(scratch.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        let command = |name: &str| {
            // The server is killed at the end. With `--ipc` and `mmap` it leaves no shared memory.
            let mut command = Command::new("unshare");
            command
                .args([
                    "--ipc",
                    &format!("--setuid={NOBODY}"),
                    &format!("--setgid={NOBODY}"),
                ])
                .arg(program(name))
                .args(["-D", "data"])
                .current_dir(scratch.path());
            command
        };
        let mut initdb = command("initdb");
        initdb.args(["--username=postgres", "--auth=trust", "--no-locale"]);
        process::run(initdb, b"").await.success();
        let hosts = format!("host all all {} trust\n", bed.cloud.network.cidr());
        scratch.write("data/pg_hba.conf", hosts);
        let nodes = NODES.map(|node| bed.node(node).to_string()).join(",");
        let mut postgres = command("postgres");
        postgres.args([
            format!("--listen_addresses={nodes}"),
            format!("--port={node_port}"),
            "--unix_socket_directories=".into(),
            "--dynamic_shared_memory_type=mmap".into(),
        ]);
        Self {
            _process: Process::spawn(&mut postgres, &scratch.join("log")),
            _scratch: scratch,
        }
    }
}

/// A psql that reads from a pipe, and so exits if its connection is lost.
struct Session(Child);

impl Session {
    fn open(address: &str) -> Self {
        let mut psql = tokio::process::Command::new(program("psql"));
        psql.args(["--no-psqlrc", "--no-align", "--tuples-only"])
            .args(["--set=ON_ERROR_STOP=1", "--username=postgres"])
            .args(["--host", address, "--port=5432"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        Self(psql.spawn().expect("start psql"))
    }

    /// For a query that gives one row.
    async fn query(&mut self, sql: &str) -> String {
        let input = self.0.stdin.as_mut().unwrap();
        input
            .write_all(format!("{sql}\n").as_bytes())
            .await
            .unwrap();
        let mut rows = BufReader::new(self.0.stdout.as_mut().unwrap()).lines();
        let row = timeout(DEADLINE, rows.next_line())
            .await
            .expect("an answer");
        row.unwrap().expect("psql has lost its connection")
    }
}
