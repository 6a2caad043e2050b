//! Figures, their targets, and the table that shows them.

use std::sync::LazyLock;
use std::time::Instant;

use crate::workload;

pub struct Row {
    pub work: &'static str,
    pub figures: Vec<Figure>,
    pub note: String,
}

pub struct Figure {
    what: &'static str,
    decimals: usize,
    measured: f64,
    at_most: f64,
    least: Option<usize>,
}

impl Figure {
    pub fn amount(what: &'static str, measured: f64, at_most: f64) -> Self {
        Self {
            what,
            decimals: 1,
            measured,
            at_most,
            least: None,
        }
    }

    pub fn count(what: &'static str, measured: usize, at_most: usize) -> Self {
        Self {
            decimals: 0,
            ..Self::amount(what, measured as f64, at_most as f64)
        }
    }

    /// The least that the API allows.
    pub fn least(self, least: usize) -> Self {
        let least = Some(least);
        Self { least, ..self }
    }

    fn is_met(&self) -> bool {
        self.measured <= self.at_most
    }

    fn verdict(&self) -> &'static str {
        if self.is_met() { "met" } else { "MISSED" }
    }

    fn value(&self) -> String {
        format!("{:.*}", self.decimals, self.measured)
    }
}

impl Row {
    pub fn summary(&self) -> String {
        let figures = self.figures.iter();
        let figures = figures.map(|it| format!("{}: {} ({})", it.what, it.value(), it.verdict()));
        format!("{}. {}", figures.collect::<Vec<_>>().join(", "), self.note)
    }
}

pub fn progress(text: &str) {
    static BEGAN: LazyLock<Instant> = LazyLock::new(Instant::now);
    let seconds = BEGAN.elapsed().as_secs();
    eprintln!("[{:2}:{:02}] {text}", seconds / 60, seconds % 60);
}

/// Times depend on what else the machine is doing.
pub fn load() -> String {
    let averages = read("/proc/loadavg");
    format!("load {}", averages.split(' ').next().unwrap_or_default())
}

pub fn read(path: &str) -> String {
    std::fs::read_to_string(path).unwrap_or_else(|error| panic!("read {path}: {error}"))
}

/// The value on a `NAME: VALUE` line of a file in `/proc`.
pub fn field(path: &str, name: &str) -> Option<String> {
    let text = read(path);
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = pairs.find(|(key, _)| key.trim() == name)?;
    Some(value.trim().into())
}

pub fn print(rows: &[(&str, Row)]) {
    let heading = ["Row", "Figure", "Measured", "Target", "Result", "Least"];
    let mut table = vec![heading.map(String::from)];
    for (name, row) in rows {
        for (index, figure) in row.figures.iter().enumerate() {
            table.push([
                if index == 0 { name } else { "" }.into(),
                figure.what.into(),
                figure.value(),
                figure.at_most.to_string(),
                figure.verdict().into(),
                figure.least.map(|it| it.to_string()).unwrap_or_default(),
            ]);
        }
    }
    let widths: [usize; 6] =
        std::array::from_fn(|at| table.iter().map(|line| line[at].len()).max().unwrap_or(0));
    table.insert(1, widths.map(|width| "-".repeat(width)));
    println!();
    for line in &table {
        let cells = line.iter().zip(widths);
        let cells: Vec<_> = cells
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        println!("| {} |", cells.join(" | "));
    }
    println!("\nLeast: what the API allows.");
    println!("200 nodes and 100 balancers, unless a row says otherwise.\n");
    for (name, row) in rows {
        println!("- {name}: {}. {}", row.work, row.note);
    }
    println!(
        "\nSimulator, in the real-time rows: {}.",
        workload::describe()
    );
    println!(
        "Machine: {} cores, {}.",
        std::thread::available_parallelism().map_or(1, usize::from),
        field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.into()),
    );
    let figures: Vec<_> = rows.iter().flat_map(|(_, row)| &row.figures).collect();
    let met = figures.iter().filter(|figure| figure.is_met()).count();
    println!("{met} of {} targets met.", figures.len());
}
