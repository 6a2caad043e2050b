//! The hour-long rows, which the product's own tests run in virtual time, and ten real minutes to
//! check them by.

use std::process::Stdio;
use std::time::Duration;

use mooring_e2e::repository_path;
use tokio::process::Command;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep_until};

use crate::report::{Figure, Row};
use crate::workload::{BALANCERS, NODES, Workload, breakdown};

const TESTS: &str = "test --workspace --locked --profile fast --lib simulation::budget -- --nocapture --include-ignored";
const VIRTUAL: &str = "In virtual time";
const TEN_MINUTES: Duration = Duration::from_secs(600);
/// Ten minutes may hold one turn more or less of each sweep: three pages of servers, one of
/// balancers, and one check for drift.
const AGREEMENT: usize = 5;

/// What the tests printed. They run once, when a row first needs them.
#[derive(Default)]
pub struct Simulation(OnceCell<String>);

pub struct Idling {
    bed: Workload,
    until: Instant,
}

pub async fn start_idling(binary: &str) -> Idling {
    let bed = Workload::at_rest(binary, NODES, None).await;
    let until = Instant::now() + TEN_MINUTES;
    Idling { bed, until }
}

impl Simulation {
    pub async fn idle_hour(&self) -> Row {
        let requests = self.figure("idle-hour", "requests").await;
        let drift = self.figure("idle-hour", "drift_seconds").await;
        Row {
            work: "an idle hour",
            figures: vec![
                // No list shows a balancer's settings, so each must be read.
                Figure::count("requests", requests, 200).least(BALANCERS),
                Figure::count("drift noticed within, s", drift, 3_600),
            ],
            note: VIRTUAL.into(),
        }
    }

    pub async fn idle_hour_large(&self) -> Row {
        let requests = self.figure("idle-hour-large", "requests").await;
        let drift = self.figure("idle-hour-large", "drift_seconds").await;
        Row {
            work: "an idle hour with 1,000 nodes and 500 balancers",
            figures: vec![
                Figure::count("requests", requests, 200).least(500_usize.div_ceil(6)),
                Figure::count("drift noticed within, s", drift, 6 * 3_600),
            ],
            note: VIRTUAL.into(),
        }
    }

    pub async fn not_ready_hour(&self) -> Row {
        let requests = self.figure("not-ready-hour", "requests").await;
        let noticed = self.figure("not-ready-hour", "noticed_seconds").await;
        Row {
            work: "an hour with 10 nodes NotReady",
            figures: vec![
                // The idle hour's, and two pages of hosts every 90 s.
                Figure::count("requests", requests, 400).least(BALANCERS + 2 * 3_600 / 90),
                Figure::count("off or gone noticed within, s", noticed, 90),
            ],
            note: VIRTUAL.into(),
        }
    }

    /// `work` says which nodes are replaced, and how fast.
    pub async fn replace(&self, row: &str, work: &'static str) -> Row {
        let fewest = self.figure(row, "fewest_live").await;
        Row {
            work,
            figures: vec![
                Figure::count(
                    "requests in the busiest hour",
                    self.figure(row, "requests").await,
                    1_800,
                ),
                Figure::amount(
                    "longest time tainted, s",
                    self.amount(row, "tainted_seconds").await,
                    5.0,
                ),
                Figure::count(
                    "pools with no live backend",
                    self.figure(row, "dead_pools").await,
                    0,
                ),
            ],
            note: format!("{VIRTUAL}; the weakest pool had {fewest} live backends"),
        }
    }

    pub async fn drain_five(&self) -> Row {
        let requests = self.figure("drain-five", "requests").await;
        let seconds = self.figure("drain-five", "drain_seconds").await;
        Row {
            work: "200 balancers; 5 nodes replaced, each drained a minute after its successor joins",
            figures: vec![Figure::count("requests for each node", requests, 230).least(200)],
            note: format!("{VIRTUAL}; the longest drain took {seconds} s"),
        }
    }

    pub async fn refused(&self) -> Row {
        let requests = self.figure("refused", "requests").await;
        let edit = self.amount("refused", "edit_seconds").await;
        Row {
            work: "300 creates in one namespace, which the cloud refuses",
            figures: vec![
                Figure::count("requests above idle, first hour", requests, 200),
                Figure::amount("a neighbour's edit sent within, s", edit, 5.0),
            ],
            note: VIRTUAL.into(),
        }
    }

    pub async fn port_after_edits(&self) -> Row {
        let wait = self.amount("port-after-edits", "seconds").await;
        Row {
            work: "a node port changes after 50 edits of that balancer",
            figures: vec![Figure::amount("sent within, s", wait, 5.0)],
            note: VIRTUAL.into(),
        }
    }

    pub async fn compare_with(&self, idling: &Idling) -> Row {
        sleep_until(idling.until).await;
        let mut requests = idling.bed.cloud.requests();
        requests.retain(|request| request.at < idling.until);
        let real = requests.len();
        let simulated = self.figure("idle-ten-minutes", "requests").await;
        let apart = real.abs_diff(simulated);
        Row {
            work: "ten idle minutes, in real and in virtual time",
            figures: vec![Figure::count("requests apart", apart, AGREEMENT)],
            note: format!(
                "{simulated} in virtual time, {real} in real time: {}",
                breakdown(&requests)
            ),
        }
    }

    async fn figure(&self, row: &str, key: &str) -> usize {
        self.amount(row, key).await.ceil() as usize
    }

    /// From a line `measured ROW KEY=NUMBER ...`.
    async fn amount(&self, row: &str, key: &str) -> f64 {
        let output = self.0.get_or_init(run_tests).await;
        let (start, key) = (format!("measured {row} "), format!("{key}="));
        let lines = output.lines().filter_map(|line| line.split_once(&start));
        let mut pairs = lines.flat_map(|(_, pairs)| pairs.split(' '));
        let number = pairs.find_map(|pair| pair.strip_prefix(&key)?.parse::<f64>().ok());
        number.unwrap_or_else(|| panic!("no {start}{key} from `cargo {TESTS}`:\n{output}"))
    }
}

/// A test that misses its target fails, but has printed its figures by then.
async fn run_tests() -> String {
    let mut cargo = Command::new("cargo");
    cargo
        .args(TESTS.split(' '))
        .current_dir(repository_path("."));
    let running = cargo.stdout(Stdio::piped()).kill_on_drop(true).spawn();
    let output = running.expect("start cargo").wait_with_output().await;
    String::from_utf8_lossy(&output.expect("read cargo's output").stdout).into_owned()
}
