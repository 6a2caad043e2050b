//! What the commands print.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Context;

/// Prints lines with control characters replaced, so that names from files or the provider cannot
/// start a line or control the terminal.
pub fn print(lines: &[impl AsRef<str>]) -> anyhow::Result<()> {
    let plain = |line: &str| line.replace(char::is_control, " ") + "\n";
    let text: String = lines.iter().map(|line| plain(line.as_ref())).collect();
    print_document(&text).map(drop)
}

/// Prints text unchanged. A closed pipe, as from `head`, is not an error.
pub fn print_document(text: &str) -> anyhow::Result<ExitCode> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write to standard output")
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// In columns, as kubectl prints them.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<String> {
    let rows: Vec<_> = [heading.map(String::from)]
        .into_iter()
        .chain(rows)
        .collect();
    let widths: [_; N] =
        std::array::from_fn(|column| rows.iter().map(|it| it[column].len()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}   "));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
